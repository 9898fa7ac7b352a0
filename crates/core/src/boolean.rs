//! Boolean formulas with `not`, `and`, `or` and brackets, over atoms that the caller parses.
//!
//! The parser is recursive descent. `not` binds tightest, then `and`, then `or`.

use crate::diagnostic::{Result, Span};

const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug)]
pub enum BooleanFormula<A> {
    Atom(A),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
}

impl<A> BooleanFormula<A> {
    /// `parse_atom` consumes one atom from the scanner.
    pub fn parse(text: &Span, parse_atom: impl FnMut(&mut Scanner) -> Result<A>) -> Result<Self> {
        let mut parser = Parser { scanner: Scanner { rest: text.trimmed() }, parse_atom };
        let formula = parser.parse_disjunction(0)?;
        let rest = parser.scanner.rest;
        if rest.text().is_empty() { Ok(formula) } else { Err(rest.error("expected `and` or `or`")) }
    }

    /// Evaluates in Kleene's three-valued logic, where `None` is unknown. It visits every atom, from left to right.
    pub fn evaluate(&self, evaluate_atom: &mut impl FnMut(&A) -> Option<bool>) -> Option<bool> {
        let (operands, decisive) = match self {
            Self::Atom(atom) => return evaluate_atom(atom),
            Self::Not(operand) => return operand.evaluate(evaluate_atom).map(|value| !value),
            Self::And(operands) => (operands, false),
            Self::Or(operands) => (operands, true),
        };
        let mut result = Some(!decisive);
        for operand in operands {
            let value = operand.evaluate(evaluate_atom);
            result = if [value, result].contains(&Some(decisive)) { Some(decisive) } else { result.and(value) };
        }
        result
    }

    pub fn list_atoms(&self) -> Vec<&A> {
        match self {
            Self::Atom(atom) => vec![atom],
            Self::Not(operand) => operand.list_atoms(),
            Self::And(operands) | Self::Or(operands) => operands.iter().flat_map(Self::list_atoms).collect(),
        }
    }
}

pub struct Scanner {
    /// The unconsumed text, without leading whitespace.
    pub rest: Span,
}

impl Scanner {
    pub fn take_bytes(&mut self, length: usize) -> Span {
        let taken = self.rest.slice(0..length);
        self.rest = self.rest.slice(length..self.rest.text().len()).trimmed();
        taken
    }

    /// Consumes letters and digits.
    pub fn take_word(&mut self) -> Span {
        let text = self.rest.text();
        self.take_bytes(text.find(|letter: char| !letter.is_alphanumeric()).unwrap_or(text.len()))
    }

    /// Consumes `token` if it is next. A keyword must end at whitespace or a bracket, so `not-found` is a name.
    pub fn accept_token(&mut self, token: &str) -> bool {
        let is_next = self.rest.text().strip_prefix(token).is_some_and(|after| {
            !token.ends_with(char::is_alphabetic)
                || after.chars().next().is_none_or(|it| it.is_whitespace() || it == '(')
        });
        if is_next {
            self.take_bytes(token.len());
        }
        is_next
    }

    /// Consumes a balanced pair of brackets, if one is next, and returns the text inside.
    pub fn take_argument(&mut self) -> Result<Option<Span>> {
        if !self.rest.text().starts_with('(') {
            return Ok(None);
        }
        let mut depth = 0;
        let end = self.rest.text().bytes().position(|byte| {
            depth += i64::from(byte == b'(') - i64::from(byte == b')');
            depth == 0
        });
        let end = end.ok_or_else(|| self.rest.error("this bracket is never closed"))?;
        Ok(Some(self.take_bytes(end + 1).slice(1..end).trimmed()))
    }
}

struct Parser<F> {
    scanner: Scanner,
    parse_atom: F,
}

impl<A, F: FnMut(&mut Scanner) -> Result<A>> Parser<F> {
    fn parse_disjunction(&mut self, depth: usize) -> Result<BooleanFormula<A>> {
        self.parse_operands("or", BooleanFormula::Or, |parser| {
            parser.parse_operands("and", BooleanFormula::And, |parser| parser.parse_unary(depth))
        })
    }

    fn parse_operands(
        &mut self,
        operator: &str,
        combine: fn(Vec<BooleanFormula<A>>) -> BooleanFormula<A>,
        parse_operand: impl Fn(&mut Self) -> Result<BooleanFormula<A>>,
    ) -> Result<BooleanFormula<A>> {
        let mut operands = vec![parse_operand(self)?];
        while self.scanner.accept_token(operator) {
            operands.push(parse_operand(self)?);
        }
        Ok(if operands.len() == 1 { operands.remove(0) } else { combine(operands) })
    }

    fn parse_unary(&mut self, depth: usize) -> Result<BooleanFormula<A>> {
        if depth > MAX_DEPTH {
            Err(self.scanner.rest.error(format!("a condition nests at most {MAX_DEPTH} deep")))
        } else if self.scanner.accept_token("not") {
            Ok(BooleanFormula::Not(Box::new(self.parse_unary(depth + 1)?)))
        } else if self.scanner.accept_token("(") {
            let inner = self.parse_disjunction(depth + 1)?;
            if self.scanner.accept_token(")") { Ok(inner) } else { Err(self.scanner.rest.error("expected `)`")) }
        } else {
            (self.parse_atom)(&mut self.scanner).map(BooleanFormula::Atom)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate_text(text: &str) -> Result<Option<bool>> {
        let formula = BooleanFormula::parse(&Span::from_string("test", text), |scanner| Ok(scanner.take_word()))?;
        Ok(formula.evaluate(&mut |word| word.text().parse().ok()))
    }

    #[test]
    fn follows_precedence_and_kleene_logic() {
        for (text, expected) in [
            ("true or true and false", Some(true)),
            ("(true or true) and false", Some(false)),
            ("not false and false", Some(false)),
            ("not(false and false)", Some(true)),
            ("not unknown", None),
            ("unknown and true", None),
            ("unknown and false", Some(false)),
            ("unknown or true", Some(true)),
        ] {
            assert_eq!(evaluate_text(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn rejects_malformed_formulas() {
        let nested = "(".repeat(10_000);
        for (text, expected) in [("(true", "expected `)`"), ("true true", "expected `and`"), (&nested, "at most 100")] {
            assert!(evaluate_text(text).unwrap_err().message().contains(expected), "{expected}");
        }
    }
}
