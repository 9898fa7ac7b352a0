//! On-the-fly tableau construction of a Büchi automaton for the negation of an LTL formula.
//!
//! A state is a set of subformulas that the path suffix must satisfy. Reading a letter expands each into a current part
//! and a next-step obligation. A postponed `until` is a pending eventuality, and a run is accepted if it fulfills each
//! infinitely often; a round-robin counter degeneralizes this condition. Successors are computed for one known letter,
//! so the alphabet is never enumerated.

use std::rc::Rc;

use fixedbitset::FixedBitSet;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tickwright_core::system::{LabelId, PredicateId};

use super::Formula;
use super::satisfiability::Cube;

/// A subformula in negation normal form. Its operands have lower indices.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum NnfNode {
    Constant(bool),
    /// An atom and its required truth value.
    Literal(Atom, bool),
    Next(usize),
    And(usize, usize),
    Or(usize, usize),
    Until(usize, usize),
    Release(usize, usize),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Atom {
    /// The predicate at this index in `predicates`.
    Holds(usize),
    Step(LabelId),
    End,
}

/// One alternative for satisfying a set of subformulas on the current letter.
#[derive(Clone)]
pub(crate) struct Cover {
    next_obligations: FixedBitSet,
    /// If the letter is unknown, also the literals that it must satisfy.
    pending_eventualities: FixedBitSet,
}

/// A cover for all the letters that satisfy `cube`.
pub(crate) struct SymbolicCover {
    pub cube: Cube,
    pub next_obligations: FixedBitSet,
    pub postponed: FixedBitSet,
}

#[derive(Default)]
pub(crate) struct Automaton {
    subformulas: IndexSet<NnfNode, FxBuildHasher>,
    pub predicates: IndexSet<PredicateId>,
    pub labels: Vec<LabelId>,
    untils: Vec<usize>,
    /// The obligations, and the degeneralization counter over `untils`. The first is the initial state.
    states: IndexSet<(FixedBitSet, usize), FxBuildHasher>,
    /// The covers of subformulas for recent letters, shared between states.
    cover_cache: FxHashMap<Letter, CoverCache>,
}

/// Identifies a valuation of the atoms.
pub(crate) type Letter = (u32, Option<LabelId>);
pub(crate) type CoverCache = FxHashMap<usize, Rc<[Cover]>>;

const MAX_CACHED_LETTERS: usize = 4096;
const FALSE: usize = 0;
const TRUE: usize = 1;

impl Automaton {
    pub(crate) fn from_negation(formula: &Formula) -> Automaton {
        let mut automaton = Automaton::default();
        automaton.subformulas.extend([NnfNode::Constant(false), NnfNode::Constant(true)]);
        let (_, negation) = automaton.add_formula(formula);
        let mut is_used = automaton.create_singleton_set(negation);
        for index in (0..=negation).rev() {
            match automaton.subformulas[index] {
                _ if !is_used.contains(index) => {}
                NnfNode::Constant(_) | NnfNode::Literal(..) => {}
                NnfNode::Next(a) => is_used.insert(a),
                NnfNode::And(a, b) | NnfNode::Or(a, b) | NnfNode::Until(a, b) | NnfNode::Release(a, b) => {
                    is_used.extend([a, b])
                }
            }
        }
        automaton.untils = is_used
            .ones()
            .filter(|&subformula| matches!(automaton.subformulas[subformula], NnfNode::Until(..)))
            .collect();
        automaton.states.insert((automaton.create_singleton_set(negation), 0));
        automaton
    }

    /// Returns the indices of `formula` and of its negation.
    fn add_formula(&mut self, formula: &Formula) -> (usize, usize) {
        use NnfNode::{And, Next, Or, Release, Until};
        let literal = |atom| (NnfNode::Literal(atom, true), NnfNode::Literal(atom, false));
        let (positive, negative) = match formula {
            Formula::True => return (TRUE, FALSE),
            Formula::False => return (FALSE, TRUE),
            Formula::Atom(predicate) => literal(Atom::Holds(self.predicates.insert_full(*predicate).0)),
            Formula::End => literal(Atom::End),
            Formula::Step(label) => {
                self.labels.push(*label);
                literal(Atom::Step(*label))
            }
            Formula::Not(inner) => {
                let (a, not_a) = self.add_formula(inner);
                return (not_a, a);
            }
            Formula::Next(inner) => {
                let (a, not_a) = self.add_formula(inner);
                (Next(a), Next(not_a))
            }
            Formula::And(left, right)
            | Formula::Or(left, right)
            | Formula::Iff(left, right)
            | Formula::Until(left, right)
            | Formula::WeakUntil(left, right)
            | Formula::Release(left, right) => {
                let ((a, not_a), (b, not_b)) = (self.add_formula(left), self.add_formula(right));
                match formula {
                    Formula::And(..) => (And(a, b), Or(not_a, not_b)),
                    Formula::Or(..) => (Or(a, b), And(not_a, not_b)),
                    Formula::Until(..) => (Until(a, b), Release(not_a, not_b)),
                    Formula::Release(..) => (Release(a, b), Until(not_a, not_b)),
                    Formula::WeakUntil(..) => (
                        Release(b, self.intern_subformula(Or(a, b))),
                        Until(not_b, self.intern_subformula(And(not_a, not_b))),
                    ),
                    _ => (
                        Or(self.intern_subformula(And(a, b)), self.intern_subformula(And(not_a, not_b))),
                        Or(self.intern_subformula(And(a, not_b)), self.intern_subformula(And(not_a, b))),
                    ),
                }
            }
        };
        (self.intern_subformula(positive), self.intern_subformula(negative))
    }

    fn intern_subformula(&mut self, subformula: NnfNode) -> usize {
        match subformula {
            NnfNode::Next(same @ (TRUE | FALSE))
            | NnfNode::Until(_, same @ (TRUE | FALSE))
            | NnfNode::Release(_, same @ (TRUE | FALSE)) => same,
            NnfNode::And(a, b) | NnfNode::Or(a, b) | NnfNode::Until(a, b) | NnfNode::Release(a, b) if a == b => a,
            _ => self.subformulas.insert_full(subformula).0,
        }
    }

    fn create_empty_set(&self) -> FixedBitSet {
        FixedBitSet::with_capacity(self.subformulas.len())
    }

    fn create_singleton_set(&self, subformula: usize) -> FixedBitSet {
        let mut set = self.create_empty_set();
        set.insert(subformula);
        set
    }

    pub(crate) fn is_accepting(&self, state: u32) -> bool {
        self.states[state as usize].1 == self.untils.len()
    }

    /// Whether every path from here on is accepted.
    pub(crate) fn is_universal(&self, state: u32) -> bool {
        self.states[state as usize].0.is_clear()
    }

    /// Returns the successors of `state` on `letter`, those nearest to acceptance first.
    pub(crate) fn compute_successors(
        &mut self,
        state: u32,
        letter: Letter,
        is_true: &dyn Fn(Atom) -> bool,
    ) -> Vec<u32> {
        let (obligations, fulfilled_count) = self.states[state as usize].clone();
        if self.cover_cache.len() == MAX_CACHED_LETTERS {
            self.cover_cache.clear();
        }
        let mut cover_cache = self.cover_cache.remove(&letter).unwrap_or_default();
        let trivial =
            vec![Cover { next_obligations: self.create_empty_set(), pending_eventualities: self.create_empty_set() }];
        let covers = obligations.ones().fold(trivial, |mut covers, subformula| {
            match (&mut covers[..], &*self.expand_subformula(subformula, Some(is_true), &mut cover_cache)) {
                ([cover], [other]) => {
                    cover.next_obligations |= &other.next_obligations;
                    cover.pending_eventualities |= &other.pending_eventualities;
                    covers
                }
                (_, others) => conjoin_covers(&covers, others),
            }
        });
        self.cover_cache.insert(letter, cover_cache);
        let first = if fulfilled_count == self.untils.len() { 0 } else { fulfilled_count };
        let mut targets = Vec::new();
        for Cover { mut next_obligations, pending_eventualities } in covers {
            self.remove_implied(&mut next_obligations);
            let fulfilled_count = first
                + self.untils[first..].iter().take_while(|&&until| !pending_eventualities.contains(until)).count();
            targets.push((next_obligations, fulfilled_count));
        }
        targets.sort_by_key(|(next_obligations, fulfilled_count)| {
            (std::cmp::Reverse(*fulfilled_count), next_obligations.count_ones(..))
        });
        let targets = targets.into_iter().map(|target| self.states.insert_full(target).0 as u32);
        targets.collect::<IndexSet<_, FxBuildHasher>>().into_iter().collect()
    }

    /// A `release` implies its second operand, so that operand is redundant.
    fn remove_implied(&self, obligations: &mut FixedBitSet) {
        for subformula in obligations.clone().ones() {
            if let NnfNode::Release(_, implied) = self.subformulas[subformula] {
                obligations.remove(implied);
            }
        }
    }

    pub(crate) fn get_initial_obligations(&self) -> &FixedBitSet {
        &self.states[0].0
    }

    /// Returns the satisfiable covers of `obligations` over all letters, those with the fewest obligations first.
    pub(crate) fn expand_symbolically(&self, obligations: &FixedBitSet, cache: &mut CoverCache) -> Vec<SymbolicCover> {
        let trivial = self.expand_subformula(TRUE, None, cache).to_vec();
        let conjoin = |covers: Vec<Cover>, next| conjoin_covers(&covers, &self.expand_subformula(next, None, cache));
        let make_symbolic = |Cover { mut next_obligations, pending_eventualities: mut postponed }| {
            let mut literals = Vec::new();
            for subformula in postponed.clone().ones() {
                if let NnfNode::Literal(Atom::Holds(index), truth) = self.subformulas[subformula] {
                    literals.push((index, truth));
                    postponed.remove(subformula);
                }
            }
            literals.sort_unstable();
            self.remove_implied(&mut next_obligations);
            let cube = literals.iter().map(|&(index, truth)| (self.predicates[index], truth)).collect();
            literals.is_sorted_by(|a, b| a.0 < b.0).then_some(SymbolicCover { cube, next_obligations, postponed })
        };
        let mut covers: Vec<_> =
            obligations.ones().fold(trivial, conjoin).into_iter().filter_map(make_symbolic).collect();
        covers.sort_by_key(|cover| (cover.next_obligations.count_ones(..), cover.postponed.count_ones(..)));
        covers
    }

    /// `is_true` is `None` if the letter is unknown.
    fn expand_subformula(
        &self,
        subformula: usize,
        is_true: Option<&dyn Fn(Atom) -> bool>,
        cover_cache: &mut CoverCache,
    ) -> Rc<[Cover]> {
        if let Some(covers) = cover_cache.get(&subformula) {
            return covers.clone();
        }
        let mut expand = |subformula| self.expand_subformula(subformula, is_true, cover_cache);
        let create_cover =
            |next_obligations, pending_eventualities| [Cover { next_obligations, pending_eventualities }];
        let trivial_if = |truth: bool| {
            create_cover(self.create_empty_set(), self.create_empty_set()).into_iter().filter(|_| truth).collect()
        };
        let covers: Rc<[Cover]> = Rc::from(match self.subformulas[subformula] {
            NnfNode::Constant(truth) => trivial_if(truth),
            NnfNode::Literal(atom, truth) => match is_true {
                Some(is_true) => trivial_if(is_true(atom) == truth),
                None => create_cover(self.create_empty_set(), self.create_singleton_set(subformula)).to_vec(),
            },
            NnfNode::Next(a) => create_cover(self.create_singleton_set(a), self.create_empty_set()).to_vec(),
            NnfNode::And(a, b) => conjoin_covers(&expand(a), &expand(b)),
            NnfNode::Or(a, b) => disjoin_covers(&expand(a), &expand(b)),
            NnfNode::Until(a, b) => disjoin_covers(
                &expand(b),
                &conjoin_covers(
                    &expand(a),
                    &create_cover(self.create_singleton_set(subformula), self.create_singleton_set(subformula)),
                ),
            ),
            NnfNode::Release(a, b) => conjoin_covers(
                &expand(b),
                &disjoin_covers(
                    &expand(a),
                    &create_cover(self.create_singleton_set(subformula), self.create_empty_set()),
                ),
            ),
        });
        cover_cache.insert(subformula, covers.clone());
        covers
    }
}

fn conjoin_covers(left: &[Cover], right: &[Cover]) -> Vec<Cover> {
    let joined = |(a, b): (&Cover, &Cover)| Cover {
        next_obligations: &a.next_obligations | &b.next_obligations,
        pending_eventualities: &a.pending_eventualities | &b.pending_eventualities,
    };
    remove_subsumed(itertools::iproduct!(left, right).map(joined))
}

fn disjoin_covers(left: &[Cover], right: &[Cover]) -> Vec<Cover> {
    remove_subsumed(left.iter().chain(right).cloned())
}

fn remove_subsumed(covers: impl Iterator<Item = Cover>) -> Vec<Cover> {
    let subsumes = |a: &Cover, b: &Cover| {
        a.next_obligations.is_subset(&b.next_obligations) && a.pending_eventualities.is_subset(&b.pending_eventualities)
    };
    let mut kept: Vec<Cover> = Vec::new();
    for cover in covers {
        if !kept.iter().any(|other| subsumes(other, &cover)) {
            kept.retain(|other| !subsumes(&cover, other));
            kept.push(cover);
        }
    }
    kept
}
