//! Emits the loop over the partitions of a multiset's remainder among several collectors.

use std::cmp::Reverse;

use cranelift_codegen::ir::condcodes::IntCC;
use itertools::Itertools;
use tickwright_term::signature::SymbolId;
use tickwright_term::syntax::Term;

use super::calls;
use super::emitter::{Emitter, TermValue};
use super::extension::{is_extension, make_extension_variable};
use super::ir::Value;
use super::match_plan::MatchStep;
use super::pattern::{MatchProblem, ReductionState};
use super::subcollection::Subcollection;
use crate::collection::{FirstSplit, MultisetPartition, MultisetVariable};
use crate::program::sorts::is_closed_under;

impl Emitter<'_> {
    /// Matches `collectors`, which are in the order of `step`, against `rest`: what is left of a subject of
    /// `subject_len` elements after `selected_count` were taken.
    pub(crate) fn match_partition(
        &mut self,
        collectors: &[&Term],
        step: &MatchStep,
        rest: Subcollection,
        (subject_len, selected_count): (Value, usize),
    ) {
        let (symbol, reduction_state) = (rest.symbol, rest.reduction_state);
        let remainder = if selected_count == 0 && self.is_symbol_proven(rest.collection, symbol) {
            rest.collection
        } else {
            let name = format!("rest {}", self.function.instructions.len());
            let remainder = make_extension_variable(self.program, symbol, &name);
            self.bind_part(&remainder, rest);
            self.emit_bound_value(&remainder)
        };
        let (mut remainder, theory_data) = (self.materialize_term(remainder), self.emit_theory_data(symbol));
        let (bound, unbound): (Vec<&Term>, Vec<&Term>) = collectors.iter().partition(|it| self.is_bound(it));
        for collector in &bound {
            let value = self.emit_bound_value(collector);
            let arguments = [theory_data, remainder, self.materialize_term(value), self.emit_word(1)];
            remainder = self.emit_fallible_runtime_call(calls::SUBTRACT, &arguments, self.fail);
        }
        if unbound.is_empty() {
            return self.require_comparison(remainder, IntCC::Equal, 0);
        }
        let (fail, is_independent) = (self.fail, self.is_independent(unbound.iter().copied()));
        let (terms, partition) = self.plan_partition(symbol, &unbound, step, selected_count + bound.len());
        let zero = self.emit_word(0);
        let mut words = vec![zero; partition.count_state_words()];
        words[1 + terms.len()] = remainder;
        let state = self.allocate_stack_words(&words);
        let (_, exit) = self.open_loop(zero, 1);
        let arguments = [theory_data, self.emit_retained_pointer(partition), subject_len, state];
        let has_partition = self.emit_runtime_call(calls::PARTITION, &arguments);
        self.exit_unless(has_partition, exit);
        let mut problems = Vec::new();
        for (index, collector) in terms.into_iter().enumerate() {
            let part = self.load_word(state, 1 + index);
            problems.extend(self.make_part_problem(symbol, collector, part, reduction_state));
        }
        self.match_all(problems);
        if is_independent {
            self.fail = fail;
        }
    }

    /// Returns the distinct `collectors` in the order of the enumeration, and their constraints. Maude enumerates the
    /// variable with the most copies first, then the one with the least room. The extension has less room than an
    /// unbounded variable if `matched_count` is below 2.
    fn plan_partition<'t>(
        &self,
        symbol: SymbolId,
        collectors: &[&'t Term],
        step: &MatchStep,
        matched_count: usize,
    ) -> (Vec<&'t Term>, MultisetPartition) {
        let (program, counts) = (self.program, collectors.iter().copied().counts());
        let distinct = collectors.iter().copied().unique().collect_vec();
        let get_room = |term: &Term| match is_extension(term) {
            true => usize::MAX - usize::from(matched_count < 2),
            false => program.get_max_len(symbol, term),
        };
        let terms = distinct.iter().copied().sorted_by_key(|it| (Reverse(counts[it]), get_room(it), is_extension(it)));
        let terms = terms.collect_vec();
        let (mut variables, mut later_admit) = (Vec::new(), vec![false; program.signature().sorts.len()]);
        for &term in terms.iter().rev() {
            let error_sort = program.signature().error_sort(program.get_kind(term));
            let sort = if term.is_variable() { term.sort() } else { error_sort };
            let admits = program.find_element_sorts(symbol, sort);
            let any_admit = admits.iter().zip(&later_admit).map(|(own, later)| *own || *later).collect();
            variables.push(MultisetVariable {
                sort,
                copies: counts[term],
                min_len: usize::from(!self.may_be_empty(term, symbol)),
                max_len: program.get_max_len(symbol, term),
                is_extension: is_extension(term),
                is_closed: is_closed_under(program.signature(), symbol, sort),
                needs_element_of_sort: program.has_element_of_its_sort(symbol, sort),
                admits,
                later_admit: std::mem::replace(&mut later_admit, any_admit),
            });
        }
        variables.reverse();
        let is_late = |term: &&&Term| !step.is_greedy || step.first_variable.as_ref() != Some(**term);
        let priority = distinct.iter().filter(|term| !is_extension(term)).sorted_by_key(is_late);
        let priority = priority.filter_map(|term| terms.iter().position(|other| other == term)).collect();
        let min_portion_len = self.matching.least_portion;
        let partition =
            MultisetPartition { variables, priority, is_greedy: step.is_greedy, min_portion_len, first_split: None };
        (terms, MultisetPartition { first_split: FirstSplit::new(program, symbol, &partition), ..partition })
    }

    /// Returns the problem of matching `collector` against `part`, which is null if empty. The extension is just bound.
    fn make_part_problem(
        &mut self,
        symbol: SymbolId,
        collector: &Term,
        mut part: Value,
        reduction_state: ReductionState,
    ) -> Option<MatchProblem> {
        if is_extension(collector) {
            self.bind_term(collector, TermValue::Computed(part), reduction_state);
            return None;
        }
        if self.may_be_empty(collector, symbol) {
            let identity = self.runtime.get_collection_ops(symbol).theory_data.identity.get();
            let identity = self.materialize_term(TermValue::Constant(identity));
            part = self.function.emit_select(part, part, identity);
        }
        Some(MatchProblem { pattern: collector.clone(), subject: TermValue::Computed(part), reduction_state })
    }
}
