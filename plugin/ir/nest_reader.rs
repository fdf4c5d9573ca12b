//! Reads tiled IR into a [`Nest`].
//!
//! Buffers are numbered by their first use, after the bindings and constants, so that where an allocation sits makes no
//! difference to the image.

use std::collections::HashMap;

use aie_ir::dispatch::{Place, dense_strides};
use aie_ir::nest::{Buffer, BufferId, Channel, Home, Interval, Layout, Loop, Move, Nest, Packing, Statement, View};
use aie_ir::{Counter, Dim, Element, Expr};

use super::body::{map_operands, read_generic};
use super::index::Indices;
use super::json;
use super::nest_writer::{
    CHANNEL, CORE_SPACE, DEPTH, MACS, MEMORY_TILE_SPACE, MULTIPLEXED, OTHER_SHIM_CHANNEL, PACKETS, SPREAD, SPREADS,
};
use super::place::{self, Window, kept_dims, tensor_type};
use super::scalar;
use crate::error::{Error, Result, refuse};
use crate::mlir::{Attr, DYNAMIC, Op, Value};

const SUBSPAN: &str = "hal.interface.binding.subspan";
const CAST: &str = "memref.reinterpret_cast";

pub fn read_nest<'c>(function: Op<'c>) -> Result<Nest> {
    let mut reader = Reader::default();
    for op in function.walk() {
        let Ok(value) = op.result() else { continue };
        match op.name() {
            SUBSPAN if !value.r#type().is_memref() => {
                refuse!(op, "the function is not tiled: run iree-amdaie-tile-and-pack first")
            }
            SUBSPAN if !op.is_unused() && value.users().into_iter().all(|user| user.name() == CAST) => {}
            CAST if is_window(op) => {}
            SUBSPAN | CAST | "bufferization.to_buffer" => drop(reader.buffer(value)?),
            _ => {}
        }
    }
    let body = reader.statements(function)?;
    if body.is_empty() {
        refuse!(function, "the function holds no tiled work");
    }
    Ok(Nest { buffers: reader.buffers, body, macs: macs(function)? })
}

fn macs(function: Op<'_>) -> Result<Expr> {
    match function.attr(MACS).map(Attr::integer) {
        None => Ok(Expr::Const(0)),
        Some(Some(macs)) => Ok(macs.into()),
        Some(None) => {
            let macs: Expr = json::get(function, MACS)?;
            let layout = super::pipeline_layout(function).unwrap_or_default();
            let constants =
                layout.split_once("constants = ").and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
            if macs.evaluate(&vec![0; usize::from(constants.unwrap_or(0u8))], &[]).is_none() {
                refuse!(function, "`{MACS}` must be computed from this dispatch's push constants");
            }
            Ok(macs)
        }
    }
}

#[derive(Default)]
struct Reader<'c> {
    buffers: Vec<Buffer>,
    ids: HashMap<Value<'c>, BufferId>,
    indices: Indices<'c>,
    counters: u32,
}

impl<'c> Reader<'c> {
    fn statements(&mut self, parent: Op<'c>) -> Result<Vec<Statement>> {
        parent.body()?.ops().into_iter().filter_map(|op| self.statement(op).transpose()).collect()
    }

    /// `None` for an op that only computes an operand of others.
    fn statement(&mut self, op: Op<'c>) -> Result<Option<Statement>> {
        let name = op.name();
        Ok(Some(match name {
            "func.return" | "scf.yield" | "scf.forall.in_parallel" | "memref.dealloc" => return Ok(None),
            _ if !op.results().is_empty() => {
                let computes =
                    ["arith.", "affine.", "math.", "hal.interface.", "util.assume.", "bufferization.to_buffer"];
                let names = ["memref.alloc", "memref.subview", "memref.cast", CAST];
                if op.region_count() == 0 && computes.iter().chain(&names).any(|known| name.starts_with(known)) {
                    return Ok(None);
                }
                refuse!(op, "tiled IR cannot hold `{name}` with a result");
            }
            "scf.for" => {
                let bound = |position| self.indices.read(op.operand(position)?);
                let range = [bound(0)?, bound(1)?, bound(2)?];
                let Some(&counter) = op.body()?.arguments().first() else { refuse!(op, "the loop has no counter") };
                Statement::For(self.counted(counter, range)?, self.statements(op)?)
            }
            "scf.forall" => self.forall(op)?,
            "linalg.copy" | "memref.copy" => self.transfer(op, Layout::Copy)?,
            "linalg.pack" => self.transfer(op, Layout::Pack(packing(op, 0, 1)?))?,
            "linalg.unpack" => self.transfer(op, Layout::Unpack(packing(op, 1, 0)?))?,
            "linalg.fill" => {
                let view = self.view(op.operand(1)?)?;
                let element = self.buffers[view.buffer.0].element;
                match scalar::constant(op.operand(0)?).filter(|value| value.element == element) {
                    Some(value) => Statement::Fill(view, value),
                    None => refuse!(op, "a fill needs a constant of the buffer's type"),
                }
            }
            "linalg.generic" => Statement::Generic(map_operands(read_generic(op)?, |_, value| self.view(value))?),
            _ => refuse!(op, "tiled IR cannot hold `{name}`"),
        }))
    }

    /// The loop that counts from 0 while `value` steps through the range.
    fn counted(&mut self, value: Value<'c>, [start, end, step]: [Expr; 3]) -> Result<Loop> {
        let counter = Counter(self.counters);
        self.counters += 1;
        self.indices.bind(value, start.clone() + Expr::from(counter) * step.clone());
        let count = (end - start).ceil_div(step.clone());
        if [&count, &step].iter().any(|number| number.constant().is_some_and(|number| number <= 0)) {
            refuse!(value.owner(), "a loop must step forwards, and run at least once");
        }
        Ok(Loop { counter, count })
    }

    fn forall(&mut self, op: Op<'c>) -> Result<Statement> {
        let spread = SPREADS.iter().find(|(_, known)| op.attr(SPREAD).and_then(Attr::string) == Some(known));
        let Some(&(spread, _)) = spread else {
            refuse!(op, "an `scf.forall` needs `{SPREAD}`, one of {:?}", SPREADS.map(|(_, spelling)| spelling));
        };
        let starts = self.indices.list(op, "staticLowerBound", &op.segment(0)?)?;
        let ends = self.indices.list(op, "staticUpperBound", &op.segment(1)?)?;
        let steps = self.indices.list(op, "staticStep", &op.segment(2)?)?;
        let ranges = starts.into_iter().zip(ends).zip(steps).map(|((start, end), step)| [start, end, step]);
        let loops = op.body()?.arguments().into_iter().zip(ranges).map(|(value, range)| self.counted(value, range));
        Ok(Statement::Forall(spread, loops.collect::<Result<_>>()?, self.statements(op)?))
    }

    fn transfer(&mut self, op: Op<'c>, layout: Layout) -> Result<Statement> {
        let (source, target) = (self.view(op.operand(0)?)?, self.view(op.operand(1)?)?);
        if self.buffers[source.buffer.0].element != self.buffers[target.buffer.0].element {
            refuse!(op, "a copy cannot change the element type");
        }
        Ok(Statement::Move(Move { source, target, layout }))
    }

    fn view(&mut self, value: Value<'c>) -> Result<View> {
        let op = value.owner();
        match op.name() {
            "memref.cast" => self.view(op.operand(0)?),
            "memref.subview" => self.subview(op, value),
            CAST if is_window(op) => self.window(op),
            _ => {
                let buffer = self.buffer(value)?;
                Ok(View::new(buffer, self.buffers[buffer.0].shape.iter().map(|size| Interval::range(0, size.clone()))))
            }
        }
    }

    fn window(&mut self, op: Op<'c>) -> Result<View> {
        let buffer = self.buffer(op.operand(0)?)?;
        let Window { offsets, sizes, steps } = Window::read(op, 1, &self.indices)?;
        let dim = |(size, stride): (&Expr, &Expr)| {
            Some(Dim { size: size.constant()?.into(), stride: stride.constant()?.into() })
        };
        let window: Option<Vec<Dim>> = sizes.iter().zip(&steps).map(dim).collect();
        // The cast must leave each tile's slice where it is.
        let strides = dense_strides(&self.buffers[buffer.0].shape);
        let is_core = matches!(self.buffers[buffer.0].home, Home::Core { .. });
        if window.is_none() || offsets != [Expr::Const(0)] || (!is_core && steps.get(..2) != strides.get(..2)) {
            refuse!(op, "a window needs static sizes and strides, offset 0, and its buffer's first two strides");
        }
        Ok(View { window, ..View::new(buffer, sizes.into_iter().map(|size| Interval::range(0, size))) })
    }

    fn subview(&mut self, op: Op<'c>, value: Value<'c>) -> Result<View> {
        let source = op.operand(0)?;
        let mut view = self.view(source)?;
        let window = Window::read(op, 1, &self.indices)?;
        if window.steps.iter().any(|step| *step != Expr::Const(1)) {
            refuse!(op, "a subview must have unit strides");
        }
        let (sizes, written) = (tensor_type(op, value.r#type())?.1, op.get("static_sizes", Attr::integers)?);
        let (strides, source_strides) = (strides(op, value)?, strides(op, source)?);
        let same_size = |dim: usize, kept: usize| written[dim] == sizes[kept];
        let same_stride = |dim: usize, kept: usize| same_size(dim, kept) && source_strides[dim] == strides[kept];
        let kept = kept_dims(&window.sizes, sizes.len(), &same_stride);
        let Some(kept) = kept.or_else(|| kept_dims(&window.sizes, sizes.len(), &same_size)) else {
            refuse!(op, "the subview's sizes do not match its type");
        };
        let intervals = view.intervals.iter_mut().filter(|interval| interval.size.is_some());
        for (dim, ((interval, offset), size)) in intervals.zip(window.offsets).zip(window.sizes).enumerate() {
            *interval =
                Interval { offset: interval.offset.clone() + offset, size: kept.contains(&dim).then_some(size) };
        }
        Ok(view)
    }

    fn buffer(&mut self, value: Value<'c>) -> Result<BufferId> {
        if let Some(&id) = self.ids.get(&value) {
            return Ok(id);
        }
        let op = value.owner();
        let (element, sizes) = tensor_type(op, value.r#type())?;
        let (shape, home) = match op.name() {
            SUBSPAN => {
                require_dense(op, value, &sizes)?;
                let (shape, place) = place::subspan(op, value.r#type(), &self.indices)?;
                (shape, Home::Binding(place))
            }
            CAST => self.strided_binding(op, element)?,
            "bufferization.to_buffer" => {
                let data = op.operand(0)?.owner().get("value", Attr::dense_bytes)?;
                (self.indices.mixed(op, &sizes, &[])?, Home::Constant(data))
            }
            "memref.alloc" | "memref.alloca" => {
                require_dense(op, value, &sizes)?;
                let home = allocated_home(op, value)?;
                if home != Home::Staged && sizes.contains(&DYNAMIC) {
                    refuse!(op, "a buffer in a memory tile or a core must have a static shape");
                }
                (self.indices.mixed(op, &sizes, &op.segment(0)?)?, home)
            }
            other => refuse!(op, "a buffer must be a binding, a constant or an allocation, but this is from `{other}`"),
        };
        let id = BufferId(self.buffers.len());
        self.buffers.push(Buffer { element, shape, home });
        self.ids.insert(value, id);
        Ok(id)
    }

    fn strided_binding(&mut self, op: Op<'c>, element: Element) -> Result<(Vec<Expr>, Home)> {
        let (subspan, element_bytes) = (op.operand(0)?.owner(), element.bytes());
        if subspan.name() != SUBSPAN {
            refuse!(op, "`{CAST}` must be applied to a binding");
        }
        let Window { offsets, sizes, steps: strides } = Window::read(op, 1, &self.indices)?;
        let division = op.segment(1)?.first().copied().and_then(Value::defining_op);
        let byte_offset = match (offsets.into_iter().next().unwrap_or(Expr::Const(0)), division) {
            (Expr::Binary(_, bytes, divisor), Some(division))
                if division.name() == "arith.divui"
                    && division.attr("isExact").is_some()
                    && divisor.constant() == Some(element_bytes)
                    && element_bytes > 1 =>
            {
                *bytes
            }
            (elements, _) if element == Element::I4 => elements.floor_div(2),
            (elements, _) => elements * element_bytes,
        };
        let binding = subspan.get("binding", Attr::integer)? as u32;
        Ok((sizes, Home::Binding(Place { binding, byte_offset, strides })))
    }
}

/// Whether a cast gives another shape to an allocation, and not strides to a binding.
fn is_window(cast: Op) -> bool {
    cast.operand(0).is_ok_and(|source| source.owner().name() == "memref.alloc")
}

fn strides<'c>(op: Op<'c>, memref: Value<'c>) -> Result<Vec<i64>> {
    memref.r#type().strides().ok_or_else(|| op.error(format!("`{}` is not strided", memref.r#type())))
}

fn require_dense<'c>(op: Op<'c>, memref: Value<'c>, sizes: &[i64]) -> Result<()> {
    let mut expected = 1;
    for (stride, &size) in strides(op, memref)?.into_iter().zip(sizes).rev() {
        if stride != expected && size != 1 {
            refuse!(op, "the buffer must be dense and row-major");
        }
        expected = if size == DYNAMIC || expected == DYNAMIC { DYNAMIC } else { expected.saturating_mul(size) };
    }
    Ok(())
}

fn allocated_home<'c>(op: Op<'c>, memref: Value<'c>) -> Result<Home> {
    let depth = if op.attr(DEPTH).is_some() { op.get(DEPTH, Attr::integer)? } else { 1 };
    let Ok(depth @ 1..) = u32::try_from(depth) else { refuse!(op, "`{DEPTH}` must be a positive 32-bit number") };
    match memref.r#type().memory_space() {
        Some(0) => Ok(Home::Staged),
        Some(MEMORY_TILE_SPACE) => Ok(Home::MemoryTile { depth }),
        Some(CORE_SPACE) => {
            let index =
                op.attr(CHANNEL).map(|_| op.get(CHANNEL, |attr| attr.integer()?.try_into().ok())).transpose()?;
            let (multiplexed, packets) = (op.attr(MULTIPLEXED).is_some(), op.attr(PACKETS).is_some());
            let is_crossed = u8::from(op.attr(OTHER_SHIM_CHANNEL).is_some());
            let channel = |index: u8| Channel { index, multiplexed, packets, shim: index ^ is_crossed };
            Ok(Home::Core { depth, channel: index.map(channel) })
        }
        _ => refuse!(op, "the memory space must be {MEMORY_TILE_SPACE} (a memory tile) or {CORE_SPACE} (a core)"),
    }
}

/// The attributes of a pack or an unpack, given the positions of its plain and its packed operand.
pub fn packing<'c>(op: Op<'c>, plain: usize, packed: usize) -> Result<Packing> {
    let sizes = |position| Ok::<_, Error>(tensor_type(op, op.operand(position)?.r#type())?.1);
    let (plain, packed) = (sizes(plain)?, sizes(packed)?);
    let dims = |dims: Vec<i64>| dims.into_iter().map(|dim| dim as usize).collect::<Vec<_>>();
    let order = op.get("outer_dims_perm", Attr::integers).ok().filter(|order| !order.is_empty());
    let packing = Packing {
        inner_dims_pos: dims(op.get("inner_dims_pos", Attr::integers)?),
        inner_tiles: op.get("static_inner_tiles", Attr::integers)?,
        outer_dims_perm: order.map_or_else(|| (0..plain.len()).collect(), dims),
    };
    let whole_tiles = packing.outer_dims_perm.iter().zip(packed).all(|(&dim, outer)| {
        let tile =
            packing.inner_dims_pos.iter().position(|&tiled| tiled == dim).map_or(1, |at| packing.inner_tiles[at]);
        plain[dim] == DYNAMIC || outer == DYNAMIC || outer.checked_mul(tile) == Some(plain[dim])
    });
    // Only static sizes show that a padding value goes unused.
    let may_pad = op.operands().len() > 2 && plain.contains(&DYNAMIC);
    if may_pad || packing.inner_tiles.contains(&DYNAMIC) || !whole_tiles {
        refuse!(op, "`{}` must move whole tiles of a static size, without padding", op.name());
    }
    Ok(packing)
}
