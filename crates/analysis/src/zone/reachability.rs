//! Whether and how early a condition can hold.

use rustc_hash::FxHashMap;
use tickwright_core::diagnostic::{ErrorKind, Result};
use tickwright_core::symbolic::Bound;
use tickwright_core::time::Time;

use super::automaton::Automaton;
use super::locations::Objective;
use super::monitor::{Monitor, Phase, StartPolicy};
use super::search::Search;
use super::witness::ConcreteRun;
use crate::condition::{Condition, StateTest};

/// The number of symbolic paths that are tried for one value before it is reported as approximate.
pub(super) const MAX_WITNESS_ATTEMPTS: usize = 64;

#[derive(Default)]
pub struct Reachability {
    /// No run arrives before this time. `None` if no run arrives.
    pub lower_bound: Option<Time>,
    /// The earliest run that was confirmed. Without one, `lower_bound` may be due to over-approximation.
    pub run: Option<ConcreteRun>,
    /// The time bound excluded some behavior.
    pub is_bounded: bool,
    /// A resource limit ended the search for an earlier run.
    pub is_partial: bool,
}

impl Reachability {
    /// Returns true if no run arrives, or `run` attains `lower_bound` or approaches it.
    pub fn is_exact(&self) -> bool {
        self.lower_bound.as_ref() == self.run.as_ref().and_then(|run| run.optimum.as_ref())
    }
}

/// Finds the infimum of the times up to `until` at which `condition` has the value `arrival_value`.
pub fn find_earliest_arrival(
    automaton: &mut Automaton,
    condition: &Condition,
    arrival_value: bool,
    until: Option<&Time>,
) -> Result<Reachability> {
    let within = until.map(|until| automaton.to_units(until)).transpose()?;
    let monitor = Monitor { arrival_value, ..Monitor::new(condition, within) };
    // A proof needs no clock for the time, and is much cheaper without one.
    let mut search = Search::new(automaton, monitor, Objective::Reachability, monitor.mentions_end())?;
    let first_run = loop {
        match search.pop_node()? {
            None => return Ok(Reachability { is_bounded: search.is_measuring_bounded, ..Reachability::default() }),
            Some(node) if search.get_key(node).phase == Phase::Arrived => {
                break search.concretize_path(node, &[], false)?;
            }
            Some(node) => search.expand_node(node)?,
        }
    };
    drop(search);
    match minimize_arrival_time(automaton, monitor) {
        Ok(earliest) => Ok(Reachability { run: earliest.run.or(first_run), ..earliest }),
        Err(error) if error.kind() == ErrorKind::Limit && first_run.is_some() => {
            Ok(Reachability { lower_bound: Some(Time::ZERO), run: first_run, is_bounded: false, is_partial: true })
        }
        Err(error) => Err(error),
    }
}

/// Finds the infimum of the observer's clock on arrival, by Dijkstra's algorithm on zones.
pub(super) fn minimize_arrival_time(automaton: &mut Automaton, monitor: Monitor) -> Result<Reachability> {
    let mut search = Search::new(automaton, monitor, Objective::Earliest, monitor.mentions_end())?;
    let (mut result, mut least, mut attempt_count) = (Reachability::default(), Bound::INFINITE, 0);
    while let Some(node) = search.pop_node()? {
        if search.get_key(node).phase != Phase::Arrived {
            search.expand_node(node)?;
            continue;
        }
        least = least.min(search.get_earliest_time(node));
        result.lower_bound = Some(search.product.automaton.to_time(&least.value().into()));
        let run = search.concretize_path(node, &[], false)?;
        result.run = run.into_iter().chain(result.run).min_by(|first, second| first.optimum.cmp(&second.optimum));
        attempt_count += 1;
        if result.is_exact() || attempt_count >= MAX_WITNESS_ATTEMPTS {
            search.cutoff = least;
        }
    }
    Ok(result)
}

/// The states that [`list_arrivals`] considers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ArrivalKind {
    Any,
    /// Those after one step or more.
    AfterStep,
    /// Those with no step.
    DeadEnd,
}

#[derive(Default)]
pub struct Arrivals {
    pub runs: Vec<ConcreteRun>,
    /// Over-approximate zones arrive in a discrete state to which no run was found.
    pub is_approximate: bool,
}

/// Returns one run to each discrete state in which `condition` can hold, breadth first, up to `max_count` of them.
pub fn list_arrivals(
    automaton: &mut Automaton,
    condition: &Condition,
    kind: ArrivalKind,
    until: Option<&Time>,
    max_count: usize,
) -> Result<Arrivals> {
    let until = until.map(|until| automaton.to_units(until)).transpose()?;
    let (never, always) = (Condition::default(), Condition::from_state_test(StateTest::Any));
    let monitor = match kind {
        ArrivalKind::DeadEnd => Monitor { done: Some(condition), ..Monitor::new(&never, until) },
        _ => {
            let start = if kind == ArrivalKind::Any { StartPolicy::EveryState } else { StartPolicy::EveryLaterState };
            Monitor { from: Some(condition), start, until, ..Monitor::new(&always, None) }
        }
    };
    let mut search = Search::new(automaton, monitor, Objective::Reachability, kind == ArrivalKind::DeadEnd)?;
    let (mut runs, mut is_confirmed) = (Vec::new(), FxHashMap::default());
    while runs.len() < max_count
        && let Some(node) = search.pop_node()?
    {
        let key = search.get_key(node);
        if key.phase == Phase::Arrived && is_confirmed.get(&key.state) != Some(&true) {
            let run = search.concretize_path(node, &[], false)?;
            is_confirmed.insert(key.state, run.is_some());
            runs.extend(run);
        }
        search.expand_node(node)?;
    }
    Ok(Arrivals { runs, is_approximate: is_confirmed.into_values().any(|is_confirmed| !is_confirmed) })
}
