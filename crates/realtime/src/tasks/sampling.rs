//! The distributions from which `estimate` and `trace` sample arrivals, releases and execution times.
//!
//! Ranges and jitter are uniform. A sporadic task's first arrival is uniform over one period after its offset, and each
//! later gap is the period plus an exponential slack. In continuous time the samples are multiples of one tick of a
//! finely subdivided set.

use rand::RngExt;
use tickwright_core::system::RandomGenerator;

use super::distribution::Distribution;
use super::scheduler::{JobState, Scheduler, SchedulerEvent};
use super::set::TaskSet;
use super::specification::{ReleaseKind, Step};
use super::ticks::{MAX_INSTANT, MAX_TIME, NEVER, Ticks};

/// The mean slack of a sporadic task, as a fraction of its period.
const MEAN_SLACK: f64 = 0.1;

/// The sampled times of a task's next job.
#[derive(Clone, Copy)]
struct PlannedJob {
    arrival: Ticks,
    release: Ticks,
}

pub(crate) struct Sampler {
    /// The tasks with jitter or sporadic arrivals.
    plans: Vec<(usize, Option<PlannedJob>)>,
    /// The sampled end of each suspension in progress, with its task.
    resumptions: Vec<(usize, Ticks)>,
    /// The run is at its initial state.
    is_initial: bool,
}

/// Samples from `min..=max`. A range that the resolution does not divide still includes `max`.
fn sample_uniform(set: &TaskSet, min: Ticks, max: Ticks, rng: &mut RandomGenerator) -> Ticks {
    let quantum = get_quantum(set);
    if min >= max { max } else { (min + rng.random_range(0..=(max - min + quantum - 1) / quantum) * quantum).min(max) }
}

/// Samples from `distribution`, whose unit is `factor` units of time, truncated to `min..=max`.
fn sample_distribution(
    set: &TaskSet,
    distribution: &Distribution,
    factor: f64,
    min: Ticks,
    max: Ticks,
    rng: &mut RandomGenerator,
) -> Ticks {
    let (ticks_per_unit, quantum) = (factor * set.scale.ticks_per_unit() as f64, get_quantum(set));
    let value = distribution.compute_quantile(rng.random(), min as f64 / ticks_per_unit, max as f64 / ticks_per_unit);
    (((value * ticks_per_unit / quantum as f64).round() as Ticks).saturating_mul(quantum)).clamp(min, max)
}

fn get_quantum(set: &TaskSet) -> Ticks {
    // A fixed fraction of the gcd, so that the samples scale with the times.
    if set.is_discrete { set.resolution } else { (set.resolution / 1_000_000).max(1) }
}

impl Sampler {
    pub(crate) fn new(set: &TaskSet) -> Sampler {
        let tasks = set.tasks.iter().enumerate();
        let random = tasks.filter(|(_, task)| task.jitter > 0 || task.releases == ReleaseKind::Sporadic);
        Sampler { plans: random.map(|(index, _)| (index, None)).collect(), resumptions: Vec::new(), is_initial: true }
    }

    /// Discards the sampled times. The next ones are conditional on the scheduler's state.
    pub(crate) fn reset(&mut self, is_initial: bool) {
        self.plans.iter_mut().for_each(|(_, plan)| *plan = None);
        self.resumptions.clear();
        self.is_initial = is_initial;
    }

    fn plan_job(scheduler: &Scheduler, index: usize, is_initial: bool, rng: &mut RandomGenerator) -> PlannedJob {
        let (set, task, mut arrival) = (scheduler.set, &scheduler.set.tasks[index], scheduler.next_arrival(index));
        if arrival == NEVER {
            return PlannedJob { arrival, release: NEVER };
        } else if task.releases == ReleaseKind::Sporadic && !scheduler.has_unreleased_job(index) {
            let quantum = get_quantum(set);
            let slack = if is_initial {
                sample_uniform(set, 0, (task.period - 1) / quantum * quantum, rng)
            } else if let Some(distribution) = &task.distributions.inter_arrival {
                sample_distribution(set, distribution, 1.0, task.period, MAX_TIME, rng) - task.period
            } else {
                let quanta = -(1.0 - rng.random::<f64>()).ln() * MEAN_SLACK * (task.period / quantum) as f64;
                quanta.round() as Ticks * quantum
            };
            arrival = arrival.max(scheduler.now - if task.has_arrival_event { 0 } else { task.jitter }) + slack;
        }
        PlannedJob { arrival, release: sample_uniform(set, arrival.max(scheduler.now), arrival + task.jitter, rng) }
    }

    /// Returns the next event with its value, or `None` if there will be no more. `events` are the enabled ones.
    pub(crate) fn sample_event(
        &mut self,
        scheduler: &Scheduler,
        events: &[SchedulerEvent],
        rng: &mut RandomGenerator,
    ) -> Option<(SchedulerEvent, Ticks)> {
        let (set, now, is_initial) = (scheduler.set, scheduler.now, std::mem::take(&mut self.is_initial));
        let mut wait = NEVER;
        for (index, plan) in &mut self.plans {
            plan.get_or_insert_with(|| Sampler::plan_job(scheduler, *index, is_initial, rng));
        }
        for (index, slot) in &mut self.plans {
            let (event, plan) = (scheduler.get_stream_event(*index), slot.expect("every job is planned"));
            let is_release = event == SchedulerEvent::Release(*index);
            let time = if is_release { plan.release } else { plan.arrival };
            if time <= now && events.contains(&event) {
                slot.take_if(|_| is_release);
                return Some((event, plan.arrival));
            }
            wait = wait.min(time - now);
        }
        self.resumptions.retain(|(task, _)| scheduler.jobs[*task].state == JobState::Suspended);
        for &(task, time) in &self.resumptions {
            if time <= now && events.contains(&SchedulerEvent::Resume(task)) {
                return Some((SchedulerEvent::Resume(task), 0));
            }
            wait = wait.min(time - now);
        }
        let is_mandatory = |event: &&SchedulerEvent| match **event {
            SchedulerEvent::Arrive(task) | SchedulerEvent::Release(task) => {
                self.plans.iter().all(|plan| plan.0 != task)
            }
            SchedulerEvent::Resume(task) => self.resumptions.iter().all(|plan| plan.0 != task),
            _ => true,
        };
        let count = events[1..].iter().take_while(is_mandatory).count() + 1;
        let event = events[if count > 1 { rng.random_range(0..count) } else { 0 }];
        Some(match event {
            SchedulerEvent::Elapse(duration) if duration.min(wait) > MAX_INSTANT => return None,
            SchedulerEvent::Elapse(duration) => (SchedulerEvent::Elapse(duration.min(wait)), 0),
            SchedulerEvent::Release(task) => (event, scheduler.get_latest_arrival(task)),
            SchedulerEvent::ChooseDuration(task)
                if let Step::Run { min, max } = set.tasks[task].steps[scheduler.jobs[task].step] =>
            {
                let distributions = &set.tasks[task].distributions;
                let duration = match distributions.runs.iter().find(|run| run.0 == scheduler.jobs[task].step) {
                    Some((_, distribution)) => {
                        sample_distribution(set, distribution, distributions.run_factor.unwrap_or(1.0), min, max, rng)
                    }
                    None if set.tasks[task].has_only_wcet => max,
                    None => sample_uniform(set, min, max, rng),
                };
                (event, duration)
            }
            SchedulerEvent::Step(task)
                if let Step::Suspend { min, max } = set.tasks[task].steps[scheduler.jobs[task].step] =>
            {
                self.resumptions.push((task, now + sample_uniform(set, min, max, rng)));
                (event, 0)
            }
            _ => (event, 0),
        })
    }
}
