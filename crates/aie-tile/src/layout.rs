//! How each value lies in host memory and in a core, once the vector loops are chosen.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::{Add, Div, Mul};

use aie_codegen::{Load, Multiplier};
use aie_ir::{Error, Expr, Operator, blocks, unsupported};

use crate::Options;
use crate::graph::contraction::Contraction;
use crate::graph::{Graph, LoopSet, Role, Value};
use crate::usual::{NOMINAL_EXTENT, Usual};
use crate::work::{Action, Class, Operation, Work};

/// A DMA moves whole words.
pub const WORD_BITS: i64 = 32;
/// The widest vector of either chip.
const VECTOR_BITS: i64 = 512;
const MIN_LANES: i64 = 16;
/// A loop of fewer vectors than this takes narrower ones, rather than compute a part of one in vain.
const FEW_VECTORS: i64 = 8;
/// A product with fewer rows or columns takes as long as its larger factor does to arrive.
pub const THIN_PRODUCT: i64 = 16;
/// The widest stride or dilation of windows along a dynamic extent.
const MAX_DYNAMIC_STEP: i64 = 32;
/// Keeps the cost model finite, so that the trial reaches the code generator and gets its reason.
const UNSUPPORTED_BODY_CYCLES: f64 = 1e5;

#[derive(Clone, Debug)]
pub struct Operand {
    /// Its position among the graph's values.
    pub value: usize,
    pub class: Class,
    pub element_bits: i64,
    /// Its loops in the order of host memory, outermost first.
    pub axes: Vec<usize>,
    /// Their strides, where static.
    pub strides: Vec<Option<i64>>,
    /// One for each axis.
    pub dimensions: Vec<Dimension>,
    /// If some axes overlap, as a convolution's do: the dimensions with those axes together.
    pub windows: Option<Vec<Dimension>>,
    /// The loops of its micro tile with their sizes, outermost first.
    pub micro: Vec<(usize, i64)>,
    /// The order of its axes in a core, outside the micro tile.
    pub core_order: Vec<usize>,
    /// Whether each element is padded to a word, for want of a vector loop along which to move whole words.
    pub widened: bool,
    /// Whether no DMA can address it as it lies.
    pub relaid: bool,
    /// Whether a core holds a box of its `windows`, and cuts them from that itself.
    pub boxed: bool,
    /// Whether its words lie across the vector loop, so that a core moves its elements one by one.
    pub crosswise: bool,
    /// Whether its elements are whole blocks of floats, each of which covers several steps of the reduced loop.
    pub in_blocks: bool,
}

impl Operand {
    /// What an element takes up in the array.
    pub fn moved_bits(&self) -> i64 {
        if self.widened { WORD_BITS } else { self.element_bits }
    }

    /// What so many do.
    pub fn bytes(&self, elements: i64) -> i64 {
        elements.saturating_mul(self.moved_bits()) / 8
    }
}

/// A dimension of a tensor, with the loops that move along it and the step of each. The last one's is 1.
#[derive(Clone, Debug)]
pub struct Dimension {
    pub loops: Vec<(usize, i64)>,
    /// The steps that share one element.
    pub shared_by: i64,
}

impl Dimension {
    fn along(index: usize) -> Dimension {
        Dimension { loops: vec![(index, 1)], shared_by: 1 }
    }

    /// The loop that has the dimension's own stride.
    pub fn finest(&self) -> usize {
        self.loops[self.loops.len() - 1].0
    }

    pub fn offset<T: Sum>(&self, position: impl Fn(usize) -> T) -> T {
        let terms = self.loops.iter().map(|&(index, step)| position(index) * step);
        terms.reduce(|sum, term| sum + term).unwrap_or(0.into()) / self.shared_by
    }

    /// How much of it the loops cover, given their sizes.
    pub fn size<T: Sum>(&self, size: impl Fn(usize) -> T) -> T {
        match self.loops[..] {
            [(only, _)] if self.shared_by == 1 => size(only),
            [(only, _)] => size(only) / self.shared_by,
            _ => self.offset(|index| size(index) + T::from(-1)) + T::from(1),
        }
    }
}

/// A number or an expression.
pub trait Sum: From<i64> + Add<Output = Self> + Mul<i64, Output = Self> + Div<i64, Output = Self> {}
impl<T: From<i64> + Add<Output = T> + Mul<i64, Output = T> + Div<i64, Output = T>> Sum for T {}

/// The work with its vector loops chosen.
#[derive(Clone, Debug)]
pub struct Layout {
    pub work: Work,
    pub vector_loops: Vec<usize>,
    pub multiplier: Option<Multiplier>,
    /// A contraction's loops that act as its `m`, its `n` and its `k`.
    pub roles: [LoopSet; 3],
    pub operands: Vec<Operand>,
    /// For each loop: its extent or a stand-in, and whether cores can share it.
    pub extents: Vec<i64>,
    pub parallel: Vec<bool>,
    /// Whether it is reduced, and a launch says in how many refills.
    pub open_ended: Vec<bool>,
    /// What each loop's core tile must be a multiple of.
    pub granule: Vec<i64>,
    /// What each loop's offsets must be a multiple of, so that they fall on words.
    pub alignment: Vec<i64>,
    /// Whether a result overwrites an operand, so that no part of it may be computed twice.
    pub in_place: bool,
    /// For each operation with a scalar body, its cycles for 16 elements.
    pub body_cycles: Vec<f64>,
    /// The multiplier's estimates so far, which are slow to make.
    product_loads: RefCell<HashMap<[u32; 3], Load>>,
}

pub fn round_up(value: i64, multiple: i64) -> i64 {
    ceil_div(value, multiple) * multiple
}

pub fn ceil_div(value: i64, divisor: i64) -> i64 {
    (value + divisor - 1) / divisor
}

impl Layout {
    pub fn new(
        graph: &Graph,
        contraction: Option<&Contraction>,
        vector_loops: &[usize],
        padded: &LoopSet,
        usual: &Usual,
        options: &Options,
    ) -> Result<Layout, Error> {
        let contraction = contraction.map(|contraction| contraction.with_rows_along(vector_loops[0]));
        let multiplier = contraction
            .as_ref()
            .map(|contraction| aie_codegen::multiplier(options.device.chip(), contraction.product(), options.codegen()))
            .transpose()?;
        let count = graph.extents.len();
        let parallel: Vec<bool> = (0..count).map(|index| graph.is_parallel(index)).collect();
        if graph.has_open_end() && !graph.streams_reductions() {
            unsupported!("a reduced dimension is dynamic, and a core needs the whole of it at once");
        }
        let work = Work::new(graph, contraction.as_ref(), padded, options.precision)?;
        let body_cycles = |operation: &Operation| match &operation.action {
            Action::Compute(body) => {
                aie_codegen::body_cycles(options.device.chip(), body, options.codegen()).min(UNSUPPORTED_BODY_CYCLES)
            }
            Action::Fill(_) | Action::Multiply(_) => 0.0,
        };
        let mut layout = Layout {
            body_cycles: work.operations.iter().map(body_cycles).collect(),
            work,
            vector_loops: vector_loops.to_vec(),
            multiplier,
            roles: contraction
                .map(|own| [own.own_loops[0].clone(), own.own_loops[1].clone(), own.depth_loops])
                .unwrap_or_default(),
            operands: Vec::new(),
            extents: graph.extents.iter().map(|extent| usual.value(extent, &[])).collect(),
            parallel,
            open_ended: (0..count).map(|index| graph.is_open_ended(index)).collect(),
            granule: vec![1; count],
            alignment: vec![1; count],
            in_place: overwrites_an_input(graph),
            product_loads: RefCell::default(),
        };
        layout.operands = layout.work.used.iter().map(|&(value, class)| layout.operand(value, class)).collect();
        if !layout.operands.iter().any(|operand| !matches!(operand.class, Class::Output | Class::Temporary)) {
            unsupported!("the dispatch reads nothing, so no DMA would pace the cores");
        }
        layout.constrain_loops();
        layout.note_transposed_factors();
        Ok(layout)
    }

    pub fn value(&self, operand: &Operand) -> &Value {
        &self.work.graph.values[operand.value]
    }

    /// The estimate for the multiplication on a core tile `[m, n, k]`.
    pub fn product_load(&self, tile @ [m, n, k]: [u32; 3]) -> Load {
        let estimate = || self.multiplier.as_ref().map(|multiplier| multiplier.load(m, n, k)).unwrap_or_default();
        *self.product_loads.borrow_mut().entry(tile).or_insert_with(estimate)
    }

    /// Whether an operand of a factor has one element for a whole group of terms.
    pub fn is_table(&self, operand: &Operand) -> bool {
        let lacks = |depth: &usize| !operand.axes.contains(depth) && operand.axes.iter().any(|&at| !self.parallel[at]);
        operand.class.arrives_each_step() && self.vector_loops.get(2).is_some_and(lacks)
    }

    pub fn loops(&self) -> std::ops::Range<usize> {
        0..self.extents.len()
    }

    /// The points of a contraction's result along each of its factors.
    pub fn own_points(&self) -> [i64; 2] {
        [0, 1].map(|side| self.roles[side].iter().map(|&at| self.extents[at]).fold(1, i64::saturating_mul))
    }

    /// Whether it is a product with a handful of rows, whose time is that of the other factor's way from DRAM.
    pub fn is_thin(&self) -> bool {
        self.multiplier.is_some() && self.own_points().iter().any(|&points| points < THIN_PRODUCT)
    }

    pub fn has_open_end(&self) -> bool {
        self.open_ended.contains(&true)
    }

    pub fn reduced_loops(&self) -> impl Iterator<Item = usize> {
        self.loops().filter(|&index| !self.parallel[index])
    }

    /// The order of the vector loops in a value's micro tile, and outside it.
    fn vector_orders(&self, value: usize) -> (Vec<usize>, Vec<usize>) {
        let &[m, n, k] = self.vector_loops.as_slice() else { return (Vec::new(), self.vector_loops.clone()) };
        let Some(&side) = self.work.sides.get(&value) else { return (vec![m, n], vec![m, n]) };
        let own = [m, n][side];
        let natural = [[m, k], [k, n]][side];
        // A DMA cannot transpose within words, so the narrow operands of a factor say which way round its tile is.
        let values = &self.work.graph.values;
        let fellows = self.work.sides.iter().filter(|&(_, &other)| other == side).map(|(&fellow, _)| &values[fellow]);
        let transposed = fellows.filter(|fellow| fellow.has(own) && fellow.has(k)).any(|fellow| {
            let run_bits = self.micro_size(natural[0]) * fellow.element.stored_bits();
            fellow.element.stored_bits() < WORD_BITS && run_bits >= WORD_BITS && self.is_contiguous(fellow, natural[0])
        });
        (if transposed { vec![natural[1], natural[0]] } else { natural.to_vec() }, vec![k, own])
    }

    pub fn micro_size(&self, index: usize) -> i64 {
        let role = self.vector_loops.iter().position(|&own| own == index);
        self.multiplier.as_ref().zip(role).map_or(1, |(multiplier, role)| multiplier.micro[role].into())
    }

    fn is_contiguous(&self, value: &Value, index: usize) -> bool {
        value.strides.get(&index).and_then(Expr::constant) == Some(1) && self.extents[index] > 1
    }

    /// The loop along which a tensor's rows lie, if they start on words or do not overlap.
    fn row_loop(&self, value: &Value) -> Option<usize> {
        let is_row = |&own: &usize| {
            let is_apart = |(&at, stride): (&usize, &Expr)| {
                at == own
                    || stride.is_multiple((WORD_BITS / value.element.stored_bits()).max(1))
                    || stride.constant().is_none_or(|stride| stride >= self.extents[own])
            };
            self.is_contiguous(value, own) && value.strides.iter().all(is_apart)
        };
        let is_tensor = matches!(value.role, Role::Input { .. } | Role::Output { .. });
        value.strides.keys().copied().find(is_row).filter(|_| is_tensor)
    }

    fn operand(&self, index: usize, class: Class) -> Operand {
        if self.work.blocks == Some(index) {
            return self.operand_in_blocks(index, class);
        }
        let value = &self.work.graph.values[index];
        let (mut micro_order, mut outer_order) = self.vector_orders(index);
        // A DMA cannot part the halves of a word, so a table whose rows run along its groups stays unpacked.
        let lacks_depth = self.work.sides.contains_key(&index) && !value.has(self.vector_loops[2]);
        let groups = self.row_loop(value).filter(|&row| lacks_depth && !self.parallel[row]);
        let groups = groups.filter(|_| value.element.stored_bits() < WORD_BITS);
        if let Some(groups) = groups {
            micro_order.clear();
            outer_order.push(groups);
        }
        let micro: Vec<_> =
            micro_order.iter().filter(|&&at| value.has(at)).map(|&at| (at, self.micro_size(at))).collect();
        let mut axes: Vec<usize> = value.strides.keys().copied().collect();
        if !matches!(value.role, Role::Constant(_) | Role::Mask) && value.has_strides() {
            let rank = |at: usize| if self.extents[at] == 1 { i64::MAX } else { magnitude(&value.strides[&at]) };
            // Of a window and an image that step alike, the longer makes the longer runs.
            axes.sort_by_key(|&at| (std::cmp::Reverse(rank(at)), self.extents[at]));
        }
        let others = value.strides.keys().filter(|at| !outer_order.contains(at));
        let mut core_order: Vec<usize> =
            others.chain(outer_order.iter().filter(|&&at| value.has(at))).copied().collect();
        // With a factor's reduced loops outermost, its steps continue one another and so do its rows.
        core_order.sort_by_key(|&at| self.multiplier.is_some() && self.parallel[at] && groups.is_none());

        let element_bits = value.element.stored_bits();
        let narrow = element_bits < WORD_BITS && class != Class::Temporary;
        let along = self.vector_loops[0];
        if narrow
            && self.multiplier.is_none()
            && let Some(row) = self.row_loop(value)
        {
            core_order.sort_by_key(|&at| at == row);
        }
        let innermost = micro.last().map(|&(at, _)| at).or(core_order.last().copied());
        let word_axis = innermost.filter(|at| self.multiplier.is_none() || self.vector_loops.contains(at)).or(groups);
        let mut relaid = narrow && word_axis.is_none();
        if let Some(axis) = word_axis.filter(|_| narrow) {
            let whole_words =
                |(&at, stride): (&usize, &Expr)| at == axis || stride.is_multiple(WORD_BITS / element_bits);
            relaid = !(self.is_contiguous(value, axis) && value.strides.iter().all(whole_words));
            axes.retain(|&at| at != axis);
            axes.push(axis);
        }
        let strides = axes.iter().map(|at| value.strides[at].constant()).collect();
        let widened = narrow && word_axis.is_none();
        let dimensions = axes.iter().map(|&at| Dimension::along(at)).collect();
        let windows = self.windows(value, &axes, relaid).filter(|_| !widened);
        let is_alone = |at: usize| windows.iter().flatten().any(|own| own.loops == [(at, 1)]);
        let is_vectorized = self.multiplier.is_none() && value.has(along);
        Operand {
            boxed: is_vectorized && is_alone(along) && innermost.is_some_and(is_alone),
            crosswise: is_vectorized && innermost != Some(along),
            value: index,
            class,
            element_bits,
            axes,
            strides,
            dimensions,
            windows,
            micro,
            core_order,
            widened,
            relaid,
            in_blocks: false,
        }
    }

    /// Eight blocks side by side are a micro tile already, so nothing packs them.
    fn operand_in_blocks(&self, index: usize, class: Class) -> Operand {
        let (value, axes) = (&self.work.graph.values[index], self.vector_orders(index).1);
        Operand {
            value: index,
            class,
            element_bits: 8 * blocks::BYTES,
            strides: axes.iter().map(|at| value.strides[at].constant()).collect(),
            dimensions: vec![
                Dimension { shared_by: blocks::TERMS, ..Dimension::along(axes[0]) },
                Dimension::along(axes[1]),
            ],
            windows: None,
            micro: Vec::new(),
            core_order: axes.clone(),
            axes,
            widened: false,
            relaid: false,
            boxed: false,
            crosswise: false,
            in_blocks: true,
        }
    }

    /// Joins each axis to the dimension inside it, if its steps stay within that. A relaid word axis joins none.
    fn windows(&self, value: &Value, axes: &[usize], relaid: bool) -> Option<Vec<Dimension>> {
        let mut dimensions: Vec<Dimension> = Vec::new();
        for &at in axes.iter().rev().filter(|_| matches!(value.role, Role::Input { .. } | Role::Temporary)) {
            let step_within = |inner: &Dimension| {
                let step = ratio(&value.strides[&at], &value.strides[&inner.finest()])?;
                let loops = || inner.loops.iter().map(|&(index, _)| index).chain([at]);
                let is_static = |index: usize| self.work.graph.extents[index].constant().is_some();
                // A dynamic extent's stand-in says nothing of what overlaps, so only pixels and their taps join.
                let is_pixel_or_tap = |index: usize| is_static(index) != self.parallel[index];
                let is_window = step <= MAX_DYNAMIC_STEP
                    && loops().count() == 2
                    && loops().any(is_static)
                    && loops().all(is_pixel_or_tap);
                (step < inner.size(|index| self.extents[index]) && (is_window || loops().all(is_static)))
                    .then_some(step)
            };
            match dimensions.first().filter(|_| !relaid || dimensions.len() > 1).and_then(step_within) {
                Some(step) => dimensions[0].loops.insert(0, (at, step)),
                None => dimensions.insert(0, Dimension::along(at)),
            }
        }
        dimensions.iter().any(|own| own.loops.len() > 1).then_some(dimensions)
    }

    fn note_transposed_factors(&mut self) {
        let &[m, _, k] = self.vector_loops.as_slice() else { return };
        let transposed = [(0, m), (1, k)].map(|(side, first)| {
            let mut factors = self.operands.iter().filter(|operand| self.work.sides.get(&operand.value) == Some(&side));
            factors.any(|operand| matches!(operand.micro[..], [(outer, _), _] if outer != first))
        });
        self.multiplier = self.multiplier.take().map(|multiplier| multiplier.with_transposed(transposed));
    }

    fn constrain_loops(&mut self) {
        for operand in self.operands.iter().filter(|operand| operand.class != Class::Temporary && !operand.widened) {
            if let Some(&axis) = operand.axes.last() {
                self.alignment[axis] = self.alignment[axis].max(WORD_BITS / operand.element_bits);
            }
        }
        self.granule.clone_from(&self.alignment);
        for (role, &index) in self.vector_loops.iter().enumerate() {
            let is_along =
                |own: &&Operand| own.axes.contains(&index) && !own.crosswise && own.class != Class::Temporary;
            let along = self.operands.iter().filter(is_along);
            let mut lanes = along.map(|operand| VECTOR_BITS / operand.element_bits).fold(MIN_LANES, i64::max);
            while lanes > MIN_LANES && self.extents[index] < FEW_VECTORS * lanes && self.extents[index] % lanes != 0 {
                lanes /= 2;
            }
            let needed = self.multiplier.as_ref().map_or(lanes, |multiplier| multiplier.granule[role].into());
            self.granule[index] = round_up(needed, self.granule[index]);
        }
    }
}

/// How many times `unit` a stride is, whatever the dynamic sizes.
fn ratio(stride: &Expr, unit: &Expr) -> Option<i64> {
    fn factors<'e>(stride: &'e Expr, dynamic: &mut Vec<&'e Expr>) -> i64 {
        match stride {
            Expr::Const(value) => *value,
            Expr::Binary(Operator::Mul, a, b) => factors(a, dynamic).saturating_mul(factors(b, dynamic)),
            _ => {
                dynamic.push(stride);
                1
            }
        }
    }
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    let (stride, unit) = (factors(stride, &mut ours), factors(unit, &mut theirs));
    (ours == theirs && unit > 0 && stride > 0 && stride % unit == 0).then(|| stride / unit)
}

/// Orders strides: a dynamic one spans more than any static one inside it.
fn magnitude(stride: &Expr) -> i64 {
    match stride {
        Expr::Const(value) => *value,
        Expr::Binary(Operator::Mul, a, b) => magnitude(a).saturating_mul(magnitude(b)),
        _ => NOMINAL_EXTENT,
    }
}

/// IREE gives tensors that share a binding disjoint ranges, unless they are tied and so start at one offset.
fn overwrites_an_input(graph: &Graph) -> bool {
    let places = |output: bool| {
        graph.values.iter().filter_map(move |value| match &value.role {
            Role::Input { binding, byte_offset } if !output => Some((binding, byte_offset)),
            Role::Output { binding, byte_offset } if output => Some((binding, byte_offset)),
            _ => None,
        })
    };
    places(true).any(|written| places(false).any(|read| read == written))
}
