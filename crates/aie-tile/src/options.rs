//! What the user may choose.

use aie_arch::Device;
use serde::{Deserialize, Serialize};

/// Control packets carry four words of code behind two of headers.
const KILOBYTE_PACKET_WORDS: u32 = 384;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    pub device: Device,
    pub pipeline: TilePipeline,
    pub precision: Precision,
    /// Forces one core's `[m, n, k]` in a contraction.
    pub core_tile: Option<[u32; 3]>,
    /// Forces the `[m, n, k]` that a memory tile holds for one core: an L2 tile of core tiles, and a refill's depth.
    pub memory_tile: Option<[u32; 3]>,
    /// The least stack that each core gets, in bytes.
    pub stack_size: u32,
    /// Whether other designs run between its launches, so that each must load this one again.
    pub switches: bool,
    /// If so, and a plan is known: how many times a core runs its program in a launch.
    pub passes: Option<u32>,
    /// What each of the dispatch's dynamic sizes is in a usual call, if that is known.
    pub usual_sizes: Vec<i64>,
    /// Gives each operand of work without a multiplier one buffer in a core, which takes half the descriptors.
    pub single_buffers: bool,
}

impl Options {
    /// Whether products of floats are in block floating point.
    pub fn multiplies_blocks(&self) -> bool {
        matches!(self.precision, Precision::Bfp16 | Precision::Fast) && self.device.chip().has_block_floats()
    }

    pub fn codegen(&self) -> aie_codegen::Options {
        let (bfp16, fast) = (self.multiplies_blocks(), self.precision == Precision::Fast);
        let kilobyte = KILOBYTE_PACKET_WORDS * self.device.chip().default_machine().control_word.0 as u32;
        aie_codegen::Options { bfp16, fast, kilobyte_cycles: self.passes.map_or(0, |passes| kilobyte / passes.max(1)) }
    }
}

/// A restriction of the search. One that does not apply to a dispatch's kind of work leaves that search free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TilePipeline {
    #[default]
    Auto,
    /// Packs at both memory levels.
    Pack,
    /// Plain copies into the memory tile, and packs only into the core.
    PadPack,
    /// `Pack`, with the first and last reduction steps peeled to take the fill and the epilogue.
    PackPeel,
    /// `PackPeel`, with several core tiles for each resident L2 tile.
    #[serde(rename = "pack-peel-4-level-tiling")]
    PackPeel4LevelTiling,
    /// `Pack`, with one row of a convolution's window in each refill.
    ConvDecompose,
    /// Maps and reductions, by plain copies.
    GeneralCopy,
}

impl TilePipeline {
    pub(crate) fn packs_in_memory_tile(self) -> bool {
        !matches!(self, TilePipeline::PadPack | TilePipeline::GeneralCopy)
    }

    pub fn peels(self) -> bool {
        matches!(self, TilePipeline::PackPeel | TilePipeline::PackPeel4LevelTiling | TilePipeline::GeneralCopy)
    }
}

/// What a contraction's float inputs go through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Precision {
    #[default]
    Exact,
    Bf16,
    Bfp16,
    /// The chip's fastest of those, and every other float operation about as accurate as a bf16.
    Fast,
}
