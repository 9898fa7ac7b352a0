//! Sorts and operators of one flattened module.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::hook::Hook;
use super::literal::{Literal, classify_qid};
use super::syntax::Term;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SortId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KindId(pub u32);

/// Numbered in the order in which Maude creates symbols, as that decides the order of terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SymbolId(pub u32);

#[derive(Clone, Debug)]
pub struct Sort {
    pub name: String,
    pub kind: KindId,
    /// Its index in `Kind::sorts`.
    pub rank: u32,
    /// The sorts at or below this one, by `SortId`.
    pub below: FixedBitSet,
}

/// A connected component of the subsort order.
#[derive(Clone, Debug)]
pub struct Kind {
    /// The error sort first, and every sort before its subsorts.
    pub sorts: Vec<SortId>,
}

#[derive(Clone, Debug)]
pub struct Declaration {
    pub arguments: SmallVec<SortId, 4>,
    pub result: SortId,
    pub constructor: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Axioms {
    pub associative: bool,
    pub commutative: bool,
    pub idempotent: bool,
    pub iterated: bool,
    pub identity: Option<Identity>,
}

#[derive(Clone, Debug)]
pub struct Identity {
    pub term: Term,
    /// `f(e, X) = X`.
    pub left: bool,
    /// `f(X, e) = X`.
    pub right: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Plain,
    Configuration,
    Object,
    Message,
}

/// All the overloadings of a name on the same kinds. A polymorphic operator has a symbol for each kind.
#[derive(Clone, Debug)]
pub struct Symbol {
    pub name: Arc<str>,
    pub arguments: SmallVec<KindId, 4>,
    pub result: KindId,
    /// Those of a commutative operator hold for both orders of its arguments.
    pub declarations: SmallVec<Declaration, 1>,
    pub axioms: Axioms,
    /// As written in `strat`; empty for the default.
    pub strategy: Vec<u32>,
    /// One flag for each argument, or empty if none is frozen.
    pub frozen: SmallVec<bool, 16>,
    pub memo: bool,
    pub role: Role,
    pub hook: Option<Hook>,
}

#[derive(Clone, Debug, Default)]
pub struct Signature {
    pub sorts: Vec<Sort>,
    pub kinds: Vec<Kind>,
    pub symbols: Vec<Symbol>,
    /// The first symbol that has each hook.
    pub builtin_symbols: FxHashMap<Hook, SymbolId>,
    /// The names that the user's modules declare as variables, in source order.
    pub variable_names: Vec<Arc<str>>,
}

impl Signature {
    pub fn sort(&self, id: SortId) -> &Sort {
        &self.sorts[id.0 as usize]
    }

    pub fn kind(&self, id: KindId) -> &Kind {
        &self.kinds[id.0 as usize]
    }

    pub fn symbol(&self, id: SymbolId) -> &Symbol {
        &self.symbols[id.0 as usize]
    }

    pub fn symbol_ids(&self) -> impl Iterator<Item = SymbolId> + use<> {
        (0..self.symbols.len() as u32).map(SymbolId)
    }

    pub fn find_builtin_symbol(&self, hook: Hook) -> Option<SymbolId> {
        self.builtin_symbols.get(&hook).copied()
    }

    pub fn error_sort(&self, kind: KindId) -> SortId {
        self.kind(kind).sorts[0]
    }

    pub fn is_subsort(&self, lower: SortId, upper: SortId) -> bool {
        self.sort(upper).below.contains(lower.0 as usize)
    }

    /// The least sort that the declarations give. More than two arguments of an associative operator are folded.
    pub fn compute_least_sort(&self, id: SymbolId, arguments: &[SortId]) -> SortId {
        let symbol = self.symbol(id);
        if let [first, rest @ ..] = arguments
            && arguments.len() > symbol.arguments.len()
        {
            return rest.iter().fold(*first, |sort, next| self.compute_least_sort(id, &[sort, *next]));
        }
        let admits = |declared: &[SortId]| {
            arguments.iter().zip(declared).all(|(sort, bound)| sort == bound || self.is_subsort(*sort, *bound))
                || symbol.axioms.commutative
                    && arguments.iter().rev().zip(declared).all(|(sort, bound)| self.is_subsort(*sort, *bound))
        };
        if let [only] = &symbol.declarations[..] {
            return if admits(&only.arguments) { only.result } else { self.error_sort(symbol.result) };
        }
        let results = symbol.declarations.iter().filter(|declaration| admits(&declaration.arguments));
        results.fold(self.error_sort(symbol.result), |least, declaration| {
            if self.is_subsort(declaration.result, least) { declaration.result } else { least }
        })
    }

    /// `None` if the module has no such literal.
    pub fn compute_literal_sort(&self, literal: &Literal) -> Option<SortId> {
        let apply =
            |hook, arguments: &[SortId]| Some(self.compute_least_sort(self.find_builtin_symbol(hook)?, arguments));
        let integer = |value: &dashu_int::IBig| {
            let zero = apply(Hook::Zero, &[])?;
            match value.cmp(&dashu_int::IBig::ZERO) {
                std::cmp::Ordering::Equal => Some(zero),
                std::cmp::Ordering::Greater => apply(Hook::Successor, &[zero]),
                std::cmp::Ordering::Less => apply(Hook::Negate, &[apply(Hook::Successor, &[zero])?]),
            }
        };
        // A family declared at two sorts keeps the smaller for finite floats, or for strings of one character.
        let member = |hook, special: bool| {
            let sorts =
                self.symbol(self.find_builtin_symbol(hook)?).declarations.iter().map(|declaration| declaration.result);
            let rank = |sort: &SortId| self.sort(*sort).rank;
            if special { sorts.max_by_key(rank) } else { sorts.min_by_key(rank) }
        };
        match literal {
            Literal::Integer(value) => integer(value),
            Literal::Ratio(value) => {
                apply(Hook::Fraction, &[integer(value.numerator())?, integer(&dashu_int::IBig::ONE)?])
            }
            Literal::Float(value) => member(Hook::Floats, value.is_finite()),
            Literal::String(value) => member(Hook::Strings, value.len() == 1),
            Literal::Qid(name) => {
                let declarations = &self.symbol(self.find_builtin_symbol(Hook::Qids)?).declarations;
                let classified = (declarations.len() > 1).then(|| classify_qid(name)).flatten();
                let mut sorts = declarations.iter().map(|declaration| declaration.result);
                sorts.find(|sort| Some(self.sort(*sort).name.as_str()) == classified).or(member(Hook::Qids, false))
            }
        }
    }
}
