//! Floats. A result that is not a number leaves the term unevaluated.

use super::Operation::{self, *};

pub(super) fn evaluate_unary(operation: Operation, a: f64) -> Option<f64> {
    Some(match operation {
        Minus => -a,
        Absolute => a.abs(),
        Floor => a.floor(),
        Ceiling => a.ceil(),
        Sqrt => a.sqrt(),
        Exp => a.exp(),
        Log => a.ln(),
        Sin => a.sin(),
        Cos => a.cos(),
        Tan => a.tan(),
        Asin => a.asin(),
        Acos => a.acos(),
        Atan => a.atan(),
        _ => return None,
    })
}

pub(super) fn evaluate_binary(operation: Operation, a: f64, b: f64) -> Option<f64> {
    Some(match operation {
        Add => a + b,
        Subtract => a - b,
        Multiply => a * b,
        Divide if b != 0.0 => a / b,
        Remainder => a % b,
        Monus if a > b => a - b,
        Monus => 0.0,
        Atan => a.atan2(b),
        Power => compute_power(a, b)?,
        _ => return None,
    })
}

/// IEEE 754 `pow`, but `None` where it divides by zero or the sign of the result is undefined.
fn compute_power(base: f64, exponent: f64) -> Option<f64> {
    let result = base.powf(exponent);
    let has_parity = exponent.fract() == 0.0 && exponent.abs() < 2f64.powi(53);
    let undefined = if base == 0.0 { exponent < 0.0 } else { base < 0.0 && result != 0.0 && !has_parity };
    (!undefined).then_some(result)
}
