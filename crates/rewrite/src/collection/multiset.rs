//! Insertion, removal and union on multisets, which are sequences sorted in term order.

use std::cmp::Ordering;

use itertools::Itertools;
use smallvec::SmallVec;

use super::CollectionOps;
use super::rope::{MAX_LEAF_LEN, SHORT_LEAF_LEN, collect_elements, find_leaf, get_element, partition_point};
use crate::heap::{CellKind, End, TermRef, WORD_BYTES};

const SMALL_LEAF_LEN: usize = 6;
/// A multiset that is one leaf stays one up to this length, as one copy is faster than a splice for each change.
const LARGE_LEAF_LEN: usize = 64;

impl CollectionOps<'_> {
    /// Returns `subject` without the elements at `removed_indices` and with all of `added`, or `NONE` if that is empty.
    ///
    /// `added[i]` is first tried at position `removed_indices[i]`, where an updated element usually belongs.
    #[inline]
    pub(crate) fn update_multiset(self, mut subject: TermRef, removed_indices: &[usize], added: &[TermRef]) -> TermRef {
        let tag = self.theory_data.tag;
        if added.iter().all(|part| !part.is_none() && !part.has_tag(tag) && !self.is_identity(*part)) {
            return self.update_elements(subject, removed_indices, added);
        }
        let (mut small_parts, mut large_parts) = (SmallVec::<TermRef, 16>::new(), SmallVec::<TermRef, 2>::new());
        for part in added {
            match self.as_slice(part) {
                Some([]) => {}
                Some([element]) => small_parts.push(*element),
                _ if subject.is_none() => subject = *part,
                Some(elements) if elements.len() <= SHORT_LEAF_LEN => small_parts.extend(elements),
                _ => large_parts.push(*part),
            }
        }
        let edited = self.update_elements(subject, removed_indices, &small_parts);
        large_parts.into_iter().fold(edited, |term, part| {
            self.maybe_convert_to_counted(self.to_term(self.union_nodes(self.to_node(term), part)))
        })
    }

    /// A faster `update_multiset` for an `element` that precedes all of a long `multiset`, as in the result of a function
    /// that maps the first element and recurses on the rest. Returns `None` in other cases.
    #[inline(always)]
    pub(crate) fn try_prepend_least(self, element: TermRef, multiset: TermRef) -> Option<TermRef> {
        let elements =
            (!multiset.is_none() && multiset.has_tag(self.theory_data.tag)).then(|| multiset.as_leaf())??;
        let is_least = elements.len() >= SHORT_LEAF_LEN
            && matches!(self.as_slice(&element), Some([_]))
            && self.runtime.compare_terms(element, elements[0]).is_lt();
        is_least.then(|| self.extend_node(multiset, &[element], End::Front))
    }

    #[inline]
    fn update_elements(self, subject: TermRef, removed_indices: &[usize], added: &[TermRef]) -> TermRef {
        let view = self.as_slice(&subject);
        if view.is_none() && subject.as_counted().is_some() {
            return self.update_counted(subject, removed_indices, added);
        }
        let len = view.map_or_else(|| subject.len(), <[TermRef]>::len);
        match (removed_indices, added) {
            ([], []) => return if len == 0 { TermRef::NONE } else { subject },
            (_, [element]) if removed_indices.len() == len => return *element,
            ([], [element])
                if len == 1
                    && let order @ (Ordering::Less | Ordering::Greater) =
                        self.runtime.compare_terms(subject, *element) =>
            {
                return self.make_flat(&if order.is_lt() { [subject, *element] } else { [*element, subject] }, 0);
            }
            ([0], []) if len > 2 => return self.slice_node(subject, 1, len),
            ([], [element]) if len >= SHORT_LEAF_LEN => {
                if self.runtime.compare_terms(*element, subject.first()).is_lt() {
                    return self.extend_node(subject, added, End::Front);
                }
                if self.runtime.compare_terms(get_element(subject, len - 1), *element).is_lt() {
                    return self.extend_node(subject, added, End::Back);
                }
            }
            _ => {}
        }
        match view {
            Some(elements) if len.max(len + added.len() - removed_indices.len()) <= LARGE_LEAF_LEN => {
                let classes =
                    if len > 1 { subject.collection_header().classes } else { self.collect_classes(elements) };
                if len > 1 && self.is_in_place_update(elements, removed_indices, added) {
                    self.runtime.heap.copy_with_elements(subject, elements, removed_indices, added)
                } else if len + added.len() <= SMALL_LEAF_LEN {
                    self.update_leaf::<SMALL_LEAF_LEN>(elements, classes, removed_indices, added)
                } else {
                    self.maybe_convert_to_counted(if len + added.len() <= MAX_LEAF_LEN {
                        self.update_leaf::<MAX_LEAF_LEN>(elements, classes, removed_indices, added)
                    } else {
                        self.update_leaf::<LARGE_LEAF_LEN>(elements, classes, removed_indices, added)
                    })
                }
            }
            _ => self.maybe_convert_to_counted(self.to_term(self.update_rope(
                self.to_node(subject),
                removed_indices,
                added,
            ))),
        }
    }

    /// Returns true if each added element has the operator and the sort of the one it replaces, and no neighbour has
    /// that operator, as with the attributes of an object.
    #[inline(always)]
    fn is_in_place_update(self, elements: &[TermRef], removed_indices: &[usize], added: &[TermRef]) -> bool {
        removed_indices.len() == added.len()
            && self.runtime.program.theory.memberships.is_empty()
            && removed_indices.iter().zip(added).all(|(&removed_index, new)| {
                let (old, new) = (self.runtime.get_header(elements[removed_index]), self.runtime.get_header(*new));
                let differs =
                    |index: usize| elements.get(index).is_none_or(|other| self.runtime.get_tag(*other) != old.tag);
                old.cell_kind == CellKind::Free
                    && (old.tag, old.sort) == (new.tag, new.sort)
                    && differs(removed_index.wrapping_sub(1))
                    && differs(removed_index + 1)
            })
    }

    #[inline]
    fn update_leaf<const ROOM: usize>(
        self,
        elements: &[TermRef],
        classes: u16,
        removed_indices: &[usize],
        added: &[TermRef],
    ) -> TermRef {
        let (mut all, mut len) = ([TermRef::NONE; ROOM], elements.len());
        if ROOM == SMALL_LEAF_LEN {
            // A call of `memcpy` would cost more than the copy.
            (0..SMALL_LEAF_LEN).for_each(|index| all[index] = elements.get(index).copied().unwrap_or(TermRef::NONE));
        } else {
            all[..len].copy_from_slice(elements);
        }
        let (mut removed, mut replaced) = (0u64, 0u64);
        for (index, &removed_index) in removed_indices.iter().enumerate() {
            let neighbours = || {
                (
                    removed_index.checked_sub(1).map(|before| all[before]),
                    (removed_index + 1 < len).then(|| all[removed_index + 1]),
                )
            };
            match added.get(index) {
                Some(&element) if self.can_replace(element, all[removed_index], neighbours) => {
                    all[removed_index] = element;
                    replaced |= 1 << index;
                }
                _ => removed |= 1 << removed_index,
            }
        }
        if ROOM > SMALL_LEAF_LEN {
            while let Some(index) = removed.checked_ilog2() {
                all.copy_within(index as usize + 1..len, index as usize);
                (len, removed) = (len - 1, removed ^ 1 << index);
            }
        } else if removed != 0 {
            let first = removed.trailing_zeros() as usize;
            len = first;
            for index in first..elements.len() {
                all[len] = all[index];
                len += usize::from(removed >> index & 1 == 0);
            }
        }
        for (index, &element) in added.iter().enumerate() {
            if replaced >> index & 1 == 0 {
                let found = self.search_leaf(&all[..len], element);
                let (Ok(at) | Err(at)) = found;
                if found.is_err() || !self.is_idempotent(element) {
                    let mut carried = found.inspect(|_| self.record_duplicate()).map_or(element, |at| all[at]);
                    if ROOM > SMALL_LEAF_LEN {
                        all.copy_within(at..len, at + 1);
                        all[at] = carried;
                    } else {
                        all[at..len + 1].iter_mut().for_each(|slot| carried = std::mem::replace(slot, carried));
                    }
                    len += 1;
                }
            }
        }
        self.make_term(&all[..len], classes | self.collect_classes(added))
    }

    #[inline(always)]
    fn search_leaf(self, elements: &[TermRef], element: TermRef) -> Result<usize, usize> {
        let (mut low, mut high) = (0, elements.len());
        while low < high {
            let middle = (low + high) / 2;
            match self.runtime.compare_terms(elements[middle], element) {
                Ordering::Less => low = middle + 1,
                Ordering::Equal => return Ok(middle),
                Ordering::Greater => high = middle,
            }
        }
        Err(low)
    }

    #[inline(always)]
    fn can_replace(
        self,
        new: TermRef,
        old: TermRef,
        neighbours: impl FnOnce() -> (Option<TermRef>, Option<TermRef>),
    ) -> bool {
        self.runtime.get_tag(new) == self.runtime.get_tag(old) && {
            let (before, after) = neighbours();
            before.is_none_or(|before| self.runtime.compare_terms(before, new).is_lt())
                && after.is_none_or(|after| self.runtime.compare_terms(new, after).is_lt())
        }
    }

    #[inline]
    pub(super) fn is_idempotent(self, element: TermRef) -> bool {
        self.theory_data.idempotent_sort.is_some_and(|sort| self.runtime.has_sort(element, sort))
    }

    #[inline(never)]
    fn update_rope(self, mut node: TermRef, removed_indices: &[usize], added: &[TermRef]) -> TermRef {
        let (mut removed, mut to_insert) = (SmallVec::<usize, 8>::new(), SmallVec::<TermRef, 8>::new());
        for (index, &removed_index) in removed_indices.iter().enumerate() {
            let (leaf, start) = find_leaf(&node, removed_index);
            let at =
                |index: usize| leaf.get(index.wrapping_sub(start)).copied().unwrap_or_else(|| get_element(node, index));
            let neighbours = || {
                (removed_index.checked_sub(1).map(at), (removed_index + 1 < node.len()).then(|| at(removed_index + 1)))
            };
            match added.get(index) {
                Some(&element) if self.can_replace(element, at(removed_index), neighbours) => {
                    node = self.splice_node(node, removed_index, 1, Some(element))
                }
                element => {
                    removed.push(removed_index);
                    to_insert.extend(element.copied());
                }
            }
        }
        to_insert.extend(added.get(removed_indices.len()..).unwrap_or_default());
        removed.sort_unstable();
        node = removed.iter().rev().fold(node, |node, removed_index| self.remove_element(node, *removed_index));
        if to_insert.len() <= MAX_LEAF_LEN {
            return to_insert.into_iter().fold(node, |node, element| self.insert_element(node, element));
        }
        let mut sorted = to_insert.into_vec();
        self.sort_elements(&mut sorted, true);
        self.union_nodes(node, self.make_flat(&sorted, 0))
    }

    pub(super) fn remove_element(self, node: TermRef, index: usize) -> TermRef {
        match index {
            _ if node.as_counted().is_some() => self.to_node(self.update_counted(node, &[index], &[])),
            0 => self.slice_node(node, 1, node.len()),
            _ if index + 1 == node.len() => self.slice_node(node, 0, index),
            _ => self.splice_node(node, index, 1, None),
        }
    }

    /// Binary search: returns `Ok` with the index of `element`, or `Err` with its insertion index.
    pub(crate) fn search_element(self, node: TermRef, element: TermRef) -> Result<usize, usize> {
        let Some(node) = node.to_option() else { return Err(0) };
        let at = partition_point(node, |other| self.runtime.compare_terms(other, element).is_lt());
        if at < node.len() && self.runtime.are_equal(get_element(node, at), element) { Ok(at) } else { Err(at) }
    }

    pub(crate) fn insert_element(self, node: TermRef, element: TermRef) -> TermRef {
        match self.search_element(node, element) {
            _ if node.is_none() => self.make_flat(&[element], 0),
            Ok(_) if self.is_idempotent(element) => node,
            Ok(at) => {
                self.record_duplicate();
                self.splice_node(node, at, 0, Some(get_element(node, at)))
            }
            Err(at) => self.splice_node(node, at, 0, Some(element)),
        }
    }

    fn union_nodes(self, a: TermRef, b: TermRef) -> TermRef {
        if a.is_none() || b.is_none() {
            return a.to_option().unwrap_or(b);
        }
        if let Some(united) = self.union_counted(a, b) {
            return united;
        }
        let (a, b) = (self.to_rope(a), self.to_rope(b));
        let (small, large) = if a.len() <= b.len() { (a, b) } else { (b, a) };
        let precedes =
            |a: TermRef, b: TermRef| self.runtime.compare_terms(get_element(a, a.len() - 1), b.first()).is_lt();
        for (left, right, end) in [(small, large, End::Front), (large, small, End::Back)] {
            if precedes(left, right) {
                let small_parts = small.as_leaf().filter(|small_parts| small_parts.len() <= MAX_LEAF_LEN);
                return small_parts.map_or_else(
                    || self.join_nodes(left, right),
                    |small_parts| self.extend_node(large, small_parts, end),
                );
            }
        }
        if small.len() * MAX_LEAF_LEN < large.len() {
            return collect_elements(&small).iter().fold(large, |node, element| self.insert_element(node, *element));
        }
        self.runtime.check_memory((a.len() + b.len()) * WORD_BYTES);
        let (xs, ys) = (collect_elements(&a), collect_elements(&b));
        let mut merged =
            xs.iter().merge_by(ys.iter(), |x, y| self.runtime.compare_terms(**x, **y).is_le()).copied().collect();
        self.share_duplicates(&mut merged, true);
        self.make_flat(&merged, a.collection_header().classes | b.collection_header().classes)
    }

    pub(super) fn sort_elements(self, elements: &mut Vec<TermRef>, apply_idempotence: bool) {
        elements.sort_by(|a, b| self.runtime.compare_terms(*a, *b));
        self.share_duplicates(elements, apply_idempotence);
    }

    fn share_duplicates(self, sorted: &mut Vec<TermRef>, apply_idempotence: bool) {
        sorted.dedup_by(|later, earlier| {
            self.runtime.are_equal(*earlier, *later) && {
                self.record_duplicate();
                *later = *earlier;
                apply_idempotence && self.is_idempotent(*later)
            }
        });
    }
}
