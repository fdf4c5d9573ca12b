//! One process's use of an NPU.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use aie_arch::{Chip, Device};
use aie_chain::{Call, Command, Cuts, HostWork, Step, Stream};
use aie_image::payload::{Chain, Library, PayloadError};

use crate::buffer::Buffer;
use crate::contexts::{Contexts, Wish};
use crate::instructions::Instructions;
use crate::kernel::Driver;
use crate::memory::{Layout, Memory};
use crate::uapi::{BufferKind, FirmwareVersion, Metadata};
use crate::{Bindings, DriverError, HEAP_BYTES, Kernel, Module};

/// The chains whose expansions are kept. A model that is not chained has one for each dispatch.
const MAX_PREPARED: usize = 4096;
/// The calls that are kept of each, for sizes that come again.
const MAX_CALLS: usize = 64;
/// What their instruction streams may take of the heap, whose rest is for images and a new stream.
const MAX_INSTRUCTION_BYTES: usize = HEAP_BYTES / 2;
/// The driver starts each buffer in the heap on such a boundary.
const HEAP_ALIGNMENT: usize = 32 << 10;

pub struct Request<'a> {
    pub module: Module,
    pub library: &'a Library,
    /// A position in the library.
    pub chain: usize,
    pub constants: &'a [u32],
    pub bindings: Bindings<'a>,
}

/// What a call does, for whoever keeps its time.
pub enum Event<'a> {
    Host {
        work: HostWork,
        time: Duration,
        is_setup: bool,
    },
    /// The names of the dispatches whose results are empty.
    Skipped(&'a [String]),
    Submitting(&'a Stream),
    Ran {
        command: &'a Command,
        stream: &'a Stream,
        /// From its submission to its end, with the driver's and the firmware's own time.
        time: Duration,
        /// Whether it is the first in a context that later calls will find loaded.
        settles_in: bool,
    },
}

#[derive(Default)]
struct Prepared {
    /// The chain's last distinct calls, the latest first.
    calls: Vec<Call>,
    /// For each command of the latest.
    instructions: Vec<Option<Instructions>>,
    number: u64,
}

pub struct Npu {
    // First, so that the NPU has stopped before the buffers below are freed.
    contexts: Contexts,
    memory: Memory,
    prepared: HashMap<(Module, usize), Prepared>,
    called: HashSet<(Module, usize)>,
    calls: u64,
    command: Buffer,
    heap: Arc<Buffer>,
    driver: Driver,
    chip: Chip,
    firmware: [u32; 4],
    /// With `at_each_design`, each design gets a context of its own, and none is changed by writes.
    pub cuts: Cuts,
}

impl Npu {
    /// Sets up the heap on an open device file, of an NPU that the PCI bus says has `chip`.
    pub fn new(kernel: Arc<dyn Kernel>, chip: Chip) -> Result<Npu, DriverError> {
        let driver = Driver(kernel);
        let Metadata { columns, core_rows, .. } = driver.query("identify the NPU")?;
        if columns < chip.columns().into() || core_rows != Device::CORE_ROWS.into() {
            let npu = chip.npu_name();
            return Err(DriverError::Unusable(format!(
                "the driver reports {columns} columns of {core_rows} cores, which is no {npu}"
            )));
        }
        let FirmwareVersion(firmware) = driver.query("read the firmware's version")?;
        let mapped =
            |kind, bytes| Buffer::mapped(&driver, kind, bytes).map_err(|error| error.given_need(HEAP_BYTES + 1));
        Ok(Npu {
            contexts: Contexts::default(),
            memory: Memory::default(),
            prepared: HashMap::new(),
            called: HashSet::new(),
            calls: 0,
            heap: Arc::new(mapped(BufferKind::Heap, HEAP_BYTES)?),
            command: mapped(BufferKind::Command, 1)?,
            driver,
            chip,
            firmware,
            cuts: Cuts::on(chip.default_machine()),
        })
    }

    pub fn chip(&self) -> Chip {
        self.chip
    }

    pub fn firmware(&self) -> String {
        self.firmware.map(|number| number.to_string()).join(".")
    }

    /// Frees what a module that has been unloaded had on the device.
    pub fn forget(&mut self, module: Module) {
        self.prepared.retain(|(own, _), _| *own != module);
        self.called.retain(|(own, _)| *own != module);
        self.memory.forget(module);
    }

    pub fn call(&mut self, request: Request, observe: &mut dyn FnMut(Event)) -> Result<(), DriverError> {
        let Request { module, library, chain: position, constants, bindings } = request;
        let chain = library.chains.get(position).ok_or(PayloadError::Corrupt("a stub names no chain".into()))?;
        if chain.device.chip() != self.chip {
            return Err(DriverError::WrongDevice { needed: chain.device, found: self.chip });
        }
        let (mut began, (arguments, mut regions)) = (Instant::now(), bindings.with_constants(constants));
        let mut prepared = self.prepared.remove(&(module, position)).unwrap_or_default();
        let is_first = self.called.insert((module, position));
        let call = match prepared.calls.iter().position(|own| own.arguments == arguments && own.cuts == self.cuts) {
            Some(at) => prepared.calls.remove(at),
            None => Call::new(library, chain, arguments, self.cuts, &prepared.calls)?,
        };
        prepared.instructions.resize_with(call.commands().count(), || None);
        let mut host = |work, is_setup, observe: &mut dyn FnMut(Event)| {
            observe(Event::Host { work, time: began.elapsed(), is_setup: is_setup || chain.is_setup });
            began = Instant::now();
        };
        host(HostWork::default(), is_first, observe);
        observe(Event::Skipped(&call.skipped));

        let mut work = HostWork::default();
        let layout = self.memory.prepare(&self.driver, module, &call, &regions, &mut work)?;
        host(work, work != HostWork::default(), observe);
        let only_design = call.only_design().filter(|_| chain.has_only_design);
        let mut instructions = prepared.instructions.iter_mut();
        for step in &call.steps {
            match step {
                Step::Host(copy) => {
                    self.memory.copy(&layout, copy, &mut regions)?;
                    host(copy.work(), false, observe);
                }
                Step::Command(command) => {
                    let insists = self.cuts.at_each_design;
                    let image = if insists { command.only_design() } else { only_design };
                    let slot = instructions.next().expect("each command has a place");
                    let mut observe = |event: Event| match event {
                        Event::Host { work, is_setup, .. } => host(work, is_first && is_setup, observe),
                        Event::Ran { command, stream, time, settles_in } => {
                            let settles_in = settles_in && (!insists || only_design.is_some());
                            observe(Event::Ran { command, stream, time, settles_in });
                            host(HostWork::default(), false, &mut |_| {});
                        }
                        other => observe(other),
                    };
                    self.submit(Wish { chain, command, image, insists }, &layout, slot, &mut observe)?;
                }
            }
        }
        prepared.calls.truncate(MAX_CALLS - 1);
        prepared.calls.insert(0, call);
        self.keep((module, position), prepared);
        Ok(())
    }

    fn submit(
        &mut self,
        wish: Wish,
        layout: &Layout,
        slot: &mut Option<Instructions>,
        observe: &mut dyn FnMut(Event),
    ) -> Result<(), DriverError> {
        let Wish { chain: &Chain { device, .. }, command, .. } = wish;
        let (mut partition, is_new) = self.contexts.take(&self.driver, &self.heap, wish)?;
        let earlier = slot.take();
        let stream = Stream::new(
            command,
            &partition.start,
            |place| layout.locate(place),
            earlier.as_ref().map(|own| &own.stream),
        );
        let allocate = |bytes| {
            Buffer::in_heap(&self.heap, bytes).or_else(|error| {
                if !error.is_out_of_memory() {
                    return Err(error);
                }
                self.prepared.clear();
                Buffer::in_heap(&self.heap, bytes)
            })
        };
        let mut work = HostWork::default();
        let Instructions { buffer, stream, bytes } =
            slot.insert(Instructions::send(device, stream, earlier, allocate, &mut work)?);
        observe(Event::Host { work, time: Duration::ZERO, is_setup: true });

        observe(Event::Submitting(stream));
        let began = Instant::now();
        partition.context.run(&mut self.command, buffer, *bytes / 4, &self.memory.buffers(layout))?;
        observe(Event::Ran { command, stream, time: began.elapsed(), settles_in: is_new });
        partition.start.runs_image = stream.leaves_image;
        self.contexts.put_back(partition);
        Ok(())
    }

    /// Keeps `prepared` for the chain's next call, in place of the least recently used if need be.
    fn keep(&mut self, key: (Module, usize), prepared: Prepared) {
        let heap_bytes = |own: &Prepared| -> usize {
            own.instructions.iter().flatten().map(|own| own.buffer.capacity().next_multiple_of(HEAP_ALIGNMENT)).sum()
        };
        let mut bytes: usize = self.prepared.values().chain([&prepared]).map(heap_bytes).sum();
        while (bytes > MAX_INSTRUCTION_BYTES || self.prepared.len() >= MAX_PREPARED)
            && let Some((&oldest, _)) = self.prepared.iter().min_by_key(|(_, own)| own.number)
        {
            bytes -= self.prepared.remove(&oldest).as_ref().map_or(0, heap_bytes);
        }
        self.calls += 1;
        self.prepared.insert(key, Prepared { number: self.calls, ..prepared });
    }
}
