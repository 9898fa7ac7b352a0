//! Runs the library without the GIL, stops it on Ctrl-C, and raises its errors.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use pyo3::create_exception;
use pyo3::exceptions::{PyException, PyKeyboardInterrupt};
use pyo3::prelude::*;
use rayon::ThreadPool;
use tickwright_core::diagnostic::{self, ErrorKind};
use tickwright_core::limits::{self, Limits};
use tickwright_core::parallel;

create_exception!(tickwright, Error, PyException, "What the command would print as an error.");
create_exception!(tickwright, InputError, Error, "A file or an argument is at fault.");
create_exception!(tickwright, LimitError, Error, "A limit was reached, so the question is still open.");

/// How often Python's signal handlers get to run.
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long a thread spins for a message before blocking. Waking a thread takes longer than a small job.
const SPIN_DURATION: Duration = Duration::from_micros(50);
/// How long to wait for an interrupted job before detaching it.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// Formats `error` as the command does, without the `error: ` prefix.
pub(crate) fn format_error(error: &diagnostic::Error) -> String {
    let text = error.to_string();
    text.strip_prefix("error: ").unwrap_or(&text).to_owned()
}

pub(crate) fn to_python_error(error: diagnostic::Error) -> PyErr {
    match error.kind() {
        ErrorKind::Input => InputError::new_err(format_error(&error)),
        ErrorKind::Limit => LimitError::new_err(format_error(&error)),
        ErrorKind::Interrupted => PyKeyboardInterrupt::new_err(()),
    }
}

/// Creates a pool of `jobs` threads, or one per core. They outlive the pool until their work is done.
pub(crate) fn create_thread_pool(jobs: Option<usize>) -> PyResult<ThreadPool> {
    limits::create_thread_pool_builder(jobs.map(parallel::clamp_thread_count))
        .build()
        .map_err(|cause| LimitError::new_err(format!("cannot start threads: {cause}")))
}

/// The result of a job, or its panic payload.
type Reply<T> = std::thread::Result<diagnostic::Result<T>>;

pub(crate) fn send_result<T>(reply: &Sender<Reply<T>>, job: impl FnOnce() -> diagnostic::Result<T>) {
    _ = reply.send(catch_unwind(AssertUnwindSafe(job)));
}

/// Runs a job on threads of its own.
pub(crate) fn run<T: Send + 'static>(
    py: Python,
    jobs: Option<usize>,
    limits: &Limits,
    job: impl FnOnce(&Limits) -> diagnostic::Result<T> + Send + 'static,
) -> PyResult<T> {
    let (pool, shared, (reply, replies)) = (create_thread_pool(jobs)?, limits.clone(), mpsc::channel());
    pool.spawn(move || send_result(&reply, || job(&shared)));
    wait_for_reply(py, replies, limits)
}

/// Spins for up to `SPIN_DURATION`, and returns the next message if one arrives.
pub(crate) fn spin_receive<T>(messages: &Receiver<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match messages.try_recv() {
            Err(_) if start.elapsed() < SPIN_DURATION => std::thread::yield_now(),
            message => return message.ok(),
        }
    }
}

/// Waits for the reply of a job that polls `limits.interrupt`.
pub(crate) fn wait_for_reply<T: Send>(py: Python, replies: Receiver<Reply<T>>, limits: &Limits) -> PyResult<T> {
    py.detach(move || {
        loop {
            match spin_receive(&replies).map_or_else(|| replies.recv_timeout(SIGNAL_POLL_INTERVAL), Ok) {
                Ok(reply) => return reply.unwrap_or_else(|panic| resume_unwind(panic)).map_err(to_python_error),
                Err(RecvTimeoutError::Disconnected) => return Err(Error::new_err("the job ended without an answer")),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if let Err(signal) = Python::attach(|py| py.check_signals()) {
                limits.interrupt.store(true, Ordering::Relaxed);
                _ = replies.recv_timeout(SHUTDOWN_TIMEOUT);
                return Err(signal);
            }
        }
    })
}
