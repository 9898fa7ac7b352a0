//! Scenario files, with their sweeps, inputs and requirements.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| tickwright_fuzz::build_system(tickwright_fuzz::parse_scenario(text)));
