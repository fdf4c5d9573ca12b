//! Makes a generic of a named op whose body must change, since a named op's may not.

use super::formula::site::Site;
use super::rows::is_structured;
use super::{small_floats, subbyte};
use crate::error::Result;
use crate::ir::body::loop_kinds;
use crate::ir::text::list;
use crate::mlir::{Op, Value};

pub fn generalize_small_types(function: Op) -> Result<()> {
    let is_named = |op: &Op| is_structured(*op) && !["linalg.generic", "linalg.fill"].contains(&op.name());
    let must_change = |op: &Op| small_floats::touches(op) || subbyte::needs_bytes(*op);
    Vec::from_iter(function.walk().into_iter().filter(is_named).filter(must_change))
        .into_iter()
        .try_for_each(generalize)
}

fn generalize<'c>(op: Op<'c>) -> Result<()> {
    let (operands, arguments) = (op.operands(), op.body()?.arguments());
    let (Some(maps), &[result], Some((output, inputs))) =
        (op.indexing_maps(), &op.results()[..], operands.split_last())
    else {
        return Ok(());
    };
    if arguments.len() != operands.len() {
        return Ok(());
    }
    let kinds = list(loop_kinds(op, &maps).iter().map(|kind| format!("\"{kind:?}\"").to_lowercase()));
    let parameters = list(arguments.iter().enumerate().map(|(at, own)| format!("%element{at}: {}", own.r#type())));
    let generic = Site(op).op(result.r#type(), |names| {
        let mut side = |values: &[Value<'c>]| {
            format!(
                "{} : {}",
                list(values.iter().map(|&own| names.of(own))),
                list(values.iter().map(|own| own.r#type()))
            )
        };
        format!(
            "linalg.generic {{indexing_maps = [{}], iterator_types = [{kinds}]}} ins({}) outs({}) {{
             ^bb0({parameters}): linalg.yield %element{} : {} }} -> {}",
            list(&maps),
            side(inputs),
            side(&[*output]),
            inputs.len(),
            result.r#type().element_type(),
            result.r#type()
        )
    })?;
    generic.owner().take_body(op);
    Site(op).replace(&[Some(generic)])
}
