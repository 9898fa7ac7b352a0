//! The lexical syntax of literals.

use std::fmt::Write;

use dashu_int::{IBig, UBig};
use tickwright_term::literal::Literal;

use super::token::find_string_end;

pub(crate) enum Lexeme {
    Literal(Literal),
    /// As written, so not always in lowest terms.
    Fraction(IBig, IBig),
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn parse_integer(text: &str) -> Option<IBig> {
    is_digits(text.strip_prefix('-').unwrap_or(text)).then(|| text.parse().ok())?
}

fn parse_float(text: &str) -> Option<f64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_decimal = unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.');
    (unsigned == "Infinity" || is_decimal && !is_digits(unsigned)).then(|| text.parse().ok())?
}

/// Zero is not among these: it is an ordinary constant, which can be renamed.
pub(crate) fn parse_lexeme(text: &str) -> Option<Lexeme> {
    let literal = match text.as_bytes().first()? {
        b'\'' => Literal::Qid(text[1..].into()),
        b'"' => Literal::String(parse_string(text)?.into()),
        b'0'..=b'9' | b'-' | b'+' | b'.' | b'I' => match (parse_integer(text), text.split_once('/')) {
            (Some(value), _) if value.is_zero() => return None,
            (Some(value), _) => Literal::Integer(value),
            (None, Some((numerator, denominator))) if is_digits(denominator) && !denominator.starts_with('0') => {
                return Some(Lexeme::Fraction(parse_integer(numerator)?, parse_integer(denominator)?));
            }
            (None, _) => Literal::Float(parse_float(text)?.into()),
        },
        _ => return None,
    };
    Some(Lexeme::Literal(literal))
}

/// The parts of `f^n`.
pub(crate) fn parse_iteration(text: &str) -> Option<(&str, UBig)> {
    let prefix = text.trim_end_matches(|character: char| character.is_ascii_digit());
    let (name, count) = (prefix.strip_suffix('^')?, &text[prefix.len()..]);
    (is_digits(count) && !count.starts_with('0')).then(|| Some((name, count.parse().ok()?)))?
}

const ESCAPES: [(u8, u8); 7] = [(b'a', 7), (b'b', 8), (b't', 9), (b'n', 10), (b'v', 11), (b'f', 12), (b'r', 13)];

/// The bytes that a quoted token stands for.
pub(crate) fn parse_string(token: &str) -> Option<Vec<u8>> {
    if !token.starts_with('"') || find_string_end(token.as_bytes(), 0)? != token.len() {
        return None;
    }
    let mut bytes = token[1..token.len() - 1].bytes().peekable();
    let mut value = Vec::new();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => match bytes.next()? {
                b'\n' => {}
                b'\r' => _ = bytes.next_if_eq(&b'\n'),
                first @ b'0'..=b'7' => {
                    let rest = std::iter::from_fn(|| bytes.next_if(|digit| matches!(digit, b'0'..=b'7'))).take(2);
                    value.push(rest.fold(first - b'0', |code, digit| code.wrapping_mul(8) | (digit - b'0')));
                }
                other => value.push(ESCAPES.iter().find(|(letter, _)| *letter == other).map_or(other, |pair| pair.1)),
            },
            b'\t' => value.push(b' '),
            _ => value.push(byte),
        }
    }
    Some(value)
}

pub(crate) fn write_string(out: &mut String, bytes: &[u8]) {
    out.push('"');
    for &byte in bytes {
        match (byte, ESCAPES.iter().find(|(_, code)| *code == byte)) {
            (b'"' | b'\\', _) => out.extend(['\\', byte.into()]),
            (b' '..=b'~', _) => out.push(byte.into()),
            (_, Some(&(letter, _))) => out.extend(['\\', letter.into()]),
            (_, None) => _ = write!(out, "\\{byte:03o}"),
        }
    }
    out.push('"');
}
