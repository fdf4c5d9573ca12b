//! Enters what a call does in the profile: by the model of a machine, or by the host's clock on an NPU.

use aie_chain::{Command, Stream};
use aie_driver::Event;
use aie_image::payload::Chain;
use aie_sim::{Cost, Launch, Profile, Run};

use crate::devices::Model;

pub struct Clock<'a> {
    pub profile: &'a mut Profile,
    pub chain: &'a Chain,
    pub model: Option<&'a Model>,
}

impl Clock<'_> {
    pub fn note(&mut self, event: Event) {
        let is_initializer = self.chain.is_setup;
        self.profile.label(self.chain.device, self.model.map(|model| model.machine));
        match (event, self.model) {
            (Event::Host { work, time, is_setup }, model) => {
                let us = model.map_or(time.as_secs_f64() * 1e6, |model| work.microseconds(model.machine));
                self.profile.add(Cost::Host { copied_bytes: work.copied_bytes }, us, is_setup);
            }
            (Event::Skipped(names), _) => self.profile.skipped.extend(names.iter().cloned()),
            (Event::Submitting(stream), Some(model)) => {
                let ends = stream.stretches.iter().scan(0, |end, stretch| {
                    *end += stretch.instructions;
                    Some(*end)
                });
                model.stand_in.control(|controls| controls.marks = ends.take(stream.stretches.len() - 1).collect());
            }
            (Event::Submitting(_), None) => {}
            (Event::Ran { command, stream, settles_in, .. }, Some(model)) => {
                let (loads, times) = model.stand_in.control(|controls| {
                    (std::mem::take(&mut controls.image_loads), std::mem::take(&mut controls.runs))
                });
                for _ in 0..loads {
                    self.profile.add(Cost::ImageLoad, model.machine.image_load_us, settles_in || is_initializer);
                }
                self.profile.add(Cost::Command, model.machine.launch_us, is_initializer);
                for (stretch, time) in stream.stretches.iter().zip(&times) {
                    let cost = if stretch.is_change { Cost::Change } else { Cost::Work };
                    self.profile.add(cost, time.time_us, is_initializer);
                }
                self.list(command, modelled_launches(stream, &times));
            }
            (Event::Ran { command, time, settles_in, .. }, None) => {
                // The host sees only a command's two ends, and an image's load lies between them.
                let time_us = time.as_secs_f64() * 1e6;
                if settles_in {
                    self.profile.add(Cost::ImageLoad, 0.0, true);
                }
                self.profile.add(Cost::Command, 0.0, is_initializer);
                self.profile.add(Cost::Work, time_us, is_initializer);
                let time_us = if command.runs.len() == 1 { time_us } else { 0.0 };
                self.list(command, vec![Launch { time_us, ..Launch::default() }; command.runs.len()]);
            }
        }
    }

    /// Lists those of a command's runs that are dispatches.
    fn list(&mut self, command: &Command, launches: Vec<Launch>) {
        for (run, launch) in command.runs.iter().zip(launches) {
            let Some(dispatch) = run.dispatch else { continue };
            let launch = Launch { name: run.design.name.clone(), is_setup: self.chain.is_setup, ..launch };
            let launch = launch.with_work(dispatch.macs, dispatch.host_staged_bytes);
            self.profile.push(launch, self.chain.device, self.model.map(|model| model.machine));
        }
    }
}

/// One for each run, with the changes of design that belong to it.
fn modelled_launches(stream: &Stream, times: &[Run]) -> Vec<Launch> {
    let parts = || stream.stretches.iter().zip(times);
    let mut launches: Vec<_> =
        parts().filter(|(part, _)| !part.is_change).map(|(_, own)| Launch::new("", own)).collect();
    parts().filter(|(part, _)| part.is_change).for_each(|(part, own)| launches[part.run].add_change(own));
    launches
}
