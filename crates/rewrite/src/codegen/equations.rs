//! Compiles the equations of an operator into one backtracking automaton. Adjacent equations that test the same subterm
//! share one switch, and each equation is emitted once, so the code size is linear and equations are tried in source
//! order.

use cranelift_codegen::ir::condcodes::IntCC;
use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use tickwright_core::stack::ensure_stack;
use tickwright_term::literal::Literal;
use tickwright_term::signature::{SortId, SymbolId};
use tickwright_term::syntax::{Head, Term};
use tickwright_term::theory::{Condition, Statement};

use super::CompilationUnit;
use super::calls;
use super::element_filter::compute_required_bits;
use super::emitter::{Emitter, Fact, Label, TermValue};
use super::extension::{Extension, as_nested_result};
use super::ir::Value;
use super::match_plan::MatchPlan;
use super::pattern::{Binding, MatchProblem, ReductionState};
use super::tail_recursion_modulo_cons::find_recursion_positions;
use crate::heap::{Tag, TermRef};

/// With more cases, a switch is faster than a chain of comparisons.
const MAX_COMPARISON_CHAIN: usize = 4;

/// An equation, and what remains to be matched of it.
struct Row {
    equation: usize,
    /// The entire left-hand side, with its extension.
    left: Term,
    problems: Vec<MatchProblem>,
    bindings: Vec<(Term, Binding)>,
    conditions: Vec<Condition>,
    right: Term,
    /// The bits that its elements require in the element filter, and those that the redex lacks.
    required_bits: u64,
    absent_bits: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Case {
    Word(TermRef),
    Tag(Tag),
}

/// A test that several rows share.
#[derive(Clone, Copy)]
enum SharedTest {
    Switch(TermValue),
    Sort(TermValue, SortId),
}

impl Emitter<'_> {
    pub(crate) fn emit_stub(&mut self) {
        let parameters = self.parameters.clone();
        let (symbol, arguments) = parameters.split_last().expect("the operator is a parameter");
        let (target, interpreted) = (self.emit_runtime_call(calls::RESOLVE, &[*symbol]), self.function.create_block());
        self.branch_unless(target, interpreted);
        self.emit_tail_call(target, &parameters);
        self.function.enter_block(interpreted);
        let result = self.emit_runtime_call_with_list(calls::CALL, *symbol, arguments);
        self.emit_return(TermValue::Computed(result));
    }

    pub(crate) fn emit_entry(&mut self, arity: usize) {
        let [target, arguments, symbol] = [0, 1, 2].map(|index| self.parameters[index]);
        let values = (0..arity).map(|index| self.load_word(arguments, index)).chain([symbol]).collect_vec();
        let result = self.function.emit_call(Some(target), &values);
        self.emit_return(TermValue::Computed(result));
    }

    pub(crate) fn emit_equations(&mut self, symbol: SymbolId) {
        let (operator, arity) = (self.program.get_operator(symbol), self.parameters.len() - 1);
        let links = find_recursion_positions(self.program, symbol).filter(|_| !self.runtime.traces_equations);
        let (head, mut parameters) = self.function.create_block_with_parameters(arity + usize::from(links.is_some()));
        let (values, mut first) = (parameters.by_ref().take(arity).collect_vec(), self.parameters[..arity].to_vec());
        if let Some((links, next)) = links.zip(parameters.next()) {
            let none = self.emit_word(0);
            let root = self.allocate_stack_words(&[none]);
            self.open_hole(symbol, links, root, next);
            first.push(root);
        }
        self.function.emit_jump(head, &first);
        self.function.enter_block(head);
        (self.self_loop, self.function.head) = (Some((symbol, head)), Some(head));
        self.emit_fuel_check(symbol, &values);
        let arguments = values.into_iter().map(TermValue::Computed).collect_vec();
        if operator.is_function {
            self.mark_cold(self.fail);
        }
        if self.emit_equation_rows(symbol, &operator.equations, &arguments) {
            let stuck = if operator.takes_subject { arguments[0] } else { self.emit_constructor(symbol, &arguments) };
            let stuck = self.emit_memberships(symbol, stuck);
            self.emit_return(stuck);
        }
    }

    pub(crate) fn emit_attempt(&mut self, symbol: SymbolId, last: bool) {
        let equations = self.program.get_operator(symbol).equations.iter().copied();
        let equations =
            equations.filter(|index| last || !self.program.theory.equations[*index].otherwise).collect_vec();
        if self.emit_equation_rows(symbol, &equations, &[TermValue::Computed(self.parameters[0])]) {
            self.emit_return(TermValue::Constant(TermRef::NONE));
        }
    }

    /// Without fuel, the function restarts through its stub, so no value is live across a call.
    fn emit_fuel_check(&mut self, symbol: SymbolId, arguments: &[Value]) {
        let (out_of_fuel, body) = (self.function.create_cold_block(), self.function.create_block());
        let fuel = self.emit_pointer(&self.runtime.heap.fuel.remaining);
        let before = self.load_word(fuel, 0);
        let has_fuel = self.emit_compare_immediate(before, IntCC::SignedGreaterThan, 0);
        self.function.emit_branch(has_fuel, body, out_of_fuel);
        self.function.enter_block(out_of_fuel);
        let values = [arguments, &[self.emit_symbol_id(symbol)]].concat();
        let stub = self.load_code_address(CompilationUnit::Stub(arguments.len()));
        self.emit_tail_call(stub, &values);
        self.function.enter_block(body);
        let after = self.emit_add_immediate(before, -1);
        self.store_word(fuel, 0, after);
    }

    /// Returns true if all equations can fail, in which case emission continues on that path.
    fn emit_equation_rows(&mut self, symbol: SymbolId, equations: &[usize], arguments: &[TermValue]) -> bool {
        let operator = self.program.get_operator(symbol);
        let is_cell = self.runtime.literals.integers.iter().all(|integer| integer.tag != operator.tag);
        if operator.takes_subject && is_cell {
            self.facts.insert(Fact::Tagged(arguments[0], operator.tag));
        }
        self.redex = operator.takes_subject.then(|| self.materialize_term(arguments[0]));
        let row = |index: &usize| {
            let equation = &self.program.theory.equations[*index];
            let (mut left, mut right) =
                (self.program.normalize_query(&equation.left), self.program.normalize_pattern(&equation.right));
            let problems = if operator.takes_subject {
                let extended = Extension::from_pattern(self.program, symbol, &left.pattern);
                right = extended
                    .iter()
                    .fold(right, |right, (extension, _)| extension.wrap_result(self.program, &left.pattern, &right));
                left.pattern = extended.map_or(left.pattern, |(_, pattern)| pattern);
                let pattern = left.pattern.clone();
                vec![MatchProblem { pattern, subject: arguments[0], reduction_state: ReductionState::Redex }]
            } else {
                let problem = |(pattern, subject): (&Term, &TermValue)| MatchProblem {
                    pattern: pattern.clone(),
                    subject: *subject,
                    reduction_state: ReductionState::Reduced,
                };
                left.pattern.arguments().iter().zip(arguments).map(problem).collect()
            };
            Row {
                equation: *index,
                required_bits: compute_required_bits(self.program, symbol, &left.pattern),
                absent_bits: None,
                left: left.pattern,
                problems,
                bindings: Vec::new(),
                conditions: left.conditions,
                right,
            }
        };
        let (mut rows, stuck) = (equations.iter().map(row).collect_vec(), self.fail);
        let absent_bits = self.emit_absent_bits(symbol, rows.iter().map(|row| row.required_bits));
        rows.iter_mut().filter(|row| row.required_bits != 0).for_each(|row| row.absent_bits = absent_bits);
        self.emit_rows(rows);
        self.enter_label(stuck)
    }

    /// Emits each row in turn, and then a jump to `fail`.
    fn emit_rows(&mut self, rows: Vec<Row>) {
        let (exit, mut rows) = (self.fail, std::collections::VecDeque::from(rows));
        while !rows.is_empty() {
            let (next, first_value) = (self.create_label(), self.function.next_value);
            self.fail = next;
            match self.find_widest_test(rows.make_contiguous()) {
                Some((count, SharedTest::Switch(subject))) => self.emit_switch(subject, rows.drain(..count).collect()),
                Some((count, SharedTest::Sort(subject, sort))) => {
                    self.require_sort(subject, sort);
                    ensure_stack(|| self.emit_rows(rows.drain(..count).collect()));
                }
                None => rows.pop_front().into_iter().for_each(|row| self.emit_row(row)),
            }
            if !self.enter_label(next) {
                return;
            }
            // Only a fact can refer to a value of the rows above, so the frame does not grow with their number.
            self.function.reuse_values_from(self.facts.get_value_bound().max(first_value));
        }
        self.emit_jump(exit);
    }

    fn emit_row(&mut self, row: Row) {
        (self.bindings, self.statement) = (row.bindings, row.equation);
        row.absent_bits.into_iter().for_each(|absent_bits| self.require_bits(absent_bits, row.required_bits));
        self.matching.plan = MatchPlan::new(self.program, &row.left, &row.conditions, Some(&[]));
        self.matching.equation_result = (!self.runtime.traces_equations).then(|| row.right.clone());
        self.match_all(row.problems);
        self.emit_conditions(&row.conditions);
        self.emit_trace(Statement::Equation(row.equation));
        if let Some((right, context)) = as_nested_result(&row.right) {
            // With an empty context, the right-hand side is a tail call.
            let context = self.emit_bound_value(context);
            let (context, has_context) = (self.materialize_term(context), self.function.create_block());
            let fact_set = self.facts.current;
            self.branch_if(context, has_context);
            self.emit_tail_value(right);
            self.function.enter_block(has_context);
            self.facts.current = fact_set;
        }
        self.emit_tail_value(&row.right);
    }

    fn is_switchable(&self, pattern: &Term) -> bool {
        match pattern.head() {
            Head::Literal(Literal::Integer(value)) => i64::try_from(value).ok().and_then(TermRef::from_i64).is_some(),
            Head::Literal(Literal::Qid(_)) => true,
            _ => self.get_free_symbol(pattern).is_some(),
        }
    }

    fn has_shared_test(&self, problem: &MatchProblem, step: SharedTest) -> bool {
        match step {
            SharedTest::Switch(subject) => problem.subject == subject && self.is_switchable(&problem.pattern),
            SharedTest::Sort(subject, sort) => {
                problem.subject == subject && problem.pattern.is_variable() && problem.pattern.sort() == sort
            }
        }
    }

    /// Returns the test of the first row that the longest prefix of `rows` shares, and the length of that prefix.
    fn find_widest_test(&self, rows: &[Row]) -> Option<(usize, SharedTest)> {
        let steps = rows[0].problems.iter().filter_map(|problem| match &problem.pattern {
            pattern if self.is_switchable(pattern) => Some(SharedTest::Switch(problem.subject)),
            pattern if pattern.is_variable() && !self.is_sort_proven(problem.subject, pattern.sort()) => {
                Some(SharedTest::Sort(problem.subject, pattern.sort()))
            }
            _ => None,
        });
        let width = |step| {
            rows.iter().take_while(|row| row.problems.iter().any(|problem| self.has_shared_test(problem, step))).count()
        };
        let widths = steps.map(|step| (width(step), step)).filter(|(width, _)| *width > 1);
        widths.min_by_key(|(width, step)| (!width, matches!(step, SharedTest::Sort(..))))
    }

    fn emit_switch(&mut self, subject: TermValue, rows: Vec<Row>) {
        let (exit, mut groups) = (self.fail, IndexMap::<Case, Vec<(Row, MatchProblem)>, FxBuildHasher>::default());
        for mut row in rows {
            let position =
                row.problems.iter().position(|problem| self.has_shared_test(problem, SharedTest::Switch(subject)));
            let problem = row.problems.remove(position.expect("each row takes the step"));
            let case = match (problem.pattern.symbol(), problem.pattern.head()) {
                (Some(symbol), _) => Case::Tag(self.program.get_operator(symbol).tag),
                (_, Head::Literal(literal)) => Case::Word(self.runtime.make_literal(literal.clone())),
                _ => unreachable!("a variable is not switchable"),
            };
            groups.entry(case).or_default().push((row, problem));
        }
        let kind = self.program.get_kind(&groups[0][0].1.pattern);
        let cases = groups.keys().map(|case| (*case, self.create_label())).collect_vec();
        let words = cases
            .iter()
            .filter_map(|(case, label)| if let Case::Word(word) = case { Some((word.bits(), *label)) } else { None });
        let tags = cases
            .iter()
            .filter_map(|(case, label)| if let Case::Tag(tag) = case { Some((tag.0.into(), *label)) } else { None });
        // The last case needs no taken branch, and a recursion is mostly on the constructor with the most arguments.
        let (value, tags) = (self.materialize_term(subject), tags.sorted_by_key(|(tag, _)| *tag).collect_vec());
        self.emit_case_dispatch(value, &words.collect_vec());
        if !tags.is_empty() {
            let exit = self.get_jump_target(exit);
            let tag = self.load_cell_tag(subject, kind, exit);
            self.emit_case_dispatch(tag, &tags);
        }
        self.emit_jump(exit);
        let shared = self.function.next_value;
        for ((case, label), group) in cases.into_iter().zip(groups.into_values()) {
            // No case uses the values of another, so the frame size does not grow with the number of equations.
            self.function.reuse_values_from(shared);
            self.enter_label(label);
            if let Case::Tag(tag) = case {
                self.facts.insert(Fact::Tagged(subject, tag));
            }
            let open = |(mut row, problem): (Row, MatchProblem)| {
                row.problems.splice(0..0, self.make_argument_problems(&problem));
                self.bindings = row.bindings;
                self.record_match(&problem);
                Row { bindings: std::mem::take(&mut self.bindings), ..row }
            };
            let rows = group.into_iter().map(open).collect();
            self.fail = exit;
            ensure_stack(|| self.emit_rows(rows));
        }
    }

    /// Jumps to the label of the case that equals `value`, and otherwise falls through.
    fn emit_case_dispatch(&mut self, value: Value, cases: &[(u64, Label)]) {
        if cases.len() <= MAX_COMPARISON_CHAIN {
            for (case, label) in cases {
                let (equal, block) = (
                    self.function.emit_compare_immediate(IntCC::Equal, value, *case as i64),
                    self.get_jump_target(*label),
                );
                self.branch_if(equal, block);
            }
            return;
        }
        let cases = cases.iter().map(|(case, label)| (*case, self.get_jump_target(*label))).collect();
        self.function.emit_switch(value, cases);
    }
}
