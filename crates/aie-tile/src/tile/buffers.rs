//! Each operand's buffers at the three levels, and the host's staging.

use std::collections::BTreeMap;

use aie_ir::dispatch::Place;
use aie_ir::nest::{Buffer, BufferId, Home, Interval, Layout, Move, Packing, Statement, View};
use aie_ir::{Dim, Expr, Scalar, blocks};

use crate::geometry::Geometry;
use crate::graph::Role;
use crate::layout::{Operand, WORD_BITS};
use crate::work::Class;

#[derive(Default)]
pub struct Buffers {
    pub all: Vec<Buffer>,
    /// By value: what the shims address, the memory tiles' buffer and the core's.
    pub host: BTreeMap<usize, BufferId>,
    pub memory: BTreeMap<usize, BufferId>,
    pub core: BTreeMap<usize, BufferId>,
    /// A tensor, its place in its staged copy, and whether it is a result.
    staged: Vec<(View, View, bool)>,
}

/// The size of the extra dimension that pads each element of an operand to a word.
fn widening(operand: &Operand) -> Option<i64> {
    operand.widened.then_some(WORD_BITS / operand.element_bits)
}

/// The size of a last dimension that no loop moves along: the widening, or the bytes of a block.
pub fn trailing(operand: &Operand) -> Option<i64> {
    widening(operand).or(block_bytes(operand))
}

fn block_bytes(operand: &Operand) -> Option<i64> {
    operand.in_blocks.then_some(blocks::BYTES)
}

/// A size for each axis, and the trailing one.
pub fn shape(operand: &Operand, size: impl Fn(usize) -> i64) -> Vec<i64> {
    operand.dimensions.iter().map(|own| own.size(&size)).chain(trailing(operand)).collect()
}

pub fn whole(shape: &[i64]) -> impl Iterator<Item = Interval> {
    shape.iter().map(|&size| Interval::range(0, size))
}

fn packed_shape(shape: &[i64], packing: &Packing) -> Vec<i64> {
    let tile =
        |dim: usize| packing.inner_dims_pos.iter().position(|&own| own == dim).map_or(1, |at| packing.inner_tiles[at]);
    packing
        .outer_dims_perm
        .iter()
        .map(|&dim| shape[dim] / tile(dim))
        .chain(packing.inner_tiles.iter().copied())
        .collect()
}

/// How a move's worth of an operand is packed into core tiles, in the order in which the cores take them.
pub fn memory_packing(geometry: Geometry, operand: &Operand) -> Option<Packing> {
    let plan = geometry.plan;
    let inner_tiles = shape(operand, |index| plan.core_tile[index]);
    let mut outer_dims_perm: Vec<usize> = (0..inner_tiles.len()).collect();
    outer_dims_perm.sort_by_key(|&dim| {
        let block_loop = |index: &usize| plan.block_loops.iter().position(|own| own == index);
        operand.axes.get(dim).map(|index| (!geometry.layout.parallel[*index], block_loop(index), *index))
    });
    let packs = plan.pipeline.packs_in_memory_tile() && !inner_tiles.is_empty() && geometry.windows(operand).is_none();
    packs.then(|| Packing { inner_dims_pos: (0..inner_tiles.len()).collect(), inner_tiles, outer_dims_perm })
}

/// A core tile before it is packed.
pub fn tile_shape(geometry: Geometry, operand: &Operand) -> Vec<i64> {
    let sizes = geometry.core_dimensions(operand).iter().map(|own| own.size(|index| geometry.plan.core_tile[index]));
    sizes.chain(trailing(operand)).collect()
}

/// How a core tile is packed into micro tiles or transposed, if it is.
pub fn core_packing(geometry: Geometry, operand: &Operand) -> Option<Packing> {
    let dimensions = geometry.core_dimensions(operand);
    let dim = |index: &usize| dimensions.iter().position(|own| own.finest() == *index);
    let outer_dims_perm: Vec<usize> =
        operand.core_order.iter().filter_map(dim).chain(trailing(operand).map(|_| dimensions.len())).collect();
    let (inner_dims_pos, inner_tiles) = match (operand.micro.as_slice(), outer_dims_perm.last()) {
        ([], _) if outer_dims_perm.is_sorted() => return None,
        // IREE cannot lower a pack without inner tiles to loops, so a transpose takes its last dimension as one.
        ([], Some(&last)) => (vec![last], vec![tile_shape(geometry, operand)[last]]),
        (micro, _) => micro.iter().filter_map(|(index, size)| Some((dim(index)?, *size))).unzip(),
    };
    Some(Packing { inner_dims_pos, inner_tiles, outer_dims_perm })
}

pub fn core_shape(geometry: Geometry, operand: &Operand) -> Vec<i64> {
    let plain = tile_shape(geometry, operand);
    core_packing(geometry, operand).map_or(plain.clone(), |packing| packed_shape(&plain, &packing))
}

/// A core's box with a dimension for each axis, so that the windows overlap.
pub fn core_windows(geometry: Geometry, operand: &Operand) -> Option<Vec<Dim>> {
    let (dimensions, sizes) = (geometry.core_box(operand)?, tile_shape(geometry, operand));
    let order = core_packing(geometry, operand).map_or((0..sizes.len()).collect(), |own| own.outer_dims_perm);
    let stride =
        |dim: usize| order.iter().skip_while(|&&own| own != dim).skip(1).map(|&own| sizes[own]).product::<i64>();
    let axes = dimensions.iter().enumerate().flat_map(|(dim, own)| own.loops.iter().map(move |&axis| (dim, axis)));
    let axis = |(dim, (index, step)): (usize, (usize, i64))| Dim {
        size: geometry.plan.core_tile[index].into(),
        stride: (step * stride(dim)).into(),
    };
    Some(axes.map(axis).collect())
}

/// One slice of an operand in a memory tile.
pub fn memory_shape(geometry: Geometry, operand: &Operand) -> Vec<i64> {
    let sizes = geometry.supply(operand).dimensions.iter().map(|own| own.size(|index| geometry.span(operand, index)));
    let plain: Vec<i64> = sizes.chain(trailing(operand)).collect();
    memory_packing(geometry, operand).map_or(plain.clone(), |packing| packed_shape(&plain, &packing))
}

/// For each axis, the elements of a slice from one element to the next, and from one core tile to the next.
pub fn slice_strides(geometry: Geometry, operand: &Operand) -> Vec<[i64; 2]> {
    let shape = memory_shape(geometry, operand);
    let stride = |dim: usize| shape[dim + 1..].iter().fold(1i64, |stride, &size| stride.saturating_mul(size));
    if let Some(Packing { outer_dims_perm: order, .. }) = memory_packing(geometry, operand) {
        let tiles = |dim: usize| order.iter().position(|&own| own == dim).unwrap_or(dim);
        return (0..operand.axes.len()).map(|dim| [stride(order.len() + dim), stride(tiles(dim))]).collect();
    }
    let dimensions = geometry.supply(operand).dimensions.iter().enumerate();
    let steps =
        dimensions.flat_map(|(dim, own)| own.loops.iter().map(move |&(index, step)| (index, step * stride(dim))));
    steps.map(|(index, stride)| [stride, stride * geometry.plan.core_tile[index]]).collect()
}

impl Buffers {
    pub fn new(geometry: Geometry, with_constants: bool) -> Buffers {
        let (mut buffers, channels) = (Buffers::default(), geometry.channels());
        for operand in geometry.moved() {
            buffers.add_tensor(geometry, operand, with_constants);
        }
        for operand in geometry.moved() {
            buffers.add_staging(geometry, operand);
        }
        let statics = |shape: Vec<i64>| shape.into_iter().map(Expr::Const).collect();
        for operand in &geometry.layout.operands {
            let (element, buffering) = (geometry.layout.value(operand).element, geometry.buffering(operand));
            if operand.class != Class::Temporary {
                let places = [geometry.plan.columns.count, geometry.slices(operand).0];
                let shape = statics(places.into_iter().chain(memory_shape(geometry, operand)).collect());
                let id =
                    buffers.add(Buffer { element, shape, home: Home::MemoryTile { depth: buffering.memory_depth } });
                buffers.memory.insert(operand.value, id);
            }
            let shape = statics(core_shape(geometry, operand));
            let channel = channels.iter().find(|(own, _)| own.value == operand.value).map(|&(_, channel)| channel);
            let id = buffers.add(Buffer { element, shape, home: Home::Core { depth: buffering.core_depth, channel } });
            buffers.core.insert(operand.value, id);
        }
        buffers
    }

    fn add(&mut self, buffer: Buffer) -> BufferId {
        self.all.push(buffer);
        BufferId(self.all.len() - 1)
    }

    fn add_tensor(&mut self, geometry: Geometry, operand: &Operand, with_constants: bool) {
        let value = geometry.layout.value(operand);
        let (shape, home) = match &value.role {
            Role::Input { binding, byte_offset } | Role::Output { binding, byte_offset } => {
                let dimensions = || geometry.supply(operand).dimensions.iter();
                let strides = dimensions().map(|own| value.strides[&own.finest()].clone());
                let strides = strides.chain(block_bytes(operand).map(|_| Expr::Const(1))).collect();
                let extents =
                    dimensions().map(|own| own.size(|index| geometry.layout.work.graph.extents[index].clone()));
                (
                    extents.chain(block_bytes(operand).map(Expr::Const)).collect(),
                    Home::Binding(Place { binding: *binding, byte_offset: byte_offset.clone(), strides }),
                )
            }
            Role::Constant(data) => {
                let shape = shape(operand, |index| geometry.padded(index));
                let home =
                    Home::Constant(if with_constants { lay_out(geometry, operand, data, &shape) } else { Vec::new() });
                (shape.into_iter().map(Expr::Const).collect(), home)
            }
            // Each refill takes a stretch that starts as far before the zeros as the extent lets it.
            Role::Mask => {
                let stretch = geometry.stretch(operand.axes[0]);
                let words = (0..2 * stretch).filter(|_| with_constants).map(|at| i32::from(at < stretch));
                (vec![Expr::Const(2 * stretch)], Home::Constant(words.flat_map(i32::to_le_bytes).collect()))
            }
            Role::Temporary => return,
        };
        let id = self.add(Buffer { element: value.element, shape, home });
        self.host.insert(operand.value, id);
    }

    /// A tensor with a dynamic extent may need padding too; the runtime skips the copy when it does not.
    fn add_staging(&mut self, geometry: Geometry, operand: &Operand) {
        let tensor = self.host[&operand.value];
        let (element, extents) = (self.all[tensor.0].element, self.all[tensor.0].shape.clone());
        if !geometry.is_always_staged(operand) && extents.iter().all(|extent| extent.constant().is_some()) {
            return;
        }
        let padded =
            geometry.supply(operand).dimensions.iter().map(|own| own.size(|index| geometry.padded_extent(index)));
        let shape = padded.chain(trailing(operand).map(Expr::Const)).collect();
        let copy = self.add(Buffer { element, shape, home: Home::Staged });
        let intervals = || extents.iter().map(|extent| Interval::range(0, extent.clone()));
        let place = View::new(copy, intervals().chain(widening(operand).map(|_| Interval::at(0))));
        self.staged.push((View::new(tensor, intervals()), place, operand.class == Class::Output));
        self.host.insert(operand.value, copy);
    }

    pub fn stage_inputs(&self) -> Vec<Statement> {
        let stage = |(tensor, place, _): &(View, View, bool)| {
            let copy = &self.all[place.buffer.0];
            let all = View::new(place.buffer, copy.shape.iter().map(|size| Interval::range(0, size.clone())));
            let fill = Statement::Fill(all, Scalar::zero(copy.element));
            [fill, Statement::Move(Move { source: tensor.clone(), target: place.clone(), layout: Layout::Copy })]
        };
        self.staged.iter().filter(|(.., is_result)| !is_result).flat_map(stage).collect()
    }

    pub fn unstage_outputs(&self) -> Vec<Statement> {
        let unstage = |(tensor, place, _): &(View, View, bool)| {
            Statement::Move(Move { source: place.clone(), target: tensor.clone(), layout: Layout::Copy })
        };
        self.staged.iter().filter(|(.., is_result)| *is_result).map(unstage).collect()
    }
}

/// A constant as a dense array of `shape`, with zeros beyond its extents.
fn lay_out(geometry: Geometry, operand: &Operand, data: &[u8], shape: &[i64]) -> Vec<u8> {
    let element_bytes = geometry.layout.value(operand).element.bytes() as usize;
    let source = |mut position: i64| {
        let mut offset = 0;
        for (dim, &size) in shape.iter().enumerate().rev() {
            let (at, extent) =
                (position % size, operand.axes.get(dim).map_or(1, |&index| geometry.layout.extents[index]));
            (at < extent).then_some(())?;
            offset += at * operand.strides.get(dim).copied().flatten().unwrap_or(0);
            position /= size;
        }
        data.get(offset as usize * element_bytes..)?.get(..element_bytes)
    };
    let elements = (0..shape.iter().product()).map(|position| source(position).unwrap_or(&[0; 8][..element_bytes]));
    elements.flatten().copied().collect()
}
