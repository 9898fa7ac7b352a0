//! Maude's tokens. Only white space and `( ) [ ] { } ,` separate them.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use tickwright_core::diagnostic::{Error, Result, Span, strip_ansi_escapes};

/// Byte offsets into the text that was read, which is at most 2 GiB.
#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    start: u32,
    end: u32,
}

impl Token {
    pub(super) fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// `text` is the span that was read.
    #[inline]
    pub(super) fn get_text(self, text: &Span) -> &str {
        let base = text.range().start;
        &text.source().text[base + self.start as usize..base + self.end as usize]
    }
}

pub(super) const fn is_punctuation(byte: u8) -> bool {
    matches!(byte, b'(' | b')' | b'[' | b']' | b'{' | b'}' | b',')
}

/// Text copied from a page or a paper often has no-break spaces.
fn is_blank(character: char) -> bool {
    character.is_ascii_control() || character.is_whitespace()
}

/// By byte, whether it continues a token whatever follows it.
const IS_WORD_BYTE: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], b'!');
    while byte < 0x7f {
        table[byte as usize] = !is_punctuation(byte) && byte != b'`' && byte != b'"';
        byte += 1;
    }
    table
};

fn is_space_in_line(character: char) -> bool {
    character.is_whitespace() && !matches!(character, '\n' | '\r' | '\x0c')
}

/// The offset just past the string whose opening quote is at `start`.
pub(super) fn find_string_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut offset = start + 1;
    loop {
        offset += match bytes.get(offset)? {
            b'"' => return Some(offset + 1),
            b'\n' => return None,
            b'\\' if bytes[offset + 1..].starts_with(b"\r\n") => 3,
            b'\\' => 2,
            _ => 1,
        };
    }
}

/// Reads an entire Maude file. ANSI color escapes are removed, except inside string literals.
pub fn read_file(path: &Path) -> Result<Span> {
    Span::read_with(path, |mut text| {
        let mut stripped = String::new();
        while let Some(start) = text.find('"') {
            let end = find_string_end(text.as_bytes(), start).unwrap_or(start + 1);
            stripped.extend([&strip_ansi_escapes(&text[..start]), &text[start..end]]);
            text = &text[end..];
        }
        stripped + &strip_ansi_escapes(text)
    })
}

#[derive(Clone)]
pub(super) struct Lexer {
    pub text: Span,
    pub offset: usize,
    /// The text ended inside a comment.
    pub unfinished: bool,
}

impl Lexer {
    pub(crate) fn new(text: &Span) -> Lexer {
        Lexer { text: text.clone(), offset: 0, unfinished: false }
    }

    pub(crate) fn get_token_text(&self, token: Token) -> &str {
        token.get_text(&self.text)
    }

    pub(crate) fn get_token_span(&self, token: Token) -> Span {
        self.text.slice(token.range())
    }

    pub(crate) fn find_line_end(&self) -> usize {
        let text = self.text.text();
        let line = text[self.offset..].split('\n').next().unwrap_or_default();
        self.offset + line.find('\r').unwrap_or(line.len())
    }

    /// Whether only space or a comment is left on this line.
    pub(crate) fn is_at_line_end(&self) -> bool {
        let rest = self.text.text()[self.offset..].trim_start_matches(is_space_in_line);
        rest.is_empty() || rest.starts_with(['\n', '\r', '\x0c']) || starts_comment(rest.as_bytes())
    }

    pub(crate) fn starts_line(&self, token: Token) -> bool {
        let before = self.text.text()[..token.range().start].trim_end_matches(is_space_in_line);
        before.is_empty() || before.ends_with(['\n', '\r'])
    }

    /// A comment runs to the end of its line, or if it opens with a parenthesis, to the one that matches it.
    fn skip_comment(&mut self) -> Result<()> {
        let bytes = self.text.text().as_bytes();
        let opening = (self.offset + 3..bytes.len()).find(|&offset| !matches!(bytes[offset], b' ' | b'\t'));
        let Some(opening) = opening.filter(|&offset| bytes[offset] == b'(') else {
            self.offset = self.find_line_end();
            return Ok(());
        };
        let mut depth = 0;
        for offset in (opening..bytes.len()).filter(|&offset| bytes[offset - 1] != b'`') {
            depth += i64::from(bytes[offset] == b'(') - i64::from(bytes[offset] == b')');
            if depth == 0 {
                self.offset = offset + 1;
                return Ok(());
            }
        }
        let error = self.text.slice(self.offset..opening + 1).error("this comment is never closed");
        (self.offset, self.unfinished) = (bytes.len(), true);
        Err(error.help("a comment that starts with `(` runs to the matching `)`"))
    }

    /// A faster `next` for a token of printable ASCII with no quote or backquote. If it returns `None`, no token has been
    /// consumed.
    #[inline(always)]
    pub(crate) fn try_read_plain_token(&mut self) -> Option<Token> {
        let (bytes, mut start) = (get_bytes(&self.text), self.offset);
        while *bytes.get(start)? <= b' ' {
            start += 1;
        }
        let mut end = start;
        while IS_WORD_BYTE[usize::from(*bytes.get(end)?)] {
            end += 1;
        }
        let is_delimited = bytes[end] <= b' ' || is_punctuation(bytes[end]);
        if !is_delimited || starts_comment(&bytes[start..end]) {
            return None;
        }
        self.offset = end.max(start + 1);
        Some(Token { start: start as u32, end: self.offset as u32 })
    }

    #[inline]
    fn read_token(&mut self) -> Result<Token> {
        let bytes = get_bytes(&self.text);
        let (start, mut offset) = (self.offset, self.offset);
        while let Some(&byte) = bytes.get(offset) {
            match byte {
                _ if IS_WORD_BYTE[usize::from(byte)] => offset += 1,
                b'`' if bytes.get(offset + 1).copied().is_some_and(is_punctuation) => offset += 2,
                b'"' => match find_string_end(bytes, offset) {
                    Some(end) => offset = end,
                    None => {
                        self.offset = offset + 1;
                        let error = self.text.slice(offset..offset + 1).error("this string is not closed on its line");
                        return Err(error.help("end it with `\"`, and write a line break in it as `\\n`"));
                    }
                },
                0xc0.. if self.text.text()[offset..].starts_with(is_blank) => break,
                _ if byte <= b' ' || byte == 0x7f || is_punctuation(byte) => break,
                _ => offset += 1,
            }
        }
        self.offset = offset.max(start + 1);
        Ok(Token { start: start as u32, end: self.offset as u32 })
    }
}

/// The same as `text.text().as_bytes()`, with no checks of character boundaries.
#[inline]
fn get_bytes(text: &Span) -> &[u8] {
    &text.source().text.as_bytes()[text.range()]
}

fn starts_comment(bytes: &[u8]) -> bool {
    bytes.starts_with(b"***") || bytes.starts_with(b"---")
}

impl Iterator for Lexer {
    type Item = Result<Token>;

    #[inline]
    fn next(&mut self) -> Option<Result<Token>> {
        loop {
            let bytes = get_bytes(&self.text);
            self.offset += bytes[self.offset..].iter().position(|byte| *byte > b' ')?;
            if bytes[self.offset] >= 0x7f {
                self.offset += self.text.text()[self.offset..].find(|character| !is_blank(character))?;
            }
            if !starts_comment(&bytes[self.offset..]) {
                return Some(self.read_token());
            }
            if let Err(error) = self.skip_comment() {
                return Some(Err(error));
            }
        }
    }
}

/// A sequence of tokens, cheap to clone and to slice.
#[derive(Clone)]
pub struct Tokens {
    text: Span,
    all: Arc<Vec<Token>>,
    range: Range<usize>,
    ambiguity_sink: Option<Sender<Error>>,
}

impl Tokens {
    pub fn new(text: &Span) -> Result<Tokens> {
        Ok(Tokens::from_tokens(text, Lexer::new(text).collect::<Result<_>>()?))
    }

    pub(super) fn from_tokens(text: &Span, tokens: Vec<Token>) -> Tokens {
        Tokens { text: text.clone(), range: 0..tokens.len(), all: Arc::new(tokens), ambiguity_sink: None }
    }

    /// Makes an ambiguous term in these tokens, or in a slice of them, take its first parse and send a warning to `sink`.
    pub fn with_ambiguity_sink(self, sink: Sender<Error>) -> Tokens {
        Tokens { ambiguity_sink: Some(sink), ..self }
    }

    /// Sends `ambiguity` to the sink, or returns it if there is none.
    pub(super) fn report_ambiguity(&self, ambiguity: Error) -> Result<()> {
        match &self.ambiguity_sink {
            Some(sink) => sink.send(ambiguity).map_err(|unsent| unsent.0),
            None => Err(ambiguity),
        }
    }

    fn tokens(&self) -> &[Token] {
        &self.all[self.range.clone()]
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// The text of a token, or "" past the end.
    #[inline]
    pub fn text(&self, index: usize) -> &str {
        self.tokens().get(index).map_or("", |token| token.get_text(&self.text))
    }

    pub fn texts(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator {
        let text = self.text.text();
        self.tokens().iter().map(|token| &text[token.range()])
    }

    /// For each token, 1 if it is `(`, -1 if it is `)`, and otherwise 0.
    fn iter_depth_changes(&self) -> impl Iterator<Item = isize> {
        let bytes = self.text.text().as_bytes();
        // A parenthesis is always a token by itself.
        self.tokens().iter().map(|token| {
            bytes.get(token.range().start).map_or(0, |byte| isize::from(*byte == b'(') - isize::from(*byte == b')'))
        })
    }

    pub(super) fn last(&self) -> &str {
        self.texts().next_back().unwrap_or("")
    }

    /// The span from the first token to the last. An empty sequence has an empty span at its position.
    pub fn span(&self) -> Span {
        match self.tokens() {
            [] => self.span_at(0),
            tokens => self.text.slice(tokens[0].range().start..tokens[tokens.len() - 1].range().end),
        }
    }

    /// Returns the span of token `index`, or the end of the sequence if `index` is past it.
    pub fn span_at(&self, index: usize) -> Span {
        let end = self.all[..self.range.end].last().map_or(0, |token| token.range().end);
        self.text.slice(self.tokens().get(index).map_or(end..end, |token| token.range()))
    }

    /// Bounds past the end are taken as the end.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Tokens {
        let end = match range.end_bound() {
            Bound::Included(&last) => last + 1,
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        };
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before + 1,
            Bound::Unbounded => 0,
        };
        let end = end.min(self.len());
        Tokens { range: self.range.start + start.min(end)..self.range.start + end, ..self.clone() }
    }

    pub(super) fn matches_at(&self, index: usize, sequence: &[&str]) -> bool {
        sequence.iter().enumerate().all(|(offset, expected)| self.text(index + offset) == *expected)
    }

    pub fn strip_prefix(&self, sequence: &[&str]) -> Option<Tokens> {
        self.matches_at(0, sequence).then(|| self.slice(sequence.len()..))
    }

    pub fn strip_suffix(&self, sequence: &[&str]) -> Option<Tokens> {
        let start = self.len().checked_sub(sequence.len())?;
        self.matches_at(start, sequence).then(|| self.slice(..start))
    }

    /// Returns each index outside parentheses at which `sequence` starts, in ascending order.
    pub fn find_positions(&self, sequence: &[&str]) -> Vec<usize> {
        let (bytes, tokens) = (get_bytes(&self.text), self.tokens());
        let first_byte = sequence.first().and_then(|word| word.as_bytes().first());
        let may_match = |index: &usize| first_byte.is_none_or(|byte| bytes[tokens[*index].range().start] == *byte);
        self.iter_top_level().filter(may_match).filter(|&index| self.matches_at(index, sequence)).collect()
    }

    /// Returns a predicate on indices: whether the last byte of that token is a period.
    pub(super) fn make_period_test(&self) -> impl Fn(&usize) -> bool + Copy {
        let (bytes, tokens) = (get_bytes(&self.text), self.tokens());
        move |index| bytes[tokens[*index].range().end - 1] == b'.'
    }

    /// The outermost parentheses themselves count as outside.
    pub(super) fn iter_top_level(&self) -> impl Iterator<Item = usize> {
        let mut depth = 0usize;
        self.iter_depth_changes().enumerate().filter_map(move |(index, change)| {
            depth = depth.saturating_sub(usize::from(change < 0));
            let outside = depth == 0;
            depth += usize::from(change > 0);
            outside.then_some(index)
        })
    }

    /// The index of the `)` that closes the `(` at `opening`.
    pub(super) fn find_closing_parenthesis(&self, opening: usize) -> Option<usize> {
        self.slice(opening..).iter_top_level().nth(1).map(|length| opening + length)
    }

    /// Returns the error for an unmatched parenthesis, if there is one.
    pub(super) fn find_unbalanced_parenthesis(&self) -> Option<Error> {
        let final_depth = self.iter_depth_changes().try_fold(0usize, usize::checked_add_signed);
        if final_depth == Some(0) {
            return None;
        }
        let mut open = Vec::new();
        for (index, change) in self.iter_depth_changes().enumerate() {
            if change > 0 {
                open.push(index);
            } else if change < 0 && open.pop().is_none() {
                return Some(self.span_at(index).error("this `)` has no matching `(`").help("remove it, or add a `(`"));
            }
        }
        open.pop().map(|index| self.span_at(index).error("this `(` is never closed").help("add a `)`"))
    }

    /// Removes a final period, which may be attached to the previous token.
    pub(super) fn strip_period(&self) -> Option<Tokens> {
        self.strip_suffix(&["."]).or_else(|| {
            self.last().strip_suffix('.')?;
            let mut tokens = self.tokens().to_vec();
            tokens.last_mut()?.end -= 1;
            Some(Tokens { ambiguity_sink: self.ambiguity_sink.clone(), ..Tokens::from_tokens(&self.text, tokens) })
        })
    }
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.span().fmt(f)
    }
}
