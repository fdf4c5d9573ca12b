//! The tensors between formed dispatches that share their memory, and so their element type.

use std::fmt::Display;

use aie_ir::Generic;

use super::rows::is_structured;
use crate::error::Result;
use crate::ir::body::read_generic;
use crate::mlir::{Attr, Op, Type, Value};

pub const DISPATCH: &str = "flow.dispatch.workgroups";
pub const SPLAT: &str = "flow.tensor.splat";
/// The ops whose tensors all have one element type, whichever it is.
const COPIES: [&str; 6] =
    ["flow.tensor.reshape", "flow.tensor.slice", "flow.tensor.update", "flow.tensor.clone", "flow.tensor.empty", SPLAT];

/// Those of a program's functions.
pub fn dispatches(program: Op) -> Vec<Op> {
    let functions = program.children().into_iter().filter(|op| op.name().ends_with(".func"));
    functions.flat_map(Op::walk).filter(|op| op.name() == DISPATCH).collect()
}

pub fn generics<'c>(dispatch: Op<'c>) -> impl Iterator<Item = Generic<Value<'c>>> {
    dispatch.children().into_iter().filter(|&op| is_structured(op)).filter_map(|op| read_generic(op).ok())
}

/// Tensors that must have one type, with the arguments by which dispatches load and store them.
#[derive(Default)]
pub struct Storage<'c> {
    pub tensors: Vec<Value<'c>>,
    pub arguments: Vec<Value<'c>>,
    /// Whether anything else makes one, and what else uses one.
    pub has_other_makers: bool,
    pub other_users: Vec<(Op<'c>, Value<'c>)>,
}

impl<'c> Storage<'c> {
    pub fn of(first: Value<'c>) -> Storage<'c> {
        let (mut storage, mut pending) = (Storage::default(), vec![first]);
        while let Some(tensor) = pending.pop() {
            if storage.tensors.contains(&tensor) {
                continue;
            }
            storage.tensors.push(tensor);
            storage.has_other_makers |= tensor.defining_op().is_none();
            for op in tensor.users().into_iter().chain(tensor.defining_op()) {
                match op.name() {
                    // Fused attention has the types that it was formed with.
                    DISPATCH if generics(op).filter(Generic::is_contraction).count() < 2 => {
                        for (argument, outside) in bindings(op).into_iter().filter(|own| own.1.contains(&tensor)) {
                            storage.arguments.extend(Some(argument).filter(|own| !storage.arguments.contains(own)));
                            pending.extend(outside);
                        }
                    }
                    name if COPIES.contains(&name) => {
                        let all = op.operands().into_iter().chain(op.results());
                        pending.extend(all.filter(|own| own.r#type().shape().is_some()));
                    }
                    _ if tensor.defining_op() == Some(op) => storage.has_other_makers = true,
                    _ => storage.other_users.push((op, tensor)),
                }
            }
        }
        storage
    }

    pub fn is_private(&self) -> bool {
        !self.has_other_makers && self.other_users.is_empty()
    }

    pub fn accesses(&self) -> Vec<Op<'c>> {
        self.arguments.iter().flat_map(|argument| argument.users()).collect()
    }
}

/// Each argument of a dispatch's region, with what it stands for.
fn bindings<'c>(dispatch: Op<'c>) -> Vec<(Value<'c>, Vec<Value<'c>>)> {
    let arguments = dispatch.blocks().first().map(|block| block.arguments()).unwrap_or_default();
    arguments.into_iter().zip(bound_values(dispatch)).collect()
}

/// For each argument that a dispatch passes, the operand and the result that it stands for.
pub fn bound_values<'c>(dispatch: Op<'c>) -> Vec<Vec<Value<'c>>> {
    let mut outside: Vec<Vec<Value>> =
        dispatch.segment(1).unwrap_or_default().into_iter().map(|own| vec![own]).collect();
    let ties = dispatch.attr("tied_operands").and_then(Attr::integers).unwrap_or_default();
    for (position, result) in dispatch.results().into_iter().enumerate() {
        match ties.get(position).and_then(|&tie| outside.get_mut(usize::try_from(tie).ok()?)) {
            Some(tied) => tied.push(result),
            None => outside.push(vec![result]),
        }
    }
    outside
}

/// Whether an op is a dispatch whose result takes the tensor's place.
pub fn writes<'c>(op: Op<'c>, tensor: Value<'c>) -> bool {
    op.name() == DISPATCH && bindings(op).iter().any(|(_, outside)| outside.len() > 1 && outside[0] == tensor)
}

/// Gives a scalar, a tensor or a dispatch's argument another type of element, and no encoding.
pub fn retype(value: Value, element: impl Display) -> Result<()> {
    let old = value.r#type().to_string();
    let end = old.find('>').unwrap_or(old.len());
    let start = old[..old.find(',').unwrap_or(end)].rfind(['x', '<']).map_or(0, |at| at + 1);
    let spelling = format!("{}{element}{}", &old[..start], &old[end..]);
    let new = Type::parse(value.owner().context(), &spelling);
    value.set_type(new.ok_or_else(|| value.owner().error(format!("`{spelling}` is no type")))?);
    Ok(())
}
