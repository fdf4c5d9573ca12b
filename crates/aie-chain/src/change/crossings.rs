//! The channels of memory tiles that use a neighbour's locks. They tie the two columns' changes to one another.

use aie_arch::{Channel, Neighbour, Register, Tile};
use aie_image::payload::{Block, Payload};

use crate::memory_tiles::chains;

#[derive(Clone, Copy)]
pub struct Crossing {
    pub tile: Tile,
    pub channel: Channel,
    /// The neighbour's.
    pub column: u8,
}

pub fn crossings(design: &Payload) -> Vec<Crossing> {
    let mut found = Vec::new();
    for ((tile, channel), chain) in chains(design) {
        let locks = chain.iter().flat_map(|(_, own)| own.acquire.into_iter().chain(own.release));
        let owners = Vec::from_iter(locks.filter_map(|lock| Some(tile.kind().split_dma_lock(lock.selector)?.0)));
        for (side, step) in [(Neighbour::West, -1), (Neighbour::East, 1)] {
            let column = tile.column.checked_add_signed(step).filter(|_| owners.contains(&side));
            found.extend(column.map(|column| Crossing { tile, channel, column }));
        }
    }
    found
}

/// Whether a block is a register of one of these channels.
pub fn is_of(crossings: &[Crossing], block: &Block) -> bool {
    let Some(Register::ChannelControl(channel) | Register::ChannelQueue(channel)) = block.register() else {
        return false;
    };
    crossings.iter().any(|own| own.tile == block.tile() && own.channel == channel)
}
