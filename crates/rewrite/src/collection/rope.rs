//! Ropes: persistent AVL trees whose leaves are arrays or slices of arrays. The heights of siblings differ by at most
//! one.
//!
//! Dropping an end of a leaf is O(1), and so is extending it if its buffer has spare capacity. Anything else is O(log
//! n).

use std::borrow::Cow;

use super::CollectionOps;
use super::counted_multiset::find_entry;
use crate::heap::{CollectionHeader, End, Flags, GrowResult, TermRef, WORD_BYTES};

/// Leaves up to this length are copied on update. Longer ones are split.
pub(crate) const MAX_LEAF_LEN: usize = 32;
/// Shorter leaves are copied without spare capacity.
pub(super) const SHORT_LEAF_LEN: usize = 6;
pub(super) const MAX_COLLECTION_LEN: usize = 1 << 30;

/// Returns a contiguous slice that contains element `index`, and the index of its first element.
#[inline]
pub(crate) fn find_leaf(mut node: &TermRef, index: usize) -> (&[TermRef], usize) {
    let mut start = 0;
    loop {
        if let Some(elements) = node.as_leaf() {
            return (elements, start);
        }
        if let Some(entries) = node.as_counted() {
            return (std::slice::from_ref(&find_entry(entries, index).element), index);
        }
        let (left, right) = node.borrow_halves();
        (node, start) = if index - start < left.len() { (left, start) } else { (right, start + left.len()) };
    }
}

#[inline]
pub(crate) fn get_element(node: TermRef, index: usize) -> TermRef {
    let (elements, start) = find_leaf(&node, index);
    elements[index - start]
}

#[inline]
pub(crate) fn collect_elements(node: &TermRef) -> Cow<'_, [TermRef]> {
    fn append_elements(node: TermRef, all: &mut Vec<TermRef>) {
        match node.as_leaf() {
            Some(elements) => all.extend_from_slice(elements),
            None if let Some(entries) = node.as_counted() => {
                entries.iter().for_each(|entry| all.resize(entry.end, entry.element))
            }
            None => <[TermRef; 2]>::from(node.children()).into_iter().for_each(|half| append_elements(half, all)),
        }
    }
    node.as_leaf().map(Cow::Borrowed).unwrap_or_else(|| {
        let mut all = Vec::with_capacity(node.len());
        append_elements(*node, &mut all);
        Cow::Owned(all)
    })
}

/// The index of the first element that is not `before`.
#[inline]
pub(crate) fn partition_point(node: TermRef, before: impl Fn(TermRef) -> bool) -> usize {
    search_rope(node, before, |_, _| ())
}

/// As `partition_point`. `on_leaf` receives the leaf in which the search ends, and the index of its first element.
#[inline(always)]
pub(crate) fn search_rope(
    mut node: TermRef,
    before: impl Fn(TermRef) -> bool,
    on_leaf: impl FnOnce(&[TermRef], usize),
) -> usize {
    let mut start = 0;
    loop {
        if let Some(elements) = node.as_leaf() {
            on_leaf(elements, start);
            let (mut low, mut high) = (0, elements.len());
            while low < high {
                let middle = (low + high) / 2;
                (low, high) = if before(elements[middle]) { (middle + 1, high) } else { (low, middle) };
            }
            return start + low;
        }
        if let Some(entries) = node.as_counted() {
            return entries[..entries.partition_point(|entry| before(entry.element))]
                .last()
                .map_or(0, |entry| entry.end);
        }
        let (left, right) = node.children();
        (node, start) = if before(right.first()) { (right, start + node.len() - right.len()) } else { (left, start) };
    }
}

fn get_height(node: TermRef) -> u16 {
    node.collection_header().height
}

impl CollectionOps<'_> {
    /// `class_superset` includes the classes of `elements`, or is 0.
    #[inline]
    pub(crate) fn make_flat(self, elements: &[TermRef], class_superset: u16) -> TermRef {
        if elements.is_empty() {
            return TermRef::NONE;
        }
        let (sort, classes) = self.get_sort_and_classes(elements, class_superset);
        self.runtime.heap.allocate_flat(self.theory_data.tag, sort, classes, elements)
    }

    #[inline(always)]
    pub(super) fn make_slice(self, owner: TermRef, elements: &[TermRef], class_superset: u16) -> TermRef {
        let (sort, classes) = self.get_sort_and_classes(elements, class_superset);
        self.runtime.heap.allocate_slice(self.theory_data.tag, sort, classes, owner, elements)
    }

    #[inline(always)]
    fn make_branch(self, left: TermRef, right: TermRef) -> TermRef {
        let (a, b) = (left.collection_header(), right.collection_header());
        let header =
            CollectionHeader { len: a.len + b.len, classes: a.classes | b.classes, height: a.height.max(b.height) + 1 };
        if header.len as usize > MAX_COLLECTION_LEN {
            self.runtime.abort_with_limit(
                format!("a list or multiset has more than {MAX_COLLECTION_LEN} elements"),
                "check that it stops growing",
            );
        }
        let sort = (self.get_common_sort(header.classes))
            .unwrap_or_else(|| self.get_pair_sort(self.runtime.get_sort(left), self.runtime.get_sort(right)));
        self.runtime.heap.allocate_branch(self.theory_data.tag, sort, header, left, right)
    }

    pub(super) fn join_nodes(self, left: TermRef, right: TermRef) -> TermRef {
        if left.is_none() || right.is_none() {
            return left.to_option().unwrap_or(right);
        }
        if get_height(left) > get_height(right) + 1 {
            let (outer, inner) = left.children();
            return self.make_balanced(outer, self.join_nodes(inner, right));
        }
        if get_height(right) > get_height(left) + 1 {
            let (inner, outer) = right.children();
            return self.make_balanced(self.join_nodes(left, inner), outer);
        }
        match (left.as_leaf(), right.as_leaf()) {
            (Some(a), Some(b)) if a.len() + b.len() <= MAX_LEAF_LEN / 2 => {
                self.concatenate_leaf([a, b, &[]], left.collection_header().classes | right.collection_header().classes)
            }
            _ => self.make_branch(left, right),
        }
    }

    /// The heights differ by two at most.
    fn make_balanced(self, left: TermRef, right: TermRef) -> TermRef {
        if get_height(left) > get_height(right) + 1 {
            let (outer, inner) = left.children();
            if get_height(outer) >= get_height(inner) {
                return self.make_branch(outer, self.make_branch(inner, right));
            }
            return self
                .make_branch(self.make_branch(outer, inner.children().0), self.make_branch(inner.children().1, right));
        }
        if get_height(right) > get_height(left) + 1 {
            let (inner, outer) = right.children();
            if get_height(outer) >= get_height(inner) {
                return self.make_branch(self.make_branch(left, inner), outer);
            }
            return self
                .make_branch(self.make_branch(left, inner.children().0), self.make_branch(inner.children().1, outer));
        }
        self.make_branch(left, right)
    }

    /// `pieces` hold at most `MAX_LEAF_LEN` elements in total.
    #[inline]
    fn concatenate_leaf(self, pieces: [&[TermRef]; 3], class_superset: u16) -> TermRef {
        let (mut all, mut len) = ([TermRef::NONE; MAX_LEAF_LEN], 0);
        for piece in pieces {
            all[len..len + piece.len()].copy_from_slice(piece);
            len += piece.len();
        }
        self.make_flat(&all[..len], class_superset)
    }

    /// The node of elements `from..to`.
    #[inline]
    pub(crate) fn slice_node(self, node: TermRef, from: usize, to: usize) -> TermRef {
        match node.as_leaf() {
            _ if from >= to => TermRef::NONE,
            _ if to - from == node.len() => node,
            Some(elements) => self.make_slice(node.owner(), &elements[from..to], node.collection_header().classes),
            None => self.slice_branch(node, from, to),
        }
    }

    #[inline(never)]
    fn slice_branch(self, node: TermRef, from: usize, to: usize) -> TermRef {
        let (left, right) = node.children();
        let middle = left.len();
        self.join_balanced(
            self.slice_node(left, from, to.min(middle)),
            self.slice_node(right, from.saturating_sub(middle), to.saturating_sub(middle)),
        )
    }

    /// Adds a few elements at one end.
    #[inline]
    pub(super) fn extend_node(self, node: TermRef, added: &[TermRef], end: End) -> TermRef {
        let Some(elements) = node.as_leaf() else { return self.extend_branch(node, added, end) };
        let class_superset = node.collection_header().classes | self.collect_classes(added);
        match self.runtime.heap.grow_in_place(node, elements, added, end) {
            GrowResult::Grown(owner, elements) => self.make_slice(owner, elements, class_superset),
            growth => self.reallocate_leaf(node, added, end, matches!(growth, GrowResult::Full), class_superset),
        }
    }

    #[inline(never)]
    fn extend_branch(self, node: TermRef, added: &[TermRef], end: End) -> TermRef {
        let (left, right) = node.children();
        match end {
            End::Front => self.join_balanced(self.extend_node(left, added, end), right),
            End::Back => self.join_balanced(left, self.extend_node(right, added, end)),
        }
    }

    /// A long leaf moves to a larger buffer only once, or adding to one shared leaf many times would be quadratic.
    #[inline(never)]
    fn reallocate_leaf(self, leaf: TermRef, added: &[TermRef], end: End, full: bool, class_superset: u16) -> TermRef {
        let (elements, owner) = (leaf.as_leaf().unwrap_or_default(), leaf.owner());
        if elements.len() > MAX_LEAF_LEN {
            if !full || owner.has_flag(Flags::REALLOCATED) || elements.len() > MAX_COLLECTION_LEN / 4 {
                let added = self.make_flat(added, 0);
                return if end == End::Front { self.join_nodes(added, leaf) } else { self.join_nodes(leaf, added) };
            }
            owner.set_flag(Flags::REALLOCATED);
            self.runtime.check_memory(2 * elements.len() * WORD_BYTES);
        }
        let (front, back) = if end == End::Front { (added, elements) } else { (elements, added) };
        let (buffer, elements) = self.runtime.heap.allocate_buffer(front, back, end);
        self.make_slice(buffer, elements, class_superset)
    }

    /// Replaces `removed` elements at `index`, which is 0 or 1 of them, by `added`.
    pub(crate) fn splice_node(self, node: TermRef, index: usize, removed: usize, added: Option<TermRef>) -> TermRef {
        let (left, right) = match node.as_leaf() {
            Some(elements) if elements.len() + usize::from(added.is_some()) - removed <= MAX_LEAF_LEN => {
                let class_superset = node.collection_header().classes | self.collect_classes(added.as_slice());
                return self.concatenate_leaf(
                    [&elements[..index], added.as_slice(), &elements[index + removed..]],
                    class_superset,
                );
            }
            Some(elements) => {
                let middle = elements.len() / 2;
                (self.slice_node(node, 0, middle), self.slice_node(node, middle, elements.len()))
            }
            None => node.children(),
        };
        match index.checked_sub(left.len()) {
            None => self.join_balanced(self.splice_node(left, index, removed, added), right),
            Some(index) => self.join_balanced(left, self.splice_node(right, index, removed, added)),
        }
    }

    /// As `join_nodes`, for halves that are probably still balanced.
    #[inline(always)]
    fn join_balanced(self, left: TermRef, right: TermRef) -> TermRef {
        let in_balance = !left.is_none() && !right.is_none() && get_height(left).abs_diff(get_height(right)) <= 1;
        if in_balance && left.len() + right.len() > MAX_LEAF_LEN / 2 {
            self.make_branch(left, right)
        } else {
            self.join_nodes(left, right)
        }
    }
}
