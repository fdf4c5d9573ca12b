//! Gives the bytes that a call uses their places on the device.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use aie_image::payload::{Chain, Role, Staging};

use crate::tasks::{Operand, Task, Varies};
use crate::{Area, Arguments, HostAddress, Kept, Literal, Place};

/// No cache line holds parts of two things.
const ALIGNMENT: usize = 64;
/// A constant that the arguments choose, such as a table's row, is sent with each call if it is smaller than this.
const MIN_KEPT_BYTES: usize = 64 << 10;

pub struct Memory {
    /// For each region.
    roles: Vec<Role>,
    /// Stretches of the host's memory by their starts, each with its end. Its twin on the device gets a place when it is
    /// first used, since many a caller's tensor is copied straight to or from another place.
    mirrors: BTreeMap<HostAddress, (HostAddress, Option<Place>)>,
    pub kept: Vec<Kept>,
    constants: HashMap<(HostAddress, Staging), Place>,
    literals: HashMap<(Literal, Staging), Place>,
    pub work_bytes: usize,
    /// Where the copies that last for one dispatch are, and how much room they have.
    temporaries: (Place, usize),
}

/// The role of each region, from those of its bindings.
pub fn roles(chain: &Chain, arguments: &Arguments) -> Vec<Role> {
    let mut roles: Vec<Option<Role>> = vec![None; arguments.bindings.len()];
    for (index, (start, _)) in arguments.bindings.iter().enumerate() {
        let own = chain.bindings.get(index).cloned().unwrap_or(Role::Caller);
        let role = &mut roles[start.region()];
        *role = Some(match (role.take(), own) {
            (None, own) => own,
            (Some(Role::Constant), Role::Constant) => Role::Constant,
            (Some(Role::State { is_new: a }), Role::State { is_new: b }) => Role::State { is_new: a && b },
            _ => Role::Caller,
        });
    }
    roles.into_iter().map(|role| role.unwrap_or(Role::Caller)).collect()
}

impl Memory {
    pub fn new(roles: Vec<Role>, arguments: &Arguments, tasks: &[Task]) -> Memory {
        let mut lengths = vec![0; roles.len()];
        for &(start, bytes) in &arguments.bindings {
            lengths[start.region()] = lengths[start.region()].max(start.offset() + bytes);
        }
        let mut memory = Memory {
            roles,
            mirrors: BTreeMap::new(),
            kept: Vec::new(),
            constants: HashMap::new(),
            literals: HashMap::new(),
            work_bytes: 0,
            temporaries: (Place { area: Area::Work, offset: 0 }, 0),
        };
        let mirrored = tasks.iter().flat_map(Task::operands).filter(|operand| memory.has_mirror(operand));
        let widened = |hull: Range<HostAddress>| match memory.role(hull.start) {
            Role::State { .. } => {
                let start = HostAddress::new(hull.start.region(), 0);
                start..start + lengths[start.region()]
            }
            _ => HostAddress::new(hull.start.region(), hull.start.offset() / ALIGNMENT * ALIGNMENT)..hull.end,
        };
        let mut hulls: Vec<_> = mirrored.filter_map(Operand::hull).map(widened).collect();
        hulls.sort_by_key(|hull| hull.start);
        hulls.dedup_by(|next, hull| {
            // Neighbouring constants stay apart, so that another chain can share some of them.
            let joins = next.start < hull.end || (next.start == hull.end && *memory.role(next.start) != Role::Constant);
            hull.end = if joins { hull.end.max(next.end) } else { hull.end };
            joins
        });
        // A constant of a dynamic length is kept in a few lengths, rather than in each that a call has had.
        let growing = tasks.iter().flat_map(Task::operands).filter(|operand| operand.varies == Varies::Size);
        let ends = HashSet::<_>::from_iter(growing.filter_map(Operand::hull).map(|hull| hull.end));
        let mut next: Option<HostAddress> = None;
        for Range { start, end } in hulls.iter_mut().rev() {
            if *memory.role(*start) == Role::Constant && ends.contains(end) {
                let limit = next
                    .filter(|next| next.region() == start.region())
                    .map_or(lengths[start.region()], |next| next.offset());
                *end = *start + end.bytes_after(*start).next_power_of_two().min(limit - start.offset());
            }
            next = Some(*start);
        }
        memory.mirrors = hulls.into_iter().map(|hull| (hull.start, (hull.end, None))).collect();
        memory
    }

    pub fn role(&self, address: HostAddress) -> &Role {
        &self.roles[address.region()]
    }

    /// Whether `operand` is a constant that stays on the device.
    pub fn keeps(&self, operand: &Operand) -> bool {
        let is_constant = operand.hull().is_some_and(|hull| *self.role(hull.start) == Role::Constant);
        let is_reused =
            operand.varies == Varies::Nothing || (operand.varies == Varies::Size && operand.staging.is_none());
        is_constant && (is_reused || operand.own.moved_bytes() >= MIN_KEPT_BYTES as u64)
    }

    /// Whether `operand` has a place in the layout that the host has it in.
    pub fn has_mirror(&self, operand: &Operand) -> bool {
        operand.hull().is_some_and(|hull| match self.role(hull.start) {
            Role::Constant => self.keeps(operand) && operand.staging.is_none() && hull.start.offset().is_multiple_of(4),
            _ => true,
        })
    }

    fn add_mirror(&mut self, start: HostAddress, end: HostAddress) -> Place {
        let bytes = end.bytes_after(start);
        let place = match *self.role(start) {
            Role::Constant => self.constant(start, Staging::plain(bytes)),
            Role::State { is_new } => keep(&mut self.kept, Kept::State { start, bytes, is_new }),
            Role::Caller | Role::Intermediate { .. } => self.work(bytes),
        };
        self.mirrors.insert(start, (end, Some(place)));
        place
    }

    /// The place of a byte of an operand that has a mirror.
    pub fn mirror(&mut self, address: HostAddress) -> Place {
        let (&start, &(end, place)) = self.mirrors.range(..=address).next_back().expect("the operand has a mirror");
        assert!(address < end);
        place.unwrap_or_else(|| self.add_mirror(start, end)) + address.bytes_after(start)
    }

    /// Room that lasts for the whole call.
    pub fn work(&mut self, bytes: usize) -> Place {
        let offset = self.work_bytes;
        self.work_bytes = offset.saturating_add(bytes.next_multiple_of(ALIGNMENT));
        Place { area: Area::Work, offset }
    }

    /// Room for copies of these sizes, which the next such request takes over.
    pub fn temporaries(&mut self, sizes: &[usize]) -> Vec<Place> {
        let rounded = || sizes.iter().map(|bytes| bytes.next_multiple_of(ALIGNMENT));
        let total = rounded().sum();
        if total > self.temporaries.1 {
            self.temporaries = (self.work(total), total);
        }
        rounded().scan(self.temporaries.0, |next, bytes| Some(std::mem::replace(next, *next + bytes))).collect()
    }

    pub fn constant(&mut self, start: HostAddress, layout: Staging) -> Place {
        let entry = self.constants.entry((start, layout.clone()));
        *entry.or_insert_with(|| keep(&mut self.kept, Kept::Constant { start, layout }))
    }

    pub fn literal(&mut self, name: Literal, bytes: Arc<[u8]>, layout: Staging) -> Place {
        let entry = self.literals.entry((name, layout.clone()));
        *entry.or_insert_with(|| keep(&mut self.kept, Kept::Literal { name, bytes, layout }))
    }
}

fn keep(all: &mut Vec<Kept>, kept: Kept) -> Place {
    all.push(kept);
    Place { area: Area::Kept(all.len() - 1), offset: 0 }
}
