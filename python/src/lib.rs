//! `tickwright._native`: converts arguments and results, and leaves all else to the library.

mod convert;
mod job;
mod scenario;
mod session;

use std::ffi::OsString;
use std::io::Write;

use pyo3::prelude::*;

/// Does what the command does with these arguments.
#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>) -> u8 {
    let status = py.detach(|| tickwright::cli::main(arguments));
    // Only a Rust program does this by itself as it exits.
    _ = std::io::stdout().flush();
    status
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::job::{Error, InputError, LimitError};
    #[pymodule_export]
    use super::main;
    #[pymodule_export]
    use super::scenario::{Campaign, Results, Scenario, compare, work};
    #[pymodule_export]
    use super::session::Session;

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's name for it")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
