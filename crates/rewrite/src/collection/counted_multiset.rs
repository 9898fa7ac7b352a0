//! Run-length encoded multisets, for many copies of a few elements, such as the marking of a Petri net. A counted
//! multiset stores each element once, with its multiplicity. It is always an entire term, never part of a rope.

use itertools::{EitherOrBoth, Itertools};
use smallvec::SmallVec;

use super::CollectionOps;
use super::rope::{MAX_COLLECTION_LEN, MAX_LEAF_LEN, collect_elements, find_leaf, partition_point};
use crate::heap::{CollectionHeader, MultiplicityEntry, TermRef};
use crate::runtime::Runtime;

const MAX_ENTRIES: usize = 64;
const INLINE_ENTRIES: usize = 12;
/// Shorter multisets are scanned by native code, which is faster still.
const MIN_COUNTED_LEN: usize = 13;
/// The minimum mean multiplicity for conversion to a counted multiset.
const MIN_MEAN_MULTIPLICITY: usize = 3;
/// After this many duplicates have been added to an operator's multisets, the next one is checked for conversion.
const CONVERSION_CHECK_INTERVAL: u32 = 16;

/// Distinct elements in order, each with its count.
pub(crate) type Multiplicities = SmallVec<(TermRef, usize), 16>;

/// Returns true if a multiset is smaller with multiplicities than without. This holds for every counted multiset.
#[inline(always)]
pub(crate) fn has_many_copies(len: usize, distinct_count: usize) -> bool {
    len >= MIN_COUNTED_LEN && 2 * distinct_count <= len
}

#[inline(always)]
pub(super) fn find_entry(entries: &[MultiplicityEntry], index: usize) -> &MultiplicityEntry {
    &entries[entries.iter().take_while(|run| run.end <= index).count()]
}

pub(crate) fn collect_multiplicities(multiset: TermRef) -> Multiplicities {
    let mut multiplicities = Multiplicities::new();
    for_each_distinct(multiset, |element, count| multiplicities.push((element, count)));
    multiplicities
}

#[inline(always)]
pub(crate) fn for_each_distinct(multiset: TermRef, mut visit: impl FnMut(TermRef, usize)) {
    let mut start = 0;
    match multiset.as_counted() {
        Some(entries) => {
            entries.iter().for_each(|run| visit(run.element, run.end - std::mem::replace(&mut start, run.end)))
        }
        None => collect_elements(&multiset).chunk_by(TermRef::eq).for_each(|run| visit(run[0], run.len())),
    }
}

/// The element of a multiset at an index, and the index after its last copy.
pub(crate) fn find_run_end(runtime: &Runtime, multiset: TermRef, index: usize) -> (TermRef, usize) {
    if let Some(entries) = multiset.as_counted() {
        let run = find_entry(entries, index);
        return (run.element, run.end);
    }
    let (leaf, start) = find_leaf(&multiset, index);
    let copied = leaf[index - start];
    let nearby = leaf[index - start..].iter().take(MAX_LEAF_LEN).position(|element| *element != copied);
    let far = || partition_point(multiset, |element| runtime.compare_terms(element, copied).is_le());
    (copied, nearby.map_or_else(far, |copies| index + copies))
}

impl CollectionOps<'_> {
    /// Builds the node with these `multiplicities`. `class_superset` includes their classes, or is 0.
    #[inline]
    pub(crate) fn build_from_multiplicities(self, multiplicities: &[(TermRef, usize)], class_superset: u16) -> TermRef {
        let len = multiplicities.iter().map(|(_, count)| count).sum();
        self.try_make_counted(multiplicities, len, class_superset)
            .unwrap_or_else(|| self.expand_multiplicities(multiplicities, len))
    }

    #[inline(always)]
    fn try_make_counted(self, multiplicities: &[(TermRef, usize)], len: usize, class_superset: u16) -> Option<TermRef> {
        if !has_many_copies(len, multiplicities.len()) || len > MAX_COLLECTION_LEN || multiplicities.len() > MAX_ENTRIES
        {
            return None;
        }
        let (sort, classes) = match self.get_common_sort(class_superset) {
            Some(sort) => (sort, class_superset),
            None => {
                let classes = multiplicities.iter().fold(0, |classes, (element, _)| classes | self.get_class(*element));
                (self.get_sort_of_classes(classes)?, classes)
            }
        };
        Some(self.runtime.heap.allocate_counted(
            self.theory_data.tag,
            sort,
            CollectionHeader { len: len as u32, classes, height: 0 },
            multiplicities,
        ))
    }

    #[inline(never)]
    fn expand_multiplicities(self, multiplicities: &[(TermRef, usize)], len: usize) -> TermRef {
        if len > MAX_LEAF_LEN * multiplicities.len() {
            return multiplicities.iter().fold(TermRef::NONE, |node, (element, count)| {
                self.join_nodes(node, self.repeat_element(*element, *count))
            });
        }
        let mut all = SmallVec::<TermRef, MAX_LEAF_LEN>::new();
        multiplicities.iter().for_each(|(element, count)| (0..*count).for_each(|_| all.push(*element)));
        self.make_flat(&all, 0)
    }

    /// Both halves are the same rope, so this takes O(log n).
    fn repeat_element(self, element: TermRef, count: usize) -> TermRef {
        if count <= MAX_LEAF_LEN {
            return self.make_flat(&[element; MAX_LEAF_LEN][..count], 0);
        }
        let half = self.repeat_element(element, count / 2);
        self.join_nodes(half, self.join_nodes(half, self.repeat_element(element, count % 2)))
    }

    /// Returns `node` as a rope, which supports slicing and concatenation.
    #[inline]
    pub(super) fn to_rope(self, node: TermRef) -> TermRef {
        if node.as_counted().is_some() {
            self.expand_multiplicities(&collect_multiplicities(node), node.len())
        } else {
            node
        }
    }

    #[inline(never)]
    pub(super) fn update_counted(self, subject: TermRef, removed_indices: &[usize], added: &[TermRef]) -> TermRef {
        match subject.as_counted().map_or(0, <[_]>::len) + added.len() {
            ..=INLINE_ENTRIES => {
                self.update_multiplicities(subject, removed_indices, added, &mut [(TermRef::NONE, 0); INLINE_ENTRIES])
            }
            capacity => {
                self.update_multiplicities(subject, removed_indices, added, &mut vec![(TermRef::NONE, 0); capacity])
            }
        }
    }

    /// `multiplicities` is a buffer for the entries of `subject`, plus one for each added element.
    #[inline(always)]
    fn update_multiplicities(
        self,
        subject: TermRef,
        removed_indices: &[usize],
        added: &[TermRef],
        multiplicities: &mut [(TermRef, usize)],
    ) -> TermRef {
        let entries = subject.as_counted().unwrap_or_default();
        let (mut len, mut start) = (entries.len(), 0);
        for (slot, entry) in multiplicities.iter_mut().zip(entries) {
            *slot = (entry.element, entry.end - std::mem::replace(&mut start, entry.end));
        }
        let mut has_empty_entry = false;
        for &removed_index in removed_indices {
            let count = &mut multiplicities[entries.iter().take_while(|entry| entry.end <= removed_index).count()].1;
            *count -= 1;
            has_empty_entry |= *count == 0;
        }
        let mut classes = subject.collection_header().classes;
        for &element in added {
            // There are few entries, and most additions are of an element that has one.
            let position = match multiplicities[..len].iter().position(|(other, _)| *other == element) {
                Some(position) => Ok(position),
                None => {
                    multiplicities[..len].binary_search_by(|(other, _)| self.runtime.compare_terms(*other, element))
                }
            };
            match position {
                Ok(at) => {
                    multiplicities[at].1 += usize::from(multiplicities[at].1 == 0 || !self.is_idempotent(element))
                }
                Err(at) => {
                    let mut carried = (element, 1);
                    (len, classes) = (len + 1, classes | self.get_class(element));
                    multiplicities[at..len].iter_mut().for_each(|run| carried = std::mem::replace(run, carried));
                }
            }
        }
        if has_empty_entry {
            for index in 0..std::mem::take(&mut len) {
                multiplicities[len] = multiplicities[index];
                len += usize::from(multiplicities[index].1 > 0);
            }
        }
        let multiplicities = &multiplicities[..len];
        let element_count = multiplicities.iter().map(|(_, count)| count).sum();
        self.try_make_counted(multiplicities, element_count, classes)
            .unwrap_or_else(|| self.to_term(self.expand_multiplicities(multiplicities, element_count)))
    }

    /// Returns the union of `a` and `b`, if one is counted and the other is short or counted.
    pub(super) fn union_counted(self, a: TermRef, b: TermRef) -> Option<TermRef> {
        let is_small = |node: TermRef| node.as_counted().is_some() || node.len() <= MAX_ENTRIES;
        if !(is_small(a) && is_small(b)) || a.as_counted().or(b.as_counted()).is_none() {
            return None;
        }
        let merged = collect_multiplicities(a)
            .into_iter()
            .merge_join_by(collect_multiplicities(b), |x, y| self.runtime.compare_terms(x.0, y.0));
        let sum = |pair: EitherOrBoth<(TermRef, usize)>| {
            pair.reduce(|(element, x), (_, y)| (element, if self.is_idempotent(element) { 1 } else { x + y }))
        };
        Some(self.build_from_multiplicities(
            &merged.map(sum).collect::<Multiplicities>(),
            a.collection_header().classes | b.collection_header().classes,
        ))
    }

    #[inline(always)]
    pub(super) fn record_duplicate(self) {
        self.theory_data.copies_added.update(|copies| copies.saturating_add(1));
    }

    /// Returns `term`, converted to a counted multiset if a check is due and it has enough duplicates.
    #[inline(always)]
    pub(super) fn maybe_convert_to_counted(self, term: TermRef) -> TermRef {
        if self.theory_data.copies_added.get() < CONVERSION_CHECK_INTERVAL {
            term
        } else {
            self.try_convert_to_counted(term).unwrap_or(term)
        }
    }

    #[cold]
    fn try_convert_to_counted(self, term: TermRef) -> Option<TermRef> {
        self.theory_data.copies_added.set(0);
        let len = Some(self.count_elements(term)).filter(|len| *len >= MIN_COUNTED_LEN)?;
        let (mut multiplicities, mut start) = (Multiplicities::new(), 0);
        while start < len {
            if multiplicities.len() == MAX_ENTRIES.min(len / MIN_MEAN_MULTIPLICITY) {
                return None;
            }
            let (element, end) = find_run_end(self.runtime, term, start);
            multiplicities.push((element, end - std::mem::replace(&mut start, end)));
        }
        self.try_make_counted(&multiplicities, len, term.collection_header().classes)
    }
}
