//! Tensors with several elements in a byte. Cores read `i4`, but take a byte for an `i1` and for any result.

use aie_ir::Element;
use aie_ir::body::{NodeId, Plain};

use super::formula::Formula;
use super::formula::site::{Site, Size};
use super::kinds::{is_fixed, loose_ops};
use super::storage::retype;
use crate::error::Result;
use crate::ir::text;
use crate::mlir::{DYNAMIC, Op, Value};

const PACKED_BIT: &str = "i1, #iree_encoding.packed_storage";

/// The loops over the bytes of a tensor with this many `bits` in an element, and over the elements of one.
fn loops<'c>(f: &Formula<'c>, tensor: Value<'c>, bits: i64) -> Result<[usize; 2]> {
    let (fixed, dynamic): (Vec<_>, Vec<_>) = Size::all_of(tensor).into_iter().partition(|own| own.fixed().is_some());
    let bytes = fixed.into_iter().filter_map(Size::fixed).product::<i64>() * bits / 8;
    let bytes = f.site.product(dynamic.into_iter().chain([Size::Fixed(bytes)]))?;
    Ok([bytes, Size::Fixed(8 / bits)].map(|size| f.add_loop(size)))
}

fn is_whole_bytes(tensor: Value, bits: i64) -> bool {
    let count = |sizes: Vec<i64>| sizes.into_iter().filter(|&size| size != DYNAMIC).product::<i64>();
    tensor.r#type().shape().map(count).is_some_and(|count| count > 0 && count * bits % 8 == 0)
}

fn is_packed(tensor: &Value) -> bool {
    let of = tensor.r#type();
    of.has_encoding() && of.to_string().ends_with(&format!("x{PACKED_BIT}>")) && is_whole_bytes(*tensor, 1)
}

fn shift(f: &Formula, within: usize, bits: i64) -> NodeId {
    f.cast(f.apply_by(Plain::MulI, f.index(within), bits), Element::I32)
}

/// A tensor of `element`, whose lowest `bits` are those of the packed one.
fn unpacked<'c>(tensor: Value<'c>, bits: i64, element: Element, user: Op<'c>) -> Result<Value<'c>> {
    let f = &Formula::before(user);
    if tensor.owner().name() == "tensor.empty" {
        return f.site.empty(&Size::all_of(tensor), element);
    }
    let loops @ [byte, within] = loops(f, tensor, bits)?;
    let bytes = f.read(f.site.recast("bitcast", tensor, &[f.extent(byte)], Element::I8)?, &[f.index(byte)]);
    let shifted = f.apply(Plain::ShRU, f.bits_as(bytes, Element::I32), shift(f, within, bits));
    f.site.recast("reshape", f.map(&loops, f.bits_as(shifted, element))?, &Size::all_of(tensor), element)
}

/// A tensor of bytes, which have zeros above their lowest `bits`, without those zeros.
fn packed<'c>(tensor: Value<'c>, bits: i64, element: &str, anchor: Op<'c>) -> Result<Value<'c>> {
    let f = &Formula::before(anchor);
    let loops @ [byte, within] = loops(f, tensor, bits)?;
    let rows = f.site.recast("reshape", tensor, &f.extents(&loops), tensor.r#type().element_type())?;
    let placed = f.apply(Plain::ShL, f.bits_as(f.read(rows, &f.indices(&loops)), Element::I32), shift(f, within, bits));
    let bytes = f.map(&[byte], f.bits_as(f.reduce(&[byte], Plain::Or, placed, &[within])?, Element::I8))?;
    f.site.recast("bitcast", bytes, &Size::all_of(tensor), element)
}

/// Has each op that computes on packed bits take and give a byte for each.
pub fn unpack_bits(function: Op) -> Result<()> {
    let computes = |op: &Op| ["linalg.", "iree_linalg_ext."].iter().any(|dialect| op.name().starts_with(dialect));
    for op in loose_ops(function).into_iter().filter(|op| computes(op) && op.operands().iter().any(is_packed)) {
        let operand = |own| if is_packed(&own) { unpacked(own, 1, Element::I1, op) } else { Ok(own) };
        let operands = op.operands().into_iter().map(operand).collect::<Result<Vec<_>>>()?;
        let copy = op.insert_before(op.cloned());
        copy.set_operands(&operands);
        let result = |own| match is_packed(&own) {
            true => retype(own, Element::I1).and_then(|()| packed(own, 1, PACKED_BIT, op)).map(Some),
            false => Ok(Some(own)),
        };
        Site(op).replace(&copy.results().into_iter().map(result).collect::<Result<Vec<_>>>()?)?;
    }
    Ok(())
}

fn is_nibbles(tensor: Value) -> bool {
    tensor.r#type().element() == Some(Element::I4) && !tensor.r#type().has_encoding() && is_whole_bytes(tensor, 4)
}

/// Has a generic take a byte for each `i4` of an input whose rows are not whole words, which nothing could pad.
pub fn unpack_odd_nibbles(op: Op) -> Result<()> {
    let is_odd = |own: Value| Size::all_of(own).last().and_then(|row| row.fixed()).is_some_and(|row| row % 8 != 0);
    let inputs = op.segment(0).ok().filter(|_| op.name() == "linalg.generic").unwrap_or_default();
    for (at, input) in inputs.into_iter().enumerate().filter(|own| is_nibbles(own.1) && is_odd(own.1)) {
        let (bytes, argument) = (unpacked(input, 4, Element::I8, op)?, op.body()?.arguments()[at]);
        op.set_operand(at, bytes);
        argument.set_type(bytes.r#type().element_type());
        let users = argument.users();
        let nibble = text::insert(op.children()[0], &[argument], "%r = arith.trunci %arg0 : i8 to i4", "%r", "i4")?;
        users.into_iter().for_each(|user| user.replace_operand(argument, nibble));
    }
    Ok(())
}

/// Has a generic give a byte for each `i4`, which another packs. IREE evaluates one of constants itself.
pub fn pack_nibbles(op: Op) -> Result<()> {
    let (&[old], Some(&start)) = (&op.results()[..], op.operands().last()) else { return Ok(()) };
    let is_fresh = || op.body().is_ok_and(|body| body.arguments().last().is_some_and(|own| own.users().is_empty()));
    if !(op.name() == "linalg.generic" && is_nibbles(old) && is_fresh()) || is_fixed(op) {
        return Ok(());
    }
    let empty = Site(op).empty(&Size::all_of(start), Element::I8)?;
    let (copy, last) = (op.insert_before(op.cloned()), op.operands().len() - 1);
    copy.set_operand(last, empty);
    copy.result()?.set_type(empty.r#type());
    copy.body()?.arguments()[last].set_type(empty.r#type().element_type());
    let end = copy.body()?.terminator().ok_or_else(|| op.error("a body has no end"))?;
    end.set_operand(0, text::insert(end, &end.operands(), "%byte = arith.extui %arg0 : i4 to i8", "%byte", "i8")?);
    Site(op).replace(&[Some(packed(copy.result()?, 4, "i4", op)?)])
}
