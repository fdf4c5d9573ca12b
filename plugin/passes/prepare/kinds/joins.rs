//! Parts the dimensions that ONNX's importer joins for a scatter, where a dynamic size keeps them from being split.
//!
//! It makes one dimension of all that the indices name, and one list of all the updates.

use aie_ir::Element;
use aie_ir::body::{NodeId, Plain};

use super::digits::plain_place;
use super::given::leads_to_position;
use super::or_leave;
use super::updates::Scatter;
use crate::error::Result;
use crate::ir::place::reassociation;
use crate::mlir::Value;
use crate::passes::prepare::formula::site::{Size, Span};
use crate::passes::prepare::formula::{Formula, Read};

/// Aims the scatter at the tensor before the join, and gives the groups in which its result is joined again.
pub fn part<'c>(f: &Formula<'c>, scatter: &mut Scatter<'c>) -> Result<Option<Vec<Vec<Size<'c>>>>> {
    let (whole, groups) = or_leave!(before_join(scatter.whole));
    let list = or_leave!(f.as_read(scatter.places[0]));
    let (numbers, _) = or_leave!(before_join(list.source).filter(|(_, groups)| groups.len() == 1));
    let reshape = numbers.defining_op().filter(|op| op.name() == "tensor.reshape");
    let numbers = reshape.map_or(Ok(numbers), |op| op.operand(0))?;
    let row = or_leave!(scatter.loops.iter().position(|&at| [f.index(at)] == list.indices[..]));
    let updates = or_leave!(f.as_read(scatter.value).filter(|own| own.indices == f.indices(&scatter.loops)));
    let is_alone = !f.loops_of(&[&scatter.places[1..], &[scatter.mask]].concat()).contains(&scatter.loops[row]);
    or_leave!((is_alone && groups[1..].iter().all(|group| group.len() == 1)).then_some(()));

    let digits = f.loops_over(numbers);
    let mut rest = f.inlined(f.read(numbers, &f.indices(&digits)), leads_to_position);
    let (mut places, mut bases) = (Vec::new(), Vec::new());
    for &size in groups[0][1..].iter().rev() {
        let (high, base, low) = or_leave!(last_digit(f, rest));
        or_leave!((size.fixed() == f.known(base)).then_some(()));
        bases.extend(size.fixed().is_none().then_some((base, size)));
        places.insert(0, low);
        rest = high;
    }
    let on_host = |&(base, size): &(NodeId, Size<'c>)| Ok(f.on_host(base, |_| false)?.map(|base| (base, size)));
    for (base, size) in or_leave!(bases.iter().map(on_host).collect::<Result<Option<Vec<_>>>>()?) {
        f.site.ops("index", |names| {
            format!(
                "%result = arith.index_cast {} to index
                 %is_same = arith.cmpi eq, %result, {} : index
                 cf.assert %is_same, \"a scatter counts its places by another size than its tensor has\"",
                names.typed(base),
                names.index(size)
            )
        })?;
    }

    let sizes = f.extents(&scatter.loops);
    let mut parted = Vec::from_iter(sizes.iter().map(|&size| vec![size]));
    parted[row] = f.extents(&digits);
    let listed = f.site.slice(updates.source, &Vec::from_iter(sizes.iter().map(|&size| Span::new(0, size))))?;
    scatter.loops.splice(row..=row, digits);
    let (source, indices) = (f.site.expand(listed, &parted)?, f.indices(&scatter.loops));
    scatter.value = f.add_read(Read { source, indices, ..updates });
    scatter.places.splice(..1, [rest].into_iter().chain(places).map(|place| plain_place(f, place)));
    scatter.whole = whole;
    Ok(Some(groups))
}

/// The tensor that was collapsed to this one, and the sizes that each dimension has taken in.
fn before_join<'c>(tensor: Value<'c>) -> Option<(Value<'c>, Vec<Vec<Size<'c>>>)> {
    let join = tensor.defining_op().filter(|op| op.name() == "tensor.collapse_shape")?;
    let (source, groups) = (join.operand(0).ok()?, reassociation(join).ok()?);
    let sizes = Size::all_of(source);
    let groups = Vec::from_iter(groups.into_iter().map(|dims| Vec::from_iter(dims.into_iter().map(|dim| sizes[dim]))));
    (!groups.is_empty()).then_some((source, groups))
}

/// The parts of `low + high * base`, if `low` may count from the end as the importer's indices do.
///
/// Any other `low` might rightly reach into the next row.
fn last_digit(f: &Formula<'_>, number: NodeId) -> Option<(NodeId, NodeId, NodeId)> {
    let [low, rest] = f.operands_of(Plain::AddI, number)?;
    let [high, base] = f.operands_of(Plain::MulI, rest).unwrap_or([rest, f.integer(Element::I64, 1)]);
    let &[is_negative, wrapped, plain] = &f.operands(low)[..] else { return None };
    let wraps = f.operands(is_negative).first() == Some(&plain)
        && f.operands_of(Plain::AddI, wrapped).is_some_and(|own| own[0] == plain);
    (wraps && f.loops_of(&[base]).is_empty()).then_some((high, base, low))
}
