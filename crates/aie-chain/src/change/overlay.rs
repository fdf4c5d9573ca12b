//! The routes of control packets: one lane up each column, beside those of every design in a command.
//!
//! A packet's id has a bit for each tile of the column that takes it.

use std::collections::HashSet;
use std::sync::Arc;

use aie_arch::{
    Bundle, Channel, Device, Limits, MasterConfig, Port, Register, ShimMux, SlaveConfig, SlotConfig, Tile, TileKind,
};
use aie_image::payload::{Block, Payload, ShimChannel};

use super::array::columns;
use crate::Run;

const LANES: u8 = 6;
const CONTROL: Port = Port::new(Bundle::Control, 0);
/// The bit of a memory tile. Its registers are not where a core's are, so no packet is for both.
pub const MEMORY_ID: u8 = 1 << Device::CORE_ROWS;

#[derive(Clone, Copy)]
pub struct Overlay {
    pub device: Device,
    /// The shims' channel that sends the packets.
    pub channel: Channel,
    lane: u8,
    arbiter: u8,
}

/// The bit of a tile that is not a shim.
pub fn id_of(tile: Tile) -> u8 {
    tile.row.checked_sub(Tile::FIRST_CORE_ROW).map_or(MEMORY_ID, |row| 1 << row)
}

pub fn word(tile: Tile, register: Register, value: u32) -> Block {
    Block { address: register.address(tile).expect("each tile of its kind has this register"), words: vec![value] }
}

impl Overlay {
    /// One that none of `designs` is in the way of, unless they are all the same.
    pub fn beside<'a>(designs: impl Iterator<Item = &'a Arc<Payload>> + Clone) -> Option<Overlay> {
        let first = designs.clone().next()?;
        designs.clone().any(|own| !own.has_design_of(first)).then_some(())?;
        let uses = |channel| designs.clone().flat_map(|own| &own.channels).filter(|own| own.channel == channel).count();
        let channel = [1, 0].map(Channel::mm2s).into_iter().min_by_key(|&channel| uses(channel))?;
        let (mut lanes, mut arbiters, mut seen) =
            (Vec::from_iter(0..LANES), Vec::from_iter(0..Limits::ARBITERS), HashSet::new());
        for design in designs.filter(|own| seen.insert(Arc::as_ptr(own))) {
            let mut blocks = [&design.configuration, &design.routes, &design.start, &design.stop].into_iter().flatten();
            let is_inside = |block: &Block| {
                let [(first, _), (last, _)] = [0, block.words.len().max(1) - 1]
                    .map(|word| Tile::split_address(block.address.wrapping_add(4 * word as u32)));
                first == last && design.device.contains(first)
            };
            blocks.all(is_inside).then_some(())?;
            for (address, value) in design.routes.iter().flat_map(Block::addressed) {
                let (tile, offset) = Tile::split_address(address);
                let is_shim = tile.kind() == TileKind::Shim;
                match Register::at(tile.kind(), offset)? {
                    Register::Master(CONTROL) if !is_shim => return None,
                    Register::Slave(port) | Register::Slot(port, _) if port.bundle == Bundle::Trace => return None,
                    Register::Master(Port { bundle: Bundle::North, index }) => lanes.retain(|&own| own != index),
                    Register::Slave(Port { bundle: Bundle::South, index }) if !is_shim => {
                        lanes.retain(|&own| own != index)
                    }
                    Register::Slot(..) if !is_shim => {
                        arbiters.retain(|&own| SlotConfig::decode(value).is_none_or(|slot| slot.arbiter != own));
                    }
                    _ => {}
                }
            }
        }
        Some(Overlay { device: first.device, channel, lane: *lanes.last()?, arbiter: *arbiters.first()? })
    }

    /// The same, with the channel that a run needs the least. The other can then start while the packets are under way.
    pub fn before(self, run: &Run) -> Overlay {
        let channels = [self.channel.index, 1 - self.channel.index].map(Channel::mm2s);
        let least = channels.into_iter().min_by_key(|own| run.sent_bytes[usize::from(own.index)]);
        Overlay { channel: least.unwrap_or(self.channel), ..self }
    }

    /// The output of a shim or another tile that leads up the column.
    pub fn north(self) -> Port {
        Port::new(Bundle::North, self.lane)
    }

    /// The addresses and values that join a shim's channel to the lane: its mux's bits, its input, and the lane's output.
    pub fn shim_settings(self, shim: Tile) -> [(u32, u32); 3] {
        let (mux, port) = (ShimMux::of(self.channel), TileKind::Shim.dma_port(self.channel));
        let from_channel = MasterConfig::Circuit { slave: TileKind::Shim.slave_position(port).unwrap_or(0) }.encode();
        let settings = [
            (mux.register, mux.dma_bits()),
            (Register::Slave(port), SlaveConfig::Circuit.encode()),
            (Register::Master(self.north()), from_channel),
        ];
        settings.map(|(register, value)| (word(shim, register, 0).address, value))
    }

    /// The design with the channel joined to the lane wherever it has no use for it, so that no change need do that.
    pub fn joined_to(self, design: &Payload) -> Payload {
        let mut joined = design.clone();
        let is_spare = |&column: &u8| !design.channels.contains(&ShimChannel { column, channel: self.channel });
        for (address, value) in
            columns(design).into_iter().filter(is_spare).flat_map(|column| self.shim_settings(Tile::shim(column)))
        {
            let position = |block: &Block| block.addressed().position(|(own, _)| own == address);
            match joined.routes.iter_mut().find_map(|block| position(block).map(|at| &mut block.words[at])) {
                Some(word) => *word |= value,
                None => joined.routes.push(Block { address, words: vec![value] }),
            }
        }
        joined
    }

    pub fn top(self, column: u8) -> Tile {
        Tile::core(column, self.device.rows() - 1)
    }

    /// The switch settings of a column, but for its shim's.
    pub fn routes(self, column: u8) -> Vec<Block> {
        const TAKES: u8 = 0;
        const TAKES_AND_PASSES: u8 = 1;
        const PASSES: u8 = 2;
        let (south, arbiter) = (Port::new(Bundle::South, self.lane), self.arbiter);
        let output = |selects: [u8; 2]| {
            MasterConfig::Packet { arbiter, selects: 1 << selects[0] | 1 << selects[1], drop_header: false }.encode()
        };
        let mut blocks = Vec::new();
        for tile in (1..=self.top(column).row).map(|row| Tile::new(column, row)) {
            let (id, is_top) = (id_of(tile), tile == self.top(column));
            let above = if id == MEMORY_ID { MEMORY_ID - 1 } else { MEMORY_ID - 2 * id };
            let rules = [(id, id | above, TAKES), (id, id, TAKES_AND_PASSES), (0, 0, PASSES)];
            let rules = rules.map(|(id, mask, select)| SlotConfig { id, mask, arbiter, select }.encode());
            blocks.push(Block {
                words: rules[..if is_top { 1 } else { 3 }].to_vec(),
                ..word(tile, Register::Slot(south, 0), 0)
            });
            blocks.push(word(tile, Register::Slave(south), SlaveConfig::Packet.encode()));
            blocks.push(word(tile, Register::Master(CONTROL), output([TAKES, TAKES_AND_PASSES])));
            blocks.extend(
                (!is_top).then(|| word(tile, Register::Master(self.north()), output([TAKES_AND_PASSES, PASSES]))),
            );
        }
        blocks
    }
}
