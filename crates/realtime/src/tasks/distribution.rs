//! Probability distributions of execution and inter-arrival times. Only `estimate` reads them.

use statrs::distribution::{ContinuousCDF, Exp, LogNormal, Normal, Triangular, Uniform, Weibull};

/// In the unit of the results.
#[derive(Clone, Debug)]
pub(crate) enum Distribution {
    Uniform(Uniform),
    Normal(Normal),
    LogNormal(LogNormal),
    Exponential(Exp),
    Weibull(Weibull),
    Triangular(Triangular),
    Histogram(Vec<Bin>),
}

/// Uniform from `low` to `high`, which may be equal.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bin {
    pub low: f64,
    pub high: f64,
    /// The probability of this bin and all earlier ones.
    pub cumulative: f64,
}

impl Distribution {
    fn as_continuous(&self) -> Option<&dyn ContinuousCDF<f64, f64>> {
        match self {
            Distribution::Uniform(inner) => Some(inner),
            Distribution::Normal(inner) => Some(inner),
            Distribution::LogNormal(inner) => Some(inner),
            Distribution::Exponential(inner) => Some(inner),
            Distribution::Weibull(inner) => Some(inner),
            Distribution::Triangular(inner) => Some(inner),
            Distribution::Histogram(_) => None,
        }
    }

    /// The probability of a value from `min` to `max`. The reader checks that a histogram lies within them.
    pub(crate) fn compute_probability(&self, min: f64, max: f64) -> f64 {
        self.as_continuous().map_or(1.0, |inner| inner.cdf(max) - inner.cdf(min))
    }

    /// The `fraction` quantile of the distribution truncated to `min..=max` (inverse transform sampling).
    pub(crate) fn compute_quantile(&self, fraction: f64, min: f64, max: f64) -> f64 {
        let value = match (self, self.as_continuous()) {
            (Distribution::Histogram(bins), _) => {
                let index = bins.partition_point(|bin| bin.cumulative <= fraction).min(bins.len() - 1);
                let (bin, start) = (bins[index], index.checked_sub(1).map_or(0.0, |index| bins[index].cumulative));
                bin.low + (bin.high - bin.low) * (fraction - start) / (bin.cumulative - start)
            }
            (_, inner) => inner.map_or(min, |inner| {
                let (low, high) = (inner.cdf(min), inner.cdf(max));
                inner.inverse_cdf((low + fraction * (high - low)).clamp(f64::MIN_POSITIVE, 1.0 - f64::EPSILON))
            }),
        };
        value.clamp(min, max)
    }
}
