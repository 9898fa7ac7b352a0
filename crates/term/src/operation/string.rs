//! Strings of bytes. Letters, digits and spaces are those of ASCII.

use std::ops::Range;

use super::Operation::{self, *};

/// An argument after the string.
pub enum StringOperand<'a> {
    /// A natural number. Any that is too large for a word is the largest.
    Index(usize),
    Text(&'a [u8]),
}

pub enum StringResult {
    Number(usize),
    NotFound,
    Boolean(bool),
    /// These bytes of the string.
    Substring(Range<usize>),
    Text(Vec<u8>),
}

impl Operation {
    /// Computes on `text` without copying it, as it may be long. The engine concatenates strings itself, and
    /// `apply_to_literals` converts them.
    #[inline(always)]
    pub fn apply_to_string(self, text: &[u8], rest: &[StringOperand]) -> Option<StringResult> {
        use StringOperand::{Index, Text};
        let to_result = |found: Option<usize>| found.map_or(StringResult::NotFound, StringResult::Number);
        Some(match (self, rest) {
            (Length, []) => StringResult::Number(text.len()),
            (Ascii, []) if text.len() == 1 => StringResult::Number(text[0].into()),
            (Substring, &[Index(start), Index(length)]) => {
                StringResult::Substring(start.min(text.len())..start.saturating_add(length).min(text.len()))
            }
            (Find, &[Text(needle), Index(start)]) => {
                to_result((start..text.len() + 1).find(|index| matches_at(text, needle, *index)))
            }
            (FindLast, &[Text(needle), Index(start)]) => {
                to_result((0..text.len().min(start) + 1).rfind(|index| matches_at(text, needle, *index)))
            }
            (UpperCase, []) => StringResult::Text(text.to_ascii_uppercase()),
            (LowerCase, []) => StringResult::Text(text.to_ascii_lowercase()),
            (StartsWith, [Text(needle)]) => StringResult::Boolean(text.starts_with(needle)),
            (EndsWith, [Text(needle)]) => StringResult::Boolean(text.ends_with(needle)),
            (TrimStart, []) => StringResult::Substring(count_leading_spaces(text)..text.len()),
            (TrimEnd, []) => StringResult::Substring(0..trim_end(text).len()),
            (Trim, []) => StringResult::Substring(count_leading_spaces(trim_end(text))..trim_end(text).len()),
            (_, [Text(other)]) => StringResult::Boolean(self.evaluate_comparison(|| Some(text.cmp(other)))?),
            (_, []) if text.len() == 1 => StringResult::Boolean(classify_byte(self, text[0])?),
            _ => return None,
        })
    }
}

/// The first byte rejects most indices without a call of `memcmp`.
fn matches_at(text: &[u8], needle: &[u8], index: usize) -> bool {
    needle.is_empty() || text.get(index) == needle.first() && text[index..].starts_with(needle)
}

/// As C's `isspace`, which unlike Rust's counts the vertical tab.
fn is_space(byte: &u8) -> bool {
    matches!(byte, b'\t'..=b'\r' | b' ')
}

fn count_leading_spaces(text: &[u8]) -> usize {
    text.iter().take_while(|byte| is_space(byte)).count()
}

fn trim_end(text: &[u8]) -> &[u8] {
    &text[..text.len() - text.iter().rev().take_while(|byte| is_space(byte)).count()]
}

fn classify_byte(operation: Operation, byte: u8) -> Option<bool> {
    Some(match operation {
        IsControl => byte.is_ascii_control(),
        IsPrintable => byte.is_ascii_graphic() || byte == b' ',
        IsSpace => is_space(&byte),
        IsBlank => matches!(byte, b'\t' | b' '),
        IsGraphic => byte.is_ascii_graphic(),
        IsPunctuation => byte.is_ascii_punctuation(),
        IsAlphanumeric => byte.is_ascii_alphanumeric(),
        IsAlphabetic => byte.is_ascii_alphabetic(),
        IsUpperCase => byte.is_ascii_uppercase(),
        IsLowerCase => byte.is_ascii_lowercase(),
        IsDigit => byte.is_ascii_digit(),
        IsHexDigit => byte.is_ascii_hexdigit(),
        _ => return None,
    })
}
