//! Numbers that are never negative, with a known relative error in each operation and no underflow.

use dashu_base::{BitTest, UnsignedAbs};
use dashu_float::FBig;

/// The relative error of each operation is below `2^(1 - bits)`, except for `sub`, which has no bound.
pub(crate) trait BoundedFloat: Clone + Ord {
    fn new(value: ExtendedFloat, bits: usize) -> Self;
    /// The approximate cost of an operation, relative to `f64`.
    fn cost(bits: usize) -> u64;
    fn to_extended(&self) -> ExtendedFloat;
    fn add(&self, other: &Self) -> Self;
    /// `other` is the smaller.
    fn sub(&self, other: &Self) -> Self;
    fn mul(&self, other: &Self) -> Self;
    /// `other` is not zero.
    fn div(&self, other: &Self) -> Self;
}

/// `mantissa × 2^exponent`. The mantissa's top bit is set, unless the number is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ExtendedFloat {
    exponent: i64,
    mantissa: u64,
}

impl ExtendedFloat {
    pub(crate) const BITS: usize = 64;
    /// The relative error of one operation.
    pub(crate) const ROUNDING: f64 = 1.0 / (1u64 << 63) as f64;

    pub(crate) const ZERO: ExtendedFloat = ExtendedFloat { exponent: i64::MIN / 4, mantissa: 0 };
    pub(crate) const ONE: ExtendedFloat = ExtendedFloat::from_exponent(0);
    pub(crate) const ALMOST_ONE: ExtendedFloat = ExtendedFloat { exponent: -64, mantissa: u64::MAX };
    /// Only for comparing.
    pub(crate) const INFINITE: ExtendedFloat = ExtendedFloat::from_exponent(i64::MAX / 4);

    pub(crate) const fn from_exponent(exponent: i64) -> ExtendedFloat {
        ExtendedFloat { exponent: exponent - 63, mantissa: 1 << 63 }
    }

    #[inline]
    fn from_truncated(mantissa: u128, exponent: i64) -> ExtendedFloat {
        if mantissa == 0 {
            return ExtendedFloat::ZERO;
        }
        let leading_zeros = mantissa.leading_zeros();
        ExtendedFloat {
            exponent: exponent + 64 - i64::from(leading_zeros),
            mantissa: (mantissa << leading_zeros >> 64) as u64,
        }
    }

    #[inline]
    pub(crate) fn is_zero(&self) -> bool {
        self.mantissa == 0
    }

    pub(crate) fn to_f64(self) -> f64 {
        // Scale in two steps, because `2^exponent` may be out of range when the product is not.
        let exponent = self.exponent.clamp(-2000, 2000);
        let power = |exponent: i64| f64::from_bits(((exponent + 1023) as u64) << 52);
        self.mantissa as f64 * power(exponent / 2) * power(exponent - exponent / 2)
    }

    /// Returns the mantissa of `smaller`, shifted to the exponent of `self`.
    #[inline]
    fn align_mantissa(&self, smaller: &ExtendedFloat) -> u64 {
        let shift = self.exponent - smaller.exponent;
        if shift < 64 { smaller.mantissa >> shift } else { 0 }
    }
}

impl From<f64> for ExtendedFloat {
    #[inline]
    fn from(value: f64) -> ExtendedFloat {
        let (exponent, fraction) = ((value.to_bits() >> 52 & 0x7ff) as i64, value.to_bits() & ((1 << 52) - 1));
        match exponent {
            0 => ExtendedFloat::from_truncated(fraction.into(), -1074),
            _ => ExtendedFloat { exponent: exponent - 1086, mantissa: 1 << 63 | fraction << 11 },
        }
    }
}

impl BoundedFloat for ExtendedFloat {
    #[inline]
    fn new(value: ExtendedFloat, _: usize) -> ExtendedFloat {
        value
    }

    fn cost(_: usize) -> u64 {
        2
    }

    #[inline]
    fn to_extended(&self) -> ExtendedFloat {
        *self
    }

    #[inline]
    fn add(&self, other: &ExtendedFloat) -> ExtendedFloat {
        let (larger, smaller) = if self.exponent >= other.exponent { (self, other) } else { (other, self) };
        let (sum, carries) = larger.mantissa.overflowing_add(larger.align_mantissa(smaller));
        let mantissa = if carries { 1 << 63 | sum >> 1 } else { sum };
        ExtendedFloat { exponent: larger.exponent + i64::from(carries), mantissa }
    }

    fn sub(&self, other: &ExtendedFloat) -> ExtendedFloat {
        ExtendedFloat::from_truncated((self.mantissa - self.align_mantissa(other)).into(), self.exponent)
    }

    #[inline]
    fn mul(&self, other: &ExtendedFloat) -> ExtendedFloat {
        let product = u128::from(self.mantissa) * u128::from(other.mantissa);
        let (high, low) = ((product >> 64) as u64, product as u64);
        match high {
            0 => ExtendedFloat::ZERO,
            _ => {
                let is_full = high >> 63;
                let mantissa = if is_full == 1 { high } else { high << 1 | low >> 63 };
                ExtendedFloat { exponent: self.exponent + other.exponent + 63 + is_full as i64, mantissa }
            }
        }
    }

    #[inline]
    fn div(&self, other: &ExtendedFloat) -> ExtendedFloat {
        let quotient = (u128::from(self.mantissa) << 64) / u128::from(other.mantissa);
        ExtendedFloat::from_truncated(quotient, self.exponent - other.exponent - 64)
    }
}

impl BoundedFloat for FBig {
    fn new(value: ExtendedFloat, bits: usize) -> FBig {
        let exponent = if value.is_zero() { 0 } else { value.exponent as isize };
        FBig::from_parts(value.mantissa.into(), exponent).with_precision(bits).value()
    }

    fn cost(bits: usize) -> u64 {
        40 + bits as u64 / 16
    }

    fn to_extended(&self) -> ExtendedFloat {
        let mantissa = self.repr().significand().unsigned_abs();
        let excess = mantissa.bit_len().saturating_sub(ExtendedFloat::BITS);
        let top = u128::try_from(mantissa >> excess).expect("64 bits are left");
        ExtendedFloat::from_truncated(top, self.repr().exponent() as i64 + excess as i64)
    }

    fn add(&self, other: &FBig) -> FBig {
        self + other
    }

    fn sub(&self, other: &FBig) -> FBig {
        self - other
    }

    fn mul(&self, other: &FBig) -> FBig {
        self * other
    }

    fn div(&self, other: &FBig) -> FBig {
        self / other
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use tickwright_core::system::RandomGenerator;

    #[test]
    fn operations_match_truncated_high_precision_results() {
        let mut random = RandomGenerator::seed_from_u64(1);
        let mut number = || match random.random_range(0..20) {
            0 => ExtendedFloat::ZERO,
            _ => ExtendedFloat::from_truncated(random.random(), random.random_range(-80..80)),
        };
        for _ in 0..5000 {
            let (a, b) = (number(), number());
            let [long_a, long_b] = [a, b].map(|value| <FBig as BoundedFloat>::new(value, 400));
            assert_eq!(a.cmp(&b), long_a.cmp(&long_b));
            assert_eq!(a.add(&b), long_a.add(&long_b).to_extended());
            assert_eq!(a.mul(&b), long_a.mul(&long_b).to_extended());
            assert!(b.is_zero() || a.div(&b) == long_a.div(&long_b).to_extended());
        }
    }

    #[test]
    fn doubles_convert_exactly() {
        for value in [0.0, 5e-324, 1e-310, f64::MIN_POSITIVE, 0.1, 1.0, 3e200, f64::MAX] {
            assert_eq!(ExtendedFloat::from(value).to_f64(), value);
        }
        assert_eq!(ExtendedFloat::from(1.0), ExtendedFloat::ONE);
    }
}
