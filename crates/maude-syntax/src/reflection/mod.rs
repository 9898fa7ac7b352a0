//! The metarepresentation: conversions between terms, strategies, modules and views, and the terms of META-LEVEL
//! that represent them. `up` converts to the representation, and `down` from it.
//!
//! A `down` function returns `None` for a term that represents nothing, which leaves the calling operator unreduced.

mod down_module;
mod strategies;
mod terms;
mod text;
mod up_module;

use std::cell::Cell;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tickwright_term::hook::Hook;
use tickwright_term::literal::Literal;
use tickwright_term::signature::{SortId, SymbolId};
use tickwright_term::syntax::{Head, Term};

pub use self::terms::Reflection;
pub use self::text::ParseOutcome;
use crate::module::Module;
use crate::name::{Name, unescape_name};
use crate::symbol_table::SymbolTable;

/// Builds metarepresentations, either as `Term`s or directly in an engine's heap.
pub trait TermBuilder: Copy {
    type Output: Clone;

    /// `term` is ground and likely to recur.
    fn import_term(self, term: &Term) -> Self::Output;
    fn apply_symbol(self, symbol: SymbolId, arguments: &[Self::Output]) -> Self::Output;
}

/// Builds `Term`s that carry no least sorts.
#[derive(Clone, Copy)]
struct TreeBuilder;

impl TermBuilder for TreeBuilder {
    type Output = Term;

    fn import_term(self, term: &Term) -> Term {
        term.clone()
    }

    fn apply_symbol(self, symbol: SymbolId, arguments: &[Term]) -> Term {
        Term::new(Head::Symbol(symbol), arguments.to_vec(), SortId(0))
    }
}

/// An associative constructor of META-LEVEL and its identity, by their names and one of their result sorts.
#[derive(Clone, Copy)]
pub struct ListSyntax {
    sort: &'static str,
    join: &'static str,
    empty: &'static str,
}

impl ListSyntax {
    pub const TERMS: ListSyntax = ListSyntax { sort: "GroundTermList", join: "_,_", empty: "empty" };
    pub const QIDS: ListSyntax = ListSyntax::new_list("TypeList");
    pub const QID_SET: ListSyntax = ListSyntax { sort: "EmptyQidSet", join: "_;_", empty: "none" };
    const NATURALS: ListSyntax = ListSyntax::new_list("NatList");
    const SUBSTITUTION: ListSyntax = ListSyntax { sort: "Substitution", join: "_;_", empty: "none" };
    const CONDITIONS: ListSyntax = ListSyntax { sort: "EqCondition", join: "_/\\_", empty: "nil" };
    const ATTRIBUTES: ListSyntax = ListSyntax::new_set("AttrSet");

    pub const fn new_list(sort: &'static str) -> ListSyntax {
        ListSyntax { sort, join: "__", empty: "nil" }
    }

    const fn new_set(sort: &'static str) -> ListSyntax {
        ListSyntax { sort, join: "__", empty: "none" }
    }

    const fn new_comma_separated(sort: &'static str, empty: &'static str) -> ListSyntax {
        ListSyntax { sort, join: "_,_", empty }
    }
}

/// The operators of the META-LEVEL that a module imports, by the names that they have before any renaming.
///
/// The terms that it builds carry no least sorts, as the engine computes those when it copies them.
pub struct MetaSignature {
    symbol_table: Arc<SymbolTable>,
    /// For each name, each result sort and its symbol.
    symbols: FxHashMap<Name, SmallVec<(Name, SymbolId), 1>>,
    /// By `SymbolId`; `None` for the module's other symbols.
    names: Vec<Option<Name>>,
    is_incomplete: Cell<bool>,
}

impl MetaSignature {
    pub fn new(module: &Module) -> MetaSignature {
        let symbol_table = module.symbol_table.clone();
        let mut symbols = FxHashMap::<Name, SmallVec<_, 1>>::default();
        let mut names = vec![None; symbol_table.signature.symbols.len()];
        for node in module.node.collect_transitive_imports() {
            let original = node.find_original().0;
            let operators = &original.declarations.operators;
            let is_meta_level = original.name.starts_with("META-")
                || &*original.name == "BOUND"
                || operators.iter().any(|operator| matches!(operator.properties.hook, Some(Hook::Meta(_))));
            for (original, copy) in operators.iter().zip(&node.declarations.operators).filter(|_| is_meta_level) {
                let sort = original.types[original.arity()].sorts().first();
                if let Some((sort, symbol)) = sort.zip(symbol_table.find_declared_symbol(copy)) {
                    let name = original.name();
                    let name = if name.contains('`') { unescape_name(name).into() } else { name.clone() };
                    names[symbol.0 as usize] = Some(name.clone());
                    symbols.entry(name).or_default().push((sort.clone(), symbol));
                }
            }
        }
        MetaSignature { symbol_table, symbols, names, is_incomplete: Cell::new(false) }
    }

    /// Returns true if a constructor was requested that the module lacks. The terms built since then are invalid.
    pub fn is_incomplete(&self) -> bool {
        self.is_incomplete.get()
    }

    fn find_symbol(&self, sort: &str, name: &str) -> Option<SymbolId> {
        let overloads = self.symbols.get(name)?;
        // A list constructor may be declared only on its non-empty sort.
        let has_sort = |result: &str| result == sort || result.strip_prefix("Ne") == Some(sort);
        overloads.iter().find(|(result, _)| has_sort(result)).map(|(_, symbol)| *symbol)
    }

    /// Applies the constructor `name` whose result is `sort`.
    pub fn apply_constructor(&self, sort: &str, name: &str, arguments: Vec<Term>) -> Term {
        self.apply_symbol(self.find_symbol(sort, name), arguments)
    }

    fn apply_symbol(&self, symbol: Option<SymbolId>, arguments: Vec<Term>) -> Term {
        self.is_incomplete.set(self.is_incomplete() || symbol.is_none());
        Term::new(Head::Symbol(symbol.unwrap_or(SymbolId(0))), arguments, SortId(0))
    }

    /// As `apply_constructor`, with any `builder`.
    pub fn build_application<B: TermBuilder>(
        &self,
        builder: B,
        (sort, name): (&str, &str),
        arguments: &[B::Output],
    ) -> B::Output {
        self.build_with_symbol(builder, self.find_symbol(sort, name), arguments)
    }

    fn build_with_symbol<B: TermBuilder>(
        &self,
        builder: B,
        symbol: Option<SymbolId>,
        arguments: &[B::Output],
    ) -> B::Output {
        self.is_incomplete.set(self.is_incomplete() || symbol.is_none());
        symbol.map_or_else(|| builder.import_term(&self.build_natural(0)), |it| builder.apply_symbol(it, arguments))
    }

    pub fn build_list(&self, syntax: ListSyntax, items: impl IntoIterator<Item = Term>) -> Term {
        let mut items = items.into_iter().collect_vec();
        match items.len() {
            0 => self.apply_constructor(syntax.sort, syntax.empty, items),
            1 => items.remove(0),
            _ => self.apply_constructor(syntax.sort, syntax.join, items),
        }
    }

    pub fn split_list<'a>(&self, syntax: ListSyntax, list: &'a Term) -> &'a [Term] {
        match self.split_application(list) {
            (name, items) if !name.is_empty() && (name == syntax.join || name == syntax.empty) => items,
            _ => std::slice::from_ref(list),
        }
    }

    /// Returns the name at the top of `term`, which is empty unless META-LEVEL declares it, and the arguments.
    pub fn split_application<'a>(&self, term: &'a Term) -> (&str, &'a [Term]) {
        (term.symbol().and_then(|symbol| self.names[symbol.0 as usize].as_deref()).unwrap_or(""), term.arguments())
    }

    fn build_literal(&self, literal: Literal) -> Term {
        Term::new(Head::Literal(literal), Vec::new(), SortId(0))
    }

    pub fn build_qid(&self, name: &str) -> Term {
        self.build_literal(Literal::Qid(name.into()))
    }

    pub fn build_string(&self, text: &str) -> Term {
        self.build_literal(Literal::String(text.as_bytes().into()))
    }

    pub fn build_natural(&self, value: usize) -> Term {
        self.build_literal(Literal::Integer(value.into()))
    }

    pub fn build_boolean(&self, value: bool) -> Term {
        let hook = if value { Hook::True } else { Hook::False };
        self.apply_symbol(self.symbol_table.signature.find_builtin_symbol(hook), Vec::new())
    }

    /// The quoted identifier of a sort or a kind that is printed as `name`.
    fn build_type_name(&self, name: &str) -> Term {
        self.build_qid(&escape_name(name))
    }

    pub fn read_qid<'a>(&self, term: &'a Term) -> Option<&'a Arc<str>> {
        if let Head::Literal(Literal::Qid(name)) = term.head() { Some(name) } else { None }
    }

    pub fn read_qids<'a>(&self, syntax: ListSyntax, list: &'a Term) -> Option<Vec<&'a Arc<str>>> {
        self.split_list(syntax, list).iter().map(|item| self.read_qid(item)).collect()
    }

    pub fn read_string(&self, term: &Term) -> Option<String> {
        let Head::Literal(Literal::String(bytes)) = term.head() else { return None };
        Some(String::from_utf8_lossy(bytes).into_owned())
    }

    /// Saturates at `u64::MAX`.
    pub fn read_natural(&self, term: &Term) -> Option<u64> {
        let Head::Literal(Literal::Integer(value)) = term.head() else { return None };
        (*value >= dashu_int::IBig::ZERO).then(|| u64::try_from(value).unwrap_or(u64::MAX))
    }

    /// The inner `None` is `unbounded`.
    pub fn read_bound(&self, term: &Term) -> Option<Option<u64>> {
        if self.split_application(term).0 == "unbounded" { Some(None) } else { self.read_natural(term).map(Some) }
    }

    pub fn read_boolean(&self, term: &Term) -> Option<bool> {
        match self.symbol_table.signature.symbol(term.symbol()?).hook? {
            Hook::True => Some(true),
            Hook::False => Some(false),
            _ => None,
        }
    }
}

/// Turns the name of a sort, or a punctuation token, into the text of one quoted identifier.
fn escape_name(name: &str) -> String {
    let mut escaped = String::with_capacity(name.len());
    for character in name.chars().filter(|character| !matches!(character, ' ' | '`')) {
        escaped.extend("()[]{},".contains(character).then_some('`'));
        escaped.push(character);
    }
    escaped
}
