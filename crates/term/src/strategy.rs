//! Expressions, declarations and definitions of Maude's strategy language.

use std::sync::Arc;

use tickwright_core::stack::ensure_stack;

use super::signature::SortId;
use super::syntax::Term;
use super::theory::{Attributes, Condition, Query};

/// The parts of a subject against which a pattern is matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatchScope {
    /// The entire subject: `match`.
    Top,
    /// Also a portion of a list, a multiset or an iterated operator at the root: `xmatch`.
    Extension,
    /// Every position, with extension: `amatch`.
    Anywhere,
}

impl MatchScope {
    /// What precedes `match` and `matchrew` in the keyword of each scope.
    pub const PREFIXES: [(&str, MatchScope); 3] =
        [("", MatchScope::Top), ("x", MatchScope::Extension), ("a", MatchScope::Anywhere)];

    pub fn keyword_prefix(self) -> &'static str {
        MatchScope::PREFIXES[self as usize].0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum UnaryCombinator {
    #[strum(serialize = "*")]
    Star,
    #[strum(serialize = "+")]
    Plus,
    #[strum(serialize = "!")]
    Normalize,
    Not,
    Test,
    Try,
    One,
}

impl UnaryCombinator {
    pub fn is_postfix(self) -> bool {
        matches!(self, UnaryCombinator::Star | UnaryCombinator::Plus | UnaryCombinator::Normalize)
    }
}

/// In order of decreasing binding strength.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum InfixCombinator {
    #[strum(serialize = ";")]
    Sequence,
    #[strum(serialize = "|")]
    Union,
    #[strum(serialize = "or-else")]
    OrElse,
}

/// `label[substitution]{strategies}`, or `all`.
#[derive(Clone, Debug, Default)]
pub struct RuleApplication {
    /// `None` for `all`.
    pub label: Option<Arc<str>>,
    /// Variables of the rule, with terms over the variables of the enclosing strategy.
    pub substitution: Vec<(Term, Term)>,
    /// One for each rewrite condition of the rule.
    pub strategies: Vec<Strategy>,
    pub is_top: bool,
}

#[derive(Clone, Debug)]
pub enum Strategy {
    Idle,
    Fail,
    Apply(RuleApplication),
    Match(MatchScope, Query),
    /// With each rewritten variable of the pattern and its strategy.
    MatchRewrite(MatchScope, Query, Vec<(Term, Strategy)>),
    /// Overloaded strategies are distinguished by the kinds of their arguments.
    Call(Arc<str>, Vec<Term>),
    Unary(UnaryCombinator, Box<Strategy>),
    /// With two operands or more.
    Infix(InfixCombinator, Vec<Strategy>),
    /// `condition ? positive : negative`.
    Conditional(Box<[Strategy; 3]>),
}

#[derive(Clone, Debug)]
pub struct StrategyDeclaration {
    pub name: Arc<str>,
    pub arguments: Vec<SortId>,
    pub subject: SortId,
    pub metadata: Option<String>,
}

/// `csd name(patterns) := body if conditions`.
#[derive(Clone, Debug)]
pub struct StrategyDefinition {
    pub name: Arc<str>,
    pub patterns: Vec<Term>,
    pub conditions: Vec<Condition>,
    pub body: Strategy,
    pub attributes: Attributes,
}

impl Strategy {
    /// Joins `operands`, of which there is at least one, and flattens those that have the same `combinator`.
    pub fn join_operands(combinator: InfixCombinator, operands: impl IntoIterator<Item = Strategy>) -> Strategy {
        let mut flattened = Vec::new();
        for operand in operands {
            match operand {
                Strategy::Infix(inner, operands) if inner == combinator => flattened.extend(operands),
                operand => flattened.push(operand),
            }
        }
        if flattened.len() == 1 { flattened.remove(0) } else { Strategy::Infix(combinator, flattened) }
    }

    pub fn collect_operands(&self) -> Vec<&Strategy> {
        match self {
            Strategy::Idle | Strategy::Fail | Strategy::Match(..) | Strategy::Call(..) => Vec::new(),
            Strategy::Apply(application) => application.strategies.iter().collect(),
            Strategy::MatchRewrite(_, _, subterms) => subterms.iter().map(|(_, strategy)| strategy).collect(),
            Strategy::Unary(_, operand) => vec![operand],
            Strategy::Infix(_, operands) => operands.iter().collect(),
            Strategy::Conditional(operands) => operands.iter().collect(),
        }
    }

    /// The patterns, conditions and arguments of this strategy and of its operands.
    pub fn collect_terms(&self) -> Vec<&Term> {
        let (mut pending, mut terms) = (vec![self], Vec::new());
        while let Some(strategy) = pending.pop() {
            match strategy {
                Strategy::Apply(application) => terms.extend(application.substitution.iter().map(|(_, value)| value)),
                Strategy::Call(_, arguments) => terms.extend(arguments),
                Strategy::Match(_, query) | Strategy::MatchRewrite(_, query, _) => terms.extend(query.iter_terms()),
                _ => {}
            }
            pending.extend(strategy.collect_operands());
        }
        terms
    }

    pub fn contains_variable(&self, variable: &Term) -> bool {
        self.collect_terms().into_iter().flat_map(Term::subterms).any(|subterm| subterm == variable)
    }

    /// Returns a variable that is used where neither `bound` nor an enclosing pattern binds it.
    pub fn find_unbound_variable(&self, bound: &[Term]) -> Option<Term> {
        let mut bound = bound.to_vec();
        let unbound = match self {
            Strategy::Apply(it) => it.substitution.iter().find_map(|(_, value)| find_unbound_in(value, &bound)),
            Strategy::Call(_, arguments) => arguments.iter().find_map(|argument| find_unbound_in(argument, &bound)),
            Strategy::Match(_, query) => bind_query(query, &mut bound).err(),
            Strategy::MatchRewrite(_, query, subterms) => {
                let variables = query.pattern.collect_variables();
                let absent = || subterms.iter().find_map(|(variable, _)| find_unbound_in(variable, &variables));
                bind_query(query, &mut bound).err().or_else(absent)
            }
            _ => None,
        };
        let operands = self.collect_operands();
        unbound.or_else(|| ensure_stack(|| operands.iter().find_map(|it| it.find_unbound_variable(&bound))))
    }
}

impl StrategyDefinition {
    /// Returns the variables that the patterns and the conditions bind, or as the error one that is used unbound.
    pub fn collect_bound_variables(&self) -> Result<Vec<Term>, Term> {
        let mut bound = Vec::new();
        self.patterns.iter().for_each(|pattern| bind_pattern(pattern, &mut bound));
        bind_conditions(&self.conditions, &mut bound)?;
        self.body.find_unbound_variable(&bound).map_or(Ok(bound), Err)
    }
}

impl Query {
    /// The pattern and both sides of each condition.
    pub fn iter_terms(&self) -> impl Iterator<Item = &Term> {
        let sides = self.conditions.iter().flat_map(|condition| match condition {
            Condition::Equal(first, second)
            | Condition::Match { pattern: first, subject: second }
            | Condition::Rewrite { subject: first, pattern: second } => [Some(first), Some(second)],
            Condition::Sort(term, _) => [Some(term), None],
        });
        [&self.pattern].into_iter().chain(sides.flatten())
    }
}

/// Returns a variable of `term` that is not in `bound`.
pub fn find_unbound_in(term: &Term, bound: &[Term]) -> Option<Term> {
    term.subterms().find(|subterm| subterm.is_variable() && !bound.contains(subterm)).cloned()
}

/// Appends the variables of `pattern` that `bound` lacks.
pub fn bind_pattern(pattern: &Term, bound: &mut Vec<Term>) {
    for variable in pattern.iter_variables() {
        if !bound.contains(variable) {
            bound.push(variable.clone());
        }
    }
}

/// Appends the variables that `conditions` bind. The error is a variable that is used before it is bound.
pub fn bind_conditions(conditions: &[Condition], bound: &mut Vec<Term>) -> Result<(), Term> {
    let check = |term: &Term, bound: &[Term]| find_unbound_in(term, bound).map_or(Ok(()), Err);
    conditions.iter().try_for_each(|condition| match condition {
        Condition::Equal(first, second) => check(first, bound).and_then(|()| check(second, bound)),
        Condition::Sort(term, _) => check(term, bound),
        Condition::Match { pattern, subject } | Condition::Rewrite { subject, pattern } => {
            check(subject, bound).map(|()| bind_pattern(pattern, bound))
        }
    })
}

/// As `bind_conditions`, for the pattern of `query` and then its conditions.
pub fn bind_query(query: &Query, bound: &mut Vec<Term>) -> Result<(), Term> {
    bind_pattern(&query.pattern, bound);
    bind_conditions(&query.conditions, bound)
}
