//! Conversions between types of literals.

use dashu_base::{BitTest, Sign, UnsignedAbs};
use dashu_int::{IBig, UBig};
use dashu_ratio::RBig;

use super::Operation::{self, *};
use super::OperationResult;
use crate::hook::Hook;
use crate::literal::{Literal, format_float, get_significant_digits, parse_float};

/// The maximum number of digits that Maude outputs, which is more than any double has.
const MAX_DIGITS: usize = 1074;

pub(super) fn convert_literal(operation: Operation, arguments: &[Literal]) -> Option<Literal> {
    use Literal::{Float, Integer, Qid, Ratio, String};
    let string = |text: &str| Some(String(text.as_bytes().into()));
    match (operation, arguments) {
        (Char, [Integer(code)]) => Some(String([u8::try_from(code).ok()?].into())),
        (ToFloat, [Integer(value)]) => Literal::from_f64(divide_toward_zero(value, &UBig::ONE)),
        (ToFloat, [Ratio(value)]) => Literal::from_f64(divide_toward_zero(value.numerator(), value.denominator())),
        (ToFloat, [String(text)]) => Literal::from_f64(parse_float(str::from_utf8(text).ok()?)?),
        (ToRatio, [Float(value)]) => RBig::try_from(value.0).ok().map(Literal::from),
        (ToRatio, [String(text), Integer(base)]) => parse_ratio(str::from_utf8(text).ok()?, to_radix(base)?),
        (ToString, [Float(value)]) => string(&format_float(value.0)),
        (ToString, [Qid(name)]) => string(name),
        (ToString, [Integer(value), Integer(base)]) => string(&value.in_radix(to_radix(base)?).to_string()),
        (ToString, [Ratio(value), Integer(base)]) => {
            let base = to_radix(base)?;
            string(&format!("{}/{}", value.numerator().in_radix(base), value.denominator().in_radix(base)))
        }
        (ToQid, [String(text)]) => Some(Qid(join_into_token(str::from_utf8(text).ok()?)?.into())),
        _ => None,
    }
}

/// The sign, digits and exponent of `0.digits`. A count of zero asks for all the digits.
pub(super) fn to_decimal(value: f64, count: &IBig) -> Option<OperationResult> {
    let count = usize::try_from(count.as_ubig()?).unwrap_or(usize::MAX).min(MAX_DIGITS);
    let (digits, exponent) = match count {
        _ if value.is_infinite() => ("Infinity".to_owned(), -1),
        _ if value == 0.0 => ("0".repeat(count), -1),
        0 => {
            let (digits, exponent) = get_significant_digits(value, MAX_DIGITS);
            (digits.trim_end_matches('0').to_owned(), exponent)
        }
        _ => get_significant_digits(value, count),
    };
    let sign = i32::from(value > 0.0) - i32::from(value < 0.0);
    let parts = vec![
        Literal::Integer(sign.into()),
        Literal::String(digits.as_bytes().into()),
        Literal::Integer((exponent + 1).into()),
    ];
    Some(OperationResult::Constructed(Hook::DecimalFloat, parts))
}

/// The quotient, rounded towards zero as Maude's `float` does.
fn divide_toward_zero(numerator: &IBig, denominator: &UBig) -> f64 {
    let dividend = numerator.unsigned_abs();
    let digits = f64::MANTISSA_DIGITS as usize;
    let magnitude = if dividend.bit_len() <= digits && denominator.bit_len() <= digits {
        let (dividend, divisor) = (dividend.to_f64().value(), denominator.to_f64().value());
        let nearest = dividend / divisor;
        if divisor != 1.0 && nearest.mul_add(divisor, -dividend) > 0.0 { nearest.next_down() } else { nearest }
    } else {
        // Scale the quotient to an integer with as many bits as a double of its magnitude has.
        let smallest = (f64::MIN_EXP - f64::MANTISSA_DIGITS as i32) as isize;
        let scale = (dividend.bit_len() as isize - denominator.bit_len() as isize - digits as isize).max(smallest);
        let shift = scale.unsigned_abs();
        let quotient = if scale < 0 { (dividend << shift) / denominator } else { dividend / (denominator << shift) };
        let excess = quotient.bit_len().saturating_sub(digits);
        (quotient >> excess).to_f64().value() * ((scale + excess as isize) as f64).exp2()
    };
    if numerator.sign() == Sign::Negative { -magnitude } else { magnitude }
}

fn to_radix(base: &IBig) -> Option<u8> {
    u8::try_from(base).ok().filter(|base| (2..=36).contains(base))
}

fn parse_ratio(text: &str, radix: u8) -> Option<Literal> {
    let natural = |digits: &str| {
        let is_alphanumeric = digits.bytes().all(|byte| byte.is_ascii_alphanumeric());
        UBig::from_str_radix(digits, radix.into()).ok().filter(|_| is_alphanumeric)
    };
    let (sign, magnitude) = text.strip_prefix('-').map_or((Sign::Positive, text), |rest| (Sign::Negative, rest));
    let (dividend, divisor) = magnitude.split_once('/').unwrap_or((magnitude, "1"));
    let divisor = natural(divisor).filter(|divisor| !divisor.is_zero())?;
    Some(RBig::from_parts(IBig::from_parts(sign, natural(dividend)?), divisor).into())
}

/// Joins words into one token: a backquote stands for a space, and goes before a bracket or a comma.
fn join_into_token(text: &str) -> Option<String> {
    let mut token = String::new();
    let (mut spaced, mut separated, mut quoted, mut escaped) = (false, true, false, false);
    for c in text.chars() {
        if c.is_ascii_control() {
            return None;
        } else if quoted {
            quoted = escaped || c != '"';
            escaped = !escaped && c == '\\';
        } else if matches!(c, ' ' | '`') {
            spaced = !separated;
            continue;
        } else {
            separated = "()[]{},_".contains(c);
            if (separated || spaced) && c != '_' {
                token.push('`');
            }
            (spaced, quoted) = (false, c == '"');
        }
        token.push(c);
    }
    (!quoted).then_some(token)
}
