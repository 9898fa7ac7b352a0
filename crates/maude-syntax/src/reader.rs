//! Splits a file into units (modules, theories and views) and commands.

use tickwright_core::diagnostic::{Error, Result, Span};

use super::token::{Lexer, Token, Tokens};

/// Each keyword that opens a unit, with the one that closes it.
const UNIT_DELIMITERS: &[(&str, &str)] = &[
    ("fmod", "endfm"),
    ("mod", "endm"),
    ("omod", "endom"),
    ("tmod", "endtm"),
    ("tomod", "endtom"),
    ("smod", "endsm"),
    ("obj", "endo"),
    ("obj", "jbo"),
    ("fth", "endfth"),
    ("th", "endth"),
    ("oth", "endoth"),
    ("tth", "endtth"),
    ("toth", "endtoth"),
    ("sth", "endsth"),
    ("view", "endv"),
];

pub(crate) fn find_closing_keyword(opening: &str) -> Option<&'static str> {
    UNIT_DELIMITERS.iter().find(|(keyword, _)| *keyword == opening).map(|(_, closing)| *closing)
}

fn is_closing_keyword(word: &str) -> bool {
    UNIT_DELIMITERS.iter().any(|(_, closing)| *closing == word)
}

/// A module, theory or view, not yet parsed.
#[derive(Clone, Debug)]
pub struct ModuleSource {
    pub(super) tokens: Tokens,
    /// Written for Full Maude.
    pub(super) parenthesised: bool,
}

impl ModuleSource {
    pub fn name(&self) -> &str {
        self.tokens.text(1)
    }

    /// `fmod`, `tomod`, `view` and so on.
    pub fn keyword(&self) -> &str {
        self.tokens.text(0)
    }

    pub fn span(&self) -> Span {
        self.tokens.span()
    }

    pub fn is_parenthesised(&self) -> bool {
        self.parenthesised
    }
}

#[derive(Clone, Debug)]
pub enum Item {
    Unit(ModuleSource),
    /// From its keyword on, without the final period and Full Maude's parentheses. `quit`, `q`, `pwd`, `cd`, `ls`,
    /// `pushd` and `popd` need no period: they end with their line.
    Command {
        tokens: Tokens,
        parenthesised: bool,
    },
    /// `load` and `in`, or with `once`, `sload`. The path has no quotes.
    Load {
        path: Span,
        once: bool,
    },
    /// Input that Maude accepts, but that is likely a mistake.
    Warning(Error),
}

/// Yields the items of a text up to its end or to `eof`. After an error it resumes at the next item.
pub struct Reader {
    lexer: Lexer,
    /// The first lexical error in the item being read.
    lexer_error: Option<Error>,
}

impl Reader {
    pub fn new(text: &Span) -> Reader {
        Reader { lexer: Lexer::new(text), lexer_error: None }
    }

    /// Whether the text stops inside a unit, command or comment, so that a prompt should ask for more.
    pub fn is_unfinished(text: &str) -> bool {
        // This is called after each line, so a long module is not tokenized until it may have ended.
        let first = text.trim_start().trim_start_matches('(').split_whitespace().next();
        if first.and_then(find_closing_keyword).is_some_and(|closing| first != Some("obj") && !text.contains(closing)) {
            return true;
        }
        let mut reader = Reader::new(&Span::from_string("", text));
        reader.by_ref().for_each(drop);
        reader.lexer.unfinished
    }

    #[inline(always)]
    fn next_token(&mut self) -> Option<Token> {
        self.lexer.try_read_plain_token().or_else(|| self.read_any_token())
    }

    #[inline(never)]
    fn read_any_token(&mut self) -> Option<Token> {
        loop {
            match self.lexer.next()? {
                Ok(token) => return Some(token),
                Err(error) => _ = self.lexer_error.get_or_insert(error),
            }
        }
    }

    fn consume_if(&mut self, text: &str) -> bool {
        let mut lookahead = self.lexer.clone();
        let found = matches!(lookahead.next(), Some(Ok(token)) if lookahead.get_token_text(token) == text);
        if found {
            self.lexer = lookahead;
        }
        found
    }

    fn read_item(&mut self, first: Token) -> Result<Item> {
        match self.lexer.get_token_text(first) {
            "load" | "in" => self.read_load(first, false),
            "sload" => self.read_load(first, true),
            "quit" | "q" | "pwd" | "cd" | "ls" | "pushd" | "popd" => {
                let line = self.lexer.text.slice(first.range().start..self.lexer.find_line_end());
                self.lexer.offset = self.lexer.find_line_end();
                let tokens = Tokens::new(&line)?;
                let period = tokens.strip_suffix(&["."]).filter(|_| tokens.text(0) != "cd");
                Ok(Item::Command { tokens: period.unwrap_or(tokens), parenthesised: false })
            }
            "(" => self.read_parenthesised(first),
            ")" => Err(self.lexer.get_token_span(first).error("this `)` has no matching `(`")),
            word if find_closing_keyword(word).is_some() => self.read_unit(first, false),
            _ => self.read_command(first),
        }
    }

    fn read_load(&mut self, keyword: Token, once: bool) -> Result<Item> {
        let line = self.lexer.text.slice(self.lexer.offset..self.lexer.find_line_end()).trimmed();
        self.lexer.offset = self.lexer.find_line_end();
        let text = line.text();
        let path = if let Some(quoted) = text.strip_prefix('"') {
            line.slice(1..1 + quoted.find('"').unwrap_or(quoted.len()))
        } else {
            let end = text.match_indices([' ', '\t']).map(|(at, _)| at).find(|&at| !text[..at].ends_with('\\'));
            let path = line.slice(0..end.unwrap_or(text.len()));
            path.with_unescaped_text(&path.text().replace("\\ ", " "))
        };
        if path.text().is_empty() {
            return Err(self.lexer.get_token_span(keyword).error("expected the name of a file on this line"));
        }
        Ok(Item::Load { path, once })
    }

    /// Reads a unit whose last statement ends with a period. Its terms may contain metarepresented modules, whose
    /// keywords are in parentheses or inside a statement. Returns `None` if there is no such end.
    fn scan_unit(&mut self, keyword: Token) -> Option<Vec<Token>> {
        let (mut tokens, text) = (vec![keyword], self.lexer.text.clone());
        let (text, mut depth, mut starts_statement, mut follows_closing) = (text.text(), 0usize, false, false);
        loop {
            let token = self.next_token()?;
            let word = &text.as_bytes()[token.range()];
            tokens.push(token);
            let is_closing =
                matches!(word, [b'e', b'n', b'd', ..] | b"jbo") && is_closing_keyword(&text[token.range()]);
            if starts_statement && is_closing {
                return Some(tokens);
            }
            if (starts_statement || follows_closing)
                && find_closing_keyword(&text[token.range()]).is_some()
                && self.lexer.starts_line(token)
            {
                return None;
            }
            depth = (depth + usize::from(word == b"(")).saturating_sub(usize::from(word == b")"));
            starts_statement = depth == 0 && matches!(word, [.., b'.'] | b"is");
            follows_closing = is_closing;
        }
    }

    fn read_unit(&mut self, keyword: Token, parenthesised: bool) -> Result<Item> {
        let start = (self.lexer.clone(), self.lexer_error.clone());
        if let Some(tokens) = self.scan_unit(keyword) {
            return Ok(Item::Unit(ModuleSource {
                tokens: Tokens::from_tokens(&self.lexer.text, tokens),
                parenthesised,
            }));
        }
        // The unit has a syntax error, so it ends with the first closing keyword.
        (self.lexer, self.lexer_error) = start;
        let mut tokens = vec![keyword];
        let mut after_period = false;
        loop {
            let Some(token) = self.next_token() else {
                self.lexer.unfinished = true;
                break;
            };
            let word = self.lexer.get_token_text(token);
            if is_closing_keyword(word) {
                tokens.push(token);
                return Ok(Item::Unit(ModuleSource {
                    tokens: Tokens::from_tokens(&self.lexer.text, tokens),
                    parenthesised,
                }));
            }
            if after_period && find_closing_keyword(word).is_some() && self.lexer.starts_line(token) {
                self.lexer.offset = token.range().start;
                break;
            }
            tokens.push(token);
            after_period = word.ends_with('.');
        }
        let closing = find_closing_keyword(self.lexer.get_token_text(keyword)).unwrap_or_default();
        let header = Tokens::from_tokens(&self.lexer.text, tokens).slice(..2).span();
        Err(header.error(format!("`{}` is not terminated", header.text())).help(format!("close it with `{closing}`")))
    }

    fn read_parenthesised(&mut self, opening: Token) -> Result<Item> {
        let unclosed = self.lexer.get_token_span(opening).error("this `(` is never closed").help("add a `)`");
        let mut tokens = Vec::new();
        let mut depth = 1;
        while let Some(token) = self.next_token() {
            match self.lexer.get_token_text(token) {
                word if tokens.is_empty() && find_closing_keyword(word).is_some() => {
                    let unit = self.read_unit(token, true)?;
                    self.consume_if(".");
                    if self.consume_if(")") {
                        return Ok(unit);
                    }
                    self.lexer.unfinished |= self.lexer.clone().next().is_none();
                    return Err(unclosed);
                }
                "(" => depth += 1,
                ")" => depth -= 1,
                _ => {}
            }
            if depth == 0 {
                let tokens = Tokens::from_tokens(&self.lexer.text, tokens);
                let tokens = tokens.strip_period().unwrap_or(tokens);
                if tokens.is_empty() {
                    return Err(self
                        .lexer
                        .get_token_span(opening)
                        .error("expected a module or a command in these parentheses"));
                }
                return Ok(Item::Command { tokens, parenthesised: true });
            }
            tokens.push(token);
        }
        self.lexer.unfinished = true;
        Err(unclosed)
    }

    /// A period may be part of a term, so it ends a command that has one only at the end of a line.
    fn read_command(&mut self, keyword: Token) -> Result<Item> {
        let may_hold_period =
            !matches!(self.lexer.get_token_text(keyword), "select" | "set" | "trace" | "show" | "cont" | "continue");
        let mut tokens = Vec::new();
        let mut depth = 0usize;
        let mut first_period = None;
        let mut next = Some(keyword);
        while let Some(token) = next {
            let word = self.lexer.get_token_text(token);
            let ends = word.ends_with('.') && (self.lexer.is_at_line_end() || !may_hold_period);
            depth = (depth + usize::from(word == "(")).saturating_sub(usize::from(word == ")"));
            tokens.push(token);
            if ends && depth == 0 {
                let tokens = Tokens::from_tokens(&self.lexer.text, tokens);
                return Ok(Item::Command { tokens: tokens.strip_period().unwrap_or(tokens), parenthesised: false });
            }
            if ends {
                first_period.get_or_insert((tokens.len(), token.range().end));
            }
            next = self.next_token();
        }
        let tokens = Tokens::from_tokens(&self.lexer.text, tokens);
        if let Some((length, end)) = first_period
            && let Some(error) = tokens.slice(..length).find_unbalanced_parenthesis()
        {
            self.lexer.offset = end;
            return Err(error);
        }
        self.lexer.unfinished = true;
        let error = tokens.span_at(0).error(format!("the command `{}` is not terminated", tokens.text(0)));
        Err(error.help("end it with a space and a period, as the last thing on its line"))
    }
}

impl Iterator for Reader {
    type Item = Result<Item>;

    fn next(&mut self) -> Option<Result<Item>> {
        loop {
            let first = match self.lexer.next()? {
                Ok(token) => token,
                // A comment that is open at the end of the text hides everything after it.
                Err(error) if self.lexer.unfinished => return Some(Ok(Item::Warning(error))),
                Err(error) => return Some(Err(error)),
            };
            match self.lexer.get_token_text(first) {
                "eof" => self.lexer.offset = self.lexer.text.text().len(),
                // Many files have a period after `endm`.
                "." => {}
                _ => {
                    let item = self.read_item(first);
                    return Some(self.lexer_error.take().map_or(item, Err));
                }
            }
        }
    }
}
