#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| _ = amdaie_fuzz::simulator(bytes));
