//! Slices that are read or written at a position that a tensor holds.
//!
//! IREE would fetch that position inside the dispatch, where no DMA can use it. If the caller gives it, the host reads
//! and checks it before the chain. If the NPU computes it, the slice becomes a gather or a scatter.

use super::given::{checked, fetches, given_position, leads_to_position, worked_out};
use super::scatter;
use super::sources::is_given;
use super::updates::Scatter;
use super::{Budget, or_leave};
use crate::error::Result;
use crate::ir::text::list;
use crate::mlir::{Op, Value};
use crate::passes::prepare::formula::site::{Site, Size, Span};
use crate::passes::prepare::formula::{Formula, is_plain};

const SIZED: [&str; 5] =
    ["tensor.extract_slice", "tensor.insert_slice", "tensor.empty", "tensor.pad", "tensor.expand_shape"];

pub fn rewrite(op: Op, budget: Budget) -> Result<Option<()>> {
    or_leave!((SIZED.contains(&op.name()) && !fetches(&op.operands()).is_empty()).then_some(()));
    let is_box = |span: &Span| span.size.fixed().is_some() && span.step == Size::Fixed(1);
    let is_moved = |span: &Span| matches!(span.offset, Size::Computed(offset) if !fetches(&[offset]).is_empty());
    let only_moves = |spans: &Vec<Span>| spans.iter().all(|span| is_box(span) || !is_fetched(span));
    let spans = Span::read(op).filter(|spans| only_moves(spans) && spans.iter().any(is_moved));
    if let Some(spans) = spans.filter(|_| op.operands().into_iter().all(is_plain))
        && let Some(done) = move_slice(op, spans, budget)?
    {
        return Ok(Some(done));
    }
    // The host must know a size in any case.
    for fetch in fetches(&op.operands()) {
        fetch.result()?.replace_uses(worked_out(fetch)?.map_or_else(|| loaded(fetch), Ok)?);
    }
    Ok(Some(()))
}

/// Has the host alone work out a condition that sizes and the caller's tensors give. Exporters put sizes in tensors.
pub fn assert_on_host(assertion: Op) -> Result<Option<()>> {
    let (formula, condition) = (Formula::before(assertion), assertion.operand(0)?);
    let term = or_leave!(formula.scalar(condition).filter(|_| !fetches(&[condition]).is_empty()));
    assertion.set_operand(0, or_leave!(formula.on_host(formula.inlined(term, leads_to_position), is_given)?));
    Ok(Some(()))
}

fn is_fetched(span: &Span) -> bool {
    let values = [span.offset, span.size, span.step].into_iter().filter_map(|size| match size {
        Size::Computed(value) => Some(value),
        _ => None,
    });
    !fetches(&Vec::from_iter(values)).is_empty()
}

fn loaded(fetch: Op) -> Result<Value> {
    let (operands, of) = (fetch.operands(), fetch.result()?.r#type());
    Site(fetch).op(of, |names| {
        let indices = format!("[{}]", list(operands[1..].iter().map(|&index| names.of(index)))).replace("[]", "");
        format!("flow.tensor.load {}{indices} : {}", names.of(operands[0]), names.shaped(operands[0]))
    })
}

fn move_slice<'c>(op: Op<'c>, mut spans: Vec<Span<'c>>, budget: Budget) -> Result<Option<()>> {
    let (formula, writes) = (Formula::before(op), op.name() == "tensor.insert_slice");
    let (part, whole) = if writes { (op.operand(0)?, op.operand(1)?) } else { (op.result()?, op.operand(0)?) };
    let moved: Vec<usize> = (0..spans.len()).filter(|&dim| is_fetched(&spans[dim])).collect();
    let position = |&dim: &usize| given_position(&formula, or_leave!(formula.size(spans[dim].offset)));
    if let Some(positions) = moved.iter().map(position).collect::<Result<Option<Vec<_>>>>()? {
        for (&dim, position) in moved.iter().zip(positions) {
            let checked = checked(formula.site, position, spans[dim].size, Size::all_of(whole)[dim])?;
            if let (Size::Computed(old), Size::Computed(new)) =
                (std::mem::replace(&mut spans[dim].offset, checked), checked)
            {
                op.replace_operand(old, new);
            }
        }
        return Ok(Some(()));
    }

    let sizes = or_leave!(formula.kept_sizes(&spans, part));
    let loops: Vec<usize> = sizes.into_iter().map(|size| formula.add_loop(size)).collect();
    let result = if writes {
        // The scatter takes the other dimensions whole.
        let mut around = spans.clone();
        for (dim, span) in spans.iter_mut().enumerate() {
            match moved.contains(&dim) {
                true => around[dim] = Span::all_of(whole)[dim],
                false => *span = Span::new(0, span.size),
            }
        }
        let places = or_leave!(formula.within(&spans, part, &formula.indices(&loops)));
        let whole_loops = Vec::from_iter(loops.iter().copied().filter(|&at| places.contains(&formula.index(at))));
        let (value, mask) = (formula.read(part, &formula.indices(&loops)), formula.all([]));
        let scatter = Scatter {
            whole: formula.site.slice(whole, &around)?,
            loops,
            whole_loops,
            places,
            value,
            mask,
            combine: None,
        };
        let result = or_leave!(scatter::write(&formula, scatter, budget)?);
        if around == Span::all_of(whole) { result } else { formula.site.insert(result, whole, &around)? }
    } else {
        let element = formula.read_part(whole, &or_leave!(formula.within(&spans, part, &formula.indices(&loops))));
        or_leave!(budget.allows(formula.points(&loops), formula.search_length(element)).then_some(()));
        formula.map(&loops, element)?
    };
    formula.site.replace(&[Some(result)]).map(Some)
}
