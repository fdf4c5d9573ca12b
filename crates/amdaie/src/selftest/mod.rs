//! `amdaie selftest`: the same bytes on the NPU and on the simulator, from the simplest program upward.

mod programs;

use aie_arch::Device;
use aie_driver::{Argument, Npu, System};
use aie_image::Transaction;
use aie_image::payload::{Launch, Payload};
use aie_ir::Element;
use aie_sim::{HostBuffer, Options, Simulator};
use anyhow::{Context, Result, bail, ensure};

use crate::files;

/// Floats may differ by this share of the largest result: npu4's are known only to a tolerance.
const FLOAT_TOLERANCE: f32 = 1e-5;

struct Step {
    name: &'static str,
    /// Columns and rows of cores, unless it takes the whole NPU.
    cores: Option<(u32, u32)>,
    /// The factors of a matmul and its size, unless it is a plain copy.
    matmul: Option<(Element, i64)>,
    /// Whether it gets an image of its own, or is written over the step before.
    whole_image: bool,
}

const fn step(
    name: &'static str,
    cores: Option<(u32, u32)>,
    matmul: Option<(Element, i64)>,
    whole_image: bool,
) -> Step {
    Step { name, cores, matmul, whole_image }
}

const STEPS: [Step; 9] = [
    step("copy through the switches", Some((1, 1)), None, true),
    step("i8 matmul on one core", Some((1, 1)), Some((Element::I8, 32)), true),
    step("i16 matmul on one core", Some((1, 1)), Some((Element::I16, 32)), true),
    step("bf16 matmul on one core", Some((1, 1)), Some((Element::Bf16, 32)), true),
    step("i8 matmul on one column", Some((1, 4)), Some((Element::I8, 128)), true),
    step("i8 matmul on every column", None, Some((Element::I8, 512)), true),
    step("the same launch again", None, Some((Element::I8, 512)), true),
    step("another design, by writes", None, Some((Element::Bf16, 256)), false),
    step("the first design, by writes", None, Some((Element::I8, 512)), false),
];

pub fn run() -> Result<()> {
    let system = System::at("/");
    let hardware = system.hardware().context("this machine has no NPU to test; see `amdaie doctor`")?;
    let mut npu = hardware.open()?;
    files::print(&format!(
        "amdaie {}, {} (PCI id {:04x}, revision {:02x}), firmware {}, Linux {}\n",
        env!("CARGO_PKG_VERSION"),
        npu.chip().npu_name(),
        hardware.pci_id,
        hardware.revision,
        npu.firmware(),
        system.kernel_release().unwrap_or_default(),
    ))?;
    run_steps(&mut npu, &STEPS, files::print)
}

/// Prints each step's name before it runs, so that a report shows where a hang is.
fn run_steps(npu: &mut Npu, steps: &[Step], mut print: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let mut failed = Vec::new();
    for (number, step) in (1..).zip(steps) {
        print(&format!("{number}. {:30}", step.name))?;
        match step.run(npu) {
            Ok(times) => print(&format!("ok      {times}\n"))?,
            Err(error) => {
                print(&format!("FAILED  {error:#}\n"))?;
                failed.push(step);
            }
        }
    }
    let workaround = if failed.iter().all(|step| !step.whole_image) { " (AMDAIE_RELOAD=1 avoids these)" } else { "" };
    ensure!(
        failed.is_empty(),
        "{} of {} steps failed{workaround}; please report this output",
        failed.len(),
        steps.len()
    );
    print("The NPU agrees with the simulator.\n")
}

impl Step {
    fn payload(&self, whole: Device) -> Result<Payload> {
        let device = self.cores.map_or(Ok(whole), |(columns, rows)| whole.with_columns(columns)?.with_rows(rows))?;
        self.matmul
            .map_or_else(|| programs::copy(device, 1024), |(element, size)| programs::matmul(device, element, size))
    }

    fn is_float(&self) -> bool {
        self.matmul.is_some_and(|(element, _)| element.is_float())
    }

    fn input(&self, bytes: usize, random: &mut fastrand::Rng) -> Vec<u8> {
        let half =
            |_| if self.is_float() { ((random.f32() * 4.0 - 2.0).to_bits() >> 16) as u16 } else { random.u16(..) };
        (0..bytes / 2).map(half).flat_map(u16::to_le_bytes).collect()
    }

    fn run(&self, npu: &mut Npu) -> Result<String> {
        let payload = self.payload(Device::whole(npu.chip())).context("cannot compile it")?;
        let launch = Launch::new(&payload, &[], None)?;
        let mut random = fastrand::Rng::with_seed(self.name.len() as u64);
        let mut expected: Vec<Vec<u8>> =
            launch.buffers.iter().map(|buffer| self.input(buffer.bytes(), &mut random)).collect();
        let mut got = expected.clone();

        let mut simulator = Simulator::new(payload.device, Options { check: true, ..Options::default() })?;
        simulator.load(&payload.cold_image())?;
        let mut buffers: Vec<_> = expected.iter_mut().map(|bytes| HostBuffer::Writable(bytes)).collect();
        let modelled =
            simulator.run_transaction(&Transaction::new(payload.device, launch.transfers.clone()), &mut buffers)?;

        let arguments = got.iter_mut().zip(&launch.buffers);
        let arguments = arguments
            .map(|(bytes, buffer)| if buffer.written { Argument::Output(bytes) } else { Argument::Input(bytes) });
        let measured = npu.launch(&payload, launch.transfers, &mut arguments.collect::<Vec<_>>(), self.whole_image)?;
        got.iter().zip(&expected).try_for_each(|(got, expected)| compare(got, expected, self.is_float()))?;

        let (measured_us, machine) = (measured.time.as_secs_f64() * 1e6, simulator.machine());
        let modelled_us = modelled.time_us + machine.launch_us;
        let load = if measured.loaded_image { " with its image's load" } else { "" };
        Ok(format!("{measured_us:.0} us measured{load}, {modelled_us:.0} us modelled on {}", machine.name))
    }
}

fn compare(got: &[u8], expected: &[u8], is_float: bool) -> Result<()> {
    let words = |bytes: &[u8]| bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect::<Vec<_>>();
    let (got, expected) = (words(got), words(expected));
    let largest = expected.iter().map(|&word| f32::from_bits(word).abs()).fold(0.0, f32::max);
    let is_close =
        |a: u32, b: u32| is_float && (f32::from_bits(a) - f32::from_bits(b)).abs() <= FLOAT_TOLERANCE * largest;
    let wrong: Vec<usize> =
        (0..got.len()).filter(|&at| got[at] != expected[at] && !is_close(got[at], expected[at])).collect();
    if let Some(&first) = wrong.first() {
        let (count, total) = (wrong.len(), got.len());
        bail!("{count} of {total} words differ; word {first} is {:#010x}, not {:#010x}", got[first], expected[first]);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use aie_arch::Chip;
    use aie_stand_in::StandIn;

    use super::*;

    fn report(driver: std::sync::Arc<StandIn>, chip: Chip, steps: &[Step]) -> (String, Result<()>) {
        let mut text = String::new();
        let outcome = run_steps(&mut Npu::new(driver, chip).unwrap(), steps, |line| {
            text += line;
            Ok(())
        });
        (text, outcome)
    }

    #[test]
    fn every_step_passes_on_the_stand_in_even_if_it_reloads_images() {
        for (chip, reloads) in [(Chip::Aie2, false), (Chip::Aie2, true), (Chip::Aie2p, false)] {
            let driver = StandIn::new(chip);
            driver.control(|controls| controls.reloads_images = reloads);
            let (text, outcome) = report(driver.clone(), chip, &STEPS[if reloads { 5 } else { 0 }..]);
            assert!(outcome.is_ok(), "{text}{:?}", driver.control(|controls| controls.simulator_error.clone()));
        }
    }

    #[test]
    fn a_failure_is_reported_and_the_steps_go_on() {
        let driver = StandIn::new(Chip::Aie2);
        driver.control(|controls| controls.hangs = true);
        let (text, outcome) = report(driver, Chip::Aie2, &STEPS[..2]);
        assert_eq!(text.matches("FAILED  the NPU did not finish").count(), 2, "{text}");
        assert_eq!(outcome.unwrap_err().to_string(), "2 of 2 steps failed; please report this output");
        let error = compare(&[1, 0, 0, 0, 2, 0, 0, 0], &[1, 0, 0, 0, 3, 0, 0, 0], false).unwrap_err();
        assert_eq!(error.to_string(), "1 of 2 words differ; word 1 is 0x00000002, not 0x00000003");
    }
}
