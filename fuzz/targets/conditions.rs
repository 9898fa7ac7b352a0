//! Conditions, LTL formulas and requirements, on a small task set and a small transition system.
#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use tickwright_fuzz::{parse_scenario, quote_path, render_error, write_file};

static MODELS: LazyLock<[PathBuf; 2]> = LazyLock::new(|| {
    [
        write_file("a.csv", b"name,period,wcet\na,2,1\nb,4,1\n"),
        write_file("a.aut", b"des (0, 2, 2)\n(0, a, 1)\n(1, b, 0)\n"),
    ]
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let text = toml::Value::from(text);
    for model in MODELS.iter().map(|model| quote_path(model)) {
        for keys in ["kind = 'ltl'\nformula", "kind = 'delay'\nto", "kind = 'deadlock'\nrequire"] {
            let read = parse_scenario(&format!("model = {model}\n[[analysis]]\n{keys} = {text}"));
            render_error(read.and_then(|scenario| scenario.run()));
        }
    }
});
