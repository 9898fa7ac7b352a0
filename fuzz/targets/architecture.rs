//! Architectures for the risk analysis.
#![no_main]

libfuzzer_sys::fuzz_target!(|content: &[u8]| tickwright_fuzz::load_model("model.toml", content));
