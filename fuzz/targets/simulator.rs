//! A cargo-fuzz target. Its work is in `src/lib.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    amdaie_fuzz::simulator(bytes);
});
