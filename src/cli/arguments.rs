//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand};
use tickwright_core::descriptor::Direction;
use tickwright_report::compare::{Options, Tolerance};

const EXIT_STATUS: &str = "Exit status: 0 done, 1 something was found, 2 bad input, 3 a limit was reached or the \
                           question is undecided.";

#[derive(Parser)]
#[command(name = "tickwright", version, about, after_help = EXIT_STATUS)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print only errors, differences, failed requirements, and results that are undecided or no proof
    #[arg(long, short, global = true)]
    pub quiet: bool,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Run a scenario, the commands of a Maude file, or the usual analyses of any other model
    #[command(after_help = EXIT_STATUS)]
    Run(RunArguments),
    /// Compare two CSV files or results directories: exact values as they are, estimates statistically
    #[command(after_help = EXIT_STATUS)]
    Compare {
        old: PathBuf,
        new: PathBuf,
        #[command(flatten)]
        gate: CompareOptions,
        #[command(flatten)]
        summaries: SummaryOptions,
    },
    /// Type Maude and Real-Time Maude commands at a prompt
    Repl {
        /// A file to load first
        file: Option<PathBuf>,
        #[command(flatten)]
        resources: Resources,
    },
    /// Write a starter model and its scenario
    Init {
        /// The directory to write them in
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Print the JSON Schema of scenario files, with which editors complete them
    Schema,
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
#[command(mut_group("CompareOptions", |gate| gate.requires("check")))]
pub(crate) struct RunArguments {
    /// A scenario (.toml) or a model
    pub file: PathBuf,
    /// The directory for the CSV files and report.html [default: results/<stem of FILE>]
    #[arg(long, short, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Use this seed, and not the scenario's
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Set a parameter (loss=0.1), sweep it (loss=[0.1,0.2]) or set a key of an analysis (latency.within=50)
    #[arg(long, value_name = "NAME=VALUE")]
    pub set: Vec<String>,
    /// Write nothing, and compare the results with those in DIR
    #[arg(long)]
    pub check: bool,
    /// In a Maude file, drop an invalid statement and use its module without it, as Maude does; the exit status is still 2
    #[arg(long)]
    pub keep_going: bool,
    #[command(flatten)]
    pub gate: CompareOptions,
    #[command(flatten)]
    pub summaries: SummaryOptions,
    #[command(flatten)]
    pub resources: Resources,
}

#[derive(Args)]
#[command(next_help_heading = "Comparison")]
pub(crate) struct CompareOptions {
    /// Pass a change unless it is shown to be larger than this amount (0.5) or share (5%)
    #[arg(long, value_name = "X")]
    tolerance: Option<Tolerance>,
    /// Fail only a regression; this is its direction for the columns and measures that declare none
    #[arg(long, value_name = "higher|lower")]
    worse: Option<Direction>,
    /// Pass a change only if it is shown to be no larger than this amount or share
    #[arg(long, value_name = "X")]
    margin: Option<Tolerance>,
    /// Write a web page with the old and new results side by side
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Summaries for CI")]
pub(crate) struct SummaryOptions {
    /// Write the verdicts as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Write the verdicts and tables as Markdown
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
    /// Write the verdicts and tables as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
}

impl CompareOptions {
    pub(crate) fn to_options(&self) -> Options {
        Options { tolerance: self.tolerance, worse: self.worse, margin: self.margin }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub(crate) struct Resources {
    /// The number of threads; results do not depend on it [default: one for each core]
    #[arg(long, short, value_name = "N", value_parser = parse_job_count)]
    pub jobs: Option<usize>,
    /// Stop a search that passes this many states
    #[arg(long, value_name = "N")]
    pub max_states: Option<u64>,
    /// Stop after this many rewrites
    #[arg(long, value_name = "N")]
    pub max_rewrites: Option<u64>,
    /// Stop at this much memory, such as 500MB or 8GiB [default: half of the machine's]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<ByteSize>,
}

fn parse_job_count(text: &str) -> Result<usize, &'static str> {
    let jobs = text.parse().ok().map(NonZeroUsize::get);
    jobs.filter(|jobs| *jobs <= 1024).ok_or("expected a number from 1 to 1024")
}
