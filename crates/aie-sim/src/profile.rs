//! The JSON that `AMDAIE_PROFILE` and `amdaie sim --profile` write.

use aie_arch::{Device, Machine};
use serde::{Deserialize, Serialize};

use crate::{ChannelUse, CoreUse, Link, Run};

/// The `machine` of a profile from real hardware.
const MEASURED: &str = "measured";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub device: Device,
    pub machine: String,
    /// The launches' times, plus the machine's costs of launching and of loading images.
    pub total_us: f64,
    #[serde(default)]
    pub image_loads: u32,
    pub launches: Vec<Launch>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    pub name: String,
    pub cycles: u64,
    pub time_us: f64,
    pub macs: u64,
    pub cores: usize,
    pub dram_bytes: u64,
    pub host_staged_bytes: u64,
    /// The share of the cores' cycles, waits on locks aside, that issue a useful multiply of full width.
    pub kernel_mac_share: f64,
    pub dram_cycles: u64,
    pub instruction_cycles: u64,
    pub core_use: Vec<CoreUse>,
    pub channel_use: Vec<ChannelUse>,
    pub links: Vec<Link>,
}

impl Launch {
    /// The record of `run`, in which every multiply-add that a core executed counts as useful.
    pub fn new(name: &str, run: &Run) -> Launch {
        let launch = Launch {
            name: name.to_owned(),
            cycles: run.cycles.0,
            time_us: run.time_us,
            cores: run.cores.len(),
            dram_bytes: run.dram_bytes,
            dram_cycles: run.dram_cycles.0,
            instruction_cycles: run.instruction_cycles.0,
            core_use: run.cores.clone(),
            channel_use: run.channels.clone(),
            links: run.links.clone(),
            ..Launch::default()
        };
        launch.with_work(run.cores.iter().map(|core| core.macs).sum(), 0)
    }

    /// Adds what only the launcher knows: the multiply-adds that the result needs, and the bytes that it rearranged.
    pub fn with_work(self, macs: u64, host_staged_bytes: u64) -> Launch {
        let total = |count: fn(&CoreUse) -> u64| self.core_use.iter().map(count).sum::<u64>() as f64;
        // Counting instructions would take the narrow multiplies of conversions and epilogues for useful ones.
        let useful = (macs as f64).min(total(|core| core.macs));
        let width = self.core_use.iter().map(|core| core.multiply_width).max().unwrap_or(0);
        let kernel_mac_share = useful / (width as f64 * total(|core| core.busy_cycles)).max(1.0);
        Launch { macs, host_staged_bytes, kernel_mac_share, ..self }
    }
}

impl Profile {
    pub fn new(device: Device, machine: &Machine) -> Profile {
        Profile { device, machine: machine.name.to_owned(), total_us: 0.0, image_loads: 0, launches: Vec::new() }
    }

    /// For launches on a real NPU, whose times include the costs of launching and of loading images.
    pub fn measured(device: Device) -> Profile {
        Profile { machine: MEASURED.to_owned(), ..Profile::new(device, device.chip().default_machine()) }
    }

    pub fn is_measured(&self) -> bool {
        self.machine == MEASURED
    }

    /// A profile from another version may name a machine that this one lacks.
    pub fn machine(&self) -> &'static Machine {
        Machine::named(&self.machine).unwrap_or(self.device.chip().default_machine())
    }

    pub fn add_image_load(&mut self) {
        self.image_loads += 1;
        self.total_us += if self.is_measured() { 0.0 } else { self.machine().image_load_us };
    }

    pub fn push(&mut self, launch: Launch) {
        self.total_us += launch.time_us + if self.is_measured() { 0.0 } else { self.machine().launch_us };
        self.launches.push(launch);
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a profile holds only strings and numbers") + "\n"
    }
}
