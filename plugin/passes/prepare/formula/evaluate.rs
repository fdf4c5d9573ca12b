//! Computes a term at compile time, on bit patterns.

use std::cmp::Ordering;
use std::collections::HashMap;

use aie_ir::body::{FloatPredicate, IntPredicate, NodeId, Op as Apply, Plain, Source};
use aie_ir::{Element, Scalar};
use half::{bf16, f16};

use super::Formula;
use crate::ir::scalar::{self, signed};

/// The most points at which a term is computed.
const MAX_POINTS: i64 = 1 << 22;
/// The most elements of a constant that is looked into.
const MAX_ELEMENTS: i64 = 1 << 18;

/// Operands are the positions of earlier steps.
enum Step {
    Given(usize),
    Constant(u64),
    Lookup { data: Vec<u8>, sizes: Vec<i64>, indices: Vec<usize> },
    Apply(Apply, Vec<usize>),
}

pub struct Evaluator {
    steps: Vec<Step>,
    values: Vec<Scalar>,
}

impl Evaluator {
    /// `None` where MLIR leaves the result open, and for an op that is not exact everywhere.
    pub fn at(&mut self, given: &[u64]) -> Option<Scalar> {
        for (position, step) in self.steps.iter().enumerate() {
            let (values, element) = (&self.values, self.values[position].element);
            self.values[position].bits = match step {
                Step::Given(at) => given[*at],
                Step::Constant(bits) => *bits,
                Step::Apply(op, operands) => apply(*op, element, |at| values[operands[at.min(operands.len() - 1)]])?,
                Step::Lookup { data, sizes, indices } => {
                    let at = indices.iter().zip(sizes).try_fold(0, |high, (&index, &size)| {
                        Some(signed(values[index])).filter(|low| (0..size).contains(low)).map(|low| high * size + low)
                    });
                    let bytes = data.chunks(element.bytes() as usize).nth(at? as usize)?;
                    bytes.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte))
                }
            };
        }
        self.values.last().copied()
    }
}

impl Formula<'_> {
    /// Computes `root` from values for `given`, if it needs nothing else but constants.
    pub fn evaluator(&self, root: NodeId, given: &[NodeId]) -> Option<Evaluator> {
        let cone = self.cone(&[root], |id| given.contains(&id));
        let positions: HashMap<NodeId, usize> = cone.iter().copied().zip(0..).collect();
        let step = |&id: &NodeId| {
            if let Some(at) = given.iter().position(|&own| own == id) {
                return Some(Step::Given(at));
            }
            let operands = self.operands(id).iter().map(|operand| positions[operand]).collect();
            Some(match self.node(id).source {
                Source::Constant(bits) => Step::Constant(bits),
                Source::Apply(op, _) => Step::Apply(op, operands),
                Source::Index(at) => {
                    self.extent(at).fixed().filter(|&extent| extent == 1).map(|_| Step::Constant(0))?
                }
                Source::Argument(_) => {
                    let source = self.as_read(id)?.source;
                    let constant = source.defining_op().filter(|op| op.name() == "arith.constant")?;
                    let sizes =
                        source.r#type().shape().filter(|sizes| sizes.iter().product::<i64>() <= MAX_ELEMENTS)?;
                    Step::Lookup { data: constant.constant_bytes()?, sizes, indices: operands }
                }
            })
        };
        let steps = cone.iter().map(step).collect::<Option<_>>()?;
        Some(Evaluator { steps, values: cone.iter().map(|&id| Scalar::zero(self.element(id))).collect() })
    }

    /// A term's values at each point of `loops`, in row-major order, with its other loops at 0.
    pub fn table(&self, root: NodeId, loops: &[usize]) -> Option<Vec<Scalar>> {
        let points = self.points(loops).filter(|&points| points <= MAX_POINTS)?;
        let others = self.loops_of(&[root]).into_iter().filter(|at| !loops.contains(at));
        let given = self.indices(&Vec::from_iter(loops.iter().copied().chain(others)));
        let (mut evaluator, mut point) = (self.evaluator(root, &given)?, vec![0; given.len()]);
        let extents = loops.iter().map(|&at| self.extent(at).fixed()).collect::<Option<Vec<_>>>()?;
        let value = |mut position: i64| {
            for (index, extent) in point.iter_mut().zip(&extents).rev() {
                (*index, position) = ((position % extent) as u64, position / extent);
            }
            evaluator.at(&point)
        };
        (0..points).map(value).collect()
    }

    /// The same, once the values along `over` are combined by `op`.
    pub(super) fn reduced_table(
        &self,
        root: NodeId,
        loops: &[usize],
        op: Plain,
        over: &[usize],
    ) -> Option<Vec<Scalar>> {
        let combine =
            |a: Scalar, &b: &Scalar| Some(Scalar { bits: apply(Apply::Plain(op), a.element, |at| [a, b][at])?, ..a });
        let table = self.table(root, &[loops, over].concat())?;
        table.chunks(self.points(over)? as usize).map(|row| row[1..].iter().try_fold(row[0], combine)).collect()
    }
}

pub fn to_float(value: Scalar) -> f64 {
    match value.element {
        Element::Bf16 => bf16::from_bits(value.bits as u16).to_f64(),
        Element::F16 => f16::from_bits(value.bits as u16).to_f64(),
        _ => f32::from_bits(value.bits as u32).into(),
    }
}

pub fn from_float(element: Element, value: f64) -> Scalar {
    let bits = match element {
        Element::Bf16 => bf16::from_f64(value).to_bits().into(),
        Element::F16 => f16::from_f64(value).to_bits().into(),
        _ => (value as f32).to_bits().into(),
    };
    Scalar { element, bits }
}

fn apply(op: Apply, element: Element, operand: impl Fn(usize) -> Scalar) -> Option<u64> {
    let (a, b) = (operand(0), operand(1));
    match op {
        Apply::CompareInt(predicate) => Some(compare_integers(predicate, a, b).into()),
        Apply::CompareFloat(predicate) => Some(compare_floats(predicate, to_float(a).partial_cmp(&to_float(b))).into()),
        Apply::Plain(Plain::Select) => Some(if a.bits != 0 { b } else { operand(2) }.bits),
        Apply::Plain(Plain::Bitcast) => Some(a.bits),
        Apply::Plain(op) if element.is_float() => Some(from_float(element, float(op, a, b)?).bits),
        Apply::Plain(op) => Some(scalar::integer(element, integer(op, a, b)?).bits),
    }
}

fn compare_integers(predicate: IntPredicate, a: Scalar, b: Scalar) -> bool {
    use IntPredicate::{Eq, Ne, Sge, Sgt, Sle, Slt, Uge, Ugt, Ule, Ult};
    let is_signed = matches!(predicate, Slt | Sle | Sgt | Sge);
    match if is_signed { signed(a).cmp(&signed(b)) } else { a.bits.cmp(&b.bits) } {
        Ordering::Less => matches!(predicate, Ne | Slt | Sle | Ult | Ule),
        Ordering::Equal => matches!(predicate, Eq | Sle | Sge | Ule | Uge),
        Ordering::Greater => matches!(predicate, Ne | Sgt | Sge | Ugt | Uge),
    }
}

fn compare_floats(predicate: FloatPredicate, order: Option<Ordering>) -> bool {
    use FloatPredicate::{Oeq, Oge, Ogt, Ole, Olt, One, Ord, True, Ueq, Uge, Ugt, Ule, Ult, Une, Uno};
    match order {
        Some(Ordering::Less) => matches!(predicate, Olt | Ole | One | Ord | Ult | Ule | Une | True),
        Some(Ordering::Equal) => matches!(predicate, Oeq | Oge | Ole | Ord | Ueq | Uge | Ule | True),
        Some(Ordering::Greater) => matches!(predicate, Ogt | Oge | One | Ord | Ugt | Uge | Une | True),
        None => matches!(predicate, Ueq | Ugt | Uge | Ult | Ule | Une | Uno | True),
    }
}

fn float(op: Plain, a: Scalar, b: Scalar) -> Option<f64> {
    let (x, y) = (to_float(a), to_float(b));
    Some(match op {
        Plain::AddF => x + y,
        Plain::SubF => x - y,
        Plain::MulF => x * y,
        Plain::DivF => x / y,
        Plain::NegF => -x,
        Plain::AbsF => x.abs(),
        Plain::MinimumF | Plain::MaximumF if x.is_nan() || y.is_nan() => f64::NAN,
        Plain::MinimumF | Plain::MinNumF => x.min(y),
        Plain::MaximumF | Plain::MaxNumF => x.max(y),
        Plain::Floor => x.floor(),
        Plain::Ceil => x.ceil(),
        Plain::Trunc => x.trunc(),
        Plain::Round => x.round(),
        Plain::RoundEven => x.round_ties_even(),
        Plain::ExtF | Plain::TruncF => x,
        Plain::SIToFP => signed(a) as f64,
        Plain::UIToFP => a.bits as f64,
        _ => return None,
    })
}

fn integer(op: Plain, a: Scalar, b: Scalar) -> Option<i64> {
    let (x, y) = (signed(a), signed(b));
    let shift = || u32::try_from(y).ok().filter(|&by| by < a.element.bits());
    Some(match op {
        Plain::AddI => x.wrapping_add(y),
        Plain::SubI => x.wrapping_sub(y),
        Plain::MulI => x.wrapping_mul(y),
        Plain::DivSI => x.checked_div(y)?,
        Plain::RemSI => x.checked_rem(y)?,
        Plain::DivUI => a.bits.checked_div(b.bits)? as i64,
        Plain::RemUI => a.bits.checked_rem(b.bits)? as i64,
        Plain::FloorDivSI => aie_ir::Operator::FloorDiv.apply(x, y)?,
        Plain::CeilDivSI => aie_ir::Operator::CeilDiv.apply(x, y)?,
        Plain::CeilDivUI => (b.bits > 0).then(|| a.bits.div_ceil(b.bits))? as i64,
        Plain::And => x & y,
        Plain::Or => x | y,
        Plain::Xor => x ^ y,
        Plain::ShL => x << shift()?,
        Plain::ShRS => x >> shift()?,
        Plain::ShRU => (a.bits >> shift()?) as i64,
        Plain::MinSI => x.min(y),
        Plain::MaxSI => x.max(y),
        Plain::MinUI => a.bits.min(b.bits) as i64,
        Plain::MaxUI => a.bits.max(b.bits) as i64,
        Plain::AbsI => x.wrapping_abs(),
        Plain::ExtSI | Plain::TruncI => x,
        Plain::ExtUI => a.bits as i64,
        Plain::FPToSI | Plain::FPToUI => Some(to_float(a)).filter(|x| x.abs() < 2f64.powi(63))? as i64,
        _ => return None,
    })
}
