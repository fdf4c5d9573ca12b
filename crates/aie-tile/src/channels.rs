//! Which of a core's DMA channels each operand takes. The nest records it, and the cost model prices it.
//!
//! A core has two input channels. The operands that arrive at each step own them: a channel's are one ring of buffers,
//! so its chain is short however long the reduction. Any other operand is multiplexed onto the last of those channels.

use aie_arch::TileKind;
use aie_ir::nest::Channel;

use crate::geometry::{Geometry, Holding};
use crate::layout::Operand;
use crate::work::Class;

impl<'a> Geometry<'a> {
    /// Each moved operand, with its channel.
    pub fn channels(self) -> Vec<(&'a Operand, Channel)> {
        let streamed = || self.moved().filter(|own| own.class.arrives_each_step());
        // Streams from another column cannot share their channel with those of the core's own.
        let crosses = |operand: &Operand| self.holding(operand) == Holding::Row;
        let has_crossing = streamed().any(crosses);
        let inputs = streamed().count().min(2);
        // A factor with several operands keeps them on the first channel, whose chain then repeats at each step.
        let count = |class: Class| streamed().filter(|own| own.class == class).count();
        let lone = [(Class::Lhs, Class::Rhs), (Class::Rhs, Class::Lhs)]
            .into_iter()
            .find_map(|(own, other)| (count(own) == 1 && count(other) > 1).then_some(own))
            .filter(|_| self.layout.multiplier.is_some());
        // A channel with several operands serves its slices in turn, so a mask joins the factor that has fewer.
        let slices = |class: Class| streamed().filter(|own| own.class == class).map(|own| self.slices(own).0).max();
        let joins = |operand: &Operand, lone: Class| {
            let is_mask = self.layout.work.masks.contains(&operand.value);
            lone == operand.class || (is_mask && slices(lone) < slices(operand.class))
        };
        let channel = |operand: &Operand| {
            let index = match streamed().position(|own| own.value == operand.value) {
                None if operand.class == Class::Output => 0,
                None => inputs.saturating_sub(1),
                Some(_) if has_crossing => usize::from(!crosses(operand)),
                Some(position) => lone.map_or(position % 2, |lone| usize::from(joins(operand, lone))),
            };
            let (index, multiplexed) = (index as u8, matches!(operand.class, Class::Side(_)));
            Channel { index, shim: index ^ u8::from(self.apart(operand).is_some()), multiplexed, packets: false }
        };
        let mut all: Vec<_> = self.moved().map(|operand| (operand, channel(operand))).collect();

        // A memory tile's channel for each slice is fastest. It needs one for each input in any case, and one for the shim.
        let mut spare = i64::from(TileKind::Memory.limits().channels) - inputs as i64 - 1;
        for index in 0..2 {
            let is_own =
                |(operand, channel): &(&Operand, Channel)| operand.class != Class::Output && channel.index == index;
            let extra = all.iter().find(|own| is_own(own)).map_or(0, |(operand, _)| self.slices(operand).0 - 1);
            let packets = all.iter().filter(|own| is_own(own)).count() > 1 || extra > spare;
            spare -= if packets { 0 } else { extra };
            all.iter_mut().filter(|own| is_own(own)).for_each(|(_, channel)| channel.packets = packets);
        }
        all
    }
}
