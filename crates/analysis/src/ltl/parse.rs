//! Reads a formula with Maude's operators and precedences. Its atoms are conditions, in the model's own language.

use std::collections::HashMap;

use tickwright_core::diagnostic::{Error, Result, Span};
use tickwright_core::system::System;

use super::Formula;
use crate::condition::{Alternative, StateTest};

/// Bounds the recursion depth of formula traversals.
const MAX_OPERATORS: usize = 5000;

type Unary = fn(Formula) -> Formula;
type Binary = fn(Box<Formula>, Box<Formula>) -> Formula;

const UNARY: [(&str, Unary); 4] =
    [("~", build_not), ("O", |a| Formula::Next(a.into())), ("<>", build_eventually), ("[]", build_always)];

/// Each operator with its precedence. All are right-associative.
const BINARY: [(&str, u8, Binary); 10] = [
    ("/\\", 4, Formula::And),
    ("\\/", 3, Formula::Or),
    ("U", 2, Formula::Until),
    ("R", 2, Formula::Release),
    ("W", 2, Formula::WeakUntil),
    ("|->", 2, |a, b| build_always(build_implies(a, build_eventually(*b).into()))),
    ("->", 1, build_implies),
    ("<->", 1, Formula::Iff),
    ("=>", 1, |a, b| build_always(build_implies(a, b))),
    ("<=>", 1, |a, b| build_always(Formula::Iff(a, b))),
];

fn build_not(a: Formula) -> Formula {
    Formula::Not(a.into())
}

fn build_eventually(a: Formula) -> Formula {
    Formula::Until(Formula::True.into(), a.into())
}

fn build_always(a: Formula) -> Formula {
    Formula::Release(Formula::False.into(), a.into())
}

#[expect(clippy::boxed_local, reason = "it has the type of the other operators")]
fn build_implies(a: Box<Formula>, b: Box<Formula>) -> Formula {
    Formula::Or(build_not(*a).into(), b)
}

pub(crate) fn parse_formula(text: &Span, system: &mut dyn System) -> Result<Formula> {
    let mut parser = Parser { text, offset: 0, operators: 0, atoms: HashMap::new(), system };
    let formula = parser.parse_binary(0)?;
    if parser.skip_whitespace().is_empty() {
        Ok(formula)
    } else {
        Err(parser.create_expected_error("an operator or the end of the formula"))
    }
}

struct Parser<'a> {
    text: &'a Span,
    offset: usize,
    operators: usize,
    /// By their text, so that each is compiled and tested once.
    atoms: HashMap<String, Formula>,
    system: &'a mut dyn System,
}

/// An alphabetic operator matches only as a complete token.
fn starts_with_operator(text: &str, operator: &str) -> bool {
    let stands_alone =
        |rest: &str| rest.is_empty() || rest.starts_with(|next: char| next.is_whitespace() || "(~".contains(next));
    text.strip_prefix(operator).is_some_and(|rest| !operator.starts_with(char::is_alphabetic) || stands_alone(rest))
}

impl<'a> Parser<'a> {
    /// Skips leading whitespace, and returns the remaining input.
    fn skip_whitespace(&mut self) -> &'a str {
        let rest = self.text.text()[self.offset..].trim_start();
        self.offset = self.text.text().len() - rest.len();
        rest
    }

    fn create_expected_error(&mut self, what: &str) -> Error {
        let length = self.skip_whitespace().split_whitespace().next().map_or(0, str::len);
        self.text.slice(self.offset..self.offset + length).error(format!("expected {what}"))
    }

    fn consume_operator(&mut self, operator: &str) -> Result<()> {
        self.offset += operator.len();
        self.operators += 1;
        if self.operators > MAX_OPERATORS {
            return Err(self
                .text
                .slice(self.offset - 1..self.offset)
                .error(format!("a formula may have at most {MAX_OPERATORS} operators")));
        }
        Ok(())
    }

    fn parse_binary(&mut self, min_precedence: u8) -> Result<Formula> {
        let mut left = self.parse_operand()?;
        loop {
            let rest = self.skip_whitespace();
            let next = BINARY.iter().find(|(operator, precedence, _)| {
                *precedence >= min_precedence && starts_with_operator(rest, operator)
            });
            let Some((operator, precedence, make)) = next else { return Ok(left) };
            self.consume_operator(operator)?;
            left = make(left.into(), self.parse_binary(*precedence)?.into());
        }
    }

    fn parse_operand(&mut self) -> Result<Formula> {
        let rest = self.skip_whitespace();
        if let Some((operator, make)) = UNARY.iter().find(|(operator, _)| starts_with_operator(rest, operator)) {
            self.consume_operator(operator)?;
            return Ok(make(self.parse_operand()?));
        }
        if rest.starts_with('(') {
            self.consume_operator("(")?;
            let inner = self.parse_binary(0)?;
            if !self.skip_whitespace().starts_with(')') {
                return Err(self
                    .create_expected_error("`)`")
                    .help("put a condition in `backticks` if it holds operators of its own"));
            }
            self.offset += 1;
            return Ok(inner);
        }
        let quote = rest.chars().next().filter(|first| "`'".contains(*first));
        let (start, end, length) = match quote.map(|quote| rest[1..].find(quote)) {
            Some(Some(length)) => (1, 1 + length, length + 2),
            Some(None) => return Err(self.text.slice(self.offset..self.offset + 1).error("this quote is not closed")),
            None => (0, scan_atom_length(rest), scan_atom_length(rest)),
        };
        let atom = self.text.slice(self.offset + start..self.offset + end).trimmed();
        if atom.text().is_empty() {
            return Err(self.create_expected_error("a condition"));
        }
        self.offset += length;
        self.parse_atom(&atom)
    }

    fn parse_atom(&mut self, text: &Span) -> Result<Formula> {
        let atom = match text.text() {
            "true" | "True" => Formula::True,
            "false" | "False" => Formula::False,
            source if let Some(atom) = self.atoms.get(source) => atom.clone(),
            _ => {
                let Alternative { label, state } = Alternative::parse(text, self.system).map_err(|error| {
                    error.help("the operators of a formula are ~ O <> [] /\\ \\/ U R W |-> -> <-> => <=>")
                })?;
                let state = match state {
                    StateTest::Any => Formula::True,
                    StateTest::End => Formula::End,
                    StateTest::Holds(predicate) => Formula::Atom(predicate),
                };
                Formula::And(label.map_or(Formula::True, Formula::Step).into(), state.into())
            }
        };
        self.atoms.insert(text.text().to_owned(), atom.clone());
        Ok(atom)
    }
}

/// An atom without quotes runs up to an operator or a closing parenthesis, outside its own brackets and strings.
fn scan_atom_length(text: &str) -> usize {
    let (mut depth, mut in_string, mut after_word) = (0, false, false);
    for (offset, character) in text.char_indices() {
        let is_next = |operator: &str| {
            !(after_word && operator.starts_with(char::is_alphabetic))
                && starts_with_operator(&text[offset..], operator)
        };
        match character {
            '"' => in_string = !in_string,
            _ if in_string => {}
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' if depth == 0 => return offset,
            ')' | ']' | '}' => depth -= 1,
            _ if depth == 0 && BINARY.iter().any(|(operator, ..)| is_next(operator)) => return offset,
            _ => {}
        }
        after_word = !character.is_whitespace() && !")]}".contains(character);
    }
    text.len()
}
