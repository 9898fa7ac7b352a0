//! Builds the terms of one derivation in an Earley chart.

use smallvec::SmallVec;
use tickwright_core::stack::ensure_stack;
use tickwright_term::hook::Hook;
use tickwright_term::signature::{SortId, SymbolId};
use tickwright_term::syntax::Term;
use tickwright_term::theory::Condition;

use super::chart::{Chart, EarleyItem, NONE};
use super::grammar::{ANY, Action, Fragment, Slot};
use crate::lexeme;

/// The terms, sort and conditions of a sentence, from left to right.
#[derive(Default)]
pub(crate) struct Parse {
    pub terms: Vec<Term>,
    /// Of a membership.
    pub sort: Option<SortId>,
    pub conditions: Vec<Condition>,
}

pub(crate) fn iter_condition_terms(condition: &Condition) -> impl Iterator<Item = &Term> {
    let (first, second) = match condition {
        Condition::Equal(first, second)
        | Condition::Match { pattern: first, subject: second }
        | Condition::Rewrite { subject: first, pattern: second } => (first, Some(second)),
        Condition::Sort(term, _) => (term, None),
    };
    [first].into_iter().chain(second)
}

impl Parse {
    pub(crate) fn iter_terms(&self) -> impl Iterator<Item = &Term> {
        self.terms.iter().chain(self.conditions.iter().flat_map(iter_condition_terms))
    }
}

pub(crate) struct TermBuilder<'a> {
    chart: &'a Chart<'a>,
    /// The item at which the alternative derivation is taken.
    switch_at: u32,
    /// The visited items that have an alternative derivation.
    pub ambiguous_items: Vec<u32>,
    /// The associative operators that are not flattened.
    nested_symbols: &'a [SymbolId],
}

impl<'a> TermBuilder<'a> {
    pub(crate) fn new(chart: &'a Chart<'a>, switch_at: u32) -> TermBuilder<'a> {
        TermBuilder { chart, switch_at, ambiguous_items: Vec::new(), nested_symbols: &[] }
    }

    /// Builds the first term of the derivation `root`, with `nested_symbols` grouped as they are written.
    pub(crate) fn build_nested_term(chart: &'a Chart<'a>, root: u32, nested_symbols: &'a [SymbolId]) -> Term {
        TermBuilder { nested_symbols, ..TermBuilder::new(chart, NONE) }.build_parse(root).terms.swap_remove(0)
    }

    fn get_item(&mut self, id: u32) -> &'a EarleyItem {
        let item = &self.chart.items[id as usize];
        if item.alternative != NONE {
            self.ambiguous_items.push(id);
        }
        if id == self.switch_at { &self.chart.items[item.alternative as usize] } else { item }
    }

    /// The arguments of an item, last first.
    fn collect_children(&mut self, mut item: &'a EarleyItem) -> SmallVec<u32, 4> {
        let mut children = SmallVec::new();
        while item.child != NONE {
            children.push(item.child);
            if item.previous == NONE {
                break;
            }
            item = self.get_item(item.previous);
        }
        children
    }

    fn build_arguments(&mut self, item: &'a EarleyItem) -> Vec<Term> {
        let children = self.collect_children(item);
        // A term keeps no spare capacity, and `collect` would reserve some.
        let mut arguments = Vec::with_capacity(children.len());
        ensure_stack(|| arguments.extend(children.iter().rev().map(|child| self.build_term_at(*child))));
        arguments
    }

    /// The item of a term, without the parentheses around it.
    fn skip_parentheses(&mut self, id: u32) -> &'a EarleyItem {
        let mut item = self.get_item(id);
        while self.chart.get_production(item).action == Action::Group {
            item = self.get_item(item.child);
        }
        item
    }

    fn get_symbol(&self, item: &EarleyItem) -> Option<SymbolId> {
        match self.chart.get_production(item).action {
            Action::Apply(symbol) | Action::EmptyObject(symbol) => Some(symbol),
            Action::Iterate(symbol) if item.bound == ANY => Some(symbol),
            Action::Polymorph(first) | Action::Iterate(first) => Some(SymbolId(first.0 + item.bound)),
            Action::SortTest => self.chart.scanner.symbol_table.get_sort_test(SortId(item.bound)),
            _ => None,
        }
    }

    fn build_term_at(&mut self, id: u32) -> Term {
        let item = self.skip_parentheses(id);
        self.build_term(item)
    }

    fn build_term(&mut self, item: &'a EarleyItem) -> Term {
        let symbol_table = self.chart.scanner.symbol_table;
        let Some(symbol) = self.get_symbol(item) else { return self.chart.leaves[item.child as usize].clone() };
        if self.nested_symbols.contains(&symbol) {
            return Term::new_application(&symbol_table.signature, symbol, self.build_arguments(item));
        }
        if symbol_table.signature.symbol(symbol).axioms.associative {
            let mut pending = self.collect_children(item);
            let mut arguments = Vec::with_capacity(pending.len());
            while let Some(child) = pending.pop() {
                match self.skip_parentheses(child) {
                    nested if self.get_symbol(nested) == Some(symbol) => pending.extend(self.collect_children(nested)),
                    argument => arguments.push(ensure_stack(|| self.build_term(argument))),
                }
            }
            return symbol_table.apply_symbol(symbol, arguments);
        }
        let mut arguments = self.build_arguments(item);
        match self.chart.get_production(item).action {
            Action::Iterate(_) => {
                let (_, count) =
                    lexeme::parse_iteration(self.chart.scanner.tokens.text(item.start as usize)).unwrap_or_default();
                return symbol_table.apply_iterated(symbol, count, arguments.remove(0));
            }
            Action::EmptyObject(_) => {
                let union = symbol_table.find_attribute_union(symbol).map(|union| symbol_table.signature.symbol(union));
                let none = union.and_then(|union| union.axioms.identity.as_ref()).map(|identity| identity.term.clone());
                // An object can be an identity itself, and is then read before `none` is known to be one.
                let sort = symbol_table.signature.error_sort(symbol_table.signature.symbol(symbol).arguments[2]);
                arguments.push(none.unwrap_or_else(|| Term::new_variable("none", sort)));
            }
            _ => {}
        }
        symbol_table.apply_symbol(symbol, arguments)
    }

    fn build_condition_fragment(&mut self, item: &'a EarleyItem, fragment: Fragment) -> Option<Condition> {
        let symbol_table = self.chart.scanner.symbol_table;
        let mut terms = self.build_arguments(item).into_iter();
        let first = terms.next()?;
        Some(match fragment {
            Fragment::Equal => Condition::Equal(first, terms.next()?),
            Fragment::Match => Condition::Match { pattern: first, subject: terms.next()? },
            Fragment::Rewrite => Condition::Rewrite { subject: first, pattern: terms.next()? },
            Fragment::Sort => Condition::Sort(first, SortId(item.bound)),
            Fragment::Boolean => Condition::Equal(
                first,
                symbol_table.apply_symbol(symbol_table.signature.find_builtin_symbol(Hook::True)?, Vec::new()),
            ),
        })
    }

    pub(crate) fn build_parse(&mut self, root: u32) -> Parse {
        let root = self.get_item(root);
        let names_sort = self.chart.grammar.iter_slots(self.chart.get_production(root)).any(|slot| slot == Slot::Sort);
        let mut parse = Parse { sort: names_sort.then_some(SortId(root.bound)), ..Parse::default() };
        let mut pending = self.collect_children(root);
        while let Some(child) = pending.pop() {
            let item = self.skip_parentheses(child);
            match self.chart.get_production(item).action {
                Action::Conjunction => pending.extend(self.collect_children(item)),
                Action::Fragment(fragment) => parse.conditions.extend(self.build_condition_fragment(item, fragment)),
                _ => parse.terms.push(self.build_term(item)),
            }
        }
        parse
    }
}
