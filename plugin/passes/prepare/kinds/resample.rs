//! Resizes whose searches would be long, or would pass over a dynamic dimension.
//!
//! A resize by a ratio of small numbers reads near an even pace: each few results come from a short window, which moves on
//! by a fixed step. So a dimension takes one map, in which each result chooses among the elements of its window.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use aie_ir::body::{NodeId, Op as Apply, Plain, Source};
use aie_ir::{Element, Scalar};

use super::gather::crooked_map;
use super::sources::is_fixed;
use super::stretch::quotient;
use super::trials::Trials;
use super::{Budget, SHORT_SEARCH, or_leave};
use crate::error::Result;
use crate::mlir::{Op, Value};
use crate::passes::prepare::formula::site::{Size, Span};
use crate::passes::prepare::formula::{Formula, Read, Statement, from_float};

const MAX_PERIOD: i64 = 32;
/// Each element of a window is one more operand.
const MAX_WINDOW: i64 = 12;
/// A static loop is tried whole.
const MAX_STATIC_EXTENT: i64 = 1 << 22;
/// More than floats lose of a position in a dimension of the longest size that is tried.
const ROUNDING: f64 = 0.0625;

/// Result `period * k + r` reads at `step * k` plus something in `window`.
struct Pace {
    period: i64,
    step: i64,
    window: RangeInclusive<i64>,
    /// Whether the results are always whole periods.
    is_even: bool,
}

impl Pace {
    fn width(&self) -> i64 {
        self.window.end() - self.window.start() + 1
    }
}

pub fn rewrite<'c>(op: Op<'c>, budget: Budget) -> Result<Option<()>> {
    let f = &Formula::before(op);
    let (statement, reads) = or_leave!(crooked_map(f, op).filter(|_| !(budget.has_cpu && is_fixed(op))));
    let is_long = f.search_length(statement.term).is_none_or(|length| length > SHORT_SEARCH);
    let source = or_leave!(reads.first().filter(|_| is_long && statement.over.is_empty())).1.source;
    or_leave!(reads.iter().all(|(_, read)| read.source == source).then_some(()));

    // Each loop that moves a crooked index, with that dimension and all the indices in it.
    let mut moved = BTreeMap::<usize, (usize, Vec<NodeId>)>::new();
    for (_, read) in &reads {
        let walks = f.walks(read);
        for (dim, &index) in read.indices.iter().enumerate().filter(|&(dim, _)| walks[dim].is_none()) {
            let &[along] = &f.loops_of(&[index])[..] else { return Ok(None) };
            let (known, indices) = moved.entry(along).or_insert((dim, Vec::new()));
            let reads_data = f.reads_of(&[index]).iter().any(|(_, own)| !own.indices.is_empty());
            or_leave!((*known == dim && !reads_data).then_some(()));
            indices.extend(Some(index).filter(|index| !indices.contains(index)));
        }
    }
    let is_everywhere = |(&along, (dim, own)): (&usize, &(usize, Vec<NodeId>))| {
        let uses = |read: &Read<'c>| read.indices.iter().filter(|&&index| f.needs(index, f.index(along))).count();
        reads.iter().all(|(_, read)| own.contains(&read.indices[*dim]) && uses(read) == 1)
    };
    or_leave!(moved.iter().all(is_everywhere).then_some(()));
    let (sizes, mut paces) = (Size::all_of(source), Vec::new());
    for (&along, (dim, indices)) in moved.iter().rev() {
        let is_short = sizes[*dim].fixed().is_some_and(|size| size <= SHORT_SEARCH);
        match (!is_short).then(|| pace(f, indices)).flatten() {
            Some(pace) => paces.push((along, pace)),
            None => or_leave!(budget.allows(None, sizes[*dim].fixed()).then_some(())),
        }
    }
    or_leave!((!paces.is_empty()).then_some(()));

    let (mut spans, mut lengths, mut passes) = (Span::all_of(source), sizes, Vec::new());
    for (along, pace) in paces {
        let (dim, indices) = or_leave!(moved.get_mut(&along));
        let (site, before, extent) = (f.site, -pace.window.start(), f.extent(along));
        let periods = match extent.fixed() {
            None if pace.is_even => quotient(f, extent, pace.period)?,
            _ => site.size("ceildivui", extent, Size::Fixed(pace.period))?,
        };
        let reach = site.size("addi", site.product([periods, Size::Fixed(pace.step)])?, Size::Fixed(pace.width()))?;
        lengths[*dim] = site.size("maxui", reach, site.size("addi", lengths[*dim], Size::Fixed(before))?)?;
        spans[*dim].offset = Size::Fixed(before);
        indices.iter_mut().for_each(|index| *index = f.apply_by(Plain::AddI, *index, before));
        passes.push((along, pace, periods));
    }
    let words = f.in_words(source)?;
    let padded = f.site.insert(words, f.site.filled(&lengths, Scalar::zero(f.element(f.read(words, &[]))))?, &spans)?;
    let in_padded = |(id, read): &(NodeId, Read<'c>)| {
        let shifted =
            |(&index, span): (&NodeId, &Span)| f.apply_by(Plain::AddI, index, span.offset.fixed().unwrap_or(0));
        (
            *id,
            f.bits_as(
                f.read_part(padded, &Vec::from_iter(read.indices.iter().zip(&spans).map(shifted))),
                f.element(*id),
            ),
        )
    };
    let mut term = f.substitute(statement.term, &Vec::from_iter(reads.iter().map(in_padded)));
    for (along, pace, periods) in passes {
        let (_, indices) = or_leave!(moved.remove(&along));
        let rows = moved.iter().map(|(&at, (dim, indices))| Row { at, whole: f.add_loop(lengths[*dim]), indices });
        term = Pass { f, along, pace, periods, indices, rows: rows.collect() }.apply(term)?;
    }
    f.site.replace(&[Some(f.write(&Statement { term, ..statement })?)]).map(Some)
}

/// The pace with the shortest window that holds all of the indices.
fn pace(f: &Formula<'_>, indices: &[NodeId]) -> Option<Pace> {
    let all = indices.iter().map(|&index| Trials::new(f, index)).collect::<Option<Vec<_>>>()?;
    let first =
        all.first().filter(|own| f.extent(own.along).fixed().is_none_or(|extent| extent <= MAX_STATIC_EXTENT))?;
    let both_ways = all.iter().flat_map(|own| [-1.0, 1.0].map(|sign| own.evaluator(f, leaning(f, own.index, sign))));
    let mut places = both_ways.collect::<Option<Vec<_>>>()?;
    let &(size, extent) = first.extents.last().filter(|own| own.1 > 0)?;
    let end = places[0].at((size, extent - 1))?;

    let with_period = |period: i64| {
        let is_even = first.extents.iter().all(|(_, extent)| extent % period == 0);
        Pace { period, step: (end * period + extent / 2) / extent, window: 0..=0, is_even }
    };
    let mut paces = Vec::from_iter((1..=MAX_PERIOD).map(with_period).filter(|own| own.step > 0));
    for (size, position) in first.points() {
        for own in &mut places {
            let place = own.at((size, position))?;
            for Pace { period, step, window, .. } in &mut paces {
                let offset = place - position / *period * *step;
                *window = offset.min(*window.start())..=offset.max(*window.end());
            }
        }
        paces.retain(|own| own.width() <= MAX_WINDOW);
        paces.first()?;
    }
    paces.into_iter().min_by_key(Pace::width)
}

/// The index if each rounding leans one way, and a choice between two roundings goes that way too.
fn leaning(f: &Formula<'_>, index: NodeId, sign: f64) -> NodeId {
    let moves = |id: NodeId| !f.loops_of(&[id]).is_empty();
    let rounding = |id: NodeId| match f.node(id).source {
        Source::Apply(Apply::Plain(op @ (Plain::Floor | Plain::Ceil | Plain::FPToSI)), _) if moves(id) => Some(op),
        _ => None,
    };
    let index = f.rewrite(index, |_, id| match (f.node(id).source, f.operands(id)) {
        (Source::Apply(Apply::Plain(Plain::Select), _), own) if moves(own[0]) => {
            let wanted = if sign < 0.0 { Plain::Floor } else { Plain::Ceil };
            let is_either =
                own[1..].iter().all(|&arm| rounding(arm).is_some() && f.operands(arm) == f.operands(own[1]));
            own[1..].iter().copied().find(|&arm| is_either && rounding(arm) == Some(wanted)).unwrap_or(id)
        }
        _ => id,
    });
    f.rewrite(index, |_, id| {
        let Some(op) = rounding(id) else { return id };
        let exact = f.operands(id)[0];
        if f.cone(&[exact], |_| false).into_iter().any(|own| rounding(own).is_some()) {
            return id;
        }
        let lean = f.constant(from_float(f.element(exact), sign * ROUNDING));
        f.typed(f.element(id), Apply::Plain(op), &[f.apply(Plain::AddF, exact, lean)])
    })
}

/// A dimension that is resized later, so that a pass takes the whole of it.
struct Row<'a> {
    at: usize,
    whole: usize,
    indices: &'a [NodeId],
}

/// The resizing of one dimension.
struct Pass<'a, 'c> {
    f: &'a Formula<'c>,
    along: usize,
    pace: Pace,
    periods: Size<'c>,
    /// Into the padded tensor.
    indices: Vec<NodeId>,
    rows: Vec<Row<'a>>,
}

impl<'c> Pass<'_, 'c> {
    /// The term, with a new tensor for each of its largest parts that stay in one row. An interpolation has only one.
    fn apply(&self, term: NodeId) -> Result<NodeId> {
        let f = self.f;
        let (mut tensors, mut pairs) = (HashMap::new(), Vec::new());
        for (id, (part, rows)) in f.frontier(term, |id| self.in_one_row(id)) {
            let is_row = |at: usize| self.rows.iter().position(|row| row.whole == at);
            let mut loops = f.loops_of(&[part]);
            loops.sort_by_key(|&at| is_row(at).map_or(at, |row| self.rows[row].at));
            let tensor = tensors.get(&part).copied().map_or_else(|| self.resized(part, &loops), Ok)?;
            tensors.insert(part, tensor);
            let indices = loops.iter().map(|&at| is_row(at).map_or(f.index(at), |row| rows[row]));
            pairs.push((id, f.read(tensor, &Vec::from_iter(indices))));
        }
        Ok(f.substitute(term, &pairs))
    }

    fn resized_dim(&self, read: &Read<'c>) -> Option<usize> {
        read.indices.iter().position(|index| self.indices.contains(index))
    }

    /// A term that reads at this pass's indices, for any row, and the row that it means.
    fn in_one_row(&self, term: NodeId) -> Option<(NodeId, Vec<NodeId>)> {
        let (f, reads) = (self.f, self.f.reads_of(&[term]));
        let (_, read) = reads.iter().find(|(_, read)| self.resized_dim(read).is_some())?;
        let own = |row: &Row| read.indices.iter().copied().find(|index| row.indices.contains(index));
        let rows = self.rows.iter().map(own).collect::<Option<Vec<_>>>()?;
        let wholes = self.rows.iter().map(|row| f.index(row.whole));
        let part = f.substitute(term, &Vec::from_iter(rows.iter().copied().zip(wholes)));
        let is_free = self.rows.iter().all(|row| !f.needs(part, f.index(row.at)));
        let is_own = |(_, read): &(NodeId, Read<'c>)| {
            self.resized_dim(read).is_some() || (read.indices.is_empty() && !read.is_running())
        };
        (is_free && reads.iter().all(is_own)).then_some((part, rows))
    }

    fn resized(&self, term: NodeId, loops: &[usize]) -> Result<Value<'c>> {
        let (f, site, width) = (self.f, self.f.site, self.pace.width());
        let [turn, phase] = [self.periods, Size::Fixed(self.pace.period)].map(|size| f.add_loop(size));
        let position = f.apply(Plain::AddI, f.apply_by(Plain::MulI, f.index(turn), self.pace.period), f.index(phase));
        let start = f.apply_by(Plain::MulI, f.index(turn), self.pace.step);
        let once = |own: NodeId| {
            let (own, loops) = (f.substitute(own, &[(f.index(self.along), position)]), [phase, turn]);
            match f.table(own, &loops) {
                Some(table) => f.stored(&table, &loops, Element::I32),
                // Otherwise IREE would have each row compute the weights again.
                None => Ok(f.read(site.barrier(f.map(&loops, own)?)?, &f.indices(&loops))),
            }
        };

        let mut pairs = Vec::new();
        let is_table = |id: NodeId| {
            f.loops_of(&[id]) == [self.along] && f.reads_of(&[id]).iter().all(|(_, read)| read.indices.is_empty())
        };
        for id in f.cone(&[term], |id| is_table(id) || f.as_read(id).is_some()) {
            let Some((dim, read)) = f.as_read(id).and_then(|read| Some((self.resized_dim(&read)?, read))) else {
                pairs.extend(is_table(id).then(|| once(id).map(|own| (id, own))).transpose()?);
                continue;
            };
            let element = |offset: i64| {
                let mut indices = read.indices.clone();
                indices[dim] = f.apply_by(Plain::AddI, start, offset);
                f.read_part(read.source, &indices)
            };
            // Beyond the sizes that were tried, floats may misplace an index by more than the window allows.
            let offset = f.cast(f.apply(Plain::SubI, read.indices[dim], start), Element::I32);
            let offset = once(f.apply_by(Plain::MinSI, offset, width - 1))?;
            pairs.push((id, f.choose(offset, &Vec::from_iter((0..width).map(element)))));
        }

        let groups =
            Vec::from_iter(loops.iter().map(|&at| if at == self.along { vec![turn, phase] } else { vec![at] }));
        let periods = f.map(&groups.concat(), f.substitute(term, &pairs))?;
        let joined = site.collapse(periods, &Vec::from_iter(groups.iter().map(|group| f.extents(group))))?;
        let spans = Vec::from_iter(f.extents(loops).into_iter().map(|size| Span::new(0, size)));
        if self.pace.is_even { Ok(joined) } else { site.slice(joined, &spans) }
    }
}
