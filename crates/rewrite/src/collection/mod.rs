//! Lists and multisets. Both are ropes of elements; those of a multiset are sorted in term order, and equal ones are
//! the same word. A multiset with many duplicates may be stored with multiplicities instead.
//!
//! A *node* is a rope of one element or more, or `NONE` for the empty one. The *term* of a node is the node itself, its
//! one element, or the identity.

mod counted_multiset;
mod list;
mod list_split;
mod multiset;
mod partition;
mod rope;

use std::borrow::Cow;
use std::cell::Cell;

use itertools::Itertools;
use tickwright_term::signature::{SortId, SymbolId};

pub(crate) use self::counted_multiset::{
    Multiplicities, collect_multiplicities, find_run_end, for_each_distinct, has_many_copies,
};
pub(crate) use self::list_split::{ListSplit, ListVariable};
pub(crate) use self::partition::{FirstSplit, MultisetPartition, MultisetVariable, is_set};
pub(crate) use self::rope::{MAX_LEAF_LEN, collect_elements, find_leaf, get_element, partition_point, search_rope};
use super::build::BuildMode;
use super::heap::{CellKind, Flags, Header, Tag, TermRef};
use super::program::TheoryKind;
use super::runtime::Runtime;

/// Stands for all sorts beyond the first few classes.
const OTHER_CLASS: u16 = 1 << 7;
const PAIR_CACHE_SIZE: usize = 16;

#[derive(Clone, Copy)]
enum CommonSort {
    Unknown,
    Varies,
    Is(SortId),
}

/// Per-runtime data on an operator that has axioms.
pub(crate) struct TheoryData {
    pub symbol: SymbolId,
    pub tag: Tag,
    pub identity: Cell<TermRef>,
    /// The identity has one cell, so comparing words is enough.
    unique_identity: Cell<bool>,
    /// The identity is one-sided, so it can be an element.
    pub one_sided: bool,
    idempotent_sort: Option<SortId>,
    /// Duplicates added since the last check for conversion to a counted multiset.
    copies_added: Cell<u32>,
    /// By sort, a bit shared by the sorts that the declarations treat alike.
    class_of: Box<[u16]>,
    class_representatives: Vec<SortId>,
    /// By set of classes, the sort of every collection with elements of those classes. It avoids a pass over the
    /// elements.
    common_sorts: [Cell<CommonSort>; 256],
    /// The same as the header of a slice, or 0, for native code.
    pub slice_headers: [Cell<u64>; 256],
    /// As `common_sorts`, for multisets that have an element of each of the classes.
    exact_sorts: [Cell<CommonSort>; 256],
    /// A direct-mapped cache of the operator's result sort for a pair of argument sorts.
    pair_sorts: [Cell<Option<PairSort>>; PAIR_CACHE_SIZE],
}

/// The sorts of two arguments, and the operator's result sort for them.
type PairSort = ([SortId; 2], SortId);

impl Runtime {
    #[inline]
    pub(crate) fn get_collection_ops(&self, symbol: SymbolId) -> CollectionOps<'_> {
        let theory_data =
            self.tables.families[symbol.0 as usize].get().map_or_else(|| self.create_theory_data(symbol), Box::as_ref);
        CollectionOps { runtime: self, theory_data }
    }

    #[cold]
    fn create_theory_data(&self, id: SymbolId) -> &TheoryData {
        let (signature, operator) = (self.program.signature(), self.program.get_operator(id));
        let symbol = signature.symbols.get(id.0 as usize);
        let mut class_of = vec![OTHER_CLASS; signature.sorts.len()].into_boxed_slice();
        let mut class_representatives: Vec<SortId> = Vec::new();
        if let Some((symbol, table)) = symbol.zip(self.program.get_sort_table(id)) {
            let masks = |sort: &SortId| table.masks.iter().map(|masks| masks[sort.0 as usize]).collect_vec();
            for sort in signature.kind(symbol.result).sorts.iter().rev() {
                let class = class_representatives
                    .iter()
                    .position(|example| masks(example) == masks(sort))
                    .unwrap_or(class_representatives.len());
                if 1 << class < OTHER_CLASS {
                    class_of[sort.0 as usize] = 1 << class;
                    class_representatives.extend((class == class_representatives.len()).then_some(sort));
                }
            }
        }
        let theory_data = self.tables.families[id.0 as usize].get_or_init(|| {
            Box::new(TheoryData {
                symbol: id,
                tag: operator.tag,
                identity: Cell::new(TermRef::NONE),
                unique_identity: Cell::new(true),
                one_sided: operator.identity_sides.0 != operator.identity_sides.1,
                idempotent_sort: operator.idempotent_sort,
                copies_added: Cell::new(0),
                class_of,
                class_representatives,
                common_sorts: [const { Cell::new(CommonSort::Unknown) }; 256],
                slice_headers: [const { Cell::new(0) }; 256],
                exact_sorts: [const { Cell::new(CommonSort::Unknown) }; 256],
                pair_sorts: [const { Cell::new(None) }; PAIR_CACHE_SIZE],
            })
        });
        if let Some(identity) = symbol.and_then(|symbol| symbol.axioms.identity.as_ref()) {
            let identity = self.pin_term(self.instantiate_term(&identity.term, &[], &[], BuildMode::Pattern));
            theory_data.identity.set(identity);
            theory_data.unique_identity.set(self.is_unique(identity));
        }
        theory_data
    }
}

/// The operations on one operator's collections.
#[derive(Clone, Copy)]
pub(crate) struct CollectionOps<'a> {
    pub runtime: &'a Runtime,
    pub theory_data: &'a TheoryData,
}

impl CollectionOps<'_> {
    #[inline(always)]
    pub(crate) fn is_identity(self, term: TermRef) -> bool {
        let identity = self.theory_data.identity.get();
        term == identity || !self.theory_data.unique_identity.get() && self.runtime.are_equal(term, identity)
    }

    /// Returns the elements of any `term` of the kind, or `None` for a branch or a counted multiset.
    #[inline(always)]
    pub(crate) fn as_slice(self, term: &TermRef) -> Option<&[TermRef]> {
        if term.is_none() {
            Some(&[])
        } else if term.has_tag(self.theory_data.tag) {
            term.as_leaf()
        } else if self.is_identity(*term) && !self.theory_data.one_sided {
            Some(&[])
        } else {
            Some(std::slice::from_ref(term))
        }
    }

    #[inline(always)]
    pub(crate) fn count_elements(self, term: TermRef) -> usize {
        self.as_slice(&term).map_or_else(|| term.len(), <[TermRef]>::len)
    }

    #[inline]
    pub(crate) fn get_elements(self, term: &TermRef) -> Cow<'_, [TermRef]> {
        self.as_slice(term).map_or_else(|| collect_elements(term), Cow::Borrowed)
    }

    pub(crate) fn to_vec(self, term: TermRef) -> Vec<TermRef> {
        self.get_elements(&term).into_owned()
    }

    #[inline]
    pub(crate) fn to_node(self, term: TermRef) -> TermRef {
        if !term.is_none() && term.has_tag(self.theory_data.tag) {
            term
        } else {
            self.make_flat(self.as_slice(&term).unwrap_or(&[]), 0)
        }
    }

    /// Leaves an empty node as `NONE`.
    #[inline(always)]
    pub(crate) fn to_term(self, node: TermRef) -> TermRef {
        if !node.is_none() && node.len() == 1 { node.first() } else { node }
    }

    /// Leaves no elements as `NONE`.
    #[inline(always)]
    pub(crate) fn make_term(self, elements: &[TermRef], classes: u16) -> TermRef {
        if let [only] = elements { *only } else { self.make_flat(elements, classes) }
    }

    #[inline(always)]
    pub(crate) fn or_identity(self, term: TermRef) -> TermRef {
        if term.is_none() { self.theory_data.identity.get() } else { term }
    }

    /// Completes a `part` of `collection`: propagates `UNREDUCED` and applies memberships.
    #[inline(always)]
    pub(crate) fn finish_part(self, collection: TermRef, part: TermRef) -> TermRef {
        let is_final = || !collection.has_flag(Flags::UNREDUCED) && self.runtime.program.theory.memberships.is_empty();
        if part.is_none() || is_final() || !part.has_tag(self.theory_data.tag) {
            return part;
        }
        // The memberships of `collection` may be the ones currently being tried.
        if part.len() == self.count_elements(collection) {
            return collection;
        }
        let part =
            if collection.has_flag(Flags::UNREDUCED) { self.make_unreduced(&collect_elements(&part)) } else { part };
        self.runtime.apply_memberships(part)
    }

    #[cold]
    fn make_unreduced(self, elements: &[TermRef]) -> TermRef {
        let cell = self.make_flat(elements, 0);
        cell.set_flag(Flags::UNREDUCED);
        cell
    }

    /// Combines `parts`, which are terms of the kind. Returns the identity if the result is empty.
    #[inline]
    pub(crate) fn combine_parts(self, parts: &[TermRef]) -> TermRef {
        self.or_identity(match self.runtime.program.get_operator(self.theory_data.symbol).theory_kind {
            TheoryKind::AssocComm => self.update_multiset(TermRef::NONE, &[], parts),
            _ => self.concatenate_lists(parts),
        })
    }

    /// Joins terms into a new flat cell by the axioms alone.
    pub(crate) fn combine_modulo_axioms(self, parts: &[TermRef]) -> TermRef {
        let operator = self.runtime.program.get_operator(self.theory_data.symbol);
        let is_element = |part: &TermRef| !part.is_none() && !part.has_tag(operator.tag) && !self.is_identity(*part);
        if operator.theory_kind == TheoryKind::Assoc && parts.len() > 1 && parts.iter().all(is_element) {
            return self.make_flat(parts, 0);
        }
        let mut all = Vec::with_capacity(parts.len());
        parts.iter().for_each(|part| all.extend_from_slice(&self.get_elements(part)));
        if operator.theory_kind == TheoryKind::AssocComm {
            self.sort_elements(&mut all, false);
        } else if self.theory_data.one_sided {
            let identity_index = if operator.identity_sides.0 { all.len().saturating_sub(1) } else { 0 };
            let mut positions = 0..;
            all.retain(|element| positions.next() == Some(identity_index) || !self.is_identity(*element));
        }
        self.or_identity(self.make_term(&all, 0))
    }

    #[inline(always)]
    fn get_class(self, element: TermRef) -> u16 {
        self.theory_data.class_of[self.runtime.get_sort(element).0 as usize]
    }

    #[inline(always)]
    fn collect_classes(self, elements: &[TermRef]) -> u16 {
        let (class_of, mut classes) = (&*self.theory_data.class_of, 0);
        for element in elements {
            classes |= if element.is_small() {
                self.get_class(*element)
            } else {
                class_of[usize::from(element.header().sort)]
            };
        }
        classes
    }

    #[inline(always)]
    fn get_common_sort(self, classes: u16) -> Option<SortId> {
        match self.theory_data.common_sorts[usize::from(classes as u8)].get() {
            CommonSort::Is(sort) => Some(sort),
            CommonSort::Varies => None,
            CommonSort::Unknown => self.find_common_sort(classes),
        }
    }

    #[cold]
    fn find_common_sort(self, classes: u16) -> Option<SortId> {
        let class_representatives =
            self.theory_data.class_representatives.iter().enumerate().filter(|(class, _)| classes >> class & 1 == 1);
        let mut sorts = class_representatives.map(|(_, sort)| *sort).collect_vec();
        let common = sorts.first().filter(|_| classes < OTHER_CLASS).map(|sort| self.get_pair_sort(*sort, *sort));
        sorts.extend(common);
        let common = common
            .filter(|sort| sorts.iter().cartesian_product(&sorts).all(|(a, b)| self.get_pair_sort(*a, *b) == *sort));
        self.theory_data.common_sorts[usize::from(classes)].set(common.map_or(CommonSort::Varies, CommonSort::Is));
        let header = common.map(|sort| Header::new(self.theory_data.tag, sort, CellKind::Slice).bits());
        self.theory_data.slice_headers[usize::from(classes)].set(header.unwrap_or(0));
        common
    }

    #[cold]
    fn find_exact_sort(self, classes: u16) -> CommonSort {
        let class_representatives =
            self.theory_data.class_representatives.iter().enumerate().filter(|(class, _)| classes >> class & 1 == 1);
        let sorts = class_representatives.map(|(_, sort)| *sort).collect_vec();
        let is_multiset =
            self.runtime.program.get_operator(self.theory_data.symbol).theory_kind == TheoryKind::AssocComm;
        let joined = sorts.iter().copied().reduce(|a, b| self.get_pair_sort(a, b));
        let is_fixed_point = |joined: &SortId| sorts.iter().all(|sort| self.get_pair_sort(*joined, *sort) == *joined);
        let exact = joined.filter(|_| is_multiset && classes < OTHER_CLASS && sorts.len() > 1).filter(is_fixed_point);
        let exact = exact.map_or(CommonSort::Varies, CommonSort::Is);
        self.theory_data.exact_sorts[usize::from(classes)].set(exact);
        exact
    }

    #[inline]
    fn get_pair_sort(self, left: SortId, right: SortId) -> SortId {
        let slot = &self.theory_data.pair_sorts[(left.0 + 5 * right.0) as usize % PAIR_CACHE_SIZE];
        match slot.get() {
            Some((pair, sort)) if pair == [left, right] => sort,
            _ => {
                std::hint::cold_path();
                let sort = self.runtime.program.compute_least_sort(self.theory_data.symbol, [left, right].into_iter());
                slot.set(Some(([left, right], sort)));
                sort
            }
        }
    }

    /// Returns the sort and the classes of `elements`. `class_superset` includes their classes, or is 0 if they are
    /// unknown.
    #[inline(always)]
    fn get_sort_and_classes(self, elements: &[TermRef], class_superset: u16) -> (SortId, u16) {
        match self.get_common_sort(class_superset) {
            Some(sort) if elements.len() > 1 => (sort, class_superset),
            _ => self.compute_sort_and_classes(elements, class_superset),
        }
    }

    /// Returns the sort of two or more elements with exactly these `classes`, if that determines it.
    #[inline(always)]
    fn get_sort_of_classes(self, classes: u16) -> Option<SortId> {
        self.get_common_sort(classes).or_else(|| {
            let exact = match self.theory_data.exact_sorts[usize::from(classes as u8)].get() {
                CommonSort::Unknown => self.find_exact_sort(classes),
                cached => cached,
            };
            if let CommonSort::Is(sort) = exact { Some(sort) } else { None }
        })
    }

    fn compute_sort_and_classes(self, elements: &[TermRef], class_superset: u16) -> (SortId, u16) {
        // A multiset is sorted by operator, so its ends mostly show that it has each class, as with objects and messages.
        let has_all_classes =
            matches!(*elements, [first, .., last] if self.collect_classes(&[first, last]) == class_superset);
        let classes = if has_all_classes { class_superset } else { self.collect_classes(elements) };
        if let Some(sort) = self.get_sort_of_classes(classes).filter(|_| elements.len() > 1) {
            return (sort, classes);
        }
        let (mut sort, mut converged_on) = (self.runtime.get_sort(elements[0]), None);
        for element in &elements[1..] {
            let next = self.runtime.get_sort(*element);
            if converged_on != Some(next) {
                let joined = self.get_pair_sort(sort, next);
                converged_on = (std::mem::replace(&mut sort, joined) == joined).then_some(next);
            }
        }
        (sort, classes)
    }
}
