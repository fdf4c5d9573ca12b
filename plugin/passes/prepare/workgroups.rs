//! Dispatches that the user wrote with loads and stores: a `flow.dispatch.workgroups`, or an executable's function.

use std::collections::HashMap;

use super::formula::site::{Site, Size, Span};
use super::storage::{DISPATCH, bound_values};
use crate::error::Result;
use crate::ir::dispatch::{LOAD, STORE};
use crate::mlir::{Attr, Op, Value};

/// Each gives its first operand back.
const TAGS: [&str; 3] = ["flow.dispatch.tie_shape", "iree_tensor_ext.dispatch.workload.ordinal", SUBSPAN];
const SUBSPAN: &str = "stream.binding.subspan";

/// The op whose first block a dispatch runs, if that block does the whole work and not one workgroup's share.
pub fn body_of<'c>(dispatch: Op<'c>) -> Option<Op<'c>> {
    let holder = match dispatch.name() {
        DISPATCH => dispatch,
        "flow.dispatch" => entry_point(dispatch)?,
        _ => return None,
    };
    let ops = holder.blocks().first()?.ops();
    let is_bound = |op: &Op| {
        let dialects = ["flow.dispatch.", "iree_tensor_ext.dispatch.", "stream.", "hal.", "func.call", "util.call"];
        let takes_binding = op.operands().iter().any(|own| own.r#type().is_of_dialect("iree_tensor_ext"));
        takes_binding || dialects.iter().any(|start| op.name().starts_with(start))
    };
    let (end, ops) = ops.split_last()?;
    let stands_alone =
        |op: &Op| [LOAD, STORE].contains(&op.name()) || TAGS.contains(&op.name()) || !op.walk().iter().any(is_bound);
    let (arguments, bound) = (holder.blocks()[0].arguments(), bound_values(dispatch));
    // Any other subspan reads the tensor's bytes as something else.
    let is_whole = |subspan: &Op| {
        let outside = arguments.iter().zip(&bound).find(|own| subspan.operand(0).is_ok_and(|first| first == *own.0));
        let has_type = |own: Value| subspan.results()[0].r#type().to_string().ends_with(&format!(":{}>", own.r#type()));
        let offset = subspan.operands()[1].owner().attr("value").and_then(Attr::integer);
        offset == Some(0) && outside.is_some_and(|own| has_type(own.1[0]))
    };
    let takes_all = arguments.len() == bound.len() && ops.iter().filter(|op| op.name() == SUBSPAN).all(is_whole);
    (takes_all && end.name().ends_with(".return") && ops.iter().all(stands_alone)).then_some(holder)
}

fn entry_point<'c>(dispatch: Op<'c>) -> Option<Op<'c>> {
    let &[path] = &dispatch.attr("entry_points")?.array()?[..] else { return None };
    let (executable, export) = Attr::symbol_path(path)?;
    let named = |parent: Op<'c>, kind: &str, name: &str| {
        parent.children_named(kind).into_iter().find(|op| op.symbol().is_ok_and(|own| own == name))
    };
    let within =
        |around| ["flow.executable", "stream.executable"].iter().find_map(|kind| named(around, kind, executable));
    let executable = dispatch.ancestors().find_map(within)?;
    let export = named(executable, &format!("{}.export", executable.name()), export)?;
    let function = export.attr("function_ref")?.symbol_names()?.pop()?;
    named(executable.children_named("builtin.module").pop()?, "func.func", function)
}

/// Puts the ops of [`body_of`] in the dispatch's place, with slices for its loads and stores.
pub fn open<'c>(dispatch: Op<'c>, holder: Op<'c>) -> Result<()> {
    let copy = dispatch.insert_before(holder.cloned());
    let (block, bound) = (copy.blocks()[0], bound_values(dispatch));
    let (site, mut given) = (Site(copy), dispatch.segment(3)?.into_iter().map(Size::Computed));
    let mut size = |own: Size<'c>| if own.fixed().is_some() { own } else { given.next().unwrap_or(own) };
    let mut sizes = HashMap::<_, _>::from_iter(
        dispatch.results().into_iter().map(|own| (own, Vec::from_iter(Size::all_of(own).into_iter().map(&mut size)))),
    );
    // What each binding holds so far.
    let mut held = HashMap::new();
    for (argument, outside) in block.arguments().into_iter().zip(&bound) {
        let first = outside[0];
        if first.r#type().shape().is_none() {
            argument.replace_uses(first);
        } else if let Some(sizes) = sizes.remove(&first) {
            held.insert(argument, site.empty(&sizes, first.r#type().element_type())?);
        } else {
            held.insert(argument, first);
        }
    }
    let mut ops = block.ops();
    ops.pop();
    for op in ops {
        match op.name() {
            name if TAGS.contains(&name) => op.result()?.replace_uses(op.operand(0)?),
            LOAD => {
                let whole = held[&op.operand(0)?];
                op.result()?.replace_uses(site.slice_as(whole, &spans(op, 1, whole)?, op.result()?.r#type())?);
            }
            STORE => {
                let (part, whole) = (op.operand(0)?, held[&op.operand(1)?]);
                held.insert(op.operand(1)?, site.insert(part, whole, &spans(op, 2, whole)?)?);
            }
            _ => op.move_before(copy),
        }
    }
    for (argument, outside) in block.arguments().into_iter().zip(bound) {
        outside.into_iter().filter(|own| own.owner() == dispatch).for_each(|own| own.replace_uses(held[&argument]));
    }
    copy.erase();
    dispatch.erase();
    Ok(())
}

/// What a load or a store takes of `whole`. The operands of the group `sizes` are that tensor's dynamic sizes.
fn spans<'c>(access: Op<'c>, sizes: usize, whole: Value<'c>) -> Result<Vec<Span<'c>>> {
    let mut spans = Span::listed(access, sizes + 1).ok_or_else(|| access.error("its slice is malformed"))?;
    let dynamic = spans.iter_mut().zip(Size::all_of(whole)).filter(|(_, own)| own.fixed().is_none());
    for ((span, own), given) in dynamic.zip(access.segment(sizes)?) {
        if span.size == Size::Computed(given) {
            span.size = own;
        }
    }
    Ok(if spans.is_empty() { Span::all_of(whole) } else { spans })
}
