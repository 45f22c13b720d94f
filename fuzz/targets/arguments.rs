#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sendonce_fuzz::arguments::check(input));
