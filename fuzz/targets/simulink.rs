//! Simulink and Stateflow models, with the expressions in their blocks.
#![no_main]

libfuzzer_sys::fuzz_target!(|content: &[u8]| tickwright_fuzz::load_model("model.mdl", content));
