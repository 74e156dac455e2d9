//! A baseline.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| leakrank::fuzzing::baseline(text));
