//! Reads a contraction's loops by their strides, in units of micro tiles.

use aie_ir::blocks::{BYTES, TILE_BYTES};
use aie_ir::program::{Access, Compute};
use aie_ir::{Error, unsupported};

use super::recipe::Recipe;

pub const SUM: usize = 2;
/// The scratch memory's region, after those of the three operands.
pub const SCRATCH: u8 = 3;

/// A loop over micro tiles, with its strides in the left factor, the right factor and the sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub extent: u32,
    pub strides: [i64; 3],
}

impl Axis {
    const UNIT: Axis = Axis { extent: 1, strides: [0; 3] };
}

#[derive(Clone, Debug)]
pub struct Shape {
    /// Loops that move the left factor and the sum, the right factor and the sum, and the factors only. None is empty.
    pub rows: Vec<Axis>,
    pub columns: Vec<Axis>,
    pub reductions: Vec<Axis>,
    /// Loops that move all three.
    pub batches: Vec<Axis>,
    /// Whether each factor's micro tile lies in memory by columns.
    pub transposed: [bool; 2],
}

impl Shape {
    pub fn of<B: PartialEq>(recipe: &Recipe, compute: &Compute<B>) -> Result<Shape, Error> {
        let mut operands: Vec<_> = compute.operands().collect();
        let in_blocks = recipe.converted_side().map(|side| 1 - side);
        if let Some(side) = in_blocks {
            let (exponents, mantissas) = (operands.remove(SUM), operands[side]);
            let shared = |access: &Access<B>| access.strides.split_last().map(|(&last, rest)| (last, rest.to_vec()));
            let is_beside = exponents.buffer == mantissas.buffer && [exponents.offset, mantissas.offset] == [0, 1];
            if !is_beside || shared(exponents) != shared(mantissas).map(|(_, rest)| (0, rest)) {
                unsupported!("a block's exponent does not lie before its mantissas");
            }
        }
        let [m, n, k] = recipe.mode.micro.map(i64::from);
        let outer = compute.loops.len().saturating_sub(3);
        let extents: Vec<i64> = compute.loops[outer..].iter().map(|&(_, extent)| extent.into()).collect();
        if operands.len() != 3 || extents != [m, n, k] {
            unsupported!("a contraction's last loops are {extents:?}, not the micro tile [{m}, {n}, {k}]");
        }
        let mut layouts = [[[k, 0, 1], [1, 0, m]], [[0, 1, n], [0, k, 1]], [[n, 1, 0]; 2]];
        let mut sizes = [m * k, k * n, m * n];
        if let Some(side) = in_blocks {
            (layouts[side], sizes[side]) = ([[[BYTES, 0, 1], [0, BYTES, 1]][side]; 2], TILE_BYTES);
        }
        let mut transposed = [false; 3];
        for (index, access) in operands.iter().enumerate() {
            let Some(layout) = layouts[index].iter().position(|layout| *layout == access.strides[outer..]) else {
                unsupported!("a micro tile with strides {:?} is not contiguous", &access.strides[outer..]);
            };
            transposed[index] = layout == 1;
            let moves = (0..outer).filter(|&level| compute.loops[level].1 > 1).map(|level| access.strides[level]);
            if moves
                .chain((in_blocks != Some(index)).then_some(access.offset))
                .any(|distance| distance % sizes[index] != 0)
            {
                unsupported!("a micro tile of {} elements is not aligned to its size", sizes[index]);
            }
        }
        let mut roles: [Vec<Axis>; 4] = Default::default();
        for (level, &(_, extent)) in compute.loops[..outer].iter().enumerate().filter(|(_, level)| level.1 > 1) {
            let strides = [0, 1, SUM].map(|index| operands[index].strides[level] / sizes[index]);
            let role = match strides {
                [_, _, 0] => 2,
                [_, 0, _] => 0,
                [0, _, _] => 1,
                _ => 3,
            };
            roles[role].push(Axis { extent, strides });
        }
        let [rows, columns, reductions, batches] = roles.map(merged);
        let or_unit = |axes: Vec<Axis>| if axes.is_empty() { vec![Axis::UNIT] } else { axes };
        Ok(Shape {
            rows: or_unit(rows),
            columns: or_unit(columns),
            reductions: or_unit(reductions),
            batches,
            transposed: [transposed[0], transposed[1]],
        })
    }

    /// A plain matrix product of this many micro tiles.
    pub fn matrix([m, n, k]: [u32; 3]) -> Shape {
        Shape {
            rows: vec![Axis { extent: m, strides: [1, 0, n.into()] }],
            columns: vec![Axis { extent: n, strides: [0, 1, 1] }],
            reductions: vec![Axis { extent: k, strides: [m.into(), n.into(), 0] }],
            batches: Vec::new(),
            transposed: [false; 2],
        }
    }

    pub fn axes(&self) -> impl Iterator<Item = &Axis> {
        self.batches.iter().chain(&self.rows).chain(&self.columns).chain(&self.reductions)
    }

    /// The micro tiles from an operand's lowest to its highest, counted from its origin.
    pub fn span(&self, operand: usize) -> std::ops::Range<i64> {
        let reaches = || self.axes().map(|axis| axis.strides[operand] * (i64::from(axis.extent) - 1));
        reaches().map(|reach| reach.min(0)).sum()..reaches().map(|reach| reach.max(0)).sum::<i64>() + 1
    }
}

/// Joins loops of one role that continue each other. The order of a role's loops is free.
fn merged(mut axes: Vec<Axis>) -> Vec<Axis> {
    axes.sort_by_key(|axis| std::cmp::Reverse(axis.strides.map(i64::abs).iter().sum::<i64>()));
    axes.dedup_by(|inner, outer| {
        let continues = inner.strides.map(|stride| stride * i64::from(inner.extent)) == outer.strides;
        if continues {
            *outer = Axis { extent: outer.extent * inner.extent, strides: inner.strides };
        }
        continues
    });
    axes
}
