//! Finds the generator for a compute, and remembers the kernels that the process has compiled.

use std::sync::Arc;

use aie_arch::Chip;
use aie_ir::Error;
use aie_ir::product::Product;
use aie_ir::program::{Access, Compute};

use crate::backend::{self, Compiled};
use crate::cache::Cache;
use crate::compute::{Options, aligned_offset};
use crate::kernel::Source;
use crate::machine::Machine;
use crate::{body, contraction, transfer};

/// The code that would be worth as much as all of a kernel's cycles: a kilobyte less is worth 2% more.
const BYTES_FOR_ALL_CYCLES: f64 = 50_000.0;
/// The least that pipelining adds to a kernel, in kilobytes.
const PIPELINE_KILOBYTES: f64 = 0.25;

#[derive(Debug)]
pub struct Kernel {
    pub name: &'static str,
    pub code: Compiled,
    pub scratch_bytes: u32,
}

impl Kernel {
    /// The cycles of so many calls, and those that its size is worth.
    pub fn cost(&self, calls: f64, options: Options) -> f64 {
        let bytes = self.code.bytes() as f64;
        calls * self.code.cycles as f64 * (1.0 + bytes / BYTES_FOR_ALL_CYCLES)
            + bytes / 1024.0 * f64::from(options.kilobyte_cycles)
    }
}

/// All that a kernel depends on. A buffer is the position of the first operand that uses it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Request {
    chip: Chip,
    options: Options,
    compute: Compute<u8>,
    from_zero: bool,
}

impl Request {
    /// The request for a compute that passed [`crate::compute::check`].
    pub fn new<B: PartialEq>(chip: Chip, options: Options, compute: &Compute<B>, from_zero: bool) -> Request {
        let access = |access: &Access<B>| Access {
            buffer: compute.operands().position(|first| first.buffer == access.buffer).unwrap_or(0) as u8,
            element: access.element,
            offset: access.offset - 8 * aligned_offset(access) / access.element.stored_bits(),
            strides: access.strides.clone(),
        };
        let compute = Compute {
            loops: compute.loops.clone(),
            inputs: compute.inputs.iter().map(access).collect(),
            outputs: compute.outputs.iter().map(access).collect(),
            body: compute.body.clone(),
        };
        Request { chip, options, compute, from_zero }
    }

    /// The kernel. There is none only for a start from zero that the generator does not offer.
    pub fn kernel(&self) -> Result<Option<Arc<Kernel>>, Error> {
        static KERNELS: Cache<Request, Result<Option<Arc<Kernel>>, Error>> = Cache::new();
        let compile = |Source { name, routine, scratch_bytes }| {
            Ok(Kernel { name, code: backend::compile(routine, backend::Frame::of_kernel())?, scratch_bytes })
        };
        KERNELS.get(self, || {
            let mut outcomes: Vec<Result<Kernel, Error>> = Vec::new();
            let negligible = PIPELINE_KILOBYTES * f64::from(self.options.kilobyte_cycles);
            for source in self.sources()? {
                if !outcomes.iter().flatten().any(|small| (small.code.cycles as f64) < negligible) {
                    outcomes.push(compile(source));
                }
            }
            let (kernels, failures): (Vec<_>, _) = outcomes.into_iter().partition(Result::is_ok);
            let cost = |kernel: &Kernel| kernel.cost(1.0, self.options);
            let best = kernels.into_iter().flatten().min_by(|a, b| cost(a).total_cmp(&cost(b)));
            match failures.into_iter().find_map(Result::err) {
                Some(error) if best.is_none() || matches!(error, Error::Bug(_)) => Err(error),
                _ => Ok(best.map(Arc::new)),
            }
        })
    }

    /// The generator's candidates, the smallest first.
    fn sources(&self) -> Result<Vec<Source>, Error> {
        let (machine, compute) = (Machine::of(self.chip), &self.compute);
        if let Some(product) = Product::of(&compute.body)
            && contraction::is_in_micro_tiles(machine, compute, product, self.options)
        {
            return contraction::kernel(machine, compute, product, self.from_zero, self.options).map(Vec::from_iter);
        }
        if self.from_zero {
            return Ok(Vec::new());
        }
        match transfer::kernel(machine, compute)? {
            Some(source) => Ok(vec![source]),
            None => body::kernels(machine, compute, self.options),
        }
    }
}
