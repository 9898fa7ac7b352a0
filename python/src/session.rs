//! Maude modules and commands. A session cannot change threads, so it lives on one of its own, and is sent its work.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Sender};

use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;
use tickwright_core::diagnostic::{Error, Result, Span};
use tickwright_core::limits::Limits;
use tickwright_maude::commands::{self, Diagnostic, EvaluationResult, ExitReason};

use crate::job::{self, to_python_error};

/// The session, and what it has printed.
struct SessionState {
    session: commands::Session,
    printed: Rc<RefCell<Vec<u8>>>,
}

type Request = Box<dyn FnOnce(&mut SessionState) + Send>;
/// A term's sort, its text, and the rewrites that led to it.
type Term = (String, String, u64);
/// A state, and the terms that the pattern's variables stand for.
type Solution = (String, Vec<(String, String)>);

#[pyclass(frozen)]
pub struct Session {
    requests: Sender<Request>,
    limits: Limits,
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        jobs: Option<usize>,
        max_states: Option<u64>,
        max_rewrites: Option<u64>,
        memory: Option<u64>,
    ) -> PyResult<Session> {
        let usual = Limits::default();
        let limits = Limits { max_states, max_rewrites, memory: memory.unwrap_or(usual.memory), ..usual };
        let (requests, queue) = mpsc::channel::<Request>();
        let shared = limits.clone();
        job::create_thread_pool(jobs)?.spawn(move || {
            let printed = Rc::new(RefCell::new(Vec::new()));
            let mut desk = SessionState { session: commands::Session::new(&shared, printed.clone()), printed };
            while let Some(request) = job::spin_receive(&queue).or_else(|| queue.recv().ok()) {
                shared.interrupt.store(false, Ordering::Relaxed);
                request(&mut desk);
            }
        });
        Ok(Session { requests, limits })
    }

    fn load(&self, py: Python, path: PathBuf) -> PyResult<String> {
        self.run_script(py, move |session, remark| session.run_file(&path, remark))
    }

    fn execute(&self, py: Python, text: String) -> PyResult<String> {
        self.run_script(py, move |session, remark| Ok(session.run_text(&Span::from_string("text", text), remark)))
    }

    fn reduce(&self, py: Python, module: Option<String>, term: String) -> PyResult<Term> {
        self.send_request(py, move |desk| desk.session.reduce(module.as_deref(), &term).map(to_tuple))
    }

    fn rewrite(&self, py: Python, module: Option<String>, term: String, steps: Option<u64>) -> PyResult<Term> {
        self.send_request(py, move |desk| desk.session.rewrite(module.as_deref(), &term, steps).map(to_tuple))
    }

    fn search(
        &self,
        py: Python,
        module: Option<String>,
        goal: String,
        most: Option<u64>,
        depth: Option<u64>,
    ) -> PyResult<Vec<Solution>> {
        let found = self.send_request(py, move |desk| desk.session.search(module.as_deref(), &goal, most, depth))?;
        Ok(found.into_iter().map(|found| (found.state, found.bindings)).collect())
    }
}

fn to_tuple(EvaluationResult { sort, term, rewrites }: EvaluationResult) -> Term {
    (sort, term, rewrites)
}

impl Session {
    fn send_request<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(&mut SessionState) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let (reply, replies) = mpsc::channel();
        _ = self.requests.send(Box::new(move |state| {
            state.printed.take();
            job::send_result(&reply, || work(state));
        }));
        job::wait_for_reply(py, replies, &self.limits)
    }

    /// Runs modules and commands to completion. Returns their output, or raises all their errors as one exception.
    fn run_script(
        &self,
        py: Python,
        run: impl FnOnce(&mut commands::Session, &mut dyn FnMut(Diagnostic)) -> Result<ExitReason> + Send + 'static,
    ) -> PyResult<String> {
        let (printed, warnings, errors) = self.send_request(py, |state| {
            let (mut warnings, mut errors) = (Vec::new(), Vec::new());
            let mut on_diagnostic = |on_diagnostic| match on_diagnostic {
                Diagnostic::Warning(warning) => warnings.push(warning),
                Diagnostic::Error(error) => errors.push(error),
            };
            let mut exit_reason = run(&mut state.session, &mut on_diagnostic)?;
            while let ExitReason::Walk(_) = exit_reason {
                on_diagnostic(Diagnostic::Error(Error::input("`walk` needs the prompt of `tickwright repl`")));
                exit_reason = state.session.resume(&mut on_diagnostic);
            }
            Ok((String::from_utf8_lossy(&state.printed.take()).into_owned(), warnings, errors))
        })?;
        for warning in warnings {
            let arguments = (job::format_error(&warning), py.get_type::<PyUserWarning>(), 2);
            py.import("warnings")?.call_method1("warn", arguments)?;
        }
        errors.into_iter().reduce(Error::and).map_or(Ok(printed), |error| Err(to_python_error(error)))
    }
}
