//! What an estimate collects besides one sample for each measure. Merging is associative and commutative, up to an order
//! of records that the output restores.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::statistics::Sample;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Details {
    /// By measure, and then by window of time.
    pub curves: BTreeMap<usize, Vec<Sample>>,
    /// By input, and then by measure.
    pub input_samples: BTreeMap<usize, Vec<Sample>>,
    /// By measure: candidates for its largest observations.
    pub largest: BTreeMap<usize, Vec<Observation>>,
    pub observations: Vec<Observation>,
    pub run_values: Vec<RunValue>,
    /// The first run that ended before `until` with messages that no rule takes, and its description.
    pub stalled_run: Option<(u64, String)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Observation {
    pub run: u64,
    pub measure: usize,
    pub time: f64,
    pub value: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RunValue {
    pub run: u64,
    pub input: usize,
    pub measure: usize,
    /// The mean of the run's `sample_count` values.
    pub value: Option<f64>,
    pub sample_count: u64,
}

impl Details {
    pub(super) fn merge(&mut self, other: &Details) {
        for (merged, added) in [(&mut self.curves, &other.curves), (&mut self.input_samples, &other.input_samples)] {
            added.iter().for_each(|(key, samples)| Sample::merge_each(merged.entry(*key).or_default(), samples));
        }
        other.largest.iter().for_each(|(measure, added)| self.largest.entry(*measure).or_default().extend(added));
        self.observations.extend(&other.observations);
        self.run_values.extend(&other.run_values);
        self.stalled_run = self.stalled_run.take().into_iter().chain(other.stalled_run.clone()).min();
    }
}

/// Keeps the `count` largest values, in decreasing order. A tie goes to the earlier run and time.
pub(super) fn retain_largest(observations: &mut Vec<Observation>, count: usize) {
    observations.sort_by(|a, b| b.value.total_cmp(&a.value).then(a.run.cmp(&b.run)).then(a.time.total_cmp(&b.time)));
    observations.truncate(count);
}
