//! The functions of Clojure's core library that models may use.

use itertools::Itertools;
use tickwright_core::diagnostic::{Error, Result};
use tickwright_core::time::Time;

use super::value::Value;

const MAX_DEPTH: usize = 100;
const MAX_SIZE: usize = 100_000;
const VARIADIC: usize = usize::MAX;

pub(crate) struct Builtin {
    pub name: &'static str,
    pub min_arity: usize,
    pub max_arity: usize,
    function: BuiltinFn,
}

type BuiltinFn = fn(&[Value]) -> Result<Value>;

const fn define_builtin(name: &'static str, min_arity: usize, max_arity: usize, function: BuiltinFn) -> Builtin {
    Builtin { name, min_arity, max_arity, function }
}

pub(crate) static BUILTINS: &[Builtin] = &[
    define_builtin("+", 0, VARIADIC, |values| fold_numbers(0, values, |a, b| Some(a + b))),
    define_builtin("*", 0, VARIADIC, |values| fold_numbers(1, values, |a, b| Some(a * b))),
    define_builtin("-", 1, VARIADIC, |values| fold_numbers(0, values, |a, b| Some(a - b))),
    define_builtin("/", 1, VARIADIC, |values| fold_numbers(1, values, Time::checked_div)),
    define_builtin("quot", 2, 2, |values| fold_numbers(0, values, |a, b| a.checked_div(b)?.truncated())),
    define_builtin("rem", 2, 2, |values| fold_numbers(0, values, Time::checked_rem)),
    define_builtin("mod", 2, 2, |values| fold_numbers(0, values, |a, b| (&a.checked_rem(b)? + b).checked_rem(b))),
    define_builtin("inc", 1, 1, |values| fold_numbers(1, values, |one, a| Some(a + one))),
    define_builtin("dec", 1, 1, |values| fold_numbers(1, values, |one, a| Some(a - one))),
    define_builtin("abs", 1, 1, |values| fold_numbers(0, values, |zero, a| Some(a.clone().max(zero - a)))),
    define_builtin("min", 1, VARIADIC, |values| {
        Ok(expect_numbers(values)?.min().cloned().map_or(Value::Nil, Value::Number))
    }),
    define_builtin("max", 1, VARIADIC, |values| {
        Ok(expect_numbers(values)?.max().cloned().map_or(Value::Nil, Value::Number))
    }),
    define_builtin("=", 1, VARIADIC, |values| Ok(Value::Bool(values.iter().all_equal()))),
    define_builtin("not=", 1, VARIADIC, |values| Ok(Value::Bool(!values.iter().all_equal()))),
    define_builtin("==", 1, VARIADIC, |values| compare_chain(values, Time::eq)),
    define_builtin("<", 1, VARIADIC, |values| compare_chain(values, Time::lt)),
    define_builtin("<=", 1, VARIADIC, |values| compare_chain(values, Time::le)),
    define_builtin(">", 1, VARIADIC, |values| compare_chain(values, Time::gt)),
    define_builtin(">=", 1, VARIADIC, |values| compare_chain(values, Time::ge)),
    define_builtin("zero?", 1, 1, |values| Ok(Value::Bool(expect_number(&values[0])?.is_zero()))),
    define_builtin("pos?", 1, 1, |values| Ok(Value::Bool(*expect_number(&values[0])? > Time::ZERO))),
    define_builtin("neg?", 1, 1, |values| Ok(Value::Bool(*expect_number(&values[0])? < Time::ZERO))),
    define_builtin("even?", 1, 1, |values| Ok(Value::Bool(expect_integer(&values[0])? % 2 == 0))),
    define_builtin("odd?", 1, 1, |values| Ok(Value::Bool(expect_integer(&values[0])? % 2 != 0))),
    define_builtin("not", 1, 1, |values| Ok(Value::Bool(values[0].to_bool() == Some(false)))),
    define_builtin("nil?", 1, 1, |values| Ok(Value::Bool(values[0] == Value::Nil))),
    define_builtin("some?", 1, 1, |values| Ok(Value::Bool(values[0] != Value::Nil))),
    define_builtin("true?", 1, 1, |values| Ok(Value::Bool(values[0] == Value::Bool(true)))),
    define_builtin("false?", 1, 1, |values| Ok(Value::Bool(values[0] == Value::Bool(false)))),
    define_builtin("identity", 1, 1, |values| Ok(values[0].clone())),
    define_builtin("str", 0, VARIADIC, |values| {
        Ok(Value::Text(
            values.iter().filter(|value| **value != Value::Nil).map(Value::to_display_string).join("").into(),
        ))
    }),
    define_builtin("vector", 0, VARIADIC, |values| Ok(Value::List(values.into()))),
    define_builtin("count", 1, 1, |values| get_length(&values[0]).map(Value::from_count)),
    define_builtin("empty?", 1, 1, |values| Ok(Value::Bool(get_length(&values[0])? == 0))),
    define_builtin("first", 1, 1, |values| Ok(expect_list(&values[0])?.first().cloned().unwrap_or_default())),
    define_builtin("second", 1, 1, |values| Ok(expect_list(&values[0])?.get(1).cloned().unwrap_or_default())),
    define_builtin("last", 1, 1, |values| Ok(expect_list(&values[0])?.last().cloned().unwrap_or_default())),
    define_builtin("rest", 1, 1, |values| Ok(Value::List(expect_list(&values[0])?.iter().skip(1).cloned().collect()))),
    define_builtin("cons", 2, 2, |values| Ok(Value::List([&values[..1], expect_list(&values[1])?].concat().into()))),
    define_builtin("conj", 2, VARIADIC, |values| {
        Ok(Value::List([expect_list(&values[0])?, &values[1..]].concat().into()))
    }),
    define_builtin("nth", 2, 3, |values| {
        let item = expect_list(&values[0])?.get(expect_integer(&values[1])? as usize).or(values.get(2));
        item.cloned().ok_or_else(|| Error::input(format!("{} has no item {}", values[0], values[1])))
    }),
];

impl Builtin {
    pub(crate) fn apply(&self, values: &[Value]) -> Result<Value> {
        if values.contains(&Value::Unknown) {
            return Ok(Value::Unknown);
        }
        let value = (self.function)(values)?;
        match value.depth_and_size() {
            (..=MAX_DEPTH, ..=MAX_SIZE) => Ok(value),
            _ => Err(Error::limit(format!("a value exceeds {MAX_SIZE} items or depth {MAX_DEPTH}"))),
        }
    }
}

pub(crate) fn expect_number(value: &Value) -> Result<&Time> {
    match value {
        Value::Number(number) => Ok(number),
        Value::Unknown => Err(Error::input("expected a number, but this value comes from an external queue")),
        _ => Err(Error::input(format!("expected a number, but the value is {value}"))),
    }
}

fn expect_integer(value: &Value) -> Result<i64> {
    match expect_number(value)? {
        Time::Integer(integer) => Ok(*integer),
        _ => Err(Error::input(format!("expected an integer, but the value is {value}"))),
    }
}

fn expect_numbers(values: &[Value]) -> Result<impl Iterator<Item = &Time>> {
    values.iter().try_for_each(|value| expect_number(value).map(drop))?;
    Ok(values.iter().flat_map(expect_number))
}

/// Left-folds `values` with `combine`. `identity` is prepended if there are fewer than two.
fn fold_numbers(identity: i64, values: &[Value], combine: fn(&Time, &Time) -> Option<Time>) -> Result<Value> {
    let (first, rest) = match values {
        [first, _, ..] => (expect_number(first)?.clone(), &values[1..]),
        _ => (Time::Integer(identity), values),
    };
    let result = expect_numbers(rest)?.try_fold(first, |result, next| combine(&result, next));
    result.map(Value::Number).ok_or_else(|| Error::input("division by zero"))
}

fn compare_chain(values: &[Value], test: fn(&Time, &Time) -> bool) -> Result<Value> {
    Ok(Value::Bool(expect_numbers(values)?.tuple_windows().all(|(a, b)| test(a, b))))
}

fn expect_list(value: &Value) -> Result<&[Value]> {
    match value {
        Value::List(items) => Ok(items),
        Value::Nil => Ok(&[]),
        _ => Err(Error::input(format!("expected a vector, but the value is {value}"))),
    }
}

fn get_length(value: &Value) -> Result<usize> {
    if let Value::Text(text) = value { Ok(text.chars().count()) } else { expect_list(value).map(<[Value]>::len) }
}
