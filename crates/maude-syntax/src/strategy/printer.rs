//! Prints strategy expressions, with the parentheses needed to parse them back.

use itertools::Itertools;
use tickwright_core::stack::ensure_stack;
use tickwright_term::strategy::{RuleApplication, Strategy};
use tickwright_term::syntax::Term;
use tickwright_term::theory::{Condition, Query};

use super::StrategyScope;
use super::parser::Precedence;
use crate::symbol_table::SymbolTable;

pub(crate) fn format_strategy(
    symbol_table: &SymbolTable,
    scope: &StrategyScope,
    strategy: &Strategy,
    print_term: &dyn Fn(&Term) -> String,
) -> String {
    StrategyPrinter { symbol_table, scope, print_term }.format_at(strategy, Precedence::Conditional)
}

struct StrategyPrinter<'a> {
    symbol_table: &'a SymbolTable,
    scope: &'a StrategyScope,
    print_term: &'a dyn Fn(&Term) -> String,
}

impl StrategyPrinter<'_> {
    /// Puts `strategy` in parentheses if it binds more loosely than `limit`.
    fn format_at(&self, strategy: &Strategy, limit: Precedence) -> String {
        let (precedence, text) = ensure_stack(|| self.format_operator(strategy));
        if precedence > limit { format!("({text})") } else { text }
    }

    fn format_operator(&self, strategy: &Strategy) -> (Precedence, String) {
        let text = match strategy {
            Strategy::Idle => "idle".to_owned(),
            Strategy::Fail => "fail".to_owned(),
            Strategy::Apply(application) if application.is_top => {
                format!("top({})", self.format_application(application))
            }
            Strategy::Apply(application) => self.format_application(application),
            Strategy::Call(name, arguments) if arguments.is_empty() && !self.scope.labels.contains(name) => {
                name.to_string()
            }
            Strategy::Call(name, arguments) => format!("{name}({})", arguments.iter().map(self.print_term).join(", ")),
            Strategy::Unary(combinator, operand) if combinator.is_postfix() => {
                format!("{} {}", self.format_at(operand, Precedence::Postfix), <&str>::from(combinator))
            }
            Strategy::Unary(combinator, operand) => {
                format!("{}({})", <&str>::from(combinator), self.format_at(operand, Precedence::Conditional))
            }
            Strategy::Match(scope, query) => {
                return (Precedence::Match, format!("{}match {}", scope.keyword_prefix(), self.format_query(query)));
            }
            Strategy::MatchRewrite(scope, query, subterms) => {
                let format_pair = |(variable, strategy): &(Term, Strategy)| {
                    format!("{} using {}", (self.print_term)(variable), self.format_at(strategy, Precedence::Postfix))
                };
                let (query, pairs) = (self.format_query(query), subterms.iter().map(format_pair).join(", "));
                return (Precedence::Match, format!("{}matchrew {query} by {pairs}", scope.keyword_prefix()));
            }
            Strategy::Infix(combinator, operands) => {
                let (precedence, tighter) = Precedence::from_infix(*combinator);
                let mut operands = operands.iter().map(|operand| self.format_at(operand, tighter));
                return (precedence, operands.join(&format!(" {} ", <&str>::from(combinator))));
            }
            Strategy::Conditional(operands) => {
                let [positive, negative] =
                    [1, 2].map(|index| self.format_at(&operands[index], Precedence::Conditional));
                let condition = self.format_at(&operands[0], Precedence::OrElse);
                return (Precedence::Conditional, format!("{condition} ? {positive} : {negative}"));
            }
        };
        (Precedence::Postfix, text)
    }

    fn format_application(&self, application: &RuleApplication) -> String {
        let print = self.print_term;
        let mut text = application.label.as_deref().unwrap_or("all").to_owned();
        if !application.substitution.is_empty() {
            let mut pairs = application.substitution.iter().map(|it| format!("{} <- {}", print(&it.0), print(&it.1)));
            text += &format!("[{}]", pairs.join(", "));
        }
        if !application.strategies.is_empty() {
            let mut strategies = application.strategies.iter().map(|it| self.format_at(it, Precedence::Conditional));
            text += &format!("{{{}}}", strategies.join(", "));
        }
        text
    }

    fn format_query(&self, query: &Query) -> String {
        let print = self.print_term;
        let mut conditions = query.conditions.iter().map(|condition| match condition {
            Condition::Equal(left, right) => format!("{} = {}", print(left), print(right)),
            Condition::Match { pattern, subject } => format!("{} := {}", print(pattern), print(subject)),
            Condition::Rewrite { subject, pattern } => format!("{} => {}", print(subject), print(pattern)),
            Condition::Sort(term, sort) => format!("{} : {}", print(term), self.symbol_table.sort_name(*sort)),
        });
        let keyword = if query.conditions.is_empty() { "" } else { " s.t. " };
        format!("{}{keyword}{}", print(&query.pattern), conditions.join(" /\\ "))
    }
}
