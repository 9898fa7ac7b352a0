//! Exact, order-independent summation of `f64` values with a superaccumulator.

use dashu_base::{SquareRoot, UnsignedAbs};
use dashu_int::IBig;
use dashu_ratio::RBig;
use serde::{Deserialize, Serialize};

/// The exponent of the least double.
const MIN_EXPONENT: usize = 1074;
/// Exponents that share a digit. A term then has under 70 bits, so a digit holds 2^57 of them.
const DIGIT_BITS: usize = 16;
const MANTISSA_BITS: usize = 53;
const MANTISSA_MASK: u128 = (1 << MANTISSA_BITS) - 1;
/// The highest total degree of the power sums.
const MAX_DEGREE: usize = 3;
/// The fractional bits with which a square root is computed.
const ROOT_BITS: usize = 128;

/// An integer in carry-save form: carries between digits are deferred until it is read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Digits(Vec<i128>);

impl Digits {
    #[inline]
    fn add(&mut self, term: i128, shift: usize) {
        let index = shift / DIGIT_BITS;
        if index >= self.0.len() {
            self.0.resize(index + 1, 0);
        }
        self.0[index] += term << (shift % DIGIT_BITS);
    }

    fn merge(&mut self, other: &Digits) {
        other.0.iter().enumerate().for_each(|(index, digit)| self.add(*digit, index * DIGIT_BITS));
    }

    fn to_integer(&self) -> IBig {
        self.0.iter().rev().fold(IBig::ZERO, |value, digit| (value << DIGIT_BITS) + IBig::from(*digit))
    }
}

/// A product of up to [`MAX_DEGREE`] factors below 2^53, in base 2^53 with the least significant limb first.
#[derive(Clone, Copy)]
struct Product([u64; MAX_DEGREE]);

impl Product {
    const ONE: Product = Product([1, 0, 0]);

    #[inline]
    fn multiply(self, factor: u64) -> Product {
        let mut carry = 0;
        Product(self.0.map(|limb| {
            let wide = u128::from(limb) * u128::from(factor) + carry;
            carry = wide >> MANTISSA_BITS;
            (wide & MANTISSA_MASK) as u64
        }))
    }
}

/// Exact power sums of pairs (total, weight), for the ratio estimator Σ total / Σ weight and the moments of its
/// residuals, total − ratio · weight. With every weight 1, these are the mean and the central moments.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Moments {
    pub count: u64,
    /// `sums[p][q]` is Σ total^p · weight^q in units of the least double to the power p, over all pairs if q is 0 and
    /// else over those whose weight is not 1.
    sums: [[Digits; MAX_DEGREE + 1]; MAX_DEGREE + 1],
    /// Σ total^p over the pairs whose weight is not 1, so that the other pairs need no sums with q above 0.
    weighted_sums: [Digits; MAX_DEGREE + 1],
}

impl Moments {
    /// Adds the finite `total` of `weight` values.
    #[inline]
    pub(crate) fn add(&mut self, total: f64, weight: u64) {
        self.count += 1;
        if total == 0.0 && weight == 1 {
            return;
        }
        let (exponent, fraction) = (total.abs().to_bits() >> 52, total.to_bits() & ((1 << 52) - 1));
        let mantissa = if exponent == 0 { fraction } else { fraction | 1 << 52 };
        let shift = exponent.saturating_sub(1) as usize;
        let add_term = |sum: &mut Digits, product: Product, degree: usize| {
            let sign = if total < 0.0 && degree % 2 == 1 { -1 } else { 1 };
            for (index, limb) in product.0.into_iter().enumerate().filter(|(_, limb)| *limb != 0) {
                sum.add(sign * i128::from(limb), degree * shift + index * MANTISSA_BITS);
            }
        };
        let mut power = Product::ONE;
        for degree in 0..=MAX_DEGREE {
            if degree > 0 {
                power = power.multiply(mantissa);
                add_term(&mut self.sums[degree][0], power, degree);
            }
            if weight != 1 {
                add_term(&mut self.weighted_sums[degree], power, degree);
                let mut product = power;
                for sum in &mut self.sums[degree][1..=MAX_DEGREE - degree] {
                    product = product.multiply(weight);
                    add_term(sum, product, degree);
                }
            }
        }
    }

    pub(crate) fn merge(&mut self, other: &Moments) {
        self.count += other.count;
        let sums = self.sums.iter_mut().flatten().chain(&mut self.weighted_sums);
        sums.zip(other.sums.iter().flatten().chain(&other.weighted_sums)).for_each(|(sum, other)| sum.merge(other));
    }

    /// Σ total^p · weight^q over all pairs.
    fn get_power_sum(&self, p: usize, q: usize) -> IBig {
        let unweighted = if p == 0 { IBig::from(self.count) } else { self.sums[p][0].to_integer() };
        if q == 0 { unweighted } else { unweighted - self.weighted_sums[p].to_integer() + self.sums[p][q].to_integer() }
    }

    /// Σ (total · Σ weight − weight · Σ total)^degree: the residuals are scaled by Σ weight to make them integers.
    fn sum_residuals(&self, degree: usize) -> IBig {
        let (total, weight) = (-self.get_power_sum(1, 0), self.get_power_sum(0, 1));
        let term = |q: usize| {
            let binomial = if q == 0 || q == degree { 1 } else { degree };
            self.get_power_sum(degree - q, q) * weight.pow(degree - q) * total.pow(q) * binomial
        };
        (0..=degree).map(term).sum()
    }

    /// The double nearest to Σ total / Σ weight.
    pub(crate) fn compute_mean(&self) -> Option<f64> {
        (self.count > 0).then(|| round_ratio(self.get_power_sum(1, 0), self.get_power_sum(0, 1) << MIN_EXPONENT))
    }

    /// The standard error of `mean`, by the delta method.
    pub(crate) fn std_error(&self) -> Option<f64> {
        (self.count > 1).then(|| {
            let root = compute_scaled_root(self.sum_residuals(2) * self.count * (self.count - 1));
            round_ratio(root, (self.get_power_sum(0, 1).pow(2) * (self.count - 1)) << (MIN_EXPONENT + ROOT_BITS))
        })
    }

    /// The sample skewness of the residuals, from the unbiased second and third moments. 0 if it is undefined.
    pub(crate) fn skewness(&self) -> f64 {
        let (squares, count) = (self.sum_residuals(2), self.count as f64);
        if self.count < 3 || squares.is_zero() {
            return 0.0;
        }
        let ratio = round_ratio(self.sum_residuals(3) << ROOT_BITS, compute_scaled_root(squares.clone()) * squares);
        ratio * count * (count - 1.0).sqrt() / (count - 2.0)
    }

    /// Kish's effective sample size, which is `count` if all weights are equal.
    pub(crate) fn effective_count(&self) -> f64 {
        if self.count == 0 { 0.0 } else { round_ratio(self.get_power_sum(0, 1).pow(2), self.get_power_sum(0, 2)) }
    }
}

/// Returns the square root of the non-negative `square`, times 2^`ROOT_BITS`.
fn compute_scaled_root(square: IBig) -> IBig {
    (square.unsigned_abs() << (2 * ROOT_BITS)).sqrt().into()
}

fn round_ratio(numerator: IBig, denominator: IBig) -> f64 {
    RBig::from_parts_signed(numerator, denominator).to_f64().value()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collect_moments(values: &[f64]) -> Moments {
        let mut moments = Moments::default();
        values.iter().for_each(|value| moments.add(*value, 1));
        moments
    }

    #[test]
    fn summation_is_exact() {
        assert_eq!(collect_moments(&[1e300, 3.0, -1e300]).compute_mean(), Some(1.0));
        assert_eq!(collect_moments(&[0.1; 1000]).compute_mean(), Some(0.1));
        assert_eq!(collect_moments(&[0.1; 1000]).std_error(), Some(0.0));
        assert_eq!(collect_moments(&[1e15 + 1.0, 1e15 + 5.0]).std_error(), Some(2.0));
        assert_eq!(collect_moments(&[5e-324, 1.5e-323]).compute_mean(), Some(1e-323));
        assert_eq!(collect_moments(&[-1e200, 1e200]).std_error(), Some(1e200));
    }

    #[test]
    fn weighted_moments_match_the_residuals() {
        let pairs = [(0.0, 3), (-2.5, 1), (0.0, 1), (40.1, 7), (-0.3, 1_000_000), (3.0, 2)];
        let mut moments = Moments::default();
        pairs.iter().for_each(|(total, weight)| moments.add(*total, *weight));
        let weight_sum = pairs.iter().map(|pair| pair.1 as f64).sum::<f64>();
        let mean = pairs.iter().map(|pair| pair.0).sum::<f64>() / weight_sum;
        let sum_powers = |degree| pairs.iter().map(|pair| (pair.0 - mean * pair.1 as f64).powi(degree)).sum::<f64>();
        let deviation = (sum_powers(2) / 5.0).sqrt();
        for (actual, expected) in [
            (moments.compute_mean().unwrap(), mean),
            (moments.std_error().unwrap(), deviation * 6f64.sqrt() / weight_sum),
            (moments.skewness(), sum_powers(3) * 6.0 / 20.0 / deviation.powi(3)),
        ] {
            assert!((actual / expected - 1.0).abs() < 1e-9, "{actual} is not {expected}");
        }
    }

    #[test]
    fn merged_moments_equal_sequential_moments() {
        let values: Vec<f64> = (1..200).map(|index| f64::from(index).tan()).collect();
        let (expected, mut merged) = (collect_moments(&values), collect_moments(&values[70..]));
        merged.merge(&collect_moments(&values[..70]));
        assert_eq!((merged.compute_mean(), merged.skewness()), (expected.compute_mean(), expected.skewness()));
    }
}
