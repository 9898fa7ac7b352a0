//! Terms in SMT-LIB's floating-point theory, in which every number is an IEEE 754 double as in the simulator.
//!
//! Invariant: the formula admits every value that the simulator can compute. An operation that the theory lacks is an
//! unconstrained value with known bounds, so a proof is sound and a counterexample must be replayed.

use itertools::Itertools;

use crate::ir::Sort;
use crate::ir::exact::EXACT_LIMIT;
use crate::ir::expr::Op;

pub(crate) fn encode_constant(value: f64) -> String {
    format!("((_ to_fp 11 53) #x{:016x})", value.to_bits())
}

pub(crate) fn encode_finite(term: &str) -> String {
    format!("(fp.leq (fp.abs {term}) {})", encode_constant(f64::MAX))
}

fn encode_integral(term: &str) -> String {
    format!("(= {term} (fp.roundToIntegral RTN {term}))")
}

/// That `term` is one of `values` or, if there are none, is of `sort` and within the finite bounds.
pub(crate) fn encode_membership(term: &str, sort: Sort, values: &[f64], low: f64, high: f64) -> String {
    let compare = |op: &str, value: f64| format!("(fp.{op} {term} {})", encode_constant(value));
    if !values.is_empty() {
        return format!("(or false {})", values.iter().map(|value| compare("eq", *value)).format(" "));
    }
    let bounds = [("geq", low), ("leq", high)].into_iter().filter(|(_, bound)| bound.is_finite());
    let tests =
        bounds.map(|(op, bound)| compare(op, bound)).chain((sort == Sort::Integer).then(|| encode_integral(term)));
    format!("(and true {})", tests.format(" "))
}

/// The value of `op` on numeric operands, with a result of `sort`. It may refer to `free`, a fresh double, which the second
/// string then constrains.
pub(crate) fn encode_operation(op: Op, [x, y, z]: &[String; 3], sort: Sort, free: &str) -> (String, Option<String>) {
    let [zero, one, limit] = [0.0, 1.0, EXACT_LIMIT].map(encode_constant);
    let round = |name: &str| format!("(fp.{name} RNE {x} {y})");
    let is_large = |term: &str| format!("(fp.geq (fp.abs {term}) {limit})");
    let body = match op {
        Op::Equal => format!("(fp.eq {x} {y})"),
        Op::Less => format!("(fp.lt {x} {y})"),
        Op::AtMost => format!("(fp.leq {x} {y})"),
        Op::Negate => format!("(ite (fp.isZero {x}) {zero} (fp.neg {x}))"),
        Op::Add | Op::Subtract | Op::Multiply => {
            let result = round(&op.name()[..3]);
            if sort == Sort::Real {
                return (result, None);
            }
            // From 2^53 on, SAL's integers are more precise than doubles: only the sign of a large result is known.
            let is_result_large = is_large(&result);
            let fact = format!(
                "(and (= (fp.isNaN {free}) (fp.isNaN {result})) (=> {is_result_large} (= (fp.isNegative {free}) (fp.isNegative {result}))))"
            );
            return (
                format!("(ite (or {} {} {is_result_large}) {free} {result})", is_large(x), is_large(y)),
                Some(fact),
            );
        }
        Op::Divide => round("div"),
        Op::Min => format!("(ite (or (fp.isNaN {y}) (fp.leq {x} {y})) {x} {y})"),
        Op::Max => format!("(ite (or (fp.isNaN {y}) (fp.geq {x} {y})) {x} {y})"),
        Op::Abs => format!("(fp.abs {x})"),
        Op::Floor => format!("(fp.roundToIntegral RTN {x})"),
        Op::Single => format!("((_ to_fp 11 53) RNE ((_ to_fp 8 24) RNE {x}))"),
        Op::Sqrt => format!("(fp.sqrt RNE {x})"),
        Op::Wrap => format!("(ite (fp.leq {y} {x} {z}) {x} {free})"),
        Op::Mod => format!("(ite (and (fp.leq {zero} {x}) (fp.lt {x} {y})) {x} {free})"),
        _ => free.to_owned(),
    };
    let fact = match op {
        Op::Wrap => Some(format!("(=> (fp.leq {y} {zero} {z}) (fp.leq {y} {free} {z}))")),
        Op::Mod => {
            // The remainder of a small negative real rounds up to the divisor.
            let below = if sort == Sort::Real { "leq" } else { "lt" };
            let premise = format!("(and {} {} (fp.lt {zero} {y}))", encode_finite(x), encode_finite(y));
            Some(format!("(=> {premise} (and (fp.leq {zero} {free}) (fp.{below} {free} {y})))"))
        }
        Op::Sin | Op::Cos | Op::Tanh => Some(format!("(=> {} (fp.leq (fp.abs {free}) {one}))", encode_finite(x))),
        Op::Exp => Some(format!("(or (fp.isNaN {x}) (fp.leq {zero} {free}))")),
        _ => None,
    };
    (body, fact)
}

/// Parses a double as z3 prints it: `(fp #b0 #b01111111111 #x0000000000000)` or `(_ +zero 11 53)`.
pub(crate) fn parse_value(text: &str) -> Option<f64> {
    let parse_bits = |field: &str| match field.split_at_checked(2)? {
        ("#b", digits) => u64::from_str_radix(digits, 2).ok(),
        ("#x", digits) => u64::from_str_radix(digits, 16).ok(),
        _ => None,
    };
    match text.trim_matches(['(', ')', ' ']).split_whitespace().collect_array()? {
        ["fp", sign, exponent, fraction] => {
            Some(f64::from_bits(parse_bits(sign)? << 63 | parse_bits(exponent)? << 52 | parse_bits(fraction)?))
        }
        ["_", special, ..] => special.replace("zero", "0").replace("oo", "inf").parse().ok(),
        _ => None,
    }
}
