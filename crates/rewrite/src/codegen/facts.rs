//! The available expressions and checks at each point of a function, for common subexpression elimination.
//!
//! Facts form a tree in which each points to the one before it. What holds at a point is a path to the root, and what
//! holds where control flow joins is the lowest common ancestor of the incoming paths.

use super::emitter::{Fact, FactSetId, TermValue};

/// Only this many of the newest facts are searched, or a very long statement would take quadratic time.
const MAX_VISIBLE_FACTS: usize = 512;

struct FactNode {
    fact: Fact,
    /// It has a smaller index.
    parent: FactSetId,
    /// Exceeds the number of each value in this fact and its ancestors.
    value_bound: u32,
}

pub(crate) struct FactTree {
    /// The path that holds where code is being emitted.
    pub current: FactSetId,
    nodes: Vec<FactNode>,
}

/// Returns the least number above those of the values in `terms`.
#[inline]
fn compute_value_bound(terms: &[TermValue]) -> u32 {
    terms.iter().map(|term| if let TermValue::Computed(value) = term { value.0 + 1 } else { 0 }).max().unwrap_or(0)
}

impl FactTree {
    pub(crate) fn new() -> FactTree {
        FactTree { current: 0, nodes: Vec::with_capacity(16) }
    }

    pub(crate) fn insert(&mut self, fact: Fact) {
        let own_bound = match &fact {
            Fact::HasSort(a, _) | Fact::Tagged(a, _) | Fact::Built(_, _, a) => compute_value_bound(&[*a]),
            Fact::Equal(a, b) | Fact::Field(a, _, b) | Fact::Forced(a, b) => compute_value_bound(&[*a, *b]),
            Fact::Applied(_, arguments, a) => compute_value_bound(arguments).max(compute_value_bound(&[*a])),
        };
        self.nodes.push(FactNode { fact, parent: self.current, value_bound: own_bound.max(self.get_value_bound()) });
        self.current = self.nodes.len();
    }

    #[inline]
    fn get_node(&self, path: FactSetId) -> Option<&FactNode> {
        self.nodes.get(path.wrapping_sub(1))
    }

    /// The facts that hold, newest first.
    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Fact> {
        self.iter_about(&[])
    }

    /// As `iter`, without the facts that are too old to mention all of `terms`.
    #[inline]
    pub(crate) fn iter_about<'a>(&'a self, terms: &[TermValue]) -> impl Iterator<Item = &'a Fact> + use<'a> {
        let (mut path, value_bound) = (self.current, compute_value_bound(terms));
        (0..MAX_VISIBLE_FACTS).map_while(move |_| {
            let node = self.get_node(path).filter(|node| node.value_bound >= value_bound)?;
            path = node.parent;
            Some(&node.fact)
        })
    }

    /// Returns a bound on the numbers of the values in the facts that hold.
    pub(crate) fn get_value_bound(&self) -> u32 {
        self.get_node(self.current).map_or(0, |node| node.value_bound)
    }

    /// Whether every fact that holds now is still visible after `count` more.
    pub(crate) fn has_capacity_for(&self, count: usize) -> bool {
        self.iter().count() + count <= MAX_VISIBLE_FACTS
    }

    /// The lowest common ancestor of the current path and `other`. `descendant` is known to include `other`.
    pub(crate) fn find_common_ancestor(&self, mut other: FactSetId, descendant: Option<FactSetId>) -> FactSetId {
        let mut own = self.current;
        while own != other && Some(own) != descendant {
            let newer = if own > other { &mut own } else { &mut other };
            *newer = self.nodes[*newer - 1].parent;
        }
        other
    }
}
