//! A timed theory as a timed automaton, by symbolic execution of its own equations and rules.
//!
//! A time in a term may be a clock plus a constant, and the duration of an open tick is a variable. A comparison splits
//! the evaluation into cases, each of which becomes a guarded branch for `tickwright_analysis::zone`. No operator is
//! recognised by its name. docs/dense-time.md states the fragment.

mod arithmetic;
mod decisions;
mod directions;
mod evaluator;
mod matching;
mod replay;
mod shapes;
mod statements;
mod stepper;
mod store;
mod symmetry;

use std::sync::{Mutex, PoisonError};

use tickwright_core::diagnostic::{Error, Result, Span};
use tickwright_core::limits::Limits;
use tickwright_core::symbolic::{SymbolicStepper, SymbolicTime, TimedStep};
use tickwright_core::system::PredicateId;
use tickwright_core::time::Time;
use tickwright_term::hook::Hook;
use tickwright_term::syntax::Term;
use tickwright_term::theory::Query;

use crate::theory::system::TheorySystem;
use crate::theory::tick::TimedSignature;

pub(crate) const SAMPLING_ADVICE: &str =
    "choose a sampling mode, with a key such as `tick = \"max def 1\"` or a `set tick` command";

fn create_fragment_error(statement: Option<&Span>, reason: &str) -> Error {
    let message = format!("the model cannot be analyzed in dense time: {reason}");
    statement.into_iter().fold(Error::input(message), Error::with_span).help(SAMPLING_ADVICE)
}

/// What a [`TheorySystem`] with open tick rules needs for symbolic analysis.
pub(crate) struct DenseModel {
    /// The first open tick rule.
    pub tick_rule: Span,
    /// The id of each item of `queries`.
    pub predicates: Vec<PredicateId>,
    /// Each predicate, with its variable for the elapsed time and its source.
    pub queries: Vec<(Query, Option<Term>, Option<Span>)>,
    /// The time of the initial state, if a predicate reads the elapsed time.
    pub start_time: Option<Time>,
    /// States that differ by a permutation of identifiers are explored once.
    pub uses_symmetry: bool,
    /// The last position of each replayed path, with its term. `None` if they are not recorded.
    final_states: Option<Mutex<Vec<(TimedStep, Term)>>>,
    is_discrete: bool,
    limits: Limits,
}

impl DenseModel {
    pub(crate) fn new(timed_signature: TimedSignature, tick_rule: &Span, limits: &Limits) -> Result<DenseModel> {
        let signature = timed_signature.module.signature();
        let is_time = |text: &str| {
            let literal = Time::parse(text).and_then(|time| time.to_ratio()).map(Into::into);
            literal
                .and_then(|literal| signature.compute_literal_sort(&literal))
                .is_some_and(|sort| signature.is_subsort(sort, timed_signature.time_sort))
        };
        if !is_time("0") || !is_time("1") || is_time("-1") {
            return Err(create_fragment_error(
                Some(tick_rule),
                "its times are neither natural numbers nor non-negative ratios",
            ));
        }
        if signature.find_builtin_symbol(Hook::After).is_some() {
            return Err(create_fragment_error(Some(tick_rule), "it has both EVENT-QUEUE and an open tick rule"));
        }
        Ok(DenseModel {
            tick_rule: tick_rule.clone(),
            predicates: Vec::new(),
            queries: Vec::new(),
            start_time: None,
            uses_symmetry: true,
            final_states: None,
            is_discrete: !is_time("1/2"),
            limits: limits.clone(),
        })
    }

    /// For a command, which lists every solution and prints terms.
    pub(crate) fn for_command(self) -> DenseModel {
        DenseModel { uses_symmetry: false, final_states: Some(Mutex::default()), ..self }
    }

    fn record_final_state(&self, path: &[TimedStep], states: &[Term]) {
        if let Some(recorded) = &self.final_states {
            recorded
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .extend(path.last().cloned().zip(states.last().cloned()));
        }
    }

    /// The term of `last`, which ends a path that was replayed for a command.
    pub(crate) fn get_final_state(&self, last: &TimedStep) -> Term {
        let recorded = self
            .final_states
            .as_ref()
            .expect("final states are recorded")
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let found =
            recorded.iter().rfind(|(step, _)| step.state == last.state && step.clock_values == last.clock_values);
        found.expect("the path was replayed").1.clone()
    }

    /// The error of an analysis that needs concrete durations.
    pub(crate) fn create_sampling_error(&self) -> Error {
        let error = self.tick_rule.error("this tick rule leaves its length open, and no sampling mode is set");
        error.help(SAMPLING_ADVICE).help("`invariant`, `deadlock` and `delay` need none")
    }
}

impl SymbolicTime for TheorySystem {
    fn scale(&self) -> i64 {
        1
    }

    fn is_discrete(&self) -> bool {
        self.dense.as_ref().is_some_and(|model| model.is_discrete)
    }

    fn create_symbolic_stepper(&self, scale: i64) -> Result<Box<dyn SymbolicStepper + '_>> {
        Ok(Box::new(stepper::DenseStepper::new(
            self,
            self.dense.as_ref().expect("the system has symbolic time"),
            scale,
        )?))
    }
}
