//! `amdaie path` and `env`: where the two plugins are.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

const LOAD_PLUGINS: &str = "IREE_LOAD_PLUGINS";

#[derive(Clone, Copy, ValueEnum)]
pub enum Library {
    /// For `iree-compile --iree-load-plugin`
    Compiler,
    /// For `iree-run-module --executable_plugin`
    Runtime,
}

impl Library {
    fn file_name(self) -> &'static str {
        match self {
            Library::Compiler => "libamdaie_compiler.so",
            Library::Runtime => "libaie_runtime.so",
        }
    }

    /// Cargo and the wheel both put the libraries beside this program.
    pub fn path(self) -> Result<PathBuf> {
        let path = env::current_exe().context("cannot find this program's own file")?.with_file_name(self.file_name());
        ensure!(path.is_file(), "{} does not exist; `cargo xtask setup` builds it", path.display());
        Ok(path)
    }
}

pub fn path(library: Library) -> Result<()> {
    println!("{}", library.path()?.display());
    Ok(())
}

/// Keeps the other plugins that the variable lists, and replaces any other copy of this one.
pub fn environment() -> Result<()> {
    let plugin = Library::Compiler.path()?;
    let listed = env::var(LOAD_PLUGINS).unwrap_or_default();
    let others = listed.split(',').filter(|path| !path.is_empty() && !path.ends_with(Library::Compiler.file_name()));
    let plugins: Vec<String> = others.map(str::to_owned).chain([plugin.display().to_string()]).collect();
    println!("export {LOAD_PLUGINS}={}", quoted(plugins.join(",")));
    Ok(())
}

/// One word for a POSIX shell.
pub fn quoted(word: impl std::fmt::Display) -> String {
    format!("'{}'", word.to_string().replace('\'', r"'\''"))
}
