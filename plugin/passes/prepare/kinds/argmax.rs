//! Reductions that keep the best element, and perhaps its index, by comparing and choosing.
//!
//! Lanes and steps reorder a reduction's terms, which only one commutative op allows. So the best value is found
//! first, and then the first or the last position that holds it. Exporters differ about ties and NaNs, and spell the
//! same rule in many ways: trying the body on a few values tells which rule it is.

use aie_ir::body::{FloatPredicate, IntPredicate, NodeId, Op as Apply, Plain, Source};
use aie_ir::{Element, Scalar};
use aie_tile::graph::identity;

use super::given::leads_to_position;
use super::{Budget, or_leave};
use crate::error::Result;
use crate::ir::body::loop_kinds;
use crate::ir::scalar::{self, signed};
use crate::mlir::{Attr, Op, Value};
use crate::passes::prepare::formula::{Formula, from_float, is_plain, to_float};

/// A value and its index.
type Pair = [NodeId; 2];

/// `running = next` along a loop, where `next` chooses between `running` and `candidate`.
struct Contest {
    /// The position of the value among the op's results.
    value_result: usize,
    loops: Vec<usize>,
    along: usize,
    candidate: Pair,
    running: Pair,
    next: Pair,
}

#[derive(Clone, Copy, PartialEq)]
enum Nan {
    Loses,
    /// It becomes the value, and the index stays as it was before.
    Ends,
    Wins {
        last: bool,
    },
}

#[derive(Clone, Copy)]
struct Rule {
    best: Plain,
    /// Whether the last of equals wins.
    last: bool,
    nan: Nan,
    /// The op that chooses among the indices of equals, where their positions do not.
    ties: Option<Plain>,
}

pub fn rewrite<'c>(op: Op<'c>, _: Budget) -> Result<Option<()>> {
    let formula = Formula::before(op);
    let contest = or_leave!(match op.name() {
        "iree_linalg_ext.arg_compare" => of_arg_compare(&formula, op),
        "linalg.generic" | "linalg.reduce" => of_structured(&formula, op),
        _ => None,
    });
    let rule = or_leave!(rule(&formula, &contest));
    let Contest { ref loops, along, candidate: [value, index], running, next, value_result } = contest;
    let (f, element) = (&formula, formula.element(value));
    let reduce = |op: Plain, term: NodeId| f.reduce(loops, op, term, &[along]);
    let (position, none) = (f.cast(f.index(along), Element::I32), f.integer(Element::I32, i32::MAX.into()));
    let floats = |predicate, a, b| f.typed(Element::I1, Apply::CompareFloat(predicate), &[a, b]);
    let is_nan = floats(FloatPredicate::Uno, value, value);
    let nan = f.constant(from_float(element, f64::NAN));

    let first_nan =
        (rule.nan == Nan::Ends).then(|| reduce(Plain::MinSI, f.select(is_nan, position, none))).transpose()?;
    let takes_part = match (rule.nan, first_nan) {
        (_, Some(end)) => f.compare(IntPredicate::Slt, position, end),
        (Nan::Loses, _) if element.is_float() => floats(FloatPredicate::Ord, value, value),
        _ => f.all([]),
    };
    let worst = f.constant(or_leave!(identity(rule.best, element)));
    let best = reduce(rule.best, f.select(takes_part, value, worst))?;

    // The complement of a position orders positions backwards.
    let key = |last: bool| if last { f.apply_by(Plain::Xor, position, -1) } else { position };
    let mut is_best = match element.is_float() {
        true => floats(FloatPredicate::Oeq, value, best),
        false => f.compare(IntPredicate::Eq, value, best),
    };
    if let Some(op) = rule.ties {
        let neutral = f.constant(or_leave!(identity(op, f.element(index))));
        let chosen = reduce(op, f.select(f.all([takes_part, is_best]), index, neutral))?;
        is_best = f.all([is_best, f.compare(IntPredicate::Eq, index, chosen)]);
    }
    let otherwise = if let Nan::Wins { last } = rule.nan { f.select(is_nan, key(last), none) } else { none };
    let key = reduce(Plain::MinSI, f.select(takes_part, f.select(is_best, key(rule.last), otherwise), none))?;
    let found = f.cast(f.apply(Plain::MaxSI, key, f.apply_by(Plain::Xor, key, -1)), Element::I64);

    // The body itself then sets the winner against the initial values.
    let winner = [best, f.substitute(f.inlined(index, leads_to_position), &[(f.index(along), found)])];
    let starts = running.map(|id| f.initial(id));
    let pairs = Vec::from_iter([value, index].into_iter().zip(winner).chain(running.into_iter().zip(starts)));
    let has_winner = f.compare(IntPredicate::Ne, key, none);
    let mut ends = [0, 1].map(|at| f.select(has_winner, f.substitute(next[at], &pairs), starts[at]));
    if let Some(end) = first_nan {
        ends[0] = f.select(f.compare(IntPredicate::Ne, end, none), nan, ends[0]);
    }
    let result = |(at, result): (usize, Value)| {
        let own = usize::from(at != value_result);
        (!result.users().is_empty()).then(|| f.overwrite(running[own], ends[own])).transpose()
    };
    formula.site.replace(&op.results().into_iter().enumerate().map(result).collect::<Result<Vec<_>>>()?).map(Some)
}

fn of_arg_compare<'c>(f: &Formula<'c>, op: Op<'c>) -> Option<Contest> {
    op.operands().into_iter().all(is_plain).then_some(())?;
    let [values, indices, best, at, base] = [0, 1, 2, 3, 4].map(|group| op.segment(group).ok()?.first().copied());
    let mut loops = f.loops_over(values?);
    let all = f.indices(&loops);
    let along = loops.remove(op.attr("dimension").and_then(Attr::integer)? as usize);
    let running = [f.running(best?, &loops), f.running(at?, &loops)];
    let position =
        base.map_or(Some(f.index(along)), |base| Some(f.apply(Plain::AddI, f.index(along), f.scalar(base)?)))?;
    let index = indices.map_or(f.cast(position, f.element(running[1])), |indices| f.read(indices, &all));
    let candidate = [f.read(values?, &all), index];
    let wins = f.yielded(op, &[candidate[0], running[0]], &[])?[0];
    let next = [0, 1].map(|at| f.select(wins, candidate[at], running[at]));
    (running[0] != running[1]).then_some(Contest { value_result: 0, loops, along, candidate, running, next })
}

fn of_structured<'c>(f: &Formula<'c>, op: Op<'c>) -> Option<Contest> {
    let reduces = loop_kinds(op, &op.indexing_maps()?).contains(&aie_ir::LoopKind::Reduction);
    let statements = f.statements(Some(op).filter(|op| reduces && op.results().len() == 2)?)?;
    let &[along] = &statements[0].over[..] else { return None };
    let is_compared = |at: &usize| f.needs(statements[1 - at].term, statements[*at].place);
    // Where each result needs the other, the value is the one that is no count.
    let is_count = |at: &usize| {
        let offered = offered(f, statements[*at].term, [statements[0].place, statements[1].place]);
        offered.is_some_and(|id| f.linear(f.inlined(id, leads_to_position)).is_some())
    };
    let value_result = (0..2).filter(is_compared).min_by_key(is_count)?;
    let [value, index] = [&statements[value_result], &statements[1 - value_result]];
    // IREE drops an index that nothing uses, and what is left is one op.
    let is_one_op = f.operands(value.term).len() == 2 && f.operands(value.term).contains(&value.place);
    (!(is_one_op && op.results()[1 - value_result].users().is_empty())).then_some(())?;
    let running = [value.place, index.place];
    let candidate = [offered(f, value.term, running)?, offered(f, index.term, running)?];
    let loops = f.loops_of(&[value.place]);
    (loops == f.loops_of(&[index.place]) && candidate[0] != candidate[1]).then_some(Contest {
        value_result,
        loops,
        along,
        candidate,
        running,
        next: [value.term, index.term],
    })
}

/// The one new term that the choices at the top of `term` may give.
fn offered(f: &Formula, term: NodeId, running: Pair) -> Option<NodeId> {
    let is_new = |id: NodeId| running.iter().all(|&own| !f.needs(id, own));
    let (mut pending, mut offered) = (vec![term], Vec::new());
    while let Some(id) = pending.pop() {
        match f.node(id).source {
            _ if is_new(id) => offered.extend(Some(id).filter(|id| !offered.contains(id))),
            Source::Apply(Apply::Plain(Plain::Select), operands) => pending.extend(&operands[1..]),
            Source::Apply(_, operands) => pending.extend(operands),
            _ => {}
        }
    }
    offered.pop().filter(|_| offered.is_empty())
}

/// The rule that the contest follows. Its body may only compare and choose, so a few values show all that it does.
fn rule(f: &Formula, contest: &Contest) -> Option<Rule> {
    use Plain::{And, MaxNumF, MaxSI, MaxUI, MaximumF, MinNumF, MinSI, MinUI, MinimumF, Or, Select, Xor};
    let given = [contest.candidate, contest.running].concat();
    let only_chooses = |id: &NodeId| match f.node(*id).source {
        _ if given.contains(id) => true,
        Source::Apply(Apply::Plain(And | Or | Xor), _) | Source::Constant(_) => f.element(*id) == Element::I1,
        Source::Apply(Apply::Plain(op), _) => {
            [Select, MinimumF, MaximumF, MinNumF, MaxNumF, MinSI, MaxSI, MinUI, MaxUI].contains(&op)
        }
        source => matches!(source, Source::Apply(..)),
    };
    f.cone(&contest.next, |id| given.contains(&id)).iter().all(only_chooses).then_some(())?;
    f.extent(contest.along).fixed().is_none_or(|extent| extent < i32::MAX.into()).then_some(())?;

    let element = f.element(contest.candidate[0]);
    let values: Vec<Scalar> = match element.is_float() {
        true => [-2.0, -1.0, 1.0, 2.0, f64::NAN].map(|value| from_float(element, value)).to_vec(),
        false => [-2, -1, 1, 2].map(|value| scalar::integer(element, value)).to_vec(),
    };
    let mut next = [f.evaluator(contest.next[0], &given)?, f.evaluator(contest.next[1], &given)?];
    let (mut trials, mut ties) = (Vec::new(), Vec::new());
    for (new, old) in values.iter().flat_map(|&new| values.iter().map(move |&old| (new, old))) {
        let outcomes = [[2, 1], [1, 2], [-1, 1], [1, -1]].map(|indices| {
            let [index, at] = indices.map(|own| scalar::integer(f.element(contest.candidate[1]), own).bits);
            let given = [new.bits, index, old.bits, at];
            Some((next[0].at(&given)?, next[1].at(&given)?.bits == index))
        });
        let outcomes = outcomes.into_iter().collect::<Option<Vec<_>>>()?;
        trials.push((new, old, outcomes[0]));
        let is_tie = new == old && !(element.is_float() && to_float(new).is_nan());
        ties.push(match Vec::from_iter(outcomes.iter().map(|own| own.1))[..] {
            _ if outcomes.iter().all(|own| *own == outcomes[0]) => Some(None),
            _ if !is_tie => None,
            [false, true, true, false] => Some(Some(MinSI)),
            [true, false, false, true] => Some(Some(MaxSI)),
            [false, true, false, true] => Some(Some(MinUI)),
            [true, false, true, false] => Some(Some(MaxUI)),
            _ => None,
        });
    }
    // A body that compares indices follows the order of the elements only where the indices do.
    let index = f.inlined(contest.candidate[1], leads_to_position);
    let rises = f.linear(index).is_some_and(|linear| linear.steps.get(&contest.along).is_some_and(|&step| step > 0));
    let ties = if rises { None } else { ties.into_iter().collect::<Option<Vec<_>>>()?[0] };

    let orders: &[Plain] = if element.is_float() { &[MaximumF, MinimumF] } else { &[MaxSI, MinSI, MaxUI, MinUI] };
    let nans = [Nan::Loses, Nan::Ends, Nan::Wins { last: false }, Nan::Wins { last: true }];
    let rules =
        orders.iter().flat_map(|&best| [false, true].map(|last| nans.map(|nan| Rule { best, last, nan, ties })));
    rules.flatten().find(|rule| trials.iter().all(|&(new, old, later)| rule.gives(new, old, later)))
}

impl Rule {
    /// Whether it gives this value, and takes the new index or not, when `new` follows `old`.
    fn gives(self, new: Scalar, old: Scalar, (value, takes): (Scalar, bool)) -> bool {
        let is_nan = |value: Scalar| value.element.is_float() && to_float(value).is_nan();
        let rank = |value: Scalar| match self.best {
            Plain::MaximumF => to_float(value),
            Plain::MinimumF => -to_float(value),
            Plain::MaxSI => signed(value) as f64,
            Plain::MinSI => -signed(value) as f64,
            // The low byte tells the trials' values apart.
            Plain::MaxUI => f64::from(value.bits as u8),
            _ => -f64::from(value.bits as u8),
        };
        let wins = match (is_nan(new), is_nan(old), self.nan) {
            (false, false, _) => rank(new) > rank(old) || (self.last && new == old),
            // Only an initial value can be a NaN here, and the body itself meets that.
            (false, true, Nan::Loses) => return true,
            (true, was_nan, Nan::Wins { last }) => last || !was_nan,
            _ => false,
        };
        let expected = if wins || (is_nan(new) && self.nan == Nan::Ends) { new } else { old };
        takes == wins && (value == expected || (is_nan(value) && is_nan(expected)))
    }
}
