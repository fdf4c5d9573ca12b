//! Writes a [`Nest`] as loops, memrefs and linalg ops, with every allocation at the top of the function.

use aie_ir::dispatch::{Place, dense_strides};
use aie_ir::nest::{Buffer, Channel, Home, Interval, Layout, Loop, Move, Nest, Spread, Statement, View};
use aie_ir::{Element, Expr, Generic, Operand};

use super::json;
use super::place::static_part;
use super::text::{Shaped, Text, dimensions, extent, list, pipeline_layout, replace_body};
use crate::error::Result;
use crate::mlir::{Op, dense_literal};

/// On a function: the useful multiply-adds of a launch, as a number or as a stored expression.
pub const MACS: &str = "amdaie.macs";
/// On an allocation: how many copies of it take turns.
pub const DEPTH: &str = "amdaie.depth";
/// On a core's allocation that is moved: the fields of its [`Channel`]. The last three are unit attributes.
pub const CHANNEL: &str = "amdaie.dma_channel";
pub const MULTIPLEXED: &str = "amdaie.multiplexed";
pub const PACKETS: &str = "amdaie.packets";
pub const OTHER_SHIM_CHANNEL: &str = "amdaie.other_shim_channel";
/// On an `scf.forall`: one of [`SPREADS`].
pub const SPREAD: &str = "amdaie.spread";
pub const SPREADS: [(Spread, &str); 3] =
    [(Spread::OuterTiles, "panels"), (Spread::MemoryTiles, "memory-tiles"), (Spread::Cores, "cores")];
pub const MEMORY_TILE_SPACE: i64 = 1;
pub const CORE_SPACE: i64 = 2;

/// Replaces the function's body.
pub fn write_nest<'c>(function: Op<'c>, nest: &Nest) -> Result<()> {
    let mut text = Text::new(pipeline_layout(function));
    let memrefs = nest.buffers.iter().map(|buffer| declare(&mut text, buffer)).collect();
    let mut writer = Writer { nest, text, memrefs };
    writer.statements(&nest.body);
    for (buffer, memref) in nest.buffers.iter().zip(&writer.memrefs) {
        if !matches!(buffer.home, Home::Binding(_) | Home::Constant(_)) {
            writer.text.line(format!("memref.dealloc {} : {}", memref.name, memref.spelling));
        }
    }
    replace_body(function, &writer.text.finish())?;

    match nest.macs.constant() {
        Some(macs) => json::set(function, MACS, &macs),
        None => json::set(function, MACS, &nest.macs),
    }
}

/// The strides and the offset of a buffer, in elements.
fn layout(buffer: &Buffer) -> (Vec<Expr>, Expr) {
    match &buffer.home {
        Home::Binding(place) if buffer.element == Element::I4 => (place.strides.clone(), place.byte_offset.clone() * 2),
        Home::Binding(place) => (place.strides.clone(), place.byte_offset.clone().floor_div(buffer.element.bytes())),
        _ => (dense_strides(&buffer.shape), Expr::Const(0)),
    }
}

/// The type of a part of `buffer`.
fn memref_type(buffer: &Buffer, shape: &[Expr], strides: &[Expr], offset: &Expr) -> String {
    let layout = match *offset == Expr::Const(0) && strides == dense_strides(shape) {
        true if strides.iter().all(|stride| stride.constant().is_some()) || shape == buffer.shape => String::new(),
        _ => {
            let strides = list(strides.iter().map(|stride| extent(static_part(stride))));
            format!(", strided<[{strides}], offset: {}>", extent(static_part(offset)))
        }
    };
    let space = match buffer.home {
        Home::MemoryTile { .. } => format!(", {MEMORY_TILE_SPACE}"),
        Home::Core { .. } => format!(", {CORE_SPACE}"),
        _ => String::new(),
    };
    format!("memref<{}{layout}{space}>", dimensions(shape.iter().map(static_part), buffer.element))
}

fn dynamic_sizes(text: &mut Text, shape: &[Expr]) -> String {
    list(shape.iter().filter(|size| size.constant().is_none()).map(|size| text.index(size)))
}

fn declare(text: &mut Text, buffer: &Buffer) -> Shaped {
    let (strides, offset) = layout(buffer);
    let spelling = memref_type(buffer, &buffer.shape, &strides, &offset);
    let name = match &buffer.home {
        Home::Binding(place) if strides == dense_strides(&buffer.shape) => {
            subspan(text, place, &buffer.shape, &spelling)
        }
        Home::Binding(place) => strided_binding(text, buffer, place, &spelling),
        Home::Constant(data) => {
            let tensor = format!("tensor<{}>", dimensions(buffer.shape.iter().map(static_part), buffer.element));
            let constant = text.define(format!("arith.constant {} : {tensor}", dense_literal(data)));
            text.define(format!("bufferization.to_buffer {constant} read_only : {tensor} to {spelling}"))
        }
        Home::Staged => {
            let sizes = dynamic_sizes(text, &buffer.shape);
            text.define(format!("memref.alloc({sizes}) : {spelling}"))
        }
        Home::Core { depth, channel: Some(Channel { index, multiplexed, packets, shim }) } => {
            let flags = [(multiplexed, MULTIPLEXED), (packets, PACKETS), (&(shim != index), OTHER_SHIM_CHANNEL)];
            let flags = flags.into_iter().filter(|(is_set, _)| **is_set);
            let flags: String = flags.map(|(_, name)| format!(", {name}")).collect();
            text.define(format!("memref.alloc() {{{DEPTH} = {depth}, {CHANNEL} = {index}{flags}}} : {spelling}"))
        }
        Home::MemoryTile { depth } | Home::Core { depth, .. } => {
            text.define(format!("memref.alloc() {{{DEPTH} = {depth}}} : {spelling}"))
        }
    };
    Shaped { name, spelling, element: buffer.element }
}

fn subspan(text: &mut Text, place: &Place, shape: &[Expr], spelling: &str) -> String {
    let (offset, sizes) = (text.index(&place.byte_offset), dynamic_sizes(text, shape));
    let sizes = if sizes.is_empty() { sizes } else { format!("{{{sizes}}}") };
    let (layout, binding) = (text.layout(), place.binding);
    let op = format!("hal.interface.binding.subspan layout({layout}) binding({binding}) offset({offset})");
    text.define(format!("{op} : {spelling}{sizes}"))
}

/// A cast replaces the offset of its source, so the subspan starts where the binding does.
fn strided_binding(text: &mut Text, buffer: &Buffer, place: &Place, spelling: &str) -> String {
    let (strides, offset) = layout(buffer);
    let reach = buffer.shape.iter().zip(&strides).map(|(size, stride)| ((size.clone() - 1) * stride.clone()).max(0));
    let length = [reach.fold(offset.clone() + 1, |sum, term| sum + term).max(0)];
    let flat = format!("memref<{}>", dimensions(length.iter().map(static_part), buffer.element));
    let whole = subspan(text, &Place { byte_offset: Expr::Const(0), ..place.clone() }, &length, &flat);
    let offset = offset.constant().map(|offset| offset.to_string()).unwrap_or_else(|| {
        if buffer.element == Element::I4 {
            return text.index(&offset);
        }
        let (bytes, element_bytes) = (text.index(&place.byte_offset), text.index(&buffer.element.bytes().into()));
        text.define(format!("arith.divui {bytes}, {element_bytes} exact : index"))
    });
    let whole = Shaped { name: whole, spelling: flat, element: buffer.element };
    reinterpret(text, &whole, &offset, [&buffer.shape, &strides], spelling)
}

fn reinterpret(text: &mut Text, source: &Shaped, offset: &str, dimensions: [&[Expr]; 2], spelling: &str) -> String {
    let ([sizes, strides], Shaped { name, spelling: from, .. }) = (dimensions.map(|each| text.mixed(each)), source);
    text.define(format!(
        "memref.reinterpret_cast {name} to offset: [{offset}], sizes: [{sizes}], strides: [{strides}] \
         : {from} to {spelling}"
    ))
}

struct Writer<'n> {
    nest: &'n Nest,
    text: Text,
    /// One for each buffer.
    memrefs: Vec<Shaped>,
}

impl Writer<'_> {
    fn statements(&mut self, statements: &[Statement]) {
        for statement in statements {
            match statement {
                Statement::For(Loop { counter, count }, body) => {
                    let [start, end, step] =
                        [&Expr::Const(0), count, &Expr::Const(1)].map(|expr| self.text.index(expr));
                    let name = self.text.fresh("i");
                    self.text.open(format!("scf.for {name} = {start} to {end} step {step} {{"));
                    self.text.bind(*counter, &name);
                    self.statements(body);
                    self.text.close("}");
                }
                Statement::Forall(spread, loops, body) => self.forall(*spread, loops, body),
                Statement::Move(transfer) => self.transfer(transfer),
                Statement::Fill(view, value) => {
                    let (constant, Shaped { name, spelling, .. }) = (self.text.constant(*value), self.view(view));
                    self.text
                        .line(format!("linalg.fill ins({constant} : {}) outs({name} : {spelling})", value.element));
                }
                Statement::Generic(generic) => self.generic(generic),
            }
        }
    }

    fn forall(&mut self, spread: Spread, loops: &[Loop], body: &[Statement]) {
        let counts = self.text.mixed(loops.iter().map(|each| &each.count));
        let names: Vec<String> = loops.iter().map(|_| self.text.fresh("i")).collect();
        self.text.open(format!("scf.forall ({}) in ({counts}) {{", list(&names)));
        for (each, name) in loops.iter().zip(&names) {
            self.text.bind(each.counter, name);
        }
        self.statements(body);
        let spelling = SPREADS.iter().find(|(known, _)| *known == spread).map_or("", |(_, spelling)| spelling);
        self.text.close(format!("}} {{{SPREAD} = \"{spelling}\"}}"));
    }

    fn transfer(&mut self, transfer: &Move) {
        let Shaped { name: source, spelling: from, .. } = self.view(&transfer.source);
        let Shaped { name: target, spelling: to, .. } = self.view(&transfer.target);
        let (op, packing) = match &transfer.layout {
            Layout::Pack(packing) if !packing.outer_dims_perm.is_empty() => ("pack", packing),
            Layout::Unpack(packing) if !packing.outer_dims_perm.is_empty() => ("unpack", packing),
            // A pack needs a dimension.
            _ => return self.text.line(format!("linalg.copy ins({source} : {from}) outs({target} : {to})")),
        };
        self.text.line(format!(
            "linalg.{op} {source} outer_dims_perm = {:?} inner_dims_pos = {:?} inner_tiles = {:?} into {target} \
             : {from} -> {to}",
            packing.outer_dims_perm, packing.inner_dims_pos, packing.inner_tiles
        ));
    }

    fn generic(&mut self, generic: &Generic<View>) {
        let mut side = |operands: &[Operand<View>]| {
            let operand =
                |of: &Operand<View>| Operand { value: self.view(&of.value), subscripts: of.subscripts.clone() };
            operands.iter().map(operand).collect()
        };
        let (inputs, outputs) = (side(&generic.inputs), side(&generic.outputs));
        self.text.generic(&Generic { loops: generic.loops.clone(), inputs, outputs, body: generic.body.clone() }, None);
    }

    fn view(&mut self, view: &View) -> Shaped {
        let (buffer, mut whole) = (self.nest.buffer(view.buffer), self.memrefs[view.buffer.0].clone());
        let (mut shape, (mut strides, start)) = (buffer.shape.clone(), layout(buffer));
        if let Some(window) = &view.window {
            (shape, strides) = window.iter().map(|dim| (dim.size.clone(), dim.stride.clone())).unzip();
            let spelling = memref_type(buffer, &shape, &strides, &start);
            let name = reinterpret(&mut self.text, &whole, "0", [&shape, &strides], &spelling);
            whole = Shaped { name, spelling, ..whole };
        }
        if view.intervals.iter().cloned().eq(shape.into_iter().map(|size| Interval::range(0, size))) {
            return whole;
        }
        let intervals = || view.intervals.iter().zip(&strides);
        let offset = intervals().fold(start, |sum, (interval, stride)| sum + interval.offset.clone() * stride.clone());
        let kept: Vec<Expr> =
            intervals().filter(|(interval, _)| interval.size.is_some()).map(|(_, s)| s.clone()).collect();
        let spelling = memref_type(buffer, &view.shape().cloned().collect::<Vec<_>>(), &kept, &offset);
        let offsets = self.text.mixed(view.intervals.iter().map(|interval| &interval.offset));
        let sizes =
            self.text.mixed(view.intervals.iter().map(|interval| interval.size.as_ref().unwrap_or(&Expr::Const(1))));
        let steps = list(view.intervals.iter().map(|_| 1));
        let op = format!("memref.subview {}[{offsets}] [{sizes}] [{steps}]", whole.name);
        Shaped { name: self.text.define(format!("{op} : {} to {spelling}", whole.spelling)), spelling, ..whole }
    }
}
