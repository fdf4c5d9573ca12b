//! The table that holds each group's scale and zero point in one element.

use aie_ir::body::{Body, NodeId, Plain, Source};
use aie_ir::{Element, Generic, LoopKind, Scalar};

use super::trace::Axis;
use super::{Tensor, apply};
use crate::ir::text::Text;
use crate::mlir::DYNAMIC;

pub struct Table {
    pub tensor: Tensor,
    /// For each field, its type in the model and in the table.
    fields: Vec<[Element; 2]>,
}

impl Table {
    /// Writes the op that makes a table of one or two fields, unless they are as well off without one.
    /// IREE runs that op once if they are `constant`.
    pub fn write(
        text: &mut Text,
        fields: Vec<Tensor>,
        is_reduced: impl Fn(&Axis) -> bool,
        fast: bool,
        constant: bool,
    ) -> Option<Table> {
        let mut loops: Vec<Axis> = fields.first()?.axes.iter().copied().filter(|&axis| axis != Axis::Unit).collect();
        // A tile's scales are one run in DRAM if the groups are innermost, which takes rows of whole words.
        let groups: i64 =
            loops.iter().filter(|axis| is_reduced(axis)).filter_map(|&axis| fields[0].size(axis)).product();
        loops.sort_by_key(|axis| is_reduced(axis) == (groups % 2 == 0));
        let sizes: Vec<i64> = loops.iter().filter_map(|&axis| fields[0].size(axis)).collect();
        let is_within = |field: &Tensor| field.axes.iter().all(|axis| *axis == Axis::Unit || loops.contains(axis));
        (fields.iter().all(is_within) && !sizes.contains(&DYNAMIC)).then_some(())?;
        // Rows that are not whole words would have to be padded, and the codes with them.
        let is_odd = fields.len() == 1 && sizes.last().is_some_and(|size| size % 2 == 1);
        let float = if is_odd { Some(Element::F32) } else { fast.then_some(Element::Bf16) };
        let stored = |element: Element| float.filter(|_| element.is_float()).unwrap_or(element);
        let types: Vec<[Element; 2]> = fields.iter().map(|field| [field.element, stored(field.element)]).collect();
        let element = match types[..] {
            // A DMA can transpose words.
            [[own, _]] if own.bits() >= 32 && !constant => return None,
            [[_, only]] if only.bits() >= 8 => only,
            [[_, first], [_, second]] if first.bits().max(second.bits()) <= 16 => Element::I32,
            [[_, first], [_, second]] if first.bits().max(second.bits()) <= 32 => Element::I64,
            _ => return None,
        };
        let mut table =
            Table { tensor: Tensor { name: String::new(), sizes, element, axes: loops.clone() }, fields: types };
        table.tensor.name = text.define(format!("tensor.empty() : {}", table.tensor.spelling()));
        let generic = Generic {
            loops: vec![LoopKind::Parallel; loops.len()],
            inputs: fields.iter().map(|field| field.operand(&loops)).collect(),
            outputs: vec![table.tensor.operand(&loops)],
            body: table.packing(),
        };
        table.tensor.name = text.fresh("table");
        text.generic(&generic, Some(&table.tensor.name));
        Some(table)
    }

    /// The bits that the second field is shifted by.
    fn shift(&self, body: &mut Body) -> NodeId {
        body.constant(Scalar { element: self.tensor.element, bits: u64::from(self.tensor.element.bits() / 2) })
    }

    fn packing(&self) -> Body {
        let (mut body, record) = (Body::default(), self.tensor.element);
        let mut fields = Vec::new();
        for (position, &[own, stored]) in self.fields.iter().enumerate() {
            let field = body.add(own, Source::Argument(position));
            fields.push(converted(&mut body, field, stored));
        }
        if let [low, high] = fields[..] {
            let [low, high] = [low, high].map(|field| {
                let integer = integer_like(body.node(field).element);
                let bits = reinterpreted(&mut body, field, integer);
                apply(&mut body, Plain::ExtUI, record, &[bits])
            });
            let shift = self.shift(&mut body);
            let high = apply(&mut body, Plain::ShL, record, &[high, shift]);
            fields = vec![apply(&mut body, Plain::Or, record, &[low, high])];
        }
        Body { results: fields, ..body }
    }

    /// The fields in the model's types, in a body whose operand at `position` is the table.
    pub fn read(&self, body: &mut Body, position: usize) -> Vec<NodeId> {
        let record = body.add(self.tensor.element, Source::Argument(position));
        let field = |(index, &[own, stored]): (usize, &[Element; 2])| {
            let mut field = record;
            if index > 0 {
                let shift = self.shift(body);
                field = apply(body, Plain::ShRS, self.tensor.element, &[field, shift]);
            }
            if self.fields.len() > 1 {
                field = apply(body, Plain::TruncI, integer_like(stored), &[field]);
                field = reinterpreted(body, field, stored);
            }
            converted(body, field, own)
        };
        self.fields.iter().enumerate().map(field).collect()
    }
}

fn integer_like(element: Element) -> Element {
    match element {
        Element::F32 => Element::I32,
        Element::F16 | Element::Bf16 => Element::I16,
        integer => integer,
    }
}

fn reinterpreted(body: &mut Body, value: NodeId, to: Element) -> NodeId {
    if body.node(value).element == to { value } else { apply(body, Plain::Bitcast, to, &[value]) }
}

/// From one float type to another, through f32.
fn converted(body: &mut Body, value: NodeId, to: Element) -> NodeId {
    match body.node(value).element {
        from if from == to => value,
        Element::F32 => apply(body, Plain::TruncF, to, &[value]),
        _ => {
            let wide = apply(body, Plain::ExtF, Element::F32, &[value]);
            converted(body, wide, to)
        }
    }
}
