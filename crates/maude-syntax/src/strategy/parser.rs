//! Parses strategy expressions, by a memoized top-down search over token ranges (Unger's method).
//!
//! A token such as `;`, `|` or `,` may separate strategies or belong to a term, so each split of a range is tried from
//! left to right, and the mixfix parser decides whether the terms in it are well formed.

use std::ops::Range;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tickwright_core::diagnostic::{Error, Result};
use tickwright_core::stack::ensure_stack;
use tickwright_term::signature::SortId;
use tickwright_term::strategy::{
    InfixCombinator, MatchScope, RuleApplication, Strategy, StrategyDefinition, UnaryCombinator,
};
use tickwright_term::syntax::Term;
use tickwright_term::theory::{Attributes, Query};

use super::StrategyScope;
use crate::ast::statement::StatementAst;
use crate::parser::{Parse, ParseRequest, Parser, StartSymbol};
use crate::symbol_table::{SymbolTable, Variables};
use crate::token::Tokens;

/// From the tightest binding to the loosest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Precedence {
    Postfix,
    Match,
    Sequence,
    Union,
    OrElse,
    Conditional,
}

impl Precedence {
    /// The precedence of `combinator`, and that of its left operand.
    pub(super) fn from_infix(combinator: InfixCombinator) -> (Precedence, Precedence) {
        match combinator {
            InfixCombinator::Sequence => (Precedence::Sequence, Precedence::Match),
            InfixCombinator::Union => (Precedence::Union, Precedence::Sequence),
            InfixCombinator::OrElse => (Precedence::OrElse, Precedence::Union),
        }
    }
}

/// Parses the item with the given index in a list from a range of tokens.
type ItemParser<'p, 'a, T> = &'p dyn Fn(&mut RangeParser<'_, 'a>, Range<usize>, usize) -> Option<T>;

pub(crate) struct StrategyParser<'a> {
    parser: Parser<'a>,
    symbol_table: &'a SymbolTable,
    scope: &'a StrategyScope,
}

impl<'a> StrategyParser<'a> {
    pub(crate) fn new(symbol_table: &'a SymbolTable, variables: &'a Variables, scope: &'a StrategyScope) -> Self {
        StrategyParser { parser: Parser::with_variables(symbol_table, variables), symbol_table, scope }
    }

    fn parse_tokens<T>(
        &mut self,
        tokens: &Tokens,
        parse: impl FnOnce(&mut RangeParser<'_, 'a>, Range<usize>) -> Option<T>,
    ) -> Result<T> {
        if let Some(error) = tokens.find_unbalanced_parenthesis() {
            return Err(error);
        }
        let mut parser = RangeParser { owner: self, tokens, memo: FxHashMap::default(), furthest_error: None };
        parse(&mut parser, 0..tokens.len())
            .ok_or_else(|| parser.furthest_error.unwrap_or_else(|| tokens.span().error("expected a strategy")))
    }

    pub(crate) fn parse_strategy(&mut self, tokens: &Tokens) -> Result<Strategy> {
        self.parse_tokens(tokens, |parser, range| parser.parse_at(range, Precedence::Conditional))
    }

    /// Parses `name` or `name(arguments)`.
    pub(crate) fn parse_call(&mut self, tokens: &Tokens) -> Result<Vec<Term>> {
        self.parse_tokens(tokens, |parser, range| parser.parse_call(range))
    }

    pub(crate) fn parse_definition(&mut self, statement: &StatementAst) -> Result<StrategyDefinition> {
        let (tokens, span) = (&statement.body, statement.tokens.span());
        let separator = tokens.find_positions(&[":="]).first().copied();
        let separator = separator.ok_or_else(|| span.error("expected `:=` after the strategy and its arguments"))?;
        let patterns = self.parse_call(&tokens.slice(..separator))?;
        let (body, conditions) = self.parse_tokens(&tokens.slice(separator + 1..), |parser, range| {
            if statement.tokens.text(0) == "sd" {
                return Some((parser.parse_at(range, Precedence::Conditional)?, Vec::new()));
            }
            let body = parser.find_positions(&range, "if").into_iter().find_map(|position| {
                let body = parser.parse_at(range.start..position, Precedence::Conditional)?;
                Some((body, parser.parse_terms(position + 1..range.end, StartSymbol::Condition, None)?.conditions))
            });
            body.or_else(|| parser.record_error(span.error("`csd` needs `if` and a condition")))
        })?;
        let attributes = Attributes {
            span,
            label: statement.label.as_deref().map(Into::into),
            metadata: statement.attributes.metadata.clone(),
            print: Vec::new(),
            nonexec: statement.attributes.nonexec,
        };
        Ok(StrategyDefinition { name: tokens.text(0).into(), patterns, conditions, body, attributes })
    }
}

/// The state of the search over one sequence of tokens. A method returns `None` if its range has no parse.
struct RangeParser<'p, 'a> {
    owner: &'p mut StrategyParser<'a>,
    tokens: &'p Tokens,
    memo: FxHashMap<(Range<usize>, Precedence), Option<Strategy>>,
    /// The first of the errors that are furthest to the right.
    furthest_error: Option<Error>,
}

impl<'a> RangeParser<'_, 'a> {
    fn record_error<T>(&mut self, error: Error) -> Option<T> {
        let offset = |error: &Error| error.span().map(|span| span.range().start);
        if self.furthest_error.as_ref().is_none_or(|furthest| offset(furthest) < offset(&error)) {
            self.furthest_error = Some(error);
        }
        None
    }

    fn record_expected<T>(&mut self, position: usize, expected: &str) -> Option<T> {
        self.record_error(self.tokens.span_at(position).error(format!("expected {expected} here")))
    }

    /// The positions of `token` in `range` that are outside parentheses.
    fn find_positions(&self, range: &Range<usize>, token: &str) -> Vec<usize> {
        self.tokens.slice(range.clone()).find_positions(&[token]).into_iter().map(|it| range.start + it).collect()
    }

    /// The inside of `range`, if that is one pair of parentheses.
    fn strip_parentheses(&self, range: Range<usize>) -> Option<Range<usize>> {
        let is_pair = self.tokens.text(range.start) == "("
            && self.tokens.find_closing_parenthesis(range.start).is_some_and(|closing| closing + 1 == range.end);
        is_pair.then(|| range.start + 1..range.end - 1)
    }

    fn parse_terms(&mut self, range: Range<usize>, root: StartSymbol, sort: Option<SortId>) -> Option<Parse> {
        let kind = sort.map(|sort| self.owner.symbol_table.get_kind(sort));
        let request = ParseRequest { kind, allows_rewrites: false, ..ParseRequest::new(root) };
        match self.owner.parser.parse_first(&self.tokens.slice(range), &request) {
            Ok((parse, _)) => Some(parse),
            Err(error) => self.record_error(error),
        }
    }

    fn parse_term(&mut self, range: Range<usize>, sort: SortId) -> Option<Term> {
        self.parse_terms(range, StartSymbol::Term, Some(sort))?.terms.pop()
    }

    fn parse_query(&mut self, range: Range<usize>) -> Option<Query> {
        let Parse { mut terms, conditions, .. } = self.parse_terms(range, StartSymbol::Query, None)?;
        Some(Query { pattern: terms.remove(0), conditions })
    }

    /// Parses a variable and `separator` at the start of `range`, and returns the rest of it.
    fn parse_variable(&mut self, range: Range<usize>, separator: &str) -> Option<(Term, Range<usize>)> {
        match self.owner.parser.parse_variable(self.tokens, range.start) {
            Some((variable, end)) if end < range.end && self.tokens.text(end) == separator => {
                Some((variable, end + 1..range.end))
            }
            _ => self.record_expected(range.start, &format!("a variable and `{separator}`")),
        }
    }

    /// Parses items that commas separate, from the item `index` on. The list has `length` items if that is given.
    fn parse_list<T>(
        &mut self,
        range: Range<usize>,
        (index, length): (usize, Option<usize>),
        parse_item: ItemParser<'_, 'a, T>,
    ) -> Option<Vec<T>> {
        let commas = if length == Some(index + 1) { Vec::new() } else { self.find_positions(&range, ",") };
        let with_rest = commas.into_iter().find_map(|comma| {
            let first = parse_item(self, range.start..comma, index)?;
            let rest = ensure_stack(|| self.parse_list(comma + 1..range.end, (index + 1, length), parse_item))?;
            Some([first].into_iter().chain(rest).collect())
        });
        let may_be_last = length.is_none_or(|length| length == index + 1);
        with_rest.or_else(|| may_be_last.then(|| parse_item(self, range, index))?.map(|item| vec![item]))
    }

    fn parse_at(&mut self, range: Range<usize>, precedence: Precedence) -> Option<Strategy> {
        if range.is_empty() {
            return self.record_expected(range.start, "a strategy");
        }
        let key = (range.clone(), precedence);
        if let Some(strategy) = self.memo.get(&key) {
            return strategy.clone();
        }
        let strategy = ensure_stack(|| match precedence {
            Precedence::Conditional => self.parse_conditional(range),
            Precedence::OrElse => self.parse_infix(range, InfixCombinator::OrElse),
            Precedence::Union => self.parse_infix(range, InfixCombinator::Union),
            Precedence::Sequence => self.parse_infix(range, InfixCombinator::Sequence),
            Precedence::Match => self.parse_match(range),
            Precedence::Postfix => self.parse_postfix(range),
        });
        self.memo.insert(key, strategy.clone());
        strategy
    }

    fn parse_conditional(&mut self, range: Range<usize>) -> Option<Strategy> {
        let mut splits =
            self.find_positions(&range, "?").into_iter().cartesian_product(self.find_positions(&range, ":"));
        let conditional = splits.find_map(|(question, colon)| {
            let condition = (question < colon).then(|| self.parse_at(range.start..question, Precedence::OrElse))??;
            let positive = self.parse_at(question + 1..colon, Precedence::Conditional)?;
            let negative = self.parse_at(colon + 1..range.end, Precedence::Conditional)?;
            Some(Strategy::Conditional(Box::new([condition, positive, negative])))
        });
        conditional.or_else(|| self.parse_at(range, Precedence::OrElse))
    }

    fn parse_infix(&mut self, range: Range<usize>, combinator: InfixCombinator) -> Option<Strategy> {
        let (precedence, tighter) = Precedence::from_infix(combinator);
        let joined = self.find_positions(&range, combinator.into()).into_iter().find_map(|position| {
            let left = self.parse_at(range.start..position, tighter)?;
            Some(Strategy::join_operands(combinator, [left, self.parse_at(position + 1..range.end, precedence)?]))
        });
        joined.or_else(|| self.parse_at(range, tighter))
    }

    fn parse_match(&mut self, range: Range<usize>) -> Option<Strategy> {
        let (keyword, rest) = (self.tokens.text(range.start), range.start + 1..range.end);
        let find_scope =
            |suffix| MatchScope::PREFIXES.into_iter().find(|it| keyword.strip_suffix(suffix) == Some(it.0));
        let strategy = if let Some((_, scope)) = find_scope("match") {
            self.parse_query(rest).map(|query| Strategy::Match(scope, query))
        } else if let Some((_, scope)) = find_scope("matchrew") {
            self.parse_match_rewrite(rest, scope)
        } else {
            return self.parse_postfix(range);
        };
        // A rule or a strategy may have the name of a keyword.
        strategy.or_else(|| self.is_declared(keyword).then(|| self.parse_postfix(range))?)
    }

    fn parse_match_rewrite(&mut self, range: Range<usize>, scope: MatchScope) -> Option<Strategy> {
        let strategy = self.find_positions(&range, "by").into_iter().find_map(|position| {
            let mut weights = self.find_positions(&(range.start..position), "with").into_iter();
            let query = match (
                self.parse_query(range.start..position),
                weights.find(|at| self.tokens.text(at + 1) == "weight"),
            ) {
                (None, Some(at)) => {
                    let span = self.tokens.span_at(at);
                    return self.record_error(
                        span.error("the probabilistic combinator `matchrew ... with weight` is not supported"),
                    );
                }
                (query, _) => query?,
            };
            let subterms = self.parse_list(position + 1..range.end, (0, None), &|parser, range, _| {
                let (variable, rest) = parser.parse_variable(range.clone(), "using")?;
                if !query.pattern.subterms().contains(&variable) {
                    return parser.record_expected(range.start, "a variable of the pattern");
                }
                Some((variable, parser.parse_at(rest, Precedence::Match)?))
            })?;
            if !subterms.iter().map(|(variable, _)| variable).all_unique() {
                let list = self.tokens.slice(range.end - 1..range.end).span();
                return self.record_error(list.error("each variable of `matchrew` may have only one strategy"));
            }
            Some(Strategy::MatchRewrite(scope, query, subterms))
        });
        strategy.or_else(|| self.record_expected(range.start, "a pattern, `by`, a variable, `using` and a strategy"))
    }

    fn is_declared(&self, name: &str) -> bool {
        self.owner.scope.labels.contains(name) || self.owner.scope.declarations.iter().any(|it| &*it.name == name)
    }

    fn parse_postfix(&mut self, range: Range<usize>) -> Option<Strategy> {
        let (name, rest) = (self.tokens.text(range.start), range.start + 1..range.end);
        if let Ok(combinator) = self.tokens.text(range.end - 1).parse::<UnaryCombinator>()
            && combinator.is_postfix()
            && range.len() > 1
        {
            let operand = self.parse_at(range.start..range.end - 1, Precedence::Postfix)?;
            return Some(Strategy::Unary(combinator, Box::new(operand)));
        }
        if name == "(" {
            let Some(inside) = self.strip_parentheses(range.clone()) else {
                let closing = self.tokens.find_closing_parenthesis(range.start)?;
                return self.record_expected(closing + 1, "a combinator of strategies");
            };
            return self.parse_at(inside, Precedence::Conditional);
        }
        let builtin = match (name, self.strip_parentheses(rest.clone())) {
            ("idle", _) if rest.is_empty() => Some(Strategy::Idle),
            ("fail", _) if rest.is_empty() => Some(Strategy::Fail),
            ("all", _) if rest.is_empty() => Some(Strategy::Apply(RuleApplication::default())),
            ("top", Some(inside)) => match self.parse_at(inside.clone(), Precedence::Postfix) {
                Some(Strategy::Apply(application)) => {
                    Some(Strategy::Apply(RuleApplication { is_top: true, ..application }))
                }
                _ => self.record_expected(inside.start, "a rule application"),
            },
            (_, Some(inside)) if let Ok(combinator) = name.parse::<UnaryCombinator>() => {
                self.parse_at(inside, Precedence::Conditional).map(|it| Strategy::Unary(combinator, Box::new(it)))
            }
            _ => None,
        };
        builtin.or_else(|| {
            if self.owner.scope.labels.contains(name) && (rest.is_empty() || self.tokens.text(rest.start) != "(") {
                self.parse_application(name, rest).map(Strategy::Apply)
            } else {
                self.parse_call(range).map(|arguments| Strategy::Call(name.into(), arguments))
            }
        })
    }

    /// Parses the optional `[substitution]` and `{strategies}` after `label`.
    fn parse_application(&mut self, label: &str, range: Range<usize>) -> Option<RuleApplication> {
        let application = RuleApplication { label: Some(label.into()), ..RuleApplication::default() };
        match (self.tokens.text(range.start), self.tokens.text(range.end - 1)) {
            _ if range.is_empty() => Some(application),
            ("{", "}") => {
                let strategies = self.parse_list(range.start + 1..range.end - 1, (0, None), &|parser, range, _| {
                    parser.parse_at(range, Precedence::Conditional)
                })?;
                Some(RuleApplication { strategies, ..application })
            }
            ("[", _) => self.find_positions(&range, "]").into_iter().find_map(|closing| {
                let rest = closing + 1..range.end;
                if !rest.is_empty() && self.tokens.text(rest.start) != "{" {
                    return None;
                }
                let substitution = self.parse_list(range.start + 1..closing, (0, None), &|parser, range, _| {
                    let (variable, rest) = parser.parse_variable(range, "<-")?;
                    parser.parse_term(rest, variable.sort()).map(|value| (variable, value))
                })?;
                Some(RuleApplication { substitution, ..self.parse_application(label, rest)? })
            }),
            _ => self.record_expected(range.start, "a combinator of strategies"),
        }
    }

    /// Returns the arguments of the call in `range`.
    fn parse_call(&mut self, range: Range<usize>) -> Option<Vec<Term>> {
        let (name, scope) = (self.tokens.text(range.start), self.owner.scope);
        let overloads = scope.declarations.iter().filter(|declaration| &*declaration.name == name).collect_vec();
        if overloads.is_empty() {
            let span = self.tokens.span_at(range.start);
            let names = scope.labels.iter().chain(scope.declarations.iter().map(|it| &it.name)).sorted();
            return self.record_error(match name {
                "choice" | "sample" => span.error(format!("the probabilistic combinator `{name}` is not supported")),
                _ => span.error(format!("`{name}` is neither a strategy nor the label of a rule")).suggest(name, names),
            });
        }
        let rest = range.start + 1..range.end;
        let Some(inside) = (if rest.is_empty() { Some(rest) } else { self.strip_parentheses(rest) }) else {
            return self.record_expected(range.start + 1, "arguments in parentheses, or a combinator of strategies");
        };
        let arguments = overloads.iter().find_map(|declaration| match &declaration.arguments[..] {
            [] => inside.is_empty().then(Vec::new),
            _ if inside.is_empty() => None,
            sorts => self.parse_list(inside.clone(), (0, Some(sorts.len())), &|parser, range, index| {
                parser.parse_term(range, sorts[index])
            }),
        });
        let message = || format!("no declaration of the strategy `{name}` takes these arguments");
        arguments.or_else(|| self.record_error(self.tokens.span_at(range.start).error(message())))
    }
}
