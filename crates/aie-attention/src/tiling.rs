//! How attention is cut among cores, and the sizes that follow.

use aie_arch::{Device, TileKind};
use aie_ir::product::{Factor, Product};
use aie_ir::{Element, Error, Expr, bug, does_not_fit, unsupported};
use aie_tile::plan::{Bottleneck, Buffering, Spread};
use aie_tile::{Options, Plan, TilePipeline};

use crate::attention::{Attention, Axis};

/// A plan's loops are the batches, the queries and the keys.
const QUERIES: usize = 1;
const MAX_TILE: i64 = 1024;
/// Each refill that takes turns with the queries needs descriptors of its own.
const MAX_TURNS: i64 = 8;

/// The choices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cut {
    /// A core holds so many queries, and takes so many keys in a step.
    pub queries: i64,
    pub keys: i64,
    /// The steps in a refill of the memory tile.
    pub steps: i64,
    /// The cores of a column share their keys.
    pub rows: i64,
    pub columns: i64,
    /// Whether all columns share them too. Otherwise each column has its own batch or its own queries, and its own keys.
    pub shares_keys: bool,
    /// The buffers for keys and values in a core.
    pub key_buffers: u32,
}

impl Cut {
    pub fn of(plan: &Plan) -> Result<Cut, Error> {
        let (&[_, queries, keys], &[_, _, steps]) = (&plan.core_tile[..], &plan.tiles_per_block[..]) else {
            bug!("the plan does not suit attention, which has three loops; run iree-amdaie-plan again");
        };
        let (rows, columns) = (plan.rows.count, plan.columns.count);
        let (shares_keys, key_buffers) = (plan.columns.along == QUERIES, plan.rhs.core_depth);
        Ok(Cut { queries, keys, steps, rows, columns, shares_keys, key_buffers })
    }

    pub fn plan(self, predicted_cycles: u64, bottleneck: Bottleneck) -> Plan {
        Plan {
            pipeline: TilePipeline::Auto,
            vector_loops: vec![QUERIES],
            core_tile: vec![1, self.queries, self.keys],
            tiles_per_block: vec![1, 1, self.steps],
            block_loops: Vec::new(),
            rows: Spread { along: QUERIES, count: self.rows },
            columns: Spread { along: if self.shares_keys { QUERIES } else { 0 }, count: self.columns },
            lhs: Buffering::plain(0, 1, 1),
            rhs: Buffering::plain(1, 2, self.key_buffers),
            result: Buffering::plain(0, 1, 1),
            tables: None,
            banded: false,
            predicted_cycles,
            bottleneck,
        }
    }

    /// The keys in a refill.
    pub fn refill(self) -> i64 {
        self.keys * self.steps
    }
}

/// An *item* is the queries that take one stream of keys together. The array takes one or several items in a *round*.
pub struct Tiling<'a> {
    pub attention: &'a Attention,
    pub device: Device,
    /// Whether bodies are computed in the fast mode.
    pub is_fast: bool,
    pub cut: Cut,
    /// The multiplier's `[m, n, k]`.
    pub micro: [i64; 3],
    /// The queries that really reach a core, and how far each row of cores starts from the one before.
    pub moved_queries: i64,
    pub row_step: i64,
}

impl<'a> Tiling<'a> {
    /// The micro tile of both products.
    pub fn micro(attention: &Attention, options: &Options) -> Result<[i64; 3], Error> {
        let micro = |factors: &[Element]| {
            let multiplier = aie_codegen::multiplier(options.device.chip(), product(factors), options.codegen());
            multiplier.map(|own| own.micro.map(i64::from))
        };
        let micro @ [m, _, k] = micro(&attention.factors[..2])?.max(micro(&attention.factors[2..])?);
        if attention.depth() % k != 0 || attention.width() % m != 0 {
            unsupported!("attention needs heads of a multiple of {k} elements");
        }
        Ok(micro)
    }

    pub fn new(attention: &'a Attention, options: &Options, micro: [i64; 3], cut: Cut) -> Result<Tiling<'a>, Error> {
        let (device, is_fast) = (options.device, options.codegen().fast);
        let is_within = |count: i64, most: i64, granule: i64| (1..=most).contains(&count) && count % granule == 0;
        let is_sound = is_within(cut.queries, MAX_TILE, micro[1])
            && is_within(cut.keys, MAX_TILE, micro[2])
            && is_within(cut.steps, MAX_TILE, 1)
            && is_within(cut.rows, device.rows().into(), 1)
            && is_within(cut.columns, device.columns().into(), 1)
            && is_within(cut.key_buffers.into(), 2, 1);
        if !is_sound {
            bug!("the plan does not suit this attention and these flags; run iree-amdaie-plan again");
        }
        let mut own =
            Tiling { attention, device, is_fast, cut, micro, moved_queries: cut.queries, row_step: cut.queries };
        if let Some(queries) = attention.extent(Axis::Query).constant() {
            let columns = own.item_columns() * divide_up(queries, own.item_columns() * own.span());
            let span = divide_up(queries, columns);
            (own.row_step, own.moved_queries) = match divide_up(span, cut.rows) {
                even if even * cut.rows <= queries => (even, even),
                _ => (span / cut.rows, span - (cut.rows - 1) * (span / cut.rows)),
            };
            if own.row_step == 0 || own.moved_queries > cut.queries {
                does_not_fit!("{queries} queries cannot be shared among {} rows of cores", cut.rows);
            }
        }
        let keys = attention.extent(Axis::Key).constant();
        if keys.is_some_and(|keys| keys < cut.refill()) || own.repeated_keys() >= cut.keys {
            does_not_fit!("refills of {} keys leave more than a step's keys over", cut.refill());
        }
        if own.memory_tile_bytes() > TileKind::Memory.limits().data_memory.0.into() {
            does_not_fit!("a memory tile cannot hold refills of {} keys", cut.refill());
        }
        Ok(own)
    }

    /// The queries of one column.
    pub fn span(&self) -> i64 {
        (self.cut.rows - 1) * self.row_step + self.moved_queries
    }

    pub fn item_columns(&self) -> i64 {
        if self.cut.shares_keys { self.cut.columns } else { 1 }
    }

    pub fn items_in_round(&self) -> i64 {
        self.cut.columns / self.item_columns()
    }

    pub fn items_in_batch(&self) -> Expr {
        self.attention.extent(Axis::Query).ceil_div(self.span() * self.item_columns())
    }

    pub fn items(&self) -> Expr {
        self.attention.batch_count() * self.items_in_batch()
    }

    pub fn rounds(&self) -> Expr {
        self.items().ceil_div(self.items_in_round())
    }

    pub fn refills(&self) -> Expr {
        self.attention.extent(Axis::Key).ceil_div(self.cut.refill())
    }

    pub fn steps(&self) -> Expr {
        self.refills() * self.cut.steps
    }

    /// The last refill is drawn back to end with the keys. If their number is static, this many arrive twice.
    pub fn repeated_keys(&self) -> i64 {
        self.attention.extent(Axis::Key).constant().map_or(0, |keys| (-keys).rem_euclid(self.cut.refill()))
    }

    /// Whether the host marks the keys that arrive twice, with a side of zeros and minus infinities.
    pub fn marks_keys(&self) -> bool {
        self.attention.extent(Axis::Key).constant().is_none()
    }

    /// Whether any side arrives with the values.
    pub fn has_shared_sides(&self) -> bool {
        self.marks_keys() || self.attention.sides.iter().any(|side| !side.varies_with(Axis::Query))
    }

    /// Whether the queries arrive with every step. They share their channel with any side that varies with both.
    pub fn streams_queries(&self) -> bool {
        self.attention.sides.iter().any(|side| side.varies_with(Axis::Query) && side.varies_with(Axis::Key))
    }

    /// Whether the values share a shim's channel with the keys. They can share the queries' only in a small, fixed ratio.
    pub fn has_values_beside_keys(&self) -> bool {
        !self.streams_queries() && self.refills().constant().is_none_or(|refills| refills > MAX_TURNS)
    }

    /// Whether the second product has the queries along its rows, which needs square micro tiles.
    pub fn sums_by_rows(&self) -> bool {
        self.micro[0] == self.micro[1]
    }

    /// Whether the keys lie in memory by columns, and can stay so.
    pub fn has_keys_by_columns(&self) -> bool {
        let key = &self.attention.key;
        let is_whole = |count: Expr| crate::tensors::is_whole_words(&count, key.element);
        key.strides[&Axis::Key] == 1.into() && is_whole(self.attention.extent(Axis::Key))
    }

    /// Whether a core writes its results as it holds its sums, for the DMA to put in order.
    pub fn sends_micro_tiles(&self) -> bool {
        self.sums_by_rows() || self.attention.result.element.bits() == 32
    }

    fn memory_tile_bytes(&self) -> i64 {
        let (attention, cut) = (self.attention, self.cut);
        let row = |operand: &crate::Operand, length: i64| operand.element.bytes() * length;
        let side = |side: &crate::Operand| {
            let along = |axis: Axis, count: i64| if side.varies_with(axis) { count } else { 1 };
            4 * along(Axis::Query, cut.rows * cut.queries) * along(Axis::Key, cut.refill())
        };
        let keys =
            cut.refill() * (row(&attention.key, attention.depth()) + row(&attention.value, attention.width()) + 4);
        let queries = row(&attention.query, attention.depth()) + row(&attention.result, attention.width());
        2 * (keys + cut.rows * cut.queries * queries + attention.sides.iter().map(side).sum::<i64>())
    }
}

fn divide_up(count: i64, divisor: i64) -> i64 {
    (count + divisor - 1) / divisor
}

pub fn product(factors: &[Element]) -> Product {
    Product { lhs: Factor::of(factors[0]), rhs: Factor::of(factors[1]), sum: Element::F32 }
}
