#![no_main]

// The reader catches its library's panics, and the fuzzer's own hook would abort before it could.
libfuzzer_sys::fuzz_target!(init: drop(std::panic::take_hook()), |input: &[u8]| sendonce_fuzz::workbooks::check(input));
