//! Index arithmetic, read into expressions of push constants and loop counters.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use aie_ir::body::IntPredicate;
use aie_ir::{Element, Expr, Operator, Subscript};
use melior::ir::{AffineExpr, AffineMap};

use super::scalar;
use crate::error::{Result, refuse};
use crate::mlir::{Attr, DYNAMIC, Op, Value};

/// Bounds the size of an expression, which is a tree however much of it the IR shares.
const MAX_OPERATIONS: usize = 2048;
/// A payload holds expressions of 128 levels, and lowering adds a few. It also bounds this reader's recursion.
const MAX_DEPTH: usize = 100;

/// The expressions of the index values of one function.
#[derive(Default)]
pub struct Indices<'c> {
    known: RefCell<HashMap<Value<'c>, Expr>>,
    /// The reads that are under way.
    open: Cell<usize>,
}

impl<'c> Indices<'c> {
    /// Names a value that nothing computes, such as a loop's counter.
    pub fn bind(&self, value: Value<'c>, expr: impl Into<Expr>) {
        self.known.borrow_mut().insert(value, expr.into());
    }

    pub fn read(&self, value: Value<'c>) -> Result<Expr> {
        if let Some(known) = self.known.borrow().get(&value) {
            return Ok(known.clone());
        }
        let Some((op, position)) = value.definition() else {
            refuse!(value.owner(), "an offset or a size depends on an argument of `{}`", value.owner().name());
        };
        self.open.set(self.open.get() + 1);
        let expr = (self.open.get() <= MAX_DEPTH).then(|| self.read_op(op, position, value)).transpose();
        self.open.set(self.open.get() - 1);
        let Some(expr) = expr?.filter(|expr| depth(expr) <= MAX_DEPTH) else {
            refuse!(op, "an offset or a size is a chain of more than {MAX_DEPTH} operations");
        };
        if operations(&expr) > MAX_OPERATIONS {
            refuse!(op, "an offset or a size takes more than {MAX_OPERATIONS} operations");
        }
        self.bind(value, expr.clone());
        Ok(expr)
    }

    fn read_op(&self, op: Op<'c>, position: usize, value: Value<'c>) -> Result<Expr> {
        if let Some(constant) = scalar::constant(value) {
            return Ok(scalar::signed(constant).into());
        }
        let bits = |value: Value| value.r#type().element().map_or(0, Element::bits);
        let name = op.name();
        match name {
            "hal.interface.constant.load" if bits(value) == 32 => {
                return Ok(Expr::Push(op.get("ordinal", Attr::integer)? as u32));
            }
            "util.assume.int" | "iree_tensor_ext.dispatch.workload.ordinal" => return self.read(op.operand(position)?),
            "arith.cmpi" => return self.comparison(op),
            // Expressions do not wrap, so they stand for 64-bit arithmetic only.
            _ if bits(value) != 64 => {
                refuse!(op, "an offset or a size is computed by `{name}` on `{}`", value.r#type())
            }
            _ => {}
        }
        let operator = match name {
            "arith.index_castui" | "arith.extui" => return self.read(op.operand(0)?),
            "arith.index_cast" | "arith.extsi" => {
                return Ok(match self.read(op.operand(0)?)? {
                    push @ Expr::Push(_) if bits(op.operand(0)?) == 32 => sign_extended(push),
                    flag if bits(op.operand(0)?) == 1 => flag * -1,
                    wide => wide,
                });
            }
            "arith.select" => {
                let [condition, chosen, otherwise] = [0, 1, 2].map(|at| self.read(op.operand(at)?).map(signed));
                let condition = condition?;
                return Ok(condition.clone() * chosen? + (Expr::Const(1) - condition) * otherwise?);
            }
            "affine.apply" | "affine.min" | "affine.max" => {
                let map = op.attr("map").and_then(Attr::affine_map);
                let operands = op.operands().into_iter().map(|value| self.read(value)).collect::<Result<Vec<_>>>()?;
                let results = map.and_then(|map| apply_map(map, &operands)).unwrap_or_default();
                let combine = if name == "affine.max" { Expr::max } else { Expr::min };
                return results.into_iter().reduce(combine).ok_or_else(|| op.error("the map has no result"));
            }
            "affine.linearize_index" => {
                let (digits, basis) = (op.segment(0)?, self.list(op, "static_basis", &op.segment(1)?)?);
                let places = digits.iter().rev().zip(place_values(basis));
                return places
                    .map(|(digit, place)| Ok(self.read(*digit)? * place))
                    .try_fold(Expr::Const(0), |sum, term: Result<Expr>| Ok(term? + sum));
            }
            "affine.delinearize_index" => {
                let basis = self.list(op, "static_basis", op.operands().get(1..).unwrap_or_default())?;
                let (places, from_last) = (place_values(basis), op.results().len() - 1 - position);
                let whole = self.read(op.operand(0)?)?;
                let lower = if position == 0 { whole } else { whole.modulo(places[from_last + 1].clone()) };
                return Ok(lower.floor_div(places[from_last].clone()));
            }
            "arith.addi" | "arith.subi" => Operator::Add,
            "arith.muli" | "arith.shli" => Operator::Mul,
            // Sizes and offsets are not negative, so the ways of rounding a quotient agree.
            "arith.floordivsi" | "arith.divsi" | "arith.divui" | "arith.shrui" | "arith.shrsi" => Operator::FloorDiv,
            "arith.ceildivsi" | "arith.ceildivui" => Operator::CeilDiv,
            "arith.remsi" | "arith.remui" => Operator::Mod,
            "arith.minsi" | "arith.minui" => Operator::Min,
            "arith.maxsi" | "arith.maxui" => Operator::Max,
            "arith.ori" => Operator::Or,
            _ => refuse!(op, "an offset or a size is computed by `{name}`"),
        };
        let (left, right) = (self.read(op.operand(0)?)?, self.read(op.operand(1)?)?);
        let right = match (name, right.constant()) {
            ("arith.subi", _) => right * -1,
            ("arith.shli" | "arith.shrui" | "arith.shrsi", Some(shift @ 0..63)) => Expr::Const(1 << shift),
            ("arith.shli" | "arith.shrui" | "arith.shrsi", _) => refuse!(op, "a shift must be by a constant below 63"),
            _ => right,
        };
        let expr = Expr::binary(operator, left, right);
        Ok(if name == "arith.maxsi" { signed(expr) } else { expr })
    }

    /// One if it holds, and zero if not.
    fn comparison(&self, op: Op<'c>) -> Result<Expr> {
        let (a, b) = (op.operand(0)?, op.operand(1)?);
        let predicate = IntPredicate::ALL.get(op.get("predicate", Attr::integer)? as usize);
        let predicate = predicate.filter(|_| a.r#type().element() == Some(Element::I64));
        let (a, b) = (signed(self.read(a)?), signed(self.read(b)?));
        let is_less = |a: &Expr, b: &Expr| (b.clone() - a.clone()).min(1).max(0);
        let (mut less, mut more, [zero, one]) = (is_less(&a, &b), is_less(&b, &a), [0, 1].map(Expr::Const));
        if predicate.is_some_and(|own| own.name().starts_with('u')) {
            let turn = is_less(&b, &zero) - is_less(&a, &zero);
            (less, more) = (less + turn.clone(), more - turn);
        }
        Ok(match predicate {
            Some(IntPredicate::Slt | IntPredicate::Ult) => less,
            Some(IntPredicate::Sgt | IntPredicate::Ugt) => more,
            Some(IntPredicate::Sge | IntPredicate::Uge) => one - less,
            Some(IntPredicate::Sle | IntPredicate::Ule) => one - more,
            Some(IntPredicate::Ne) => less + more,
            Some(IntPredicate::Eq) => one - less - more,
            None => refuse!(op, "an offset or a size depends on a comparison of `{}`", op.operand(0)?.r#type()),
        })
    }

    /// Fills each dynamic entry of `entries` with the next of `values`.
    pub fn mixed(&self, op: Op<'c>, entries: &[i64], values: &[Value<'c>]) -> Result<Vec<Expr>> {
        let mut values = values.iter();
        let entry = |&entry: &i64| match entry {
            DYNAMIC => self.read(*values.next().ok_or_else(|| op.error("a dynamic size has no operand"))?),
            known => Ok(Expr::Const(known)),
        };
        entries.iter().map(entry).collect()
    }

    /// [`Indices::mixed`], with the entries in an attribute.
    pub fn list(&self, op: Op<'c>, attribute: &str, values: &[Value<'c>]) -> Result<Vec<Expr>> {
        self.mixed(op, &op.get(attribute, Attr::integers)?, values)
    }
}

fn sign_extended(word: Expr) -> Expr {
    (word + (1 << 31)).modulo(1 << 32) - (1 << 31)
}

/// The same where its 64-bit values may be negative. Each is two push constants, and the high one would overflow.
fn signed(expr: Expr) -> Expr {
    match expr {
        Expr::Binary(Operator::Mul, high, by) if matches!(*high, Expr::Push(_)) && by.constant() == Some(1 << 32) => {
            sign_extended(*high) * *by
        }
        Expr::Binary(operator, a, b) => Expr::binary(operator, signed(*a), signed(*b)),
        leaf => leaf,
    }
}

/// What one unit of each digit is worth in a mixed radix, from the last digit on.
fn place_values(basis: Vec<Expr>) -> Vec<Expr> {
    let mut places = vec![Expr::Const(1)];
    for radix in basis.into_iter().rev() {
        places.push(places[places.len() - 1].clone() * radix);
    }
    places
}

fn depth(expr: &Expr) -> usize {
    if let Expr::Binary(_, a, b) = expr { 1 + depth(a).max(depth(b)) } else { 0 }
}

fn operations(expr: &Expr) -> usize {
    match expr {
        Expr::Binary(_, a, b) => 1 + operations(a) + operations(b),
        _ => 0,
    }
}

/// The results of `map`, given its dimensions and then its symbols.
pub fn apply_map(map: AffineMap, operands: &[Expr]) -> Option<Vec<Expr>> {
    let (dims, symbols) = operands.split_at_checked(map.dim_count())?;
    (0..map.result_count()).map(|index| apply(map.result(index).ok()?, dims, symbols)).collect()
}

fn apply(expr: AffineExpr, dims: &[Expr], symbols: &[Expr]) -> Option<Expr> {
    let operator = match () {
        () if expr.is_constant() => return Some(expr.constant_value().into()),
        () if expr.is_dim() => return dims.get(expr.dim_position()).cloned(),
        () if expr.is_symbol() => return symbols.get(expr.symbol_position()).cloned(),
        () if expr.is_add() => Operator::Add,
        () if expr.is_mul() => Operator::Mul,
        () if expr.is_mod() => Operator::Mod,
        () if expr.is_floor_div() => Operator::FloorDiv,
        () => Operator::CeilDiv,
    };
    Some(Expr::binary(operator, apply(expr.lhs(), dims, symbols)?, apply(expr.rhs(), dims, symbols)?))
}

/// `expr` as a subscript, if it is linear in the counters, which stand for a generic's loops.
pub fn subscript(expr: &Expr, loop_count: usize) -> Option<Subscript> {
    match expr {
        Expr::Const(constant) => Some(Subscript { coefficients: vec![0; loop_count], constant: *constant }),
        Expr::Counter(counter) => Some(Subscript::of_loop(counter.0 as usize, loop_count)),
        Expr::Binary(Operator::Add, a, b) => {
            let (a, b) = (subscript(a, loop_count)?, subscript(b, loop_count)?);
            let sums = a.coefficients.iter().zip(&b.coefficients).map(|(a, b)| a.checked_add(*b));
            Some(Subscript {
                coefficients: sums.collect::<Option<_>>()?,
                constant: a.constant.checked_add(b.constant)?,
            })
        }
        Expr::Binary(Operator::Mul, a, b) => {
            let (factor, other) = a.constant().map(|a| (a, b)).or(b.constant().map(|b| (b, a)))?;
            let other = subscript(other, loop_count)?;
            let coefficients = other.coefficients.iter().map(|c| c.checked_mul(factor)).collect::<Option<_>>()?;
            Some(Subscript { coefficients, constant: other.constant.checked_mul(factor)? })
        }
        _ => None,
    }
}
