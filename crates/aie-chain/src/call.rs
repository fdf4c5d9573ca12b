//! A chain, expanded for one set of arguments.

use std::sync::Arc;

use aie_image::payload::{Chain, Library, Payload, PayloadError};

use crate::placement::{self, Action};
use crate::tasks::{self, Expansions, Task};
use crate::{Area, Arguments, Command, Cuts, HostCopy, Kept, Place, stays};

pub struct Call {
    pub arguments: Arguments,
    pub cuts: Cuts,
    /// What must be on the device before the first step.
    pub kept: Vec<Kept>,
    /// The size of [`crate::Area::Work`].
    pub work_bytes: usize,
    /// Usually the host's copies in, one command, and its copies out.
    pub steps: Vec<Step>,
    /// The dispatches that these arguments leave nothing to do.
    pub skipped: Vec<String>,
    expansions: Expansions,
}

pub enum Step {
    Host(HostCopy),
    Command(Command),
}

impl Call {
    /// What `earlier` calls of the same chain have worked out is not worked out again. The latest comes first.
    pub fn new(
        library: &Library,
        chain: &Chain,
        arguments: Arguments,
        cuts: Cuts,
        earlier: &[Call],
    ) -> Result<Call, PayloadError> {
        let resolved = tasks::resolve(
            library,
            chain,
            &arguments,
            Some(earlier.first().map_or(&Expansions::new(), |own| &own.expansions)),
        )?;
        Call::of_tasks(chain, arguments, cuts, resolved, earlier)
    }

    /// The call without its dispatches' transfers, which take the longest to work out and are not needed to price it.
    pub fn outline(library: &Library, chain: &Chain, arguments: Arguments, cuts: Cuts) -> Result<Call, PayloadError> {
        let resolved = tasks::resolve(library, chain, &arguments, None)?;
        Call::of_tasks(chain, arguments, cuts, resolved, &[])
    }

    fn of_tasks(
        chain: &Chain,
        arguments: Arguments,
        cuts: Cuts,
        (mut tasks, expansions): (Vec<Task>, Expansions),
        earlier: &[Call],
    ) -> Result<Call, PayloadError> {
        let skipped = tasks::skip_empty(&mut tasks);
        let placed = placement::place(chain, &arguments, &mut tasks);
        let mut placed = placed.map_err(|cause| PayloadError::Launch { name: chain.name.clone(), cause })?;
        stays::note_readers(&mut placed.actions);
        let earlier: Vec<&Command> =
            earlier.iter().filter(|own| own.cuts == cuts).flat_map(|own| own.commands()).collect();
        let (mut steps, mut runs) = (Vec::new(), Vec::new());
        let commands = |runs| Command::all(runs, cuts, &earlier).into_iter().map(Step::Command);
        for action in placed.actions {
            match action {
                Action::Run(run) => runs.push(run),
                Action::Host(copy) => steps.extend(commands(std::mem::take(&mut runs)).chain([Step::Host(copy)])),
            }
        }
        steps.extend(commands(runs));
        let mut kept = placed.kept;
        for step in &mut steps {
            if let Step::Command(Command { changes, packets, .. }) = step {
                *packets = changes.packets.as_ref().map(|_| Place { area: Area::Kept(kept.len()), offset: 0 });
                kept.extend(changes.packets.clone());
            }
        }
        Ok(Call { arguments, cuts, kept, work_bytes: placed.work_bytes, steps, skipped, expansions })
    }

    /// The design of all its commands, if they have one.
    pub fn only_design(&self) -> Option<&Arc<Payload>> {
        let first = self.commands().next()?.only_design()?;
        self.commands().all(|own| own.only_design().is_some_and(|design| design.has_design_of(first))).then_some(first)
    }

    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        self.steps.iter().filter_map(|step| if let Step::Command(command) = step { Some(command) } else { None })
    }
}
