//! A portfolio of methods for the open cycles of a group, within a fixed budget of effort.

use rayon::prelude::*;
use tickwright_core::diagnostic::Result;

use super::feasibility::{CycleCheck, Solver, TaskModel, Unrolling, Verdict};
use super::group::Group;
use crate::tasks::ticks::Ticks;

/// The effort of all feasibility checks together, which takes some seconds. `max_states` replaces it, up to
/// `MAX_BUDGET`.
pub(crate) const BUDGET: u64 = 22_000_000;
pub(crate) const MAX_BUDGET: u64 = 1_000_000_000;
const REST: u64 = u64::MAX;
/// What each round tries on the cycles that are still open, and with what effort for each.
const ROUNDS: [(Method, u64); 9] = [
    (Method::BackwardSearch, 40_000),
    (Method::BackwardSearch, 100_000),
    (Method::SmallSolver, 1_000_000),
    (Method::BackwardSearch, 800_000),
    (Method::BackwardSearch, 2_500_000),
    (Method::Solver, 4_000_000),
    (Method::BackwardSearch, 8_000_000),
    (Method::Solver, REST),
    (Method::BackwardSearch, REST),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    BackwardSearch,
    /// With one job of each task, which is all that most deadlocks need.
    SmallSolver,
    Solver,
}

impl Group<'_, '_> {
    /// Runs the `ROUNDS` on `checks`, and returns those that stay open.
    pub(crate) fn run_portfolio<'c>(
        &mut self,
        model: &TaskModel,
        mut checks: Vec<CycleCheck<'c>>,
    ) -> Result<Vec<CycleCheck<'c>>> {
        let (system, limits, small) =
            (&self.subset.system, self.search.limits, Unrolling::new(model, 1, self.search.limits));
        let large = [Ticks::MAX, 2].into_iter().find_map(|jobs| Unrolling::new(model, jobs, limits));
        let is_small_enough = small.as_ref().is_some_and(Unrolling::is_complete);
        let (unrollings, mut solvers) = ([small, large], [None, None]);
        // A transition costs more with more tasks, quadratically on several cores.
        let weight = (model.task_infos.len().div_ceil(8) as u64).pow(if model.is_serial { 1 } else { 2 });
        // A small set needs few rounds, and with periodic tasks the search of all timings does better.
        let rounds = if model.is_sporadic { 2 * model.task_infos.len() - 2 } else { 0 };
        for &(method, max) in ROUNDS.iter().take(rounds.max(3)) {
            let mut left = self.search.budget / weight;
            if checks.is_empty() || left == 0 || self.search.is_stopped() {
                break;
            }
            let which = usize::from(method == Method::Solver && !is_small_enough);
            let outcomes = if method == Method::BackwardSearch {
                // Shares are fixed beforehand, so that the threads do not change the answer.
                let spendable = if max == REST { left } else { left / 3 };
                let share = max.min(spendable / checks.len() as u64);
                let search = |check: &mut CycleCheck| check.refine(system, share, limits);
                checks.par_iter_mut().with_max_len(1).map(search).collect::<Result<_>>()?
            } else if let Some(unrolling) =
                unrollings[which].as_ref().filter(|unrolling| unrolling.is_complete() || max < REST)
            {
                let solver = solvers[which].get_or_insert_with(|| Solver::new(unrolling, limits));
                let solve = |check: &CycleCheck| {
                    let outcome = check.solve(solver, system, max.min(left));
                    left = left.saturating_sub(outcome.1);
                    outcome
                };
                checks.iter().map(solve).collect()
            } else {
                continue;
            };
            limits.check_interrupt()?;
            checks = self.record_outcomes(checks, outcomes, weight);
        }
        Ok(checks)
    }

    /// Records `outcomes`, and returns the checks that stay open.
    fn record_outcomes<'c>(
        &mut self,
        checks: Vec<CycleCheck<'c>>,
        outcomes: Vec<(Verdict, u64)>,
        weight: u64,
    ) -> Vec<CycleCheck<'c>> {
        let mut unrefuted = Vec::new();
        for (check, (verdict, effort)) in checks.into_iter().zip(outcomes) {
            self.search.budget = self.search.budget.saturating_sub(effort * weight);
            match verdict {
                Verdict::Refuted => continue,
                Verdict::Open => unrefuted.push((check, false)),
                Verdict::Confirmed(deadlock) => {
                    let is_in_time = self.search.options.until.as_ref().is_none_or(|until| deadlock.time <= *until);
                    self.search.record_deadlocks(self.subset, is_in_time.then_some(deadlock));
                    unrefuted.push((check, true));
                }
            }
        }
        let mut open = Vec::new();
        for (check, is_confirmed) in unrefuted {
            match is_confirmed || self.search.found.contains_key(&check.cycle.waits) {
                true => self.mark_undecided(&check.cycle),
                false => open.push(check),
            }
        }
        open
    }
}
