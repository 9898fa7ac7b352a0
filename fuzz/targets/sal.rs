//! SAL contexts.
#![no_main]

libfuzzer_sys::fuzz_target!(|content: &[u8]| tickwright_fuzz::model("model.sal", content));
