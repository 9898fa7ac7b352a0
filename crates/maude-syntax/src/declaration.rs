//! The declarations of a module, with sorts and operators still unresolved names.

use std::sync::Arc;

use smallvec::SmallVec;
use tickwright_core::diagnostic::Span;
use tickwright_term::hook::Hook;
use tickwright_term::signature::Role;

use super::name::{self, Name, PLACEHOLDER};
use super::strategy::StrategyDeclarationAst;
use super::symbol_table::hash_token;
use super::token::Tokens;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Type {
    Sort(Name),
    /// The kind of these sorts.
    Kind(Vec<Name>),
    /// A polymorphic position.
    Any,
}

impl Type {
    pub(crate) fn sorts(&self) -> &[Name] {
        match self {
            Type::Sort(sort) => std::slice::from_ref(sort),
            Type::Kind(sorts) => sorts,
            Type::Any => &[],
        }
    }

    pub(crate) fn map_sorts(&self, rename: impl Fn(&Name) -> Name) -> Type {
        match self {
            Type::Sort(sort) => Type::Sort(rename(sort)),
            Type::Kind(sorts) => Type::Kind(sorts.iter().map(rename).collect()),
            Type::Any => Type::Any,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Gather {
    /// `e`.
    Lower,
    /// `E`.
    LowerOrEqual,
    /// `&`.
    Any,
}

/// The attributes that affect only the concrete syntax. A renaming replaces them all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct SyntaxAttributes {
    pub precedence: Option<u8>,
    pub gather: Vec<Gather>,
    pub format: Vec<Name>,
}

#[derive(Clone, Debug)]
pub(crate) struct IdentityAst {
    pub tokens: Tokens,
    pub left: bool,
    pub right: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct OperatorAttributes {
    pub associative: bool,
    pub commutative: bool,
    pub idempotent: bool,
    pub iterated: bool,
    pub identity: Option<IdentityAst>,
    pub strategy: Vec<u32>,
    pub frozen: Vec<bool>,
    pub memo: bool,
    pub constructor: bool,
    pub role: Role,
    pub hook: Option<Hook>,
    /// The name by which `special` selected `hook`.
    pub hook_name: Option<Name>,
    pub metadata: Option<String>,
    pub ditto: bool,
    /// A constant of a theory that each parameter gets its own copy of.
    pub parameter_constant: bool,
}

impl OperatorAttributes {
    pub(crate) fn axiom_flags(&self) -> [(&'static str, bool); 5] {
        [
            ("assoc", self.associative),
            ("comm", self.commutative),
            ("idem", self.idempotent),
            ("iter", self.iterated),
            ("id:", self.identity.is_some()),
        ]
    }
}

#[derive(Debug)]
pub(crate) struct MixfixSyntax {
    pub name: Name,
    /// The tokens and argument placeholders of the mixfix form; empty if there is only the prefix form.
    pub items: Vec<Name>,
    pub layout: SyntaxAttributes,
    /// The hashes of `name` and of the tokens among `items`, by which partial symbol tables select operators.
    pub name_hash: u16,
    pub token_hashes: SmallVec<u16, 8>,
}

impl MixfixSyntax {
    pub(crate) fn new(name: Name, arity: usize, layout: SyntaxAttributes) -> Arc<MixfixSyntax> {
        let items = name::split_mixfix_name(&name);
        let holes = items.iter().filter(|item| **item == PLACEHOLDER).count();
        let is_mixfix = holes == arity && (items.len() > 1 || items[..] != [&*name]);
        let items = if is_mixfix { &items[..] } else { &[] };
        let token_hashes = items.iter().filter(|item| **item != PLACEHOLDER).map(hash_token).collect();
        let items = items.iter().copied().map(Name::from).collect();
        Arc::new(MixfixSyntax { name_hash: hash_token(&*name), token_hashes, name: name.clone(), items, layout })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Operator {
    pub syntax: Arc<MixfixSyntax>,
    /// The arguments, then the result.
    pub types: Vec<Type>,
    pub properties: Arc<OperatorAttributes>,
    pub span: Span,
}

impl Operator {
    pub(crate) fn name(&self) -> &Name {
        &self.syntax.name
    }

    pub(crate) fn arity(&self) -> usize {
        self.types.len() - 1
    }

    pub(crate) fn is_polymorphic(&self) -> bool {
        self.types.contains(&Type::Any)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Subsort {
    pub lower: Name,
    pub upper: Name,
    pub span: Span,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Declarations {
    pub sorts: Vec<Name>,
    pub subsorts: Vec<Subsort>,
    pub operators: Vec<Operator>,
    pub labels: Vec<Name>,
    pub strategies: Vec<StrategyDeclarationAst>,
}
