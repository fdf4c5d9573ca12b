//! Fills, borders and small tensors whose values are known only at run time.
//!
//! IREE would have the host fetch such a value, which ends the chain, and then send it as a push constant, which no DMA
//! can bring to a core. As a map, the op reads the value where it lies.

use super::given::fetches;
use super::sources::MOVES;
use super::{Budget, or_leave};
use crate::error::Result;
use crate::mlir::{Op, Value};
use crate::passes::prepare::formula::site::{Size, Span};
use crate::passes::prepare::formula::{Formula, is_plain};

/// Each element is an operand.
const MAX_ELEMENTS: usize = 64;

pub fn rewrite(op: Op, _: Budget) -> Result<Option<()>> {
    as_map(op, false)
}

/// The same for sizes that the host has, once it is clear that only dispatches read them.
pub fn spell_elements(op: Op) -> Result<()> {
    if op.name() == "tensor.from_elements" && only_feeds_dispatches(op) { as_map(op, true).map(drop) } else { Ok(()) }
}

fn only_feeds_dispatches(op: Op) -> bool {
    let passes_it_on = |user: Op| MOVES.contains(&user.name()) && user.name() != "tensor.reshape";
    let mut users = op.results().into_iter().flat_map(Value::users);
    users.all(|user| user.indexing_maps().is_some() || passes_it_on(user) && only_feeds_dispatches(user))
}

fn as_map<'c>(op: Op<'c>, is_operand: bool) -> Result<Option<()>> {
    let scalars = match op.name() {
        "linalg.fill" | "tensor.splat" => vec![op.operand(0)?],
        "tensor.pad" => or_leave!(op.body()?.terminator()).operands(),
        "tensor.from_elements" if op.operands().len() <= MAX_ELEMENTS => op.operands(),
        _ => return Ok(None),
    };
    let (f, result) = (Formula::before(op), or_leave!(op.result().ok().filter(|&result| is_plain(result))));
    let is_outside = |value: &Value<'c>| !value.owner().ancestors().chain([value.owner()]).any(|around| around == op);
    let term = |value: &Value<'c>| {
        f.scalar(*value).filter(|_| is_outside(value) && value.r#type() == result.r#type().element_type())
    };
    let terms = or_leave!(scalars.iter().map(term).collect::<Option<Vec<_>>>());
    let reads = f.reads_of(&terms);
    // A border whose width is data may be negative, and then cuts.
    let may_cut = op.name() == "tensor.pad" && !fetches(&op.operands()).is_empty();
    let is_fetched = may_cut || reads.iter().any(|(_, read)| read.source.r#type().shape().is_some());
    // The shims fill a whole tensor with a scalar that the host has, unless IREE puts the fill into a dispatch.
    let is_start = op.name() == "linalg.fill" && result.users().iter().any(|user| user.region_count() > 0);
    // It would do so with a float that the host computes, too.
    let is_start = is_start || is_operand || op.name() == "tensor.from_elements" && f.element(terms[0]).is_float();
    let is_shape = result.users().iter().any(|user| user.name() == "tensor.reshape");
    or_leave!((!is_shape && (is_fetched || is_start && !reads.is_empty()) && f.only_walks(&terms)).then_some(()));

    let (mut sizes, mut inside) = (Size::all_of(result), Vec::new());
    let mut kept = Vec::new();
    match op.name() {
        "linalg.fill" => sizes = Size::all_of(op.operand(1)?),
        "tensor.pad" => {
            let [lows, highs] =
                [(1, "static_low"), (2, "static_high")].map(|(group, name)| Size::listed(op, group, name));
            let borders = or_leave!(lows).into_iter().zip(or_leave!(highs));
            for ((size, own), (low, high)) in sizes.iter_mut().zip(Size::all_of(op.operand(0)?)).zip(borders) {
                if size.fixed().is_none() {
                    *size = f.site.size("addi", f.site.size("addi", low, own)?, high)?;
                }
                let (mut at, mut skipped, mut length) = (low, Size::Fixed(0), own);
                if may_cut && low.fixed().and(high.fixed()).is_none() {
                    let start = f.site.size("maxsi", low, Size::Fixed(0))?;
                    at = f.site.size("minsi", start, *size)?;
                    skipped = f.site.size("minsi", f.site.size("subi", start, low)?, own)?;
                    length =
                        f.site.size("minsi", f.site.size("subi", own, skipped)?, f.site.size("subi", *size, at)?)?;
                }
                kept.push(Span { offset: skipped, ..Span::new(0, length) });
                inside.push(Span { offset: at, ..Span::new(0, length) });
            }
        }
        _ => or_leave!(sizes.iter().all(|size| size.fixed().is_some()).then_some(())),
    }
    let loops: Vec<usize> = sizes.iter().map(|&size| f.add_loop(size)).collect();
    let term = match terms[..] {
        [only] => only,
        _ => f.choose(or_leave!(f.linearize(&f.indices(&loops), &sizes)), &terms),
    };
    let mut filled = f.map(&loops, term)?;
    if op.name() == "tensor.pad" {
        filled = f.site.insert(f.site.slice(op.operand(0)?, &kept)?, filled, &inside)?;
    }
    f.site.replace(&[Some(filled)]).map(Some)
}

/// Makes a generic of a pooling that starts from such a map. IREE would take it for a sum, and add the start to it.
pub fn generalize_pooling(op: Op, _: Budget) -> Result<Option<()>> {
    let start =
        or_leave!(Some(op).filter(|op| op.name().starts_with("linalg.pooling_")).and_then(|op| op.operands().pop()));
    let formula = Formula::before(op);
    let statements =
        or_leave!(Some(op).filter(|_| start.owner().name() == "linalg.generic").and_then(|op| formula.statements(op)));
    formula.site.replace(&[Some(formula.write(&statements[0])?)]).map(Some)
}
