//! A reduced loop that its term does not vary with, as in a sum of ones. The term is combined with itself in one step.

use aie_ir::Element;
use aie_ir::body::{IntPredicate, NodeId, Op as Apply, Plain};
use aie_tile::graph::identity;

use super::or_leave;
use crate::error::Result;
use crate::mlir::{Op, Value};
use crate::passes::prepare::formula::site::Size;
use crate::passes::prepare::formula::{Formula, Statement};

/// Gives each result of a generic that only keeps its running value, as a sum of zeros does, its initial value.
pub fn skip_idle_results(op: Op) -> bool {
    let Some(body) = op.body().ok().filter(|_| op.name() == "linalg.generic") else { return false };
    let ends = body.terminator().map(Op::operands).unwrap_or_default().into_iter().zip(op.results());
    let starts = body.arguments().into_iter().zip(op.operands());
    let idle = ends.rev().zip(starts.rev()).filter(|((end, _), (running, _))| end == running);
    idle.clone().for_each(|((_, result), (_, start))| result.replace_uses(start));
    idle.count() > 0
}

pub fn drop_idle_loops(f: &Formula, statements: &[Statement]) -> Result<Option<()>> {
    let folds = statements.iter().map(|statement| Fold::of(f, statement)).collect::<Option<Vec<_>>>();
    let folds = or_leave!(folds.filter(|all| all.iter().any(|own| !own.idle.is_empty())));
    let results = folds.iter().map(|fold| fold.write(f).map(Some));
    f.site.replace(&results.collect::<Result<Vec<_>>>()?).map(Some)
}

struct Fold {
    place: NodeId,
    op: Plain,
    term: NodeId,
    neutral: NodeId,
    busy: Vec<usize>,
    idle: Vec<usize>,
}

impl Fold {
    fn of(f: &Formula, statement: &Statement) -> Option<Fold> {
        let (op, term) = f.fold(statement).filter(|&(_, term)| f.only_walks(&[term]))?;
        let (place, neutral) = (statement.place, f.constant(identity(op, f.element(term))?));
        let term = f.inlined(term, |producer| producer.name() == "linalg.fill");
        let varying = f.loops_of(&[term]);
        let (busy, idle) =
            statement.over.iter().partition(|&&at| varying.contains(&at) || f.extent(at) == Size::Fixed(1));
        Some(Fold { place, op, term, neutral, busy, idle })
    }

    fn write<'c>(&self, f: &Formula<'c>) -> Result<Value<'c>> {
        let (&Fold { place, op, term, neutral, .. }, element) = (self, f.element(self.term));
        let count = f.count(&self.idle)?;
        // A count need not fit the term's type.
        let in_f32 = |op: Plain| {
            let cast = |op, to, id| if f.element(id) == to { id } else { f.typed(to, Apply::Plain(op), &[id]) };
            let result = f.apply(op, cast(Plain::ExtF, Element::F32, term), cast(Plain::SIToFP, Element::F32, count));
            cast(Plain::TruncF, element, result)
        };
        let repeated = match op {
            _ if self.idle.is_empty() => term,
            Plain::AddF => in_f32(Plain::MulF),
            Plain::MulF => in_f32(Plain::PowF),
            Plain::AddI => f.apply(Plain::MulI, term, f.cast(count, element)),
            Plain::MulI => f.cast(f.apply(Plain::IPowI, f.cast(term, Element::I64), count), element),
            Plain::Xor => f.select(f.cast(count, Element::I1), term, neutral),
            _ => term,
        };
        let repeated = f.select(f.compare(IntPredicate::Eq, count, f.integer(Element::I64, 0)), neutral, repeated);
        // A dispatch must read something.
        let whole = f.apply(op, f.initial(place), repeated);
        if let Some((value, read)) = f.evaluator(whole, &[]).and_then(|mut own| own.at(&[])).zip(f.as_read(place)) {
            return f.site.filled(&Size::all_of(read.source), value);
        }
        f.write(&Statement { place, term: f.apply(op, place, repeated), over: self.busy.clone() })
    }
}
