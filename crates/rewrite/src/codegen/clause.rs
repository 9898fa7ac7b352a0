//! Compiles rules, memberships and queries: a pattern and a condition, each solution of which is passed to a
//! `MatchConsumer`.

use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;
use itertools::Itertools;
use tickwright_term::signature::SymbolId;
use tickwright_term::syntax::{Head, Term};
use tickwright_term::theory::{Condition, Query, Statement};

use super::MatchMode;
use super::calls;
use super::emitter::{Emitter, TermValue};
use super::extension::{Extension, is_extension, is_iteration_count};
use super::ir::{Value, Width};
use super::match_plan::MatchPlan;
use super::pattern::{MatchProblem, ReductionState};
use super::runtime_calls::TraceSite;
use crate::build::BuildMode;
use crate::heap::TermRef;
use crate::program::effects::{Effects, iter_condition_terms};
use crate::program::{Program, TheoryKind, get_condition_pattern};
use crate::runtime::Runtime;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub(crate) enum MatchAction {
    /// Continue with the next solution.
    Next,
    Stop,
    /// From `on_match`: build the result of this solution. From `on_result`: build it again, for the next probabilistic
    /// outcome.
    Build,
}

pub(crate) trait MatchConsumer {
    /// The duration and the weight are `NONE` where the rule has none.
    fn on_match(&mut self, _duration: TermRef, _weight: TermRef) -> MatchAction {
        MatchAction::Build
    }

    fn on_result(&mut self, result: TermRef) -> MatchAction;
}

#[derive(Clone)]
pub(crate) enum ClauseOutput {
    Term(Term),
    /// The values of these variables, in a flat cell.
    Tuple(Vec<Term>),
}

/// Its terms are in the normal form of `Program::normalize_pattern`.
#[derive(Clone)]
pub(crate) struct Clause {
    left: Query,
    pub output: ClauseOutput,
    pub(super) duration: Option<Term>,
    pub(super) weight: Option<Term>,
    pub(super) statement: Option<Statement>,
    match_mode: MatchMode,
    min_portion_len: usize,
    /// Another clause matches the entire subject, so the extension must not be empty.
    requires_extension: bool,
    /// A variable that is bound to the time before matching starts.
    clock: Option<Term>,
    /// If set, the subject is a flat cell with the values of these variables, and then the term to match.
    inputs: Option<Vec<Term>>,
    /// The `inputs` are patterns, which are matched against values that may be unreduced.
    matches_inputs: bool,
    /// A term whose normal form follows the values of a `ClauseOutput::Tuple`.
    next_subject: Option<Term>,
}

/// The pattern of a clause that has only inputs.
const NO_SUBJECT: &str = " no subject";

fn iter_patterns(query: &Query) -> impl Iterator<Item = &Term> {
    [&query.pattern].into_iter().chain(query.conditions.iter().filter_map(get_condition_pattern))
}

impl Clause {
    pub(super) fn new(left: Query, output: ClauseOutput, match_mode: MatchMode) -> Clause {
        let (duration, weight, statement, clock) = (None, None, None, None);
        Clause {
            left,
            output,
            duration,
            weight,
            statement,
            match_mode,
            min_portion_len: 2,
            requires_extension: false,
            clock,
            inputs: None,
            matches_inputs: false,
            next_subject: None,
        }
    }

    /// A clause that outputs the values of all variables that `query` binds.
    pub(crate) fn from_query(
        program: &Program,
        query: &Query,
        match_mode: MatchMode,
        extends: Option<SymbolId>,
        clock: Option<Term>,
    ) -> Clause {
        let mut left = program.normalize_query(query);
        if let Some((_, pattern)) = extends.and_then(|symbol| Extension::from_pattern(program, symbol, &left.pattern)) {
            left.pattern = pattern;
        }
        let patterns = [&query.pattern, &left.pattern]
            .into_iter()
            .chain(&clock)
            .chain(query.conditions.iter().filter_map(get_condition_pattern));
        let output = ClauseOutput::Tuple(patterns.flat_map(Term::collect_variables).unique().collect());
        Clause { clock, ..Clause::new(left, output, match_mode) }
    }

    /// Returns `None` if the clause also binds the time.
    pub(crate) fn get_untimed_left_side(&self) -> Option<&Query> {
        self.clock.is_none().then_some(&self.left)
    }

    /// A clause that outputs the normal form of `term`, with `variable` bound to the subject.
    pub(crate) fn from_function(program: &Program, variable: &Term, term: &Term) -> Clause {
        let query = Query { pattern: variable.clone(), conditions: Vec::new() };
        Clause {
            output: ClauseOutput::Term(program.normalize_pattern(term)),
            ..Clause::from_query(program, &query, MatchMode::Unordered, None, None)
        }
    }

    /// A clause that outputs the values of `variables` in the normalized `pattern`.
    pub(super) fn from_pattern(pattern: &Term, variables: Vec<Term>) -> Clause {
        let left = Query { pattern: pattern.clone(), conditions: Vec::new() };
        Clause::new(left, ClauseOutput::Tuple(variables), MatchMode::Ordered)
    }

    pub(super) fn from_membership(runtime: &Runtime, index: usize) -> Clause {
        let program = &runtime.program;
        let lazy = program.operators.iter().any(|operator| operator.strategy.is_some() && operator.branches.is_empty());
        let match_mode = if lazy { MatchMode::LazyFirst } else { MatchMode::First };
        let clause = Clause::from_query(program, &program.theory.memberships[index].left, match_mode, None, None);
        Clause { statement: Some(Statement::Membership(index)), ..clause }
    }

    /// A rule, with the extension of `top`.
    pub(super) fn from_rule(runtime: &Runtime, (index, top): (usize, SymbolId), match_mode: MatchMode) -> Clause {
        let program = &runtime.program;
        let requires_extension = top != program.rules[index].top;
        let rule = &program.theory.rules[index];
        let (mut left, mut right, mut min_portion_len) =
            (program.normalize_rule_left(index), program.normalize_pattern(&rule.right), 2);
        if let Some(context) =
            program.rules[index].context.clone().filter(|_| runtime.tracer.is_none() && !requires_extension)
        {
            let without = |term: &Term| {
                let others = term.arguments().iter().filter(|argument| **argument != context).cloned().collect();
                Term::new(term.head().clone(), others, term.sort())
            };
            let emptied = || Term::new(left.pattern.head().clone(), Vec::new(), right.sort());
            right = if right == context { emptied() } else { without(&right) };
            (left.pattern, min_portion_len) = (without(&left.pattern), 1);
        }
        if let Some((extension, pattern)) =
            Extension::from_pattern(program, top, &left.pattern).filter(|_| rule.duration.is_none())
        {
            (left.pattern, right) = (pattern, extension.wrap_term(&right));
        }
        let normal = |term: &Option<Term>| term.as_ref().map(|term| program.normalize_pattern(term));
        // The module need not have a sort for a literal weight.
        let weight = rule.weight.clone().filter(|weight| !matches!(weight.head(), Head::Literal(_)));
        let (duration, weight, statement) = (normal(&rule.duration), normal(&weight), Some(Statement::Rule(index)));
        Clause {
            left,
            output: ClauseOutput::Term(right),
            duration,
            weight,
            statement,
            match_mode,
            min_portion_len,
            requires_extension,
            clock: None,
            inputs: None,
            matches_inputs: false,
            next_subject: None,
        }
    }

    /// This clause, which first matches `patterns` against the values before its subject in a flat cell.
    pub(super) fn with_input_patterns(self, patterns: Vec<Term>) -> Clause {
        Clause { inputs: Some(patterns).filter(|patterns| !patterns.is_empty()), matches_inputs: true, ..self }
    }

    /// Splits a rule before each rewrite condition and before its right-hand side. Each stage but the last outputs the
    /// bindings so far and the start of the next rewrite condition. The next stage takes those bindings, and in place of
    /// that start a term that it rewrites to. The last stage takes the output of the one before, and outputs the result.
    pub(super) fn split_into_stages(self) -> Vec<Clause> {
        let (mut stages, mut bound, mut inputs) = (Vec::new(), Vec::new(), None);
        let (mut pattern, mut conditions) = (self.left.pattern.clone(), self.left.conditions.iter());
        loop {
            let is_equational = |condition: &&Condition| !matches!(condition, Condition::Rewrite { .. });
            let left = Query { pattern, conditions: conditions.take_while_ref(is_equational).cloned().collect() };
            let variables = iter_patterns(&left).flat_map(Term::collect_variables);
            bound = bound.into_iter().chain(variables).unique().collect_vec();
            let rewrite = conditions.next().map(|it| (iter_condition_terms(it).next(), get_condition_pattern(it)));
            let (next_subject, next_pattern) = rewrite.unwrap_or_default();
            stages.push(Clause {
                inputs: inputs.replace(bound.clone()),
                next_subject: next_subject.cloned(),
                min_portion_len: self.min_portion_len,
                requires_extension: self.requires_extension && stages.is_empty(),
                ..Clause::new(left, ClauseOutput::Tuple(bound.clone()), self.match_mode)
            });
            let Some(next_pattern) = next_pattern else { break };
            pattern = next_pattern.clone();
        }
        let left = Query { pattern: Term::new_variable(NO_SUBJECT, self.left.pattern.sort()), conditions: Vec::new() };
        stages.push(Clause { left, inputs, requires_extension: false, ..self });
        stages
    }

    pub(super) fn may_have_several_solutions(&self, program: &Program) -> bool {
        let has_axioms = |symbol| program.get_operator(symbol).theory_kind != TheoryKind::Free;
        let subterms = iter_patterns(&self.left).flat_map(Term::subterms);
        subterms.filter(|term| !term.is_ground()).filter_map(Term::symbol).any(has_axioms)
    }
}

impl Emitter<'_> {
    pub(crate) fn emit_conditions(&mut self, conditions: &[Condition]) {
        for condition in conditions {
            let values = iter_condition_terms(condition).map(|term| self.emit_value(term)).collect_vec();
            let subject = match condition {
                Condition::Equal(..) => {
                    self.require_equal(values[0], values[1]);
                    continue;
                }
                Condition::Sort(_, sort) => {
                    self.require_sort(values[0], *sort);
                    continue;
                }
                Condition::Match { .. } => values[0],
                Condition::Rewrite { .. } => self.emit_reachable_loop(values[0]),
            };
            let problem = |pattern: &Term| MatchProblem {
                pattern: pattern.clone(),
                subject,
                reduction_state: ReductionState::Reduced,
            };
            self.match_all(get_condition_pattern(condition).map(problem).into_iter().collect());
        }
    }

    /// Opens a loop over the terms to which `start` rewrites.
    fn emit_reachable_loop(&mut self, start: TermValue) -> TermValue {
        let (start, zero) = (self.materialize_term(start), self.emit_word(0));
        let search = self.allocate_stack_words(&[start, zero]);
        let (_, exit) = self.open_loop(zero, 1);
        TermValue::Computed(self.emit_fallible_runtime_call(calls::REACHABLE, &[search], exit))
    }

    /// Emits a call that reports the application of `statement` to the tracer, if there is one.
    pub(crate) fn emit_trace(&mut self, statement: Statement) {
        let Some(tracer) = self.runtime.tracer.as_ref().filter(|tracer| tracer.borrow().is_observed(statement)) else {
            return;
        };
        let is_user_variable = |term: &&Term| matches!(term.head(), Head::Variable(name) if !name.starts_with(' '));
        let bound = self.bindings.iter().map(|(term, _)| term).filter(is_user_variable).unique().cloned();
        let variables = bound.filter(|variable| tracer.borrow().needs_binding(statement, variable)).collect_vec();
        let values = variables.iter().map(|variable| self.emit_bound_value(variable)).collect_vec();
        let (values, report) =
            (self.materialize_terms(&values), self.emit_retained_pointer(TraceSite { statement, variables }));
        self.emit_runtime_call_with_list(calls::REPORT, report, &values);
    }

    /// Emits the result of the first solution of a rule that has no duration, weight or effect.
    pub(super) fn emit_first_result(&mut self, clause: &Clause) -> Value {
        self.match_clause(clause);
        self.emit_conditions(&clause.left.conditions);
        clause.statement.into_iter().for_each(|statement| self.emit_trace(statement));
        self.emit_output(clause, false)
    }

    fn match_clause(&mut self, clause: &Clause) {
        let lazy = matches!(clause.match_mode, MatchMode::Lazy | MatchMode::LazyFirst);
        (self.matching.any_order, self.matching.least_portion) =
            (matches!(clause.match_mode, MatchMode::Unordered | MatchMode::Sampled), clause.min_portion_len);
        let needs_one_match =
            matches!(clause.match_mode, MatchMode::First | MatchMode::LazyFirst) && !clause.requires_extension;
        let guards = needs_one_match.then(|| clause.duration.iter().chain(&clause.weight).collect_vec());
        self.matching.plan =
            MatchPlan::new(self.program, &clause.left.pattern, &clause.left.conditions, guards.as_deref());
        self.matching.candidate =
            matches!(clause.statement, Some(Statement::Membership(_))).then_some(self.parameters[0]);
        let reduction_state = if lazy { ReductionState::Unknown } else { ReductionState::Reduced };
        let mut problems = Vec::new();
        let subject = self.bind_inputs(clause, reduction_state, &mut problems);
        let problem = |subject| MatchProblem { pattern: clause.left.pattern.clone(), subject, reduction_state };
        problems.extend(subject.map(problem));
        if let Some(variable) = &clause.clock {
            let sort = self.emit_word(variable.sort().0.into());
            let subject = TermValue::Computed(self.emit_runtime_call(calls::STAMP, &[sort]));
            problems.insert(
                0,
                MatchProblem { pattern: variable.clone(), subject, reduction_state: ReductionState::Reduced },
            );
        }
        self.match_all(problems);
        if clause.requires_extension {
            self.require_extension(&clause.left.pattern);
        }
    }

    pub(crate) fn emit_clause(&mut self, clause: &Clause) {
        let (consumer, exhausted) = (self.parameters[1], self.fail);
        let lazy = matches!(clause.match_mode, MatchMode::Lazy | MatchMode::LazyFirst);
        self.match_clause(clause);
        let conditions = &clause.left.conditions;
        let is_probabilistic = |condition: &Condition| {
            self.program.collect_effects(iter_condition_terms(condition)).intersects(Effects::DRAW)
        };
        let (deterministic, probabilistic) =
            conditions.split_at(conditions.iter().position(is_probabilistic).unwrap_or(conditions.len()));
        self.emit_conditions(deterministic);
        let (next, retry, sample_failed, stop) =
            (self.fail, self.create_label(), self.create_label(), self.create_label());
        self.emit_jump(retry);
        self.enter_label(retry);
        if !probabilistic.is_empty() {
            self.fail = sample_failed;
            self.emit_conditions(probabilistic);
        }
        let is_sampled =
            !probabilistic.is_empty() || self.program.collect_effects(&clause.duration).intersects(Effects::DRAW);
        let [duration, weight] = [&clause.duration, &clause.weight].map(|term| {
            let value = term.as_ref().map_or(TermValue::Constant(TermRef::NONE), |term| self.emit_value(term));
            self.materialize_term(value)
        });
        if clause.duration.is_some() && !is_sampled {
            let passes_time = self.emit_runtime_call(calls::IS_NOT_ZERO, &[duration]);
            self.require_nonzero(passes_time);
        }
        if self.matching.any_order
            && matches!(clause.statement, Some(Statement::Rule(index)) if self.program.rules[index].is_untimed_unweighted())
        {
            // SAFETY: the pointer comes from `Code::keep`, whose boxes live as long as the borrowed runtime.
            self.matching
                .narrowable
                .iter()
                .for_each(|allowed| unsafe { (**allowed).set(self.matching.open_choices == 1 && !is_sampled) });
            self.matching.result =
                if let ClauseOutput::Term(term) = &clause.output { Some(term.clone()) } else { None };
        }
        if let Some(statement @ Statement::Membership(_)) = clause.statement {
            self.emit_trace(statement);
        }
        if clause.match_mode == MatchMode::Sampled {
            self.fail = next;
            self.emit_reservoir_offer(consumer);
            let result = self.emit_output(clause, lazy);
            self.emit_reservoir_store(consumer, result);
            self.emit_jump(next);
        } else {
            let action = self.emit_runtime_call(calls::OFFER, &[consumer, duration, weight]);
            self.emit_action_dispatch(action, [next, stop]);
            if let Some(statement @ Statement::Rule(_)) = clause.statement {
                self.emit_trace(statement);
            }
            let result = self.emit_output(clause, lazy);
            let action = self.emit_runtime_call(calls::TAKE, &[consumer, result]);
            self.emit_action_dispatch(action, [next, stop]);
            self.emit_jump(retry);
        }
        if self.enter_label(sample_failed) {
            self.emit_runtime_call(calls::DRAW_FAILED, &[]);
            self.emit_jump(next);
        }
        for (label, stopped) in [(exhausted, 0), (stop, 1)] {
            if self.enter_label(label) {
                let stopped = self.emit_word(stopped);
                self.emit_return(TermValue::Computed(stopped));
            }
        }
    }

    /// Binds the inputs of `clause` or adds them to `problems`, and returns the term that its pattern matches, if there is one.
    fn bind_inputs(
        &mut self,
        clause: &Clause,
        reduction_state: ReductionState,
        problems: &mut Vec<MatchProblem>,
    ) -> Option<TermValue> {
        let Some(inputs) = &clause.inputs else { return Some(TermValue::Computed(self.parameters[0])) };
        let values = self.function.emit_load(Width::Word, self.parameters[0], TermRef::ELEMENTS_OFFSET);
        for (index, variable) in inputs.iter().enumerate() {
            let value = TermValue::Computed(self.load_word(values, index));
            if clause.matches_inputs {
                problems.push(MatchProblem {
                    pattern: variable.clone(),
                    subject: value,
                    reduction_state: ReductionState::Unknown,
                });
            } else {
                self.bind_term(variable, value, reduction_state);
            }
        }
        let has_subject = !matches!(clause.left.pattern.head(), Head::Variable(name) if &**name == NO_SUBJECT);
        has_subject.then(|| TermValue::Computed(self.load_word(values, inputs.len())))
    }

    fn require_extension(&mut self, pattern: &Term) {
        let mut is_nonempty = self.emit_word(0);
        for outside in pattern.arguments().iter().filter(|argument| is_extension(argument)) {
            let (value, empty) = (
                self.emit_bound_value(outside),
                if is_iteration_count(outside) { TermRef::ZERO } else { TermRef::NONE },
            );
            let value = self.materialize_term(value);
            let differs = self.function.emit_binary_immediate(Opcode::Bxor, value, empty.bits() as i64);
            is_nonempty = self.function.emit_binary(Opcode::Bor, is_nonempty, differs);
        }
        self.require_nonzero(is_nonempty);
    }

    /// Falls through only if `action` is `Build`.
    fn emit_action_dispatch(&mut self, action: Value, [next, stop]: [super::emitter::Label; 2]) {
        self.exit_unless(action, next);
        let builds = self.function.emit_compare_immediate(IntCC::Equal, action, MatchAction::Build as i64);
        self.exit_unless(builds, stop);
    }

    fn emit_output(&mut self, clause: &Clause, lazy: bool) -> Value {
        let value = match &clause.output {
            ClauseOutput::Term(term) if lazy => self.emit_instantiate(term, BuildMode::Unreduced),
            ClauseOutput::Term(term) => self.emit_value(term),
            ClauseOutput::Tuple(variables) => {
                let mut values = variables.iter().map(|variable| self.emit_bound_value(variable)).collect_vec();
                values.extend(clause.next_subject.as_ref().map(|term| self.emit_value(term)));
                let (values, tuples) =
                    (self.materialize_terms(&values), self.emit_theory_data(self.program.tuple_symbol()));
                return self.emit_runtime_call_with_list(calls::TUPLE, tuples, &values);
            }
        };
        self.materialize_term(value)
    }
}
