//! An 8- or 16-bit tensor that passes between dispatches gets 32-bit elements, if its rows are not whole words.
//!
//! A DMA moves words. The host would have to stage such a tensor between two commands, which costs far more than
//! moving two or four times the bytes. No value changes.

use std::collections::HashSet;

use aie_ir::body::{Body, Op as Apply, Plain, Source};
use aie_ir::{Element, Generic, LoopKind, Operand, Subscript};

use super::formula::site::{Site, Size};
use super::rows::is_structured;
use super::storage::{DISPATCH, SPLAT, Storage, dispatches, generics, retype, writes};
use crate::error::Result;
use crate::ir::body::read_generic;
use crate::ir::dispatch::{LOAD, STORE};
use crate::ir::text::{self, Shaped, Text, dimensions, list};
use crate::mlir::{Attr, DYNAMIC, Op, Value};

const WORD_BYTES: i64 = 4;
/// The host takes as long to start on a row as the array does to widen this many elements and read them again.
const SHORT_ROW: i64 = 9;
/// It moves fewer elements than this in the time of one more dispatch.
const MANY_ELEMENTS: i64 = 4096;
/// The ops that a dispatch's reader folds into the place of a load or a store.
const VIEWS: [&str; 4] = ["tensor.expand_shape", "tensor.collapse_shape", "tensor.cast", "tensor.extract_slice"];

/// The two types of one tensor.
#[derive(Clone, Copy)]
struct Types {
    narrow: Element,
    wide: Element,
}

pub fn widen_intermediates(program: Op) -> Result<()> {
    dispatches(program).into_iter().try_for_each(copy_short_rows)?;
    let mut seen = HashSet::new();
    for result in dispatches(program).into_iter().flat_map(Op::results) {
        let Some(types) = Types::of(result).filter(|_| !seen.contains(&result)) else { continue };
        let storage = Storage::of(result);
        seen.extend(storage.tensors.iter().copied());
        if may_change(&storage) && !types.is_addressable(&storage) {
            types.widen(&storage)?;
        }
    }
    Ok(())
}

/// Makes an intermediate of each tensor of the caller's whose rows are short and odd, such as an RGB picture. The host
/// would move it a row or an element at a time, but a DMA can take all of it as one row.
fn copy_short_rows(dispatch: Op) -> Result<()> {
    // A lookup or a sort on the CPU would have to wait for the copy, and a product is faster on rows that the host pads.
    let is_opaque = |op: &Op| op.name() == "tensor.extract" || op.name().starts_with("iree_linalg_ext.");
    if dispatch.walk().iter().any(is_opaque) || generics(dispatch).any(|own| own.is_contraction()) {
        return Ok(());
    }
    for tensor in dispatch.segment(1)?.into_iter().filter(|&own| is_callers(own)) {
        let Some(types) = Types::of(tensor).filter(|_| !sizes(tensor).contains(&DYNAMIC)) else { continue };
        let count: i64 = sizes(tensor).iter().product();
        let is_short = !types.is_words(row(tensor)) && row(tensor) < SHORT_ROW;
        let is_written = |user: Op| writes(user, tensor);
        if is_short && count >= MANY_ELEMENTS && !tensor.users().into_iter().any(is_written) {
            dispatch.replace_operand(tensor, types.narrow_copy(tensor, dispatch)?);
        }
    }
    Ok(())
}

fn is_callers(tensor: Value) -> bool {
    match tensor.owner().name() {
        "flow.tensor.reshape" => tensor.owner().operand(0).is_ok_and(is_callers),
        name => name == "hal.tensor.import",
    }
}

fn row(value: Value) -> i64 {
    sizes(value).into_iter().rfind(|&size| size != 1).unwrap_or(1)
}

fn sizes(value: Value) -> Vec<i64> {
    value.r#type().shape().unwrap_or_default()
}

/// Whether a dispatch reads it, and all else that uses it can be given a narrow copy.
fn may_change(storage: &Storage) -> bool {
    let (accesses, users) = (storage.accesses(), &storage.other_users);
    !storage.has_other_makers
        && accesses.iter().any(|access| access.name() == LOAD)
        && accesses.iter().all(|access| [LOAD, STORE].contains(&access.name()))
        && users.iter().all(|&(user, tensor)| user.name() != DISPATCH && !sizes(tensor).contains(&DYNAMIC))
}

/// A value and the views of it.
fn views(value: Value) -> Vec<Value> {
    let users = value.users().into_iter().filter(|user| VIEWS.contains(&user.name()));
    std::iter::once(value).chain(users.flat_map(Op::results).flat_map(views)).collect()
}

impl Types {
    fn of(tensor: Value) -> Option<Types> {
        let narrow = tensor.r#type().element().filter(|own| (8..32).contains(&own.stored_bits()))?;
        let wide = if narrow.is_float() { Element::F32 } else { Element::I32 };
        (!tensor.r#type().has_encoding()).then_some(Types { narrow, wide })
    }

    fn is_words(self, elements: i64) -> bool {
        elements != DYNAMIC && elements * self.narrow.bytes() % WORD_BYTES == 0
    }

    fn is_addressable(self, storage: &Storage) -> bool {
        // IREE joins the dimensions of a map, which hides that its rows are whole words.
        let has_word_rows = storage.tensors.iter().any(|&tensor| self.is_words(row(tensor)));
        let is_even = |value: Value| self.is_words(row(value)) || (row(value) == DYNAMIC && has_word_rows);
        let is_aligned = |slice: Op| {
            let [offsets, sizes, steps] = ["static_offsets", "static_sizes", "static_strides"]
                .map(|name| slice.attr(name).and_then(Attr::integers));
            let dim = sizes.and_then(|sizes| sizes.iter().rposition(|&size| size != 1));
            dim.zip(offsets.zip(steps))
                .is_none_or(|(dim, (offsets, steps))| self.is_words(offsets[dim]) && steps[dim] == 1)
        };
        let is_read_in_rows = |value: Value| {
            let dim = sizes(value).iter().rposition(|&size| size != 1);
            let generics = value.users().into_iter().filter(|&user| is_structured(user)).flat_map(read_generic);
            let mut inputs = generics.flat_map(|generic| generic.inputs).filter(|input| input.value == value);
            dim.is_none_or(|dim| inputs.all(|input| self.steps_in_rows(&input.subscripts[dim])))
        };
        let is_plain = |access: Op| match (access.result(), access.operand(0)) {
            (Ok(load), _) => {
                views(load).into_iter().all(|own| is_even(own) && is_aligned(own.owner()) && is_read_in_rows(own))
            }
            (_, stored) => stored.is_ok_and(is_even) && is_aligned(access),
        };
        storage.tensors.iter().all(|&tensor| is_even(tensor)) && storage.accesses().into_iter().all(is_plain)
    }

    /// Whether one loop goes along a row from a word's start, and any other steps by whole words.
    fn steps_in_rows(self, subscript: &Subscript) -> bool {
        let odd = Vec::from_iter(subscript.coefficients.iter().filter(|&&step| !self.is_words(step)));
        odd == [&1] && self.is_words(subscript.constant)
    }

    /// The op that turns the other type into `target`.
    fn cast(self, target: Element) -> Plain {
        match (target.is_float(), target == self.wide) {
            (true, true) => Plain::ExtF,
            (true, false) => Plain::TruncF,
            (false, true) => Plain::ExtSI,
            (false, false) => Plain::TruncI,
        }
    }

    /// Writes a map from `source` into `empty`, and names its result.
    fn convert(self, text: &mut Text, source: Shaped, empty: Shaped, rank: usize) -> String {
        let mut body = Body::default();
        let element = body.add(source.element, Source::Argument(0));
        let cast = Apply::Plain(self.cast(empty.element));
        body.results =
            vec![if source.element == empty.element { element } else { body.apply(empty.element, cast, &[element]) }];
        let [inputs, outputs] = [source, empty].map(|value| {
            vec![Operand { value, subscripts: (0..rank).map(|dim| Subscript::of_loop(dim, rank)).collect() }]
        });
        let name = text.fresh("converted");
        text.generic(&Generic { loops: vec![LoopKind::Parallel; rank], inputs, outputs, body }, Some(&name));
        name
    }

    /// A tensor of a dispatch in its other type, computed before `user`.
    fn converted<'c>(self, tensor: Value<'c>, element: Element, user: Op<'c>) -> Result<Value<'c>> {
        let (mut text, spelling) = (Text::new(None), format!("tensor<{}>", dimensions(sizes(tensor), element)));
        let other = if element == self.wide { self.narrow } else { self.wide };
        let source = Shaped { name: "%arg0".into(), spelling: tensor.r#type().to_string(), element: other };
        let empty =
            Shaped { name: text.empty_like("%arg0", tensor.r#type(), element), spelling: spelling.clone(), element };
        let result = self.convert(&mut text, source, empty, sizes(tensor).len());
        text::insert(user, &[tensor], &text.finish(), &result, spelling)
    }

    /// A dispatch of its own, which makes a narrow copy for `user`. It takes the tensor as one row.
    fn narrow_copy<'c>(self, tensor: Value<'c>, user: Op<'c>) -> Result<Value<'c>> {
        let count = Size::Fixed(sizes(tensor).iter().product());
        let row = Site(user).recast("reshape", tensor, &[count], tensor.r#type().element_type())?;
        Site(user).recast("reshape", self.copy_row(row, user)?, &Size::all_of(tensor), self.narrow)
    }

    fn copy_row<'c>(self, tensor: Value<'c>, user: Op<'c>) -> Result<Value<'c>> {
        let (mut text, sizes) = (Text::new(None), sizes(tensor));
        let element = tensor.r#type().element().unwrap_or(self.wide);
        let [wide, narrow] = [element, self.narrow].map(|own| format!("tensor<{}>", dimensions(sizes.clone(), own)));
        let [from, to] = [("readonly", &wide), ("writeonly", &narrow)]
            .map(|(access, of)| format!("!iree_tensor_ext.dispatch.tensor<{access}:{of}>"));
        let [zeros, ones] = [0, 1].map(|entry| list(sizes.iter().map(|_| entry)));
        let whole = format!("offsets = [{zeros}], sizes = [{}], strides = [{ones}]", list(&sizes));
        text.open(format!("%copy = {DISPATCH}(%arg0) : ({wide}) -> {narrow} = (%from: {from}, %to: {to}) {{"));
        let source = text.define(format!("{LOAD} %from, {whole} : {from} -> {wide}"));
        let empty = text.define(format!("tensor.empty() : {narrow}"));
        let source = Shaped { name: source, spelling: wide, element };
        let empty = Shaped { name: empty, spelling: narrow.clone(), element: self.narrow };
        let result = self.convert(&mut text, source, empty, sizes.len());
        text.line(format!("{STORE} {result}, %to, {whole} : {narrow} -> {to}\nflow.return"));
        text.close(
            "} count() -> (index, index, index) {
               %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice()
               flow.return %x, %y, %z : index, index, index
             }",
        );
        text::insert(user, &[tensor], &text.finish(), "%copy", narrow)
    }

    /// Widens what a store takes, ahead of any reshapes that only it uses.
    fn widen_operand(self, user: Op) -> Result<()> {
        let value = user.operand(0)?;
        if VIEWS[..3].contains(&value.owner().name()) && value.users().len() == 1 {
            self.widen_operand(value.owner())?;
            return retype(value, self.wide);
        }
        user.set_operand(0, self.converted(value, self.wide, user)?);
        Ok(())
    }

    fn widen(self, storage: &Storage) -> Result<()> {
        let (loads, stores): (Vec<Op>, Vec<Op>) = storage.accesses().into_iter().partition(|own| own.name() == LOAD);
        for view in loads.into_iter().flat_map(Op::results).flat_map(views) {
            retype(view, self.wide)?;
            for user in
                view.users().into_iter().filter(|user| !VIEWS.contains(&user.name()) && user.name() != "tensor.dim")
            {
                // An element may be read inside a generic's body.
                let outermost =
                    std::iter::once(user).chain(user.ancestors()).find(|op| op.shares_block_with(view.owner()));
                user.replace_operand(view, self.converted(view, self.narrow, outermost.unwrap_or(user))?);
            }
        }
        stores.into_iter().try_for_each(|store| self.widen_operand(store))?;
        for splat in storage.tensors.iter().filter_map(|tensor| tensor.defining_op()).filter(|op| op.name() == SPLAT) {
            let widen = format!("%wide = {} %arg0 : {} to {}", self.cast(self.wide).name(), self.narrow, self.wide);
            splat.set_operand(0, text::insert(splat, &[splat.operand(0)?], &widen, "%wide", self.wide)?);
        }
        storage.tensors.iter().chain(&storage.arguments).try_for_each(|&value| retype(value, self.wide))?;
        let mut copies = Vec::new();
        for &(user, tensor) in &storage.other_users {
            if !copies.iter().any(|&(known, _)| known == tensor) {
                let siblings = tensor.owner().parent().map(Op::children).unwrap_or_default();
                let next = siblings.into_iter().skip_while(|&op| op != tensor.owner()).nth(1);
                copies.push((tensor, self.narrow_copy(tensor, next.unwrap_or(user))?));
            }
            copies.iter().filter(|own| own.0 == tensor).for_each(|&(_, copy)| user.replace_operand(tensor, copy));
        }
        Ok(())
    }
}
