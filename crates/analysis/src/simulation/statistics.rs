//! Mergeable sample statistics. Merging is associative and commutative.

use serde::{Deserialize, Serialize};

use super::details::Details;
use super::exact_sum::Moments;
use super::sketch::Sketch;

/// Runs are partitioned into at most this many groups, whose variance determines the interval of a quantile of
/// observations.
pub(crate) const GROUPS: u64 = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SampleStatistics {
    pub(super) runs: u64,
    pub(super) had_choice: bool,
    /// One for each measure.
    pub(super) samples: Vec<Sample>,
    pub(super) details: Details,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sample {
    /// Of the total and the number of the values of each run that gave any.
    pub moments: Moments,
    /// The number of underlying values. A run can observe several.
    pub values: u64,
    /// Runs that `given` accepted, and that yielded no value.
    pub empty_run_count: u64,
    pub censored_run_count: u64,
    /// The unfinished runs that `max_steps` ended before their value was known.
    pub truncated: u64,
    /// Whether a run drew a random number, so that other runs may differ from all those seen.
    pub is_random: bool,
    /// The earliest time at which a run was censored that could still have reached its goal.
    pub earliest_censoring_time: Option<f64>,
    /// The values, by group of runs.
    pub groups: Vec<Sketch>,
    /// Of each run's mean in the second half of the measured time, less that in the first.
    pub drift: Moments,
    /// With splitting, the runs in which some copy reached the goal.
    pub hit_count: u64,
}

impl SampleStatistics {
    pub fn merge(&mut self, other: &SampleStatistics) {
        self.runs += other.runs;
        self.had_choice |= other.had_choice;
        Sample::merge_each(&mut self.samples, &other.samples);
        self.details.merge(&other.details);
    }
}

impl Sample {
    pub(crate) fn merge_each(samples: &mut Vec<Sample>, others: &[Sample]) {
        samples.resize_with(samples.len().max(others.len()), Sample::default);
        samples.iter_mut().zip(others).for_each(|(sample, other)| sample.merge(other));
    }

    /// Adds a run that gave `value_count` values with the sum `total`.
    #[inline]
    pub(crate) fn add_run(&mut self, total: f64, value_count: u64) {
        self.moments.add(total, value_count);
        self.values += value_count;
    }

    #[inline]
    pub(crate) fn group_mut(&mut self, index: usize) -> &mut Sketch {
        if index >= self.groups.len() {
            self.groups.resize_with(index + 1, Sketch::default);
        }
        &mut self.groups[index]
    }

    pub(crate) fn record_censoring_time(&mut self, time: f64) {
        self.earliest_censoring_time = Some(self.earliest_censoring_time.map_or(time, |earliest| earliest.min(time)));
    }

    pub(crate) fn merge_groups(&self) -> Sketch {
        let mut pooled = Sketch::default();
        self.groups.iter().for_each(|group| pooled.merge(group));
        pooled
    }

    fn merge(&mut self, other: &Sample) {
        self.moments.merge(&other.moments);
        self.drift.merge(&other.drift);
        self.hit_count += other.hit_count;
        self.values += other.values;
        self.empty_run_count += other.empty_run_count;
        self.censored_run_count += other.censored_run_count;
        self.truncated += other.truncated;
        self.is_random |= other.is_random;
        other.earliest_censoring_time.into_iter().for_each(|time| self.record_censoring_time(time));
        other.groups.iter().enumerate().for_each(|(index, group)| self.group_mut(index).merge(group));
    }
}
