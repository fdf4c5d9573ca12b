//! The transforms of IREE's Winograd convolutions. Each multiplies small tiles by one matrix, along both their sides.

use aie_ir::Element;
use aie_ir::body::{NodeId, Plain};

use super::{Budget, or_leave};
use crate::error::Result;
use crate::mlir::{Attr, Op};
use crate::passes::prepare::formula::site::{Size, Span};
use crate::passes::prepare::formula::{Formula, from_float, is_plain};

/// The sides of a tile of the result, of the filter, and of a transformed tile. IREE has no others.
const STEP: i64 = 6;
const KERNEL: i64 = 3;
const TILE: i64 = STEP + KERNEL - 1;
/// Where the polynomials are evaluated. The last place of a transformed tile is for infinity.
const POINTS: [f64; 7] = [0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5];

/// Gives the entry of a row and a column.
type Matrix = fn(i64, i64) -> f64;

/// The coefficients, from the constant one on, of the polynomial whose roots are all points but this one.
fn vanishing(point: i64) -> Vec<f64> {
    let roots = (0..).zip(POINTS).filter(|own| own.0 != point);
    // IREE has the one for 0 negated.
    roots.fold(vec![if point == 0 { -1.0 } else { 1.0 }], |lower, (_, root)| {
        [0.0].iter().chain(&lower).zip(lower.iter().chain(&[0.0])).map(|(raised, own)| raised - root * own).collect()
    })
}

/// What a term of a polynomial with `count` of them is multiplied by, at a point.
fn power(point: i64, term: i64, count: i64) -> f64 {
    POINTS.get(point as usize).map_or(f64::from(term == count - 1), |own| own.powi(term as i32))
}

fn input_entry(point: i64, term: i64) -> f64 {
    vanishing(point).get(term as usize).copied().unwrap_or(0.0)
}

fn filter_entry(point: i64, term: i64) -> f64 {
    power(point, term, KERNEL) / (0..TILE).map(|at| input_entry(point, at) * power(point, at, TILE)).sum::<f64>()
}

fn output_entry(term: i64, point: i64) -> f64 {
    power(point, term, STEP)
}

pub fn rewrite(op: Op, _: Budget) -> Result<Option<()>> {
    let stage = or_leave!(op.name().strip_prefix("iree_linalg_ext.winograd."));
    let [mut input, output] = op.operands()[..] else { return Ok(None) };
    let sides = ["output_tile_size", "kernel_size"].map(|name| op.attr(name).and_then(Attr::integer));
    let element = or_leave!(input.r#type().element().filter(|own| own.is_float() && is_plain(input)));
    let dims = or_leave!(op.attr("image_dimensions").or(op.attr("kernel_dimensions")).and_then(Attr::integers));
    let is_whole = Size::all_of(input).len() >= 4 && output.r#type().element() == Some(element);
    or_leave!((sides == [Some(STEP), Some(KERNEL)] && is_whole).then_some(()));

    let (f, channels_first) = (&Formula::before(op), dims == [2, 3]);
    let pair = |side: i64| [0, 1].map(|_| f.add_loop(Size::Fixed(side)));
    let (mut loops, mut groups) = (f.loops_over(output), Vec::new());
    let mut new = [loops[0], loops[1]];
    let (old, entry, mut indices): (_, Matrix, Vec<NodeId>);
    match stage {
        "filter_transform" => {
            (old, entry) = (pair(KERNEL), filter_entry);
            let order = [[old[0], old[1], loops[2], loops[3]], [loops[3], loops[2], old[0], old[1]]];
            indices = f.indices(&order[usize::from(channels_first)]);
        }
        "input_transform" => {
            (old, entry, indices) = (pair(TILE), input_entry, f.indices(&loops[2..]));
            let (mut sizes, inside) = (Size::all_of(input), Span::all_of(input));
            indices[1..].rotate_right(channels_first.into());
            for (side, dim) in dims.iter().map(|&dim| dim as usize).enumerate() {
                let steps = f.site.product([f.extent(loops[3 + side]), Size::Fixed(STEP)])?;
                sizes[dim] = f.site.size("addi", steps, Size::Fixed(KERNEL - 1))?;
                indices[dim] = f.apply(Plain::AddI, f.apply_by(Plain::MulI, indices[dim], STEP), f.index(old[side]));
            }
            input = f.site.insert(input, f.site.filled(&sizes, from_float(element, 0.0))?, &inside)?;
        }
        _ => {
            let tiles = f.loops_over(input);
            (old, new, entry, indices) = ([tiles[0], tiles[1]], pair(STEP), output_entry, f.indices(&tiles));
            let mut dims = [vec![tiles[2]], vec![tiles[3], new[0]], vec![tiles[4], new[1]], vec![tiles[5]]];
            dims[1..].rotate_right(channels_first.into());
            (loops, groups) = (dims.concat(), dims.iter().map(|own| f.extents(own)).collect());
        }
    }
    let along = |side: usize, term: NodeId, kept: &[usize]| {
        let both = [new[side], old[side]];
        let [rows, columns] = both.map(|at| 0..f.extent(at).fixed().unwrap_or(TILE));
        let entries = rows.flat_map(|row| columns.clone().map(move |column| from_float(element, entry(row, column))));
        let matrix = f.stored(&Vec::from_iter(entries), &both, Element::I32)?;
        f.reduce(kept, Plain::AddF, f.apply(Plain::MulF, f.keep(matrix)?, term), &[old[side]])
    };
    let halfway = Vec::from_iter(loops.iter().map(|&at| if at == new[1] { old[1] } else { at }));
    let result = f.map(&loops, along(1, along(0, f.read(input, &indices), &halfway)?, &loops)?)?;
    f.site.replace(&[Some(f.site.collapse(result, &groups)?)]).map(Some)
}
