//! Writes tensor ops ahead of the op that a rewrite replaces.

use std::fmt::Display;

use aie_ir::Scalar;

use crate::error::Result;
use crate::ir::scalar;
use crate::ir::text::{self, dimensions, list};
use crate::mlir::{DYNAMIC, Op, Value};

/// A size or an offset.
#[derive(Clone, Copy, PartialEq)]
pub enum Size<'c> {
    Fixed(i64),
    /// That of a tensor's dimension.
    Of(Value<'c>, usize),
    /// An `index`.
    Computed(Value<'c>),
}

impl<'c> Size<'c> {
    pub fn all_of(tensor: Value<'c>) -> Vec<Size<'c>> {
        let size = |(dim, size)| if size == DYNAMIC { Size::Of(tensor, dim) } else { Size::Fixed(size) };
        tensor.r#type().shape().unwrap_or_default().into_iter().enumerate().map(size).collect()
    }

    /// Those of an op's attribute, whose dynamic entries are the operands of this group.
    pub fn listed(op: Op<'c>, group: usize, attribute: &str) -> Option<Vec<Size<'c>>> {
        let mut values = op.segment(group).ok()?.into_iter();
        let size = |size| if size == DYNAMIC { values.next().map(Size::Computed) } else { Some(Size::Fixed(size)) };
        op.attr(attribute)?.integers()?.into_iter().map(size).collect()
    }

    /// The same, as the `index` that its tensor was made with, if the ops since then have only written into that.
    pub fn traced(self) -> Size<'c> {
        let Size::Of(tensor, dim) = self else { return self };
        let Some((op, position)) = tensor.definition() else { return self };
        let operands = op.operands();
        match op.name() {
            "tensor.empty" => {
                Size::Computed(operands[Size::all_of(tensor)[..dim].iter().filter(|own| own.fixed().is_none()).count()])
            }
            "tensor.insert_slice" => Size::Of(operands[1], dim).traced(),
            "linalg.generic" | "linalg.fill" => {
                Size::Of(operands[operands.len() - op.results().len() + position], dim).traced()
            }
            _ => self,
        }
    }

    pub fn fixed(self) -> Option<i64> {
        if let Size::Fixed(size) = self { Some(size) } else { None }
    }
}

/// What a slice takes of one dimension.
#[derive(Clone, Copy, PartialEq)]
pub struct Span<'c> {
    pub offset: Size<'c>,
    pub size: Size<'c>,
    pub step: Size<'c>,
}

impl<'c> Span<'c> {
    pub fn new(offset: i64, size: Size<'c>) -> Span<'c> {
        Span { offset: Size::Fixed(offset), size, step: Size::Fixed(1) }
    }

    pub fn all_of(tensor: Value<'c>) -> Vec<Span<'c>> {
        Size::all_of(tensor).into_iter().map(|size| Span::new(0, size)).collect()
    }

    /// Those of a `tensor.extract_slice` or a `tensor.insert_slice`.
    pub fn read(op: Op<'c>) -> Option<Vec<Span<'c>>> {
        Span::listed(op, if op.name() == "tensor.insert_slice" { 2 } else { 1 })
    }

    /// Those of an op whose dynamic offsets are the operands of the group `first`.
    pub fn listed(op: Op<'c>, first: usize) -> Option<Vec<Span<'c>>> {
        let sizes = |at: usize, name: &str| Size::listed(op, first + at, name);
        let (offsets, steps) = (sizes(0, "static_offsets")?, sizes(2, "static_strides")?);
        let spans = sizes(1, "static_sizes")?.into_iter().zip(offsets).zip(steps);
        Some(spans.map(|((size, offset), step)| Span { offset, size, step }).collect())
    }
}

pub fn tensor_type(sizes: &[Size], element: impl Display) -> String {
    format!("tensor<{}>", dimensions(sizes.iter().map(|size| size.fixed().unwrap_or(DYNAMIC)), element))
}

/// Gives values their names in the text of new ops.
#[derive(Default)]
pub struct Names<'c> {
    inputs: Vec<Value<'c>>,
    preamble: String,
}

impl<'c> Names<'c> {
    pub fn of(&mut self, value: Value<'c>) -> String {
        self.inputs.push(value);
        format!("%arg{}", self.inputs.len() - 1)
    }

    pub fn typed(&mut self, value: Value<'c>) -> String {
        format!("{} : {}", self.of(value), value.r#type())
    }

    /// An `index` value.
    pub fn index(&mut self, size: Size<'c>) -> String {
        let op = match size {
            Size::Computed(value) => return self.of(value),
            Size::Fixed(size) => format!("arith.constant {size} : index"),
            Size::Of(tensor, dim) => {
                format!("tensor.dim {}, {} : {}", self.of(tensor), self.index(Size::Fixed(dim as i64)), tensor.r#type())
            }
        };
        let name = format!("%size{}", self.preamble.len());
        self.preamble += &format!("{name} = {op}\n");
        name
    }

    /// A list in which a fixed size stands for itself.
    fn mixed(&mut self, sizes: impl IntoIterator<Item = Size<'c>>) -> String {
        list(sizes.into_iter().map(|size| size.fixed().map_or_else(|| self.index(size), |size| size.to_string())))
    }

    fn dynamic(&mut self, sizes: &[Size<'c>]) -> String {
        self.mixed(sizes.iter().copied().filter(|size| size.fixed().is_none()))
    }

    /// A tensor's type, with its dynamic sizes after it as IREE's ops have them.
    fn sized(&mut self, of: impl Display, sizes: &[Size<'c>]) -> String {
        format!("{of}{{{}}}", self.dynamic(sizes)).replace("{}", "")
    }

    pub fn shaped(&mut self, tensor: Value<'c>) -> String {
        self.sized(tensor.r#type(), &Size::all_of(tensor))
    }

    fn spans(&mut self, spans: &[Span<'c>]) -> String {
        let offsets = self.mixed(spans.iter().map(|span| span.offset));
        let sizes = self.mixed(spans.iter().map(|span| span.size));
        format!("[{offsets}] [{sizes}] [{}]", self.mixed(spans.iter().map(|span| span.step)))
    }
}

/// The place before an op.
#[derive(Clone, Copy)]
pub struct Site<'c>(pub Op<'c>);

impl<'c> Site<'c> {
    /// Adds the ops that `spell` gives, which define `%result` of type `of`.
    pub fn ops(self, of: impl Display, spell: impl FnOnce(&mut Names<'c>) -> String) -> Result<Value<'c>> {
        let mut names = Names::default();
        let ops = spell(&mut names);
        text::insert(self.0, &names.inputs, &(names.preamble + &ops), "%result", of)
    }

    pub fn op(self, of: impl Display, spell: impl FnOnce(&mut Names<'c>) -> String) -> Result<Value<'c>> {
        self.ops(of, |names| format!("%result = {}", spell(names)))
    }

    /// An `arith` op on two sizes.
    pub fn size(self, op: &str, a: Size<'c>, b: Size<'c>) -> Result<Size<'c>> {
        match (op, a, b) {
            ("addi", Size::Fixed(a), Size::Fixed(b)) => Ok(Size::Fixed(a + b)),
            ("minui", Size::Fixed(a), Size::Fixed(b)) => Ok(Size::Fixed(a.min(b))),
            ("maxui", Size::Fixed(a), Size::Fixed(b)) => Ok(Size::Fixed(a.max(b))),
            ("ceildivui", Size::Fixed(a), Size::Fixed(b @ 1..)) => Ok(Size::Fixed((a + b - 1) / b)),
            ("muli", Size::Fixed(a), Size::Fixed(b)) => Ok(Size::Fixed(a * b)),
            _ => self
                .op("index", |names| format!("arith.{op} {}, {} : index", names.index(a), names.index(b)))
                .map(Size::Computed),
        }
    }

    pub fn product(self, sizes: impl IntoIterator<Item = Size<'c>>) -> Result<Size<'c>> {
        sizes.into_iter().try_fold(Size::Fixed(1), |product, size| self.size("muli", product, size))
    }

    pub fn empty(self, sizes: &[Size<'c>], element: impl Display) -> Result<Value<'c>> {
        let of = tensor_type(sizes, element);
        self.op(&of, |names| format!("tensor.empty({}) : {of}", names.dynamic(sizes)))
    }

    pub fn filled(self, sizes: &[Size<'c>], value: Scalar) -> Result<Value<'c>> {
        self.filled_with(sizes, self.constant(value)?)
    }

    pub fn constant(self, value: Scalar) -> Result<Value<'c>> {
        self.op(value.element, |_| format!("arith.constant {}", scalar::literal(value)))
    }

    pub fn filled_with(self, sizes: &[Size<'c>], value: Value<'c>) -> Result<Value<'c>> {
        let empty = self.empty(sizes, value.r#type())?;
        self.op(empty.r#type(), |names| {
            format!("linalg.fill ins({}) outs({}) -> {}", names.typed(value), names.typed(empty), empty.r#type())
        })
    }

    pub fn slice(self, tensor: Value<'c>, spans: &[Span<'c>]) -> Result<Value<'c>> {
        if spans == Span::all_of(tensor) {
            return Ok(tensor);
        }
        let sizes = Vec::from_iter(spans.iter().map(|span| span.size));
        self.slice_as(tensor, spans, tensor_type(&sizes, tensor.r#type().element_type()))
    }

    /// The same as a tensor of type `of`, which may lack dimensions of size 1.
    pub fn slice_as(self, tensor: Value<'c>, spans: &[Span<'c>], of: impl Display) -> Result<Value<'c>> {
        self.op(&of, |names| {
            format!("tensor.extract_slice {}{} : {} to {of}", names.of(tensor), names.spans(spans), tensor.r#type())
        })
    }

    pub fn insert(self, part: Value<'c>, whole: Value<'c>, spans: &[Span<'c>]) -> Result<Value<'c>> {
        let types = format!("{} into {}", part.r#type(), whole.r#type());
        self.op(whole.r#type(), |names| {
            format!("tensor.insert_slice {} into {}{} : {types}", names.of(part), names.of(whole), names.spans(spans))
        })
    }

    /// Splits each dimension into those of its group.
    pub fn expand(self, tensor: Value<'c>, groups: &[Vec<Size<'c>>]) -> Result<Value<'c>> {
        let sizes = groups.concat();
        if sizes.len() == groups.len() {
            return Ok(tensor);
        }
        let of = tensor_type(&sizes, tensor.r#type().element_type());
        let (dims, types) = (reassociation(groups), format!("{} into {of}", tensor.r#type()));
        self.op(&of, |names| {
            format!("tensor.expand_shape {} {dims} output_shape [{}] : {types}", names.of(tensor), names.mixed(sizes))
        })
    }

    /// Pads a dimension's end, and cuts it into blocks. Also gives the groups of that expansion.
    pub fn in_blocks(
        self,
        tensor: Value<'c>,
        dim: usize,
        block: Size<'c>,
        padding: Scalar,
    ) -> Result<(Value<'c>, Vec<Vec<Size<'c>>>)> {
        let (mut sizes, spans) = (Size::all_of(tensor), Span::all_of(tensor));
        let count = self.size("ceildivui", sizes[dim], block)?;
        sizes[dim] = self.size("muli", count, block)?;
        let is_whole = sizes[dim] == spans[dim].size;
        let padded = if is_whole { tensor } else { self.insert(tensor, self.filled(&sizes, padding)?, &spans)? };
        let mut groups: Vec<Vec<Size>> = sizes.into_iter().map(|size| vec![size]).collect();
        groups[dim] = vec![count, block];
        Ok((self.expand(padded, &groups)?, groups))
    }

    /// The inverse of [`Site::expand`].
    pub fn collapse(self, tensor: Value<'c>, groups: &[Vec<Size<'c>>]) -> Result<Value<'c>> {
        if groups.iter().all(|group| group.len() == 1) {
            return Ok(tensor);
        }
        let size =
            |group: &Vec<Size>| group.iter().map(|size| size.fixed()).product::<Option<i64>>().unwrap_or(DYNAMIC);
        let of = format!("tensor<{}>", dimensions(groups.iter().map(size), tensor.r#type().element_type()));
        let (dims, types) = (reassociation(groups), format!("{} into {of}", tensor.r#type()));
        self.op(&of, |names| format!("tensor.collapse_shape {} {dims} : {types}", names.of(tensor)))
    }

    /// The same bytes as elements of another type, of which a row has `length`.
    pub fn bitcast(self, tensor: Value<'c>, length: i64, element: impl Display) -> Result<Value<'c>> {
        let before = Size::all_of(tensor);
        self.recast("bitcast", tensor, &[&before[..before.len() - 1], &[Size::Fixed(length)]].concat(), element)
    }

    /// Flow's `reshape` or `bitcast`, which moves nothing.
    pub fn recast(self, op: &str, tensor: Value<'c>, sizes: &[Size<'c>], element: impl Display) -> Result<Value<'c>> {
        let of = tensor_type(sizes, element);
        self.op(&of, |names| {
            format!("flow.tensor.{op} {} : {} -> {}", names.of(tensor), names.shaped(tensor), names.sized(&of, sizes))
        })
    }

    /// IREE does not fuse across it.
    pub fn barrier(self, tensor: Value<'c>) -> Result<Value<'c>> {
        let of = tensor.r#type();
        self.op(of, |names| {
            format!("iree_tensor_ext.compute_barrier.end {} : {} -> {of}", names.of(tensor), names.shaped(tensor))
        })
    }

    /// Replaces the op by a copy on other types of the same width. `convert` gives each value that the copy takes from
    /// outside, `retype` changes those within it, and its results are cast back.
    pub fn replace_by_bits(
        self,
        convert: impl Fn(Value<'c>, Site<'c>) -> Result<Value<'c>>,
        retype: impl FnOnce(Op<'c>) -> Result<()>,
    ) -> Result<()> {
        let copy = self.0.insert_before(self.0.cloned());
        let inside = copy.walk();
        for &inner in &inside {
            for (at, operand) in inner.operands().into_iter().enumerate().filter(|own| !inside.contains(&own.1.owner()))
            {
                inner.set_operand(at, convert(operand, Site(copy))?);
            }
        }
        retype(copy)?;
        let result = |(new, old): (Value<'c>, Value<'c>)| match new.r#type() == old.r#type() {
            true => Ok(Some(new)),
            false => self.recast("bitcast", new, &Size::all_of(new), old.r#type().element_type()).map(Some),
        };
        self.replace(&copy.results().into_iter().zip(self.0.results()).map(result).collect::<Result<Vec<_>>>()?)
    }

    /// Gives the op's results their new values, and erases it with the ops that only it needed.
    pub fn replace(self, results: &[Option<Value<'c>>]) -> Result<()> {
        for (old, &new) in self.0.results().into_iter().zip(results) {
            let Some(mut new) = new else { continue };
            if new.r#type() != old.r#type() {
                new = self.op(old.r#type(), |names| format!("tensor.cast {} to {}", names.typed(new), old.r#type()))?;
            }
            old.replace_uses(new);
        }
        let mut dead = vec![self.0];
        while let Some(op) = dead.pop() {
            let operands = op.walk().into_iter().flat_map(Op::operands).filter_map(Value::defining_op);
            let producers: Vec<Op> = operands.filter(|producer| producer.shares_block_with(op)).collect();
            op.erase();
            for producer in producers {
                let is_pure = ["linalg.", "tensor."].iter().any(|dialect| producer.name().starts_with(dialect));
                if is_pure && producer.is_unused() && !dead.contains(&producer) {
                    dead.push(producer);
                }
            }
        }
        Ok(())
    }
}

fn reassociation(groups: &[Vec<Size>]) -> String {
    let mut dims = 0..;
    format!("{:?}", Vec::from_iter(groups.iter().map(|group| Vec::from_iter(dims.by_ref().take(group.len())))))
}
