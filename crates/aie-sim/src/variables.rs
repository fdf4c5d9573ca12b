//! Environment variables, for the simulator and its callers. An empty one is as good as none.

use std::path::PathBuf;

use crate::SimError;

pub fn path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn text(name: &str) -> Option<String> {
    path(name).map(|value| value.to_string_lossy().into_owned())
}

pub fn switch(name: &str) -> Result<bool, SimError> {
    match text(name).as_deref() {
        None | Some("0") => Ok(false),
        Some("1") => Ok(true),
        Some(other) => Err(SimError::Setting(format!("{name} is `{other}`; it must be 0 or 1"))),
    }
}
