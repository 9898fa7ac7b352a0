//! Maude's modules, views and commands, which are run within small limits.
#![no_main]

use std::cell::RefCell;
use std::rc::Rc;

use tickwright_core::diagnostic::Span;
use tickwright_maude::commands::{Diagnostic, Session};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut session = Session::new(&tickwright_fuzz::LIMITS, Rc::new(RefCell::new(std::io::sink())));
    let mut render = |(Diagnostic::Error(error) | Diagnostic::Warning(error))| _ = error.to_string();
    session.run_text(&Span::from_string("fuzz.maude", text), &mut render);
});
