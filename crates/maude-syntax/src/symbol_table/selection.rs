//! Selects the declarations that enter a symbol table.
//!
//! A module's own statements mention few of the operators that it imports, so they are parsed over a part of its
//! signature. Invariant: that part has whole kinds, all declarations of each of its symbols, and every production of the
//! full grammar that can occur in a parse of the module's text. The parses are therefore the same.

use std::hash::Hasher;

use fixedbitset::FixedBitSet;
use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHasher};
use smallvec::SmallVec;
use tickwright_term::hook::Hook;
use tickwright_term::signature::Role;

use super::kinds::{KindPartition, collect_sorts};
use crate::declaration::{MixfixSyntax, Operator};
use crate::import_graph::ModuleNode;
use crate::name::Name;
use crate::token::Tokens;

/// A declaration, by its node and its index there.
pub(super) type DeclarationId<'a> = (&'a ModuleNode, usize);

pub(super) fn get_operator<'a>((node, index): DeclarationId<'a>) -> &'a Operator {
    &node.declarations.operators[index]
}

pub(crate) fn hash_token(token: impl AsRef<[u8]>) -> u16 {
    let mut hasher = FxHasher::default();
    hasher.write(token.as_ref());
    hasher.finish() as u16
}

/// Splits a token at the characters that can join a sort or an operator to other text, as in `X:Nat` and `f^2`.
fn split_qualified_name(token: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_joint = |byte: &u8| matches!(byte, b':' | b'.' | b'^' | b'`' | b' ' | b'[' | b']' | b'{' | b'}' | b',');
    token.split(is_joint).filter(|part| !part.is_empty())
}

/// A Bloom filter with one hash function. A false positive only selects more declarations.
struct TokenFilter(FixedBitSet);

impl TokenFilter {
    fn from_tokens(tokens: &Tokens) -> TokenFilter {
        let mut filter = TokenFilter(FixedBitSet::with_capacity(1 << u16::BITS));
        // The name of a class constant may have these without backquotes.
        for token in tokens.texts().chain(["{", ",", "}"]).map(str::as_bytes) {
            filter.insert(token);
            if token.len() > 1 && token.iter().any(|byte| matches!(byte, b':' | b'.' | b'^' | b'`')) {
                // The final period of a sentence may be attached to its last token.
                split_qualified_name(token).chain(token.strip_suffix(b".")).for_each(|part| filter.insert(part));
            }
        }
        filter
    }

    fn insert(&mut self, token: &[u8]) {
        self.0.insert(hash_token(token).into());
    }

    fn contains(&self, token: &[u8]) -> bool {
        self.0.contains(hash_token(token).into())
    }

    /// Whether the tokens of the prefix form or of the mixfix form are present.
    fn admits_syntax(&self, syntax: &MixfixSyntax) -> bool {
        let is_present = |hash: &u16| self.0.contains((*hash).into());
        is_present(&syntax.name_hash) || !syntax.items.is_empty() && syntax.token_hashes.iter().all(is_present)
    }
}

fn iter_declarations<'a>(modules: &[&'a ModuleNode]) -> impl Iterator<Item = DeclarationId<'a>> {
    modules.iter().flat_map(|&module| (0..module.declarations.operators.len()).map(move |index| (module, index)))
}

/// The parser uses these for literals and Boolean conditions, whatever the tokens are.
fn is_implicit(operator: &Operator) -> bool {
    use Hook::{False, Floats, Fraction, Negate, Qids, Strings, Successor, True, Zero};
    matches!(
        operator.properties.hook,
        Some(True | False | Zero | Successor | Negate | Fraction | Floats | Strings | Qids)
    )
}

/// The implicit operators and the constructors of objects that `module` declares.
fn iter_special_operators(module: &ModuleNode) -> impl Iterator<Item = &Operator> {
    let operators = &module.declarations.operators;
    let is_special = |operator: &Operator| is_implicit(operator) || operator.properties.role == Role::Object;
    let indices = module.special_operators.get_or_init(|| operators.iter().positions(is_special).collect());
    indices.iter().map(|index| &operators[*index])
}

pub(super) struct Selection<'a> {
    pub sorts: IndexSet<Name, FxBuildHasher>,
    pub operators: Vec<DeclarationId<'a>>,
    pub has_sort_tests: bool,
    pub is_partial: bool,
}

impl<'a> Selection<'a> {
    pub(super) fn select_all(modules: &[&'a ModuleNode]) -> Selection<'a> {
        let (sorts, operators) = (collect_sorts(modules), iter_declarations(modules).collect());
        Selection { sorts, operators, has_sort_tests: true, is_partial: false }
    }

    /// Selects what the `text` of `node` declares or can refer to. `modules` are its transitive imports.
    pub(super) fn select_for_text(node: &ModuleNode, modules: &[&'a ModuleNode], text: &Tokens) -> Selection<'a> {
        let mut filter = TokenFilter::from_tokens(text);
        node.declarations.operators.iter().for_each(|operator| filter.insert(operator.name().as_bytes()));
        for operator in modules.iter().flat_map(|module| iter_special_operators(module)) {
            if is_implicit(operator) {
                filter.insert(operator.name().as_bytes());
            } else if filter.admits_syntax(&operator.syntax) {
                // The empty set of attributes is implicit in `< O : C | >`.
                filter.insert(b"none");
            }
        }
        let partition = KindPartition::from_modules(modules);
        let mut is_used_kind = FixedBitSet::with_capacity(partition.sorts.len());
        for (sort, &kind) in partition.sorts.iter().zip(&partition.kinds) {
            if !is_used_kind[kind as usize]
                && split_qualified_name(sort.as_bytes()).next().is_none_or(|part| filter.contains(part))
            {
                is_used_kind.insert(kind as usize);
            }
        }
        // Each candidate has its kinds, and the number of those that must have terms before it can be applied.
        let mut candidates = Vec::new();
        iter_declarations(modules).filter(|&id| filter.admits_syntax(&get_operator(id).syntax)).for_each(|id| {
            let operator = get_operator(id);
            let sorts = operator.types.iter().filter_map(|declared_type| declared_type.sorts().first());
            let kinds: SmallVec<u32, 4> = sorts.filter_map(|sort| partition.find_kind(sort)).collect();
            let is_required = id.0.id == node.id || is_implicit(operator) || operator.is_polymorphic();
            let argument_count = if is_required { 0 } else { kinds.len().saturating_sub(1) };
            candidates.push((id, kinds, argument_count));
        });
        let are_used = |kinds: &[u32], is_used_kind: &FixedBitSet| kinds.iter().all(|&it| is_used_kind[it as usize]);
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (_, kinds, argument_count) in &candidates {
                if are_used(&kinds[..*argument_count], &is_used_kind) {
                    kinds.iter().for_each(|&kind| has_changed |= !is_used_kind.put(kind as usize));
                }
            }
        }
        let sorts = partition.sorts.iter().zip(&partition.kinds).filter(|(_, kind)| is_used_kind[**kind as usize]);
        Selection {
            sorts: sorts.map(|(sort, _)| sort).collect_vec().into_iter().cloned().collect(),
            operators: candidates.iter().filter(|it| are_used(&it.1, &is_used_kind)).map(|it| it.0).collect(),
            has_sort_tests: filter.contains(b"::"),
            is_partial: true,
        }
    }
}
