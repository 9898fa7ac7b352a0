//! The interface between model languages and analyses.
//!
//! A stored state is a short byte string, opaque outside the `System` that produced it. Two states are equal if and
//! only if their bytes are. The clock is not part of a state. The steps of a state have a fixed order, so a path can be
//! replayed from a list of step indices.

use std::ops::Range;

use dashu_int::IBig;
use dashu_ratio::RBig;
use rand::RngExt;
use smallvec::SmallVec;

use crate::batch::BatchStepping;
use crate::capability::{
    Checkpoints, ClockReader, PendingMessages, PendingRequests, PreviousState, RequestPairing, WaitForGraph,
};
use crate::config::ConfigTable;
use crate::diagnostic::{Error, Result, Span};
use crate::symbolic::SymbolicTime;
use crate::time::Time;

/// The pseudo-random generator of one simulation run.
pub type RandomGenerator = rand_xoshiro::Xoshiro256PlusPlus;

/// Label ids are equal if and only if the names are. Ids may vary between runs, so never sort by them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LabelId(pub u32);

impl LabelId {
    /// Returns the id that equals the index of `name` in `names`.
    pub fn from_name(name: &Span, names: impl Iterator<Item = String> + Clone) -> Result<LabelId> {
        let found = names.clone().position(|candidate| candidate == name.text()).map(|label| LabelId(label as u32));
        found.ok_or_else(|| name.error(format!("no step has the label `{}`", name.text())).suggest(name.text(), names))
    }
}

/// The handle of a compiled state predicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PredicateId(pub u32);

/// The handle of a compiled numeric state expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ExpressionId(pub u32);

/// The handle of a named series of observations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SeriesId(pub u32);

/// Static properties of a system that analyses check before they start.
#[derive(Clone, Debug, Default)]
pub struct SystemProperties {
    /// No step ever takes time.
    pub untimed: bool,
    /// Tick durations are sampled, so an exhaustive search is an under-approximation.
    pub sampled: bool,
    /// The model's time is continuous and the user did not ask for sampling, so a search that finds nothing is undecided.
    pub has_implicit_grid: bool,
    /// The model reads the clock, so it keeps the time in its states, and they never repeat.
    pub reads_clock: bool,
    /// Why the model can be simulated but not explored.
    pub unexplorable_reason: Option<Error>,
    /// Notes to attach to every result, such as an input held at zero.
    pub notes: Vec<String>,
}

/// A model with fixed parameters. Compile all predicates and expressions first, then create one stepper per thread.
pub trait System: Send + Sync {
    fn properties(&self) -> SystemProperties {
        SystemProperties::default()
    }

    /// Returns the state that `text` describes, or the model's default initial state if `text` is `None`.
    fn parse_initial_state(&mut self, text: Option<&Span>) -> Result<Vec<u8>>;

    /// Compiles a state condition in the model's own language.
    fn compile_predicate(&mut self, text: &Span) -> Result<PredicateId> {
        Err(text.error("this kind of model has no conditions"))
    }

    fn compile_expression(&mut self, text: &Span) -> Result<ExpressionId> {
        Err(text.error("this kind of model has no numeric expressions"))
    }

    /// Resolves a label name. A name that no step can have is an error.
    fn resolve_label(&mut self, name: &Span) -> Result<LabelId> {
        Err(name.error("this kind of model has no labels"))
    }

    fn resolve_series(&mut self, name: &Span) -> Result<SeriesId> {
        Err(name.error("this kind of model observes nothing"))
    }

    /// Returns true if `expression` is known to be a truth value, which counts as 0 or 1.
    fn is_boolean_expression(&self, _expression: ExpressionId) -> bool {
        false
    }

    /// Returns true if every observation of `series` is known to be a truth value.
    fn is_boolean_series(&self, _series: SeriesId) -> bool {
        false
    }

    fn label_name(&self, label: LabelId) -> String;

    /// Returns true for internal (tau) steps, which every equivalence except strong bisimulation abstracts from.
    fn is_hidden(&self, _label: LabelId) -> bool {
        false
    }

    /// Returns the [`RequestPairing`] capability, if any.
    fn as_request_pairing(&self) -> Option<&dyn RequestPairing> {
        None
    }

    /// Returns the [`SymbolicTime`] capability, if any. The analyses that can use it then do.
    fn as_symbolic_time(&self) -> Option<&dyn SymbolicTime> {
        None
    }

    /// Removes the step selection options of a `trace` or `estimate` table from `keys`. They apply to steppers created
    /// later.
    fn prepare_simulation(&mut self, _keys: &mut ConfigTable) -> Result<()> {
        Ok(())
    }

    fn create_stepper(&self) -> Result<Box<dyn Stepper + '_>>;
}

/// A per-thread cursor over a system. Exploration loads its current state, and simulation updates it in place.
pub trait Stepper {
    fn load(&mut self, state: &[u8]) -> Result<()>;

    /// Appends the current state's bytes.
    fn store(&mut self, out: &mut Vec<u8>) -> Result<()>;

    /// Appends every step of the current state, which stays current.
    fn append_steps(&mut self, out: &mut StepBuffer) -> Result<()>;

    fn evaluate_predicate(&mut self, _predicate: PredicateId) -> Result<bool> {
        Err(Error::input("this kind of model has no conditions"))
    }

    fn evaluate_expression(&mut self, _expression: ExpressionId) -> Result<f64> {
        Err(Error::input("this kind of model has no numeric expressions"))
    }

    /// Returns the [`PreviousState`] capability, if any.
    fn as_previous_state(&mut self) -> Option<&mut dyn PreviousState> {
        None
    }

    /// The current state on one line, as the model's user would write it.
    fn describe_state(&mut self) -> Result<String>;

    /// Starts a simulation run from `initial`, sampling its random values. A run depends only on `initial` and
    /// `random`, never on earlier runs.
    fn start_run(&mut self, initial: &[u8], _random: &mut RandomGenerator) -> Result<()> {
        self.load(initial)
    }

    /// Samples one step and executes it, unless its duration exceeds `budget`.
    fn sample_step(&mut self, random: &mut RandomGenerator, budget: Option<&Time>) -> Result<StepResult> {
        let mut steps = StepBuffer::default();
        self.append_steps(&mut steps)?;
        if steps.is_empty() {
            return Ok(StepResult::Deadlocked);
        }
        let step = steps.get(random.random_range(0..steps.len()));
        let outcome = step.sample_outcome(random);
        if budget.is_some_and(|budget| outcome.duration > budget) {
            return Ok(StepResult::TimeBoundReached);
        }
        self.load(outcome.state)?;
        Ok(StepResult::Stepped { label: step.label, duration: outcome.duration.clone(), had_choice: steps.len() > 1 })
    }

    /// The number of random draws so far, for a stepper that has a generator of its own. Otherwise a simulator detects
    /// draws by the state of the generator that it passes in.
    fn draw_count(&self) -> Option<u64> {
        None
    }

    /// The observations of the latest `start_run` or `sample_step`, timestamped at its end.
    fn observations(&self) -> &[(SeriesId, f64)] {
        &[]
    }

    /// Returns the [`Checkpoints`] capability, if any.
    fn as_checkpoints(&mut self) -> Option<&mut dyn Checkpoints> {
        None
    }

    /// Returns the [`PendingMessages`] capability, if any.
    fn as_pending_messages(&mut self) -> Option<&mut dyn PendingMessages> {
        None
    }

    /// Returns the [`ClockReader`] capability, if any.
    fn as_clock_reader(&mut self) -> Option<&mut dyn ClockReader> {
        None
    }

    /// Returns the [`BatchStepping`] capability, if any.
    fn as_batch_stepping(&mut self) -> Option<&mut dyn BatchStepping> {
        None
    }

    /// Returns the [`PendingRequests`] capability, if any.
    fn as_pending_requests(&mut self) -> Option<&mut dyn PendingRequests> {
        None
    }

    /// Returns the [`WaitForGraph`] capability, if any.
    fn as_wait_for_graph(&mut self) -> Option<&mut dyn WaitForGraph> {
        None
    }

    /// Returns true if the current state precedes the model's first sample, so invariants do not apply to it.
    fn is_pre_initial(&mut self) -> bool {
        false
    }

    /// Returns true if the current state is a proper termination when it has no step.
    fn is_final(&mut self) -> bool {
        false
    }
}

#[derive(Clone, Debug)]
pub enum StepResult {
    Stepped {
        label: LabelId,
        duration: Time,
        /// Several steps were enabled, and one was chosen at random.
        had_choice: bool,
    },
    /// The state has no step.
    Deadlocked,
    /// The sampled step would exceed the budget. The state is unchanged, and the run ends.
    TimeBoundReached,
}

/// `waiter` is blocked until one of `holders` releases `resource`. The model assigns all three ids.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WaitForEdge {
    pub waiter: u32,
    pub resource: u32,
    pub holders: SmallVec<u32, 2>,
}

/// A reusable list of steps, each with one or more weighted outcomes.
#[derive(Default)]
pub struct StepBuffer {
    steps: Vec<(LabelId, Range<usize>)>,
    outcomes: Vec<(f64, Time, Range<usize>)>,
    bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub label: LabelId,
    outcomes: &'a [(f64, Time, Range<usize>)],
    bytes: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct Outcome<'a> {
    pub probability: f64,
    pub duration: &'a Time,
    pub state: &'a [u8],
}

impl StepBuffer {
    pub fn clear(&mut self) {
        self.steps.clear();
        self.outcomes.clear();
        self.bytes.clear();
    }

    /// Adds a step with one certain outcome, whose state `write` appends.
    #[inline]
    pub fn push(&mut self, label: LabelId, duration: Time, write: impl FnOnce(&mut Vec<u8>)) {
        self.begin_step(label);
        self.push_outcome(1.0, duration, write);
    }

    /// Starts a step. Add its outcomes next; their probabilities sum to 1.
    #[inline]
    pub fn begin_step(&mut self, label: LabelId) {
        self.steps.push((label, self.outcomes.len()..self.outcomes.len()));
    }

    #[inline]
    pub fn push_outcome(&mut self, probability: f64, duration: Time, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.outcomes.push((probability, duration, start..self.bytes.len()));
        self.steps.last_mut().expect("a step is open").1.end += 1;
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// The states of all outcomes, concatenated in order.
    #[inline]
    pub fn state_bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn get(&self, index: usize) -> Step<'_> {
        let (label, outcomes) = &self.steps[index];
        Step { label: *label, outcomes: &self.outcomes[outcomes.clone()], bytes: &self.bytes }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Step<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }
}

impl<'a> Step<'a> {
    #[inline]
    pub fn outcomes(self) -> impl ExactSizeIterator<Item = Outcome<'a>> {
        self.outcomes.iter().map(move |(probability, duration, bytes)| Outcome {
            probability: *probability,
            duration,
            state: &self.bytes[bytes.clone()],
        })
    }

    pub fn sample_outcome(self, random: &mut RandomGenerator) -> Outcome<'a> {
        let mut remaining: f64 = if self.outcomes.len() > 1 { random.random() } else { 0.0 };
        let sampled = self.outcomes().find(|outcome| {
            remaining -= outcome.probability;
            remaining < 0.0
        });
        sampled.or_else(|| self.outcomes().last()).expect("a step has an outcome")
    }
}

/// Appends `number` as an unsigned LEB128 varint.
#[inline]
pub fn write_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Reads a varint from the front of `bytes`, and advances `bytes`.
#[inline]
pub fn read_varint(bytes: &mut &[u8]) -> u64 {
    let (mut number, mut shift) = (0, 0);
    while let Some(&byte) = bytes.split_off_first() {
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
        shift += 7;
    }
    number
}

/// Appends a time, or any other number. One from 0 to 63 takes a single byte.
#[inline]
pub fn write_time(out: &mut Vec<u8>, time: &Time) {
    // An even tag is twice a non-negative integer. An odd tag selects the encoding that follows.
    match time {
        Time::Integer(integer @ 0..) => write_varint(out, 2 * integer.unsigned_abs()),
        Time::Integer(integer) => [1, integer.unsigned_abs()].into_iter().for_each(|number| write_varint(out, number)),
        Time::Float(float) => [3, float.0.to_bits()].into_iter().for_each(|number| write_varint(out, number)),
        Time::Ratio(ratio) => {
            write_varint(out, 5);
            for part in [ratio.numerator(), ratio.denominator().as_ibig()].map(IBig::to_le_bytes) {
                write_varint(out, part.len() as u64);
                out.extend_from_slice(&part);
            }
        }
    }
}

/// Reads a number encoded by `write_time` from the front of `bytes`, and advances `bytes`.
#[inline]
pub fn read_time(bytes: &mut &[u8]) -> Time {
    match read_varint(bytes) {
        1 => Time::Integer((read_varint(bytes) as i64).wrapping_neg()),
        3 => Time::from_f64(f64::from_bits(read_varint(bytes))),
        5 => {
            let [numerator, denominator] = [(); 2].map(|()| {
                let length = read_varint(bytes) as usize;
                IBig::from_le_bytes(bytes.split_off(..length).unwrap_or_default())
            });
            RBig::from_parts_signed(numerator, denominator).into()
        }
        twice => Time::Integer((twice / 2) as i64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_encoding_round_trips() {
        let exact = ["0", "63", "64", "-1", "-9223372036854775808", "9223372036854775807", "1e30", "-255/128"];
        let times: Vec<Time> = exact.iter().flat_map(|text| Time::parse(text)).chain([Time::from_f64(0.1)]).collect();
        let mut bytes = Vec::new();
        times.iter().for_each(|time| write_time(&mut bytes, time));
        let mut rest = &bytes[..];
        assert_eq!(times.iter().map(|_| read_time(&mut rest)).collect::<Vec<_>>(), times);
        assert!(rest.is_empty());
    }
}
