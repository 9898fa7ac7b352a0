//! Linear combinations of one measure at several points of a sweep, such as a difference.
//!
//! Run k has the same random streams at every point (common random numbers). So the combination is formed run by run,
//! and the runs are independent samples of it. A mean of observations is a ratio, which the delta method linearizes.

use tickwright_core::table::{AnalysisOutput, Cell, Table};

use super::exact_sum::Moments;
use super::interval::compute_skewed_margins;
use super::kinds::RUNS_TABLE;
use super::summary::{DETERMINISTIC, POOLED_RANKS, RANKS};

/// With fewer runs that differ, the runs do not show the spread of the combination.
const MIN_DIFFERING_RUNS: usize = 10;

pub const CONTRAST_COLUMNS: [&str; 6] = ["estimate", "low", "high", "runs", "method", "confidence"];

/// One measure at one point.
pub struct MeasureResult {
    pub estimate: f64,
    low: f64,
    high: f64,
    confidence: f64,
    is_quantile: bool,
    is_deterministic: bool,
    /// The mean and the number of the values of each run.
    runs: Vec<(f64, f64)>,
}

impl MeasureResult {
    /// Reads the measure in `row` of an estimate that recorded its runs. Returns `None` if it has no finite estimate.
    pub fn from_output(output: &AnalysisOutput, row: usize) -> Option<MeasureResult> {
        let get_cell = |name| Some(&output.table.rows[row][output.table.find_column(name)?]);
        let get_number = |name| get_cell(name)?.to_f64();
        let (name, method) = (get_cell("measure")?, get_cell("method")?.to_string());
        let (_, Table { rows, .. }) = output.extra_tables.iter().find(|(name, _)| name == RUNS_TABLE)?;
        let runs = rows.iter().filter(|row| row[0] == *name).filter_map(|row| row.last_chunk());
        Some(MeasureResult {
            estimate: get_number("estimate").filter(|estimate| estimate.is_finite())?,
            low: get_number("low")?,
            high: get_number("high")?,
            confidence: get_number("confidence")?,
            is_quantile: [RANKS, POOLED_RANKS].contains(&method.as_str()),
            is_deterministic: method == DETERMINISTIC,
            runs: runs
                .map(|cells: &[Cell; 2]| cells.each_ref().map(|cell| cell.to_f64().unwrap_or(0.0)).into())
                .collect(),
        })
    }
}

/// Returns the cells of `CONTRAST_COLUMNS` for the sum of `terms`, each a coefficient and a result.
pub fn estimate_contrast(terms: &[(f64, &MeasureResult)]) -> [Cell; 6] {
    let run_count = terms.iter().map(|(_, result)| result.runs.len()).min().unwrap_or(0);
    let confidence = terms[0].1.confidence;
    let (method, (estimate, below, above)) = match combine_paired(terms, run_count, 1.0 - confidence) {
        Some(interval) => ("paired (approximate)", interval),
        None if terms.iter().all(|(_, result)| result.is_deterministic) => (DETERMINISTIC, combine_intervals(terms)),
        None => ("unpaired (approximate)", combine_intervals(terms)),
    };
    [
        estimate.into(),
        (estimate - below).into(),
        (estimate + above).into(),
        run_count.into(),
        method.into(),
        confidence.into(),
    ]
}

/// Returns the estimate over the first `run_count` runs, and its margins below and above.
fn combine_paired(terms: &[(f64, &MeasureResult)], run_count: usize, alpha: f64) -> Option<(f64, f64, f64)> {
    let (mut estimate, mut residuals) = (0.0, vec![0.0; run_count]);
    for (coefficient, result) in terms {
        let runs = &result.runs[..run_count];
        let weight: f64 = runs.iter().map(|(_, count)| count).sum();
        if result.is_quantile || weight == 0.0 {
            return None;
        }
        let mean = runs.iter().map(|(value, count)| value * count).sum::<f64>() / weight;
        estimate += coefficient * mean;
        for (residual, (value, count)) in residuals.iter_mut().zip(runs) {
            *residual += coefficient * (value - mean) * count * run_count as f64 / weight;
        }
    }
    let mut moments = Moments::default();
    residuals.iter().for_each(|residual| moments.add(*residual, 1));
    // Most runs of a rare event give the same residual, which is then their median.
    residuals.sort_by(f64::total_cmp);
    let rounding = 1e-11 * terms.iter().map(|(coefficient, result)| (coefficient * result.estimate).abs()).sum::<f64>();
    let median = *residuals.get(run_count / 2)?;
    let differing_count = residuals.iter().filter(|residual| (*residual - median).abs() > rounding).count();
    let error = moments.std_error().filter(|_| differing_count >= MIN_DIFFERING_RUNS.min(run_count - 1).max(1))?;
    let (below, above) = compute_skewed_margins(moments.skewness(), run_count as f64, alpha);
    Some((estimate, below * error, above * error))
}

/// Newcombe's method, which takes the results as independent: conservative where the pairing would have helped.
fn combine_intervals(terms: &[(f64, &MeasureResult)]) -> (f64, f64, f64) {
    terms.iter().fold((0.0, 0.0, 0.0), |(estimate, below, above): (f64, f64, f64), (coefficient, result)| {
        let [first, second] = [result.low, result.high].map(|bound| coefficient * (bound - result.estimate));
        (estimate + coefficient * result.estimate, below.hypot(first.min(second)), above.hypot(first.max(second)))
    })
}
