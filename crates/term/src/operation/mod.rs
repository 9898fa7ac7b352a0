//! Pure functions on literals.

mod conversion;
mod float;
mod number;
mod string;

use std::cmp::Ordering;

pub use number::count_ratio_bytes;
pub use string::{StringOperand, StringResult};
use strum::EnumString;

use super::hook::Hook;
use super::literal::Literal;

/// One operation serves every kind of literal for which it has a meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    /// The `_/_` of floats. It also computes `Hook::Fraction`.
    Divide,
    /// The `-_` of floats. It also computes `Hook::Negate`.
    Minus,
    Quotient,
    Remainder,
    /// `sd`.
    Distance,
    /// Subtraction that stops at zero.
    Monus,
    Min,
    Max,
    Less,
    AtMost,
    Greater,
    AtLeast,

    Power,
    ModularPower,
    Gcd,
    Lcm,
    Divides,
    Absolute,
    Truncate,
    FractionalPart,
    Floor,
    Ceiling,
    BitAnd,
    BitOr,
    BitXor,
    BitNot,
    ShiftLeft,
    ShiftRight,

    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,

    Ascii,
    Char,
    Length,
    Substring,
    Find,
    FindLast,
    UpperCase,
    LowerCase,
    StartsWith,
    EndsWith,
    TrimStart,
    TrimEnd,
    Trim,
    IsControl,
    IsPrintable,
    IsSpace,
    IsBlank,
    IsGraphic,
    IsPunctuation,
    IsAlphanumeric,
    IsAlphabetic,
    IsUpperCase,
    IsLowerCase,
    IsDigit,
    IsHexDigit,

    ToFloat,
    ToRatio,
    ToString,
    ToQid,
    ToDecimal,
}

#[derive(Debug, PartialEq)]
pub enum OperationResult {
    Literal(Literal),
    Boolean(bool),
    /// The hooked constructor, applied to literals.
    Constructed(Hook, Vec<Literal>),
}

/// A product, power, shift or concatenation that would be larger than this is left unevaluated.
pub const MAX_RESULT_BYTES: usize = 1 << 28;

impl Operation {
    /// `None` leaves the term to the equations. An associative operator is folded two arguments at a time.
    pub fn apply_to_literals(self, arguments: &[Literal]) -> Option<OperationResult> {
        use Operation::*;
        let literal = match (self, arguments) {
            (Less | AtMost | Greater | AtLeast, [a, b]) => {
                return self.evaluate_comparison(|| compare_literals(a, b)).map(OperationResult::Boolean);
            }
            (Divides, [a, b]) => return number::is_divisor(a, b).map(OperationResult::Boolean),
            (ToDecimal, [Literal::Float(value), Literal::Integer(count)]) => {
                return conversion::to_decimal(value.0, count);
            }
            (Min, [a, b]) => if compare_literals(a, b)?.is_lt() { a } else { b }.clone(),
            (Max, [a, b]) => if compare_literals(a, b)?.is_lt() { b } else { a }.clone(),
            (ToFloat | ToRatio | ToString | ToQid | Char, _) => conversion::convert_literal(self, arguments)?,
            (_, [Literal::Float(a)]) => Literal::from_f64(float::evaluate_unary(self, a.0)?)?,
            (_, [Literal::Float(a), Literal::Float(b)]) => Literal::from_f64(float::evaluate_binary(self, a.0, b.0)?)?,
            _ => number::apply_to_numbers(self, arguments)?,
        };
        Some(OperationResult::Literal(literal))
    }

    /// The result of `apply_to_literals` for one float, if that is a float.
    #[inline]
    pub fn apply_to_float(self, value: f64) -> Option<f64> {
        float::evaluate_unary(self, value).filter(|result| !result.is_nan())
    }

    /// As `apply_to_float`, for two arguments.
    #[inline]
    pub fn apply_to_floats(self, a: f64, b: f64) -> Option<f64> {
        float::evaluate_binary(self, a, b).filter(|result| !result.is_nan())
    }

    /// `None` unless this is a comparison.
    fn evaluate_comparison(self, order: impl FnOnce() -> Option<Ordering>) -> Option<bool> {
        let holds = match self {
            Operation::Less => Ordering::is_lt,
            Operation::AtMost => Ordering::is_le,
            Operation::Greater => Ordering::is_gt,
            Operation::AtLeast => Ordering::is_ge,
            _ => return None,
        };
        order().map(holds)
    }
}

fn compare_literals(a: &Literal, b: &Literal) -> Option<Ordering> {
    Some(match (a, b) {
        (Literal::Integer(a), Literal::Integer(b)) => a.cmp(b),
        (Literal::Ratio(a), Literal::Ratio(b)) => a.cmp(b),
        (Literal::Float(a), Literal::Float(b)) => a.cmp(b),
        (Literal::String(a), Literal::String(b)) => a.cmp(b),
        _ => a.to_ratio()?.cmp(&b.to_ratio()?),
    })
}
