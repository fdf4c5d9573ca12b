//! A pack that pads or has dynamic tiles, and an unpack. Each transposes whole tiles, and copies the part that counts.

use super::{Budget, or_leave};
use crate::error::Result;
use crate::mlir::{Attr, Op};
use crate::passes::prepare::formula::site::{Size, Span};
use crate::passes::prepare::formula::{Formula, is_plain};

pub fn rewrite(op: Op, _: Budget) -> Result<Option<()>> {
    let (plain, packed, padding) = match (op.name(), &op.operands()[..]) {
        ("linalg.pack", &[plain, packed, _, ..]) => (plain, packed, op.segment(2)?.pop()),
        ("linalg.unpack", &[packed, plain, ..]) => (plain, packed, None),
        _ => return Ok(None),
    };
    let listed = |name: &str| op.attr(name).and_then(Attr::integers).unwrap_or_default();
    or_leave!((is_plain(plain) && is_plain(packed)).then_some(()));

    let f = Formula::before(op);
    let (loops, rank) = (f.loops_over(packed), Size::all_of(plain).len());
    let mut dims = listed("outer_dims_perm");
    dims.extend((dims.len() as i64..rank as i64).chain(listed("inner_dims_pos")));
    let mut split = vec![Vec::new(); rank];
    dims.iter().zip(&loops).for_each(|(&dim, &at)| split[dim as usize].push(at));
    let groups = Vec::from_iter(split.iter().map(|own| f.extents(own)));
    let result = if op.name() == "linalg.pack" {
        let sizes = groups.iter().map(|own| f.site.product(own.iter().copied())).collect::<Result<Vec<_>>>()?;
        let pad = |padding| f.site.insert(plain, f.site.filled_with(&sizes, padding)?, &Span::all_of(plain));
        let whole = padding.map_or(Ok(plain), pad)?;
        f.map(&loops, f.read(f.site.expand(whole, &groups)?, &f.indices(&split.concat())))?
    } else {
        let whole = f.map(&split.concat(), f.read(packed, &f.indices(&loops)))?;
        f.site.slice(f.site.collapse(whole, &groups)?, &Span::all_of(plain))?
    };
    f.site.replace(&[Some(result)]).map(Some)
}
