//! The per-thread engine API that commands use: `reduce`, `rewrite`, `frewrite` and `match`.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tickwright_core::diagnostic::Result;
use tickwright_core::limits::Limits;
use tickwright_term::signature::SortId;
use tickwright_term::syntax::Term;
use tickwright_term::theory::{Query, Statement};

use super::build::BuildMode;
use super::codegen::{Clause, ClauseOutput, CompilationUnit, MatchAction, MatchConsumer, MatchMode, is_extension};
use super::heap::{Marker, TermRef};
use super::program::Program;
use super::rules::FairPass;
use super::runtime::Runtime;
use super::view::HeapTermView;

/// Is notified of each application of an observed statement, with the value of each variable for which
/// `needs_binding` returns true.
pub trait Tracer {
    fn is_observed(&self, statement: Statement) -> bool;
    fn needs_binding(&self, statement: Statement, variable: &Term) -> bool;
    fn on_statement(&mut self, statement: Statement, bindings: &[(Term, Term)]);
}

/// GC roots: the terms of the live `Value`s.
#[derive(Clone, Default)]
pub(super) struct RootSet(Arc<Mutex<Vec<TermRef>>>);

impl RootSet {
    fn lock_terms(&self) -> MutexGuard<'_, Vec<TermRef>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn is_same(&self, other: &RootSet) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn trace_roots(&self, marker: &mut Marker) {
        marker.mark_all(&self.lock_terms());
    }
}

/// A term in an engine's heap, kept alive until it is dropped.
pub struct Value {
    roots: RootSet,
    term: TermRef,
    reduced: bool,
}

impl Value {
    /// False where a bound has stopped `frewrite` in the middle of a pass.
    pub fn is_reduced(&self) -> bool {
        self.reduced
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        let mut terms = self.roots.lock_terms();
        if let Some(index) = terms.iter().rposition(|term| *term == self.term) {
            terms.swap_remove(index);
        }
    }
}

pub struct Match {
    /// Each variable of the query with its value, in order of first occurrence.
    pub bindings: Vec<(Term, Term)>,
    /// The portion that matched, if it is not the entire subject.
    pub portion: Option<Term>,
}

pub(crate) type MatchCallback<'a> = &'a mut dyn FnMut(Match) -> bool;

/// A pass of `frewrite` that a bound has stopped.
struct PausedPass {
    pass: FairPass,
    result: Value,
    scratch: Value,
}

/// One thread's heap and native code. Keep it between commands, so that nothing is compiled twice.
pub struct Engine {
    pub(crate) runtime: Box<Runtime>,
    paused: Option<PausedPass>,
}

impl Engine {
    pub fn new(program: &Arc<Program>, limits: &Limits) -> Result<Engine> {
        Ok(Engine { runtime: Runtime::new(program, limits, None)?, paused: None })
    }

    /// An engine whose code reports to `tracer`, and so runs slower.
    pub fn with_tracer(program: &Arc<Program>, limits: &Limits, tracer: Box<dyn Tracer>) -> Result<Engine> {
        Ok(Engine { runtime: Runtime::new(program, limits, Some(tracer))?, paused: None })
    }

    /// Starts a command: resets the rules' cursors, `counter` and the count of rewrites.
    pub fn reset_command_state(&mut self) {
        self.runtime.evaluation.cursors.reset();
        self.reset_rewrite_count();
    }

    /// Starts a command that keeps the rule cursors and `counter`.
    pub fn reset_rewrite_count(&mut self) {
        self.runtime.heap.fuel.set(0, 0);
        self.runtime.evaluation.busy_with.set(None);
        self.runtime.sampler.rule.set(None);
    }

    /// The calls of equations and the steps of rules. Built-in operators and cached terms are not counted.
    pub fn rewrite_count(&self) -> u64 {
        self.runtime.heap.fuel.consumed()
    }

    pub(crate) fn root_term(&self, term: TermRef, reduced: bool) -> Value {
        self.runtime.evaluation.held.lock_terms().push(term);
        Value { roots: self.runtime.evaluation.held.clone(), term, reduced }
    }

    pub(crate) fn get_term(&self, value: &Value) -> TermRef {
        assert!(value.roots.is_same(&self.runtime.evaluation.held), "a value belongs to the engine that made it");
        value.term
    }

    pub fn reduce(&mut self, term: &Term) -> Result<Value> {
        let runtime = &*self.runtime;
        let reduced = runtime.run_command(|| {
            runtime.poll_if_due();
            runtime.instantiate_term(term, &[], &[], BuildMode::Reduced)
        });
        Ok(self.root_term(reduced?, true))
    }

    /// Returns the canonical form of `term` modulo axioms, applying no equation.
    pub fn normalize(&mut self, term: &Term) -> Result<Term> {
        let runtime = &*self.runtime;
        let normal = runtime.run_command(|| runtime.instantiate_term(term, &[], &[], BuildMode::Unreduced))?;
        Ok(Term::from_view(HeapTermView::new(runtime, normal)))
    }

    /// Maude's `rewrite`. Calling it again on its result is `continue`.
    pub fn rewrite(&mut self, term: &Value, steps: Option<u64>) -> Result<Value> {
        let (runtime, term) = (&*self.runtime, self.get_term(term));
        Ok(self.root_term(runtime.run_command(|| runtime.rewrite_term(runtime.force_term(term), steps))?, true))
    }

    /// Maude's `frewrite`. Calling it again on its result is `continue`.
    pub fn frewrite(&mut self, term: &Value, steps: Option<u64>, gas: u64) -> Result<Value> {
        let term = self.get_term(term);
        let paused = self.paused.take().filter(|paused| paused.result.term == term);
        let runtime = &*self.runtime;
        let (pass, scratch, result) = runtime.run_command(|| {
            let (mut pass, scratch) = match paused {
                Some(paused) => (paused.pass, paused.scratch.term.as_leaf().unwrap_or_default().to_vec()),
                None => (FairPass::default(), vec![runtime.force_term(term)]),
            };
            runtime.evaluation.scratch.replace(scratch);
            pass.run_pass(runtime, steps, gas);
            let tag = runtime.program.get_operator(runtime.program.tuple_symbol()).tag;
            let scratch = runtime.heap.allocate_flat(tag, SortId(0), 0, &runtime.evaluation.scratch.borrow());
            let result = pass.build_term(runtime);
            (pass, scratch, result)
        })?;
        let value = self.root_term(result, !pass.is_below_root());
        self.paused =
            Some(PausedPass { pass, result: self.root_term(result, false), scratch: self.root_term(scratch, false) });
        Ok(value)
    }

    /// Maude's `match`, or with `extension` its `xmatch`. `subject` is not reduced. `callback` returns true to
    /// continue.
    pub fn for_each_match(
        &mut self,
        query: &Query,
        subject: &Term,
        extension: bool,
        callback: MatchCallback,
    ) -> Result<()> {
        let runtime = &*self.runtime;
        let unreduced = runtime.run_command(|| {
            let subject = runtime.instantiate_term(subject, &[], &[], BuildMode::Unreduced);
            if runtime.program.theory.memberships.is_empty() { subject } else { runtime.compute_true_sorts(subject) }
        })?;
        let extends = extension.then(|| runtime.get_tag(unreduced).symbol());
        let clause = Clause::from_query(&runtime.program, query, MatchMode::Lazy, extends, None);
        runtime.code.remove_queries();
        let code = runtime.code.add_query(clause.clone());
        runtime.run_command(|| runtime.for_each_solution(&clause, code, unreduced, Some(&query.pattern), callback))
    }

    pub fn view_term(&self, value: &Value) -> HeapTermView<'_> {
        HeapTermView::new(&self.runtime, self.get_term(value))
    }
}

struct SolutionConsumer<'a> {
    runtime: &'a Runtime,
    variables: &'a [Term],
    pattern: Option<&'a Term>,
    callback: MatchCallback<'a>,
}

impl MatchConsumer for SolutionConsumer<'_> {
    fn on_result(&mut self, tuple: TermRef) -> MatchAction {
        let (runtime, values) = (self.runtime, tuple.as_leaf().unwrap_or_default());
        let pairs = || self.variables.iter().zip(values);
        let is_partial = pairs().any(|(variable, value)| {
            is_extension(variable)
                && !value.is_none()
                && (*value != TermRef::ZERO || !super::codegen::is_iteration_count(variable))
        });
        let portion = self
            .pattern
            .filter(|_| is_partial)
            .map(|pattern| runtime.instantiate_term(pattern, self.variables, values, BuildMode::Pattern));
        let should_continue = runtime.stack.run_on_parent_stack(|| {
            let copy = |term: TermRef| Term::from_view(HeapTermView::new(runtime, term));
            let bindings = pairs().filter(|(variable, _)| !is_extension(variable));
            (self.callback)(Match {
                bindings: bindings.map(|(variable, value)| (variable.clone(), copy(*value))).collect(),
                portion: portion.map(copy),
            })
        });
        runtime.consume_fuel();
        if should_continue { MatchAction::Next } else { MatchAction::Stop }
    }
}

impl Runtime {
    /// Passes each solution of a query to `callback`, with the matched portion if `pattern` is given.
    pub(super) fn for_each_solution(
        &self,
        clause: &Clause,
        code: CompilationUnit,
        subject: TermRef,
        pattern: Option<&Term>,
        callback: MatchCallback,
    ) {
        let variables = if let ClauseOutput::Tuple(variables) = &clause.output { &variables[..] } else { &[] };
        self.try_clause(code, subject, &mut SolutionConsumer { runtime: self, variables, pattern, callback });
    }
}
