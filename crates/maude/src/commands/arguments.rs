//! Parsers for the arguments that several commands share.

use std::fmt;

use tickwright_core::diagnostic::{Result, Span};
use tickwright_maude_syntax::Tokens;

/// `[first]`, `[first, second]` or `[, second]`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bounds {
    pub first: Option<u64>,
    pub second: Option<u64>,
}

impl Bounds {
    /// Parses the bounds at the start of a command. Brackets with any other content are part of its term.
    pub(crate) fn parse_prefix(tokens: &Tokens, may_have_second: bool) -> (Bounds, Tokens) {
        let texts: Vec<&str> = tokens.texts().take(5).collect();
        let both = |first, second| may_have_second.then_some(Bounds { first, second: Some(parse_number(second)?) });
        let (bounds, length) = match texts[..] {
            ["[", first, "]", ..] => (parse_number(first).map(|first| Bounds { first: Some(first), second: None }), 3),
            ["[", ",", second, "]", ..] => (both(None, second), 4),
            ["[", first, ",", second, "]"] => (parse_number(first).and_then(|first| both(Some(first), second)), 5),
            _ => (None, 0),
        };
        match bounds {
            Some(bounds)
                if tokens.len() > length && !tokens.text(length).starts_with("=>") && tokens.text(length) != "<=?" =>
            {
                (bounds, tokens.slice(length..))
            }
            _ => (Bounds::default(), tokens.clone()),
        }
    }
}

impl fmt::Display for Bounds {
    /// With a space after it, unless there is no bound.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.first, self.second) {
            (None, None) => Ok(()),
            (Some(first), None) => write!(f, "[{first}] "),
            (None, Some(second)) => write!(f, "[, {second}] "),
            (Some(first), Some(second)) => write!(f, "[{first}, {second}] "),
        }
    }
}

/// Parses a decimal integer, saturating at `u64::MAX`.
fn parse_number(token: &str) -> Option<u64> {
    (!token.is_empty() && token.bytes().all(|byte| byte.is_ascii_digit())).then(|| token.parse().unwrap_or(u64::MAX))
}

/// Parses `tokens` as a single non-negative integer.
pub(crate) fn parse_count(tokens: &Tokens) -> Result<u64> {
    parse_number(tokens.text(0))
        .filter(|_| tokens.len() == 1)
        .ok_or_else(|| tokens.span().error("expected a whole number"))
}

/// The name in `in M :`, and what follows.
pub(crate) fn parse_module_prefix(tokens: &Tokens) -> Option<(Span, Tokens)> {
    (tokens.text(0) == "in" && tokens.text(2) == ":").then(|| (tokens.span_at(1), tokens.slice(3..)))
}

/// Splits `tokens` around the first occurrence of the keyword sequence outside parentheses.
pub(crate) fn split_at_keywords(tokens: &Tokens, texts: &[&str]) -> Option<(Tokens, Tokens)> {
    let index = *tokens.find_positions(texts).first()?;
    Some((tokens.slice(..index), tokens.slice(index + texts.len()..)))
}
