//! The JSON that `AMDAIE_PROFILE` and `amdaie sim --profile` write.

use std::collections::BTreeSet;

use aie_arch::{Device, Machine};
use serde::{Deserialize, Serialize};

use crate::{ChannelUse, CoreUse, Link, Run};

/// The `machine` of a profile from real hardware.
const MEASURED: &str = "measured";
/// Joins the names in the profile of a process that has used several devices.
const AND: &str = "+";

/// Its figures are sums over the process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub device: String,
    pub machine: String,
    pub total_us: f64,
    /// What a process pays once: loading images, initializers, and sending constants and instruction streams.
    #[serde(default)]
    pub setup_us: f64,
    #[serde(flatten)]
    pub warm: Warm,
    #[serde(default)]
    pub image_loads: u32,
    pub launches: Vec<Launch>,
    /// The dispatches that some call left out, since their results were empty.
    #[serde(default)]
    pub skipped: BTreeSet<String>,
}

/// All but the set-up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Warm {
    /// The sum of the four times below.
    pub warm_us: f64,
    pub work_us: f64,
    pub change_us: f64,
    pub command_us: f64,
    pub host_us: f64,
    pub commands: u64,
    pub host_copied_bytes: u64,
}

#[derive(Clone, Copy)]
pub enum Cost {
    /// The array runs a dispatch, a fill or a copy.
    Work,
    /// It changes its design.
    Change,
    /// What the driver and the firmware add to one submission.
    Command,
    Host {
        copied_bytes: u64,
    },
    ImageLoad,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    pub name: String,
    pub device: Option<Device>,
    pub machine: Option<String>,
    /// Whether it is an initializer's.
    pub is_setup: bool,
    /// The part of `cycles` that changes the design.
    pub change_cycles: u64,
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

    /// Adds a stretch of the instruction stream that changes the design for it.
    pub fn add_change(&mut self, change: &Run) {
        self.cycles += change.cycles.0;
        self.change_cycles += change.cycles.0;
        self.time_us += change.time_us;
        self.instruction_cycles += change.instruction_cycles.0;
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
    /// One run of an image that is loaded for it.
    pub fn of_run(device: Device, machine: &Machine, launch: Launch) -> Profile {
        let mut profile = Profile::default();
        profile.add(Cost::ImageLoad, machine.image_load_us, true);
        profile.add(Cost::Command, machine.launch_us, false);
        profile.add(Cost::Work, launch.time_us, false);
        profile.push(launch, device, Some(machine));
        profile
    }

    pub fn is_measured(&self) -> bool {
        self.machine == MEASURED
    }

    /// An older profile names only one device, at the top.
    pub fn device_of(&self, launch: &Launch) -> Device {
        launch.device.or(self.device.parse().ok()).unwrap_or_default()
    }

    /// A profile from another version may name a machine that this one lacks.
    pub fn machine_of(&self, launch: &Launch) -> &'static Machine {
        let named = Machine::named(launch.machine.as_ref().unwrap_or(&self.machine));
        named.unwrap_or(self.device_of(launch).chip().default_machine())
    }

    pub fn add(&mut self, cost: Cost, microseconds: f64, is_setup: bool) {
        self.total_us += microseconds;
        self.image_loads += u32::from(matches!(cost, Cost::ImageLoad));
        if is_setup {
            self.setup_us += microseconds;
            return;
        }
        let warm = &mut self.warm;
        warm.warm_us += microseconds;
        match cost {
            Cost::Work => warm.work_us += microseconds,
            Cost::Change | Cost::ImageLoad => warm.change_us += microseconds,
            Cost::Command => (warm.command_us, warm.commands) = (warm.command_us + microseconds, warm.commands + 1),
            Cost::Host { copied_bytes } => {
                (warm.host_us, warm.host_copied_bytes) =
                    (warm.host_us + microseconds, warm.host_copied_bytes + copied_bytes);
            }
        }
    }

    /// Notes where work has run: on a modelled machine, or without one on an NPU.
    pub fn label(&mut self, device: Device, machine: Option<&Machine>) {
        let machine = machine.map_or(MEASURED, |machine| machine.name);
        for (label, name) in [(&mut self.device, &*device.to_string()), (&mut self.machine, machine)] {
            if label.split(AND).all(|known| known != name) {
                *label = if label.is_empty() { name.to_owned() } else { format!("{label}{AND}{name}") };
            }
        }
    }

    /// Lists a launch. Its time is counted by [`Profile::add`].
    pub fn push(&mut self, launch: Launch, device: Device, machine: Option<&Machine>) {
        self.label(device, machine);
        let machine = Some(machine.map_or(MEASURED, |machine| machine.name).to_owned());
        self.launches.push(Launch { device: Some(device), machine, ..launch });
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a profile holds only strings and numbers") + "\n"
    }
}
