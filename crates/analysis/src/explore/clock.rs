//! The product of a system with a clock, for properties that depend on absolute time.

use tickwright_core::capability::WaitForGraph;
use tickwright_core::diagnostic::{Error, Result, Span};
use tickwright_core::system::{
    LabelId, PredicateId, StepBuffer, Stepper, System, SystemProperties, read_time, write_time,
};
use tickwright_core::time::Time;

/// An upper bound on time.
#[derive(Clone, Debug)]
pub struct TimeBound {
    pub time: Time,
    /// `time` itself is excluded.
    pub strict: bool,
}

impl TimeBound {
    pub fn contains(&self, time: &Time) -> bool {
        if self.strict { time < &self.time } else { time <= &self.time }
    }
}

/// The handling of a step that would end after the bound. Its duration is never truncated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OverrunPolicy {
    Dropped,
    /// It becomes a zero-duration self-loop.
    SelfLoop,
}

/// A system whose states are those of another, each with the time at which it is reached.
pub struct Clocked<'a> {
    pub inner: &'a dyn System,
    pub bound: Option<TimeBound>,
    pub overrun: OverrunPolicy,
}

impl Clocked<'_> {
    /// The clocked state for a state of the inner system.
    pub fn encode_state(state: &[u8], time: &Time) -> Vec<u8> {
        let mut out = Vec::new();
        write_state(&mut out, state, time);
        out
    }

    /// The inner state and the time of a clocked state.
    pub fn decode_state(mut state: &[u8]) -> (&[u8], Time) {
        let time = read_time(&mut state);
        (state, time)
    }
}

fn write_state(out: &mut Vec<u8>, state: &[u8], time: &Time) {
    write_time(out, if time.is_zero() { &Time::ZERO } else { time });
    out.extend_from_slice(state);
}

fn create_unsupported_error() -> Error {
    Error::input("states, conditions and labels are read by the system under the clock")
}

impl System for Clocked<'_> {
    fn properties(&self) -> SystemProperties {
        self.inner.properties()
    }

    fn parse_initial_state(&mut self, _text: Option<&Span>) -> Result<Vec<u8>> {
        Err(create_unsupported_error())
    }

    fn compile_predicate(&mut self, _text: &Span) -> Result<PredicateId> {
        Err(create_unsupported_error())
    }

    fn resolve_label(&mut self, _name: &Span) -> Result<LabelId> {
        Err(create_unsupported_error())
    }

    fn label_name(&self, label: LabelId) -> String {
        self.inner.label_name(label)
    }

    fn is_hidden(&self, label: LabelId) -> bool {
        self.inner.is_hidden(label)
    }

    fn create_stepper(&self) -> Result<Box<dyn Stepper + '_>> {
        let inner = self.inner.create_stepper()?;
        Ok(Box::new(ClockedStepper {
            system: self,
            inner,
            state: Vec::new(),
            now: Time::ZERO,
            steps: StepBuffer::default(),
        }))
    }
}

struct ClockedStepper<'a> {
    system: &'a Clocked<'a>,
    inner: Box<dyn Stepper + 'a>,
    state: Vec<u8>,
    now: Time,
    steps: StepBuffer,
}

impl Stepper for ClockedStepper<'_> {
    fn load(&mut self, state: &[u8]) -> Result<()> {
        state.clone_into(&mut self.state);
        let (inner, now) = Clocked::decode_state(state);
        self.inner.load(inner)?;
        if let Some(reader) = self.inner.as_clock_reader() {
            reader.set_clock(&now);
        }
        self.now = now;
        Ok(())
    }

    fn store(&mut self, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(&self.state);
        Ok(())
    }

    fn append_steps(&mut self, out: &mut StepBuffer) -> Result<()> {
        self.steps.clear();
        self.inner.append_steps(&mut self.steps)?;
        let is_late = |duration: &Time| {
            !duration.is_zero()
                && self.system.bound.as_ref().is_some_and(|bound| !bound.contains(&(&self.now + duration)))
        };
        for step in self.steps.iter() {
            if self.system.overrun == OverrunPolicy::Dropped && step.outcomes().all(|outcome| is_late(outcome.duration))
            {
                continue;
            }
            out.begin_step(step.label);
            for outcome in step.outcomes() {
                if !is_late(outcome.duration) {
                    let end_time = &self.now + outcome.duration;
                    out.push_outcome(outcome.probability, outcome.duration.clone(), |out| {
                        write_state(out, outcome.state, &end_time)
                    });
                } else if self.system.overrun == OverrunPolicy::SelfLoop {
                    out.push_outcome(outcome.probability, Time::ZERO, |out| out.extend_from_slice(&self.state));
                }
            }
        }
        Ok(())
    }

    fn evaluate_predicate(&mut self, predicate: PredicateId) -> Result<bool> {
        self.inner.evaluate_predicate(predicate)
    }

    fn describe_state(&mut self) -> Result<String> {
        self.inner.describe_state()
    }

    fn as_wait_for_graph(&mut self) -> Option<&mut dyn WaitForGraph> {
        self.inner.as_wait_for_graph()
    }

    fn is_final(&mut self) -> bool {
        self.inner.is_final()
    }
}
