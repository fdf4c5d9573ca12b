//! The shims' channels that can start on a run's transfers while its cores are still being loaded.

use std::collections::{BTreeMap, BTreeSet};

use aie_arch::{Bundle, Channel, Direction, MasterConfig, Port, Register, SlotConfig, Tile, TileKind};
use aie_image::payload::{Block, Payload, ShimChannel};

use super::crossings::{register_at, tile_of};

/// A design's switch settings.
pub struct Routes(BTreeMap<u32, u32>);

impl Routes {
    pub fn of(design: &Payload) -> Routes {
        Routes(design.routes.iter().flat_map(Block::addressed).collect())
    }

    /// The outputs of a switch that an input may feed.
    fn outputs(&self, tile: Tile, input: Port) -> Vec<Port> {
        let value = |register: Register| self.0.get(&register.address(tile)?).copied();
        let rules = (0..4).filter_map(|slot| SlotConfig::decode(value(Register::Slot(input, slot))?));
        let arbiters = Vec::from_iter(rules.map(|rule| rule.arbiter));
        let is_fed = |output: &Port| match value(Register::Master(*output)).map(MasterConfig::decode) {
            Some(MasterConfig::Circuit { slave }) => tile.kind().slave_position(input) == Some(slave),
            Some(MasterConfig::Packet { arbiter, .. }) => arbiters.contains(&arbiter),
            _ => false,
        };
        tile.kind().masters().filter(is_fed).collect()
    }

    /// Whether a shim's channel receives, or sends no further than its own memory tile. `lent` sends the packets.
    pub fn can_start(&self, ShimChannel { column, channel }: ShimChannel, lent: Channel) -> bool {
        let shim = Tile::shim(column);
        let ends_above = |output: &Port| {
            let above = output.across(shim).filter(|_| output.bundle == Bundle::North);
            above.is_some_and(|(tile, input)| self.outputs(tile, input).iter().all(|own| own.bundle == Bundle::Dma))
        };
        let stays_near = || self.outputs(shim, TileKind::Shim.dma_port(channel)).iter().all(ends_above);
        channel.direction == Direction::S2mm || (channel != lent && stays_near())
    }

    /// Whether a block starts a channel whose words leave its column. Columns are not in step, so it must wait for all.
    pub fn starts_sending_away(&self, block: &Block) -> bool {
        let (Some(Register::ChannelQueue(channel)), first) = (register_at(block.address), tile_of(block)) else {
            return false;
        };
        let mut pending =
            Vec::from_iter((channel.direction == Direction::Mm2s).then(|| (first, first.kind().dma_port(channel))));
        let mut seen = BTreeSet::new();
        while let Some((tile, input)) = pending.pop() {
            if tile.column != first.column {
                return true;
            }
            let next = self.outputs(tile, input).into_iter().filter_map(|output| output.across(tile));
            pending.extend(next.filter(|&own| seen.insert(own)));
        }
        false
    }
}
