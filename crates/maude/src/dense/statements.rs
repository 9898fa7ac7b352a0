//! The statements of a theory over interned terms, indexed by what they can match.

use std::rc::Rc;

use tickwright_core::diagnostic::{Error, Result, Span};
use tickwright_core::system::LabelId;
use tickwright_term::signature::{SortId, SymbolId};
use tickwright_term::syntax::Term;
use tickwright_term::theory::{Condition, Query, Theory};

use super::create_fragment_error;
use super::store::{Node, TermId, TermStore};
use crate::theory::terms;
use crate::theory::tick::is_nondeterministic;

#[derive(Clone, Copy)]
pub(super) enum Test {
    Equal(TermId, TermId),
    Match {
        pattern: TermId,
        subject: TermId,
    },
    Sort(TermId, SortId),
    /// A rewrite condition, which is outside the fragment.
    Rewrite,
}

#[derive(Clone, Copy)]
pub(super) enum Duration {
    None,
    /// The variable that stands for any duration.
    Open(TermId),
    Fixed(TermId),
}

/// An equation, a membership, a rule or a query.
pub(super) struct Statement {
    pub pattern: TermId,
    pub tests: Vec<Test>,
    /// The pattern itself in a membership or a query.
    pub right: TermId,
    pub duration: Duration,
    /// The variable of a query that stands for the elapsed time.
    pub clock: Option<TermId>,
    pub variable_count: usize,
    pub span: Option<Span>,
}

pub(super) struct Statements {
    /// By symbol: the equations that can match at it, with `owise` last.
    pub equations: Vec<Vec<Rc<Statement>>>,
    pub memberships: Vec<(Statement, SortId)>,
    pub rules: Vec<(Statement, LabelId)>,
    pub queries: Vec<Statement>,
}

impl Statement {
    fn new(
        store: &mut TermStore,
        query: &Query,
        right: &Term,
        extra: Option<&Term>,
        span: Option<&Span>,
    ) -> (Statement, Option<TermId>) {
        let mut variables = Vec::new();
        let mut import = |term: &Term| store.import_term(term, &mut variables);
        let pattern = import(&query.pattern);
        let tests = query.conditions.iter().map(|condition| match condition {
            Condition::Equal(left, right) => Test::Equal(import(left), import(right)),
            Condition::Match { pattern, subject } => Test::Match { pattern: import(pattern), subject: import(subject) },
            Condition::Sort(term, sort) => Test::Sort(import(term), *sort),
            Condition::Rewrite { .. } => Test::Rewrite,
        });
        let (tests, right, extra) = (tests.collect(), import(right), extra.map(import));
        let variable_count = variables.len();
        (
            Statement {
                pattern,
                tests,
                right,
                duration: Duration::None,
                clock: None,
                variable_count,
                span: span.cloned(),
            },
            extra,
        )
    }

    pub(super) fn list_terms(&self) -> impl Iterator<Item = TermId> {
        let tested = self.tests.iter().flat_map(|test| match *test {
            Test::Equal(first, second) | Test::Match { pattern: first, subject: second } => vec![first, second],
            Test::Sort(term, _) => vec![term],
            Test::Rewrite => Vec::new(),
        });
        let duration = match self.duration {
            Duration::None => None,
            Duration::Open(term) | Duration::Fixed(term) => Some(term),
        };
        [self.pattern, self.right].into_iter().chain(tested).chain(duration)
    }
}

/// Returns true if `pattern` can match a term that has another top symbol.
pub(super) fn may_collapse(store: &TermStore, pattern: TermId) -> bool {
    let Node::Application(symbol, arguments) = store.get(pattern) else { return true };
    let may_vanish = |argument: TermId| match (store.get(argument), store.get_identity(*symbol)) {
        (Node::Variable(_, sort), Some(identity)) => {
            store.signature.is_subsort(store.get_info(identity).sort, *sort) || store.get_info(identity).is_sort_open
        }
        (Node::Application(..), Some(_)) => may_collapse(store, argument),
        _ => false,
    };
    let remaining_count = arguments.iter().filter(|&&argument| !may_vanish(argument)).count();
    store.signature.symbol(*symbol).axioms.idempotent || (store.get_identity(*symbol).is_some() && remaining_count <= 1)
}

impl Statements {
    /// `labels` has the label of each rule, and `queries` each predicate with its clock variable.
    pub(super) fn new(
        store: &mut TermStore,
        theory: &Theory,
        labels: &[LabelId],
        queries: &[(Query, Option<Term>, Option<Span>)],
    ) -> Result<Statements> {
        let signature = store.signature;
        let mut equations = vec![Vec::new(); signature.symbols.len()];
        let (otherwise, regular): (Vec<_>, Vec<_>) =
            theory.equations.iter().filter(|it| !it.attributes.nonexec).partition(|it| it.otherwise);
        for equation in regular.into_iter().chain(otherwise) {
            let statement = Rc::new(
                Statement::new(store, &equation.left, &equation.right, None, Some(&equation.attributes.span)).0,
            );
            let symbols: Vec<SymbolId> = match store.get_symbol(statement.pattern) {
                Some(symbol) if !may_collapse(store, statement.pattern) => vec![symbol],
                _ if !store.get_symbol(statement.pattern).is_some_and(|it| signature.symbol(it).hook.is_some())
                    && store.get_kind(statement.pattern) == signature.sort(store.number_sorts.zero).kind
                    && may_match_number(store, statement.pattern) =>
                {
                    return Err(create_fragment_error(statement.span.as_ref(), "this equation rewrites numbers"));
                }
                _ => signature
                    .symbol_ids()
                    .filter(|&it| signature.symbol(it).result == store.get_kind(statement.pattern))
                    .collect(),
            };
            symbols.into_iter().for_each(|symbol| equations[symbol.0 as usize].push(statement.clone()));
        }
        let memberships = theory.memberships.iter().filter(|it| !it.attributes.nonexec);
        let memberships = memberships
            .map(|it| (Statement::new(store, &it.left, &it.left.pattern, None, Some(&it.attributes.span)).0, it.sort))
            .collect();
        let mut rules = Vec::new();
        for (rule, &label) in
            theory.rules.iter().zip(labels).filter(|(rule, _)| !rule.attributes.nonexec || rule.duration.is_some())
        {
            let (mut statement, duration) =
                Statement::new(store, &rule.left, &rule.right, rule.duration.as_ref(), Some(&rule.attributes.span));
            statement.duration = match (duration, &rule.duration) {
                (Some(variable), Some(length)) if is_nondeterministic(rule, length) => {
                    check_open_tick(&rule.left, &rule.right, length)
                        .map_err(|error| error.with_span(&rule.attributes.span))?;
                    Duration::Open(variable)
                }
                (Some(_), _) if rule.attributes.nonexec => {
                    return Err(create_fragment_error(
                        statement.span.as_ref(),
                        "the duration of this `nonexec` tick rule is not a variable of its own",
                    ));
                }
                (duration, _) => duration.map_or(Duration::None, Duration::Fixed),
            };
            rules.push((statement, label));
        }
        let queries = queries.iter().map(|(query, clock, span)| {
            let (statement, clock) = Statement::new(store, query, &query.pattern, clock.as_ref(), span.as_ref());
            Statement { clock, ..statement }
        });
        Ok(Statements { equations, memberships, rules, queries: queries.collect() })
    }

    /// The statements that can be applied in a run from `initial`.
    pub(super) fn list_reachable(&self, store: &TermStore, initial: TermId) -> Vec<&Statement> {
        let mut statements: Vec<&Statement> = self
            .rules
            .iter()
            .map(|rule| &rule.0)
            .chain(self.memberships.iter().map(|it| &it.0))
            .chain(&self.queries)
            .collect();
        let mut is_seen = vec![false; self.equations.len()];
        let (mut terms, mut index) = (vec![initial], 0);
        while !terms.is_empty() {
            for symbol in
                terms.drain(..).flat_map(|term| store.list_subterms(term)).filter_map(|term| store.get_symbol(term))
            {
                if !std::mem::replace(&mut is_seen[symbol.0 as usize], true) {
                    statements.extend(self.equations[symbol.0 as usize].iter().map(|equation| &**equation));
                }
            }
            terms.extend(statements[index..].iter().flat_map(|statement| statement.list_terms()));
            index = statements.len();
        }
        statements
    }
}

/// Returns false if `pattern`, which may collapse, matches no single number.
fn may_match_number(store: &TermStore, pattern: TermId) -> bool {
    match store.get(pattern) {
        Node::Application(..) => store
            .get_arguments(pattern)
            .iter()
            .all(|&it| matches!(store.get(it), Node::Variable(..) | Node::Literal(_))),
        _ => true,
    }
}

/// Rejects a tick rule that has an unbound variable other than its duration `length`.
fn check_open_tick(left: &Query, right: &Term, length: &Term) -> std::result::Result<(), Error> {
    let binding = Condition::Match { pattern: length.clone(), subject: left.pattern.clone() };
    let query = Query {
        pattern: left.pattern.clone(),
        conditions: [binding].into_iter().chain(left.conditions.iter().cloned()).collect(),
    };
    match terms::collect_bound_variables(&query) {
        Some(bound) if terms::is_covered(right, &bound) => Ok(()),
        _ => Err(create_fragment_error(None, "this tick rule has an unbound variable besides its duration")),
    }
}
