//! ABS programs.
#![no_main]

libfuzzer_sys::fuzz_target!(|content: &[u8]| tickwright_fuzz::load_model("model.abs", content));
