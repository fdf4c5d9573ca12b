//! Generics that read where no DMA can follow, or that need the index of a dynamic or very long loop.
//!
//! Writing their formulas back is all that it takes. A lookup by the caller's data stays on the CPU instead, where it
//! runs before the chain and cuts nothing.

use aie_ir::Element;
use aie_ir::body::{IntPredicate, NodeId};
use aie_tile::graph::MAX_INDEX_EXTENT;

use super::front::run_first;
use super::given::{checked, given_position};
use super::sources::{MOVES, is_early, is_fixed, is_given};
use super::{Budget, or_leave};
use crate::error::Result;
use crate::ir::body::read_generic;
use crate::mlir::{Attr, DYNAMIC, Op, Value};
use crate::passes::prepare::formula::site::{Site, Size, Span};
use crate::passes::prepare::formula::{Formula, Read, Statement, is_map, is_plain};
use crate::passes::prepare::scalars::has_extract;

pub fn rewrite<'c>(op: Op<'c>, budget: Budget) -> Result<Option<()>> {
    let formula = Formula::before(op);
    let mut statements = or_leave!(match op.name() {
        "iree_linalg_ext.gather" => of_gather(&formula, op).map(|statement| vec![statement]),
        "iree_linalg_ext.map_load" => of_map_load(&formula, op).map(|statement| vec![statement]),
        "tensor.generate" => of_generate(&formula, op)?.map(|statement| vec![statement]),
        "linalg.generic" if may_need_it(op) => formula.statements(op),
        _ => None,
    });
    for statement in &mut statements {
        statement.term = with_known_indices(&formula, statement.term);
    }
    let is_used = |at: &usize| !op.results()[*at].users().is_empty();
    let used: Vec<usize> = (0..statements.len()).filter(is_used).collect();
    let terms: Vec<NodeId> = used.iter().map(|&at| statements[at].term).collect();
    let stands_alone = |&at: &usize| formula.stands_alone(&statements[at]);
    let counts = terms.iter().any(|&term| !formula.counted_loops(term).is_empty());
    let is_fine = op.name() == "linalg.generic" && !counts && !has_extract(op) && formula.only_walks(&terms);
    if is_fine || (budget.has_cpu && is_fixed(op)) || !used.iter().all(stands_alone) {
        return Ok(None);
    }

    if let [statement] = &statements[..]
        && let Some(term) = sliced(&formula, statement.term)?
    {
        return Site(op).replace(&[Some(formula.write(&Statement { term, ..statement.clone() })?)]).map(Some);
    }

    let reads = formula.reads_of(&terms);
    let by_data = reads.iter().any(|(_, read)| !formula.reads_of(&read.indices).is_empty() && !formula.is_walk(read));
    let is_affordable = |&at: &usize| {
        let statement = formula.split_statement(&statements[at]);
        let points = formula.points(&formula.loops_of(&[statement.place, statement.term]));
        let length = formula.search_length(statement.term);
        if by_data { budget.favours(points, length) } else { budget.allows(points, length) }
    };
    // A table that the NPU computes would make the lookup wait for it.
    let is_ready = |(id, read): &(NodeId, Read<'c>)| {
        let table = formula.origins(*id).last().and_then(|origin| formula.as_read(origin)).map(|origin| origin.source);
        let is_ready = table.is_some_and(|table| is_given(table) || is_fixed(table.owner()));
        formula.is_walk(read) || (is_ready && !is_strided(read.source))
    };
    // ONNX's importer samples at float coordinates outside the picture too, where a search is safe and the CPU is not.
    let samples = reads.iter().flat_map(|(_, read)| &read.indices).any(|&index| formula.needs_floats(index));
    let is_lookup = by_data && !samples && is_early(op) && reads.iter().all(is_ready);
    if (budget.has_cpu && is_lookup) || !used.iter().all(is_affordable) {
        return if is_early(op) { keep_early(op) } else { Ok(None) };
    }
    let write = |at: usize| {
        let Statement { place, term, over } = statements[at].clone();
        let term = formula.inlined(term, |producer| producer.name() == "tensor.pad");
        used.contains(&at).then(|| formula.write(&Statement { place, term, over })).transpose()
    };
    Site(op).replace(&(0..statements.len()).map(write).collect::<Result<Vec<_>>>()?).map(Some)
}

/// The term with each index that constants give in even steps, as exporters index a mask, spelled in its loops.
fn with_known_indices(formula: &Formula<'_>, term: NodeId) -> NodeId {
    let gathers = formula.reads_of(&[term]).into_iter().filter(|(_, read)| !formula.is_walk(read));
    let pairs = gathers.filter_map(|(id, read)| {
        let indices = read.indices.iter().map(|&index| formula.inlined(index, is_fixed)).collect();
        let read = Read { indices, ..read };
        formula.is_walk(&read).then(|| (id, formula.without_idle_loops(formula.add_read(read))))
    });
    formula.substitute(term, &Vec::from_iter(pairs))
}

/// A lookup at one position that the caller gives, such as a token's embedding, as a slice that the host places.
fn sliced(formula: &Formula<'_>, term: NodeId) -> Result<Option<NodeId>> {
    let mut read = or_leave!(formula.as_read(term).filter(|read| !formula.is_walk(read)));
    let (mut spans, zero) = (Span::all_of(read.source), formula.integer(Element::I64, 0));
    let walks = formula.walks(&read);
    let dims: Vec<usize> = (0..walks.len()).filter(|&dim| walks[dim].is_none()).collect();
    let position = |&dim: &usize| {
        let loops = formula.loops_of(&[read.indices[dim]]);
        or_leave!((formula.points(&loops) == Some(1)).then_some(()));
        let zeros = Vec::from_iter(formula.indices(&loops).into_iter().map(|index| (index, zero)));
        given_position(formula, formula.substitute(read.indices[dim], &zeros))
    };
    let positions = or_leave!(dims.iter().map(position).collect::<Result<Option<Vec<_>>>>()?);
    for (&dim, position) in dims.iter().zip(positions) {
        let offset = checked(formula.site, position, Size::Fixed(1), spans[dim].size)?;
        (spans[dim], read.indices[dim]) = (Span { offset, ..Span::new(0, Size::Fixed(1)) }, zero);
    }
    Ok(Some(formula.add_read(Read { source: formula.site.slice(read.source, &spans)?, ..read })))
}

/// llvm-cpu cannot compile a lookup in such a slice.
fn is_strided(tensor: Value) -> bool {
    let steps = tensor.owner().attr("static_strides").and_then(Attr::integers);
    steps.is_some_and(|steps| steps.iter().any(|&step| step != 1))
}

fn is_static(op: Op) -> bool {
    op.operands().iter().all(|operand| !operand.r#type().shape().unwrap_or_default().contains(&DYNAMIC))
}

/// The statement of a generic with one result, and its reads that no DMA can follow.
pub fn crooked_map<'c>(f: &Formula<'c>, op: Op<'c>) -> Option<(Statement, Vec<(NodeId, Read<'c>)>)> {
    (op.name() == "linalg.generic" && may_need_it(op)).then_some(())?;
    let [statement] = <[Statement; 1]>::try_from(f.statements(op)?).ok()?;
    let mut reads = f.reads_of(&[statement.term]);
    reads.retain(|(_, read)| !f.is_walk(read));
    Some((statement, reads))
}

/// A quick test, which spares most generics a formula.
fn may_need_it(op: Op) -> bool {
    let goes_backwards = |generic: aie_ir::Generic<Value>| {
        generic.operands().flat_map(|operand| &operand.subscripts).flat_map(|own| &own.coefficients).any(|&by| by < 0)
    };
    let is_long = |own: &Value| own.r#type().shape().unwrap_or_default().iter().any(|&size| size > MAX_INDEX_EXTENT);
    let counts = (!is_static(op) || op.operands().iter().any(is_long)) && !op.children_named("linalg.index").is_empty();
    counts || has_extract(op) || read_generic(op).map_or(true, goes_backwards)
}

fn of_gather<'c>(formula: &Formula<'c>, op: Op<'c>) -> Option<Statement> {
    let [source, indices, ref mask @ .., output] = op.operands()[..] else { return None };
    op.operands().into_iter().all(is_plain).then_some(())?;
    let loops = formula.loops_over(output);
    let places = super::scatter::places(formula, op, indices, source, &loops)?;
    let is_taken = super::scatter::takes_part(formula, mask, &loops);
    let term =
        formula.select(is_taken, formula.read_part(source, &places), formula.read(output, &formula.indices(&loops)));
    Some(Statement { place: formula.running(output, &loops), term, over: Vec::new() })
}

fn of_map_load<'c>(formula: &Formula<'c>, op: Op<'c>) -> Option<Statement> {
    let &[source, output] = &op.operands()[..] else { return None };
    let loops = formula.loops_over(Some(output).filter(|&output| is_plain(source) && is_plain(output))?);
    let mut places = formula.yielded(op, &formula.indices(&loops), &[])?;
    let padding = places.pop()?;
    let is_inside =
        |(&place, size): (&NodeId, Size<'c>)| Some(formula.compare(IntPredicate::Ult, place, formula.size(size)?));
    let is_inside = formula.all(places.iter().zip(Size::all_of(source)).map(is_inside).collect::<Option<Vec<_>>>()?);
    let term = formula.select(is_inside, formula.read_part(source, &places), padding);
    Some(Statement { place: formula.running(output, &loops), term, over: Vec::new() })
}

fn of_generate<'c>(formula: &Formula<'c>, op: Op<'c>) -> Result<Option<Statement>> {
    let result = or_leave!(op.result().ok().filter(|&result| is_plain(result)));
    let mut dynamic = op.operands().into_iter().map(Size::Computed);
    let sizes =
        Size::all_of(result).into_iter().filter_map(|size| size.fixed().map(Size::Fixed).or_else(|| dynamic.next()));
    let loops: Vec<usize> = sizes.map(|size| formula.add_loop(size)).collect();
    let term = or_leave!(formula.yielded(op, &formula.indices(&loops), &[]))[0];
    let place = formula.running(formula.site.empty(&formula.extents(&loops), formula.element(term))?, &loops);
    Ok(Some(Statement { place, term, over: Vec::new() }))
}

/// Keeps IREE from fusing a lookup with ops that belong on the NPU or that wait for it.
fn keep_early(lookup: Op) -> Result<Option<()>> {
    let mut value = lookup.result()?;
    while let [user] = value.users()[..]
        && (is_map(user) || MOVES.contains(&user.name()))
        && user.results().len() == 1
        && is_early(user)
    {
        value = user.result()?;
    }
    let is_work =
        |user: &Op| user.indexing_maps().is_some() || user.name() == "linalg.softmax" || MOVES.contains(&user.name());
    let users: Vec<Op> = value.users().into_iter().filter(is_work).collect();
    // The chain moves a CPU dispatch to its front only if it can tell that their bytes differ, which takes static sizes.
    let is_dynamic = !is_static(value.owner()) || value.r#type().shape().is_some_and(|sizes| sizes.contains(&DYNAMIC));
    let alone = if is_dynamic && !users.is_empty() { run_first(value)? } else { None };
    for user in users {
        user.replace_operand(value, alone.map_or_else(|| Site(user).barrier(value), Ok)?);
    }
    Ok(Some(()))
}
