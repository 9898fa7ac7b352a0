//! Tracing, `print` attributes and the profile.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use itertools::Itertools;
use tickwright_core::diagnostic::Result;
use tickwright_core::stack::ensure_stack;
use tickwright_maude_syntax::{Module, Tokens};
use tickwright_rewrite::{Program, Tracer};
use tickwright_term::syntax::{Head, Term};
use tickwright_term::theory::{PrintItem, Statement};

use super::output::Output;

/// The options for tracing, printing and profiling.
#[derive(Clone, PartialEq)]
pub(crate) struct TracingOptions {
    pub print: bool,
    pub print_newline: bool,
    pub profile: bool,
    pub trace: bool,
    pub memberships: bool,
    pub equations: bool,
    pub rules: bool,
    pub body: bool,
    pub substitution: bool,
    pub rewrite: bool,
    pub only_selected: bool,
    /// Labels and names of operators.
    selected: BTreeSet<String>,
}

impl Default for TracingOptions {
    fn default() -> TracingOptions {
        TracingOptions {
            print: false,
            print_newline: true,
            profile: false,
            trace: false,
            memberships: true,
            equations: true,
            rules: true,
            body: true,
            substitution: true,
            rewrite: true,
            only_selected: false,
            selected: BTreeSet::new(),
        }
    }
}

impl TracingOptions {
    pub(crate) fn is_on(&self) -> bool {
        self.print || self.profile || self.trace
    }

    /// `trace select` and `trace deselect`.
    pub(crate) fn select_statements(&mut self, tokens: &Tokens) -> Result<()> {
        let names = tokens.texts().skip(1);
        match tokens.text(0) {
            "select" => self.selected.extend(names.map(str::to_owned)),
            "deselect" => names.for_each(|name| _ = self.selected.remove(name)),
            _ => return Err(tokens.span_at(0).error("expected `select` or `deselect`")),
        }
        Ok(())
    }
}

/// Firing counts and times by statement. Each firing is attributed the time since the previous one.
#[derive(Default)]
pub(crate) struct Profile {
    target: Option<(Arc<Module>, Arc<Program>)>,
    costs: IndexMap<Statement, (u64, Duration), rustc_hash::FxBuildHasher>,
    last: Option<Instant>,
}

impl Profile {
    pub(crate) fn start_recording(&mut self, module: &Arc<Module>, program: &Arc<Program>, clear: bool) {
        if clear || self.target.as_ref().is_none_or(|(_, old)| !Arc::ptr_eq(old, program)) {
            self.costs.clear();
        }
        (self.target, self.last) = (Some((module.clone(), program.clone())), Some(Instant::now()));
    }

    fn record_firing(&mut self, statement: Statement) {
        let now = Instant::now();
        let (count, time) = self.costs.entry(statement).or_default();
        *count += 1;
        *time += now - self.last.replace(now).unwrap_or(now);
    }

    /// The costliest statement first.
    pub(crate) fn write_table(&self, out: &Output) -> Result<()> {
        let Some((module, program)) = &self.target else {
            return writeln!(out, "Nothing was profiled. Give `set profile on .` before a command.");
        };
        let all_counts: u64 = self.costs.values().map(|(count, _)| count).sum();
        let all_time: Duration = self.costs.values().map(|(_, time)| time).sum();
        for (statement, (count, time)) in self.costs.iter().sorted_by_key(|(_, (_, time))| std::cmp::Reverse(*time)) {
            let count_percent = 100.0 * *count as f64 / all_counts as f64;
            let time_percent = 100.0 * time.div_duration_f64(all_time.max(Duration::from_nanos(1)));
            writeln!(out, "{}", module.print_statement(&program.theory, *statement))?;
            writeln!(out, "rewrites: {count} ({count_percent:.1}%)\ttime: {time:.1?} ({time_percent:.1}%)\n")?;
        }
        Ok(())
    }
}

pub(crate) struct TraceReporter {
    pub options: TracingOptions,
    pub module: Arc<Module>,
    pub program: Arc<Program>,
    pub out: Output,
    pub profile: Rc<RefCell<Profile>>,
    pub interrupt: Arc<AtomicBool>,
}

impl TraceReporter {
    /// The statement's name in a trace, its left-hand side and its right.
    fn get_statement_parts(&self, statement: Statement) -> (&'static str, &Term, Option<&Term>) {
        let theory = &self.program.theory;
        match statement {
            Statement::Membership(index) => ("membership axiom", &theory.memberships[index].left.pattern, None),
            Statement::Equation(index) => {
                ("equation", &theory.equations[index].left.pattern, Some(&theory.equations[index].right))
            }
            Statement::Rule(index) => ("rule", &theory.rules[index].left.pattern, Some(&theory.rules[index].right)),
        }
    }

    fn should_trace(&self, statement: Statement) -> bool {
        let (options, theory) = (&self.options, &self.program.theory);
        let is_enabled = match statement {
            Statement::Membership(_) => options.memberships,
            Statement::Equation(_) => options.equations,
            Statement::Rule(_) => options.rules,
        };
        let top = self.get_statement_parts(statement).1.symbol().map(|symbol| &*theory.signature.symbol(symbol).name);
        let mut names = theory.get_attributes(statement).label.as_deref().into_iter().chain(top);
        options.trace && is_enabled && (!options.only_selected || names.any(|name| options.selected.contains(name)))
    }

    fn should_print(&self, statement: Statement) -> bool {
        self.options.print && !self.program.theory.get_attributes(statement).print.is_empty()
    }

    fn instantiate_term(&self, term: &Term, bindings: &[(Term, Term)]) -> Term {
        let mut arguments: Vec<Term> = ensure_stack(|| {
            term.arguments().iter().map(|argument| self.instantiate_term(argument, bindings)).collect()
        });
        match term.head() {
            Head::Variable(_) => {
                bindings.iter().find(|(variable, _)| variable == term).map_or(term, |(_, value)| value).clone()
            }
            Head::Symbol(symbol) => self.module.apply_symbol(*symbol, arguments),
            Head::Iterate(symbol, count) => self.module.apply_iterated(*symbol, count.clone(), arguments.remove(0)),
            Head::Literal(_) => term.clone(),
        }
    }

    fn report_firing(&self, statement: Statement, bindings: &[(Term, Term)]) -> Result<()> {
        let (out, attributes) = (&self.out, self.program.theory.get_attributes(statement));
        let print = |term: &Term| self.module.print_term(&self.instantiate_term(term, bindings));
        if self.should_trace(statement) {
            let (name, left, right) = self.get_statement_parts(statement);
            if self.options.body {
                writeln!(out, "*********** {name}\n{}", self.module.print_statement(&self.program.theory, statement))?;
                if self.options.substitution {
                    super::rewriting::write_bindings(out, bindings, |term| self.module.print_term(term))?;
                }
            } else {
                writeln!(out, "{}", attributes.label.clone().unwrap_or_else(|| format!("(unlabeled {name})")))?;
            }
            if let (true, Some(right)) = (self.options.rewrite, right) {
                writeln!(out, "{}\n--->\n{}", print(left), print(right))?;
            }
        }
        if self.should_print(statement) {
            for item in &attributes.print {
                match item {
                    PrintItem::Text(text) => write!(out, "{text}")?,
                    PrintItem::Variable(variable) => write!(out, "{}", print(variable))?,
                }
            }
            write!(out, "{}", if self.options.print_newline { "\n" } else { "" })?;
        }
        Ok(())
    }
}

impl Tracer for TraceReporter {
    fn is_observed(&self, statement: Statement) -> bool {
        self.options.profile || self.should_print(statement) || self.should_trace(statement)
    }

    fn needs_binding(&self, statement: Statement, variable: &Term) -> bool {
        let is_variable = |item: &PrintItem| matches!(item, PrintItem::Variable(printed) if printed == variable);
        self.options.print && self.program.theory.get_attributes(statement).print.iter().any(is_variable)
            || self.should_trace(statement) && (self.options.rewrite || self.options.body && self.options.substitution)
    }

    fn on_statement(&mut self, statement: Statement, bindings: &[(Term, Term)]) {
        if self.options.profile {
            self.profile.borrow_mut().record_firing(statement);
        }
        if (self.options.trace || self.options.print) && self.report_firing(statement, bindings).is_err() {
            self.interrupt.store(true, Ordering::Relaxed);
        }
    }
}
