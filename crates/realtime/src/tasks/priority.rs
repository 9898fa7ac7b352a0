//! Assigns priority levels to tasks under a scheduling policy.

use itertools::Itertools;
use tickwright_core::diagnostic::{Error, Result};
use tickwright_core::time::Time;

use super::options::Options;
use super::specification::{Policy, TaskEntry, TaskSetSpec};

/// The rank of a task without the period or deadline that its policy orders by. It is below all others.
const BACKGROUND_RANK: Time = Time::Integer(i64::MAX);

/// In order of priority. Ranks are comparable only within a class.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum PriorityClass {
    PartitionGap,
    Interrupt,
    Task(Policy),
    Frame,
}

/// Level 0 is the highest priority. Equal priorities have equal levels.
pub(crate) struct PriorityLevels {
    pub task_levels: Vec<u32>,
    /// For each object, the level of a ceiling that was set by hand.
    pub ceiling_levels: Vec<Option<u32>>,
}

pub(crate) fn assign_levels(spec: &TaskSetSpec, options: &mut Options) -> Result<PriorityLevels> {
    let default_policy = options.policy;
    let is_ranked = |task: &TaskEntry| task.frame.is_none() && task.policy.unwrap_or(default_policy) == Policy::Fixed;
    let policy = if spec.tasks.iter().any(is_ranked) { Policy::Fixed } else { default_policy };
    let larger_is_higher = policy == Policy::Fixed && infer_priority_order(spec, options)?;
    let oriented = |priority: &Time| if larger_is_higher { &Time::ZERO - priority } else { priority.clone() };
    let interrupts_are_ranked =
        spec.tasks.iter().all(|task| !task.is_interrupt || task.is_partition_gap || task.priority.is_some());
    let key = |task: &TaskEntry| {
        let policy = task.policy.unwrap_or(default_policy);
        if task.is_partition_gap {
            return Ok((PriorityClass::PartitionGap, Time::ZERO));
        } else if let Some(frame) = task.frame {
            return Ok((PriorityClass::Frame, i64::from(frame.compute_arbitration_key()).into()));
        }
        let missing = |field: &str| {
            task.span.error(format!("task `{}` has no {field}, which the policy {policy} needs", task.name))
        };
        let rank = match policy {
            Policy::Dm => task.deadline.clone().unwrap_or(BACKGROUND_RANK),
            Policy::Edf => task.deadline.as_ref().map_or(BACKGROUND_RANK, |deadline| deadline - &task.release_delay),
            Policy::Rm if task.period.is_none() && task.deadline.is_none() => BACKGROUND_RANK,
            Policy::Fixed if !task.is_interrupt || interrupts_are_ranked => {
                oriented(task.priority.as_ref().ok_or_else(|| missing("priority"))?)
            }
            Policy::Rm | Policy::Fixed => task.period.clone().ok_or_else(|| missing("period"))?,
        };
        Ok((if task.is_interrupt { PriorityClass::Interrupt } else { PriorityClass::Task(policy) }, rank))
    };
    let keys: Vec<(PriorityClass, Time)> = spec.tasks.iter().map(key).collect::<Result<_>>()?;
    let ranks = keys.iter().sorted().dedup().collect_vec();
    let level = |key: &(PriorityClass, Time)| ranks.partition_point(|rank| *rank < key) as u32;

    let ceilings = spec.objects.values().map(|object| object.ceiling.as_ref());
    if policy != Policy::Fixed
        && spec
            .objects
            .values()
            .any(|object| object.ceiling.is_some() && object.protocol.unwrap_or(options.protocol).has_ceilings())
    {
        if options.protocol_span.is_none() && matches!(spec.policy, Some(Ok(stated)) if stated == policy) {
            let error = Error::input(format!("not supported: manual ceilings under the policy {policy}"));
            let manual = spec.objects.values().find(|object| object.ceiling.is_some());
            let error = manual.iter().fold(error, |error, object| error.with_span(&object.span));
            return Err(error.help("use AUTOMATIC_ASSIGNMENT, or `--set policy=fixed` for the file's priorities"));
        }
        options.notes.push(format!("The policy {policy} sets the priorities, so the ceilings are derived from them."));
    }
    let ceiling_level =
        |ceiling: &Time| (policy == Policy::Fixed).then(|| level(&(PriorityClass::Task(policy), oriented(ceiling))));
    let ceiling_levels = ceilings.map(|ceiling| ceiling.and_then(ceiling_level)).collect();
    Ok(PriorityLevels { task_levels: keys.iter().map(level).collect(), ceiling_levels })
}

/// Returns true if a larger number is a higher priority. Tools disagree, so it is inferred only if the priorities are
/// monotonic in the periods or deadlines, or else would be but for one task.
fn infer_priority_order(spec: &TaskSetSpec, options: &mut Options) -> Result<bool> {
    if let Some(given) = options.larger_is_higher_priority {
        return Ok(given);
    }
    let ranked = spec.tasks.iter().filter(|task| task.priority.is_some());
    let groups = ranked.clone().into_group_map_by(|task| (&task.core, task.is_interrupt));
    if groups.values().all(|tasks| tasks.iter().map(|task| &task.priority).all_equal()) {
        return Ok(true);
    }
    // The fewest tasks to leave out, so that the times of the rest do not decrease with falling priority.
    let count_exceptions = |larger: bool, time: fn(&TaskEntry) -> Option<&Time>| -> usize {
        let count_in_group = |tasks: &Vec<&TaskEntry>| {
            let order = tasks.iter().sorted_by(|a, b| {
                let by_priority = if larger { b.priority.cmp(&a.priority) } else { a.priority.cmp(&b.priority) };
                by_priority.then(time(a).cmp(&time(b)))
            });
            let times = order.filter_map(|task| time(task)).collect_vec();
            times.len() - measure_longest_sorted_subsequence(&times)
        };
        groups.values().map(count_in_group).sum()
    };
    let times: [fn(&TaskEntry) -> Option<&Time>; 2] = [|task| task.period.as_ref(), |task| task.deadline.as_ref()];
    let counts = times.map(|time| [true, false].map(|larger| count_exceptions(larger, time)));
    let allowed = usize::from(!counts.as_flattened().contains(&0));
    let inferred = counts.into_iter().map(|counts| counts.map(|count| count <= allowed));
    let inferred = inferred.filter_map(|[larger, smaller]| (larger != smaller).then_some(larger));
    match inferred.dedup().exactly_one() {
        Ok(larger) => {
            let word = if larger { "larger" } else { "smaller" };
            options.notes.push(format!("The {word} priority wins, as the periods or deadlines suggest."));
            Ok(larger)
        }
        Err(_) => {
            let error = Error::input("cannot tell whether the larger or the smaller priority wins");
            let error = ranked.take(1).fold(error, |error, task| error.with_span(&task.span));
            Err(error.help("give the parameter `priority_order`: `--set priority_order=larger`, or `smaller`"))
        }
    }
}

/// The length of the longest non-decreasing subsequence of `times` (patience sorting).
fn measure_longest_sorted_subsequence(times: &[&Time]) -> usize {
    let mut tails = Vec::new();
    for time in times {
        let index = tails.partition_point(|tail| *tail <= time);
        tails.splice(index..tails.len().min(index + 1), [time]);
    }
    tails.len()
}
