//! MATLAB scripts and .mat files, as the parameters of a small model.
#![no_main]

use tickwright_fuzz::{build_system, parse_scenario, quote_path, write_file};

libfuzzer_sys::fuzz_target!(|content: &[u8]| {
    let model = quote_path(&write_file("model.mdl", include_bytes!("../seeds/simulink.mdl")));
    let parameters =
        quote_path(&write_file(if content.starts_with(b"MATLAB") { "values.mat" } else { "values.m" }, content));
    build_system(parse_scenario(&format!("model = [{model}, {parameters}]")));
});
