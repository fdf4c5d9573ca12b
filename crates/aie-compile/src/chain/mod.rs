//! Forms chains: the runs of a command buffer's operations that the NPU does without the host.

mod footprint;
mod order;
mod predict;
mod resident;
mod roles;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use aie_arch::Device;
use aie_image::payload::{Address, Chain, Expr, Link, Payload};
pub use predict::{Forecast, scaled_cycles};
pub use resident::keep_resident;

/// What the program does with a buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    /// It comes from outside the command buffer, and may be the same memory as another such.
    Caller,
    Constant,
    /// Only operations that can be chained use it once the module is initialised.
    State {
        is_new: bool,
    },
    /// It is allocated for this command buffer, and so starts with nothing in it.
    Fresh {
        is_used_later: bool,
    },
}

/// Bytes of a resource that an operation may use.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub resource: usize,
    pub bytes: Range<u64>,
    pub reads: bool,
    pub writes: bool,
    /// Whether it is sure to write them all.
    pub overwrites: bool,
}

/// Stands for the bytes of an access that are known only at run time.
pub const ANY_BYTES: Range<u64> = 0..u64::MAX;

pub enum Operation {
    /// Its bindings count in the command buffer's resources, and its push constants in the run-time values.
    Link(Link),
    Host(Vec<Access>),
}

/// Operations that run in order.
pub struct CommandBuffer {
    pub resources: Vec<Resource>,
    pub operations: Vec<Operation>,
}

pub enum Item {
    /// A position in [`CommandBuffer::operations`].
    Host(usize),
    Chain(Formed),
}

pub struct Formed {
    /// It has no name yet, and its flags are for its function to set.
    pub chain: Chain,
    pub operations: Vec<usize>,
    /// The resource of each of its bindings, and whether it is written. The first is.
    pub resources: Vec<(usize, bool)>,
    /// The run-time value of each of its push constants.
    pub values: Vec<u32>,
}

pub struct Former<'a> {
    pub payloads: &'a [Arc<Payload>],
    /// For fills and copies of state that no dispatch is beside.
    pub device: Device,
    /// Otherwise each link is a chain of its own.
    pub joins: bool,
}

impl Former<'_> {
    /// The command buffer's operations in an order with the same effect and as few chains as it allows.
    pub fn form(&self, buffer: &CommandBuffer) -> Vec<Item> {
        let footprints: Vec<_> = buffer.operations.iter().map(|own| footprint::of(own, self.payloads)).collect();
        let groups = order::groups(self, buffer, &footprints);
        let roles = roles::of(buffer, &footprints, &groups);
        let item = |(group, roles): (order::Group, Vec<_>)| {
            let Some(device) = group.device else { return Item::Host(group.operations[0]) };
            let accesses = group.operations.iter().flat_map(|&index| &footprints[index]);
            let mut resources: Vec<(usize, bool)> = Vec::new();
            for access in accesses {
                match resources.iter_mut().find(|(own, _)| *own == access.resource) {
                    Some((_, writes)) => *writes |= access.writes,
                    None => resources.push((access.resource, access.writes)),
                }
            }
            resources.sort_by_key(|&(_, writes)| !writes);
            let bindings = resources.iter().zip(0..).map(|(&(resource, _), binding)| (resource as u32, binding));
            let mut numbers = Numbers { bindings: bindings.collect(), constants: HashMap::new(), values: Vec::new() };
            let link = |&index: &usize| match &buffer.operations[index] {
                Operation::Link(link) => numbers.link(link),
                Operation::Host(_) => unreachable!("a chain holds only links"),
            };
            let chain = Chain {
                name: String::new(),
                device,
                bindings: resources.iter().map(|&(resource, _)| Clone::clone(&roles[resource])).collect(),
                links: group.operations.iter().map(link).collect(),
                is_setup: false,
                has_only_design: false,
                ends_call: false,
            };
            Item::Chain(Formed { chain, operations: group.operations, resources, values: numbers.values })
        };
        groups.into_iter().zip(roles).map(item).collect()
    }
}

/// Numbers a chain's own bindings and push constants.
struct Numbers {
    bindings: HashMap<u32, u32>,
    constants: HashMap<u32, u32>,
    values: Vec<u32>,
}

impl Numbers {
    fn expr(&mut self, expr: &Expr) -> Expr {
        match expr {
            &Expr::Push(value) => Expr::Push(*self.constants.entry(value).or_insert_with(|| {
                self.values.push(value);
                self.values.len() as u32 - 1
            })),
            Expr::Binary(operator, a, b) => Expr::binary(*operator, self.expr(a), self.expr(b)),
            Expr::Const(_) | Expr::Counter(_) => expr.clone(),
        }
    }

    /// A binding that a dispatch does not use may be one that the chain lacks.
    fn address(&mut self, address: &Address) -> Address {
        Address {
            binding: self.bindings.get(&address.binding).copied().unwrap_or(0),
            offset: self.expr(&address.offset),
        }
    }

    fn link(&mut self, link: &Link) -> Link {
        match link {
            Link::Dispatch { payload, constants, bindings, cycles } => Link::Dispatch {
                payload: *payload,
                constants: constants.iter().map(|own| self.expr(own)).collect(),
                bindings: bindings.iter().map(|own| self.address(own)).collect(),
                cycles: self.expr(cycles),
            },
            Link::Fill { target, bytes, pattern, pattern_bytes } => Link::Fill {
                target: self.address(target),
                bytes: self.expr(bytes),
                pattern: self.expr(pattern),
                pattern_bytes: *pattern_bytes,
            },
            Link::Copy { source, target, bytes } => {
                Link::Copy { source: self.address(source), target: self.address(target), bytes: self.expr(bytes) }
            }
        }
    }
}
