//! Static analysis of the positions where rules may apply, as a least fixed point over the signature.

use std::sync::OnceLock;

use itertools::Itertools;
use tickwright_term::signature::SymbolId;
use tickwright_term::syntax::Term;
use tickwright_term::theory::{Condition, Rule};

use super::effects::{Effects, iter_condition_terms, iter_rule_terms};
use super::pattern_depth::PatternDepth;
use super::{Program, TheoryKind};
use crate::heap::{Flags, Header};
use crate::rules::MIN_INDEXED_RULES;

#[derive(Default)]
pub(crate) struct RedexPositions {
    /// By operator, the arguments that are not frozen and may hold a redex.
    pub arguments: Vec<Vec<usize>>,
    /// By operator, the `NO_REDEX_*` flags that one of its terms needs before the search can skip it.
    pub required_flags: Vec<Flags>,
    pub pattern_depth: OnceLock<Option<PatternDepth>>,
}

impl RedexPositions {
    #[inline(always)]
    pub(crate) fn is_irreducible(&self, header: Header, scope: Flags) -> bool {
        self.required_flags[header.tag.symbol().0 as usize].intersection(scope).difference(header.flags).is_empty()
    }
}

pub(crate) struct RuleFacts {
    pub top: SymbolId,
    pub is_tick: bool,
    pub is_weighted: bool,
    /// If it fails on a term, it always will.
    pub is_deterministic: bool,
    /// It is a tick rule, is not deterministic, or has a context variable.
    pub needs_slow_path: bool,
    /// It is among `Program::collapses`.
    pub collapses: bool,
    pub effects: Effects,
    /// A variable that only carries the rest of a multiset from one side to the other, as extension does anyway.
    /// Omitting it avoids enumerating the partitions of the rest between the two.
    pub context: Option<Term>,
}

impl RuleFacts {
    /// Whether each of its steps is instantaneous and has the weight 1.
    pub(crate) fn is_untimed_unweighted(&self) -> bool {
        !self.is_tick && !self.is_weighted
    }
}

impl Program {
    /// Functions rarely remain in a normal form, and including them would make nearly every kind searchable, through
    /// Booleans. So the analysis without `with_stuck_terms` omits them, and is valid until a stuck term is built.
    pub(super) fn find_redex_positions(&self, with_stuck_terms: bool) -> RedexPositions {
        let signature = self.signature();
        // By kind, the operators at or under which a rule may apply.
        let mut reducible_operators: Vec<Vec<SymbolId>> = vec![Vec::new(); signature.kinds.len()];
        let mut arguments = vec![Vec::new(); self.operators.len()];
        let mut changed = !self.theory.rules.is_empty()
            || signature.find_builtin_symbol(tickwright_term::hook::Hook::Counter).is_some();
        while std::mem::take(&mut changed) {
            for ((symbol, operator), positions) in signature.symbols.iter().zip(&self.operators).zip(&mut arguments) {
                // No element of a collection has the collection's own operator.
                let (id, is_flat) =
                    (operator.tag.symbol(), matches!(operator.theory_kind, TheoryKind::Assoc | TheoryKind::AssocComm));
                let is_searchable = |position: &usize| {
                    symbol.frozen.get(*position) != Some(&true)
                        && reducible_operators[symbol.arguments[*position].0 as usize]
                            .iter()
                            .any(|inner| !is_flat || *inner != id)
                };
                positions.clear();
                positions.extend((0..symbol.arguments.len()).filter(is_searchable));
                let of_kind = &mut reducible_operators[symbol.result.0 as usize];
                let may_contain_redex =
                    operator.has_rules() || !positions.is_empty() && (with_stuck_terms || !operator.is_function);
                // Two operators per kind suffice, as the test above excludes only one.
                if may_contain_redex && of_kind.len() < 2 && !of_kind.contains(&id) {
                    of_kind.push(id);
                    changed = true;
                }
            }
        }
        let scope = self.operators.iter().zip(&arguments).map(|(operator, positions)| {
            let mut flags = Flags::empty();
            flags.set(Flags::NO_REDEX_AT_ROOT, operator.has_rules());
            flags.set(Flags::NO_REDEX_BELOW, !positions.is_empty());
            flags
        });
        RedexPositions { required_flags: scope.collect(), arguments, pattern_depth: OnceLock::new() }
    }

    pub(super) fn compute_rule_facts(&self, index: usize) -> RuleFacts {
        let (rule, pattern) = (&self.theory.rules[index], self.get_rule_top(index));
        let has_extension = |symbol: &SymbolId| self.get_operator(*symbol).has_extension();
        let top = Some(self.get_top_symbol(pattern)).filter(has_extension);
        let guards = rule.left.conditions.iter().flat_map(iter_condition_terms).chain(&rule.duration);
        let (is_deterministic, context) =
            (!self.collect_effects(guards).intersects(Effects::VARYING), self.find_context_variable(rule, pattern));
        RuleFacts {
            top: top
                .or_else(|| self.find_top_symbols(pattern).into_iter().find(has_extension))
                .unwrap_or(self.get_top_symbol(pattern)),
            is_tick: rule.duration.is_some(),
            is_weighted: rule.weight.is_some(),
            is_deterministic,
            needs_slow_path: rule.duration.is_some() || !is_deterministic || context.is_some(),
            collapses: false,
            effects: if rule.attributes.nonexec {
                Effects::default()
            } else {
                self.collect_effects(iter_rule_terms(rule))
            },
            context,
        }
    }

    pub(super) fn find_collapses(&mut self) {
        for operator in self.operators.iter().filter(|operator| operator.has_extension()) {
            for &rule in &operator.rules {
                let (facts, symbol) = (&mut self.rules[rule], operator.tag.symbol());
                if facts.top != symbol && !facts.is_tick {
                    facts.collapses = true;
                    self.collapses.push((rule, symbol));
                }
            }
        }
        self.collapses.sort_unstable();
    }

    pub(super) fn find_simple_rules(&mut self) {
        for operator in &mut self.operators {
            let is_simple = |rule: &usize| {
                let (facts, conditions) = (&self.rules[*rule], &self.theory.rules[*rule].left.conditions);
                facts.top == operator.tag.symbol()
                    && facts.is_untimed_unweighted()
                    && (facts.effects - Effects::COUNTER).is_empty()
                    && !facts.collapses
                    && !conditions.iter().any(|condition| matches!(condition, Condition::Rewrite { .. }))
            };
            operator.has_simple_rules = (1..MIN_INDEXED_RULES).contains(&operator.rules.len())
                && operator.hook.is_none()
                && operator.rules.iter().all(is_simple);
        }
    }

    fn find_context_variable(&self, rule: &Rule, pattern: &Term) -> Option<Term> {
        let symbol = pattern.symbol().filter(|symbol| {
            self.get_operator(*symbol).theory_kind == TheoryKind::AssocComm && rule.duration.is_none()
        })?;
        let context = pattern.arguments().iter().filter(|term| self.is_collector(term, symbol)).exactly_one().ok()?;
        let right = self.normalize_pattern(&rule.right);
        let uses = |term: &Term| term.iter_variables().filter(|variable| *variable == context).count();
        let in_conditions = rule
            .left
            .conditions
            .iter()
            .flat_map(|condition| iter_condition_terms(condition).chain(super::get_condition_pattern(condition)));
        let passes_through = right == *context || right.symbol() == Some(symbol) && right.arguments().contains(context);
        let is_unused = context.is_variable()
            && self.admits_identity(context.sort(), symbol)
            && (uses(pattern), uses(&right)) == (1, 1)
            && in_conditions.chain(&rule.weight).all(|term| uses(term) == 0);
        (passes_through && is_unused).then(|| context.clone())
    }
}
