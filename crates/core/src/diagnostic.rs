//! Source text, spans, and errors that reference them.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use bytesize::ByteSize;

const MAX_FILE_BYTES: u64 = 2 << 30;

pub type Result<T> = std::result::Result<T, Error>;

pub fn strip_ansi_escapes(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

/// Source text and the name that diagnostics display for it.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
    /// The span of the text before unescaping.
    origin: Option<Span>,
}

impl Source {
    fn first_line(&self) -> usize {
        self.origin.as_ref().map_or(1, Span::line)
    }
}

/// A byte range of a `Source`. It holds a reference to the source, so any parser can report locations in the user's
/// file.
#[derive(Clone)]
pub struct Span {
    source: Arc<Source>,
    range: Range<usize>,
}

impl Span {
    /// Reads the file at `path` and returns a span of its entire contents.
    pub fn read(path: &Path) -> Result<Span> {
        Span::read_with(path, strip_ansi_escapes)
    }

    /// Like `read`, but removes ANSI escape sequences with `strip_escapes`.
    pub fn read_with(path: &Path, strip_escapes: fn(&str) -> String) -> Result<Span> {
        let unreadable = |cause| Error::input(format!("cannot read {}: {cause}", path.display()));
        let file = File::open(path).map_err(unreadable)?;
        let size = file.metadata().map_err(unreadable)?.len();
        let mut bytes = Vec::with_capacity(if size > MAX_FILE_BYTES { 0 } else { size as usize + 1 });
        if size > MAX_FILE_BYTES
            || file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > MAX_FILE_BYTES
        {
            return Err(Error::input(format!("{} is larger than {}", path.display(), ByteSize(MAX_FILE_BYTES))));
        }
        Ok(Span::from_file_contents(path, encoding_rs::UTF_8.decode(&bytes).0, strip_escapes))
    }

    /// Returns a span of `text` with line endings normalized to LF and ANSI escape sequences removed.
    pub fn from_file_contents(path: &Path, mut text: Cow<str>, strip_escapes: fn(&str) -> String) -> Span {
        if text.contains('\r') {
            // A file that was converted twice has two carriage returns.
            text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n").into();
        }
        if text.contains("\x1b[") {
            text = strip_escapes(&text).into();
        }
        Span::from_string(path.display().to_string(), text)
    }

    /// Text that comes from no file, such as a command-line argument.
    pub fn from_string(name: impl Into<String>, text: impl Into<String>) -> Span {
        let source = Source { name: name.into(), text: text.into(), origin: None };
        Span { range: 0..source.text.len(), source: Arc::new(source) }
    }

    /// Returns a span of `text`, the unquoted and unescaped form of `self`. Errors in it report the original file and
    /// line.
    pub fn with_unescaped_text(&self, text: &str) -> Span {
        if let Some(start) = self.text().find(text) {
            return self.slice(start..start + text.len());
        }
        let source = Source { name: self.source.name.clone(), text: text.to_owned(), origin: Some(self.clone()) };
        Span { range: 0..text.len(), source: Arc::new(source) }
    }

    pub fn text(&self) -> &str {
        &self.source.text[self.range.clone()]
    }

    pub fn source(&self) -> &Arc<Source> {
        &self.source
    }

    /// The byte offsets in the source.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// A part of this span, by byte offsets into its own text.
    pub fn slice(&self, part: Range<usize>) -> Span {
        Span { source: self.source.clone(), range: self.range.start + part.start..self.range.start + part.end }
    }

    pub fn trimmed(&self) -> Span {
        let start = self.text().len() - self.text().trim_start().len();
        self.slice(start..start + self.text().trim().len())
    }

    /// Returns the span from the start of `self` to the end of `last`, or `self` if `last` has a different source.
    pub fn join(&self, last: &Span) -> Span {
        let end = if Arc::ptr_eq(&self.source, &last.source) { last.range.end } else { 0 };
        Span { source: self.source.clone(), range: self.range.start..end.max(self.range.end) }
    }

    /// The line on which the span starts, counted from 1.
    pub fn line(&self) -> usize {
        self.source.first_line() + self.source.text[..self.range.start].bytes().filter(|byte| *byte == b'\n').count()
    }

    /// Describes a no-break or zero-width space in or adjacent to the span.
    fn find_invisible_character(&self) -> Option<String> {
        let (text, Range { start, end }) = (&self.source.text, self.range());
        let adjacent = text[..start].chars().next_back().into_iter().chain(text[end..].chars().next());
        let name = |character| match character {
            '\u{a0}' | '\u{202f}' => Some((character, "a no-break space")),
            '\u{200b}' | '\u{feff}' => Some((character, "a zero-width space")),
            _ => None,
        };
        let (character, name) = self.text().chars().take(200).chain(adjacent).find_map(name)?;
        Some(format!("there is {name} here, U+{:04X}", u32::from(character)))
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::input(message).with_span(self)
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{} {:?}", self.source.name, self.line(), self.text())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The user's files or arguments are invalid.
    Input,
    /// A resource limit was reached, so the result is undecided.
    Limit,
    Interrupted,
}

/// Why a job stopped. Boxed, so that results stay small on hot paths.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    span: Option<Span>,
    help: Vec<String>,
    related: Vec<Error>,
}

impl Error {
    fn new(kind: ErrorKind, message: String) -> Error {
        Error(Box::new(Details { kind, message, span: None, help: Vec::new(), related: Vec::new() }))
    }

    pub fn input(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Input, message.into())
    }

    pub fn limit(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Limit, message.into())
    }

    pub fn interrupted() -> Error {
        Error::new(ErrorKind::Interrupted, "interrupted".into())
    }

    /// Attaches `span`, unless the error already has a span.
    pub fn with_span(mut self, span: &Span) -> Error {
        self.0.span.get_or_insert_with(|| span.clone());
        self
    }

    pub fn help(mut self, text: impl Into<String>) -> Error {
        self.0.help.push(text.into());
        self
    }

    /// Suggests the element of `candidates` with the smallest edit distance to `misspelled`, if that is at most a third
    /// of its length.
    pub fn suggest<S: AsRef<str>>(self, misspelled: &str, candidates: impl IntoIterator<Item = S>) -> Error {
        let misspelled = misspelled.to_lowercase();
        let distance = |name: &S| strsim::damerau_levenshtein(&misspelled, &name.as_ref().to_lowercase());
        match candidates
            .into_iter()
            .min_by_key(distance)
            .filter(|name| distance(name) <= misspelled.chars().count().div_ceil(3))
        {
            Some(name) => self.help(format!("did you mean `{}`?", name.as_ref())),
            None => self,
        }
    }

    /// Adds an error found in the same pass, to be shown after this one.
    pub fn and(mut self, other: Error) -> Error {
        self.0.related.push(other);
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn span(&self) -> Option<&Span> {
        self.0.span.as_ref()
    }

    pub fn exit_status(&self) -> u8 {
        match self.kind() {
            ErrorKind::Input => 2,
            ErrorKind::Limit | ErrorKind::Interrupted => 3,
        }
    }

    /// Renders the message with its source snippet and help lines.
    pub fn render(&self, colored: bool) -> String {
        self.render_as(Level::ERROR, colored)
    }

    /// Like `render`, at warning level.
    pub fn render_warning(&self, colored: bool) -> String {
        self.render_as(Level::WARNING, colored)
    }

    fn render_as(&self, level: Level, colored: bool) -> String {
        let Details { message, span, help, related, .. } = &*self.0;
        let snippet = span.iter().map(|span| {
            // Pass only the affected lines: rendering is linear in the snippet length, and runs once per error.
            let (text, Range { start, end }) = (&span.source.text, span.range());
            let first = text[..start].rfind('\n').map_or(0, |offset| offset + 1);
            let last = text[end..].find('\n').map_or(text.len(), |offset| end + offset + 1);
            Snippet::source(&text[first..last])
                .path(&span.source.name)
                .line_start(span.line())
                .annotation(AnnotationKind::Primary.span(start - first..end - first))
        });
        let invisible = span.as_ref().and_then(Span::find_invisible_character);
        let group = annotate_snippets::Group::with_title(level.clone().primary_title(message))
            .elements(snippet)
            .elements(help.iter().chain(&invisible).map(|text| Level::HELP.message(text)));
        let renderer = if colored { Renderer::styled() } else { Renderer::plain() };
        related
            .iter()
            .fold(renderer.render(&[group]), |text, other| text + "\n" + &other.render_as(level.clone(), colored))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl std::error::Error for Error {}
