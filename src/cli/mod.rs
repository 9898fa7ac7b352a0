//! Arguments, progress and exit status. No other code prints.

mod arguments;
mod init;
pub mod output;
mod progress;
mod repl;
mod summaries;

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use clap::{CommandFactory, Parser};

use crate::scenario::{KINDS, Overrides, Scenario, generate_schema};
use tickwright_core::diagnostic::{Error, Result};
use tickwright_core::limits::{self, Limits, Progress};
use tickwright_core::parallel;
use tickwright_core::table::Verdict;
use tickwright_report::ci::Summary;
use tickwright_report::compare::{self, Comparison};
use tickwright_report::terminal::Failures;
use tickwright_report::{AnalysisResult, Results};

use self::arguments::{Arguments, Command, Resources, RunArguments};
use self::progress::{ProgressLine, ProgressLog};

/// How long a job may take to handle Ctrl-C before the process exits.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// Executes the command line `arguments`, and returns the exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    match Arguments::try_parse_from(arguments) {
        Ok(arguments) => execute_command(arguments).unwrap_or_else(|error| {
            output::print_error(&error);
            error.exit_status()
        }),
        Err(message) => {
            _ = message.print();
            if message.use_stderr() { 2 } else { 0 }
        }
    }
}

fn execute_command(Arguments { command, quiet }: Arguments) -> Result<u8> {
    match command {
        Command::Run(run) => run.summaries.write_after(&run.file, |summary| {
            summary.inputs.push(run.file.clone());
            run_supervised(&run.resources, quiet, Some(SHUTDOWN_TIMEOUT), |limits| {
                run.execute_run(quiet, limits, summary)
            })
        }),
        Command::Compare { old, new, gate, summaries } => summaries.write_after(&new, |summary| {
            summary.inputs.extend([old.clone(), new.clone()]);
            let comparison = compare::compare_paths(&old, &new, &gate.to_options(), &KINDS)?;
            gate.write_report(&comparison, summary)?;
            print_comparison(&comparison, quiet).map(Verdict::exit_status)
        }),
        Command::Repl { file, resources } => {
            run_supervised(&resources, quiet, None, |limits| repl::run_repl(file.as_deref(), limits))
        }
        Command::Init { folder: directory } => {
            let next_step = init::write_starter_files(&directory)?;
            if quiet { Ok(0) } else { output::print_styled(next_step).map(|()| 0) }
        }
        Command::Schema => output::print_styled(generate_schema()).map(|()| 0),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "tickwright", &mut script);
            output::check_write_result(std::io::stdout().write_all(&script)).map(|()| 0)
        }
    }
}

/// Runs a job on the thread pool, with its limits, its progress line and Ctrl-C.
fn run_supervised(
    resources: &Resources,
    quiet: bool,
    shutdown_timeout: Option<Duration>,
    job: impl FnOnce(&Limits) -> Result<u8> + Send,
) -> Result<u8> {
    let mut limits = resources.memory.map_or_else(Limits::default, |size| Limits::with_memory(size.as_u64()));
    (limits.max_states, limits.max_rewrites) = (resources.max_states, resources.max_rewrites);
    if !quiet && std::io::stderr().is_terminal() {
        let line = ProgressLine::default();
        limits.progress = Arc::new(move |progress| line.show_progress(progress));
    } else if !quiet {
        let log = ProgressLog::new();
        limits.progress = Arc::new(move |progress| log.log_progress(progress));
    }
    let handler_limits = limits.clone();
    // Without the handler, Ctrl-C still ends the process, and files are still written atomically.
    _ = ctrlc::set_handler(move || {
        handler_limits.interrupt.store(true, Ordering::Relaxed);
        if let Some(shutdown_timeout) = shutdown_timeout {
            std::thread::sleep(shutdown_timeout);
            (handler_limits.progress)(Progress::Finished);
            output::print_error(&Error::interrupted());
            std::process::exit(Error::interrupted().exit_status().into());
        }
    });
    let started = limits::create_thread_pool_builder(resources.jobs.map(parallel::clamp_thread_count)).build_global();
    started.map_err(|cause| Error::limit(format!("cannot start threads: {cause}")).help("lower `--jobs`"))?;
    let status = rayon::scope(|_| job(&limits));
    (limits.progress)(Progress::Finished);
    status
}

impl RunArguments {
    fn execute_run(&self, quiet: bool, limits: &Limits, summary: &mut Summary) -> Result<u8> {
        let extension = self.file.extension().unwrap_or_default().to_ascii_lowercase();
        if matches!(extension.to_str(), Some("maude" | "rtmaude")) {
            if self.check || self.seed.is_some() || !self.set.is_empty() {
                let error = Error::input("`--seed`, `--set` and `--check` need a scenario, and this is a Maude file");
                return Err(error.help("`tickwright init` writes a scenario to start from"));
            }
            return repl::run_file(&self.file, self.keep_going, limits);
        }
        if self.keep_going {
            return Err(Error::input("`--keep-going` needs a Maude file: a scenario never runs on part of a model"));
        }
        let overrides = Overrides { seed: self.seed, set: self.set.clone() };
        let (results, outcome) = Scenario::read(&self.file, &overrides, limits)?.run_until_stopped();
        (limits.progress)(Progress::Finished);
        summary.add_results(&results, self.check);
        let default_directory = Path::new("results").join(self.file.file_stem().unwrap_or_default());
        let directory = self.out.as_ref().unwrap_or(&default_directory);
        if self.check {
            outcome?;
            print_results(&results, true)?;
            let comparison = compare::compare_with_baseline(directory, &results, &self.gate.to_options(), &KINDS)?;
            self.gate.write_report(&comparison, summary)?;
            let verdict = print_comparison(&comparison, quiet)?;
            let requirement_verdicts = results.analyses.iter().map(AnalysisResult::requirement_verdict);
            return Ok(requirement_verdicts.fold(verdict, Verdict::max).exit_status());
        }
        // Write the files first, because writing to stdout may block.
        let saved = outcome.and_then(|()| results.write(directory));
        print_results(&results, quiet)?;
        saved?;
        if !quiet {
            output::print_styled(format_args!("results are in {}\n", directory.display()))?;
        }
        Ok(results.exit_status())
    }
}

fn print_results(results: &Results, quiet: bool) -> Result<()> {
    if quiet {
        results.analyses.iter().try_for_each(|analysis| output::print_styled(Failures(analysis)))
    } else {
        output::print_styled(results)
    }
}

fn print_comparison(comparison: &Comparison, quiet: bool) -> Result<Verdict> {
    if !quiet || comparison.verdict != Verdict::Passed {
        output::print_styled(comparison)?;
    }
    Ok(comparison.verdict)
}
