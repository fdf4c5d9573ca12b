//! The register map of each kind of tile. A register that both chips have is at the same offset in both.

use std::fmt;
use std::ops::Range;

use crate::{
    Bytes, Channel, ChannelControl, DescriptorField, DescriptorId, Direction, Field, Limits, LockId, MasterConfig,
    Merge, Port, SlaveConfig, SlotConfig, Task, Tile, TileKind,
};

/// Of [`Register::CoreControl`]: the core runs while this is set.
pub const CORE_ENABLE: Field = Field::new("enable", 0, 1);
/// Of [`Register::CoreControl`]: the core is held at its first instruction while this is set, as at power-on.
pub const CORE_RESET: Field = Field::new("reset", 1, 1);
/// What a shim's address for a host buffer exceeds the driver's by.
pub const SHIM_HOST_OFFSET: u64 = 0x8000_0000;

/// Of [`Register::Cascade`]: the input comes from the west, not the north.
pub const CASCADE_FROM_WEST: Field = Field::new("input", 0, 1);
/// Of [`Register::Cascade`]: the output goes to the east, not the south.
pub const CASCADE_TO_EAST: Field = Field::new("output", 1, 1);
/// Of [`Register::ProcessorBus`].
pub const PROCESSOR_BUS_ENABLE: Field = Field::new("enable", 0, 1);

const LOCK_VALUE: Field = Field::new("value", 0, 6);

/// A 32-bit word of a tile's address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Register {
    Data(Bytes),
    Program(Bytes),
    /// The given word of a descriptor.
    Descriptor(DescriptorId, u8),
    ChannelControl(Channel),
    /// Writing an encoded [`Task`] queues it.
    ChannelQueue(Channel),
    ChannelStatus(Channel),
    /// The word with which a memory tile's sending channel of this index pads. See [`crate::Chip::has_pad_values`].
    PadValue(u8),
    /// Writing sets the lock's value.
    Lock(LockId),
    /// Reading makes the request, and gives 1 if it succeeded.
    LockRequest {
        lock: LockId,
        acquire: bool,
        value: i8,
    },
    CoreControl,
    CoreStatus,
    /// Lets the core read and write its tile's registers.
    ProcessorBus,
    /// The directions of the core's cascade.
    Cascade,
    /// At this offset, part of the event network that turns a hardware error into an interrupt.
    ErrorReporting(u32),
    Master(Port),
    Slave(Port),
    /// The given packet rule of a slave.
    Slot(Port, u8),
    /// The given word of an arbiter's [`Merge`].
    Merge(u8, u8),
    ShimMux,
    ShimDemux,
    /// The given word of the widths of a shim's streams to programmable logic, which an NPU lacks.
    LogicInterface(u8),
}

/// Where each group of a tile's registers starts.
struct Map {
    descriptors: u32,
    channels: u32,
    /// For receiving and for sending channels.
    status: [u32; 2],
    locks: u32,
    lock_requests: u32,
    switch: u32,
    error_reporting: &'static [Range<u32>],
}

const MAPS: [Map; 3] = [
    Map {
        descriptors: 0x1_d000,
        channels: 0x1_d200,
        status: [0x1_d220, 0x1_d228],
        locks: 0x1_4000,
        lock_requests: 0x4_0000,
        switch: 0x3_f000,
        error_reporting: &[0x1_5000..0x1_5014, 0x3_4010..0x3_40d0, 0x3_4500..0x3_4518, 0x3_5000..0x3_5060],
    },
    Map {
        descriptors: 0xa_0000,
        channels: 0xa_0600,
        status: [0xa_0660, 0xa_0680],
        locks: 0xc_0000,
        lock_requests: 0xd_0000,
        switch: 0xb_0000,
        error_reporting: &[0x9_4010..0x9_40d0, 0x9_4500..0x9_4524],
    },
    Map {
        descriptors: 0x1_d000,
        channels: 0x1_de00,
        status: [0x1_df00, 0x1_df10],
        locks: 0x1_f000,
        lock_requests: 0x4_0000,
        switch: 0x3_f000,
        error_reporting: &[
            0x1_4010..0x1_4090,
            0x1_4500..0x1_4520,
            0x3_2034..0x3_2038,
            0x3_2110..0x3_2114,
            0x3_4010..0x3_4090,
            0x3_4500..0x3_4524,
        ],
    },
];
const PROGRAM: u32 = 0x2_0000;
const CORE_CONTROL: u32 = 0x3_2000;
const CORE_STATUS: u32 = 0x3_2004;
const PROCESSOR_BUS: u32 = 0x3_2038;
const CASCADE: u32 = 0x3_6060;
const SHIM_MUX: u32 = 0x1_f000;
const SHIM_DEMUX: u32 = 0x1_f004;
const LOGIC_INTERFACE: u32 = 0x3_3000;
const PAD_VALUES: u32 = 0xa_06e0;
const SLAVES: u32 = 0x100;
const SLOTS: u32 = 0x200;
const MERGES: u32 = 0x800;
const MERGE_PITCH: u32 = 0x10;
const DESCRIPTOR_PITCH: u32 = 0x20;
const CHANNEL_PITCH: u32 = 8;
const LOCK_PITCH: u32 = 0x10;
const LOCK_REQUEST_PITCH: u32 = 0x400;
const SLOTS_PITCH: u32 = 4 * Limits::SLOTS as u32;

impl Register {
    /// The offset in a tile of `kind`, if it has this register.
    pub fn offset(self, kind: TileKind) -> Option<u32> {
        let map = &MAPS[kind as usize];
        let channel = |channel| map.channels + CHANNEL_PITCH * u32::from(kind.channel_position(channel));
        let slave = |port| kind.slave_position(port).map(u32::from);
        let offset = match self {
            Register::Data(offset) => offset.0,
            Register::Program(offset) => PROGRAM.checked_add(offset.0)?,
            Register::Descriptor(id, word) => {
                map.descriptors + DESCRIPTOR_PITCH * u32::from(id.0) + 4 * u32::from(word)
            }
            Register::ChannelControl(which) => channel(which),
            Register::ChannelQueue(which) => channel(which) + 4,
            Register::ChannelStatus(which) => map.status[which.direction as usize] + 4 * u32::from(which.index),
            Register::Lock(id) => map.locks + LOCK_PITCH * u32::from(id.0),
            Register::LockRequest { lock, acquire, value } => {
                let word = u32::from(acquire) << 7 | value as u32 & 0x7f;
                map.lock_requests + LOCK_REQUEST_PITCH * u32::from(lock.0) + 4 * word
            }
            Register::PadValue(index) => PAD_VALUES + 4 * u32::from(index),
            Register::ProcessorBus => PROCESSOR_BUS,
            Register::Cascade => CASCADE,
            Register::ErrorReporting(offset) => offset,
            Register::CoreControl => CORE_CONTROL,
            Register::CoreStatus => CORE_STATUS,
            Register::Master(port) => map.switch + 4 * u32::from(kind.master_position(port)?),
            Register::Slave(port) => map.switch + SLAVES + 4 * slave(port)?,
            Register::Slot(port, slot) => map.switch + SLOTS + SLOTS_PITCH * slave(port)? + 4 * u32::from(slot),
            Register::Merge(arbiter, word) => {
                map.switch + MERGES + MERGE_PITCH * u32::from(arbiter) + 4 * u32::from(word)
            }
            Register::LogicInterface(word) => LOGIC_INTERFACE + 4 * u32::from(word),
            Register::ShimMux => SHIM_MUX,
            Register::ShimDemux => SHIM_DEMUX,
        };
        (Register::at(kind, offset) == Some(self)).then_some(offset)
    }

    /// The array address of this register of `tile`, if it has one.
    pub fn address(self, tile: Tile) -> Option<u32> {
        self.offset(tile.kind()).map(|offset| tile.address(offset))
    }

    pub fn at_address(address: u32) -> Option<Register> {
        let (tile, offset) = Tile::split_address(address);
        Register::at(tile.kind(), offset)
    }

    /// The register at `offset` in a tile of `kind`.
    pub fn at(kind: TileKind, offset: u32) -> Option<Register> {
        let (map, limits) = (&MAPS[kind as usize], kind.limits());
        if !offset.is_multiple_of(4) {
            return None;
        }
        // The entry and the word in it, when the offset is in a table of `count` entries.
        let entry = |start: u32, pitch: u32, count: u32| {
            let inside = offset.checked_sub(start).filter(|&inside| inside < pitch * count)?;
            Some(((inside / pitch) as u8, (inside % pitch / 4) as u8))
        };
        let ports = SLAVES / 4;
        if offset < limits.data_memory.0 {
            Some(Register::Data(Bytes(offset)))
        } else if (PROGRAM..PROGRAM + limits.program_memory.0).contains(&offset) {
            Some(Register::Program(Bytes(offset - PROGRAM)))
        } else if let Some((id, word)) = entry(map.descriptors, DESCRIPTOR_PITCH, limits.descriptors.into()) {
            (usize::from(word) < kind.descriptor_words()).then_some(Register::Descriptor(DescriptorId(id), word))
        } else if let Some((position, word)) = entry(map.channels, CHANNEL_PITCH, 2 * u32::from(limits.channels)) {
            let channel = kind.channels().nth(position.into())?;
            Some(if word == 0 { Register::ChannelControl(channel) } else { Register::ChannelQueue(channel) })
        } else if let Some((index, _)) = entry(map.status[0], 4, limits.channels.into()) {
            Some(Register::ChannelStatus(Channel::s2mm(index)))
        } else if let Some((index, _)) = entry(map.status[1], 4, limits.channels.into()) {
            Some(Register::ChannelStatus(Channel::mm2s(index)))
        } else if let Some((id, word)) = entry(map.locks, LOCK_PITCH, limits.locks.into()) {
            (word == 0).then_some(Register::Lock(LockId(id)))
        } else if let Some((id, word)) = entry(map.lock_requests, LOCK_REQUEST_PITCH, limits.locks.into()) {
            Some(Register::LockRequest { lock: LockId(id), acquire: word >> 7 != 0, value: (word << 1) as i8 >> 1 })
        } else if map.error_reporting.iter().any(|range| range.contains(&offset)) {
            Some(Register::ErrorReporting(offset))
        } else if let Some((position, _)) = entry(map.switch, 4, ports) {
            kind.masters().nth(position.into()).map(Register::Master)
        } else if let Some((position, _)) = entry(map.switch + SLAVES, 4, ports) {
            kind.slaves().nth(position.into()).map(Register::Slave)
        } else if let Some((position, slot)) = entry(map.switch + SLOTS, SLOTS_PITCH, ports) {
            kind.slaves().nth(position.into()).map(|port| Register::Slot(port, slot))
        } else if let Some((arbiter, word)) = entry(map.switch + MERGES, MERGE_PITCH, Merge::ARBITERS.into()) {
            (word <= Merge::CONTROL_WORD).then_some(Register::Merge(arbiter, word))
        } else {
            match (kind, offset) {
                (TileKind::Core, CORE_CONTROL) => Some(Register::CoreControl),
                (TileKind::Core, CORE_STATUS) => Some(Register::CoreStatus),
                (TileKind::Core, PROCESSOR_BUS) => Some(Register::ProcessorBus),
                (TileKind::Core, CASCADE) => Some(Register::Cascade),
                (TileKind::Memory, _) => {
                    entry(PAD_VALUES, 4, limits.channels.into()).map(|(index, _)| Register::PadValue(index))
                }
                (TileKind::Shim, SHIM_MUX) => Some(Register::ShimMux),
                (TileKind::Shim, SHIM_DEMUX) => Some(Register::ShimDemux),
                (TileKind::Shim, _) => entry(LOGIC_INTERFACE, 4, 4).map(|(word, _)| Register::LogicInterface(word)),
                _ => None,
            }
        }
    }

    /// The writable fields of this register in a tile of `kind`. Memory and status words have none.
    pub fn fields(self, kind: TileKind) -> Vec<Field> {
        match self {
            Register::Data(_) | Register::Program(_) | Register::ChannelStatus(_) | Register::CoreStatus => Vec::new(),
            Register::Descriptor(_, word) => {
                let places = DescriptorField::ALL.iter().map(|field| field.place(kind));
                places.filter(|(at, field)| *at == usize::from(word) && field.width > 0).map(|place| place.1).collect()
            }
            Register::ChannelControl(_) if kind == TileKind::Shim => ChannelControl::SHIM_FIELDS.into(),
            Register::ChannelControl(_) => ChannelControl::TILE_FIELDS.into(),
            Register::ChannelQueue(_) => Task::FIELDS.into(),
            Register::LockRequest { .. } | Register::ErrorReporting(_) | Register::LogicInterface(_) => Vec::new(),
            Register::Merge(_, Merge::CONTROL_WORD) => vec![Merge::ENABLE],
            Register::Merge(..) => Merge::TURN_FIELDS.into(),
            Register::PadValue(_) => vec![Field::new("value", 0, 32)],
            Register::ProcessorBus => vec![PROCESSOR_BUS_ENABLE],
            Register::Cascade => vec![CASCADE_FROM_WEST, CASCADE_TO_EAST],
            Register::Lock(_) => vec![LOCK_VALUE],
            Register::CoreControl => vec![CORE_ENABLE, CORE_RESET],
            Register::Master(_) => MasterConfig::FIELDS.into(),
            Register::Slave(_) => SlaveConfig::FIELDS.into(),
            Register::Slot(..) => SlotConfig::FIELDS.into(),
            Register::ShimMux => ShimMux::MUX_FIELDS.into(),
            Register::ShimDemux => ShimMux::DEMUX_FIELDS.into(),
        }
    }

    /// The name that this register shares with the others of its group.
    pub const fn group(self) -> &'static str {
        match self {
            Register::Data(_) => "data memory",
            Register::Program(_) => "program memory",
            Register::Descriptor(..) => "descriptor",
            Register::ChannelControl(_) => "channel control",
            Register::ChannelQueue(_) => "channel queue",
            Register::ChannelStatus(_) => "channel status",
            Register::Lock(_) => "lock",
            Register::LockRequest { .. } => "lock request",
            Register::PadValue(_) => "pad value",
            Register::ProcessorBus => "processor bus",
            Register::Cascade => "cascade control",
            Register::ErrorReporting(_) => "error reporting",
            Register::CoreControl => "core control",
            Register::CoreStatus => "core status",
            Register::Master(_) => "switch master",
            Register::Slave(_) => "switch slave",
            Register::Slot(..) => "switch slot",
            Register::Merge(..) => "switch merge",
            Register::LogicInterface(_) => "logic interface",
            Register::ShimMux => "mux",
            Register::ShimDemux => "demux",
        }
    }
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.group())?;
        match *self {
            Register::Data(offset) | Register::Program(offset) => write!(f, " {:#x}", offset.0),
            Register::Descriptor(id, word) => write!(f, " {} word {word}", id.0),
            Register::ChannelControl(which) | Register::ChannelQueue(which) | Register::ChannelStatus(which) => {
                write!(f, " {which}")
            }
            Register::Lock(id) | Register::LockRequest { lock: id, .. } => write!(f, " {}", id.0),
            Register::ErrorReporting(offset) => write!(f, " {offset:#x}"),
            Register::PadValue(index) => write!(f, " of {}", Channel::mm2s(index)),
            Register::Merge(arbiter, word) => write!(f, " {arbiter} word {word}"),
            Register::LogicInterface(word) => write!(f, " word {word}"),
            Register::ProcessorBus | Register::Cascade => Ok(()),
            Register::Master(port) | Register::Slave(port) => write!(f, " {port}"),
            Register::Slot(port, slot) => write!(f, " {slot} of {port}"),
            Register::CoreControl | Register::CoreStatus | Register::ShimMux | Register::ShimDemux => Ok(()),
        }
    }
}

/// The setting that joins a shim's DMA channel to its south port: `field` of `register` must hold [`ShimMux::DMA`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShimMux {
    pub register: Register,
    pub field: Field,
}

impl ShimMux {
    pub const DMA: u32 = 1;
    const MUX_FIELDS: [Field; 4] = [
        Field::new("south 3", 10, 2),
        Field::new("south 7", 14, 2),
        Field::new("south 2", 8, 2),
        Field::new("south 6", 12, 2),
    ];
    const DEMUX_FIELDS: [Field; 4] = [
        Field::new("south 2", 4, 2),
        Field::new("south 3", 6, 2),
        Field::new("south 4", 8, 2),
        Field::new("south 5", 10, 2),
    ];

    pub const fn of(channel: Channel) -> ShimMux {
        let index = channel.index as usize;
        match channel.direction {
            Direction::Mm2s => ShimMux { register: Register::ShimMux, field: ShimMux::MUX_FIELDS[index] },
            Direction::S2mm => ShimMux { register: Register::ShimDemux, field: ShimMux::DEMUX_FIELDS[index] },
        }
    }

    /// The bits to set in the register.
    pub const fn dma_bits(self) -> u32 {
        self.field.bits(ShimMux::DMA)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Bundle;

    #[test]
    fn offsets_match_the_register_reference() {
        let known = [
            (TileKind::Shim, Register::ChannelQueue(Channel::mm2s(0)), 0x1_d214),
            (TileKind::Shim, Register::Slave(Port::new(Bundle::South, 3)), 0x3_f114),
            (TileKind::Memory, Register::ChannelControl(Channel::mm2s(5)), 0xa_0658),
            (TileKind::Memory, Register::Master(Port::new(Bundle::North, 0)), 0xb_002c),
            (TileKind::Memory, Register::Slot(Port::new(Bundle::Control, 0), 0), 0xb_0260),
            (TileKind::Core, Register::Slave(Port::new(Bundle::East, 3)), 0x3_f158),
            (TileKind::Memory, Register::Merge(1, 2), 0xb_0818),
            (TileKind::Core, Register::Lock(LockId(1)), 0x1_f010),
        ];
        for (kind, register, offset) in known {
            assert_eq!(register.offset(kind), Some(offset), "{register} of a {kind}");
        }
    }

    #[test]
    fn a_register_that_a_tile_lacks_has_no_offset() {
        assert_eq!(Register::CoreControl.offset(TileKind::Memory), None);
        assert_eq!(Register::Lock(LockId(16)).offset(TileKind::Core), None);
        assert_eq!(Register::ChannelQueue(Channel::s2mm(2)).offset(TileKind::Core), None);
    }
}
