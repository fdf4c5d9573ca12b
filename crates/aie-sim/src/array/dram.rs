//! The DRAM that all shims share.

use aie_arch::Machine;

/// Serves one burst at a time, in order of arrival.
#[derive(Default)]
pub struct Dram {
    free_at: f64,
    pub bytes: u64,
    pub busy_cycles: f64,
}

impl Dram {
    /// When a burst of `words` that arrives at `cycle` is done, given its transfer's contiguous run.
    pub fn serve(&mut self, machine: &Machine, cycle: u64, words: usize, run_words: u64) -> u64 {
        let bytes = 4 * words as u64;
        let cycles = bytes as f64 / (machine.dram_bytes_per_cycle() * machine.dram_efficiency(4 * run_words));
        self.bytes += bytes;
        self.busy_cycles += cycles;
        self.free_at = self.free_at.max(cycle as f64) + cycles;
        self.free_at as u64
    }
}
