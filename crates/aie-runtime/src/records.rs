//! The files that `AMDAIE_PROFILE` and `AMDAIE_TRACE` ask for.

use std::path::PathBuf;

use anyhow::{Context, Result};

pub struct Record {
    variable: &'static str,
    path: Option<PathBuf>,
}

impl Record {
    /// Creates the file at once, so that a bad path fails the first launch and not the end of a long run.
    pub fn from_variable(variable: &'static str) -> Result<Record> {
        let path = aie_sim::variables::path(variable);
        // The process may change its directory before the file is complete.
        let record = Record { variable, path: path.map(std::path::absolute).transpose()? };
        record.write(String::new)?;
        Ok(record)
    }

    pub fn is_wanted(&self) -> bool {
        self.path.is_some()
    }

    pub fn write(&self, contents: impl FnOnce() -> String) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        std::fs::write(path, contents()).with_context(|| format!("{}: cannot write {}", self.variable, path.display()))
    }
}
