//! Reductions over windows whose starts and lengths follow from a dynamic size, as in adaptive pooling.
//!
//! No DMA can follow such a start. So each result passes over the whole dimension, under a mask of its window, and the
//! dimensions are taken one after another.

use std::collections::HashSet;

use aie_ir::Element;
use aie_ir::body::{IntPredicate, NodeId, Op as Apply, Plain, Source};
use aie_tile::graph::identity;

use super::{Budget, SHORT_SEARCH, or_leave};
use crate::error::Result;
use crate::mlir::{Op, Value};
use crate::passes::prepare::formula::site::Size;
use crate::passes::prepare::formula::{Formula, Statement};
use crate::passes::prepare::scalars::has_extract;

pub fn rewrite(op: Op, _: Budget) -> Result<Option<()>> {
    let f = &Formula::before(op);
    let gathers = Some(op).filter(|&op| op.name() == "linalg.generic" && has_extract(op));
    let statements = or_leave!(gathers.and_then(|op| f.statements(op)));
    let pools = Vec::from_iter(statements.iter().map(|own| Pool::of(f, own)));
    // A window's size is stored at each of its steps.
    let is_steady = |own: &Statement| {
        let is_running = f.reads_of(&[own.term]).iter().any(|(_, read)| read.is_running());
        !is_running && f.only_walks(&[own.term]) && !f.loops_of(&[own.term]).iter().any(|at| own.over.contains(at))
    };
    let all = || statements.iter().zip(&pools);
    or_leave!(
        (pools.iter().any(Option::is_some) && all().all(|(own, pool)| pool.is_some() || is_steady(own))).then_some(())
    );
    let write = |(own, pool): (&Statement, &Option<Pool>)| match pool {
        Some(pool) => pool.write(f, own).map(Some),
        None => {
            let is_empty = f.compare(IntPredicate::Eq, f.count(&own.over)?, f.integer(Element::I64, 0));
            f.overwrite(own.place, f.select(is_empty, f.initial(own.place), own.term)).map(Some)
        }
    };
    f.site.replace(&all().map(write).collect::<Result<Vec<_>>>()?).map(Some)
}

/// `index` is `start` plus the index of the loop `steps`. The loop `whole` covers its dimension.
struct Window {
    index: NodeId,
    start: NodeId,
    steps: usize,
    whole: usize,
}

struct Pool {
    op: Plain,
    term: NodeId,
    windows: Vec<Window>,
}

impl Pool {
    fn of(f: &Formula, statement: &Statement) -> Option<Pool> {
        let ((op, term), over) = (f.fold(statement)?, &statement.over);
        let (_, read) = f.reads_of(&[term]).into_iter().find(|(_, read)| !f.is_walk(read))?;
        let window = |index: NodeId| {
            let [a, b] = f.operands_of(Plain::AddI, index)?;
            [[a, b], [b, a]].into_iter().find_map(|[start, step]| {
                let (Source::Index(steps), loops) = (f.node(step).source, f.loops_of(&[start])) else { return None };
                let is_few = f.points(&loops).is_some_and(|points| points <= SHORT_SEARCH);
                let is_apart = over.contains(&steps) && !loops.iter().any(|at| over.contains(at));
                (is_few && is_apart).then_some((start, steps))
            })
        };
        let dims = read.indices.iter().zip(Size::all_of(read.source)).zip(f.walks(&read));
        let windows = dims.filter(|(_, walk)| walk.is_none()).map(|((&index, size), _)| {
            window(index).map(|(start, steps)| Window { index, start, steps, whole: f.add_loop(size) })
        });
        let pool = Pool { op, term, windows: windows.collect::<Option<_>>()? };
        let has_own_steps =
            pool.windows.iter().map(|own| own.steps).collect::<HashSet<_>>().len() == pool.windows.len();
        // Static starts are a table, and then a search is cheaper.
        let is_dynamic = pool.windows.iter().any(|own| f.extent(own.whole).fixed().is_none());
        (is_dynamic && has_own_steps && f.only_walks(&[pool.over_wholes(f)])).then_some(pool)
    }

    fn over_wholes(&self, f: &Formula) -> NodeId {
        let pairs = |own: &Window| [(own.index, f.index(own.whole)), (f.index(own.steps), own.step(f))];
        f.substitute(self.term, &Vec::from_iter(self.windows.iter().flat_map(pairs)))
    }

    fn write<'c>(&self, f: &Formula<'c>, &Statement { place, ref over, .. }: &Statement) -> Result<Value<'c>> {
        let mut term = self.over_wholes(f);
        let neutral = f.constant(identity(self.op, f.element(term)).expect("a fold has one"));
        let is_neutral = |own| own == neutral || self.op == Plain::AddF && f.node(own).source == Source::Constant(0);
        let inside = |own: &Window| Ok(f.compare(IntPredicate::Ult, own.step(f), f.count(&[own.steps])?));
        let mut conditions = self.windows.iter().map(inside).collect::<Result<Vec<_>>>()?;
        while let Source::Apply(Apply::Plain(Plain::Select), operands) = f.node(term).source
            && is_neutral(operands[2])
        {
            conditions.push(operands[0]);
            term = operands[1];
        }
        for &Window { whole, .. } in &self.windows {
            let own = f.all(conditions.extract_if(.., |own| f.loops_of(&[*own]).contains(&whole)));
            let loops = f.loops_of(&[own]);
            // A mask takes divisions, and all channels share it.
            let mask = f.read(f.site.barrier(f.map(&loops, f.bits_as(own, Element::I32))?)?, &f.indices(&loops));
            let masked = f.select(f.compare(IntPredicate::Ne, mask, f.integer(Element::I32, 0)), term, neutral);
            let kept = Vec::from_iter(f.loops_of(&[masked]).into_iter().filter(|&at| at != whole));
            term = f.reduce(&kept, self.op, masked, &[whole])?;
        }
        // Evenly spaced windows keep their loops.
        let over = Vec::from_iter(over.iter().copied().filter(|&at| self.windows.iter().all(|own| own.steps != at)));
        f.write(&Statement { place, term: f.apply(self.op, place, f.select(f.all(conditions), term, neutral)), over })
    }
}

impl Window {
    fn step(&self, f: &Formula) -> NodeId {
        f.apply(Plain::SubI, f.index(self.whole), self.start)
    }
}
