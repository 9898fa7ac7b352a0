//! Runs Maude files, and the prompt.

use std::cell::RefCell;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::atomic::Ordering;

use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use tickwright_core::diagnostic::{Error, Result, Span};
use tickwright_core::limits::Limits;
use tickwright_core::system::System;
use tickwright_maude::commands::interactive::{self, InteractiveStepper};
use tickwright_maude::commands::{Diagnostic, ExitReason, Session};
use tickwright_maude_syntax::Reader;

use super::output;
use crate::scenario::{Overrides, Scenario};

pub(crate) fn is_maude(file: &Path) -> bool {
    matches!(file.extension().unwrap_or_default().to_ascii_lowercase().to_str(), Some("maude" | "rtmaude"))
}

fn create_session(limits: &Limits) -> Session {
    Session::new(limits, Rc::new(RefCell::new(output::create_stdout_writer())))
}

/// Prints `diagnostic`, and updates `status`. An input error takes precedence over a limit.
fn report_diagnostic(diagnostic: Diagnostic, status: &mut u8) {
    match diagnostic {
        Diagnostic::Warning(warning) => output::print_warning(&warning),
        Diagnostic::Error(error) => {
            output::print_error(&error);
            *status = if *status == 0 { error.exit_status() } else { error.exit_status().min(*status) };
        }
    }
}

pub(crate) fn run_file(file: &Path, keeps_going: bool, limits: &Limits) -> Result<u8> {
    let (mut session, mut status) = (create_session(limits), 0);
    session.set_keep_going(keeps_going);
    let exit_reason = session.run_file(file, &mut |diagnostic| report_diagnostic(diagnostic, &mut status))?;
    // The process is about to end, which frees a large search far sooner than dropping it would.
    std::mem::forget(session);
    match exit_reason {
        ExitReason::Finished | ExitReason::Quit => Ok(status),
        ExitReason::Interrupted => Err(Error::interrupted()),
        ExitReason::OutputFailed(cause) => output::check_write_result(Err(cause)).map(|()| status),
        ExitReason::Walk(_) => Err(Error::input("`walk` needs a prompt").help("open the file with `tickwright repl`")),
    }
}

/// A Maude file opens Maude's prompt. Any other model, or a scenario, is walked from its first initial state.
pub(crate) fn run_repl(file: Option<&Path>, limits: &Limits) -> Result<u8> {
    let mut prompt = Prompt::new(limits)?;
    match file {
        Some(file) if !is_maude(file) => {
            let scenario = Scenario::read(file, &Overrides::default(), limits)?;
            scenario.with_context(0, |context| prompt.run_walk(&*context.system, &context.inputs[0].state))?;
        }
        _ => prompt.run_commands(file)?,
    }
    // Interactive errors were already seen by the user. Errors in piped input must set the exit status.
    Ok(if prompt.is_terminal { 0 } else { prompt.status })
}

/// Returns true if `line` may complete a unit or command. Other lines do not require reparsing the buffered input.
fn may_complete_input(line: &str) -> bool {
    let mut depth = 0;
    let mut closes = |character| {
        depth += i64::from(character == '(') - i64::from(character == ')');
        depth < 0 || character == '"' || character == '`'
    };
    let ends = |token: &str| token.ends_with('.') || token.starts_with("end") || token == "jbo";
    line.chars().any(&mut closes) || line.split(|it: char| !it.is_ascii_graphic() || "()[]{},".contains(it)).any(ends)
}

struct Prompt<'a> {
    editor: DefaultEditor,
    history: Option<PathBuf>,
    is_terminal: bool,
    limits: &'a Limits,
    status: u8,
}

impl Prompt<'_> {
    fn new(limits: &Limits) -> Result<Prompt<'_>> {
        let mut editor =
            DefaultEditor::new().map_err(|cause| Error::input(format!("cannot open a prompt: {cause}")))?;
        let is_terminal = io::stdin().is_terminal();
        let history = std::env::home_dir().filter(|_| is_terminal).map(|home| home.join(".tickwright_history"));
        // The history file may not exist yet.
        history.iter().for_each(|file| _ = editor.load_history(file));
        Ok(Prompt { editor, history, is_terminal, limits, status: 0 })
    }

    /// Reads lines until `is_unfinished` is false. Ctrl-C discards them, and `None` means end of input.
    fn read_input(&mut self, name: &str, is_unfinished: impl Fn(&str) -> bool) -> Result<Option<String>> {
        let mut text = String::new();
        loop {
            match self.editor.readline(&format!("{}> ", if text.is_empty() { name } else { "" })) {
                Ok(line) => {
                    let may_be_complete = text.is_empty() || may_complete_input(&line);
                    text += &(line + "\n");
                    if may_be_complete && !is_unfinished(&text) {
                        break;
                    }
                }
                Err(ReadlineError::Interrupted) => text.clear(),
                Err(ReadlineError::Eof) if text.is_empty() => return Ok(None),
                Err(ReadlineError::Eof) => break,
                Err(cause) => return Err(Error::input(format!("cannot read the input: {cause}"))),
            }
        }
        if let Some(file) = &self.history {
            _ = self.editor.add_history_entry(text.trim_end()).and_then(|_| self.editor.append_history(file));
        }
        self.limits.interrupt.store(false, Ordering::Relaxed);
        Ok(Some(text))
    }

    fn run_commands(&mut self, file: Option<&Path>) -> Result<()> {
        let mut session = create_session(self.limits);
        if self.is_terminal {
            output::print_styled(concat!(
                "tickwright ",
                env!("CARGO_PKG_VERSION"),
                ": `help .` lists the commands, `quit` leaves\n"
            ))?;
        }
        let mut exit_reason = match file {
            Some(file) => session.run_file(file, &mut |diagnostic| report_diagnostic(diagnostic, &mut self.status))?,
            None => ExitReason::Finished,
        };
        loop {
            exit_reason = match exit_reason {
                ExitReason::Quit => return Ok(()),
                ExitReason::OutputFailed(cause) => return output::check_write_result(Err(cause)),
                ExitReason::Interrupted => {
                    report_diagnostic(Diagnostic::Error(Error::interrupted()), &mut self.status);
                    ExitReason::Finished
                }
                ExitReason::Walk(start) => {
                    self.run_walk(&*start.system, &start.state)
                        .unwrap_or_else(|error| report_diagnostic(Diagnostic::Error(error), &mut self.status));
                    session.resume(&mut |diagnostic| report_diagnostic(diagnostic, &mut self.status))
                }
                ExitReason::Finished => match self.read_input("tickwright", Reader::is_unfinished)? {
                    Some(text) => session.run_text(&Span::from_string("input", text), &mut |diagnostic| {
                        report_diagnostic(diagnostic, &mut self.status)
                    }),
                    None => ExitReason::Quit,
                },
            };
        }
    }

    fn run_walk(&mut self, system: &dyn System, state: &[u8]) -> Result<()> {
        let mut walk = InteractiveStepper::new(system, state)?;
        if self.is_terminal {
            output::print_styled(interactive::HELP)?;
        }
        output::print_styled(walk.format_steps()?)?;
        while let Some(line) = self.read_input("walk", |_| false)? {
            match walk.execute_line(&line) {
                Ok(Some(text)) => output::print_styled(text)?,
                Ok(None) => break,
                Err(error) => report_diagnostic(Diagnostic::Error(error), &mut self.status),
            }
        }
        Ok(())
    }
}
