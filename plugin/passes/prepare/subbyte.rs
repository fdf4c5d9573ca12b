//! Tensors with several elements in a byte. Cores read `i4`, but take a byte for an `i1`, an `i2` and any result.

use aie_ir::body::{NodeId, Plain};
use aie_ir::{Element, Scalar};

use super::formula::site::{Site, Size, Span, tensor_type};
use super::formula::{Formula, is_plain};
use super::kinds::{is_fixed, loose_ops};
use super::odd_integers::{self, Upper};
use super::storage::retype;
use crate::error::Result;
use crate::mlir::{Op, Value};

const ZERO: Scalar = Scalar { element: Element::I32, bits: 0 };
const PACKED_BIT: &str = "i1, #iree_encoding.packed_storage";

/// The loops over the bytes of a tensor with this many `bits` in an element, and over the elements of one. Also gives
/// the number of elements, if they may not fill the last byte.
fn loops<'c>(f: &Formula<'c>, tensor: Value<'c>, bits: i64) -> Result<([usize; 2], Option<Size<'c>>)> {
    let (fixed, dynamic): (Vec<_>, Vec<_>) = Size::all_of(tensor).into_iter().partition(|own| own.fixed().is_some());
    let (fixed, each) = (fixed.into_iter().filter_map(Size::fixed).product::<i64>(), 8 / bits);
    let times = |factor: i64| f.site.product(dynamic.iter().copied().chain([Size::Fixed(factor)]));
    let ragged = (fixed % each != 0).then(|| times(fixed)).transpose()?;
    let bytes =
        ragged.map_or_else(|| times(fixed / each), |count| f.site.size("ceildivui", count, Size::Fixed(each)))?;
    Ok(([bytes, Size::Fixed(each)].map(|size| f.add_loop(size)), ragged))
}

/// That of an integer of 2 to 7 bits.
fn width(value: Value) -> Option<i64> {
    odd_integers::width(value).filter(|&bits| bits < 8)
}

fn has_elements(tensor: Value) -> bool {
    tensor.r#type().shape().is_some_and(|sizes| !sizes.contains(&0))
}

fn is_packed(tensor: &Value) -> bool {
    let of = tensor.r#type();
    of.has_encoding() && of.to_string().ends_with(&format!("x{PACKED_BIT}>")) && has_elements(*tensor)
}

fn shift(f: &Formula, within: usize, bits: i64) -> NodeId {
    f.cast(f.apply_by(Plain::MulI, f.index(within), bits), Element::I32)
}

/// A tensor of `element`, which extends the signs of the packed one.
fn unpacked<'c>(tensor: Value<'c>, bits: i64, element: Element, user: Op<'c>) -> Result<Value<'c>> {
    let (site, sizes, producer) = (Site(user), Size::all_of(tensor), tensor.owner());
    let extended =
        |value: Value<'c>, to: &str| site.op(to, |names| format!("arith.extsi {} to {to}", names.typed(value)));
    let is_ragged = || tensor.r#type().shape().is_some_and(|sizes| sizes.iter().product::<i64>() * bits % 8 != 0);
    match producer.name() {
        "tensor.empty" => site.empty(&sizes, element),
        _ if bits == 1 => from_bytes(tensor, bits, element, user),
        "linalg.fill" => site.filled_with(&sizes, extended(producer.operand(0)?, &element.to_string())?),
        // A slice may start or end within a byte.
        "tensor.extract_slice" => {
            let whole = unpacked(producer.operand(0)?, bits, element, user)?;
            let slice = user.insert_before(producer.cloned());
            slice.set_operand(0, whole);
            retype(slice.result()?, element).and_then(|()| slice.result())
        }
        // IREE cannot store a constant that is not whole bytes, but folds this.
        "arith.constant" if is_ragged() => extended(tensor, &tensor_type(&sizes, element)),
        _ => from_bytes(tensor, bits, element, user),
    }
}

fn from_bytes<'c>(tensor: Value<'c>, bits: i64, element: Element, user: Op<'c>) -> Result<Value<'c>> {
    let f = &Formula::before(user);
    let (loops @ [byte, within], ragged) = loops(f, tensor, bits)?;
    let bytes = f.read(f.site.recast("bitcast", tensor, &[f.extent(byte)], Element::I8)?, &[f.index(byte)]);
    let shifted = f.apply(Plain::ShRU, f.bits_as(bytes, Element::I32), shift(f, within, bits));
    let on_top = f.apply_by(Plain::ShL, shifted, 32 - bits);
    let mut all = f.map(&loops, f.bits_as(f.apply_by(Plain::ShRS, on_top, 32 - bits), element))?;
    if let Some(count) = ragged {
        all = f.site.slice(f.site.collapse(all, &[f.extents(&loops)])?, &[Span::new(0, count)])?;
    }
    f.site.recast("reshape", all, &Size::all_of(tensor), element)
}

/// The lowest `bits` of each element, side by side.
fn packed<'c>(tensor: Value<'c>, bits: i64, element: &str, anchor: Op<'c>) -> Result<Value<'c>> {
    let f = &Formula::before(anchor);
    let (loops @ [byte, within], ragged) = loops(f, tensor, bits)?;
    let reshaped = |sizes: &[Size<'c>]| f.site.recast("reshape", tensor, sizes, tensor.r#type().element_type());
    let rows = match ragged {
        Some(count) => f.site.in_blocks(f.in_words(reshaped(&[count])?)?, 0, f.extent(within), ZERO)?.0,
        None => reshaped(&f.extents(&loops))?,
    };
    let lowest = f.apply_by(Plain::And, f.bits_as(f.read(rows, &f.indices(&loops)), Element::I32), (1 << bits) - 1);
    let placed = f.apply(Plain::ShL, lowest, shift(f, within, bits));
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

/// The positions and widths of the operands that cores cannot take packed: any `i2`, a result in `i4`, and an input in
/// `i4` whose rows are not whole words, which nothing could pad.
fn packed_operands(op: Op) -> Vec<(usize, i64)> {
    let inputs = op.operands().len().saturating_sub(op.results().len());
    let packed = |(at, own): (usize, Value)| {
        width(own).filter(|&bits| bits != 4 || at >= inputs || has_ragged_rows(own, 8)).map(|bits| (at, bits))
    };
    op.operands().into_iter().enumerate().filter_map(packed).collect()
}

pub fn needs_bytes(op: Op) -> bool {
    let is_foreign = |value: Value| width(value).is_some_and(|bits| bits != 4);
    !packed_operands(op).is_empty() || op.children().into_iter().flat_map(Op::results).any(is_foreign)
}

/// Has a generic take and give a byte for each element of those.
pub fn compute_on_bytes(op: Op) -> Result<()> {
    if op.name() != "linalg.generic" || !needs_bytes(op) {
        return Ok(());
    }
    let (operands, packed_operands) = (op.operands(), packed_operands(op));
    let can_unpack = |&(at, bits): &(usize, i64)| {
        8 % bits == 0 && has_elements(operands[at]) && !operands[at].r#type().has_encoding()
    };
    // IREE evaluates a result of constants itself.
    let is_evaluated = || op.results().into_iter().any(|own| width(own).is_some()) && is_fixed(op);
    let has_wider = operands.iter().any(|&own| odd_integers::width(own) != width(own));
    if !(packed_operands.iter().all(can_unpack) && odd_integers::admits(op)) || has_wider || is_evaluated() {
        return Ok(());
    }
    let copy = op.insert_before(op.cloned());
    let upper = |at| packed_operands.iter().any(|own| own.0 == at).then_some(Upper::Sign);
    odd_integers::widen(copy, &Vec::from_iter((0..operands.len()).map(upper)))?;
    for (at, bits) in packed_operands {
        copy.set_operand(at, unpacked(operands[at], bits, Element::I8, copy)?);
    }
    let result = |own| match width(own) {
        Some(bits) => retype(own, Element::I8).and_then(|()| packed(own, bits, &format!("i{bits}"), op)).map(Some),
        None => Ok(Some(own)),
    };
    Site(op).replace(&copy.results().into_iter().map(result).collect::<Result<Vec<_>>>()?)
}

/// Gives a generic that reads `i4` a word for each byte of an input whose rows are not whole words. The host would pad
/// those rows, and then have to pad the nibbles too.
pub fn widen_odd_bytes(op: Op) -> Result<()> {
    let inputs = op.segment(0).ok().filter(|_| op.name() == "linalg.generic").unwrap_or_default();
    if !inputs.iter().any(|&input| width(input) == Some(4)) {
        return Ok(());
    }
    let is_odd = |own: Value| is_plain(own) && own.r#type().element() == Some(Element::I8) && has_ragged_rows(own, 4);
    for (at, input) in inputs.into_iter().enumerate().filter(|own| is_odd(own.1)) {
        let (f, argument) = (Formula::before(op), op.body()?.arguments()[at]);
        op.set_operand(at, f.site.barrier(f.in_words(input)?)?);
        retype(argument, Element::I32)?;
        let users = argument.users();
        let byte = Site(op.children()[0]).op("i8", |names| format!("arith.trunci {} to i8", names.typed(argument)))?;
        users.into_iter().for_each(|user| user.replace_operand(argument, byte));
    }
    Ok(())
}

fn has_ragged_rows(tensor: Value, in_a_word: i64) -> bool {
    Size::all_of(tensor).last().and_then(|row| row.fixed()).is_some_and(|row| row % in_a_word != 0)
}
