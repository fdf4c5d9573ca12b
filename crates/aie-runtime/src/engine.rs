//! The process's one array, and what it has run.

use aie_driver::System;
use aie_image::payload::{Launch, Payload};
use aie_sim::{Profile, variables};
use anyhow::{Result, bail};

use crate::backend::{Backend, Work};
use crate::bindings::Bindings;
use crate::records::Record;

/// Up to this many launches the profile's file is always current. Beyond it rewriting would dominate, so it waits.
const EAGER_PROFILE_LAUNCHES: usize = 200;

pub struct Engine {
    backend: Backend,
    whole_images: bool,
    profile: Option<Profile>,
    profile_file: Record,
    trace_file: Record,
    /// Whether there has been a launch since the files were written.
    is_dirty: bool,
}

impl Engine {
    pub fn from_environment() -> Result<Engine> {
        let whole_images = variables::switch("AMDAIE_RELOAD")?;
        let backend = Backend::choose(&variables::text("AMDAIE_DEVICE").unwrap_or_default(), &System::at("/"))?;
        if matches!(backend, Backend::Npu(_)) && variables::path("AMDAIE_TRACE").is_some() {
            bail!("AMDAIE_TRACE needs the simulator; add AMDAIE_DEVICE=sim");
        }
        Engine::new(backend, whole_images)
    }

    fn new(backend: Backend, whole_images: bool) -> Result<Engine> {
        Ok(Engine {
            backend,
            whole_images,
            profile: None,
            profile_file: Record::from_variable("AMDAIE_PROFILE")?,
            trace_file: Record::from_variable("AMDAIE_TRACE")?,
            is_dirty: false,
        })
    }

    pub fn launch(&mut self, payload: &[u8], push_constants: &[u32], bindings: Bindings) -> Result<()> {
        let payload = Payload::from_bytes(payload)?;
        let Launch { buffers, transfers, macs, host_staged_bytes, .. } =
            Launch::new(&payload, push_constants, Some(bindings.addresses()))?;
        let profile = self.profile.get_or_insert_with(|| self.backend.new_profile(payload.device));
        self.is_dirty = true;

        let work = Work { payload: &payload, transfers, buffers: &buffers, whole_images: self.whole_images };
        // SAFETY: the launch was laid out for these bindings above.
        let outcome = unsafe { bindings.lend(&buffers, |memory| self.backend.run(work, memory)) }?;

        if self.profile_file.is_wanted() {
            if outcome.loaded_image {
                profile.add_image_load();
            }
            profile.push(outcome.launch.with_work(macs, host_staged_bytes));
            if profile.launches.len() <= EAGER_PROFILE_LAUNCHES {
                self.profile_file.write(|| profile.to_json())?;
            }
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        let Some(profile) = &self.profile else { return Ok(()) };
        if std::mem::take(&mut self.is_dirty) {
            self.profile_file.write(|| profile.to_json())?;
            self.trace_file.write(|| self.backend.trace_json().unwrap_or_default())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use aie_arch::{Chip, Device};
    use aie_driver::Npu;
    use aie_stand_in::StandIn;

    use super::*;

    #[test]
    fn threads_share_the_npu_and_each_result_keeps_its_surroundings() {
        let driver = StandIn::new(Chip::Aie2);
        let backend = Backend::Npu(Box::new(Npu::new(driver.clone(), Chip::Aie2).unwrap()));
        let engine = Mutex::new(Engine::new(backend, false).unwrap());
        let copy = |lane: u8| {
            let payload = aie_stand_in::concatenation(Device::NPU1, 1, 2, 2, lane).to_bytes();
            let (mut input, mut result) = (vec![lane; 1 << 20], [9; 16]);
            // SAFETY: both arrays outlive the launch.
            let bindings = unsafe { Bindings::new(&[input.as_mut_ptr(), result.as_mut_ptr()], &[input.len(), 16]) };
            engine.lock().unwrap().launch(&payload, &[], bindings).unwrap();
            assert_eq!(result, [[lane; 4], [9; 4], [lane; 4], [9; 4]].as_flattened());
        };
        std::thread::scope(|scope| (0..4).for_each(|lane| _ = scope.spawn(move || copy(lane))));
        assert!(driver.control(|controls| controls.flushed_bytes) < 1 << 16, "only a tensor's own range is copied");
        drop(engine);
        assert_eq!(driver.held(), [0; 4]);
    }
}
