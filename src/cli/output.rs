//! The standard streams. Color is written only to a terminal that supports it, and a broken pipe is not an error.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use tickwright_core::diagnostic::{Error, Result};

/// For plain text, which passes unchanged.
pub fn create_stdout_writer() -> BufWriter<io::Stdout> {
    BufWriter::with_capacity(1 << 16, io::stdout())
}

/// Prints text that may hold styles.
pub fn print_styled(text: impl Display) -> Result<()> {
    let mut out = anstream::AutoStream::new(Vec::new(), anstream::AutoStream::choice(&io::stdout()));
    check_write_result(write!(out, "{text}").and_then(|()| io::stdout().write_all(&out.into_inner())))
}

pub fn print_error(error: &Error) {
    write_stderr(&error.render(true));
}

pub fn print_warning(warning: &Error) {
    write_stderr(&warning.render_warning(true));
}

fn write_stderr(text: &str) {
    // A failed write to stderr cannot be reported.
    _ = writeln!(anstream::stderr(), "{text}");
}

/// Converts the result of a write to stdout, ignoring a broken pipe.
pub fn check_write_result(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::input(format!("cannot write the output: {cause}")))
        }
        _ => Ok(()),
    }
}
