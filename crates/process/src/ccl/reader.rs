//! Reads Clojure's surface syntax into nested forms.

use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::time::Time;

/// Later passes recurse on forms.
const MAX_NESTING: usize = 100;

#[derive(Clone, Debug)]
pub(crate) struct Form {
    pub span: Span,
    pub kind: FormKind,
}

#[derive(Clone, Debug)]
pub(crate) enum FormKind {
    Symbol,
    Keyword,
    Number(Time),
    Text(String),
    List(Vec<Form>),
    Vector(Vec<Form>),
}

impl Form {
    pub(crate) fn as_symbol(&self) -> Option<&str> {
        matches!(self.kind, FormKind::Symbol).then(|| self.span.text())
    }

    /// Without its colon.
    pub(crate) fn as_keyword(&self) -> Option<&str> {
        matches!(self.kind, FormKind::Keyword).then(|| &self.span.text()[1..])
    }

    pub(crate) fn expect_name(&self) -> Result<&str> {
        self.as_symbol().ok_or_else(|| self.span.error("expected a name"))
    }

    /// The first item of a list, and the others.
    pub(crate) fn as_call(&self) -> Option<(&Form, &[Form])> {
        match &self.kind {
            FormKind::List(items) => items.split_first(),
            _ => None,
        }
    }

    pub(crate) fn expect_vector(&self) -> Result<&[Form]> {
        match &self.kind {
            FormKind::Vector(items) => Ok(items),
            _ => Err(self.span.error("expected a vector in square brackets")),
        }
    }
}

pub(crate) fn read_forms(text: &Span) -> Result<Vec<Form>> {
    let mut reader = Reader { text, position: 0 };
    let forms = reader.parse_forms(0)?;
    match reader.remaining_text().is_empty() {
        true => Ok(forms),
        false => Err(text.slice(reader.position..reader.position + 1).error("unmatched closing bracket")),
    }
}

pub(crate) fn read_single_form(text: &Span) -> Result<Form> {
    let [form] = read_forms(text)?.try_into().map_err(|_| text.error("expected one expression"))?;
    Ok(form)
}

struct Reader<'a> {
    text: &'a Span,
    position: usize,
}

fn is_separator(character: char) -> bool {
    character.is_whitespace() || character == ','
}

impl<'a> Reader<'a> {
    fn remaining_text(&self) -> &'a str {
        &self.text.text()[self.position..]
    }

    fn skip_until(&mut self, stop: impl Fn(char) -> bool) {
        self.position += self.remaining_text().find(stop).unwrap_or(self.remaining_text().len());
    }

    /// Reads up to a closing bracket or the end.
    fn parse_forms(&mut self, depth: usize) -> Result<Vec<Form>> {
        let (mut forms, mut discarded) = (Vec::new(), 0);
        loop {
            self.skip_until(|character| !is_separator(character));
            match self.remaining_text().as_bytes() {
                [] | [b')' | b']', ..] => return Ok(forms),
                [b';', ..] => self.skip_until(|character| character == '\n'),
                [b'#', b'_', ..] => (self.position, discarded) = (self.position + 2, discarded + 1),
                _ if discarded > 0 => (_, discarded) = (self.parse_form(depth)?, discarded - 1),
                _ => forms.push(self.parse_form(depth)?),
            }
        }
    }

    fn parse_form(&mut self, depth: usize) -> Result<Form> {
        let start = self.position;
        let first = self.remaining_text().chars().next().unwrap_or_default();
        self.position += first.len_utf8();
        let opening = self.text.slice(start..self.position);
        let kind = match first {
            '(' | '[' if depth == MAX_NESTING => {
                return Err(opening.error(format!("brackets nest more than {MAX_NESTING} deep")));
            }
            '(' | '[' => {
                let items = self.parse_forms(depth + 1)?;
                let closing = if first == '(' { ')' } else { ']' };
                if !self.remaining_text().starts_with(closing) {
                    return Err(opening.error(format!("this bracket has no matching `{closing}`")));
                }
                self.position += 1;
                if first == '(' { FormKind::List(items) } else { FormKind::Vector(items) }
            }
            '"' => {
                FormKind::Text(self.parse_string().ok_or_else(|| opening.error("this string has no closing quote"))?)
            }
            '{' | '}' | '#' | '\'' | '`' | '~' | '@' | '^' | '\\' => {
                return Err(opening.error(format!("`{first}` is outside the supported part of Clojure")));
            }
            '“' | '”' => return Err(opening.error("strings need straight quotes: \"")),
            _ => {
                self.skip_until(|character| is_separator(character) || "()[]{}\";".contains(character));
                parse_atom(&self.text.slice(start..self.position))?
            }
        };
        Ok(Form { span: self.text.slice(start..self.position), kind })
    }

    fn parse_string(&mut self) -> Option<String> {
        let (mut content, mut characters) = (String::new(), self.remaining_text().char_indices());
        loop {
            match characters.next()? {
                (end, '"') => {
                    self.position += end + 1;
                    return Some(content);
                }
                (_, '\\') => content.push(match characters.next()?.1 {
                    'n' => '\n',
                    't' => '\t',
                    'r' => '\r',
                    other => other,
                }),
                (_, other) => content.push(other),
            }
        }
    }
}

fn parse_atom(token: &Span) -> Result<FormKind> {
    let text = token.text();
    if text.starts_with(':') {
        return Ok(FormKind::Keyword);
    }
    if !text.strip_prefix(['+', '-']).unwrap_or(text).starts_with(|first: char| first.is_ascii_digit()) {
        return Ok(FormKind::Symbol);
    }
    let number = if text.contains(['.', 'e', 'E']) { text.parse().ok().map(Time::from_f64) } else { Time::parse(text) };
    number.map(FormKind::Number).ok_or_else(|| token.error("this is not a number"))
}
