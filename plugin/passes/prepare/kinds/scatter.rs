//! Scatters, such as the write of a token's keys into a cache.
//!
//! Exporters spell out every coordinate of every element, though most just count through a dimension. What is left is
//! a position. If the caller gives it, the host checks it and the update is written in place. Otherwise each element of
//! the result looks for its update, so that a position out of range writes nothing.

use aie_ir::Element;
use aie_ir::body::{IntPredicate, NodeId, Op as Apply, Plain, Source};
use aie_tile::graph::identity;

use super::digits::unflattened;
use super::given::{checked, given_position, leads_to_position, size_on_host};
use super::updates::Scatter;
use super::{Budget, NOMINAL_POINTS, joins, or_leave};
use crate::error::Result;
use crate::mlir::{Attr, Op, Value};
use crate::passes::prepare::formula::site::{Size, Span};
use crate::passes::prepare::formula::{Formula, Read, Role, is_plain};

pub fn rewrite(op: Op, budget: Budget) -> Result<Option<()>> {
    if op.name() == "iree_linalg_ext.scatter" {
        Size::all_of(op.operand(0)?).into_iter().try_for_each(size_on_host)?;
    }
    let formula = Formula::before(op);
    let mut scatter = or_leave!(match op.name() {
        "iree_linalg_ext.scatter" => of_scatter(&formula, op),
        "iree_linalg_ext.map_store" => of_map_store(&formula, op),
        "tensor.insert" => of_insert(&formula, op),
        _ => None,
    });

    let joined = joins::part(&formula, &mut scatter)?;

    // Exporters transpose the scattered dimension to the front, and back afterwards.
    let transpose = scatter.whole.defining_op().filter(|op| op.name() == "linalg.transpose");
    let order = transpose.and_then(|op| op.attr("permutation")).and_then(Attr::integers);
    if let Some((transpose, order)) = transpose.zip(order.as_ref()) {
        let places = scatter.places.clone();
        order.iter().zip(places).for_each(|(&dim, place)| scatter.places[dim as usize] = place);
        scatter.whole = transpose.operand(0)?;
    }
    let mut result = or_leave!(write_leading(&formula, scatter, budget)?);
    if let Some((transpose, order)) = transpose.zip(order) {
        let (source, start) = (result, transpose.operand(1)?);
        result = formula.site.op(start.r#type(), |names| {
            format!(
                "linalg.transpose ins({}) outs({}) permutation = {order:?}",
                names.typed(source),
                names.typed(start)
            )
        })?;
    }
    let result = joined.map_or(Ok(result), |groups| formula.site.collapse(result, &groups))?;
    formula.site.replace(&[Some(result)]).map(Some)
}

fn of_map_store<'c>(formula: &Formula<'c>, op: Op<'c>) -> Option<Scatter<'c>> {
    let &[updates, whole] = &op.operands()[..] else { return None };
    let loops = formula.loops_over(Some(updates).filter(|&updates| is_plain(updates) && is_plain(whole))?);
    let mut places = formula.yielded(op, &formula.indices(&loops), &[])?;
    let (value, mask) = (formula.read(updates, &formula.indices(&loops)), places.pop()?);
    Some(Scatter { whole, loops, whole_loops: Vec::new(), places, value, mask, combine: None })
}

fn of_insert<'c>(formula: &Formula<'c>, op: Op<'c>) -> Option<Scatter<'c>> {
    let [value, whole, ref places @ ..] = op.operands()[..] else { return None };
    let places = places.iter().map(|&place| formula.scalar(place)).collect::<Option<_>>()?;
    let (value, mask) = (formula.scalar(value).filter(|_| is_plain(whole))?, formula.all([]));
    Some(Scatter { whole, loops: Vec::new(), whole_loops: Vec::new(), places, value, mask, combine: None })
}

fn of_scatter<'c>(formula: &Formula<'c>, op: Op<'c>) -> Option<Scatter<'c>> {
    let operands = Some(op.operands()).filter(|operands| operands.iter().copied().all(is_plain))?;
    let [updates, indices, ref mask @ .., whole] = operands[..] else { return None };
    let loops = formula.loops_over(updates);
    let (value, places) =
        (formula.read(updates, &formula.indices(&loops)), places(formula, op, indices, whole, &loops)?);
    let (mask, old) = (takes_part(formula, mask, &loops), formula.running(whole, &[]));
    let new = formula.yielded(op, &[value, old], &[])?[0];
    let is_fresh = |id: NodeId| !formula.needs(id, old);
    let (value, combine) = match formula.node(new).source {
        _ if is_fresh(new) => (new, None),
        Source::Apply(Apply::Plain(op), operands) if operands.contains(&old) => {
            (operands.into_iter().find(|&id| is_fresh(id))?, Some(identity(op, formula.element(new)).map(|_| op)?))
        }
        _ => return None,
    };
    let depth = op.attr("dimension_map")?.integers()?.len();
    let whole_loops = formula.loops_of(&places[depth..]);
    let is_unmasked = formula.loops_of(&[mask]).is_empty();
    let digits = unflattened(formula, &loops, &places, value).filter(|_| whole_loops.is_empty() && is_unmasked);
    let (loops, places, value) = digits.unwrap_or((loops, places, value));
    Some(Scatter { whole, loops, whole_loops, places, value, mask, combine })
}

/// Whether the mask of a scatter or a gather, if it has one, admits the element at `loops`.
pub fn takes_part<'c>(formula: &Formula<'c>, mask: &[Value<'c>], loops: &[usize]) -> NodeId {
    formula.all(mask.iter().map(|&mask| {
        let element = formula.read(mask, &formula.indices(&loops[..Size::all_of(mask).len()]));
        formula.compare(IntPredicate::Ne, element, formula.integer(formula.element(element), 0))
    }))
}

/// Where in `whole` a scatter or a gather puts or finds the element at `loops`.
pub fn places<'c>(
    formula: &Formula<'c>,
    op: Op<'c>,
    indices: Value<'c>,
    whole: Value<'c>,
    loops: &[usize],
) -> Option<Vec<NodeId>> {
    let (dims, rank) = (op.attr("dimension_map")?.integers()?, Size::all_of(whole).len());
    let (batch, slice) = loops.split_at_checked(loops.len().checked_sub(rank.checked_sub(dims.len())?)?)?;
    let mut places = [vec![NodeId(0); dims.len()], formula.indices(slice)].concat();
    for (column, &dim) in dims.iter().enumerate() {
        let mut at = formula.indices(batch);
        at.extend((Size::all_of(indices).len() > batch.len()).then(|| formula.integer(Element::I64, column as i64)));
        *places[..dims.len()].get_mut(dim as usize)? = formula.cast(formula.read(indices, &at), Element::I64);
    }
    Some(places)
}

/// The loop and the step of a place that moves evenly from wherever it starts.
fn pace(formula: &Formula<'_>, place: NodeId) -> Option<(usize, i64)> {
    let Some(parts) = formula.operands_of(Plain::AddI, place) else {
        let steps = formula.linear(place)?.steps;
        return steps.first_key_value().filter(|own| steps.len() == 1 && *own.1 > 0).map(|(&at, &step)| (at, step));
    };
    let moving = Vec::from_iter(parts.into_iter().filter(|&part| !formula.loops_of(&[part]).is_empty()));
    if let [part] = moving[..] { pace(formula, part) } else { None }
}

/// Writes only that range of each dimension that a dynamic loop steps through, such as a batch or a prompt.
fn write_leading<'c>(formula: &Formula<'c>, mut scatter: Scatter<'c>, budget: Budget) -> Result<Option<Value<'c>>> {
    let (whole, mut spans) = (scatter.whole, Span::all_of(scatter.whole));
    let is_always = formula.known(scatter.mask).is_some_and(|mask| mask != 0);
    for (span, place) in spans.iter_mut().zip(&mut scatter.places).filter(|_| is_always) {
        let is_new =
            |&(at, _): &(usize, i64)| formula.extent(at).fixed().is_none() && !scatter.whole_loops.contains(&at);
        let Some((at, step)) = pace(formula, *place).filter(is_new) else { continue };
        let first = formula.substitute(*place, &[(formula.index(at), formula.integer(Element::I64, 0))]);
        let first =
            formula.known(first).map_or_else(|| given_position(formula, first), |own| Ok(Some(Size::Fixed(own))))?;
        let (site, Some(first)) = (formula.site, first) else { continue };
        let (size, step) = (formula.extent(at), Size::Fixed(step));
        let reach = site.size("subi", site.size("maxui", site.product([size, step])?, step)?, step)?;
        let offset =
            checked(site, first, site.size("addi", reach, site.size("minui", size, Size::Fixed(1))?)?, span.size)?;
        *span = Span { offset: if first.fixed().is_some() { first } else { offset }, size, step };
        *place = formula.index(at);
        scatter.whole_loops.push(at);
    }
    scatter.whole = formula.site.slice(whole, &spans)?;
    let (is_all, part) = (scatter.whole == whole, or_leave!(write(formula, scatter, budget)?));
    if is_all { Ok(Some(part)) } else { formula.site.insert(part, whole, &spans).map(Some) }
}

pub fn write<'c>(formula: &Formula<'c>, scatter: Scatter<'c>, budget: Budget) -> Result<Option<Value<'c>>> {
    let Scatter { whole, loops, whole_loops, places, value, mask, combine } = scatter;
    let places: Vec<NodeId> = places.into_iter().map(|place| formula.inlined(place, leads_to_position)).collect();
    let rank = places.len();
    let roots = formula.split_loops(&[places, vec![value, mask], formula.indices(&loops)].concat(), rank);
    let (places, mask, loops) = (&roots[..rank], roots[rank + 1], formula.loops_of(&roots[rank + 2..]));
    let value =
        formula.origins(roots[rank]).filter(|&origin| formula.only_walks(&[origin])).last().unwrap_or(roots[rank]);

    // A loop that counts through a whole dimension serves the result too.
    let (mut result_loops, mut sought) = (Vec::new(), Vec::new());
    for (dim, (&place, size)) in places.iter().zip(Size::all_of(whole)).enumerate() {
        let is_trailing =
            |at: usize| whole_loops.contains(&at) && size.fixed().and(formula.extent(at).fixed()).is_none();
        let own = formula.linear(place).and_then(|linear| linear.as_loop());
        let own = own.filter(|&at| (formula.extent(at) == size || is_trailing(at)) && !result_loops.contains(&at));
        result_loops.push(own.unwrap_or_else(|| formula.add_loop(size)));
        sought.extend((own.is_none() && (size != Size::Fixed(1) || formula.known(place) != Some(0))).then_some(dim));
    }
    let (units, over): (Vec<usize>, Vec<usize>) =
        loops.iter().filter(|at| !result_loops.contains(at)).partition(|&&at| formula.extent(at) == Size::Fixed(1));
    let zeros: Vec<_> = units.iter().map(|&at| (formula.index(at), formula.integer(Element::I64, 0))).collect();
    let tidy = |term: NodeId| formula.without_idle_loops(formula.substitute(term, &zeros));
    let (value, mask) = (tidy(value), tidy(mask));
    let old = formula.read(whole, &formula.indices(&result_loops));

    let places: Vec<NodeId> = places.iter().map(|&place| tidy(place)).collect();
    if formula.known(mask).is_some_and(|mask| mask != 0)
        && let Some((spans, loops)) = as_box(formula, whole, &places, &result_loops, &sought, &over)?
    {
        let old = || formula.site.slice(whole, &spans).map(|old| formula.read(old, &formula.indices(&loops)));
        let new = combine.map_or(Ok(value), |op| old().map(|old| formula.apply(op, old, value)))?;
        return formula.site.insert(formula.map(&loops, new)?, whole, &spans).map(Some);
    }

    // A dynamic number of updates is taken to overwrite each place once, but any number may add to one.
    let each_once = || formula.points(&Vec::from_iter(sought.iter().map(|&dim| result_loops[dim])));
    let guess = || combine.map_or_else(each_once, |_| Some(NOMINAL_POINTS)).filter(|_| budget.has_cpu);
    or_leave!(budget.allows(formula.points(&result_loops), formula.points(&over).or_else(guess)).then_some(()));
    for &dim in sought.iter().filter(|_| formula.known(mask).is_some_and(|mask| mask != 0)) {
        check_ends(formula, places[dim], Size::all_of(whole)[dim])?;
    }
    let is_here = |&dim: &usize| formula.compare(IntPredicate::Eq, places[dim], formula.index(result_loops[dim]));
    let is_here = formula.all(sought.iter().map(is_here).chain([mask]));
    let new = match combine {
        None if over.is_empty() => formula.select(is_here, value, old),
        Some(op) if over.is_empty() => formula.select(is_here, formula.apply(op, old, value), old),
        Some(op) => {
            let neutral = formula.constant(or_leave!(identity(op, formula.element(value))));
            formula.apply(op, old, formula.reduce(&result_loops, op, formula.select(is_here, value, neutral), &over)?)
        }
        // Of several updates for one place the last wins, as on the CPU.
        None => {
            let sizes = formula.extents(&over);
            let update = formula.cast(or_leave!(formula.linearize(&formula.indices(&over), &sizes)), Element::I32);
            let none = formula.integer(Element::I32, -1);
            let varying = formula.loops_of(&[is_here]);
            let kept: Vec<usize> = result_loops.iter().copied().filter(|at| varying.contains(at)).collect();
            let last = formula.reduce(&kept, Plain::MaxSI, formula.select(is_here, update, none), &over)?;
            let digits = or_leave!(formula.delinearize(formula.cast(last, Element::I64), &sizes));
            let value = formula.substitute(value, &Vec::from_iter(formula.indices(&over).into_iter().zip(digits)));
            formula.select(formula.compare(IntPredicate::Sgt, last, none), value, old)
        }
    };
    formula.map(&result_loops, new).map(Some)
}

/// Has the host check the first and the last of the positions that the caller gives, as a prompt's may pass a cache's end.
fn check_ends<'c>(formula: &Formula<'c>, place: NodeId, extent: Size<'c>) -> Result<Option<()>> {
    let loops = formula.loops_of(&[place]);
    let counts = or_leave!(loops.iter().map(|&at| formula.extent(at).fixed()).collect::<Option<Vec<i64>>>());
    or_leave!((!counts.contains(&0)).then_some(()));
    for is_last in [0, 1] {
        let ends = counts.iter().map(|count| formula.integer(Element::I64, is_last * (count - 1)));
        let end = formula.substitute(place, &Vec::from_iter(formula.indices(&loops).into_iter().zip(ends)));
        checked(formula.site, or_leave!(given_position(formula, end)?), Size::Fixed(1), extent)?;
    }
    Ok(Some(()))
}

/// The slice that the updates fill, and its loops, if the places are fixed ranges and positions that the caller gives.
fn as_box<'c>(
    formula: &Formula<'c>,
    whole: Value<'c>,
    places: &[NodeId],
    result_loops: &[usize],
    sought: &[usize],
    over: &[usize],
) -> Result<Option<(Vec<Span<'c>>, Vec<usize>)>> {
    let (mut spans, mut loops, mut positions) = (Span::all_of(whole), result_loops.to_vec(), Vec::new());
    let walks = formula.walks(&Read { source: whole, indices: places.to_vec(), role: Role::Part });
    for &dim in sought {
        // Nothing checks a fixed range against a dynamic size.
        let walk = walks[dim].as_ref().filter(|walk| walk.steps.len() < 2 && spans[dim].size.fixed().is_some());
        let (at, step) =
            walk.and_then(|walk| walk.steps.clone().pop_first()).unwrap_or((formula.add_loop(Size::Fixed(1)), 1));
        or_leave!((!loops.contains(&at) && formula.extent(at).fixed().is_some()).then_some(()));
        positions.extend(walk.is_none().then_some(dim));
        spans[dim] =
            Span { step: Size::Fixed(step), ..Span::new(walk.map_or(0, |walk| walk.constant), formula.extent(at)) };
        loops[dim] = at;
    }
    or_leave!(over.iter().all(|at| loops.contains(at)).then_some(()));
    let given = positions.iter().map(|&dim| given_position(formula, places[dim]));
    for (&dim, position) in positions.iter().zip(or_leave!(given.collect::<Result<Option<Vec<_>>>>()?)) {
        spans[dim].offset = checked(formula.site, position, Size::Fixed(1), Size::all_of(whole)[dim])?;
    }
    Ok(Some((spans, loops)))
}
