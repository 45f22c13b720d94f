#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sendonce_fuzz::bitcoin_replies::check(input));
