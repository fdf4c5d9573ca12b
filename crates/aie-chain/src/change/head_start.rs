//! The shims' channels that can start on a run's transfers while its cores are still being loaded.

use std::collections::BTreeMap;

use aie_arch::{Bundle, Channel, Direction, MasterConfig, Port, Register, Tile, TileKind};
use aie_image::payload::{Block, Payload, ShimChannel};

/// Those of `channels` that receive, or whose words go no further than their own memory tile. `lent` sends the packets.
pub fn channels(design: &Payload, channels: &[ShimChannel], lent: Channel) -> Vec<ShimChannel> {
    let routes = BTreeMap::from_iter(design.routes.iter().flat_map(Block::addressed));
    // The one output of a switch that an input feeds.
    let output = |tile: Tile, input: Port| {
        let circuit = MasterConfig::Circuit { slave: tile.kind().slave_position(input)? }.encode();
        let is_fed = |port: &Port| Register::Master(*port).address(tile).and_then(|at| routes.get(&at)) == Some(&circuit);
        let [only] = Vec::from_iter(tile.kind().masters().filter(is_fed))[..] else { return None };
        Some(only)
    };
    let ends_in_memory_tile = |own: &ShimChannel| {
        let north = output(Tile::shim(own.column), TileKind::Shim.dma_port(own.channel))?;
        let (above, input) = north.across(Tile::shim(own.column)).filter(|_| north.bundle == Bundle::North)?;
        output(above, input).filter(|port| port.bundle == Bundle::Dma)
    };
    let can_start = |own: &&ShimChannel| {
        own.channel.direction == Direction::S2mm || (own.channel != lent && ends_in_memory_tile(own).is_some())
    };
    channels.iter().filter(can_start).copied().collect()
}
