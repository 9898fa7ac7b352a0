//! Emits innermost reduction of right-hand sides. Common subterms are computed once and ground subterms are cached
//! across calls, unless they can reach a probabilistic choice.

use itertools::Itertools;
use tickwright_core::stack::ensure_stack;
use tickwright_term::signature::SymbolId;
use tickwright_term::syntax::{Head, Term};

use super::calls::{self, RuntimeCall};
use super::emitter::{Emitter, Fact, TermValue};
use super::extension::is_extension;
use super::ir::{Convention, Value};
use super::pattern::{Binding, BoundValue, ReductionState};
use super::runtime_calls::Template;
use super::subcollection::{Selection, Subcollection};
use crate::build::BuildMode;
use crate::heap::Tag;
use crate::program::effects::Effects;
use crate::program::{Branch, TheoryKind};

/// Moves each of `added` that likely replaces one of `selected` to the front, and that one to the same index. The new
/// order of `added` is the order of its draws, on which the trace of a seed depends.
pub(crate) fn pair_replacements<S>(
    selected: &mut [S],
    get_pattern: fn(&S) -> &Term,
    added: &mut [impl std::borrow::Borrow<Term>],
) {
    let mut paired = 0;
    for same_key in [true, false] {
        let unpaired = paired..added.len();
        for index in unpaired {
            let new: &Term = added[index].borrow();
            let updates = |old: &Term| {
                old.symbol().is_some()
                    && old.symbol() == new.symbol()
                    && (!same_key || old.arguments().first() == new.arguments().first())
            };
            if let Some(found) = selected[paired..].iter().map(get_pattern).position(updates) {
                selected.swap(paired, paired + found);
                added.swap(paired, index);
                paired += 1;
            }
        }
    }
}

impl Emitter<'_> {
    /// The normal form of a term.
    pub(crate) fn emit_value(&mut self, term: &Term) -> TermValue {
        ensure_stack(|| self.emit_term(term, false)).expect("only a term in tail position leaves the function")
    }

    /// Returns the normal form of a term from the function.
    pub(crate) fn emit_tail_value(&mut self, term: &Term) {
        let bound = self.bindings.len();
        if !self.emit_constructor_loop(term)
            && let Some(value) = ensure_stack(|| self.emit_term(term, true))
        {
            self.emit_return(value);
        }
        self.bindings.truncate(bound);
    }

    /// Returns `None` if the emitted code has returned from the function, which requires `tail`.
    fn emit_term(&mut self, term: &Term, tail: bool) -> Option<TermValue> {
        if let Some(binding) = self.get_binding(term) {
            let value = self.emit_bound_value(term);
            return Some(if binding.reduction_state == ReductionState::Reduced {
                value
            } else {
                self.emit_force(value, binding.reduction_state)
            });
        }
        if let Some(value) = self.emit_ground_value(term).or_else(|| self.emit_float_formula(term)) {
            return Some(value);
        }
        let Some(symbol) = term.symbol() else { return Some(self.emit_instantiate(term, BuildMode::Reduced)) };
        let operator = self.program.get_operator(symbol);
        if !operator.branches.is_empty() {
            return self.emit_conditional(symbol, term, tail);
        }
        let is_collection = matches!(operator.theory_kind, TheoryKind::Assoc | TheoryKind::AssocComm);
        let is_native = operator.strategy.is_none() && !operator.has_builtin_evaluation() && !operator.memo;
        if is_collection && is_native {
            let built = self.emit_collection(symbol, term);
            return self.emit_collection_reduction(symbol, built, tail);
        }
        let argument = |(position, argument)| match operator.is_eager(position) {
            _ if position == 1 && operator.theory_kind == TheoryKind::Iterated => self.emit_bound_value(argument),
            true => self.emit_operand(symbol, argument),
            false => self.emit_instantiate(argument, BuildMode::Unreduced),
        };
        let arguments = term.arguments().iter().enumerate().map(argument).collect_vec();
        let cached = self.facts.iter_about(&arguments).find_map(|fact| match fact {
            Fact::Applied(applied, to, value) if *applied == symbol && to[..] == arguments[..] => Some(*value),
            _ => None,
        });
        if cached.is_some() {
            return cached;
        }
        let value = if is_native && !operator.takes_subject && !operator.equations.is_empty() {
            self.emit_call(symbol, &arguments, tail)?
        } else if is_native && !operator.takes_subject {
            let cell = self.emit_constructor(symbol, &arguments);
            self.emit_memberships(symbol, cell)
        } else if is_native && self.is_only_commutative(symbol) {
            let operands =
                [self.emit_symbol_id(symbol), self.materialize_term(arguments[0]), self.materialize_term(arguments[1])];
            let pair = TermValue::Computed(self.emit_runtime_call(calls::ORDER_PAIR, &operands));
            if operator.equations.is_empty() {
                self.emit_memberships(symbol, pair)
            } else {
                self.emit_call(symbol, &[pair], tail)?
            }
        } else if term.arguments().iter().any(is_extension) {
            self.emit_apply(symbol, &arguments)
        } else {
            self.emit_builtin(symbol, &arguments)
        };
        if !operator.effects.intersects(Effects::DRAW) {
            self.facts.insert(Fact::Applied(symbol, arguments.into(), value));
        }
        Some(value)
    }

    /// Emits an argument of `symbol`. A part of the redex that is rebuilt under the same operator is reduced with that
    /// operator.
    fn emit_operand(&mut self, symbol: SymbolId, term: &Term) -> TermValue {
        let is_self = self.self_loop.is_some_and(|(current_symbol, _)| current_symbol == symbol)
            && matches!(
                self.program.get_operator(symbol).theory_kind,
                TheoryKind::Assoc | TheoryKind::AssocComm | TheoryKind::Iterated
            );
        if is_self && self.is_part_of_redex(term) { self.emit_bound_value(term) } else { self.emit_value(term) }
    }

    fn is_part_of_redex(&self, term: &Term) -> bool {
        self.get_binding(term).is_some_and(|binding| binding.reduction_state == ReductionState::Redex)
    }

    fn emit_force(&mut self, term: TermValue, reduction_state: ReductionState) -> TermValue {
        let cached = self.facts.iter_about(&[term]).find_map(|fact| match fact {
            Fact::Forced(unforced, value) if *unforced == term => Some(*value),
            _ => None,
        });
        cached.unwrap_or_else(|| {
            let value = self.materialize_term(term);
            let forced = TermValue::Computed(match self.redex {
                _ if reduction_state == ReductionState::Unknown => self.emit_runtime_call(calls::FORCE, &[value]),
                Some(redex) => self.emit_runtime_call(calls::SETTLE_PART, &[value, redex]),
                None => value,
            });
            self.facts.insert(Fact::Forced(term, forced));
            forced
        })
    }

    /// Emits a ground term with a constant normal form: built now if that applies no equation, and otherwise cached on
    /// first use.
    fn emit_ground_value(&mut self, term: &Term) -> Option<TermValue> {
        if !term.is_ground() {
            return None;
        }
        let is_pure_constructor = |term: &Term| {
            term.symbol().map_or(self.program.irreducible_literals, |symbol| {
                self.program.get_operator(symbol).is_pure_constructor
            })
        };
        if term.subterms().all(is_pure_constructor) {
            return Some(TermValue::Constant(self.runtime.pin_term(self.runtime.instantiate_term(
                term,
                &[],
                &[],
                BuildMode::Reduced,
            ))));
        }
        if self.runtime.traces_equations || self.program.collect_effects([term]).intersects(Effects::VARYING) {
            return None;
        }
        if let Some(value) = self.find_built_value(term) {
            return Some(value);
        }
        let ground = self.emit_pointer(self.runtime.code.get_ground_term_cache(term));
        let cached = |code: &mut Self, missing| {
            let value = code.load_word(ground, 0);
            code.branch_unless(value, missing);
            value
        };
        let value = TermValue::Computed(
            self.emit_fast_and_slow_path(cached, |code| code.emit_runtime_call(calls::GROUND, &[ground])),
        );
        self.facts.insert(Fact::Built(self.statement, term.clone(), value));
        Some(value)
    }

    /// Emits a runtime call that builds `term` from the values of its variables.
    pub(crate) fn emit_instantiate(&mut self, term: &Term, mode: BuildMode) -> TermValue {
        let stored = |code: &mut Self, variable: &Term| match code.is_part_of_redex(variable) && !is_extension(variable)
        {
            true => code.emit_value(variable),
            false => code.emit_bound_value(variable),
        };
        if term.is_variable() && mode == BuildMode::Unreduced && self.is_bound(term) {
            return stored(self, term);
        }
        let variables = term.collect_variables().into_iter().filter(|variable| self.is_bound(variable)).collect_vec();
        let values = variables.iter().map(|variable| stored(self, variable)).collect_vec();
        let (values, template) = (
            self.materialize_terms(&values),
            self.emit_retained_pointer(Template { term: term.clone(), variables, mode }),
        );
        TermValue::Computed(self.emit_runtime_call_with_list(calls::INSTANTIATE, template, &values))
    }

    fn emit_conditional(&mut self, symbol: SymbolId, term: &Term, tail: bool) -> Option<TermValue> {
        if let Some(value) = self.find_built_value(term) {
            return Some(value);
        }
        let condition = self.emit_value(&term.arguments()[0]);
        let (fact_set, (done, [result])) = (self.facts.current, self.create_block_with_parameters());
        let branches = &self.program.get_operator(symbol).branches;
        for (index, (constant, branch)) in branches.iter().enumerate() {
            let other = if index + 1 == branches.len() {
                self.function.create_cold_block()
            } else {
                self.function.create_block()
            };
            let constant = self.emit_bound_value(constant);
            self.branch_unless_equal(condition, constant, other);
            let chosen = match branch {
                Branch::Argument(position) => &term.arguments()[*position],
                Branch::Ground(term) => term,
            };
            if tail {
                self.emit_tail_value(chosen);
            } else {
                let value = self.emit_value(chosen);
                let value = self.materialize_term(value);
                self.function.emit_jump(done, &[value]);
            }
            self.function.enter_block(other);
            self.facts.current = fact_set;
        }
        let undecided = Term::new_variable(" condition", term.arguments()[0].sort());
        let arguments = [undecided.clone()].into_iter().chain(term.arguments()[1..].iter().cloned()).collect();
        self.bind_term(&undecided, condition, ReductionState::Reduced);
        let stuck = self.emit_instantiate(&Term::new(Head::Symbol(symbol), arguments, term.sort()), BuildMode::Reduced);
        self.bindings.pop();
        if tail {
            return Some(stuck);
        }
        let stuck = self.materialize_term(stuck);
        self.function.emit_jump(done, &[stuck]);
        self.function.enter_block(done);
        self.facts.current = fact_set;
        if !self.program.collect_effects([term]).intersects(Effects::DRAW) {
            self.facts.insert(Fact::Built(self.statement, term.clone(), TermValue::Computed(result)));
        }
        Some(TermValue::Computed(result))
    }

    /// Emits a runtime call that reduces `symbol` applied to `arguments`.
    pub(crate) fn emit_apply(&mut self, symbol: SymbolId, arguments: &[TermValue]) -> TermValue {
        let (symbol, values) = (self.emit_symbol_id(symbol), self.materialize_terms(arguments));
        TermValue::Computed(match values[..] {
            [a, b] => self.emit_runtime_call(calls::APPLY_TO_TWO, &[symbol, a, b]),
            _ => self.emit_runtime_call_with_list(calls::APPLY, symbol, &values),
        })
    }

    pub(crate) fn emit_memberships(&mut self, symbol: SymbolId, term: TermValue) -> TermValue {
        if self.program.get_operator(symbol).memberships.is_empty() {
            return term;
        }
        let value = self.materialize_term(term);
        TermValue::Computed(self.emit_runtime_call(calls::CONSTRAIN, &[value]))
    }

    /// Calls an operator's equations. A tail call of the function itself is a loop.
    fn emit_call(&mut self, symbol: SymbolId, arguments: &[TermValue], tail: bool) -> Option<TermValue> {
        let mut values = self.materialize_terms(arguments);
        let head = self.self_loop.filter(|(current_symbol, _)| *current_symbol == symbol).map(|(_, head)| head);
        if let Some(head) = head.filter(|_| tail) {
            values.extend(self.hole.map(|hole| hole.next));
            self.function.emit_jump(head, &values);
            return None;
        }
        values.push(self.emit_symbol_id(symbol));
        let target = head.is_none().then(|| self.emit_call_target(symbol));
        if let Some(target) = target.filter(|_| tail && self.function.convention == Convention::Tail) {
            self.emit_tail_call(target, &values);
            return None;
        }
        Some(TermValue::Computed(self.function.emit_call(target, &values)))
    }

    fn emit_call_target(&mut self, symbol: SymbolId) -> Value {
        let code = &self.runtime.code;
        self.function.callees.push(symbol);
        let target = self.emit_pointer(&code.targets[symbol.0 as usize]);
        self.load_word(target, 0)
    }

    fn emit_collection(&mut self, symbol: SymbolId, term: &Term) -> TermValue {
        let arguments = term.arguments();
        let is_rest = |argument: &Term| match self.get_binding(argument)? {
            Binding {
                bound:
                    BoundValue::Part(Subcollection {
                        symbol: of,
                        collection: multiset,
                        selection: Selection::Except(selected),
                        ..
                    }),
                reduction_state: ReductionState::Reduced | ReductionState::Redex,
            } if of == symbol => Some((multiset, selected)),
            _ => None,
        };
        if let Some((position, (multiset, selected))) =
            arguments.iter().enumerate().find_map(|(at, term)| Some((at, is_rest(term)?)))
        {
            let added = arguments[..position].iter().chain(&arguments[position + 1..]).collect();
            let helper = if self.matching.result.as_ref() == Some(term) { calls::EDIT_RESULT } else { calls::EDIT };
            return self.emit_multiset_update(helper, symbol, multiset, selected, added);
        }
        let arguments = &self.group_matched_sublist(symbol, arguments);
        let operands = arguments.iter().map(|argument| self.emit_operand(symbol, argument)).collect_vec();
        let (theory_data, values) = (self.emit_theory_data(symbol), self.materialize_terms(&operands));
        let is_constructor = |term: &Term| {
            self.get_free_symbol(term).is_some_and(|symbol| self.program.get_operator(symbol).is_pure_constructor)
        };
        let tags = arguments.iter().map(|term| self.program.get_operator(self.program.get_top_symbol(term)).tag);
        let in_order = arguments.iter().all(is_constructor)
            && tags.is_sorted_by(|a, b| a < b)
            && !arguments.iter().any(|term| term.is_ground() || self.program.may_be_identity(term, symbol));
        let helper = match self.program.get_operator(symbol).theory_kind {
            _ if in_order => calls::FLAT,
            TheoryKind::AssocComm => calls::UNITE,
            _ if let [front, back] = values[..] => {
                let is_element = |index: usize| self.is_list_element(symbol, &arguments[index], operands[index]);
                let call = match () {
                    () if is_element(1) => calls::APPEND,
                    () if is_element(0) => calls::PREPEND,
                    () => calls::CONCATENATE_TWO,
                };
                return TermValue::Computed(self.emit_runtime_call(call, &[theory_data, front, back]));
            }
            _ => calls::CONCATENATE,
        };
        TermValue::Computed(self.emit_runtime_call_with_list(helper, theory_data, &values))
    }

    /// Returns true if `value`, the value of `term`, is certain to be one element of a list of `symbol`.
    fn is_list_element(&self, symbol: SymbolId, term: &Term, value: TermValue) -> bool {
        let (list, float) =
            (self.runtime.get_collection_ops(symbol).theory_data, self.runtime.literals.finite_float.tag);
        if float != Tag::ABSENT && self.is_symbol_proven(value, float.symbol()) {
            return list.identity.get().to_option().is_none_or(|identity| !identity.has_tag(float));
        }
        let keeps_its_top = match self.get_free_symbol(term) {
            Some(top) => self.program.get_operator(top).is_pure_constructor && !term.is_ground(),
            None => {
                term.is_variable()
                    && !is_extension(term)
                    && self.program.theory.memberships.is_empty()
                    && self.get_binding(term).is_some_and(|it| it.reduction_state == ReductionState::Reduced)
            }
        };
        keeps_its_top && !self.program.is_collector(term, symbol)
    }

    /// Replaces adjacent `arguments` that repeat a list pattern by that pattern, whose subject is then reused. An
    /// insertion such as `X ; Y ; REST` for the pattern `Y ; REST` is then one operation on the list.
    fn group_matched_sublist(&self, symbol: SymbolId, arguments: &[Term]) -> Vec<Term> {
        let operator = self.program.get_operator(symbol);
        let is_plain_list = operator.theory_kind == TheoryKind::Assoc && operator.is_pure_constructor;
        let patterns =
            self.bindings.iter().map(|(term, _)| term).filter(|it| is_plain_list && it.symbol() == Some(symbol));
        let mut grouped = arguments.to_vec();
        for pattern in patterns {
            let len = pattern.arguments().len();
            if let Some(start) =
                grouped.windows(len).position(|it| it == pattern.arguments()).filter(|_| len < grouped.len())
            {
                grouped.splice(start..start + len, [pattern.clone()]);
            }
        }
        grouped
    }

    /// Updates a matched multiset in one pass. Each added element is paired with the selected element that it likely
    /// replaces.
    fn emit_multiset_update(
        &mut self,
        helper: RuntimeCall<5>,
        symbol: SymbolId,
        multiset: TermValue,
        mut selected: Vec<(Value, Term)>,
        mut added: Vec<&Term>,
    ) -> TermValue {
        pair_replacements(&mut selected, |(_, pattern)| pattern, &mut added);
        let values = added.iter().map(|term| self.emit_operand(symbol, term)).collect_vec();
        let words = [selected.iter().map(|(index, _)| *index).collect(), self.materialize_terms(&values)].concat();
        let (theory_data, multiset, words) =
            (self.emit_theory_data(symbol), self.materialize_term(multiset), self.spill_values(&words));
        let arguments =
            [theory_data, multiset, words, self.emit_word(selected.len() as i64), self.emit_word(added.len() as i64)];
        TermValue::Computed(self.emit_runtime_call(helper, &arguments))
    }

    /// Tries the equations and memberships of a collection, unless it has collapsed.
    fn emit_collection_reduction(&mut self, symbol: SymbolId, built: TermValue, tail: bool) -> Option<TermValue> {
        if self.program.get_operator(symbol).equations.is_empty() {
            return Some(self.emit_memberships(symbol, built));
        }
        let (collapsed, (done, [result])) = (self.function.create_block(), self.create_block_with_parameters());
        self.branch_unless_symbol(built, symbol, collapsed);
        if let Some(reduced) = self.emit_call(symbol, &[built], tail) {
            let reduced = self.materialize_term(reduced);
            self.function.emit_jump(done, &[reduced]);
        }
        self.function.enter_block(collapsed);
        let built = self.materialize_term(built);
        self.function.emit_jump(done, &[built]);
        self.function.enter_block(done);
        Some(TermValue::Computed(result))
    }
}
