//! The simulation analyses: `trace` records one run, and `estimate` aggregates many.
//!
//! Run k of a seed has its own random stream, and aggregation is exact. Results are therefore bit-identical for any
//! partition of the runs among threads and machines.

mod accumulator;
pub mod contrast;
mod details;
mod estimate;
mod exact_sum;
pub mod interval;
pub mod kinds;
mod measure;
mod output;
mod perfetto;
mod runner;
mod sample_size;
mod signal;
mod sketch;
mod splitting;
mod statistics;
mod steady_state;
mod summary;
mod threads;
mod tolerance;
mod trace;

use rand::RngExt;
use tickwright_core::config::{ConfigTable, ConfigValue};
use tickwright_core::diagnostic::Result;

pub use self::estimate::{Calibration, DEFAULT_CONFIDENCE, Estimate, Round, run_estimate};
pub use self::statistics::SampleStatistics;
pub use self::summary::{COLUMNS, EXACT_BINOMIAL};
pub use self::tolerance::Tolerance;
pub use self::trace::run_trace;
use super::AnalysisContext;
use crate::explore::simulator::{Horizon, RandomStreams, RunStart, Timestamp};

/// The first run indices of pilot rounds and of the calibration, which share no random stream with the main round.
const FIRST_PILOT_RUN: u64 = 1_000 * sample_size::MAX_RUNS;
const FIRST_CALIBRATION_RUN: u64 = 2 * FIRST_PILOT_RUN;

const CHOICE_NOTE: &str =
    "Where several steps were enabled, one was drawn by chance. Other choices may give other results.";

/// Removes the keys that configure and bound a run from `keys`.
fn parse_horizon(context: &mut AnalysisContext, keys: &mut ConfigTable) -> Result<Horizon> {
    context.system.prepare_simulation(keys)?;
    let clock = keys.take_optional("clock", |value| context.system.compile_expression(&value.into_text()?))?;
    let timed = clock.is_some() || !context.system.properties().untimed;
    Ok(Horizon {
        until: keys.take_optional("until", |value| parse_timestamp(&value, timed))?,
        max_steps: keys.take_optional("max_steps", |value| value.to_count())?,
        max_instant_steps: keys.take_optional("max_instant_steps", |value| value.to_count())?,
        clock,
        timed,
    })
}

fn parse_timestamp(value: &ConfigValue, timed: bool) -> Result<Timestamp> {
    require_timed_model(value, timed)?;
    Ok(value.to_time()?.into())
}

fn require_timed_model(value: &ConfigValue, timed: bool) -> Result<()> {
    let help = "count steps with `max_steps`, or give a `clock` that reads the time from a state";
    if timed { Ok(()) } else { Err(value.span.error("this needs time, and the model has none").help(help)) }
}

/// Samples the input of each run.
struct InputSampler {
    streams: RandomStreams,
    /// The cumulative weights of the inputs, except the last.
    thresholds: Vec<f64>,
}

impl InputSampler {
    fn new(context: &AnalysisContext) -> InputSampler {
        let totals = context.inputs.iter().scan(0.0, |total, input| {
            *total += input.weight.to_f64().value();
            Some(*total)
        });
        let last_weighted = context.inputs.iter().rposition(|input| !input.weight.is_zero()).unwrap_or(0);
        InputSampler { streams: RandomStreams::new(context.seed), thresholds: totals.take(last_weighted).collect() }
    }

    /// Returns the index of the input sampled for `run`, and its start state with the advanced generator.
    #[inline]
    fn sample_start<'a>(&self, run: u64, inputs: &'a [super::Input]) -> (usize, RunStart<'a>) {
        let mut random = self.streams.create_generator(run);
        let uniform: f64 = random.random();
        let input = self.thresholds.partition_point(|threshold| *threshold <= uniform);
        (input, RunStart { state: &inputs[input].state, random })
    }
}
