//! The series that `estimate` observes in a run: response times, deadline misses and chain latencies.

use itertools::Itertools;
use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::system::SeriesId;

use super::chain::resolve_chain;
use super::chain::tracker::ChainTracker;
use super::scheduler::{Scheduler, SchedulerEvent};
use super::set::TaskSet;

#[derive(Clone)]
pub(crate) enum Series {
    Response(usize),
    /// 1 for each job that is late or aborted, and 0 for each other job.
    Missed(usize),
    ReactionTime(ChainTracker),
    DataAge(ChainTracker),
}

impl Series {
    pub(crate) fn parse(set: &TaskSet, name: &Span) -> Result<Series> {
        let (keyword, argument) = name.text().trim().split_once(' ').unwrap_or_default();
        let resolve_task = || set.resolve_task(&name.with_unescaped_text(argument.trim()));
        let create_tracker = || {
            let names = argument.split("->").map(|task| name.with_unescaped_text(task.trim())).collect_vec();
            resolve_chain(set, &names, name).map(|tasks| ChainTracker::new(&tasks))
        };
        match keyword {
            "response" => resolve_task().map(Series::Response),
            "missed" => resolve_task().map(Series::Missed),
            "reaction_time" => create_tracker().map(Series::ReactionTime),
            "data_age" => create_tracker().map(Series::DataAge),
            _ => Err(name.error("expected `response T`, `missed T`, `reaction_time A -> B` or `data_age A -> B`")),
        }
    }

    pub(crate) fn reset(&mut self) {
        if let Series::ReactionTime(tracker) | Series::DataAge(tracker) = self {
            tracker.reset();
        }
    }

    fn observe_event(&mut self, scheduler: &Scheduler, event: SchedulerEvent) -> Option<f64> {
        let (set, get_age) = (scheduler.set, |task: usize| scheduler.now - scheduler.jobs[task].arrival);
        let time = match (self, event) {
            (&mut Series::Missed(task), SchedulerEvent::Abort(aborted)) if task == aborted => return Some(1.0),
            (&mut Series::Missed(task), SchedulerEvent::Finish(finished)) if task == finished => {
                return Some(u8::from(get_age(task) > set.tasks[task].deadline).into());
            }
            (&mut Series::Response(task), SchedulerEvent::Finish(finished)) if task == finished => {
                get_age(task) + set.tasks[task].release_delay
            }
            (Series::ReactionTime(tracker), _) => tracker.record_event(scheduler, event)?.reaction_time?,
            (Series::DataAge(tracker), _) => tracker.record_event(scheduler, event)?.data_age,
            _ => return None,
        };
        Some(set.scale.to_f64(time))
    }
}

/// Replaces `out` with the values of `all_series` at `event`, which `scheduler` has yet to apply.
pub(crate) fn observe_event(
    all_series: &mut [Series],
    scheduler: &Scheduler,
    event: SchedulerEvent,
    out: &mut Vec<(SeriesId, f64)>,
) {
    out.clear();
    out.extend(
        (0..).zip(all_series).filter_map(|(id, series)| Some((SeriesId(id), series.observe_event(scheduler, event)?))),
    );
}
