//! Integers and ratios.

use dashu_base::{Abs, BitTest, Gcd as _, Sign, UnsignedAbs};
use dashu_int::fast_div::ConstDivisor;
use dashu_int::{IBig, UBig};
use dashu_ratio::RBig;

use super::MAX_RESULT_BYTES;
use super::Operation::{self, *};
use crate::literal::Literal;

pub(super) fn apply_to_numbers(operation: Operation, arguments: &[Literal]) -> Option<Literal> {
    use Literal::{Integer, Ratio};
    match (operation, arguments) {
        (Divide, [Integer(a), Integer(b)]) if !b.is_zero() => {
            Some(RBig::from_parts_signed(a.clone(), b.clone()).into())
        }
        (Power, [Ratio(base), Integer(exponent)]) => {
            let denominator = compute_power(&base.denominator().clone().into(), exponent)?;
            Some(RBig::from_parts_signed(compute_power(base.numerator(), exponent)?, denominator).into())
        }
        (ModularPower, [Integer(base), Integer(exponent), Integer(modulus)]) if !modulus.is_zero() => {
            let ring = ConstDivisor::new(modulus.as_ubig()?.clone());
            Some(Integer(ring.reduce(base.as_ubig()?.clone()).pow(exponent.as_ubig()?).residue().into()))
        }
        (_, [Integer(a)]) => apply_to_integer(operation, a).map(Integer),
        (_, [Ratio(a)]) => apply_to_ratio(operation, a).map(Literal::from),
        (_, [Integer(a), Integer(b)]) => apply_to_integers(operation, a, b).map(Integer),
        (_, [Ratio(a), Ratio(b)]) => apply_to_ratios(operation, a, b).map(Literal::from),
        (_, [a, b]) => apply_to_ratios(operation, &a.to_ratio()?, &b.to_ratio()?).map(Literal::from),
        _ => None,
    }
}

/// The bytes of the digits of `value`.
pub fn count_ratio_bytes(value: &RBig) -> usize {
    (value.numerator().bit_len() + value.denominator().bit_len()) / 8
}

impl Operation {
    /// An estimate of the peak memory of `apply` on numbers: the copies of `arguments`, the result and the temporaries.
    #[inline]
    pub fn estimate_working_bytes(self, arguments: &[Literal]) -> usize {
        /// Peak bytes for each byte of the operands or the result, in an algorithm of linear time and in any other.
        const LINEAR: usize = 3;
        const SUPERLINEAR: usize = 12;
        let count_bits = |literal: &Literal| match literal {
            Literal::Integer(value) => value.bit_len(),
            Literal::Ratio(value) => value.numerator().bit_len() + value.denominator().bit_len(),
            _ => 0,
        };
        let operand_bits: usize = arguments.iter().map(count_bits).sum();
        let to_usize = |value: &IBig| usize::try_from(value).unwrap_or(usize::MAX);
        let (bits, factor) = match (self, arguments) {
            (Power, [base, Literal::Integer(exponent)]) if count_bits(base) > 1 => {
                let is_shift = matches!(base, Literal::Integer(it) if it.trailing_zeros() == Some(it.bit_len() - 1));
                (count_bits(base).saturating_mul(to_usize(exponent)), if is_shift { LINEAR } else { SUPERLINEAR })
            }
            (ShiftLeft, [Literal::Integer(value), Literal::Integer(shift)]) if !value.is_zero() => {
                (operand_bits.saturating_add(to_usize(shift)), LINEAR)
            }
            (Multiply | Quotient | Remainder | Divides, [a, b]) if count_bits(a).min(count_bits(b)) <= 128 => {
                (operand_bits, LINEAR)
            }
            (Multiply | Divide | Quotient | Remainder | Divides | Gcd | Lcm | ModularPower | ToString, _)
            | (_, [Literal::Ratio(_), ..] | [_, Literal::Ratio(_)]) => (operand_bits, SUPERLINEAR),
            _ => (operand_bits, LINEAR),
        };
        // A larger result is not computed.
        if is_within_size_limit(bits) { bits / 8 * factor } else { 0 }
    }

    /// Fast path of `apply_to_literals` for integers that fit a word. Returns `None` if the general path is needed.
    #[inline(always)]
    pub fn apply_to_words(self, arguments: &[i64]) -> Option<i64> {
        match (self, arguments) {
            (Minus, &[a]) => a.checked_neg(),
            (Absolute, &[a]) => a.checked_abs(),
            (BitNot, &[a]) => Some(!a),
            (Quotient, &[a, b]) => a.checked_div(b),
            (Remainder, &[a, b]) => a.checked_rem(b),
            (Power, &[a, b]) => a.checked_pow(b.try_into().ok()?),
            (Gcd, &[a, b]) if a != 0 => a.unsigned_abs().gcd(b.unsigned_abs()).try_into().ok(),
            (BitAnd, &[a, b]) => Some(a & b),
            (BitOr, &[a, b]) => Some(a | b),
            (BitXor, &[a, b]) => Some(a ^ b),
            (ShiftRight, &[a, b]) if b >= 0 => Some(a >> b.min(63)),
            (ShiftLeft, &[a, b @ 0..63]) => a.checked_mul(1 << b),
            _ => None,
        }
    }
}

pub(super) fn is_divisor(a: &Literal, b: &Literal) -> Option<bool> {
    Some(apply_to_numbers(Remainder, &[b.clone(), a.clone()])? == Literal::Integer(IBig::ZERO))
}

fn apply_to_integer(operation: Operation, a: &IBig) -> Option<IBig> {
    Some(match operation {
        Minus => -a,
        Absolute => a.abs(),
        BitNot => !a,
        Truncate | Floor | Ceiling => a.clone(),
        FractionalPart => IBig::ZERO,
        _ => return None,
    })
}

fn apply_to_ratio(operation: Operation, a: &RBig) -> Option<RBig> {
    Some(match operation {
        Minus => -a,
        Absolute => a.clone().abs(),
        Truncate => a.trunc().into(),
        Floor => a.floor().into(),
        Ceiling => a.ceil().into(),
        FractionalPart => a.fract(),
        _ => return None,
    })
}

fn apply_to_integers(operation: Operation, a: &IBig, b: &IBig) -> Option<IBig> {
    let natural = a.sign() == Sign::Positive && b.sign() == Sign::Positive;
    Some(match operation {
        Add => a + b,
        Subtract => a - b,
        Multiply if is_within_size_limit(a.bit_len() + b.bit_len()) => a * b,
        Quotient if !b.is_zero() => a / b,
        Remainder if !b.is_zero() => a % b,
        Distance if natural => (a - b).abs(),
        Monus if natural => (a - b).max(IBig::ZERO),
        Power => compute_power(a, b)?,
        Gcd => compute_gcd(a, b).into(),
        Lcm if a.is_zero() || b.is_zero() => IBig::ZERO,
        Lcm => (a / compute_gcd(a, b) * b).abs(),
        BitAnd => a & b,
        BitOr => a | b,
        BitXor => a ^ b,
        ShiftRight => a >> usize::try_from(b.as_ubig()?).unwrap_or(usize::MAX).min(a.bit_len() + 1),
        ShiftLeft if a.is_zero() && natural => IBig::ZERO,
        ShiftLeft => a << usize::try_from(b).ok().filter(|by| is_within_size_limit(by.saturating_add(a.bit_len())))?,
        _ => return None,
    })
}

fn apply_to_ratios(operation: Operation, a: &RBig, b: &RBig) -> Option<RBig> {
    let bits = |value: &RBig| value.numerator().bit_len() + value.denominator().bit_len();
    if !is_within_size_limit(bits(a) + bits(b)) {
        return None;
    }
    Some(match operation {
        Add => a + b,
        Subtract => a - b,
        Multiply => a * b,
        Divide if !b.is_zero() => a / b,
        Monus if a.sign() == Sign::Positive && b.sign() == Sign::Positive => (a - b).max(RBig::ZERO),
        Quotient | Remainder | Gcd | Lcm => {
            // Over a common denominator, these are the operations of the integers.
            let scaled =
                apply_to_integers(operation, &(a.numerator() * b.denominator()), &(b.numerator() * a.denominator()))?;
            if operation == Quotient {
                scaled.into()
            } else {
                RBig::from_parts(scaled, a.denominator() * b.denominator())
            }
        }
        _ => return None,
    })
}

fn is_within_size_limit(bits: usize) -> bool {
    bits / 8 <= MAX_RESULT_BYTES
}

fn compute_gcd(a: &IBig, b: &IBig) -> UBig {
    if a.is_zero() { b.unsigned_abs() } else { a.gcd(b) }
}

fn compute_power(base: &IBig, exponent: &IBig) -> Option<IBig> {
    let exponent = exponent.as_ubig()?;
    if !exponent.is_zero() && (IBig::NEG_ONE..=IBig::ONE).contains(base) {
        return Some(if exponent.bit(0) { base.clone() } else { base.abs() });
    }
    let exponent = usize::try_from(exponent).ok()?;
    is_within_size_limit(base.bit_len().checked_mul(exponent)?).then(|| base.pow(exponent))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn word_operations_match_big_integer_operations() {
        let values = [0, 1, 2, 3, 12, 62, 63, 64, 360, 1 << 31, (1 << 62) - 1, i64::MAX].map(|value| [value, -value]);
        let operations = [Minus, Absolute, BitNot, Quotient, Remainder, Power, Gcd, BitAnd, BitOr, BitXor];
        for operation in operations.into_iter().chain([ShiftRight, ShiftLeft]) {
            let mut checked_count = 0;
            for (&a, &b, count) in itertools::iproduct!(values.as_flattened(), values.as_flattened(), 1..=2) {
                let Some(word) = operation.apply_to_words(&[a, b][..count]) else { continue };
                let literals = [a, b].map(|value| Literal::Integer(value.into()));
                assert_eq!(
                    apply_to_numbers(operation, &literals[..count]),
                    Some(Literal::Integer(word.into())),
                    "{operation:?}"
                );
                checked_count += 1;
            }
            assert!(checked_count > 50, "{operation:?}");
        }
    }
}
