//! The JSON file that says where each dispatch runs, and why.

use std::sync::{Arc, Mutex};

use aie_plan::{Kind, Plan};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::flags::{self, Settings};
use crate::mlir::Op;
use crate::outputs::Outputs;
use crate::session::lock;
use crate::summary;

#[derive(Serialize)]
pub struct Entry {
    pub name: String,
    pub kind: Kind,
    pub placement: Placement,
    /// Why it is on the CPU.
    pub reason: Option<String>,
    /// Null where the extents are known only at run time.
    pub macs: Option<i64>,
    /// How many places in the program dispatch it.
    pub calls: usize,
    pub predicted_cycles: Option<u64>,
    /// The same under `--iree-amdaie-precision=bfp16`, where that applies and is not in use.
    pub bfp16_predicted_cycles: Option<u64>,
    /// A flag that would help, and what it would gain.
    pub hint: Option<String>,
    pub device: String,
    pub plan: Option<Plan>,
    /// Hand-written executables may reuse an entry point's name.
    pub executable: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Placement {
    Npu,
    Cpu,
}

#[derive(Serialize)]
struct File<'a> {
    dispatches: &'a [Entry],
    ignored_flags: Vec<String>,
}

pub struct Report {
    entries: Mutex<Vec<Entry>>,
    outputs: Arc<Outputs>,
}

impl Report {
    pub fn new(outputs: Arc<Outputs>) -> Report {
        Report { entries: Mutex::default(), outputs }
    }

    /// Starts a program's report, so that there is one even if there is nothing to compile.
    pub fn begin(&self, settings: &Settings) -> Result<()> {
        lock(&self.entries).clear();
        self.record(Vec::new(), None, settings)
    }

    /// Adds entries and rewrites the file: once the compilation has ended, a failure to write could not fail it.
    /// If they are of the program's last `executable`, prints the summary.
    pub fn record(&self, new: Vec<Entry>, executable: Option<Op>, settings: &Settings) -> Result<()> {
        let mut entries = lock(&self.entries);
        entries.retain(|old| !new.iter().any(|entry| (&entry.executable, &entry.name) == (&old.executable, &old.name)));
        entries.extend(new);
        // Executables are compiled in parallel, so the order of arrival varies.
        entries.sort_by_cached_key(|entry| (natural_order(&entry.name), entry.executable.clone()));
        if let Some(line) = executable.and_then(|executable| summary::line(&entries, executable)) {
            eprintln!("{line}");
        }
        let path = settings.get(flags::REPORT);
        if path.is_empty() {
            return Ok(());
        }
        let file = File { dispatches: &entries, ignored_flags: settings.ignored() };
        let text = serde_json::to_string_pretty(&file).map_err(Error::new)?;
        self.outputs
            .write(path.as_ref(), (text + "\n").as_bytes())
            .map_err(|cause| Error::new(format!("cannot write the report {path}: {cause}")))
    }
}

/// A key under which `dispatch_9` comes before `dispatch_10`.
fn natural_order(name: &str) -> Vec<(Option<u64>, String)> {
    name.split('_').map(|word| (word.parse().ok(), word.to_owned())).collect()
}
