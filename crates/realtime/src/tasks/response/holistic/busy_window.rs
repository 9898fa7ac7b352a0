//! The bound of one task on one core or partition, given the event models and bounds of the others.
//!
//! Under fixed priorities, a task's own suspension counts as execution. A higher-priority task that suspends has the
//! jitter "bound less cost" (Chen et al., 2019). Under EDF every suspension counts as execution.

use itertools::Itertools;

use super::locks::{Blocker, combine_blockers, get_run_time};
use super::supply::Supply;
use super::waits::Waits;
use super::{Analysis, Demand, Outcome, TaskResult};
use crate::tasks::response::blocking::UnboundedReason;
use crate::tasks::response::demand::{IterationBudget, MAX_WINDOW};
use crate::tasks::specification::Step;
use crate::tasks::ticks::{NEVER, Ticks};

fn sum_work(demands: &[Demand], window: Ticks) -> Ticks {
    demands.iter().map(|demand| demand.compute_work(window)).fold(0, Ticks::saturating_add).min(2 * MAX_WINDOW)
}

fn check_load<'a>(demands: impl Iterator<Item = &'a Demand<'a>>, supply: &Supply) -> Outcome<()> {
    let load: f64 = demands.map(|demand| demand.cost as f64 * demand.arrivals.compute_rate()).sum();
    if load > supply.compute_share() + 1e-10 { Err(UnboundedReason::Overload) } else { Ok(()) }
}

/// The least window from `start` in which `supply` covers `compute_demand`, which has `term_count` terms.
fn solve_window(
    supply: &Supply,
    start: Ticks,
    term_count: usize,
    budget: &mut IterationBudget,
    compute_demand: impl Fn(Ticks) -> Ticks,
) -> Outcome<Ticks> {
    let compute_time = |window| supply.compute_service_time(compute_demand(window).min(2 * MAX_WINDOW));
    budget
        .find_fixed_point(start, NEVER, term_count + supply.count_terms(), compute_time)
        .ok_or(UnboundedReason::BudgetExhausted)
}

impl Analysis<'_> {
    fn iter_other_tasks(&self, index: usize) -> impl Iterator<Item = usize> {
        let tasks = self.set.clusters[self.set.tasks[index].cluster].tasks.iter().copied();
        tasks.filter(move |other| *other != index && !self.set.tasks[*other].is_partition_gap)
    }

    /// The demand of task `other` in a busy window of priority `level`.
    fn get_interference(&self, other: usize, level: u32) -> Outcome<Demand<'_>> {
        let (profile, state) = (&self.locks.profiles[other], &self.states[other]);
        let waits = state.waits.map_err(|_| UnboundedReason::UnboundedInterference)?;
        if waits.count > 0 || profile.interference_level > level || !profile.suspending_holders.is_empty() {
            let demand = self.get_carry_in_demand(other, profile.cost)?;
            Ok(Demand { lead: (demand.lead - profile.cost).max(0), ..demand })
        } else {
            Ok(Demand { arrivals: self.get_arrivals(other)?, lead: waits.release_latency, cost: profile.cost })
        }
    }

    /// One tick if a job of task `index` can need the core after its work is done, or else zero.
    fn get_closing_tick(&self, index: usize) -> Ticks {
        self.set.tasks[index].ends_with_instant_step().into()
    }

    /// The worst job of a level-i busy window (Lehoczky, 1990), with the non-preemptive case of Davis et al., 2007.
    pub(super) fn bound_fixed_priority(
        &self,
        index: usize,
        waits: Waits,
        budget: &mut IterationBudget,
    ) -> Outcome<TaskResult> {
        let (task, profile) = (&self.set.tasks[index], &self.locks.profiles[index]);
        let (supply, level) = (&self.supplies[task.cluster], profile.interference_level);
        let own = Demand {
            arrivals: self.get_arrivals(index)?,
            lead: waits.release_latency,
            cost: profile.cost + waits.duration,
        };
        let (mut demands, mut blockers) = (Vec::new(), Vec::new());
        for other in self.iter_other_tasks(index) {
            if self.set.tasks[other].level <= level {
                demands.push(self.get_interference(other, level)?);
            } else {
                blockers.extend(self.locks.find_blocker(other, level));
            }
        }
        check_load(demands.iter().chain([&Demand { cost: profile.cost, ..own }]), supply)?;
        let sections = blockers.iter().map(|blocker: &Blocker| self.get_carry_in_demand(blocker.task, blocker.total));
        let mut sections: Option<Vec<Demand>> =
            sections.collect::<Outcome<_>>().ok().filter(|_| waits.count > 0 || !profile.suspending_holders.is_empty());
        // While a holder is suspended, lower priorities enter new sections, so only their total work is bounded.
        let mut section_length = combine_blockers(&blockers);
        if !profile.suspending_holders.is_empty() {
            demands.extend(sections.take().ok_or(UnboundedReason::UnboundedInterference)?);
            for &holder in &profile.suspending_holders {
                demands.push(self.get_carry_in_demand(holder, self.locks.profiles[holder].suspension_in_sections)?);
            }
            section_length = 0;
        }
        let segmented = self.bound_segments(index, &demands, task.blocking + section_length, budget);
        if check_load(demands.iter().chain([&own]), supply).is_err() {
            return segmented.ok_or(UnboundedReason::SuspensionOverload);
        }
        let compute_blocking = |job_count: i64, window: Ticks| {
            let by_count = section_length.saturating_mul(1 + job_count * waits.count).min(MAX_WINDOW);
            task.blocking + sections.as_ref().map_or(by_count, |sections| by_count.min(sum_work(sections, window)))
        };
        let runs_to_completion = !task.preemptive && waits.count == 0 && !profile.can_wait_for_lock;
        let (closing_tick, term_count) = (self.get_closing_tick(index), demands.len() + blockers.len());
        let (mut result, mut window) = (TaskResult { response: 0, blocking: 0, busy_times: Vec::new() }, 0);
        for job in 0.. {
            let compute_demand = |job_count: i64, window| {
                own.cost.saturating_mul(job_count).min(2 * MAX_WINDOW)
                    + compute_blocking(job + 1, window)
                    + sum_work(&demands, window)
            };
            window = solve_window(supply, window, term_count, budget, |window| {
                compute_demand(job + 1, window) + closing_tick
            })?;
            let mut finish = window - closing_tick;
            if runs_to_completion {
                // A frame that is queued during the first bit of another still takes part in the arbitration.
                let compute_start = |start| compute_demand(job, start + task.bit_time.max(1));
                finish = solve_window(supply, 0, term_count, budget, compute_start)? + own.cost;
            }
            result.busy_times.push(finish + own.lead);
            result.response = result.response.max(finish + own.lead - own.arrivals.get_distance(job));
            if window + own.lead <= own.arrivals.get_distance(job + 1) {
                break;
            }
        }
        result.blocking = compute_blocking(1, result.response) + waits.remote_blocking;
        Ok(segmented.filter(|segmented| segmented.response < result.response).unwrap_or(result))
    }

    /// Bounds each part between two `suspend` steps separately, which is tighter for long suspensions. `None` unless
    /// the job ends before the next arrives, and never delays a higher priority.
    fn bound_segments(
        &self,
        index: usize,
        demands: &[Demand],
        blocking: Ticks,
        budget: &mut IterationBudget,
    ) -> Option<TaskResult> {
        let (task, profile) = (&self.set.tasks[index], &self.locks.profiles[index]);
        let has_peer = self.iter_other_tasks(index).any(|other| self.set.tasks[other].level == task.level);
        if profile.suspension == 0
            || !task.preemptive
            || has_peer
            || task.steps.iter().any(|step| step.object().is_some())
        {
            return None;
        }
        let mut result = TaskResult { response: task.jitter + profile.suspension, blocking: 0, busy_times: Vec::new() };
        for segment in task.steps.split(|step| matches!(step, Step::Suspend { .. })) {
            // The extra tick is for the `suspend` step or the finish, which need the core.
            let work = segment.iter().map(get_run_time).sum::<Ticks>() + profile.cost - task.wcet + blocking + 1;
            let window = solve_window(&self.supplies[task.cluster], 0, demands.len(), budget, |window| {
                work + sum_work(demands, window)
            });
            (result.response, result.blocking) =
                (result.response.checked_add(window.ok()? - 1)?, result.blocking + blocking);
        }
        result.busy_times.push(result.response);
        (result.response <= self.get_arrivals(index).ok()?.get_distance(1)).then_some(result)
    }

    /// The worst arrival in the longest busy window (Spuri, 1996).
    pub(super) fn bound_edf(&self, index: usize, budget: &mut IterationBudget) -> Outcome<TaskResult> {
        let (tasks, supply) = (&self.set.tasks, &self.supplies[self.set.tasks[index].cluster]);
        let members = self.iter_other_tasks(index).chain([index]).collect_vec();
        let get_waits = |member: &usize| self.states[*member].waits.map_err(|_| UnboundedReason::UnboundedInterference);
        let waits: Vec<Waits> = members.iter().map(get_waits).try_collect()?;
        let is_in_deadline_order = waits.iter().all(|waits| waits.count == 0 && waits.release_latency == 0);
        let blockers = members.iter().filter_map(|member| self.locks.find_blocker(*member, u32::MAX));
        let blockers = blockers
            .filter(|blocker| !is_in_deadline_order || tasks[blocker.task].deadline > tasks[index].deadline)
            .collect_vec();
        // With jitter, the order of deadlines is not that of preemption levels, so several holders can block.
        let section_length =
            match is_in_deadline_order || members.iter().all(|member| tasks[*member].locks().next().is_none()) {
                true => combine_blockers(&blockers),
                false => blockers.iter().map(|blocker| blocker.longest).fold(0, Ticks::saturating_add),
            };
        let (section_length, mut demands) = (section_length.min(MAX_WINDOW), Vec::new());
        let blocking = section_length + tasks[index].blocking;
        for (&member, waits) in members.iter().zip(&waits) {
            let cost = section_length.saturating_mul(waits.count).min(MAX_WINDOW)
                + waits.duration
                + self.locks.profiles[member].cost;
            demands.push(Demand { arrivals: self.get_arrivals(member)?, lead: waits.release_latency, cost });
        }
        let has_suspension = waits.iter().any(|waits| waits.count > 0);
        check_load(demands.iter(), supply)
            .map_err(|reason| if has_suspension { UnboundedReason::SuspensionOverload } else { reason })?;
        let closing_tick = members.iter().map(|member| self.get_closing_tick(*member)).max().unwrap_or(0);
        let longest = solve_window(supply, 1, demands.len(), budget, |window| {
            blocking + closing_tick + sum_work(&demands, window)
        })?;

        let (own, closing_tick) = (demands[demands.len() - 1], self.get_closing_tick(index));
        // The arrival, from the start of the window, at which this job's deadline equals that of job 0 of each task.
        let get_phase = |member: usize, demand: &Demand| tasks[member].deadline - demand.lead - tasks[index].deadline;
        let (mut arrival, mut window, mut response) = (-own.lead, 0, 0);
        while arrival < longest {
            let count_due = |(&member, demand): (&usize, &Demand)| match tasks[member].is_interrupt {
                true => i64::MAX,
                false => demand.arrivals.count_events(arrival - get_phase(member, demand) + 1),
            };
            let due_counts = members.iter().zip(&demands).map(count_due).collect_vec();
            let own_work = own.cost.saturating_mul(due_counts[due_counts.len() - 1]).min(MAX_WINDOW);
            let compute_demand = |window: Ticks| {
                let others = demands[..demands.len() - 1].iter().zip(&due_counts);
                let work =
                    others.map(|(demand, count)| demand.compute_work(window).min(demand.cost.saturating_mul(*count)));
                work.fold(own_work + blocking + closing_tick, Ticks::saturating_add)
            };
            window = solve_window(supply, window, 2 * demands.len(), budget, compute_demand)?;
            response = response.max(window - closing_tick - arrival);
            let jobs =
                itertools::izip!(&members, &demands, due_counts).filter(|(member, ..)| !tasks[**member].is_interrupt);
            let next =
                jobs.map(|(member, demand, count)| get_phase(*member, demand) + demand.arrivals.get_distance(count));
            arrival = next.filter(|next| *next > arrival).min().unwrap_or(NEVER);
        }
        Ok(TaskResult { response, blocking, busy_times: vec![response] })
    }
}
