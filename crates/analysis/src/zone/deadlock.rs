//! The deadlocks of a symbolic system: cycles of its wait-for graph, and clock values that have no step.

use indexmap::IndexMap;
use tickwright_core::diagnostic::{ErrorKind, Result};
use tickwright_core::time::Time;

use super::automaton::Automaton;
use super::locations::Objective;
use super::monitor::{Monitor, Phase};
use super::reachability::MAX_WITNESS_ATTEMPTS;
use super::search::Search;
use crate::condition::Condition;
use crate::deadlock::{Deadlock, Deadlocks, STATES_AFTER_DEADLOCK, describe_blocked_groups, describe_waits};

/// A deadlock is identified by its waits, or by its discrete state if it has none.
#[derive(PartialEq, Eq, Hash)]
enum DeadlockKey {
    Waits(Vec<String>),
    State(u32),
}

/// For each deadlock that a zone has: the earliest confirmed run to it, and the number of paths that were tried.
type Findings = IndexMap<DeadlockKey, (Option<Deadlock>, usize)>;

/// Searches until `stop`, which is called after each new deadlock, returns true.
pub(crate) fn search_deadlocks(
    automaton: &mut Automaton,
    done: &Condition,
    until: Option<&Time>,
    stop: &mut dyn FnMut(&[Deadlock]) -> bool,
) -> Result<Deadlocks> {
    let within = until.map(|until| automaton.to_units(until)).transpose()?;
    let never = Condition::default();
    let monitor = Monitor { done: Some(done), ..Monitor::new(&never, within) };
    let (mut findings, mut result) = (Findings::default(), Deadlocks::default());
    // A proof needs no clock for the time. If there is a deadlock, a second search finds the earliest of each.
    for objective in [Objective::Reachability, Objective::Earliest] {
        let mut search = Search::new(automaton, monitor, objective, true)?;
        let is_finished = match collect_deadlocks(&mut search, &mut findings, stop) {
            Err(error)
                if error.kind() == ErrorKind::Limit && search.product.automaton.stepper.required_scale().is_none() =>
            {
                result.limit = Some(error);
                true
            }
            is_stopped => is_stopped? || list_confirmed(&findings).is_empty(),
        };
        result.bounded = search.is_measuring_bounded;
        if is_finished {
            break;
        }
    }
    result.is_approximate = findings.values().any(|(deadlock, _)| deadlock.is_none());
    Ok(Deadlocks { found: list_confirmed(&findings), ..result })
}

fn list_confirmed(findings: &Findings) -> Vec<Deadlock> {
    let mut found: Vec<Deadlock> = findings.values().filter_map(|(deadlock, _)| deadlock.clone()).collect();
    found.sort_by(|first, second| first.time.cmp(&second.time));
    found
}

/// Returns true if `stop` ended the search. A search without times ends at its first confirmed deadlock.
fn collect_deadlocks(
    search: &mut Search,
    findings: &mut Findings,
    stop: &mut dyn FnMut(&[Deadlock]) -> bool,
) -> Result<bool> {
    let is_timed = search.product.objective == Objective::Earliest;
    let (mut state_budget, mut is_truncated) = (STATES_AFTER_DEADLOCK, false);
    while let Some(node) = search.pop_node()? {
        let key = search.get_key(node);
        let stepper = search.product.automaton.load_state(key.state)?;
        let mut groups = stepper.as_wait_for_graph().map_or_else(Vec::new, describe_blocked_groups);
        let is_blocked = !groups.is_empty();
        if !is_blocked && key.phase == Phase::DeadEnd && !stepper.is_final() {
            groups.push(stepper.as_wait_for_graph().map_or_else(Default::default, describe_waits));
        }
        for (waits, edges) in groups {
            let identity =
                if waits.is_empty() { DeadlockKey::State(key.state) } else { DeadlockKey::Waits(waits.clone()) };
            let (known, attempt_count) = findings.entry(identity).or_default();
            let earliest =
                is_timed.then(|| search.product.automaton.to_time(&search.get_earliest_time(node).value().into()));
            if *attempt_count >= MAX_WITNESS_ATTEMPTS
                || known.as_ref().is_some_and(|known| Some(&known.time) <= earliest.as_ref())
            {
                continue;
            }
            *attempt_count += 1;
            let Some(run) = search.concretize_path(node, &[], false)? else { continue };
            let (is_new, time) = (known.is_none(), run.optimum.expect("times have a lower bound"));
            if known.as_ref().is_none_or(|known| time < known.time) {
                let state = &run.witness.steps.last().expect("a witness has a state").state;
                let detail = if waits.is_empty() { state.clone() } else { waits.join("; ") };
                *known = Some(Deadlock { waits, edges, detail, time, witness: run.witness });
            }
            let is_stopped = is_new && stop(&list_confirmed(findings));
            if is_stopped || !is_timed {
                return Ok(is_stopped);
            }
        }
        state_budget = if is_blocked { state_budget.saturating_sub(1) } else { state_budget + 4 };
        is_truncated |= state_budget == 0;
        if state_budget > 0 {
            search.expand_node(node)?;
        }
    }
    if is_truncated { Err(crate::deadlock::create_truncation_error()) } else { Ok(false) }
}
