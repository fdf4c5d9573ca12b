//! Reductions whose body is more than one operation on the running value.
//!
//! Lanes and steps reorder a reduction's terms, which only one commutative op allows. A difference, a chain of one op,
//! a choice of the greater and a step under a condition become that. A body that keeps the first or the last match
//! becomes a search for its position, as in a pooling that gives indices.

use aie_ir::body::{FloatPredicate, IntPredicate, Node, NodeId, Op as Apply, Plain, Source};
use aie_ir::{Element, LoopKind};
use aie_tile::graph::identity;

use super::{Budget, or_leave};
use crate::error::Result;
use crate::ir::body::read_generic;
use crate::mlir::{Op, Value};
use crate::passes::prepare::formula::{Formula, Statement, from_float, to_float};
use crate::passes::prepare::rows::is_structured;

pub fn rewrite(op: Op, _: Budget) -> Result<Option<()>> {
    let generic = or_leave!(Some(op).filter(|&op| is_structured(op)).and_then(|op| read_generic(op).ok()));
    let &[result] = &generic.body.results[..] else { return Ok(None) };
    let (body, running) = (&generic.body, generic.inputs.len());
    let is_running = |id: &NodeId| body.node(*id).source == Source::Argument(running);
    let uses = |own: &&Node| matches!(&own.source, Source::Apply(_, operands) if operands.iter().any(is_running));
    let is_one_op = body.nodes.iter().filter(uses).count() == 1
        && body.reduction(result, running).is_some_and(|(op, _)| identity(op, body.node(result).element).is_some());
    or_leave!((generic.loops.contains(&LoopKind::Reduction) && body.reads(running) && !is_one_op).then_some(()));

    let f = &Formula::before(op);
    let statement = or_leave!(f.statements(op).filter(|all| f.only_walks(&[all[0].term]))).remove(0);
    let fold = Fold { formula: f, place: statement.place };
    let result = match fold.operation(statement.term).and_then(|op| Some((op, fold.addend(op, statement.term)?))) {
        Some((op, addend)) => f.write(&Statement { term: f.apply(op, statement.place, addend), ..statement })?,
        None => match fold.extreme(statement.term) {
            Some((best, new, false)) => fold.compared(&statement, best, new)?,
            Some((best, new, true)) => or_leave!(fold.compared_after_nans(&statement, best, new)?),
            None => or_leave!(fold.matched(&statement)?),
        },
    };
    f.site.replace(&[Some(result)]).map(Some)
}

struct Fold<'f, 'c> {
    formula: &'f Formula<'c>,
    /// The running value.
    place: NodeId,
}

impl<'c> Fold<'_, 'c> {
    fn is_running(&self, term: NodeId) -> bool {
        self.formula.needs(term, self.place)
    }

    fn parts(&self, term: NodeId) -> Option<(Plain, Vec<NodeId>)> {
        let Source::Apply(Apply::Plain(op), operands) = self.formula.node(term).source else { return None };
        Some((op, operands))
    }

    /// The op that a body seems to fold by.
    fn operation(&self, term: NodeId) -> Option<Plain> {
        match self.parts(term)? {
            (Plain::Select, operands) => operands[1..].iter().find_map(|&branch| self.operation(branch)),
            _ if !self.is_running(term) => None,
            (Plain::SubF | Plain::Fma, _) => Some(Plain::AddF),
            (Plain::SubI, _) => Some(Plain::AddI),
            (op, _) => Some(op),
        }
    }

    /// What `op` must combine with the running value to give `term`.
    fn addend(&self, op: Plain, term: NodeId) -> Option<NodeId> {
        let (f, element) = (self.formula, self.formula.element(term));
        let neutral = f.constant(identity(op, element)?);
        let with = |earlier: NodeId, new: NodeId| {
            let earlier = self.addend(op, earlier).filter(|_| !self.is_running(new))?;
            Some(if earlier == neutral { new } else { f.apply(op, earlier, new) })
        };
        if term == self.place {
            return Some(neutral);
        }
        let (own, operands) = self.parts(term)?;
        match (own, op, &operands[..]) {
            (Plain::Select, _, &[condition, a, b]) if !self.is_running(condition) => {
                Some(f.select(condition, self.addend(op, a)?, self.addend(op, b)?))
            }
            (Plain::SubF, Plain::AddF, &[a, b]) => {
                // MLIR would fold a sum with a negation back into the difference.
                let turned = f.apply_by(Plain::Xor, f.bits_as(b, Element::I32), 1 << (element.bits() - 1));
                with(a, f.bits_as(turned, element))
            }
            (Plain::SubI, Plain::AddI, &[a, b]) => with(a, f.apply(Plain::SubI, neutral, b)),
            (Plain::Fma, Plain::AddF, &[a, b, sum]) => with(sum, f.apply(Plain::MulF, a, b)),
            (_, _, &[a, b]) if own == op => with(a, b).or_else(|| with(b, a)),
            _ => None,
        }
    }

    /// The op that a choice of the greater or the lesser float stands for, the new term, and whether a new NaN wins.
    fn extreme(&self, term: NodeId) -> Option<(Plain, NodeId, bool)> {
        let (f, element) = (self.formula, self.formula.element(term));
        let (Plain::Select, operands) = self.parts(term)? else { return None };
        let new = operands[1..].iter().copied().find(|&own| !self.is_running(own) && element.is_float())?;
        let are_both = |pair: &[NodeId]| pair.contains(&new) && pair.contains(&self.place);
        (are_both(&operands[1..]) && are_both(&f.operands(operands[0]))).then_some(())?;
        let mut next = f.evaluator(term, &[new, self.place])?;
        let trials = [[2.0, 1.0], [1.0, 2.0], [f64::NAN, 1.0], [1.0, f64::NAN]];
        let [a, b, new_nan, old_nan] =
            trials.map(|pair| next.at(&pair.map(|own| from_float(element, own).bits)).map(to_float));
        let best = match (a?, b?) {
            (2.0, 2.0) => Plain::MaximumF,
            (1.0, 1.0) => Plain::MinimumF,
            _ => return None,
        };
        let nan_wins = new_nan?.is_nan();
        (!(nan_wins && old_nan?.is_nan())).then_some((best, new, nan_wins))
    }

    fn is_number(&self, term: NodeId) -> NodeId {
        self.formula.typed(Element::I1, Apply::CompareFloat(FloatPredicate::Ord), &[term, term])
    }

    /// The best of the terms that count, and the float that any other beats.
    fn best_of(&self, statement: &Statement, best: Plain, new: NodeId, counts: NodeId) -> Result<[NodeId; 2]> {
        let f = self.formula;
        let worst = if best == Plain::MaximumF { -f64::INFINITY } else { f64::INFINITY };
        let worst = f.constant(from_float(f.element(new), worst));
        Ok([f.reduce(&f.loops_of(&[self.place]), best, f.select(counts, new, worst), &statement.over)?, worst])
    }

    /// The body itself sets the best of the numbers against the initial value.
    fn compared(&self, statement: &Statement, best: Plain, new: NodeId) -> Result<Value<'c>> {
        let (f, [winner, _]) = (self.formula, self.best_of(statement, best, new, self.is_number(new))?);
        f.overwrite(self.place, f.substitute(statement.term, &[(new, winner), (self.place, f.initial(self.place))]))
    }

    /// A NaN that wins then loses to whatever comes next, so only the terms after the last one count.
    fn compared_after_nans(&self, statement: &Statement, best: Plain, new: NodeId) -> Result<Option<Value<'c>>> {
        let (f, over) = (self.formula, &statement.over);
        let (position, none) = (or_leave!(self.position(over)?), f.integer(Element::I32, -1));
        let nans = f.select(self.is_number(new), none, position);
        let last_nan = f.reduce(&f.loops_of(&[self.place]), Plain::MaxSI, nans, over)?;
        let last_nan = f.apply(Plain::MaxSI, last_nan, none);
        let [winner, worst] = self.best_of(statement, best, new, f.compare(IntPredicate::Sgt, position, last_nan))?;
        let start = f.select(f.compare(IntPredicate::Eq, last_nan, none), f.initial(self.place), worst);
        let end = f.apply(Plain::AddI, f.cast(f.count(over)?, Element::I32), none);
        let nan = f.constant(from_float(f.element(new), f64::NAN));
        let winner = f.select(f.compare(IntPredicate::Eq, last_nan, end), nan, winner);
        let result = f.substitute(statement.term, &[(new, winner), (self.place, start)]);
        f.overwrite(self.place, f.select(f.compare(IntPredicate::Eq, end, none), start, result)).map(Some)
    }

    /// That of a term in the order of the loops.
    fn position(&self, over: &[usize]) -> Result<Option<NodeId>> {
        let f = self.formula;
        or_leave!(f.points(over).is_none_or(|points| points < i32::MAX.into()).then_some(()));
        let sizes = f.extents(over).into_iter().map(|size| f.site.product([size])).collect::<Result<Vec<_>>>()?;
        Ok(f.linearize(&f.indices(over), &sizes).map(|position| f.cast(position, Element::I32)))
    }

    /// The conditions under which a body replaces the running value, and what with.
    fn assignment(&self, mut term: NodeId) -> Option<(Vec<NodeId>, NodeId)> {
        let mut conditions = Vec::new();
        while self.is_running(term) {
            let (condition, chosen) = match self.parts(term)? {
                (Plain::Select, all) if all[2] == self.place => (all[0], all[1]),
                (Plain::Select, all) if all[1] == self.place => (self.formula.apply_by(Plain::Xor, all[0], 1), all[2]),
                _ => return None,
            };
            conditions.push(condition);
            term = chosen;
        }
        while let Some(at) = conditions.iter().position(|&own| matches!(self.parts(own), Some((Plain::And, _)))) {
            let both = conditions.swap_remove(at);
            conditions.extend(self.formula.operands(both));
        }
        Some((conditions, term))
    }

    /// The value that stands for "none yet", if `condition` compares the running value with one.
    fn blank(&self, condition: NodeId) -> Option<NodeId> {
        let f = self.formula;
        let Source::Apply(Apply::CompareInt(IntPredicate::Eq), operands) = f.node(condition).source else {
            return None;
        };
        (operands[0] == self.place && matches!(f.node(operands[1]).source, Source::Constant(_))).then_some(operands[1])
    }

    fn matched(&self, Statement { place, term, over }: &Statement) -> Result<Option<Value<'c>>> {
        let (f, (conditions, value)) = (self.formula, or_leave!(self.assignment(*term)));
        let (guards, mut conditions): (Vec<NodeId>, _) = conditions.into_iter().partition(|&own| self.is_running(own));
        let blank = match guards[..] {
            [] => None,
            [guard] => Some(or_leave!(self.blank(guard))),
            _ => return Ok(None),
        };
        conditions.extend(blank.map(|blank| f.compare(IntPredicate::Ne, value, blank)));
        let position = or_leave!(self.position(over)?);
        let (best, none) = if blank.is_some() { (Plain::MinSI, i32::MAX) } else { (Plain::MaxSI, i32::MIN) };
        let (loops, none) = (f.loops_of(&[*place]), f.integer(Element::I32, none.into()));
        let found = f.reduce(&loops, best, f.select(f.all(conditions), position, none), over)?;

        let value = f.only_match(&loops, f.compare(IntPredicate::Eq, position, found), value, over)?;
        let start = f.initial(*place);
        let is_open = blank.map(|blank| f.compare(IntPredicate::Eq, start, blank));
        let term = f.select(f.all(is_open.into_iter().chain([f.compare(IntPredicate::Ne, found, none)])), value, start);
        f.overwrite(*place, term).map(Some)
    }
}
