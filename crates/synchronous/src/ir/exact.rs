//! Evaluates expressions that contain SAL's integer arithmetic, which never rounds.
//!
//! Invariant: an exact operation yields a `Float` only if its magnitude is below 2^53, where doubles hold every integer.

use dashu_base::{Abs, Approximation, DivEuclid};
use dashu_int::IBig;

use super::expr::{Expr, Op};

/// 2^53.
pub(crate) const EXACT_LIMIT: f64 = 9_007_199_254_740_992.0;

#[derive(Clone)]
enum Number {
    Float(f64),
    Big(IBig),
}

impl Number {
    fn to_float(&self) -> f64 {
        match self {
            Number::Float(value) => *value,
            Number::Big(value) => value.to_f64().value(),
        }
    }

    fn to_integer(&self) -> Option<IBig> {
        match self {
            Number::Float(value) if value.fract() == 0.0 => format!("{value:.0}").parse().ok(),
            Number::Float(_) => None,
            Number::Big(value) => Some(value.clone()),
        }
    }

    fn is_large(&self) -> bool {
        self.to_float().abs() >= EXACT_LIMIT
    }
}

/// The nearest double to the value of `expr`, and whether it equals that value.
pub(crate) fn evaluate_exactly(expr: &Expr, values: &[f64]) -> (f64, bool) {
    match evaluate_number(expr, values) {
        Number::Float(value) => (value, true),
        Number::Big(value) => {
            let rounded = value.to_f64();
            let is_exact = matches!(rounded, Approximation::Exact(_));
            (rounded.value(), is_exact)
        }
    }
}

fn divide_floor(dividend: IBig, divisor: IBig) -> IBig {
    if divisor < IBig::ZERO { (-dividend).div_euclid(-divisor) } else { dividend.div_euclid(divisor) }
}

fn evaluate_number(expr: &Expr, values: &[f64]) -> Number {
    let application = match expr {
        Expr::Apply(application) if application.contains_exact => application,
        _ => return Number::Float(expr.evaluate(values)),
    };
    let evaluate_operand =
        |index: usize| application.operands.get(index).map_or(Number::Float(0.0), |it| evaluate_number(it, values));
    let op = application.op;
    if op == Op::Choose {
        return evaluate_operand(if evaluate_operand(0).to_float() != 0.0 { 1 } else { 2 });
    }
    // `a div b` is lowered to `floor(a / b)`.
    if let (Op::Floor, Expr::Apply(quotient)) = (op, &application.operands[0])
        && quotient.op == Op::Divide
    {
        let [dividend, divisor] = [0, 1].map(|index| evaluate_number(&quotient.operands[index], values));
        if (dividend.is_large() || divisor.is_large())
            && divisor.to_float() != 0.0
            && let Some((dividend, divisor)) = dividend.to_integer().zip(divisor.to_integer())
        {
            return Number::Big(divide_floor(dividend, divisor));
        }
        return Number::Float((dividend.to_float() / divisor.to_float()).floor());
    }
    let operands = [0, 1, 2].map(evaluate_operand);
    let rounded = Number::Float(op.apply(operands[0].to_float(), operands[1].to_float(), operands[2].to_float()));
    if !(application.is_exact && rounded.is_large()) && !operands.iter().any(Number::is_large) {
        return rounded;
    }
    let [Some(a), Some(b), Some(c)] = operands.map(|operand| operand.to_integer()) else { return rounded };
    let compute_modulo = |a: IBig, b: IBig| a.clone() - divide_floor(a, b.clone()) * b;
    Number::Big(match op {
        Op::Add if application.is_exact => a + b,
        Op::Subtract if application.is_exact => a - b,
        Op::Multiply if application.is_exact => a * b,
        Op::Equal => u8::from(a == b).into(),
        Op::Less => u8::from(a < b).into(),
        Op::AtMost => u8::from(a <= b).into(),
        Op::Negate => -a,
        Op::Abs => a.abs(),
        Op::Floor => a,
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        Op::Mod if b == IBig::ZERO => a,
        Op::Mod => compute_modulo(a, b),
        Op::Wrap if b <= c => compute_modulo(a - &b, c - &b + IBig::ONE) + b,
        Op::BitAnd => a & b,
        Op::BitOr => a | b,
        Op::BitXor => a ^ b,
        _ => return rounded,
    })
}
