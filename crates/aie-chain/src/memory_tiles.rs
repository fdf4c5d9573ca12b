//! What a design has the channels of its memory tiles do.

use std::collections::{BTreeMap, HashMap};

use aie_arch::{Channel, Descriptor, DescriptorId, Register, Task, Tile, TileKind};
use aie_image::payload::{Block, Payload};

const KIND: TileKind = TileKind::Memory;

/// For each channel that is started, the descriptors that it runs round and round.
pub type Chains = BTreeMap<(Tile, Channel), Vec<(DescriptorId, Descriptor)>>;

/// The blocks of a design's start that are for memory tiles, each with its first register.
pub fn starts(design: &Payload) -> impl Iterator<Item = (Tile, Register, &[u32])> {
    let own = design.start.iter().filter(|block| block.tile().kind() == KIND);
    own.filter_map(|block| Some((block.tile(), block.register()?, &block.words[..])))
}

pub fn chains(design: &Payload) -> Chains {
    let mut descriptors = HashMap::new();
    for block in design.configuration.iter().chain(&design.start).filter(|block| block.tile().kind() == KIND) {
        let addresses = block.addressed().map(|(address, _)| address).step_by(KIND.descriptor_words());
        for (address, words) in addresses.zip(block.words.chunks_exact(KIND.descriptor_words())) {
            if let Some(Register::Descriptor(id, 0)) = Register::at_address(address) {
                descriptors.insert((block.tile(), id), Descriptor::decode(KIND, words));
            }
        }
    }
    let chain = |(tile, register, words): (Tile, Register, &[u32])| {
        let (Register::ChannelQueue(channel), &[task]) = (register, words) else { return None };
        let (first, numbered) = (Task::decode(task).first, |id| Some((id, *descriptors.get(&(tile, id))?)));
        let next = |(_, own): &(DescriptorId, Descriptor)| numbered(own.next.filter(|&id| id != first)?);
        let all = std::iter::successors(numbered(first), next).take(KIND.limits().descriptors.into());
        Some(((tile, channel), all.collect()))
    };
    starts(design).filter_map(chain).collect()
}

/// The design with other chains for the same channels. One that is left without descriptors is not started.
pub fn with_chains(design: &Payload, chains: &Chains) -> Option<Payload> {
    let (mut steady, mut counting) = (Vec::new(), Vec::new());
    for (&(tile, _), chain) in chains {
        for (&(id, own), &(next, _)) in chain.iter().zip(chain.iter().cycle().skip(1)) {
            let words = Descriptor { next: Some(next), ..own }.encode(KIND).ok()?;
            // The hardware counts iterations in the descriptor itself.
            let list = if own.iteration.wrap > 1 { &mut counting } else { &mut steady };
            list.push(Block { address: Register::Descriptor(id, 0).address(tile)?, words });
        }
    }
    let changed = |block: &Block| {
        let first = |channel: Channel| Some(chains.get(&(block.tile(), channel))?.first()?.0);
        match block.register().filter(|_| block.tile().kind() == KIND) {
            Some(Register::Descriptor(..)) => None,
            Some(Register::ChannelControl(channel)) => first(channel).map(|_| block.clone()),
            Some(Register::ChannelQueue(channel)) => {
                let task = Task { first: first(channel)?, runs: 1, issue_token: false };
                Some(Block { address: block.address, words: vec![task.encode().ok()?] })
            }
            _ => Some(block.clone()),
        }
    };
    let [configuration, start, stop] =
        [(steady, &design.configuration), (counting, &design.start), (Vec::new(), &design.stop)]
            .map(|(own, old)| own.into_iter().chain(old.iter().filter_map(changed)).collect());
    Some(Payload { configuration, start, stop, ..design.clone() })
}
