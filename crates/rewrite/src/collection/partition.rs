//! Partitions the remainder of a multiset among several collector variables, in Maude's order: a greedy partition first
//! if it is allowed, then for each variable in turn its submultisets by increasing size, and colexicographically within
//! a size. Sorts and counts prune the enumeration and never reorder it.

use smallvec::SmallVec;
use tickwright_term::signature::{SortId, SymbolId};

use super::{CollectionOps, Multiplicities, find_run_end, get_element};
use crate::heap::{Flags, TermRef};
use crate::program::Program;

/// Constraints on the submultiset that one variable matches.
pub(crate) struct MultisetVariable {
    pub sort: SortId,
    /// How often the variable occurs in the pattern.
    pub copies: usize,
    pub min_len: usize,
    /// `usize::MAX` if there is no bound.
    pub max_len: usize,
    pub is_extension: bool,
    /// Every union of terms of `sort` has `sort`.
    pub is_closed: bool,
    /// Every term of `sort` has an element of `sort`.
    pub needs_element_of_sort: bool,
    /// By sort, whether it can take such an element.
    pub admits: Vec<bool>,
    /// By sort, whether a later variable can. If none can, this one must.
    pub later_admit: Vec<bool>,
}

pub(crate) struct MultisetPartition {
    /// In the order of the exhaustive enumeration, outermost first.
    pub variables: Vec<MultisetVariable>,
    /// The indices of the variables other than the extension, in the order in which they take a first element.
    pub priority: Vec<usize>,
    pub is_greedy: bool,
    /// How many elements of the subject the extension must leave to the pattern.
    pub min_portion_len: usize,
    pub first_split: Option<FirstSplit>,
}

/// The two variables of a pattern such as `f(X Y)`, which recurses over a configuration: the one that takes the first
/// element in the first partition, and the one that takes the rest.
pub(crate) struct FirstSplit {
    indices: [usize; 2],
    /// For each of them, by sort, whether the variable has it.
    subsort_tables: [Box<[bool]>; 2],
}

impl FirstSplit {
    /// `None` unless the first of the partitions of `symbol` may have that form.
    pub(crate) fn new(program: &Program, symbol: SymbolId, partition: &MultisetPartition) -> Option<FirstSplit> {
        let (&[first, second], [_, _]) = (&partition.priority[..], &partition.variables[..]) else { return None };
        let indices = if partition.is_greedy { [first, second] } else { [0, 1] };
        let [head, tail] = indices.map(|index| &partition.variables[index]);
        let is_plain = [head.copies, head.min_len, tail.copies] == [1; 3]
            && tail.max_len == usize::MAX
            && tail.is_closed
            && program.get_operator(symbol).memberships.is_empty();
        is_plain.then(|| FirstSplit {
            indices,
            subsort_tables: [head, tail].map(|variable| program.get_subsort_table(variable.sort).into()),
        })
    }
}

impl MultisetPartition {
    /// The state holds the phase, the part of each variable, and the multiset from which each chooses. An empty part is
    /// `NONE`. Generated code sets the first multiset, and the other words to 0.
    pub(crate) fn count_state_words(&self) -> usize {
        1 + 2 * self.variables.len()
    }

    fn get_max_len(&self, index: usize, subject_len: usize) -> usize {
        let variable = &self.variables[index];
        if variable.is_extension { subject_len.saturating_sub(self.min_portion_len) } else { variable.max_len }
    }
}

const AFTER_GREEDY: i64 = 0;
const EXHAUSTIVE: i64 = 1;
/// Plus the index in `priority` of the variable that has the only element.
const COLLAPSED: i64 = 2;

/// The copies of one element that a variable may take.
struct Column {
    element: TermRef,
    min_count: usize,
    max_count: usize,
    count: usize,
}

/// Adds `extra` copies to the earliest of `columns` that have room. Returns false if they do not fit.
fn fill_columns(columns: &mut [Column], mut extra: usize) -> bool {
    for column in columns {
        let added = extra.min(column.max_count - column.count);
        (column.count, extra) = (column.count + added, extra - added);
    }
    extra == 0
}

/// Moves to the colexicographic successor of the counts, or else to the first counts of the next size.
fn advance_columns(columns: &mut [Column]) -> bool {
    let mut freed = 0;
    for index in 0..columns.len() {
        let column = &mut columns[index];
        if freed > 0 && column.count < column.max_count {
            column.count += 1;
            return fill_columns(&mut columns[..index], freed - 1);
        }
        freed += std::mem::replace(&mut column.count, column.min_count) - column.min_count;
    }
    fill_columns(columns, freed + 1)
}

#[inline(always)]
pub(crate) fn is_set(node: TermRef) -> bool {
    node.has_flag(Flags::DISTINCT) || find_first_duplicate(node, 0).is_none()
}

/// Returns the first index at or after `from` whose element is duplicated. Nodes without duplicates are flagged
/// `DISTINCT` and not scanned again.
fn find_first_duplicate(node: TermRef, from: usize) -> Option<usize> {
    if node.has_flag(Flags::DISTINCT) || from >= node.len() {
        return None;
    }
    let found = if let Some(elements) = node.as_leaf() {
        elements[from..].windows(2).position(|pair| pair[0] == pair[1]).map(|offset| from + offset)
    } else if let Some(entries) = node.as_counted() {
        let mut start = 0;
        let mut runs = entries.iter().map(|entry| std::mem::replace(&mut start, entry.end).max(from)..entry.end);
        runs.find(|entry| entry.len() > 1).map(|entry| entry.start)
    } else {
        let ((left, right), middle) = (node.children(), node.children().0.len());
        find_first_duplicate(left, from)
            .or_else(|| (from < middle && get_element(left, middle - 1) == right.first()).then_some(middle - 1))
            .or_else(|| find_first_duplicate(right, from.saturating_sub(middle)).map(|index| middle + index))
    };
    if found.is_none() && from == 0 {
        node.set_flag(Flags::DISTINCT);
    }
    found
}

impl CollectionOps<'_> {
    /// Returns `multiset` without `copies` copies of `part`: `NONE` if that is empty, `MISMATCH` if it does not contain
    /// them.
    pub(crate) fn subtract_multiset(self, multiset: TermRef, part: TermRef, copies: usize) -> TermRef {
        if self.count_elements(part) * copies > self.count_elements(multiset) {
            return TermRef::MISMATCH;
        }
        if part == multiset && copies == 1 {
            return TermRef::NONE;
        }
        let mut node = self.to_node(multiset);
        for element in self.get_elements(&part).iter().flat_map(|element| std::iter::repeat_n(*element, copies)) {
            match if node.first() == element { Ok(0) } else { self.search_element(node, element) } {
                Ok(index) => node = self.remove_element(node, index),
                Err(_) => return TermRef::MISMATCH,
            }
        }
        self.to_term(node)
    }

    /// Returns true if `multiset` without the elements at `removed_indices` equals `expected_term`.
    #[inline]
    pub(crate) fn is_remainder_equal(
        self,
        multiset: TermRef,
        removed_indices: &[usize],
        expected_term: TermRef,
    ) -> bool {
        match (self.as_slice(&multiset), self.as_slice(&expected_term)) {
            _ if self.count_elements(multiset) != self.count_elements(expected_term) + removed_indices.len() => false,
            (Some(all), Some(expected)) => {
                let left = all.iter().enumerate().filter(|(index, _)| !removed_indices.contains(index));
                left.zip(expected).all(|((_, element), expected)| self.runtime.are_equal(*element, *expected))
            }
            _ => self
                .runtime
                .are_equal(self.or_identity(self.update_multiset(multiset, removed_indices, &[])), expected_term),
        }
    }

    /// Iterates over the distinct elements of `multiset` with their counts, omitting unique ones if `only_repeated`.
    fn iter_runs(self, multiset: TermRef, only_repeated: bool) -> impl Iterator<Item = (TermRef, usize)> {
        let (len, mut start) = (self.count_elements(multiset), 0);
        std::iter::from_fn(move || {
            if start >= len || len == 1 {
                return (std::mem::replace(&mut start, len) < len && !only_repeated).then_some((multiset, 1));
            }
            if only_repeated {
                start = find_first_duplicate(multiset, start)?;
            }
            let (element, end) = find_run_end(self.runtime, multiset, start);
            Some((element, end - std::mem::replace(&mut start, end)))
        })
    }

    fn build_multiset(self, multiplicities: &[(TermRef, usize)]) -> TermRef {
        match multiplicities {
            [(element, 1)] => *element,
            _ => self.build_from_multiplicities(multiplicities, 0),
        }
    }

    /// Advances `state` to the next partition of a subject with `subject_len` elements. Returns false if there is none.
    #[inline]
    pub(crate) fn advance_partition(
        self,
        partition: &MultisetPartition,
        subject_len: usize,
        state: &mut [TermRef],
    ) -> bool {
        self.try_split_first(partition, state).is_some() || self.search_partition(partition, subject_len, state)
    }

    /// Makes the `FirstSplit`. Returns `None`, and changes nothing, if that may not be the first partition.
    #[inline(always)]
    fn try_split_first(self, partition: &MultisetPartition, state: &mut [TermRef]) -> Option<()> {
        let FirstSplit { indices: [first, second], subsort_tables: [head_sorts, tail_sorts] } =
            partition.first_split.as_ref()?;
        let [phase @ TermRef::NONE, parts @ .., whole, remainder] = state else { return None };
        let is_plain = !whole.is_none()
            && whole.has_tag(self.theory_data.tag)
            && !whole.has_flag(Flags::UNREDUCED)
            && whole.as_counted().is_none()
            && head_sorts[self.runtime.get_sort(whole.first()).0 as usize];
        is_plain.then_some(())?;
        let rest = match whole.as_leaf() {
            Some(&[_, last]) => last,
            Some([_, rest @ ..]) => self.make_slice(whole.owner(), rest, whole.collection_header().classes),
            _ => self.to_term(self.slice_node(*whole, 1, whole.len())),
        };
        tail_sorts[self.runtime.get_sort(rest).0 as usize].then_some(())?;
        (parts[*first], parts[*second], *remainder) = (whole.first(), rest, rest);
        *phase = TermRef::from_usize(if partition.is_greedy { AFTER_GREEDY } else { EXHAUSTIVE } as usize);
        Some(())
    }

    #[inline(never)]
    fn search_partition(self, partition: &MultisetPartition, subject_len: usize, state: &mut [TermRef]) -> bool {
        let (phase, rest) = state.split_first_mut().expect("the state starts with the phase");
        let (parts, available) = rest.split_at_mut(partition.variables.len());
        let (previous, whole) = (phase.as_small(), available[0]);
        let mut set_phase = |value: i64| *phase = TermRef::from_usize(value as usize);
        if subject_len == 1 && !whole.is_none() {
            let first = previous.map_or(0, |phase| (phase - COLLAPSED + 1) as usize);
            let can_own = |owner: &usize| {
                let mut variables = partition.variables.iter().enumerate();
                variables.all(|(index, it)| if index == *owner { it.copies == 1 } else { it.min_len == 0 })
            };
            let Some(offset) = partition.priority[first..].iter().position(can_own) else { return false };
            set_phase(COLLAPSED + (first + offset) as i64);
            parts.fill(TermRef::NONE);
            parts[partition.priority[first + offset]] = whole;
            return true;
        }
        if previous.is_none() && partition.is_greedy && self.partition_greedily(partition, subject_len, whole, parts) {
            set_phase(AFTER_GREEDY);
            parts.iter_mut().for_each(|part| *part = self.finish_part(whole, *part));
            return true;
        }
        set_phase(EXHAUSTIVE);
        let (last, mut is_first) = (parts.len() - 1, previous != Some(EXHAUSTIVE));
        if is_first && !self.has_required_elements(partition, whole) {
            return false;
        }
        let mut index = if is_first { 0 } else { last };
        loop {
            // A multiset has exponentially many partitions, so each counts as a rewrite.
            self.runtime.consume_fuel();
            let (variable, previous) = (&partition.variables[index], (!is_first).then_some(parts[index]));
            let Some(part) = self.select_part(partition, index, subject_len, available[index], previous) else {
                let Some(earlier) = index.checked_sub(1) else { return false };
                (index, is_first) = (earlier, false);
                continue;
            };
            parts[index] = self.finish_part(whole, part);
            is_first = self.count_elements(part) < 2 || self.runtime.has_sort(parts[index], variable.sort);
            if is_first && index == last {
                return true;
            }
            if is_first {
                available[index + 1] = self.subtract_multiset(available[index], part, variable.copies);
                index += 1;
            }
        }
    }

    fn has_required_elements(self, partition: &MultisetPartition, multiset: TermRef) -> bool {
        partition.variables.iter().filter(|variable| variable.needs_element_of_sort && variable.min_len > 0).all(|it| {
            self.iter_runs(multiset, it.copies > 1).any(|(element, _)| self.runtime.has_sort(element, it.sort))
        })
    }

    /// Returns the part of `available` that follows `previous` for the variable at `index`, or its first part.
    fn select_part(
        self,
        partition: &MultisetPartition,
        index: usize,
        subject_len: usize,
        available: TermRef,
        previous: Option<TermRef>,
    ) -> Option<TermRef> {
        let (variable, total) = (&partition.variables[index], self.count_elements(available));
        let (mut later_min, mut later_max) = (0, 0usize);
        for (later, other) in partition.variables.iter().enumerate().skip(index + 1) {
            later_min += other.min_len * other.copies;
            later_max =
                later_max.saturating_add(partition.get_max_len(later, subject_len).saturating_mul(other.copies));
        }
        let min_len = variable.min_len.max(total.saturating_sub(later_max).div_ceil(variable.copies));
        let max_len = partition.get_max_len(index, subject_len).min(total.checked_sub(later_min)? / variable.copies);
        if min_len > max_len || min_len == total && previous.is_some() {
            return None;
        }
        if min_len == total {
            return Some(available);
        }
        let get_sort = |term: TermRef| self.runtime.get_sort(term).0 as usize;
        let may_leave_all = variable.later_admit[get_sort(available)];
        let mut taken = self.iter_runs(previous.unwrap_or(TermRef::NONE), false).peekable();
        let (mut columns, mut capacity) = (SmallVec::<Column, 16>::new(), 0);
        for (element, count) in self.iter_runs(available, may_leave_all && variable.copies > 1) {
            if may_leave_all && previous.is_none() && capacity >= min_len {
                break;
            }
            let max_count = if variable.admits[get_sort(element)] { count / variable.copies } else { 0 };
            let is_forced = !may_leave_all && !variable.later_admit[get_sort(element)];
            if is_forced && max_count * variable.copies != count {
                return None;
            }
            let min_count = if is_forced { max_count } else { 0 };
            let count = taken.next_if(|(other, _)| *other == element).map_or(min_count, |(_, count)| count);
            columns.extend((max_count > 0).then_some(Column { element, min_count, max_count, count }));
            capacity += max_count;
        }
        let sum_counts = |columns: &[Column]| columns.iter().map(|column| column.count).sum::<usize>();
        let missing_count = min_len.saturating_sub(sum_counts(&columns));
        let exists =
            if previous.is_some() { advance_columns(&mut columns) } else { fill_columns(&mut columns, missing_count) };
        let chosen = columns.iter().filter(|column| column.count > 0).map(|column| (column.element, column.count));
        (exists && sum_counts(&columns) <= max_len).then(|| self.build_multiset(&chosen.collect::<Multiplicities>()))
    }

    /// Gives each variable the first element of its sort, and each other element to the last variable that can take it,
    /// or else to the extension. Returns false if that fails, though another partition may exist.
    fn partition_greedily(
        self,
        partition: &MultisetPartition,
        subject_len: usize,
        whole: TermRef,
        parts: &mut [TermRef],
    ) -> bool {
        let (variables, mut remainder) = (&partition.variables[..], whole);
        parts.fill(TermRef::NONE);
        for &index in &partition.priority {
            let variable = &variables[index];
            let takes_rest = partition.priority.last() == Some(&index) && variable.copies == 1 && variable.is_closed;
            if takes_rest && !remainder.is_none() && self.runtime.has_sort(remainder, variable.sort) {
                parts[index] = remainder;
                return true;
            }
            let mut runs = self.iter_runs(remainder, variable.copies > 1);
            match runs.find(|&(it, count)| count >= variable.copies && self.runtime.has_sort(it, variable.sort)) {
                Some((element, _)) => {
                    (parts[index], remainder) = (element, self.subtract_multiset(remainder, element, variable.copies))
                }
                None if variable.min_len == 0 => {}
                None => return false,
            }
        }
        let extension = variables.iter().position(|variable| variable.is_extension);
        let mut assigned = vec![Multiplicities::new(); variables.len()];
        let mut counts = vec![0; variables.len()];
        for (element, mut count) in self.iter_runs(whole, false) {
            for (index, variable) in variables.iter().enumerate() {
                counts[index] = usize::from(parts[index] == element);
                count -= counts[index] * variable.copies;
            }
            // A lone repeated variable takes as many copies as it can.
            let is_lone = extension.is_some() && self.count_elements(whole) == subject_len && variables.len() == 2;
            let can_take = |variable: &MultisetVariable| {
                variable.is_closed
                    && (is_lone || count.is_multiple_of(variable.copies))
                    && self.runtime.has_sort(element, variable.sort)
            };
            if let Some(&index) = partition.priority.iter().rfind(|index| can_take(&variables[**index])) {
                counts[index] += count / variables[index].copies;
                count %= variables[index].copies;
            }
            match extension {
                Some(index) => counts[index] = count,
                None if count > 0 => return false,
                None => {}
            }
            for (part, &count) in assigned.iter_mut().zip(&counts).filter(|(_, count)| **count > 0) {
                part.push((element, count));
            }
        }
        parts.iter_mut().zip(&assigned).for_each(|(part, assigned)| *part = self.build_multiset(assigned));
        extension.is_none_or(|index| self.count_elements(parts[index]) <= partition.get_max_len(index, subject_len))
    }
}
