//! Runs many steps of a simulation in one call, while collecting what the measures need from the states on the way.

use crate::diagnostic::Result;
use crate::system::{ExpressionId, LabelId, PredicateId, RandomGenerator, SeriesId};
use crate::time::Time;
use crate::timestamp::Timestamp;

/// How far a run has come.
pub struct RunProgress {
    pub now: Timestamp,
    /// The time that is left until `deadline`.
    pub budget: Option<Time>,
    deadline: Option<Timestamp>,
    pub steps: u64,
    /// The value of `steps` after the latest step that increased `now`.
    pub last_progress_step: u64,
    /// At least one step was chosen at random among several.
    pub had_choice: bool,
    /// The label of the latest step.
    pub label: Option<LabelId>,
}

impl RunProgress {
    pub fn new(now: Timestamp, deadline: Option<Timestamp>) -> RunProgress {
        let budget = deadline.as_ref().map(|deadline| deadline.exact.clone());
        RunProgress { now, budget, deadline, steps: 0, last_progress_step: 0, had_choice: false, label: None }
    }

    /// A faster `advance_time` for a run whose times are floats. Returns false, and changes nothing, if they are not
    /// or if `duration` exceeds the budget.
    #[inline(always)]
    pub fn try_advance_float(&mut self, duration: f64) -> bool {
        let Time::Float(now) = &mut self.now.exact else { return false };
        let later = now.0 + duration;
        match (&mut self.budget, &self.deadline) {
            (Some(Time::Float(budget)), Some(deadline)) if duration <= budget.0 => {
                budget.0 = if later < deadline.approximation { deadline.approximation - later } else { 0.0 }
            }
            (None, _) => {}
            _ => return false,
        }
        if later > now.0 {
            (now.0, self.now.approximation, self.last_progress_step) = (later, later, self.steps + 1);
        }
        true
    }

    /// Adds the `duration` of a step that `steps` does not count yet.
    #[inline(always)]
    pub fn advance_time(&mut self, duration: &Time) {
        if !duration.is_zero() && self.now.advance(duration) {
            self.last_progress_step = self.steps + 1;
            if let (Some(deadline), Some(budget)) = (&self.deadline, &mut self.budget) {
                self.now.update_remaining(deadline, budget);
            }
        }
    }
}

/// A batch pauses in a state that meets both parts.
pub struct PauseCondition {
    /// The caller's number for it.
    pub owner: usize,
    /// The label of the step into the state.
    pub label: Option<LabelId>,
    pub predicate: Option<PredicateId>,
}

/// The integral of an expression over time.
pub struct Integral {
    /// The caller's number for it.
    pub owner: usize,
    pub expression: ExpressionId,
    pub total: f64,
}

/// Where a batch pauses, and what it collects. A step that ends in a pause adds to the integrals, but not to
/// `label_counts` or `observations`: the caller inspects that state through the stepper.
#[derive(Default)]
pub struct StepBatch {
    /// It pauses in a state whose time is at least this.
    pub pause_time: f64,
    pub pause_conditions: Vec<PauseCondition>,
    pub integrals: Vec<Integral>,
    /// The time up to which `integrals` are complete, or from which they start.
    pub integrated_until: f64,
    /// By label, the number of steps. A label beyond its length is not counted.
    pub label_counts: Vec<u64>,
    pub observations: Vec<(SeriesId, f64)>,
    /// The owner of the condition or integral that is being evaluated, and so of an error.
    pub active_owner: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchEnd {
    Paused,
    Deadlocked,
    TimeBoundReached,
}

/// A stepper that can take many steps faster than by one call of `sample_step` for each. The steps are the same.
pub trait BatchStepping {
    /// Takes at least one step, unless the run ends, and pauses at the latest when `progress.steps` is `last_step`.
    fn run_batch(
        &mut self,
        random: &mut RandomGenerator,
        progress: &mut RunProgress,
        last_step: u64,
        batch: &mut StepBatch,
    ) -> Result<BatchEnd>;
}
