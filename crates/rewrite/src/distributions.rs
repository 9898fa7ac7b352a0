//! The samplers of SAMPLING, with corrections where `rand_distr` alone is wrong at extreme parameters.

use dashu_int::UBig;
use rand::RngExt;
use rand_distr::{Exp1, Gamma, Geometric, LogNormal, Normal, Pareto, Poisson, Triangular, Uniform, Weibull};
use tickwright_core::system::RandomGenerator;
use tickwright_term::hook::Distribution;

/// `Geometric` rounds `1 - p`, which changes a smaller `p` by more than one part in 10^8.
const MIN_DIRECT_PROBABILITY: f64 = 1e-8;
/// `Poisson` computes in `f64`, which has every integer only up to 9e15.
const MAX_POISSON_MEAN: f64 = 1e15;

/// `None` if the parameters are invalid, if the value is not finite, or if `distribution` is discrete.
#[inline(always)]
pub(crate) fn sample_continuous(
    distribution: Distribution,
    [a, b, c]: [f64; 3],
    random: &mut RandomGenerator,
) -> Option<f64> {
    let value: f64 = match distribution {
        Distribution::Uniform => random.sample(Uniform::new_inclusive(a, b).ok()?),
        Distribution::Exponential if a > 0.0 => sample_exponential(random, a),
        Distribution::Normal if b >= 0.0 => random.sample(Normal::new(a, b).ok()?),
        Distribution::LogNormal if b >= 0.0 => random.sample(LogNormal::new(a, b).ok()?),
        Distribution::Gamma => random.sample(Gamma::new(a, b).ok()?),
        Distribution::Weibull => random.sample(Weibull::new(b, a).ok()?),
        Distribution::Pareto => random.sample(Pareto::new(b, a).ok()?),
        Distribution::Triangular => sample_triangular(random, a, b, c)?,
        _ => return None,
    };
    value.is_finite().then_some(value)
}

/// As `Exp`, whose call of `Exp1` is not inlined. `rate` is positive.
#[inline(always)]
pub(crate) fn sample_exponential(random: &mut RandomGenerator, rate: f64) -> f64 {
    let mean = 1.0 / rate;
    rand_distr::Distribution::<f64>::sample(&Exp1, random) * mean
}

/// The number of failures before a success. `None` unless `probability` is in (0, 1].
///
/// The binary digits of a geometric variable are independent. With `rate = -ln(1 - probability)`, the lowest is 1 with
/// probability `1 / (1 + exp(rate))`, and the others form a geometric variable of twice the rate.
pub(crate) fn sample_geometric(random: &mut RandomGenerator, mut probability: f64) -> Option<UBig> {
    if probability <= 0.0 {
        return None;
    }
    let (mut low_bits, mut bit_count) = (UBig::ZERO, 0);
    while probability < MIN_DIRECT_PROBABILITY {
        if random.random_bool((1.0 - probability) / (2.0 - probability)) {
            low_bits.set_bit(bit_count);
        }
        probability *= 2.0 - probability;
        bit_count += 1;
    }
    Some((UBig::from(random.sample(Geometric::new(probability).ok()?)) << bit_count) + low_bits)
}

/// `None` unless `mean` is in [0, `MAX_POISSON_MEAN`].
pub(crate) fn sample_poisson(random: &mut RandomGenerator, mean: f64) -> Option<u64> {
    match mean {
        0.0 => Some(0),
        ..=MAX_POISSON_MEAN => Some(random.sample::<f64, _>(Poisson::new(mean).ok()?) as u64),
        _ => None,
    }
}

/// `None` unless `min <= mode <= max`.
fn sample_triangular(random: &mut RandomGenerator, min: f64, mode: f64, max: f64) -> Option<f64> {
    let (unscaled, width) = (Triangular::new(min, max, mode).ok()?, max - min);
    // `Triangular` squares the width, which must neither overflow nor underflow.
    if width == 0.0 || (1e-100..1e100).contains(&width) {
        return Some(random.sample(unscaled));
    }
    Some(min + width * random.sample(Triangular::new(0.0, 1.0, (mode - min) / width).ok()?))
}

#[cfg(test)]
mod tests {
    use dashu_base::BitTest;
    use rand::SeedableRng;

    use super::*;

    const SAMPLE_COUNT: usize = 2000;

    /// Allows five standard errors.
    fn assert_mean(expected: f64, deviation: f64, mut sample: impl FnMut(&mut RandomGenerator) -> f64) {
        let mut random = RandomGenerator::seed_from_u64(1);
        let mean = (0..SAMPLE_COUNT).map(|_| sample(&mut random)).sum::<f64>() / SAMPLE_COUNT as f64;
        assert!((mean - expected).abs() < 5.0 * deviation / (SAMPLE_COUNT as f64).sqrt(), "{mean} is not {expected}");
    }

    #[test]
    fn geometric_has_the_right_mean_and_parity_at_tiny_probabilities() {
        for probability in [1e-7, 1e-9, 1.5e-16, 1e-17, 1e-40] {
            let sample = |random: &mut RandomGenerator| sample_geometric(random, probability).unwrap();
            assert_mean(1.0, 1.0, |random| sample(random).to_f64().value() * probability);
            assert_mean(0.5, 0.5, |random| sample(random).bit(0).into());
        }
    }

    #[test]
    fn poisson_has_the_right_variance_up_to_its_largest_mean() {
        for mean in [1e3, 1e9, MAX_POISSON_MEAN] {
            let sample = |random: &mut RandomGenerator| sample_poisson(random, mean).unwrap() as f64;
            assert_mean(1.0, 1.5, |random| (sample(random) - mean).powi(2) / mean);
        }
        assert_eq!(sample_poisson(&mut RandomGenerator::seed_from_u64(1), 1e17), None);
    }

    #[test]
    fn triangular_has_the_right_mean_and_variance_at_every_scale() {
        for scale in [1e-200, 1.0, 1e200] {
            let sample =
                |random: &mut RandomGenerator| sample_triangular(random, 0.0, scale, 5.0 * scale).unwrap() / scale;
            assert_mean(2.0, 1.1, sample);
            assert_mean(21.0 / 18.0, 1.4, |random| (sample(random) - 2.0).powi(2));
        }
    }
}
