//! Emits pattern matching: the deterministic tests first, then the collections, whose choice points open loops.

use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;
use itertools::Itertools;
use tickwright_core::stack::ensure_stack;
use tickwright_term::hook::Hook;
use tickwright_term::signature::SymbolId;
use tickwright_term::syntax::Term;

use super::emitter::{Emitter, Fact, TermValue};
use super::extension::is_extension;
use super::ir::{Block, Value, Width};
use super::match_plan::get_pair_arguments;
use super::subcollection::Subcollection;
use super::{LEAF_CACHE_COUNT, calls};
use crate::build::{BuildMode, PAIR_DECOMPOSITIONS};
use crate::heap::TermRef;
use crate::heap::layout::ARGUMENTS;
use crate::program::TheoryKind;

/// How far a subject has been reduced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReductionState {
    Reduced,
    /// Reduced below its root: the term whose equations are being tried, or a part of that list, multiset or iterated
    /// term.
    Redex,
    /// It lies under a lazy operator.
    Unknown,
}

/// A pattern that has yet to be matched.
#[derive(Clone, Debug)]
pub(crate) struct MatchProblem {
    pub pattern: Term,
    pub subject: TermValue,
    pub reduction_state: ReductionState,
}

#[derive(Clone, Debug)]
pub(crate) enum BoundValue {
    Term(TermValue),
    Part(Subcollection),
}

#[derive(Clone, Debug)]
pub(crate) struct Binding {
    pub bound: BoundValue,
    pub reduction_state: ReductionState,
}

/// The elements of a subject, which may have collapsed to one element or to the identity.
#[derive(Clone, Copy)]
pub(crate) struct Elements {
    pub subject: Value,
    /// Null if they are not in one array.
    pub start: Value,
    pub len: Value,
    /// The number of enclosing loops over them, which selects a leaf cache.
    pub loop_depth: usize,
}

impl Emitter<'_> {
    pub(crate) fn get_binding(&self, term: &Term) -> Option<Binding> {
        self.bindings.iter().rev().find(|(bound, _)| bound == term).map(|(_, binding)| binding.clone())
    }

    pub(crate) fn is_bound(&self, term: &Term) -> bool {
        self.bindings.iter().any(|(bound, _)| bound == term)
    }

    pub(crate) fn bind_term(&mut self, term: &Term, value: TermValue, reduction_state: ReductionState) {
        self.bindings.push((term.clone(), Binding { bound: BoundValue::Term(value), reduction_state }));
    }

    /// Emits the value of a bound variable or a ground pattern, without reducing it.
    pub(crate) fn emit_bound_value(&mut self, pattern: &Term) -> TermValue {
        match self.get_binding(pattern).map(|binding| binding.bound) {
            Some(BoundValue::Term(value)) => value,
            Some(BoundValue::Part(part)) => self.get_or_build_part(pattern, &part),
            None => TermValue::Constant(self.runtime.pin_term(self.runtime.instantiate_term(
                pattern,
                &[],
                &[],
                BuildMode::Pattern,
            ))),
        }
    }

    pub(crate) fn find_built_value(&self, term: &Term) -> Option<TermValue> {
        self.facts.iter().find_map(|fact| match fact {
            Fact::Built(statement, built, value) if *statement == self.statement && built == term => Some(*value),
            _ => None,
        })
    }

    pub(crate) fn load_field(&mut self, cell: TermValue, index: usize) -> TermValue {
        let cached = self.facts.iter_about(&[cell]).find_map(|fact| match fact {
            Fact::Field(of, at, value) if (*of, *at) == (cell, index) => Some(*value),
            _ => None,
        });
        cached.unwrap_or_else(|| {
            let address = self.materialize_term(cell);
            let value = TermValue::Computed(self.load_word(address, ARGUMENTS.word + index));
            self.facts.insert(Fact::Field(cell, index, value));
            value
        })
    }

    /// Jumps to `otherwise` unless `a` and `b` are equal terms.
    pub(crate) fn branch_unless_equal(&mut self, a: TermValue, b: TermValue, otherwise: Block) {
        if a == b
            || self
                .facts
                .iter_about(&[a, b])
                .any(|fact| matches!(fact, Fact::Equal(x, y) if [*x, *y] == [a, b] || [*y, *x] == [a, b]))
        {
            return;
        }
        let (x, y) = (self.materialize_term(a), self.materialize_term(b));
        let same = self.function.emit_compare(IntCC::Equal, x, y);
        if self.is_unique(a) || self.is_unique(b) {
            self.branch_unless(same, otherwise);
        } else {
            let done = self.function.create_block();
            self.branch_if(same, done);
            let both = self.function.emit_binary(Opcode::Bor, x, y);
            let small = self.emit_is_small(both);
            self.branch_if(small, otherwise);
            let equal = self.emit_runtime_call(calls::EQUAL, &[x, y]);
            self.function.emit_branch(equal, done, otherwise);
            self.function.enter_block(done);
        }
        self.facts.insert(Fact::Equal(a, b));
    }

    pub(crate) fn is_unique(&self, term: TermValue) -> bool {
        matches!(term, TermValue::Constant(term) if self.runtime.is_unique(term))
    }

    pub(crate) fn require_equal(&mut self, a: TermValue, b: TermValue) {
        let fail = self.get_jump_target(self.fail);
        self.branch_unless_equal(a, b, fail);
    }

    pub(crate) fn get_argument_state(&self, problem: &MatchProblem, position: usize) -> ReductionState {
        let eager = self.program.get_operator(self.program.get_top_symbol(&problem.pattern)).is_eager(position);
        if eager && problem.reduction_state != ReductionState::Unknown {
            ReductionState::Reduced
        } else {
            ReductionState::Unknown
        }
    }

    /// Returns the reduction state of several elements of a collection, or of the inner iterations of an operator.
    pub(crate) fn get_part_state(&self, problem: &MatchProblem) -> ReductionState {
        match self.get_argument_state(problem, 0) {
            ReductionState::Reduced => problem.reduction_state,
            lazy => lazy,
        }
    }

    /// The free operator of a pattern that is matched by its tag and its fields.
    pub(crate) fn get_free_symbol(&self, pattern: &Term) -> Option<SymbolId> {
        let operator = self.program.get_operator(pattern.symbol()?);
        pattern.symbol().filter(|_| operator.theory_kind == TheoryKind::Free && operator.hook != Some(Hook::Negate))
    }

    /// Returns the match problems for the arguments of a subject that has the pattern's free operator.
    pub(crate) fn make_argument_problems(&mut self, problem: &MatchProblem) -> Vec<MatchProblem> {
        let arguments = problem.pattern.arguments().iter().enumerate();
        let make_problem = |(position, pattern): (usize, &Term)| MatchProblem {
            pattern: pattern.clone(),
            subject: self.load_field(problem.subject, position),
            reduction_state: self.get_argument_state(problem, position),
        };
        arguments.map(make_problem).collect()
    }

    pub(crate) fn match_all(&mut self, problems: Vec<MatchProblem>) {
        let mut choices = Vec::new();
        problems.into_iter().for_each(|problem| self.match_deterministic(problem, &mut choices));
        self.match_choices(&mut choices);
    }

    /// Matches `choices` in the order of the plan, and the subterms that they uncover.
    pub(crate) fn match_choices(&mut self, choices: &mut Vec<MatchProblem>) {
        let get_priority = |code: &Self, problem: &MatchProblem| {
            let rank = code.matching.plan.get_step(&problem.pattern).map(|step| step.rank);
            (code.is_open_choice(&problem.pattern), rank)
        };
        while let Some(next) = choices.iter().position_min_by_key(|problem| get_priority(self, problem)) {
            let (problem, fail, mut nested) = (choices.remove(next), self.fail, Vec::new());
            let (symbol, is_independent) =
                (self.program.get_top_symbol(&problem.pattern), self.is_independent([&problem.pattern]));
            ensure_stack(|| {
                match self.program.get_operator(symbol).theory_kind {
                    TheoryKind::AssocComm => self.match_multiset(symbol, &problem, &mut nested),
                    TheoryKind::Assoc => self.match_list(symbol, &problem, &mut nested),
                    _ => self.match_pair(symbol, &problem, &mut nested),
                }
                // Another match of an independent pattern cannot repair a later failure.
                if is_independent {
                    self.match_choices(&mut nested);
                    self.fail = fail;
                }
            });
            choices.append(&mut nested);
            self.record_match(&problem);
        }
    }

    /// Returns true if nothing after `patterns` depends on which of their matches is taken.
    pub(crate) fn is_independent<'t>(&self, patterns: impl IntoIterator<Item = &'t Term>) -> bool {
        self.matching.plan.is_independent(patterns, |variable| self.is_bound(variable))
    }

    /// Returns true if the top operator of `pattern` may now match in several ways.
    fn is_open_choice(&self, pattern: &Term) -> bool {
        let symbol = self.program.get_top_symbol(pattern);
        let operator = self.program.get_operator(symbol);
        let unbound = pattern.arguments().iter().filter(|argument| !self.is_bound(argument));
        let (collectors, singles): (Vec<&Term>, Vec<&Term>) =
            unbound.partition(|argument| self.program.is_collector(argument, symbol));
        match operator.theory_kind {
            TheoryKind::Assoc => collectors.len() > 1 || operator.identity_sides.0 != operator.identity_sides.1,
            TheoryKind::AssocComm => {
                collectors.len() > 1 || !singles.iter().all(|single| self.has_one_candidate(symbol, single))
            }
            _ => collectors.len() + singles.iter().filter(|single| !single.is_ground()).count() > 1,
        }
    }

    /// Lets a right-hand side that repeats a pattern reuse what it matched.
    pub(crate) fn record_match(&mut self, problem: &MatchProblem) {
        if problem.reduction_state == ReductionState::Reduced
            && !problem.pattern.is_ground()
            && !problem.pattern.is_variable()
        {
            self.bind_term(&problem.pattern, problem.subject, ReductionState::Reduced);
        }
    }

    /// Emits what needs no choice, and leaves the rest in `choices`.
    pub(crate) fn match_deterministic(&mut self, problem: MatchProblem, choices: &mut Vec<MatchProblem>) {
        let (pattern, subject) = (&problem.pattern, problem.subject);
        let free = self.get_free_symbol(pattern).filter(|symbol| {
            !pattern.arguments().is_empty() || !self.program.get_operator(*symbol).is_pure_constructor
        });
        if pattern.is_variable() && !self.is_bound(pattern) {
            let (sort, has_memberships) = (pattern.sort(), !self.program.theory.memberships.is_empty());
            if problem.reduction_state == ReductionState::Unknown
                && has_memberships
                && !self.is_sort_proven(subject, sort)
            {
                // No membership has been tried on a lazy argument.
                let fast_check = self.emit_sort_test(subject, sort);
                self.require_with_fallback(fast_check, |code| {
                    let (term, candidate) =
                        (code.materialize_term(subject), code.matching.candidate.unwrap_or_else(|| code.emit_word(0)));
                    let sorted =
                        TermValue::Computed(code.emit_runtime_call(calls::WITH_TRUE_SORTS, &[term, candidate]));
                    code.emit_sort_test(sorted, sort)
                });
            } else {
                self.require_sort(subject, sort);
            }
            self.bind_term(pattern, subject, problem.reduction_state);
        } else if let Some(symbol) = free {
            if !self.is_symbol_proven(subject, symbol) {
                let fail = self.get_jump_target(self.fail);
                self.branch_unless_symbol(subject, symbol, fail);
                self.facts.insert(Fact::Tagged(subject, self.program.get_operator(symbol).tag));
            }
            let arguments = self.make_argument_problems(&problem);
            self.infer_argument_sorts(symbol, &problem, &arguments);
            for argument in arguments {
                ensure_stack(|| self.match_deterministic(argument, choices));
            }
            self.record_match(&problem);
        } else if pattern.is_variable() || pattern.is_ground() {
            let cached = self.emit_bound_value(pattern);
            self.require_equal(subject, cached);
        } else if matches!(
            self.program.get_operator(self.program.get_top_symbol(pattern)).theory_kind,
            TheoryKind::Free | TheoryKind::Iterated
        ) {
            let inner = self.emit_strip_numeral(&problem);
            let reduction_state = self.get_part_state(&problem);
            self.match_deterministic(
                MatchProblem { pattern: pattern.arguments()[0].clone(), subject: inner, reduction_state },
                choices,
            );
            self.record_match(&problem);
        } else {
            choices.push(problem);
        }
    }

    /// Strips `-_` or `f^n` off the subject.
    fn emit_strip_numeral(&mut self, problem: &MatchProblem) -> TermValue {
        let (symbol, subject) = (self.program.get_top_symbol(&problem.pattern), self.materialize_term(problem.subject));
        let Some(count) = problem.pattern.arguments().get(1) else {
            return TermValue::Computed(self.emit_fallible_runtime_call(calls::NEGATED, &[subject], self.fail));
        };
        if is_extension(count) {
            return self.emit_iteration_split(symbol, &problem.pattern, subject);
        }
        let count = self.emit_bound_value(count);
        let strip = |code: &mut Self| {
            let arguments = [code.emit_symbol_id(symbol), subject, code.materialize_term(count)];
            code.emit_fallible_runtime_call(calls::PEEL, &arguments, code.fail)
        };
        TermValue::Computed(match count {
            TermValue::Constant(count)
                if count.is_small() && self.program.get_operator(symbol).hook == Some(Hook::Successor) =>
            {
                let fast_path = |code: &mut Self, slow| {
                    let small = code.emit_is_small(subject);
                    code.branch_unless(small, slow);
                    code.require_comparison(subject, IntCC::SignedGreaterThanOrEqual, count.bits() as i64);
                    code.emit_add_immediate(subject, 1 - count.bits() as i64)
                };
                self.emit_fast_and_slow_path(fast_path, strip)
            }
            _ => strip(self),
        })
    }

    /// With extension, `f^k(p)` may match below the top of `f^n(t)`. Binds the number of iterations above the match,
    /// and returns the matched subterm.
    fn emit_iteration_split(&mut self, symbol: SymbolId, pattern: &Term, subject: Value) -> TermValue {
        let [inner, above] = [0, 1].map(|index| &pattern.arguments()[index]);
        let inner_arguments = (inner.symbol() == Some(symbol)).then(|| inner.arguments());
        let count = inner_arguments
            .map_or(TermValue::Constant(TermRef::NONE), |arguments| self.emit_bound_value(&arguments[1]));
        let (id, count) = (self.emit_symbol_id(symbol), self.materialize_term(count));
        let excess = self.emit_fallible_runtime_call(calls::SPARE_HEIGHT, &[id, subject, count], self.fail);
        let iteration_count = if inner_arguments.is_none_or(|arguments| self.program.may_match(&arguments[0], symbol)) {
            let none = self.materialize_term(TermValue::Constant(TermRef::ZERO));
            let (iteration_count, exit) = self.open_loop(none, 2);
            let within = self.function.emit_compare(IntCC::UnsignedLessThanOrEqual, iteration_count, excess);
            self.exit_unless(within, exit);
            iteration_count
        } else {
            excess
        };
        self.bind_term(above, TermValue::Computed(iteration_count), ReductionState::Reduced);
        TermValue::Computed(self.emit_fallible_runtime_call(calls::PEEL, &[id, subject, iteration_count], self.fail))
    }

    /// Whether the terms of `symbol` are pairs that never collapse.
    pub(crate) fn is_only_commutative(&self, symbol: SymbolId) -> bool {
        let axioms = &self.program.signature().symbol(symbol).axioms;
        axioms.commutative && !axioms.associative && !axioms.idempotent && axioms.identity.is_none()
    }

    /// Opens a loop over the arguments of `subject` in order and, unless they are equal, swapped.
    fn open_commutation_loop(&mut self, symbol: SymbolId, subject: TermValue) -> [TermValue; 2] {
        if !self.is_symbol_proven(subject, symbol) {
            let fail = self.get_jump_target(self.fail);
            self.branch_unless_symbol(subject, symbol, fail);
        }
        let (fields, first) = ([0, 1].map(|index| self.load_field(subject, index)), self.emit_word(0));
        let ((attempt, exit), body) = (self.open_loop(first, 1), self.function.create_block());
        let (fact_set, is_within) = (self.facts.current, self.emit_compare_immediate(attempt, IntCC::Equal, 1));
        self.branch_unless(attempt, body);
        self.exit_unless(is_within, exit);
        self.branch_unless_equal(fields[0], fields[1], body);
        self.facts.current = fact_set;
        self.emit_jump(exit);
        self.function.enter_block(body);
        let [left, right] = fields.map(|field| self.materialize_term(field));
        [[right, left], [left, right]].map(|[a, b]| TermValue::Computed(self.function.emit_select(attempt, a, b)))
    }

    /// Opens a loop over the decompositions of `subject` into two arguments of `symbol`.
    fn open_decomposition_loop(&mut self, symbol: SymbolId, subject: TermValue) -> [TermValue; 2] {
        let first = self.emit_word(0);
        let (attempt, exit) = self.open_loop(first, 1);
        let within = self.emit_compare_immediate(attempt, IntCC::UnsignedLessThan, PAIR_DECOMPOSITIONS as i64);
        self.exit_unless(within, exit);
        let arguments =
            [self.emit_symbol_id(symbol), self.materialize_term(subject), attempt, self.spill_values(&[first, first])];
        let found = self.emit_runtime_call(calls::READ_PAIR, &arguments);
        self.require_nonzero(found);
        [0, 1].map(|word| TermValue::Computed(self.load_word(arguments[3], word)))
    }

    fn match_pair(&mut self, symbol: SymbolId, problem: &MatchProblem, choices: &mut Vec<MatchProblem>) {
        let halves = if self.is_only_commutative(symbol) {
            self.open_commutation_loop(symbol, problem.subject)
        } else {
            self.open_decomposition_loop(symbol, problem.subject)
        };
        for (position, pattern) in get_pair_arguments(self.program, &problem.pattern).into_iter().enumerate() {
            let (subject, reduction_state) = (halves[position], self.get_argument_state(problem, position));
            self.match_deterministic(MatchProblem { pattern: pattern.clone(), subject, reduction_state }, choices);
        }
    }

    /// The variable that takes a collector's part: itself, or a new one that its pattern is then matched against.
    pub(crate) fn get_collector_variable(&mut self, collector: &Term) -> Term {
        let kind = self.program.signature().error_sort(self.program.get_kind(collector));
        let name = || format!(" part {}", self.function.instructions.len());
        if collector.is_variable() { collector.clone() } else { Term::new_variable(name(), kind) }
    }

    pub(crate) fn match_collected(
        &mut self,
        collector: &Term,
        variable: &Term,
        reduction_state: ReductionState,
        choices: &mut Vec<MatchProblem>,
    ) {
        if !collector.is_variable() {
            let subject = self.emit_bound_value(variable);
            self.match_deterministic(MatchProblem { pattern: collector.clone(), subject, reduction_state }, choices);
        }
    }

    /// `min_len` is the minimum number of elements that the pattern matches.
    pub(crate) fn load_elements(&mut self, symbol: SymbolId, term: TermValue, min_len: usize) -> Elements {
        let subject = self.materialize_term(term);
        let read = |code: &mut Self| {
            let start = code.function.emit_load(Width::Word, subject, TermRef::ELEMENTS_OFFSET);
            [start, code.function.emit_load(Width::U32, subject, TermRef::LEN_OFFSET)]
        };
        if min_len >= 2 && !self.is_symbol_proven(term, symbol) {
            let fail = self.get_jump_target(self.fail);
            self.branch_unless_symbol(term, symbol, fail);
            self.facts.insert(Fact::Tagged(term, self.program.get_operator(symbol).tag));
        }
        if self.is_symbol_proven(term, symbol) {
            let [start, len] = read(self);
            return Elements { subject, start, len, loop_depth: 0 };
        }
        let (collapsed, (done, [start, len])) = (self.function.create_block(), self.create_block_with_parameters());
        self.branch_unless_symbol(term, symbol, collapsed);
        let loaded = read(self);
        self.function.emit_jump(done, &loaded);
        self.function.enter_block(collapsed);
        let (alone, theory_data) =
            (self.allocate_stack_words(&[subject]), self.runtime.get_collection_ops(symbol).theory_data);
        if let Some(identity) = theory_data.identity.get().to_option().filter(|_| !theory_data.one_sided) {
            let (fact_set, single) = (self.facts.current, self.function.create_block());
            self.branch_unless_equal(term, TermValue::Constant(identity), single);
            let none = self.emit_word(0);
            self.function.emit_jump(done, &[alone, none]);
            self.function.enter_block(single);
            self.facts.current = fact_set;
        }
        let one = self.emit_word(1);
        self.function.emit_jump(done, &[alone, one]);
        self.function.enter_block(done);
        Elements { subject, start, len, loop_depth: 0 }
    }

    pub(crate) fn load_element(&mut self, elements: Elements, index: Value) -> TermValue {
        let fast_path = |code: &mut Self, slow| {
            code.branch_unless(elements.start, slow);
            code.load_indexed(elements.start, index)
        };
        TermValue::Computed(self.emit_fast_and_slow_path(fast_path, |code| code.load_rope_element(elements, index)))
    }

    pub(crate) fn emit_leaf_cache(&mut self, elements: Elements) -> Value {
        self.emit_pointer(&self.runtime.code.leaf_caches[elements.loop_depth % LEAF_CACHE_COUNT])
    }

    fn load_rope_element(&mut self, elements: Elements, index: Value) -> Value {
        let (subject, leaf_cache) = (elements.subject, self.emit_leaf_cache(elements));
        let from_leaf_cache = |code: &mut Self, otherwise| {
            let [node, start, len, elements] = [0, 1, 2, 3].map(|word| code.load_word(leaf_cache, word));
            let is_same = code.function.emit_compare(IntCC::Equal, node, subject);
            code.branch_unless(is_same, otherwise);
            let offset = code.function.emit_binary(Opcode::Isub, index, start);
            let is_inside = code.function.emit_compare(IntCC::UnsignedLessThan, offset, len);
            code.branch_unless(is_inside, otherwise);
            code.load_indexed(elements, offset)
        };
        self.emit_optional_fast_path(from_leaf_cache, |code| {
            code.emit_runtime_call(calls::NTH, &[subject, index, leaf_cache])
        })
    }

    /// With extension, the matched portion must be a term of the operator, unless it is the entire subject.
    pub(crate) fn require_portion(&mut self, len: Value, unmatched_count: Value) {
        let min_len = self.emit_word(self.matching.least_portion as i64);
        let (min_len, portion) = (
            self.function.emit_binary(Opcode::Umin, min_len, len),
            self.function.emit_binary(Opcode::Isub, len, unmatched_count),
        );
        let enough = self.function.emit_compare(IntCC::UnsignedGreaterThanOrEqual, portion, min_len);
        self.require_nonzero(enough);
    }
}
