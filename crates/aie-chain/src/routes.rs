//! Where a design's streams lead, as its switch settings say.

use std::collections::{BTreeMap, BTreeSet};

use aie_arch::{Channel, Direction, MasterConfig, Port, Register, SlotConfig, Tile, TileKind};
use aie_image::payload::{Block, Payload, ShimChannel};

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

    /// The inputs of switches that the words of a sending channel pass.
    fn reached(&self, tile: Tile, channel: Channel) -> BTreeSet<(Tile, Port)> {
        let mut pending = vec![(tile, tile.kind().dma_port(channel))];
        let mut seen = BTreeSet::from_iter(pending.clone());
        while let Some((tile, input)) = pending.pop() {
            let next = self.outputs(tile, input).into_iter().filter_map(|output| output.across(tile));
            pending.extend(next.filter(|&own| seen.insert(own)));
        }
        seen
    }

    /// The channel of the memory tile above that is at the other end of a shim's, if that is all there is.
    pub fn partner(&self, ShimChannel { column, channel }: ShimChannel) -> Option<Channel> {
        let ends = [Tile::shim(column), Tile::memory(column)];
        let is_joined = |(from, sender): (Tile, Channel), (to, receiver): (Tile, Channel)| {
            let reached = Vec::from_iter(self.reached(from, sender).into_iter().filter(|own| own.0 != from));
            matches!(reached[..], [(tile, input)] if tile == to && self.outputs(to, input) == [to.kind().dma_port(receiver)])
        };
        TileKind::Memory.channels().find(|&own| match (channel.direction, own.direction) {
            (Direction::Mm2s, Direction::S2mm) => is_joined((ends[0], channel), (ends[1], own)),
            (Direction::S2mm, Direction::Mm2s) => is_joined((ends[1], own), (ends[0], channel)),
            _ => false,
        })
    }

    /// Whether a shim's channel can start while the cores are being loaded. `lent` sends the packets.
    pub fn can_start(&self, own: ShimChannel, lent: Channel) -> bool {
        own.channel.direction == Direction::S2mm || (own.channel != lent && self.partner(own).is_some())
    }

    /// Whether a block starts a channel whose words leave its column. Columns are not in step, so it must wait for all.
    pub fn starts_sending_away(&self, block: &Block) -> bool {
        let (Some(Register::ChannelQueue(channel)), first) = (block.register(), block.tile()) else {
            return false;
        };
        let leaves = || self.reached(first, channel).iter().any(|(tile, _)| tile.column != first.column);
        channel.direction == Direction::Mm2s && leaves()
    }
}
