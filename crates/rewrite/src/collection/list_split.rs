//! Splits a range of a list among adjacent collector variables, in Maude's order: a greedy split first if it is allowed,
//! then all compositions of the length in colexicographic order of their boundaries.

use tickwright_term::signature::SortId;

use super::{CollectionOps, get_element};
use crate::heap::TermRef;

pub(crate) struct ListVariable {
    pub sort: SortId,
    pub min_len: usize,
    /// `usize::MAX` if there is no bound.
    pub max_len: usize,
    pub is_extension: bool,
    /// The index of an earlier occurrence, whose part must be as long.
    pub same_as: Option<usize>,
}

pub(crate) struct ListSplit {
    pub variables: Vec<ListVariable>,
    pub is_greedy: bool,
}

/// The first word of the state. Generated code sets it to 0.
const START: usize = 0;
const AFTER_GREEDY: usize = 1;
const EXHAUSTIVE: usize = 2;
/// Plus the index of the variable that has the only element.
const COLLAPSED: usize = 3;

impl ListSplit {
    /// The state holds the phase, then the start of each variable, then the end of the range.
    pub(crate) fn count_state_words(&self) -> usize {
        self.variables.len() + 2
    }

    fn sum_min_len(&self, end: usize) -> usize {
        self.variables[..end].iter().map(|variable| variable.min_len).sum()
    }

    fn sum_max_len(&self, end: usize) -> usize {
        self.variables[..end].iter().fold(0, |sum, variable| sum.saturating_add(variable.max_len))
    }

    /// Moves each boundary below `end` as far left as the lengths allow.
    fn reset_boundaries(&self, boundaries: &mut [usize], end: usize) {
        for index in (1..end).rev() {
            let leftmost = boundaries[0] + self.sum_min_len(index);
            boundaries[index] = leftmost.max(boundaries[index + 1].saturating_sub(self.variables[index].max_len));
        }
    }

    fn advance_boundaries(&self, boundaries: &mut [usize]) -> bool {
        let can_move = |&index: &usize| {
            boundaries[index] - boundaries[0] < self.sum_max_len(index)
                && boundaries[index] + self.variables[index].min_len < boundaries[index + 1]
        };
        let Some(index) = (1..self.variables.len()).find(can_move) else { return false };
        boundaries[index] += 1;
        self.reset_boundaries(boundaries, index);
        true
    }

    fn has_valid_lengths(&self, boundaries: &[usize]) -> bool {
        let get_len = |index: usize| boundaries[index + 1] - boundaries[index];
        self.variables.iter().enumerate().all(|(index, variable)| {
            get_len(index) >= variable.min_len && variable.same_as.is_none_or(|other| get_len(other) == get_len(index))
        })
    }
}

impl CollectionOps<'_> {
    /// Advances `state` to the next split of `list`. Returns false if there is none.
    pub(crate) fn advance_split(self, list: TermRef, split: &ListSplit, state: &mut [usize]) -> bool {
        let (phase, boundaries) = state.split_first_mut().expect("the state starts with the phase");
        let count = split.variables.len();
        let (from, to) = (boundaries[0], boundaries[count]);
        if to - from < split.sum_min_len(count) || to - from > split.sum_max_len(count) {
            return false;
        }
        let is_collapsed = to - from == 1 && !list.has_tag(self.theory_data.tag);
        loop {
            self.runtime.consume_fuel();
            match *phase {
                _ if is_collapsed => {
                    *phase = if *phase == START { COLLAPSED } else { *phase + 1 };
                    let owner = *phase - COLLAPSED;
                    if owner == count {
                        return false;
                    }
                    (1..count).for_each(|index| boundaries[index] = if index <= owner { from } else { to });
                }
                START if split.is_greedy && from < to && self.split_greedily(list, split, boundaries) => {
                    *phase = AFTER_GREEDY;
                }
                START | AFTER_GREEDY => {
                    *phase = EXHAUSTIVE;
                    split.reset_boundaries(boundaries, count);
                }
                _ if split.advance_boundaries(boundaries) => {}
                _ => return false,
            }
            if split.has_valid_lengths(boundaries) {
                return true;
            }
        }
    }

    /// Gives each variable one element and the last variable the rest. An element of the wrong sort goes to the previous
    /// variable or to the extension. Returns false if that fails, though another split may exist.
    fn split_greedily(self, list: TermRef, split: &ListSplit, boundaries: &mut [usize]) -> bool {
        let (variables, to) = (&split.variables[..], boundaries[split.variables.len()]);
        let fits = |position, index: usize| self.runtime.has_sort(get_element(list, position), variables[index].sort);
        let first = usize::from(variables[0].is_extension);
        let last = variables.len() - 1 - usize::from(variables[variables.len() - 1].is_extension);
        let (mut position, mut extends_left) = (boundaries[0], variables[0].is_extension);
        let mut spare_count = to - position - split.sum_min_len(variables.len());
        for index in first..=last {
            let is_optional = variables[index].min_len == 0;
            while !is_optional && !fits(position, index) {
                if spare_count == 0 || !extends_left && (index == first || !fits(position, index - 1)) {
                    return false;
                }
                (position, spare_count) = (position + 1, spare_count - 1);
            }
            boundaries[if extends_left { first } else { index }..=index].fill(position);
            if !is_optional || spare_count > 0 && fits(position, index) {
                (position, spare_count) = (position + 1, spare_count - usize::from(is_optional));
                extends_left = false;
            }
        }
        if extends_left {
            boundaries[first..].fill(to);
            return true;
        }
        if position < to && !self.runtime.has_sort(self.make_sublist(list, position, to), variables[last].sort) {
            position = (position..to).find(|position| !fits(*position, last)).unwrap_or(to);
        } else {
            position = to;
        }
        let is_complete = position == to || last + 1 < variables.len();
        if is_complete {
            boundaries[last + 1] = position;
        }
        is_complete
    }
}
