//! The symbolic time capability: a system as a timed automaton that is generated on demand.
//!
//! A symbolic state is a *discrete state* (opaque bytes) and a zone over its clocks `1..=n`. The number of clocks may
//! differ between discrete states, and a clock may be negative: a countdown timer `t` is the clock `-t`. All constants
//! are integers, in units of `1 / scale`.
//!
//! Guards and assignments are differences of two variables. Besides the clocks, a variable is [`ORIGIN`], which is 0,
//! or [`END`], which is minus the duration of the transition. So `x - ORIGIN` is the clock `x` before the transition,
//! `x - END` is `x` after it, and `ORIGIN - END` is the duration.

use crate::capability::{PendingRequests, WaitForGraph};
use crate::diagnostic::{Error, Result};
use crate::system::{LabelId, PredicateId};
use crate::time::Time;

/// A clock from 1 up, [`ORIGIN`] or [`END`].
pub type ClockIndex = u16;
pub const ORIGIN: ClockIndex = 0;
pub const END: ClockIndex = ClockIndex::MAX;

/// The largest magnitude of a constant in a guard or an assignment.
pub const MAX_CONSTANT: i64 = 1 << 54;

/// An upper bound `< c` or `<= c`, ordered from tight to loose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Bound(i64);

impl Bound {
    pub const INFINITE: Bound = Bound(i64::MAX);
    /// `<= 0`.
    pub const ZERO: Bound = Bound::at_most(0);

    pub const fn at_most(value: i64) -> Bound {
        Bound(2 * value + 1)
    }

    pub const fn less_than(value: i64) -> Bound {
        Bound(2 * value)
    }

    /// The constant of a finite bound.
    #[inline]
    pub const fn value(self) -> i64 {
        self.0 >> 1
    }

    #[inline]
    pub const fn is_strict(self) -> bool {
        self.0 & 1 == 0
    }

    #[inline]
    pub fn is_finite(self) -> bool {
        self != Bound::INFINITE
    }

    /// Adds `offset` to the constant.
    #[inline]
    pub fn shift(self, offset: i64) -> Bound {
        if self.is_finite() { Bound(self.0 + 2 * offset) } else { self }
    }

    /// Returns the bound on `-d` that holds if and only if this finite bound on `d` does not.
    #[inline]
    pub fn negate(self) -> Bound {
        Bound(1 - self.0)
    }
}

impl std::ops::Add for Bound {
    type Output = Bound;

    #[inline]
    fn add(self, other: Bound) -> Bound {
        if self.is_finite() && other.is_finite() {
            Bound(self.0 + other.0 - ((self.0 | other.0) & 1))
        } else {
            Bound::INFINITE
        }
    }
}

/// `left - right` is within `bound`, which is finite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Constraint {
    pub left: ClockIndex,
    pub right: ClockIndex,
    pub bound: Bound,
}

impl Constraint {
    /// The duration is above 0.
    pub const POSITIVE_DURATION: Constraint = Constraint { left: END, right: ORIGIN, bound: Bound::less_than(0) };

    /// `clock <= value` before the transition. Its negation is `clock > value`.
    pub fn at_most(clock: ClockIndex, value: i64) -> Constraint {
        Constraint { left: clock, right: ORIGIN, bound: Bound::at_most(value) }
    }

    /// `clock >= value` before the transition. Its negation is `clock < value`.
    pub fn at_least(clock: ClockIndex, value: i64) -> Constraint {
        Constraint { left: ORIGIN, right: clock, bound: Bound::at_most(-value) }
    }

    /// The same constraint on a running clock, at the end of the transition's delay.
    pub fn after_delay(self) -> Constraint {
        let rebase = |variable| if variable == ORIGIN { END } else { variable };
        Constraint { left: rebase(self.left), right: rebase(self.right), ..self }
    }

    pub fn negate(self) -> Constraint {
        Constraint { left: self.right, right: self.left, bound: self.bound.negate() }
    }
}

/// The value `left - right + offset` of a clock in the target state.
///
/// Zones are exact if `right` is [`END`] (or [`ORIGIN`], without a delay), or if `left - right` has a single value.
/// Otherwise they over-approximate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Assignment {
    pub left: ClockIndex,
    pub right: ClockIndex,
    pub offset: i64,
}

impl Assignment {
    /// The value of `clock`, which runs during the delay.
    pub fn running(clock: ClockIndex) -> Assignment {
        Assignment { left: clock, right: END, offset: 0 }
    }

    /// The value of `clock`, which is stopped during the delay.
    pub fn stopped(clock: ClockIndex) -> Assignment {
        Assignment { left: clock, right: ORIGIN, offset: 0 }
    }

    pub fn constant(value: i64) -> Assignment {
        Assignment { left: END, right: END, offset: value }
    }
}

/// A relation between the clock values of two discrete states.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClockUpdate {
    /// The duration is any value from 0 up that `guard` allows. Otherwise it is 0, and [`END`] is [`ORIGIN`].
    pub has_delay: bool,
    /// A conjunction.
    pub guard: Vec<Constraint>,
    /// One for each clock of the target state, in order.
    pub assignments: Vec<Assignment>,
}

/// One way to leave a discrete state.
#[derive(Clone, Debug)]
pub enum Branch {
    Step {
        label: LabelId,
        update: ClockUpdate,
        target: Vec<u8>,
    },
    /// Steps that are computed, by passing `token` to [`SymbolicStepper::append_branches`], only when a reachable zone
    /// satisfies `guard`. Their guards imply it.
    Deferred {
        guard: Vec<Constraint>,
        token: Vec<u32>,
    },
    /// The analysis fails with `error` if a reachable zone satisfies `guard`.
    Rejected {
        guard: Vec<Constraint>,
        error: Error,
    },
}

/// The result of a predicate on the clock values that satisfy `guard`.
#[derive(Clone, Debug)]
pub struct PredicateCase {
    pub guard: Vec<Constraint>,
    pub result: Result<bool>,
}

/// A position of a symbolic path, with concrete clock values.
#[derive(Clone, Debug)]
pub struct TimedStep {
    /// The label of the incoming step. `None` for the initial state.
    pub label: Option<LabelId>,
    pub duration: Time,
    /// The discrete state after the step.
    pub state: Vec<u8>,
    /// The values of its clocks `1..=n`, in the model's unit of time.
    pub clock_values: Vec<Time>,
}

/// A system that `delay`, `invariant` and `deadlock` explore with zones.
pub trait SymbolicTime: Sync {
    /// The number of integer units per unit of time that makes the model's constants integers.
    fn scale(&self) -> i64;

    /// Returns true if every duration is a multiple of `1 / scale()`. Guards then have no strict bounds.
    fn is_discrete(&self) -> bool;

    /// `scale` is a multiple of [`scale`](Self::scale), and equals it in discrete time.
    fn create_symbolic_stepper(&self, scale: i64) -> Result<Box<dyn SymbolicStepper + '_>>;
}

/// A cursor over the discrete states of a [`SymbolicTime`] system. Its results depend only on the loaded state.
pub trait SymbolicStepper {
    /// Splits a state from `System::parse_initial_state` into a discrete state and the values of its clocks.
    fn split_initial_state(&mut self, initial: &[u8]) -> Result<(Vec<u8>, Vec<i64>)>;

    fn load(&mut self, state: &[u8]) -> Result<()>;

    /// Appends the branches of the loaded state: all if `token` is empty, otherwise those of a [`Branch::Deferred`].
    /// `is_feasible` tests a guard against the zone that is being expanded. Only an infeasible one may be deferred.
    fn append_branches(
        &mut self,
        token: &[u32],
        is_feasible: &dyn Fn(&[Constraint]) -> bool,
        out: &mut Vec<Branch>,
    ) -> Result<()>;

    /// Partitions the clock values of the loaded state by the result of `predicate`.
    fn split_by_predicate(&mut self, predicate: PredicateId) -> Result<Vec<PredicateCase>>;

    /// Executes `path` on the concrete semantics from `initial`, and returns a description of each of its states.
    /// Returns `None` if the concrete semantics has no such run.
    fn replay(&mut self, initial: &[u8], path: &[TimedStep]) -> Result<Option<Vec<String>>>;

    /// After an error: the larger scale with which the analysis must start again, if a constant needed one.
    fn required_scale(&self) -> Option<i64> {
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

    /// Returns true if the loaded state is a proper termination when it has no step.
    fn is_final(&mut self) -> bool {
        false
    }
}
