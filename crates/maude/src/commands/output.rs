//! Where commands write.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use rustix::time::{ClockId, clock_gettime};
use tickwright_core::diagnostic::{Error, Result};

/// A writer that a session shares with the tracers in its engines. A failed write interrupts the command.
#[derive(Clone)]
pub(crate) struct Output {
    writer: Rc<RefCell<dyn io::Write>>,
    failure: Rc<RefCell<Option<io::Error>>>,
}

impl Output {
    pub(crate) fn new(writer: Rc<RefCell<dyn io::Write>>) -> Output {
        Output { writer, failure: Rc::default() }
    }

    pub(crate) fn write_fmt(&self, text: fmt::Arguments) -> Result<()> {
        self.record_failure(self.writer.borrow_mut().write_fmt(text))
    }

    pub(crate) fn flush(&self) -> Result<()> {
        self.record_failure(self.writer.borrow_mut().flush())
    }

    /// Flushes the writer, or returns the latest write error since the previous call.
    pub(crate) fn finish(&self) -> io::Result<()> {
        self.failure.take().map_or_else(|| self.writer.borrow_mut().flush(), Err)
    }

    fn record_failure(&self, outcome: io::Result<()>) -> Result<()> {
        outcome.map_err(|cause| {
            self.failure.replace(Some(cause));
            Error::interrupted()
        })
    }
}

/// Returns the CPU time of all threads of this process.
fn read_cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

pub(crate) struct Stopwatch {
    cpu: Duration,
    real: Instant,
}

impl Stopwatch {
    pub(crate) fn start() -> Stopwatch {
        Stopwatch { cpu: read_cpu_time(), real: Instant::now() }
    }

    /// Maude's `rewrites:` line.
    pub(crate) fn format_stats(&self, rewrites: u64, with_times: bool) -> String {
        if !with_times {
            return format!("rewrites: {rewrites}");
        }
        let cpu = read_cpu_time().saturating_sub(self.cpu);
        let rate = match cpu.as_millis() {
            0 => "~".to_owned(),
            _ => format!("{:.0}", rewrites as f64 / cpu.as_secs_f64()),
        };
        let (cpu, real) = (cpu.as_millis(), self.real.elapsed().as_millis());
        format!("rewrites: {rewrites} in {cpu}ms cpu ({real}ms real) ({rate} rewrites/second)")
    }
}
