//! Maude's `rewrite` on a tree of free constructors, by a resumable breadth-first search whose cost per step does not
//! grow with the depth of the redex.
//!
//! Maude restarts its search at the root after each step. But a step can create a redex only in the ancestors whose
//! patterns reach down to it. So those are retried, and the search then resumes. Higher ancestors are rebuilt lazily.

use std::cell::RefCell;

use super::{FirstResult, NO_PARENT, NO_REDEX, RedexSearch, RuleOrder};
use crate::heap::{Flags, Marker, Tag, TermRef};
use crate::program::pattern_depth::{OperatorShape, PatternDepth};
use crate::runtime::Runtime;

/// A position that the search has discovered.
#[derive(Clone, Copy)]
struct Entry {
    /// `NONE` if a step has removed it.
    term: TermRef,
    /// A bit for each child, counted from `first_child`, with a change at or below it that `term` does not yet reflect.
    dirty_children: u64,
    parent: u32,
    /// Valid while the entry is expanded, as is `child_count`.
    first_child: u32,
    child_count: u32,
    /// Which argument of the parent it is.
    argument: u32,
}

impl Entry {
    fn new(term: TermRef, parent: u32, argument: usize) -> Entry {
        Entry { term, dirty_children: 0, parent, first_child: 0, child_count: 0, argument: argument as u32 }
    }

    fn get_child_bit(&self, child: usize) -> u64 {
        1 << (child as u32 - self.first_child)
    }
}

/// The entries of the running search, in its order. They are roots, so they are borrowed only where no rule runs.
#[derive(Default)]
pub(crate) struct SearchEntries(RefCell<Vec<Entry>>);

impl SearchEntries {
    pub(crate) fn mark_terms(&self, marker: &mut Marker) {
        marker.mark_each(self.0.borrow().iter().map(|entry| entry.term));
    }

    pub(crate) fn count_bytes(&self) -> usize {
        size_of_val(&self.0.borrow()[..])
    }

    pub(crate) fn clear(&self) {
        self.0.take();
    }
}

struct IncrementalSearch<'a> {
    runtime: &'a Runtime,
    shapes: &'a [OperatorShape],
    pattern_depth: usize,
    /// No rule applies at the entries before this one, and their children have entries.
    next: usize,
    /// The highest index of an entry that was found to have no redex below it. Only lower entries can have become
    /// irreducible since they were expanded.
    last_leaf: usize,
    /// The entries before `next` that the latest step may have made redexes, the highest last.
    invalidated: Vec<usize>,
}

impl Runtime {
    /// Rewrites until `steps` is 0, no rule applies, or the search must descend below an operator with unbounded
    /// pattern depth.
    pub(super) fn rewrite_tree(&self, term: TermRef, steps: &mut u64) -> TermRef {
        let (has_stuck_terms, entries) =
            (self.evaluation.has_stuck_terms.get(), &self.evaluation.cursors.search_entries.0);
        // The entries are in use if a rule of another search has started this one.
        let is_free = entries.try_borrow().is_ok_and(|entries| entries.is_empty());
        let Some(pattern_depth) = self.get_pattern_depth(has_stuck_terms).filter(|_| is_free && *steps > 0) else {
            return term;
        };
        let (shapes, pattern_depth) = (&pattern_depth.operators[..], pattern_depth.depth);
        let mut search =
            IncrementalSearch { runtime: self, shapes, pattern_depth, next: 0, last_leaf: 0, invalidated: Vec::new() };
        entries.borrow_mut().push(Entry::new(term, NO_PARENT, 0));
        let mut candidate = search.find_candidate(&mut entries.borrow_mut());
        while let Some((index, term)) = candidate {
            let result = search.try_rules(term, index == 0);
            if result.is_some() {
                // This may collect garbage, and the stack keeps `result` alive.
                *steps -= 1;
                self.count_step();
            }
            let entries = &mut *entries.borrow_mut();
            if let Some(result) = result {
                search.replace_term(entries, index, result);
            } else if index == search.next && search.expand_entry(entries, term).is_none() {
                break;
            }
            if *steps == 0 || self.evaluation.has_stuck_terms.get() != has_stuck_terms {
                break;
            }
            candidate = search.find_candidate(entries);
        }
        let mut entries = entries.take();
        if search.next > 0 {
            search.rewind_to(&mut entries, 0);
        }
        entries[0].term
    }

    #[inline]
    fn get_pattern_depth(&self, with_stuck_terms: bool) -> Option<&PatternDepth> {
        let compute = || self.stack.run_on_parent_stack(|| self.program.compute_pattern_depth(with_stuck_terms));
        self.program.redex_positions[usize::from(with_stuck_terms)].pattern_depth.get_or_init(compute).as_ref()
    }
}

/// Iterates over the indices of the set bits.
#[inline(always)]
fn iter_bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(index)
    })
}

impl<'a> IncrementalSearch<'a> {
    /// As `Runtime::get_tag`, for terms that are rarely numbers.
    #[inline(always)]
    fn get_tag(&self, term: TermRef) -> Tag {
        if term.is_small() {
            std::hint::cold_path();
            return self.runtime.get_tag(term);
        }
        term.tag()
    }

    #[inline(always)]
    fn get_shape(&self, tag: Tag) -> &'a OperatorShape {
        &self.shapes[tag.symbol().0 as usize]
    }

    /// Whether `term` is flagged as having no redex in `scope`. Flags that its operator implies are set when the search
    /// first visits it, which spares every other test a look-up of that operator.
    #[inline(always)]
    fn is_irreducible(&self, term: TermRef, scope: Flags) -> bool {
        if term.is_small() {
            std::hint::cold_path();
            return self.runtime.is_irreducible(term, scope);
        }
        term.flags().contains(scope)
    }

    #[inline(always)]
    fn have_same_sort(&self, a: TermRef, b: TermRef) -> bool {
        if (a.bits() | b.bits()) & 1 == 1 {
            std::hint::cold_path();
            return self.runtime.get_sort(a) == self.runtime.get_sort(b);
        }
        a.header().sort == b.header().sort
    }

    #[inline(always)]
    fn try_rules(&self, term: TermRef, is_root: bool) -> Option<TermRef> {
        let (tag, shape) = (self.get_tag(term), self.get_shape(self.get_tag(term)));
        if shape.has_simple_rules {
            self.runtime.apply_first_rule(tag.symbol(), term)
        } else if shape.required_flags.contains(Flags::NO_REDEX_AT_ROOT) {
            self.try_each_rule(term, is_root)
        } else {
            term.set_flag(Flags::NO_REDEX_AT_ROOT);
            None
        }
    }

    #[inline(never)]
    fn try_each_rule(&self, term: TermRef, is_root: bool) -> Option<TermRef> {
        let mut first = FirstResult(None);
        _ = RedexSearch::new(self.runtime, &mut first, RuleOrder::RoundRobin, term, false).try_each_rule(is_root, None);
        first.0
    }

    /// Returns the first entry at which a rule might apply, with its term.
    #[inline(always)]
    fn find_candidate(&mut self, entries: &mut Vec<Entry>) -> Option<(usize, TermRef)> {
        while let Some(index) = self.invalidated.pop() {
            if !self.is_irreducible(entries[index].term, Flags::NO_REDEX_AT_ROOT) {
                return Some((index, entries[index].term));
            }
        }
        loop {
            let term = entries.get(self.next)?.term;
            if !term.is_none() && !self.is_irreducible(term, Flags::NO_REDEX_AT_ROOT) {
                return Some((self.next, term));
            }
            self.expand_entry(entries, term)?;
        }
    }

    /// Appends entries for the children of the entry `next`, whose term is `term`.
    #[inline(always)]
    fn expand_entry(&mut self, entries: &mut Vec<Entry>, term: TermRef) -> Option<()> {
        let start = entries.len();
        if !term.is_none() && !self.is_irreducible(term, Flags::NO_REDEX_BELOW) {
            let shape = self.get_shape(self.get_tag(term));
            (shape.is_bounded || !shape.required_flags.contains(Flags::NO_REDEX_BELOW)).then_some(())?;
            for argument in iter_bits(shape.searchable_arguments) {
                if !self.is_irreducible(term.get_field(argument), NO_REDEX) {
                    entries.push(Entry::new(term.get_field(argument), self.next as u32, argument));
                }
            }
        }
        let child_count = (entries.len() - start) as u32;
        if child_count == 0 {
            self.last_leaf = self.next;
            if !term.is_none() {
                term.set_flag(Flags::NO_REDEX_BELOW);
            }
        }
        let entry = &mut entries[self.next];
        (entry.first_child, entry.child_count) = (start as u32, child_count);
        self.next += 1;
        Some(())
    }

    #[inline(always)]
    fn replace_term(&mut self, entries: &mut Vec<Entry>, mut index: usize, result: TermRef) {
        self.invalidated.clear();
        if index < self.next && self.runtime.is_irreducible(result, Flags::NO_REDEX_BELOW) {
            self.remove_descendants(entries, index);
            self.invalidated.push(index);
            self.last_leaf = self.last_leaf.max(index);
        } else if index < self.next {
            self.rewind_to(entries, index);
        }
        let entries = &mut entries[..];
        let (mut old, mut new) = (std::mem::replace(&mut entries[index].term, result), result);
        // A variable observes a change of sort, one level below the deepest operator of its pattern.
        let mut remaining_depth = self.get_shape(self.get_tag(result)).max_depth as usize;
        while index > 0 {
            let (parent, argument) = (entries[index].parent as usize, entries[index].argument);
            let Entry { term: parent_term, dirty_children, .. } = entries[parent];
            let has_same_sort = self.have_same_sort(old, new);
            if !has_same_sort {
                remaining_depth = self.pattern_depth + 1;
            } else if remaining_depth == 0 || self.get_shape(parent_term.tag()).inspected_arguments >> argument & 1 == 0
            {
                return mark_dirty(entries, index);
            }
            // A pending change never alters a sort, so `old` has the sort of the parent's argument.
            new = self.replace_argument(parent_term, argument as usize, new, has_same_sort);
            entries[parent].term = new;
            entries[parent].dirty_children &= !entries[parent].get_child_bit(index);
            if dirty_children & !entries[parent].get_child_bit(index) != 0 {
                new = self.rebuild_dirty(entries, parent);
            }
            (index, old, remaining_depth) = (parent, parent_term, remaining_depth - 1);
            self.invalidated.push(index);
        }
    }

    #[inline(always)]
    fn replace_argument(&self, parent: TermRef, argument: usize, term: TermRef, has_same_sort: bool) -> TermRef {
        if has_same_sort {
            self.runtime.heap.copy_with_field(parent, argument, term)
        } else {
            std::hint::cold_path();
            self.runtime.with_argument(parent, argument, term)
        }
    }

    /// Applies the pending changes below the entry `top` to its term, and returns that term.
    #[inline(never)]
    fn rebuild_dirty(&self, entries: &mut [Entry], top: usize) -> TermRef {
        let mut index = top;
        loop {
            let Entry { term, dirty_children, parent, first_child, argument, .. } = entries[index];
            if dirty_children != 0 {
                entries[index].dirty_children &= dirty_children - 1;
                index = (first_child + dirty_children.trailing_zeros()) as usize;
            } else if index == top {
                return term;
            } else {
                index = parent as usize;
                entries[index].term = self.runtime.heap.copy_with_field(entries[index].term, argument as usize, term);
            }
        }
    }

    /// Rewinds the search to the expanded entry `target`, and flags the terms in which it found no redex.
    #[inline(always)]
    fn rewind_to(&mut self, entries: &mut Vec<Entry>, target: usize) {
        let retained_count = entries[target].first_child as usize;
        for index in target..retained_count.min(self.next) {
            if entries[index].dirty_children != 0 {
                self.rebuild_dirty(entries, index);
            }
        }
        if target < self.last_leaf {
            self.flag_irreducible(&entries[target..self.last_leaf]);
            self.last_leaf = target;
        }
        entries.truncate(retained_count);
        self.next = target;
    }

    #[inline(never)]
    fn flag_irreducible(&self, expanded_entries: &[Entry]) {
        for &Entry { term, .. } in expanded_entries.iter().rev() {
            if !term.is_none() && !self.is_irreducible(term, Flags::NO_REDEX_BELOW) {
                let mut searchable = iter_bits(self.get_shape(term.tag()).searchable_arguments);
                if searchable.all(|argument| self.is_irreducible(term.get_field(argument), NO_REDEX)) {
                    term.set_flag(Flags::NO_REDEX_BELOW);
                }
            }
        }
    }

    /// The entry `top` is expanded, and has no pending change below it.
    #[inline(always)]
    fn remove_descendants(&self, entries: &mut [Entry], top: usize) {
        if entries[top].child_count == 0 {
            return;
        }
        let mut pending = smallvec::SmallVec::<usize, 8>::from([top]);
        while let Some(index) = pending.pop() {
            let first_child = entries[index].first_child as usize;
            let children = first_child..first_child + std::mem::take(&mut entries[index].child_count) as usize;
            entries[children.clone()].iter_mut().for_each(|child| child.term = TermRef::NONE);
            pending.extend(children.filter(|child| *child < self.next));
        }
    }
}

/// Records in the ancestors of the entry `index` that its term has changed.
#[inline(always)]
fn mark_dirty(entries: &mut [Entry], mut index: usize) {
    while index > 0 {
        let parent_index = entries[index].parent as usize;
        let parent = &mut entries[parent_index];
        let child_bit = parent.get_child_bit(index);
        if parent.dirty_children & child_bit != 0 {
            return;
        }
        (parent.dirty_children, index) = (parent.dirty_children | child_bit, parent_index);
    }
}
