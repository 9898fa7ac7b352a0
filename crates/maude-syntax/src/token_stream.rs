//! A token stream for recursive-descent parsing of the fixed syntax around terms: keywords, names, sorts and types.

use tickwright_core::diagnostic::{Error, Result, Span};

use super::declaration::Type;
use super::name::{self, Name};
use super::token::Tokens;

/// A name with its source span.
#[derive(Clone, Debug)]
pub(crate) struct SpannedName {
    pub name: Name,
    pub span: Span,
}

/// The errors found in one pass, which are reported together.
#[derive(Default)]
pub(crate) struct Diagnostics(Vec<Error>);

impl Diagnostics {
    /// Further errors are mostly consequences of the first.
    const MAX_REPORTED: usize = 20;

    pub(crate) fn push(&mut self, error: Error) {
        self.0.push(error);
    }

    pub(crate) fn record_result<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.push(error)).ok()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.len() >= Diagnostics::MAX_REPORTED
    }

    pub(crate) fn take_result(&mut self) -> Result<()> {
        self.0.drain(..).take(Diagnostics::MAX_REPORTED).reduce(Error::and).map_or(Ok(()), Err)
    }
}

#[derive(Clone)]
pub(crate) struct TokenStream {
    pub tokens: Tokens,
    pub position: usize,
    /// Each sort that a type has named, to be looked up once all are declared.
    pub referenced_sorts: Vec<SpannedName>,
}

impl TokenStream {
    pub(crate) fn new(tokens: Tokens) -> TokenStream {
        TokenStream { tokens, position: 0, referenced_sorts: Vec::new() }
    }

    pub(crate) fn peek(&self) -> &str {
        self.tokens.text(self.position)
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.position >= self.tokens.len()
    }

    pub(crate) fn remaining_tokens(&self) -> Tokens {
        self.tokens.slice(self.position..)
    }

    pub(crate) fn span(&self) -> Span {
        self.tokens.span_at(self.position)
    }

    pub(crate) fn consume_if(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        self.position += usize::from(found);
        found
    }

    pub(crate) fn make_expected_error(&self, description: &str) -> Error {
        let error = match self.peek() {
            "" => return self.span().error(format!("expected {description} here")),
            found => self.span().error(format!("expected {description}, and found `{found}`")),
        };
        super::ast::add_period_hint(error, &self.tokens, self.position)
    }

    pub(crate) fn expect_token(&mut self, token: &str) -> Result<()> {
        if self.consume_if(token) { Ok(()) } else { Err(self.make_expected_error(&format!("`{token}`"))) }
    }

    pub(crate) fn expect_end(&self) -> Result<()> {
        if self.peek() == "." && !self.tokens.text(self.position + 1).is_empty() {
            let error = self.tokens.span_at(self.position + 1).error("expected a declaration here");
            return Err(super::ast::add_period_hint(error, &self.tokens, self.position));
        }
        if self.is_at_end() { Ok(()) } else { Err(self.make_expected_error("a period")) }
    }

    /// Any token but a bracket or a comma.
    pub(crate) fn parse_identifier(&mut self, description: &str) -> Result<SpannedName> {
        if self.is_at_end() || name::is_punctuation_token(self.peek()) {
            return Err(self.make_expected_error(description));
        }
        let spanned_name = SpannedName { name: self.peek().into(), span: self.span() };
        self.position += 1;
        Ok(spanned_name)
    }

    pub(crate) fn parse_number(&mut self, allowed: std::ops::RangeInclusive<usize>) -> Result<usize> {
        let number = self.peek().parse().ok().filter(|number| allowed.contains(number));
        let number = number.ok_or_else(|| {
            self.make_expected_error(&format!("a number from {} to {}", allowed.start(), allowed.end()))
        })?;
        self.position += 1;
        Ok(number)
    }

    /// The tokens between a pair of parentheses.
    pub(crate) fn parse_parenthesized(&mut self) -> Result<Tokens> {
        self.expect_token("(")?;
        let closing = self.tokens.find_closing_parenthesis(self.position - 1);
        let closing =
            closing.ok_or_else(|| self.tokens.span_at(self.position - 1).error("this `(` is never closed"))?;
        let inside = self.tokens.slice(self.position..closing);
        self.position = closing + 1;
        Ok(inside)
    }

    /// One or more items with commas between them.
    pub(crate) fn parse_comma_separated<T>(
        &mut self,
        mut item: impl FnMut(&mut TokenStream) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.consume_if(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub(crate) fn parse_sort(&mut self) -> Result<SpannedName> {
        let token = self.peek();
        if matches!(token, "<" | "->" | "~>" | "." | ":") || token.as_bytes().array_windows().any(|pair| pair == b"->")
        {
            let error = self.make_expected_error("the name of a sort");
            return Err(if token.len() > 2 { error.help("put spaces around the arrow") } else { error });
        }
        let start = self.position;
        let head = self.parse_identifier("the name of a sort")?;
        if self.peek() != "{" && !head.name.contains('`') {
            return Ok(head);
        }
        let (name, length) =
            name::list_sort_name_candidates(&head.name, self.remaining_tokens().texts()).pop().unwrap_or_default();
        self.position += length;
        Ok(SpannedName { name: name.into(), span: self.tokens.slice(start..self.position).span() })
    }

    /// Parses a sort that must be declared, and records it in `referenced_sorts`.
    pub(crate) fn parse_sort_reference(&mut self) -> Result<Name> {
        let sort = self.parse_sort()?;
        self.referenced_sorts.push(sort.clone());
        Ok(sort.name)
    }

    pub(crate) fn parse_sort_or_kind(&mut self) -> Result<Type> {
        if !self.consume_if("[") {
            return self.parse_sort_reference().map(Type::Sort);
        }
        let sorts = self.parse_comma_separated(TokenStream::parse_sort_reference)?;
        self.expect_token("]")?;
        Ok(Type::Kind(sorts))
    }

    /// `A B -> C`, with every sort lifted to its kind after `~>`.
    pub(crate) fn parse_arrow_types(&mut self) -> Result<Vec<Type>> {
        let mut types = Vec::new();
        while !matches!(self.peek(), "->" | "~>") {
            if self.is_at_end() || self.peek() == "," {
                return Err(self.make_expected_error("a sort or `->`"));
            }
            types.push(self.parse_sort_or_kind()?);
        }
        let is_partial = self.peek() == "~>";
        self.position += 1;
        types.push(self.parse_sort_or_kind()?);
        Ok(if is_partial { types.iter().map(|sort| Type::Kind(sort.sorts().to_vec())).collect() } else { types })
    }
}
