//! The table and the notes of a search for deadlocks.

use itertools::Itertools;
use tickwright_analysis::deadlock::Deadlocks;
use tickwright_core::system::SystemProperties;
use tickwright_core::table::{AnalysisOutput, Cell};

use super::subset::{ConfirmedDeadlock, WaitSet};
use crate::tasks::set::TaskSet;
use crate::tasks::specification::{ObjectKind, Step};

const MAX_LISTED_RELEASES: usize = 24;
const MAX_LISTED_INVERSIONS: usize = 5;

pub(crate) struct Outcome {
    /// The earliest first.
    pub found: Vec<ConfirmedDeadlock>,
    /// The cycles that were neither found nor refuted. `None` if any might be.
    pub open: Option<Vec<WaitSet>>,
    /// How the search ended. Its list of deadlocks is empty.
    pub(super) status: Deadlocks,
    pub(super) properties: SystemProperties,
    /// The number of deadlocks that may be possible earlier than they were found.
    pub(super) uncertain_time_count: usize,
}

impl ConfirmedDeadlock {
    /// Formats the releases of the witness, such as `low at 0; high at 1`.
    pub(crate) fn format_releases(&self, set: &TaskSet) -> String {
        let omitted = self.releases.len().saturating_sub(MAX_LISTED_RELEASES);
        let listed = self.releases[omitted..].iter().map(|(task, time)| format!("{} at {time}", set.tasks[*task].name));
        (omitted > 0).then(|| format!("{omitted} earlier")).into_iter().chain(listed).join("; ")
    }
}

/// Returns the locks of a cycle that waits for nothing else, sorted.
fn list_cycle_locks(set: &TaskSet, waits: &WaitSet) -> Option<Vec<usize>> {
    let locks = waits.requests.iter().map(|(_, object)| *object).sorted().collect_vec();
    locks.iter().all(|lock| set.objects[*lock].kind == ObjectKind::Lock).then_some(locks)
}

/// Names the locks of a cycle, and the order in which each of its tasks takes them.
fn describe_inversion(set: &TaskSet, waits: &WaitSet) -> Option<String> {
    let (locks, get_name) = (list_cycle_locks(set, waits)?, |lock: &usize| &set.objects[*lock].name);
    let describe_order = |(task, inner): &(usize, usize)| {
        let task = &set.tasks[*task];
        let requests = task.steps.iter().zip(&task.held_locks).filter(|(step, _)| **step == Step::Lock(*inner));
        let outer = requests.flat_map(|(_, held)| held).find(|outer| locks.contains(outer))?;
        Some(format!("{} takes {} then {}", task.name, get_name(outer), get_name(inner)))
    };
    let orders = waits.requests.iter().map(describe_order).collect::<Option<Vec<_>>>()?.join("; ");
    let relation = if locks.len() == 2 { "opposite orders" } else { "a cyclic order" };
    Some(format!("The locks {} are taken in {relation}: {orders}.", locks.iter().map(get_name).join(", ")))
}

impl Outcome {
    pub(crate) fn into_output(self, set: &TaskSet) -> AnalysisOutput {
        let cycles = self.found.iter().map(|found| &found.waits).sorted_by_key(|waits| waits.requests.len());
        let inversions =
            cycles.unique_by(|waits| list_cycle_locks(set, waits)).filter_map(|waits| describe_inversion(set, waits));
        let inversions = inversions.take(MAX_LISTED_INVERSIONS).collect_vec();
        let mut releases = self.found.iter().map(|found| found.format_releases(set)).collect_vec().into_iter();
        let found = self.found.into_iter().map(|found| found.deadlock).collect();
        let mut output = Deadlocks { found, ..self.status }.into_output(&self.properties, "");
        let before_coverage = output.table.columns.len() - 1;
        output.table.columns.insert(before_coverage, "release_times".into());
        output.table.rows.iter_mut().for_each(|row| row.insert(before_coverage, Cell::from(releases.next())));
        output.notes.extend(inversions);
        if self.properties.has_implicit_grid {
            tickwright_analysis::mark_implicit_grid(&mut output);
        }
        if let count @ 1.. = self.uncertain_time_count {
            output.notes.push(format!("Every time is that of a real run, but for {count} it may not be the earliest."));
        }
        output
    }
}
