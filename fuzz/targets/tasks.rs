//! Task sets: CSV with its steps and units, and the XML of Cheddar and SimSo.
#![no_main]

libfuzzer_sys::fuzz_target!(|content: &[u8]| {
    tickwright_fuzz::load_model(if content.starts_with(b"<") { "model.xml" } else { "model.csv" }, content);
});
