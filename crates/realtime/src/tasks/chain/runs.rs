//! Simulations for `chain`: the extreme times of each job, and runs that attain a bound.

use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use tickwright_core::system::RandomGenerator;

use super::bounds::JobTimes;
use super::tracker::ChainTracker;
use crate::tasks::sampling::Sampler;
use crate::tasks::scheduler::{Scheduler, SchedulerEvent, TimingMode};
use crate::tasks::set::TaskSet;
use crate::tasks::specification::{Policy, ReleaseKind, Step};
use crate::tasks::ticks::{MAX_TIME, Ticks};

pub(super) const LONGEST_RUN: u64 = 0;
const SHORTEST_RUN: u64 = 1;
/// Limits the events of one run times the number of tasks.
const MAX_TASK_VISITS: usize = 20_000_000;

/// Simulates until `horizon`, and calls `visit` before each event. Returns false if the run had too many events.
///
/// Each `run` takes its minimum or maximum. Except in `LONGEST_RUN` and `SHORTEST_RUN`, `seed` decides which.
pub(super) fn simulate_run<'a>(
    set: &'a TaskSet,
    seed: u64,
    horizon: Ticks,
    mut visit: impl FnMut(&Scheduler<'a>, SchedulerEvent),
) -> bool {
    let (mut scheduler, mut sampler) = (Scheduler::new(set, TimingMode::Nondeterministic), Sampler::new(set));
    let (mut rng, mut events) = (RandomGenerator::seed_from_u64(seed), Vec::new());
    let choose_probability = |_| match seed {
        LONGEST_RUN => 1.0,
        SHORTEST_RUN => 0.0,
        _ => [0.0, 0.5, 0.5, 1.0][rng.random_range(0..4)],
    };
    let probabilities_of_maximum = set.tasks.iter().map(choose_probability).collect_vec();
    for _ in 0..MAX_TASK_VISITS / (set.tasks.len() + 20) {
        scheduler.list_enabled_events(&mut events);
        let next = sampler.sample_event(&scheduler, &events, &mut rng).filter(|_| scheduler.now < horizon);
        let Some((event, value)) = next else { return true };
        let value = match event {
            SchedulerEvent::Elapse(duration) => duration,
            SchedulerEvent::ChooseDuration(task)
                if let Step::Run { min, max } = set.tasks[task].steps[scheduler.jobs[task].step] =>
            {
                if rng.random_bool(probabilities_of_maximum[task]) { max } else { min }
            }
            _ => value,
        };
        visit(&scheduler, event);
        scheduler.apply_event(event, value);
    }
    false
}

/// The exact extremes of the jobs of task `index`, whose latest write is within `response` of its arrival.
///
/// `None` unless its core is free of anomalies: with independent, preemptive, periodic tasks, no job starts earlier
/// than in the shortest run, or finishes later than in the longest. Those runs repeat from one hyperperiod after the
/// last offset.
pub(super) fn simulate_job_times(set: &TaskSet, index: usize, response: Ticks) -> Option<JobTimes> {
    let (task, cluster) = (&set.tasks[index], &set.clusters[set.tasks[index].cluster]);
    let is_independent = |member: &usize| {
        let member = &set.tasks[*member];
        member.preemptive && member.steps.iter().all(|step| matches!(step, Step::Run { .. }))
    };
    let is_periodic = |member: &usize| {
        let member = &set.tasks[*member];
        member.is_partition_gap || (member.releases, member.jitter, member.aborts) == (ReleaseKind::Periodic, 0, false)
    };
    let interferes = |member: &usize| cluster.policy == Policy::Edf || set.tasks[*member].level <= task.level;
    let members = cluster.tasks.iter().copied().filter(interferes).collect_vec();
    if cluster.cores.len() > 1
        || set.switch_cost > 0
        || !cluster.tasks.iter().all(is_independent)
        || !members.iter().all(is_periodic)
    {
        return None;
    }
    let (subset, position) = (set.extract_subset(&members), members.binary_search(&index).ok()?);
    let hyperperiod = subset.compute_hyperperiod().filter(|hyperperiod| *hyperperiod <= MAX_TIME / 4)?;
    let end = subset.tasks.iter().map(|task| task.offset).max()? + 2 * hyperperiod;
    let job_count = ((end - task.offset) / task.period + 1) as usize;
    let list_accesses = |seed| {
        let (mut tracker, mut accesses) = (ChainTracker::new(&[position]), Vec::new());
        let is_short = job_count <= MAX_TASK_VISITS / 100
            && simulate_run(&subset, seed, end + response + 1, |scheduler, event| {
                accesses.extend(tracker.record_event(scheduler, event).map(|output| output.path[0]));
            });
        (is_short && accesses.len() >= job_count).then_some(accesses)
    };
    let extremes = list_accesses(SHORTEST_RUN)?.into_iter().zip(list_accesses(LONGEST_RUN)?).take(job_count);
    let activations = (0..).map(|job| task.offset + job * task.period);
    let accesses = extremes
        .zip(activations)
        .map(|((first, last), activation)| (first.0 - activation, last.1 - activation))
        .collect();
    let cycle_length = (hyperperiod / task.period) as usize;
    Some(JobTimes { offset: task.offset, period: task.period, is_periodic: true, accesses, cycle_length })
}
