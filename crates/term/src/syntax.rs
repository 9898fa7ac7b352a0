//! Terms as the parser builds them: immutable shared trees, safe at any depth.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use dashu_int::UBig;
use smallvec::SmallVec;
use tickwright_core::stack::ensure_stack;

use super::literal::Literal;
use super::signature::{Signature, SortId, SymbolId};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Head {
    /// Variables are the same if their names and sorts are.
    Variable(Arc<str>),
    /// An associative operator has two arguments or more.
    Symbol(SymbolId),
    /// `f^n(t)`, with one argument.
    Iterate(SymbolId, UBig),
    Literal(Literal),
}

/// Lets the printer read the engine's terms without a copy.
pub trait TermView: Copy {
    fn head(self) -> Head;
    fn arguments(self) -> SmallVec<Self, 4>;
    fn sort(self) -> SortId;
    /// Fast path that returns the symbol and the arguments at once. It may return `None` for any term.
    fn as_application(self) -> Option<(SymbolId, impl DoubleEndedIterator<Item = Self>)>;
}

/// Equality is syntactic, not modulo axioms.
#[derive(Clone, Debug)]
pub struct Term(Arc<Node>);

#[derive(Debug)]
struct Node {
    head: Head,
    arguments: Box<[Term]>,
    sort: SortId,
    /// Its lowest bit is set if the term has a variable. With `sort` it fills one word, so a node takes 64 bytes.
    hash: u32,
}

impl Term {
    pub fn new(head: Head, arguments: Vec<Term>, sort: SortId) -> Term {
        let mut hasher = rustc_hash::FxHasher::default();
        (&head, &arguments).hash(&mut hasher);
        let has_variable = matches!(head, Head::Variable(_)) || !arguments.iter().all(Term::is_ground);
        let hash = hasher.finish() as u32 & !1 | u32::from(has_variable);
        Term(Arc::new(Node { head, arguments: arguments.into(), sort, hash }))
    }

    pub fn new_variable(name: impl Into<Arc<str>>, sort: SortId) -> Term {
        Term::new(Head::Variable(name.into()), Vec::new(), sort)
    }

    pub fn new_application(signature: &Signature, symbol: SymbolId, arguments: Vec<Term>) -> Term {
        let mut sorts = SmallVec::<SortId, 16>::new();
        arguments.iter().for_each(|argument| sorts.push(argument.sort()));
        Term::new(Head::Symbol(symbol), arguments, signature.compute_least_sort(symbol, &sorts))
    }

    /// `None` if the module has no such literal.
    pub fn new_literal(signature: &Signature, literal: Literal) -> Option<Term> {
        let sort = signature.compute_literal_sort(&literal)?;
        Some(Term::new(Head::Literal(literal), Vec::new(), sort))
    }

    pub fn from_view(view: impl TermView) -> Term {
        ensure_stack(|| {
            Term::new(view.head(), view.arguments().into_iter().map(Term::from_view).collect(), view.sort())
        })
    }

    /// Returns true if this term has other references.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub fn head(&self) -> &Head {
        &self.0.head
    }

    pub fn arguments(&self) -> &[Term] {
        &self.0.arguments
    }

    pub fn sort(&self) -> SortId {
        self.0.sort
    }

    pub fn symbol(&self) -> Option<SymbolId> {
        match self.0.head {
            Head::Symbol(symbol) | Head::Iterate(symbol, _) => Some(symbol),
            _ => None,
        }
    }

    pub fn is_variable(&self) -> bool {
        matches!(self.0.head, Head::Variable(_))
    }

    pub fn is_ground(&self) -> bool {
        self.0.hash & 1 == 0
    }

    /// This term and all below it, parents first and from left to right.
    #[inline]
    pub fn subterms(&self) -> impl Iterator<Item = &Term> {
        self.iter_preorder(|_| true)
    }

    /// Each occurrence of a variable, from left to right.
    #[inline]
    pub fn iter_variables(&self) -> impl Iterator<Item = &Term> {
        self.iter_preorder(|term| !term.is_ground()).filter(|term| term.is_variable())
    }

    /// Skips each proper subterm for which `is_visited` returns false, with all below it.
    #[inline]
    fn iter_preorder(&self, is_visited: impl Fn(&Term) -> bool) -> impl Iterator<Item = &Term> {
        let (mut pending, mut first) = (SmallVec::<&Term, 16>::new(), Some(self));
        std::iter::from_fn(move || {
            let term = first.take().or_else(|| pending.pop())?;
            term.arguments().iter().rev().filter(|it| is_visited(it)).for_each(|argument| pending.push(argument));
            Some(term)
        })
    }

    /// Each variable once, in order of first occurrence.
    pub fn collect_variables(&self) -> Vec<Term> {
        let mut seen = rustc_hash::FxHashSet::with_capacity_and_hasher(16, rustc_hash::FxBuildHasher);
        self.iter_variables().filter(|term| seen.insert(*term)).cloned().collect()
    }
}

impl TermView for &Term {
    fn head(self) -> Head {
        self.0.head.clone()
    }

    fn arguments(self) -> SmallVec<Self, 4> {
        self.0.arguments.iter().collect()
    }

    fn sort(self) -> SortId {
        self.0.sort
    }

    fn as_application(self) -> Option<(SymbolId, impl DoubleEndedIterator<Item = Self>)> {
        if let Head::Symbol(symbol) = self.0.head { Some((symbol, self.0.arguments.iter())) } else { None }
    }
}

impl PartialEq for Term {
    #[inline]
    fn eq(&self, other: &Term) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.hash == other.0.hash && are_trees_equal(self, other)
    }
}

/// It is iterative because the engine calls it on a stack on which `ensure_stack` would map a new segment each time.
fn are_trees_equal(a: &Term, b: &Term) -> bool {
    let (mut pending, mut next) = (SmallVec::<(&Term, &Term), 16>::new(), Some((a, b)));
    while let Some((a, b)) = next {
        if a.0.hash != b.0.hash
            || a.head() != b.head()
            || a.is_variable() && a.sort() != b.sort()
            || a.arguments().len() != b.arguments().len()
        {
            return false;
        }
        let pairs = a.arguments().iter().zip(b.arguments());
        pairs.filter(|(a, b)| !Arc::ptr_eq(&a.0, &b.0)).for_each(|pair| pending.push(pair));
        next = pending.pop();
    }
    true
}

impl Eq for Term {}

impl Hash for Term {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.0.hash);
    }
}

impl Drop for Node {
    #[inline]
    fn drop(&mut self) {
        let mut pending = std::mem::take(&mut self.arguments).into_vec();
        while let Some(term) = pending.pop() {
            if let Some(mut node) = Arc::into_inner(term.0) {
                pending.append(&mut std::mem::take(&mut node.arguments).into_vec());
            }
        }
    }
}
