//! Two-sided confidence intervals. `alpha` is the significance level.

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};
use statrs::function::beta::beta_reg;

/// Beyond this, Student's distribution is the normal one to within what its series can compute.
const MAX_DEGREES_OF_FREEDOM: f64 = 1e6;
/// A small sample of a heavy-tailed distribution understates its skewness. For lognormal data with sigma 1.5 and 20
/// values, this factor raises the coverage of a 95% interval from 89% to 93%.
const SKEWNESS_INFLATION: f64 = 1.25;

/// The point between `inside` and `outside` at which `holds` stops holding, rounded outwards.
fn bisect_boundary(mut inside: f64, mut outside: f64, holds: impl Fn(f64) -> bool) -> f64 {
    while (outside - inside).abs() > 1e-13 * outside.abs() {
        let middle = inside.midpoint(outside);
        if middle == inside || middle == outside {
            break;
        }
        *(if holds(middle) { &mut inside } else { &mut outside }) = middle;
    }
    outside
}

/// Returns the probability that Student's t exceeds `value`.
pub fn compute_student_tail(value: f64, degrees_of_freedom: f64) -> f64 {
    match StudentsT::new(0.0, 1.0, degrees_of_freedom) {
        Ok(student) if degrees_of_freedom <= MAX_DEGREES_OF_FREEDOM => student.sf(value),
        _ => Normal::standard().sf(value),
    }
}

/// Returns the two-sided critical value of Student's t: the half-width in standard errors.
pub fn compute_t_critical(alpha: f64, degrees_of_freedom: f64) -> f64 {
    bisect_boundary(0.0, 1e18, |value| compute_student_tail(value, degrees_of_freedom) > alpha / 2.0)
}

/// How many standard errors the interval of a mean extends below and above it, for `count` values with this sample
/// `skewness`: the convex hull of Student's interval and Willink's (Metrologia 42, 2005).
pub fn compute_skewed_margins(skewness: f64, count: f64, alpha: f64) -> (f64, f64) {
    let critical = compute_t_critical(alpha, count - 1.0);
    // Willink's G(r) = ((1 + 6a(r − a))^(1/3) − 1) / 2a, in a form that is stable as a tends to 0.
    let transform = |quantile: f64, skewness: f64| {
        let a = skewness / (6.0 * count.sqrt());
        let root = (1.0 + 6.0 * a * (quantile - a)).cbrt();
        3.0 * (quantile - a) / (root * root + root + 1.0)
    };
    // G is not monotonic in a, so the inflated skewness alone might narrow the interval.
    [skewness, SKEWNESS_INFLATION * skewness].into_iter().fold((critical, critical), |(below, above), skewness| {
        (below.max(transform(critical, skewness)), above.max(-transform(-critical, skewness)))
    })
}

/// Returns the Clopper-Pearson interval for a binomial proportion.
pub fn compute_clopper_pearson(hits: f64, trials: f64, alpha: f64) -> (f64, f64) {
    let (fraction, misses) = (hits / trials, trials - hits);
    let low = |probability| beta_reg(hits, misses + 1.0, probability) > alpha / 2.0;
    let high = |probability| beta_reg(hits + 1.0, misses, probability) < 1.0 - alpha / 2.0;
    (
        if hits > 0.0 { bisect_boundary(fraction, 0.0, low) } else { 0.0 },
        if misses > 0.0 { bisect_boundary(fraction, 1.0, high) } else { 1.0 },
    )
}

/// Returns the minimum trial count for which the interval's half-width is at most `half_width` for any outcome.
pub fn compute_binomial_sample_size(half_width: f64, alpha: f64) -> f64 {
    let is_narrow = |trials: f64| {
        let (low, high) = compute_clopper_pearson(trials / 2.0, trials, alpha);
        high - low <= 2.0 * half_width
    };
    let normal = (compute_t_critical(alpha, f64::INFINITY) / (2.0 * half_width)).powi(2);
    let upper_bound = normal + 2.0 / half_width;
    if normal > 1e9 {
        upper_bound.ceil()
    } else {
        bisect_boundary(normal, upper_bound, |trials| !is_narrow(trials)).ceil()
    }
}

/// An interval for the mean of any distribution on [0, 1]: where Hoeffding's bound in its relative-entropy form and
/// Maurer and Pontil's empirical Bernstein bound overlap, each given half of `alpha`.
pub fn compute_bounded_mean_interval(mean: f64, deviation: f64, count: f64, alpha: f64) -> (f64, f64) {
    let term =
        |observed: f64, true_mean: f64| if observed > 0.0 { observed * (observed / true_mean).ln() } else { 0.0 };
    let is_plausible =
        |true_mean| count * (term(mean, true_mean) + term(1.0 - mean, 1.0 - true_mean)) < (4.0 / alpha).ln();
    let log_term = (8.0 / alpha).ln();
    let half_width = deviation * (2.0 * log_term / count).sqrt() + 7.0 * log_term / (3.0 * (count - 1.0));
    (
        bisect_boundary(mean, 0.0, is_plausible).max(mean - half_width),
        bisect_boundary(mean, 1.0, is_plausible).min(mean + half_width),
    )
}

/// Returns a sample size for which `compute_bounded_mean_interval` always achieves `half_width`.
pub fn compute_hoeffding_sample_size(half_width: f64, alpha: f64) -> f64 {
    ((4.0 / alpha).ln() / (2.0 * half_width * half_width)).ceil()
}

/// Returns the ranks, divided by `count`, of the two order statistics that enclose the quantile `fraction`. A side is
/// `None` if `count` is too small to bound it.
pub fn compute_quantile_ranks(fraction: f64, count: f64, alpha: f64) -> (Option<f64>, Option<f64>) {
    let count = count.floor();
    if count < 1.0 {
        return (None, None);
    }
    // The probability that the order statistic `rank` is at most the quantile.
    let below = |rank: f64| beta_reg(rank, count + 1.0 - rank, fraction);
    let middle = (fraction * count).clamp(1.0, count);
    let low = || bisect_boundary(middle, 1.0, |rank| 1.0 - below(rank) > alpha / 2.0).floor() / count;
    let high = || bisect_boundary(middle, count, |rank| below(rank) > alpha / 2.0).ceil() / count;
    ((1.0 - below(1.0) <= alpha / 2.0).then(low), (below(count) <= alpha / 2.0).then(high))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_near(actual: f64, expected: f64) {
        assert!((actual - expected).abs() <= 2e-6 * expected, "{actual} is not {expected}");
    }

    /// The expected values are SciPy's.
    #[test]
    fn intervals_match_scipy() {
        assert_near(compute_t_critical(0.05, 1.0), 12.7062047);
        assert_near(compute_t_critical(0.001, 99.0), 3.39152883);
        assert_near(compute_t_critical(1e-09, 3.0), 1301.63717);
        assert_near(compute_t_critical(0.05, 1000000000.0), 1.95996399);
        assert_near(compute_clopper_pearson(0.0, 100.0, 0.05).0, 0.0);
        assert_near(compute_clopper_pearson(0.0, 100.0, 0.05).1, 0.0362166926);
        assert_near(compute_clopper_pearson(3.0, 20.0, 0.05).0, 0.0320709372);
        assert_near(compute_clopper_pearson(3.0, 20.0, 0.05).1, 0.378926827);
        assert_near(compute_clopper_pearson(22521.0, 1000000.0, 0.05).0, 0.0222310827);
        assert_near(compute_clopper_pearson(22521.0, 1000000.0, 0.05).1, 0.0228136876);
        assert_near(compute_clopper_pearson(3.0, 1000000000.0, 0.05).0, 6.18672123e-10);
        assert_near(compute_clopper_pearson(3.0, 1000000000.0, 0.05).1, 8.76727309e-09);
        assert_near(compute_clopper_pearson(500000000.0, 1000000000.0, 0.05).0, 0.49996901);
        assert_near(compute_clopper_pearson(500000000.0, 1000000000.0, 0.05).1, 0.50003099);
        assert_eq!(compute_quantile_ranks(0.5, 100.0, 0.05), (Some(0.4), Some(0.61)));
        assert_eq!(compute_quantile_ranks(0.95, 1000.0, 0.05), (Some(0.936), Some(0.964)));
        assert_eq!(compute_quantile_ranks(0.99, 100.0, 0.05), (Some(0.97), None));
    }

    #[test]
    fn bounded_mean_interval_has_positive_width() {
        let (low, high) = compute_bounded_mean_interval(0.0, 0.0, 1000.0, 0.05);
        assert_eq!(low, 0.0);
        assert_near(high, 1.0 - 0.0125f64.powf(0.001));
        let (low, high) = compute_bounded_mean_interval(0.5, 0.5, compute_hoeffding_sample_size(0.01, 0.05), 0.05);
        assert!((0.0199..=0.02).contains(&(high - low)));
    }
}
