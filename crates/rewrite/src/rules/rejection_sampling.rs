//! Rejection sampling: chooses uniformly among very many transitions without enumerating them, as when a broadcast has
//! enabled thousands.
//!
//! A rule whose only choice point is the message has at most one transition per candidate message. So a message is
//! sampled, and rejected if it enables no transition. Each transition has the same probability as with full
//! enumeration.

use rand::RngExt;

use super::{Position, RedexSearch, RuleOrder, TransitionVisitor};
use crate::codegen::{CompilationUnit, MatchAction, MatchMode};
use crate::collection::{get_element, partition_point};
use crate::heap::{Tag, TermRef};
use crate::runtime::Runtime;

/// With more candidates than this, they are sampled and not enumerated.
pub(crate) const SAMPLING_THRESHOLD: usize = 16;
/// The number of rejected samples after which the transitions are enumerated.
const MAX_REJECTIONS: usize = 32;

/// Which of its candidates such a rule tries.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum CandidateFilter {
    #[default]
    All,
    /// All, unless they exceed `SAMPLING_THRESHOLD`. Then none, and the filter becomes their `Count`.
    BelowThreshold,
    Count(usize),
    Only(usize),
}

/// A rule at a position, and its number of candidates.
pub(super) type CandidateGroup = (Position, usize, usize);

/// Visits a term that has no transition.
struct NoMatchVisitor;

impl TransitionVisitor for NoMatchVisitor {
    const HAS_NO_MATCH: bool = true;

    fn on_result(&mut self, _: usize, _: TermRef) -> MatchAction {
        unreachable!("the term has no transition")
    }

    fn accumulated_weight(&self) -> Option<f64> {
        Some(0.0)
    }
}

impl Runtime {
    /// Makes the draws of a rejection sampling on `term`, which must have no transition. The trace of a seed depends on
    /// them.
    pub(crate) fn replay_rejections(&self, term: TermRef) {
        self.for_each_transition(term, RuleOrder::Any, &mut NoMatchVisitor);
    }

    /// Returns the range of the elements with `tag`, which start at `first`, that pass the candidate filter. `None`
    /// means all.
    pub(crate) fn filter_candidates(&self, multiset: TermRef, tag: Tag, first: usize) -> Option<(usize, usize)> {
        match self.evaluation.cursors.candidate_filter.get() {
            CandidateFilter::All | CandidateFilter::Count(_) => None,
            CandidateFilter::BelowThreshold => {
                let count = partition_point(multiset, |element| self.get_tag(element) <= tag) - first;
                (count > SAMPLING_THRESHOLD)
                    .then(|| self.evaluation.cursors.candidate_filter.set(CandidateFilter::Count(count)))
                    .map(|()| (0, 0))
            }
            // Equal elements count once.
            CandidateFilter::Only(offset @ 1..)
                if get_element(multiset, first + offset - 1) == get_element(multiset, first + offset) =>
            {
                Some((0, 0))
            }
            CandidateFilter::Only(offset) => Some((first + offset, first + offset + 1)),
        }
    }
}

impl<V: TransitionVisitor> RedexSearch<'_, V> {
    fn try_candidates(&mut self, (position, rule, _): CandidateGroup, filter: CandidateFilter) {
        (self.current, self.rule, self.has_match) = (position, rule, false);
        if V::HAS_NO_MATCH {
            return;
        }
        self.runtime.sampler.rule.set(Some(rule));
        self.runtime.evaluation.cursors.candidate_filter.set(filter);
        self.runtime.try_clause(CompilationUnit::Rule(rule, MatchMode::Unordered), position.term, self);
        self.runtime.evaluation.cursors.candidate_filter.set(CandidateFilter::All);
    }

    /// Samples from the candidate groups, weighted against the enumerated transitions among which the visitor has
    /// chosen.
    #[cold]
    pub(super) fn sample_candidate_groups(&mut self) {
        let (groups, other_weight) =
            (std::mem::take(&mut self.candidate_groups), self.visitor.accumulated_weight().unwrap_or_default());
        let candidates: usize = groups.iter().map(|group| group.2).sum();
        self.visitor.set_sampled(true);
        for _ in 0..MAX_REJECTIONS {
            let (fraction, mut offset) = {
                let generator = &mut *self.runtime.sampler.generator.borrow_mut();
                (generator.random::<f64>(), generator.random_range(0..candidates))
            };
            if fraction * (other_weight + candidates as f64) < other_weight {
                return;
            }
            for &group in &groups {
                let Some(beyond) = offset.checked_sub(group.2) else {
                    self.try_candidates(group, CandidateFilter::Only(offset));
                    break;
                };
                offset = beyond;
            }
            if self.has_match {
                return;
            }
        }
        self.visitor.set_sampled(false);
        groups.into_iter().for_each(|group| self.try_candidates(group, CandidateFilter::All));
    }
}
