//! A chain's links with the arguments put in, and checked against the bindings.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use aie_image::Op;
use aie_image::payload::{
    Address, Chain, Expr, Launch, LaunchBuffer, Library, Link, Payload, PayloadError, Source, Staging, Storage,
};

use crate::{Arguments, HostAddress, Literal};

pub enum Task {
    Dispatch { design: Arc<Payload>, expansion: Expansion, operands: Vec<Operand>, cycles: u64 },
    Fill { target: Operand, pattern: u32, is_fixed: bool },
    Copy { source: Operand, target: Operand },
}

pub struct Operand {
    pub origin: Origin,
    pub written: bool,
    /// Its own bytes, from its start.
    pub own: Staging,
    /// The layout that the array needs, if it is another.
    pub staging: Option<Staging>,
    pub varies: Varies,
}

/// What the arguments choose of an operand's bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Varies {
    Nothing,
    Size,
    Start,
}

impl Varies {
    fn of(has_fixed_start: bool, has_fixed_size: bool) -> Varies {
        match (has_fixed_start, has_fixed_size) {
            (true, true) => Varies::Nothing,
            (true, false) => Varies::Size,
            (false, _) => Varies::Start,
        }
    }
}

pub enum Origin {
    Binding(HostAddress),
    Literal(Literal, Arc<[u8]>),
}

#[derive(Clone)]
pub struct Expansion {
    pub transfers: Arc<[Op]>,
    pub macs: u64,
    pub constants: Arc<[u32]>,
}

/// By the payload, and the values of the push constants that shape its transfers. Equal layers share one.
pub type Expansions = HashMap<(u32, Vec<u32>), Expansion>;

impl Operand {
    /// From its first byte to its last, unless it is a literal or empty.
    pub fn hull(&self) -> Option<Range<HostAddress>> {
        let Origin::Binding(start) = self.origin else { return None };
        (self.own.copy_bytes > 0).then(|| start..start + self.own.copy_bytes)
    }
}

impl Task {
    pub fn operands(&self) -> Vec<&Operand> {
        match self {
            Task::Dispatch { operands, .. } => operands.iter().collect(),
            Task::Fill { target, .. } => vec![target],
            Task::Copy { source, target } => vec![source, target],
        }
    }
}

/// Takes what it can from the `earlier` call's expansions, and gives its own too. Without those it expands nothing.
pub fn resolve(
    library: &Library,
    chain: &Chain,
    arguments: &Arguments,
    earlier: Option<&Expansions>,
) -> Result<(Vec<Task>, Expansions), PayloadError> {
    let mut resolver =
        Resolver { library, chain, arguments, earlier, expansions: HashMap::new(), shaping: HashMap::new() };
    let tasks = chain.links.iter().map(|link| resolver.task(link)).collect::<Result<_, _>>()?;
    Ok((tasks, resolver.expansions))
}

/// Takes out the dispatches whose results are empty, which would still cost a change of design, and gives their names.
/// A chain with no other keeps them, so that each call shows as a launch.
pub fn skip_empty(tasks: &mut Vec<Task>) -> Vec<String> {
    let has_results = |task: &Task| task.operands().iter().any(|own| own.written && own.hull().is_some());
    let has_work = tasks.iter().any(|task| matches!(task, Task::Dispatch { .. }) && has_results(task));
    let name = |task| if let Task::Dispatch { design, .. } = task { Some(design.name.clone()) } else { None };
    tasks.extract_if(.., |task| has_work && !has_results(task)).filter_map(name).collect()
}

struct Resolver<'a> {
    library: &'a Library,
    chain: &'a Chain,
    arguments: &'a Arguments,
    earlier: Option<&'a Expansions>,
    expansions: Expansions,
    /// For each payload, the push constants that shape its transfers.
    shaping: HashMap<u32, BTreeSet<u32>>,
}

impl Resolver<'_> {
    fn task(&mut self, link: &Link) -> Result<Task, PayloadError> {
        let refuse = |cause| PayloadError::Launch { name: self.chain.name.clone(), cause };
        match link {
            Link::Dispatch { payload, constants, bindings, cycles } => {
                self.dispatch(*payload, constants, bindings, cycles)
            }
            Link::Fill { target, bytes, pattern, pattern_bytes } => {
                let repeats = match pattern_bytes {
                    1 => 0x0101_0101,
                    2 => 0x0001_0001,
                    4 => 1,
                    _ => return Err(refuse(format!("a fill has a pattern of {pattern_bytes} bytes"))),
                };
                let unit = self.value(pattern).map_err(refuse)? as u32 & (u32::MAX >> (32 - 8 * pattern_bytes));
                let target = self.stretch("a fill", target, bytes, true).map_err(refuse)?;
                Ok(Task::Fill { target, pattern: unit * repeats, is_fixed: pattern.constant().is_some() })
            }
            Link::Copy { source, target, bytes } => Ok(Task::Copy {
                source: self.stretch("a copy", source, bytes, false).map_err(refuse)?,
                target: self.stretch("a copy", target, bytes, true).map_err(refuse)?,
            }),
        }
    }

    fn value(&self, expr: &Expr) -> Result<i64, String> {
        let constants = &self.arguments.constants;
        let value = expr.evaluate(constants, &[]);
        value.ok_or_else(|| {
            format!("an offset or a size is missing or out of range, given the push constants {constants:?}")
        })
    }

    /// The start of `bytes` past `address`, if its binding has them.
    fn locate(&self, what: &str, address: &Address, bytes: Range<usize>) -> Result<HostAddress, String> {
        let ordinal = address.binding;
        let binding = self.arguments.bindings.get(ordinal as usize);
        let &(start, length) = binding.ok_or_else(|| format!("the dispatch has no binding {ordinal}"))?;
        let offset = i128::from(self.value(&address.offset)?);
        let bytes = offset + bytes.start as i128..offset + bytes.end as i128;
        if bytes.start < 0 || bytes.end > length.min(HostAddress::REGION_BYTES) as i128 {
            return Err(format!("{what} takes bytes {bytes:?} of binding {ordinal}, which has {length}"));
        }
        Ok(start + bytes.start as usize)
    }

    fn stretch(&self, what: &str, address: &Address, bytes: &Expr, written: bool) -> Result<Operand, String> {
        let length = self.value(bytes)? as usize;
        Ok(Operand {
            origin: Origin::Binding(self.locate(what, address, 0..length)?),
            written,
            own: Staging::plain(length),
            staging: None,
            varies: Varies::of(address.offset.constant().is_some(), bytes.constant().is_some()),
        })
    }

    fn dispatch(
        &mut self,
        position: u32,
        constants: &[Expr],
        bindings: &[Address],
        cycles: &Expr,
    ) -> Result<Task, PayloadError> {
        let design = self.library.payloads.get(position as usize).filter(|own| own.device == self.chain.device);
        let design = design.ok_or_else(|| PayloadError::Corrupt("a link has no payload for its device".into()))?;
        let refuse = |cause| PayloadError::Launch { name: design.name.clone(), cause };
        let values = constants.iter().map(|own| self.value(own).map(|value| value as u32));
        let values = values.collect::<Result<Vec<_>, _>>().map_err(refuse)?;

        let operand = |(index, buffer): (usize, LaunchBuffer)| {
            let tensor = &design.sequence.tensors[index];
            let is_known = |expr: &Expr| expr.given(constants).is_some_and(|own| own.constant().is_some());
            let (origin, has_fixed_start) = match (buffer.source, &tensor.storage) {
                (Source::Binding { ordinal, bytes }, Storage::Binding { byte_offset, .. }) => {
                    let address = bindings.get(ordinal as usize);
                    let address = address.ok_or_else(|| format!("the dispatch has no binding {ordinal}"))?;
                    let start = self.locate(&format!("tensor {index}"), address, bytes)?;
                    (Origin::Binding(start), address.offset.constant().is_some() && is_known(byte_offset))
                }
                (Source::Constant(data), _) => {
                    (Origin::Literal(Literal::Tensor { payload: position, tensor: index }, data.into()), true)
                }
                (Source::Binding { .. }, Storage::Constant(_)) => unreachable!("a constant has no binding"),
            };
            let has_fixed_size = tensor.dims.iter().all(|dim| is_known(&dim.size) && is_known(&dim.stride));
            let varies = Varies::of(has_fixed_start, has_fixed_size);
            Ok(Operand { origin, written: buffer.written, own: buffer.own, staging: buffer.staging, varies })
        };
        let operands = Launch::buffers(design, &values)?.into_iter().enumerate().map(operand);
        let operands = operands.collect::<Result<_, String>>().map_err(refuse)?;

        let shaping = self.shaping.entry(position);
        let shaping =
            shaping.or_insert_with(|| design.sequence.shaping_exprs().flat_map(Expr::push_constants).collect());
        let key = (position, shaping.iter().filter_map(|&index| values.get(index as usize).copied()).collect());
        let expansion = match (self.expansions.get(&key).or_else(|| self.earlier?.get(&key)), self.earlier) {
            (Some(known), _) => known.clone(),
            (None, Some(_)) => {
                let Launch { transfers, macs, .. } = Launch::new(design, &values)?;
                Expansion { transfers: transfers.into(), macs, constants: values.into() }
            }
            (None, None) => Expansion { transfers: Arc::new([]), macs: 0, constants: values.into() },
        };
        self.expansions.insert(key, expansion.clone());
        // An estimate that overflows is of a long run.
        let cycles = self.value(cycles).map_or(u64::MAX, |cycles| cycles.max(0) as u64);
        Ok(Task::Dispatch { design: design.clone(), expansion, operands, cycles })
    }
}
