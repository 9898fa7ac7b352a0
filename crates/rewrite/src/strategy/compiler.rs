//! Compiles strategy expressions into a graph of nodes.
//!
//! A node runs in an environment: a record with the values of the variables in its scope. `matchrew` and a rule with
//! rewrite conditions become the same thing, a `StagedRewrite`, as `matchrew P by X using s` is the rule
//! `P => P[Y / X] if X => Y` with the strategy `s` for its condition.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tickwright_core::stack::ensure_stack;
use tickwright_term::signature::KindId;
use tickwright_term::strategy::{
    InfixCombinator, MatchScope, RuleApplication, Strategy, StrategyDefinition, UnaryCombinator, bind_query,
    find_unbound_in,
};
use tickwright_term::syntax::{Head, Term};
use tickwright_term::theory::{Condition, Query, Rule};

use super::matcher::{Expression, Matcher, Traversal, find_slots, select_variables};
use crate::codegen::{ClauseOutput, ClauseTemplate};
use crate::engine::{Engine, RootSet};
use crate::program::Program;

pub(super) type NodeId = u32;

/// A strategy that has been added to a [`StrategyProgram`].
#[derive(Clone, Copy)]
pub struct StrategyId(pub(super) NodeId);

pub(super) const IDLE: NodeId = 0;
const FAIL: NodeId = 1;

/// What a solution of the condition of a `Node::Branch` leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnSuccess {
    /// This node runs on each solution.
    Continue(NodeId),
    /// `one`: the first solution is the only result.
    KeepFirst,
    /// `test`: the subject is the only result.
    KeepSubject,
    /// `not`.
    Fail,
}

/// A matcher, with the indices of its arguments among the values that its node provides.
pub(super) struct BoundMatcher {
    pub matcher: Matcher,
    pub slots: Vec<usize>,
}

/// The rules of one application that have no strategies for their conditions.
pub(super) struct Application {
    pub substitution: Vec<Expression>,
    /// `None` for every executable rule at every position.
    pub rules: Option<Vec<BoundMatcher>>,
    pub traversal: Traversal,
}

/// One rewrite condition, or one subterm of `matchrew`.
pub(super) struct Stage {
    pub subject: Expression,
    pub strategy: NodeId,
    /// The values that make the environment of `strategy`. With `None`, it has that of the enclosing node.
    pub environment: Option<Vec<usize>>,
    /// Extends the values by matching a solution. With `None`, the solution itself is appended.
    pub acceptor: Option<Matcher>,
}

pub(super) struct StagedRewrite {
    /// Outputs `value_count` values.
    pub start: BoundMatcher,
    pub value_count: usize,
    pub stages: Vec<Stage>,
    pub result: Expression,
    /// `None` for `matchrew`.
    pub rule: Option<usize>,
}

pub(super) enum Node {
    Idle,
    Fail,
    Sequence(Vec<NodeId>),
    Union(Vec<NodeId>),
    Star(NodeId),
    Branch {
        condition: NodeId,
        on_success: OnSuccess,
        on_failure: NodeId,
    },
    Match(BoundMatcher, Traversal),
    Apply(Application),
    /// The arguments are the `substitution`, or without one the environment.
    Staged {
        substitution: Option<Vec<Expression>>,
        rewrites: Vec<StagedRewrite>,
        traversal: Traversal,
    },
    /// With an index into `StrategyProgram::definitions`.
    Call(Vec<Expression>, usize),
}

/// Matches the arguments of a call, and outputs the environment of `body`.
pub(super) struct Definition {
    /// `None` if there is nothing to match.
    pub matcher: Option<Matcher>,
    pub body: NodeId,
}

/// The strategies of a module, compiled for one engine.
pub struct StrategyProgram {
    program: Arc<Program>,
    /// Identifies the engine.
    pub(super) owner: RootSet,
    source: Arc<[StrategyDefinition]>,
    pub(super) nodes: Vec<Node>,
    /// The definitions of each strategy that is called.
    pub(super) definitions: Vec<Vec<Definition>>,
    indices: FxHashMap<(Arc<str>, Vec<KindId>), usize>,
}

impl StrategyProgram {
    pub fn new(engine: &Engine, definitions: Arc<[StrategyDefinition]>) -> StrategyProgram {
        StrategyProgram::from_runtime(&engine.runtime, definitions)
    }

    pub(super) fn from_runtime(
        runtime: &crate::runtime::Runtime,
        source: Arc<[StrategyDefinition]>,
    ) -> StrategyProgram {
        StrategyProgram {
            program: runtime.program.clone(),
            owner: runtime.evaluation.held.clone(),
            source,
            nodes: vec![Node::Idle, Node::Fail],
            definitions: Vec::new(),
            indices: FxHashMap::default(),
        }
    }

    /// Compiles `strategy`, which has no unbound variable, and the definitions that it can reach.
    pub fn add_strategy(&mut self, strategy: &Strategy) -> StrategyId {
        StrategyId(self.compile_strategy(strategy, &[]))
    }

    fn push_node(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() as NodeId - 1
    }

    fn compile_strategy(&mut self, strategy: &Strategy, scope: &[Term]) -> NodeId {
        ensure_stack(|| {
            let node = match strategy {
                Strategy::Idle => return IDLE,
                Strategy::Fail => return FAIL,
                Strategy::Apply(application) => self.compile_application(application, scope),
                Strategy::Match(match_scope, query) => {
                    let slots = find_slots(scope, |variable| strategy.contains_variable(variable));
                    let (parameters, output) = (select_variables(scope, &slots), ClauseOutput::Tuple(Vec::new()));
                    let template = ClauseTemplate { parameters, query: query.clone(), output, rule: None };
                    let matcher = Matcher::new(&self.program, template, *match_scope);
                    Node::Match(BoundMatcher { matcher, slots }, Traversal::from_scope(*match_scope, false))
                }
                Strategy::MatchRewrite(match_scope, query, subterms) => {
                    let slots = find_slots(scope, |variable| strategy.contains_variable(variable));
                    let rewrites = vec![self.compile_match_rewrite((*match_scope, query), subterms, scope, slots)];
                    Node::Staged { substitution: None, rewrites, traversal: Traversal::from_scope(*match_scope, false) }
                }
                Strategy::Call(name, arguments) => {
                    let expressions = arguments.iter().map(|it| Expression::new(&self.program, it, scope)).collect();
                    Node::Call(expressions, self.compile_definitions(name, arguments))
                }
                Strategy::Unary(combinator, operand) => {
                    let operand = self.compile_strategy(operand, scope);
                    let branch = |on_success, on_failure| Node::Branch { condition: operand, on_success, on_failure };
                    match combinator {
                        UnaryCombinator::Star => Node::Star(operand),
                        UnaryCombinator::Plus => Node::Sequence(vec![operand, self.push_node(Node::Star(operand))]),
                        UnaryCombinator::Normalize => branch(OnSuccess::Continue(self.nodes.len() as NodeId), IDLE),
                        UnaryCombinator::Not => branch(OnSuccess::Fail, IDLE),
                        UnaryCombinator::Test => branch(OnSuccess::KeepSubject, FAIL),
                        UnaryCombinator::Try => branch(OnSuccess::Continue(IDLE), IDLE),
                        UnaryCombinator::One => branch(OnSuccess::KeepFirst, FAIL),
                    }
                }
                Strategy::Infix(combinator, operands) => {
                    let operands = operands.iter().map(|it| self.compile_strategy(it, scope)).collect_vec();
                    match combinator {
                        InfixCombinator::Sequence => Node::Sequence(operands),
                        InfixCombinator::Union => Node::Union(operands),
                        InfixCombinator::OrElse => {
                            let on_success = OnSuccess::Continue(IDLE);
                            let add = |on_failure, condition| {
                                self.push_node(Node::Branch { condition, on_success, on_failure })
                            };
                            return operands.into_iter().rev().reduce(add).unwrap_or(FAIL);
                        }
                    }
                }
                Strategy::Conditional(operands) => {
                    let [condition, positive, on_failure] =
                        operands.each_ref().map(|it| self.compile_strategy(it, scope));
                    Node::Branch { condition, on_success: OnSuccess::Continue(positive), on_failure }
                }
            };
            self.push_node(node)
        })
    }

    /// Returns the index of the definitions of `name` on the kinds of `arguments`.
    fn compile_definitions(&mut self, name: &Arc<str>, arguments: &[Term]) -> usize {
        let (program, source) = (self.program.clone(), self.source.clone());
        let get_key =
            |name: &Arc<str>, terms: &[Term]| (name.clone(), terms.iter().map(|it| program.get_kind(it)).collect_vec());
        let (key, index) = (get_key(name, arguments), self.definitions.len());
        if let Some(existing) = self.indices.get(&key) {
            return *existing;
        }
        self.indices.insert(key.clone(), index);
        self.definitions.push(Vec::new());
        for definition in source.iter().filter(|it| !it.attributes.nonexec && get_key(&it.name, &it.patterns) == key) {
            let Ok(mut scope) = definition.collect_bound_variables() else { continue };
            scope.retain(|variable| definition.body.contains_variable(variable));
            let body = self.compile_strategy(&definition.body, &scope);
            let (patterns, conditions) = (definition.patterns.clone(), definition.conditions.clone());
            let is_trivial = patterns.is_empty() && conditions.is_empty();
            let matcher = Matcher::without_subject(&program, patterns, conditions, ClauseOutput::Tuple(scope));
            self.definitions[index].push(Definition { matcher: (!is_trivial).then_some(matcher), body });
        }
        index
    }

    fn compile_match_rewrite(
        &mut self,
        (match_scope, query): (MatchScope, &Query),
        subterms: &[(Term, Strategy)],
        scope: &[Term],
        slots: Vec<usize>,
    ) -> StagedRewrite {
        let (program, parameters) = (self.program.clone(), select_variables(scope, &slots));
        let mut values = parameters.clone();
        _ = bind_query(query, &mut values);
        let is_in_pattern = |variable: &Term| query.pattern.subterms().any(|subterm| subterm == variable);
        values.retain(|it| is_in_pattern(it) || subterms.iter().any(|(_, strategy)| strategy.contains_variable(it)));
        let template = ClauseTemplate {
            parameters,
            query: query.clone(),
            output: ClauseOutput::Tuple(values.clone()),
            rule: None,
        };
        let start = BoundMatcher { matcher: Matcher::new(&program, template, match_scope), slots };
        let (value_count, mut stages, mut replacements) = (values.len(), Vec::new(), FxHashMap::default());
        for (index, (variable, strategy)) in subterms.iter().enumerate() {
            let environment = find_slots(&values[..value_count], |it| strategy.contains_variable(it));
            stages.push(Stage {
                subject: Expression::new(&program, variable, &values),
                strategy: self.compile_strategy(strategy, &select_variables(&values, &environment)),
                environment: Some(environment),
                acceptor: None,
            });
            let result = Term::new_variable(
                format!(" result {index}"),
                program.signature().error_sort(program.get_kind(variable)),
            );
            replacements.insert(variable.clone(), result.clone());
            values.push(result);
        }
        let result = Expression::new(&program, &replace_variables(&program, &query.pattern, &replacements), &values);
        StagedRewrite { start, value_count, stages, result, rule: None }
    }

    fn compile_application(&mut self, application: &RuleApplication, scope: &[Term]) -> Node {
        let program = self.program.clone();
        let match_scope = if application.is_top { MatchScope::Top } else { MatchScope::Anywhere };
        let mut traversal = Traversal::from_scope(match_scope, true);
        let (variables, substitution): (Vec<Term>, Vec<Expression>) = application
            .substitution
            .iter()
            .map(|(variable, value)| (variable.clone(), Expression::new(&program, value, scope)))
            .unzip();
        let is_selected = |rule: &Rule| match &application.label {
            None => !rule.attributes.nonexec,
            Some(label) => {
                let rewrites = rule.left.conditions.iter().filter(|it| matches!(it, Condition::Rewrite { .. }));
                rule.attributes.label.as_deref() == Some(label) && rewrites.count() == application.strategies.len()
            }
        };
        let rules = program.theory.rules.iter().enumerate().filter(|(_, rule)| is_selected(rule));
        let rules = rules
            .filter_map(|(index, rule)| Some((index, rule, find_rule_parameters(rule, &variables)?)))
            .collect_vec();
        if application.strategies.is_empty() {
            traversal.skips_irreducible = rules.iter().all(|(_, rule, _)| !rule.attributes.nonexec);
            let matchers = rules.into_iter().map(|(index, rule, slots)| {
                let (parameters, output) =
                    (select_variables(&variables, &slots), ClauseOutput::Term(rule.right.clone()));
                let template = ClauseTemplate { parameters, query: rule.left.clone(), output, rule: Some(index) };
                BoundMatcher { matcher: Matcher::new(&program, template, match_scope), slots }
            });
            let rules = (application.label.is_some() || application.is_top).then(|| matchers.collect());
            return Node::Apply(Application { substitution, rules, traversal });
        }
        let strategies = application.strategies.iter().map(|it| self.compile_strategy(it, scope)).collect_vec();
        let rewrites = rules.into_iter().map(|(index, _, slots)| {
            compile_staged_rule(
                &program,
                index,
                (select_variables(&variables, &slots), slots),
                match_scope,
                &strategies,
            )
        });
        Node::Staged { substitution: Some(substitution), rewrites: rewrites.collect(), traversal }
    }
}

/// Returns the indices of the `variables` that occur in `rule`, or `None` if the rule then has an unbound variable.
pub(super) fn find_rule_parameters(rule: &Rule, variables: &[Term]) -> Option<Vec<usize>> {
    let mut bound = variables.to_vec();
    bind_query(&rule.left, &mut bound).ok()?;
    let terms = || rule.left.iter_terms().chain([&rule.right]).chain(&rule.duration);
    let is_bound = [&rule.right].into_iter().chain(&rule.duration).all(|term| find_unbound_in(term, &bound).is_none());
    is_bound.then(|| find_slots(variables, |variable| terms().flat_map(Term::subterms).any(|it| it == variable)))
}

/// Splits the conditions of rule `index` at each rewrite, which the corresponding one of `strategies` solves.
fn compile_staged_rule(
    program: &Program,
    index: usize,
    (parameters, slots): (Vec<Term>, Vec<usize>),
    match_scope: MatchScope,
    strategies: &[NodeId],
) -> StagedRewrite {
    let rule = &program.theory.rules[index];
    let mut segments = rule.left.conditions.split(|it| matches!(it, Condition::Rewrite { .. })).map(<[_]>::to_vec);
    let (query, mut values) = (
        Query { pattern: rule.left.pattern.clone(), conditions: segments.next().unwrap_or_default() },
        parameters.clone(),
    );
    _ = bind_query(&query, &mut values);
    let template = ClauseTemplate { parameters, query, output: ClauseOutput::Tuple(values.clone()), rule: None };
    let (start, value_count) =
        (BoundMatcher { matcher: Matcher::new(program, template, match_scope), slots }, values.len());
    let rewrites = rule.left.conditions.iter().filter_map(|condition| match condition {
        Condition::Rewrite { subject, pattern } => Some((subject, pattern)),
        _ => None,
    });
    let stages = rewrites.zip(segments).zip(strategies).map(|(((subject, pattern), conditions), &strategy)| {
        let subject = Expression::new(program, subject, &values);
        let (patterns, query) =
            (values.iter().chain([pattern]).cloned().collect(), Query { pattern: pattern.clone(), conditions });
        _ = bind_query(&query, &mut values);
        let acceptor =
            Matcher::without_subject(program, patterns, query.conditions, ClauseOutput::Tuple(values.clone()));
        Stage { subject, strategy, environment: None, acceptor: Some(acceptor) }
    });
    let stages = stages.collect();
    StagedRewrite {
        start,
        value_count,
        stages,
        result: Expression::new(program, &rule.right, &values),
        rule: Some(index),
    }
}

fn replace_variables(program: &Program, term: &Term, replacements: &FxHashMap<Term, Term>) -> Term {
    if term.is_ground() || term.is_variable() {
        return replacements.get(term).unwrap_or(term).clone();
    }
    let arguments =
        ensure_stack(|| term.arguments().iter().map(|it| replace_variables(program, it, replacements)).collect());
    match term.head() {
        Head::Symbol(symbol) => Term::new_application(program.signature(), *symbol, arguments),
        head => Term::new(head.clone(), arguments, program.signature().error_sort(program.get_kind(term))),
    }
}
