//! Caches what each distinct token can be, so that it is classified once and its terms are shared.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tickwright_term::syntax::Term;

use super::atoms::{Scanner, split_inline_variable};
use super::grammar::{Grammar, TerminalId, UNKNOWN};
use crate::lexeme;

pub(crate) struct TokenClass {
    pub terminal: TerminalId,
    pub may_start_atom: bool,
    /// It has the form `f^n`.
    pub is_iteration: bool,
    /// It has the form `X:Sort`, where the sort may continue in the next tokens.
    pub is_inline_variable: bool,
    /// The variables and the literal that it is by itself, once they have been scanned.
    pub atoms: Option<SmallVec<Term, 1>>,
}

#[derive(Default)]
pub(crate) struct Lexicon {
    indices: FxHashMap<Box<str>, u32>,
    /// The same for the tokens of one byte, which is ASCII. Most tokens are such.
    indices_by_byte: Vec<Option<u32>>,
    pub classes: Vec<TokenClass>,
}

impl Lexicon {
    /// Returns the index of the class of `text`.
    #[inline]
    pub(crate) fn classify_token(&mut self, grammar: &Grammar, scanner: &Scanner, text: &str) -> u32 {
        let index = match text.as_bytes() {
            [byte] => self.indices_by_byte.get(usize::from(*byte)).copied().flatten(),
            _ => self.indices.get(text).copied(),
        };
        index.unwrap_or_else(|| self.add_class(grammar, scanner, text))
    }

    fn add_class(&mut self, grammar: &Grammar, scanner: &Scanner, text: &str) -> u32 {
        if let [byte] = text.as_bytes() {
            self.indices_by_byte.resize(1 << 7, None);
            self.indices_by_byte[usize::from(*byte)] = Some(self.classes.len() as u32);
        } else {
            self.indices.insert(text.into(), self.classes.len() as u32);
        }
        self.classes.push(TokenClass {
            terminal: grammar.terminal_ids.get(text).copied().unwrap_or(UNKNOWN),
            may_start_atom: scanner.may_start_atom(text),
            is_iteration: lexeme::parse_iteration(text).is_some(),
            is_inline_variable: split_inline_variable(text).is_some(),
            atoms: None,
        });
        self.classes.len() as u32 - 1
    }
}
