//! The supply bound function of a partition, in inverse form.

use itertools::Itertools;

use crate::tasks::response::demand::MAX_WINDOW;
use crate::tasks::set::{Cluster, TaskSet};
use crate::tasks::ticks::Ticks;

pub(super) struct Supply {
    /// The length of each gap and of the window after it. Empty for a core that is always available.
    slots: Vec<(Ticks, Ticks)>,
    major_frame: Ticks,
    /// The sum of the windows.
    budget: Ticks,
}

impl Supply {
    pub(super) fn new(set: &TaskSet, cluster: &Cluster) -> Supply {
        let tasks = cluster.tasks.iter().map(|task| &set.tasks[*task]);
        let gaps = tasks
            .filter(|task| task.is_partition_gap && task.is_recurring())
            .sorted_by_key(|gap| gap.offset)
            .collect_vec();
        let major_frame = gaps.first().map_or(1, |gap| gap.period);
        let next_starts =
            gaps.iter().skip(1).map(|gap| gap.offset).chain(gaps.first().map(|gap| gap.offset + major_frame));
        let slots =
            gaps.iter().zip(next_starts).map(|(gap, next)| (gap.wcet, next - gap.offset - gap.wcet)).collect_vec();
        let budget = (major_frame - slots.iter().map(|slot| slot.0).sum::<Ticks>()).max(1);
        Supply { slots, major_frame, budget }
    }

    pub(super) fn compute_share(&self) -> f64 {
        self.budget as f64 / self.major_frame as f64
    }

    /// The cost of one call of `compute_service_time`, in demand terms.
    pub(super) fn count_terms(&self) -> usize {
        self.slots.len().pow(2)
    }

    /// The longest time in which the partition gets `work`. The worst interval starts with a gap.
    #[inline]
    pub(super) fn compute_service_time(&self, work: Ticks) -> Ticks {
        if self.slots.is_empty() || work <= 0 {
            return work;
        }
        let frame_count = (work - 1) / self.budget;
        let compute_from = |first: usize| {
            let (mut remaining, mut elapsed) = (work - frame_count * self.budget, 0);
            for (gap, window) in self.slots[first..].iter().chain(&self.slots[..first]) {
                if remaining > 0 {
                    elapsed += gap + remaining.min(*window);
                    remaining -= window;
                }
            }
            elapsed
        };
        let last_frame = (0..self.slots.len()).map(compute_from).max().unwrap_or(0);
        frame_count.saturating_mul(self.major_frame).min(2 * MAX_WINDOW) + last_frame
    }
}
