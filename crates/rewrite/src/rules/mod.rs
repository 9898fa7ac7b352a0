//! Applies rules: finds the positions of a term in Maude's order, breadth first, and rebuilds the term above a result.
//!
//! Terms are immutable, so a subterm in which no rule applied is flagged and never searched again. The flags sit on
//! the nodes of large collections too, so a step in one of them costs O(log n).

mod fair;
mod incremental_search;
mod index;
mod marking;
mod objects;
mod reachable;
mod rejection_sampling;
mod solutions;
mod tabling;
mod transitions;

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tickwright_term::hook::Hook;
use tickwright_term::signature::SymbolId;

pub(crate) use self::fair::FairPass;
use self::incremental_search::SearchEntries;
pub(crate) use self::index::MIN_INDEXED_RULES;
pub(crate) use self::index::RuleIndex;
pub(crate) use self::objects::MessageRules;
pub(crate) use self::reachable::ReachableTerms;
pub(crate) use self::rejection_sampling::SAMPLING_THRESHOLD;
use self::rejection_sampling::{CandidateFilter, CandidateGroup};
pub(crate) use self::tabling::ConditionTable;
use super::codegen::{CompilationUnit, MatchAction, MatchConsumer, MatchMode};
use super::heap::{CellKind, Flags, TermRef};
use super::program::{RuleFacts, TheoryKind};
use super::runtime::Runtime;

/// Stands for the built-in rule of `counter`.
pub(crate) const COUNTER_RULE: usize = usize::MAX;

/// A shorter `rewrite` does not pay for the cache of `rewrite_marking`.
const STEPS_BEFORE_MARKING: u64 = 256;

/// The round-robin position of `rewrite` and `frewrite` among each operator's rules.
#[derive(Default)]
pub(crate) struct RuleCursors {
    by_symbol: RefCell<Vec<u32>>,
    /// By configuration and message; no message stands for the other rules of that configuration.
    by_message: RefCell<FxHashMap<(SymbolId, Option<SymbolId>), usize>>,
    /// A renaming makes a second `counter`, which counts for itself.
    counters: RefCell<FxHashMap<SymbolId, usize>>,
    pub candidate_filter: Cell<CandidateFilter>,
    pub search_entries: SearchEntries,
}

impl RuleCursors {
    pub(crate) fn reset(&self) {
        self.by_symbol.borrow_mut().clear();
        self.by_message.borrow_mut().clear();
        self.counters.borrow_mut().clear();
    }

    #[inline(always)]
    fn get_cursor(&self, symbol: SymbolId) -> usize {
        self.by_symbol.borrow().get(symbol.0 as usize).map_or(0, |cursor| *cursor as usize)
    }

    #[inline(always)]
    fn set_cursor(&self, symbol: SymbolId, cursor: usize) {
        let mut cursors = self.by_symbol.borrow_mut();
        if cursors.len() <= symbol.0 as usize {
            cursors.resize(symbol.0 as usize + 1, 0);
        }
        cursors[symbol.0 as usize] = cursor as u32;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RuleOrder {
    /// Each operator's rules in turn from its cursor, with `counter`: Maude's `rewrite`.
    RoundRobin,
    /// Rules as listed: Maude's `search`.
    Declaration,
    /// Whatever is fastest, but always the same.
    Any,
}

/// Receives each transition of a term. The returned actions have the same meaning as for a `MatchConsumer`.
pub(crate) trait TransitionVisitor {
    /// It builds the first match, and stops at its result whatever the rule.
    const TAKES_FIRST_RESULT: bool = false;
    /// The term is known to have no transition, so rejection sampling makes its draws and tries no candidate.
    const HAS_NO_MATCH: bool = false;

    fn on_match(&mut self, _rule: usize, _duration: TermRef, _weight: TermRef) -> MatchAction {
        MatchAction::Build
    }

    /// Receives the entire successor term.
    fn on_result(&mut self, rule: usize, result: TermRef) -> MatchAction;

    /// Returns the total weight of the matches so far, if the visitor chooses at random and allows rejection sampling.
    fn accumulated_weight(&self) -> Option<f64> {
        None
    }

    /// While set, the match passed to `on_match` has already been chosen by sampling.
    fn set_sampled(&mut self, _sampled: bool) {}
}

/// Stops at the first solution, without building it.
pub(crate) struct StopAtFirstMatch;

impl MatchConsumer for StopAtFirstMatch {
    fn on_match(&mut self, _: TermRef, _: TermRef) -> MatchAction {
        MatchAction::Stop
    }

    fn on_result(&mut self, _: TermRef) -> MatchAction {
        MatchAction::Stop
    }
}

/// Keeps the first result.
pub(crate) struct FirstResult(pub Option<TermRef>);

impl MatchConsumer for FirstResult {
    fn on_result(&mut self, result: TermRef) -> MatchAction {
        self.0 = Some(result);
        MatchAction::Stop
    }
}

impl TransitionVisitor for FirstResult {
    const TAKES_FIRST_RESULT: bool = true;

    fn on_result(&mut self, _: usize, result: TermRef) -> MatchAction {
        MatchConsumer::on_result(self, result)
    }
}

#[derive(Clone, Copy)]
struct Position {
    term: TermRef,
    /// An index into `RedexSearch::parents`, or `NO_PARENT`.
    parent: u32,
    index: u32,
    lazy: bool,
    /// A rule applies, or might, somewhere below.
    has_redex_below: bool,
}

const NO_PARENT: u32 = u32::MAX;

/// The data common to all rules tried at one position.
#[derive(Clone, Copy)]
struct RuleSite<'a> {
    symbol: SymbolId,
    rules: &'a [usize],
    facts: &'a [RuleFacts],
    match_mode: MatchMode,
    is_root: bool,
    inside: Option<SymbolId>,
}

impl RuleSite<'_> {
    #[inline(always)]
    fn next_rule_index(self, rule_index: usize) -> usize {
        if rule_index + 1 == self.rules.len() { 0 } else { rule_index + 1 }
    }
}

struct RedexSearch<'a, V> {
    runtime: &'a Runtime,
    visitor: &'a mut V,
    order: RuleOrder,
    /// The positions whose arguments are searched, in the order of the search.
    parents: SmallVec<Position, 6>,
    current: Position,
    rule: usize,
    has_match: bool,
    has_result: bool,
    candidate_groups: Vec<CandidateGroup>,
}

impl<V: TransitionVisitor> MatchConsumer for RedexSearch<'_, V> {
    fn on_match(&mut self, duration: TermRef, weight: TermRef) -> MatchAction {
        self.has_match = true;
        self.visitor.on_match(self.rule, duration, weight)
    }

    fn on_result(&mut self, mut result: TermRef) -> MatchAction {
        let mut position = self.current;
        while let Some(parent) = self.parents.get(position.parent as usize) {
            result = self.runtime.replace_argument(parent.term, position.index as usize, result, parent.lazy);
            position = *parent;
        }
        self.has_result = true;
        self.visitor.on_result(self.rule, result)
    }
}

impl<'a, V: TransitionVisitor> RedexSearch<'a, V> {
    #[inline(always)]
    fn new(runtime: &'a Runtime, visitor: &'a mut V, order: RuleOrder, term: TermRef, lazy: bool) -> Self {
        let current = Position { term, parent: NO_PARENT, index: 0, lazy, has_redex_below: false };
        RedexSearch {
            runtime,
            visitor,
            order,
            parents: SmallVec::new(),
            current,
            rule: 0,
            has_match: false,
            has_result: false,
            candidate_groups: Vec::new(),
        }
    }

    /// Tries the rules of the current position. `inside` is the multiset of which it is an element.
    #[inline(always)]
    fn try_rules(&mut self, is_root: bool, inside: Option<SymbolId>) -> ControlFlow<()> {
        let (runtime, term) = (self.runtime, self.current.term);
        let symbol = runtime.get_tag(term).symbol();
        let is_fused = V::TAKES_FIRST_RESULT && self.order == RuleOrder::RoundRobin && !self.current.lazy;
        if !is_fused || !runtime.program.get_operator(symbol).has_simple_rules || term.has_flag(Flags::NO_REDEX_AT_ROOT)
        {
            return self.try_each_rule(is_root, inside);
        }
        let Some(result) = runtime.apply_first_rule(symbol, term) else { return ControlFlow::Continue(()) };
        self.has_match = true;
        MatchConsumer::on_result(self, result);
        ControlFlow::Break(())
    }

    fn try_each_rule(&mut self, is_root: bool, inside: Option<SymbolId>) -> ControlFlow<()> {
        let (runtime, term) = (self.runtime, self.current.term);
        let (program, symbol) = (&*runtime.program, runtime.get_tag(term).symbol());
        let operator = program.get_operator(symbol);
        if !operator.has_rules() || term.has_flag(Flags::NO_REDEX_AT_ROOT) {
            return ControlFlow::Continue(());
        }
        if operator.hook == Some(Hook::Counter) {
            return self.apply_counter_rule(symbol);
        }
        let first = if self.order == RuleOrder::RoundRobin { runtime.evaluation.cursors.get_cursor(symbol) } else { 0 };
        let match_mode = match self.order {
            RuleOrder::RoundRobin if self.current.lazy => MatchMode::LazyFirst,
            _ if self.current.lazy => MatchMode::Lazy,
            RuleOrder::RoundRobin => MatchMode::First,
            RuleOrder::Declaration => MatchMode::Ordered,
            RuleOrder::Any => MatchMode::Unordered,
        };
        let rules = &operator.rules[..];
        let (site, mut all_tried) =
            (RuleSite { symbol, rules, facts: &program.rules, match_mode, is_root, inside }, true);
        if rules.len() < MIN_INDEXED_RULES {
            let mut rule_index = first;
            for _ in rules {
                all_tried &= self.try_rule(site, rule_index)?;
                rule_index = site.next_rule_index(rule_index);
            }
        } else {
            runtime.get_rule_index(symbol).with_candidates(runtime, term, |mut candidates| {
                while let Some(rule_index) = candidates.take_next(first) {
                    all_tried &= self.try_rule(site, rule_index)?;
                }
                ControlFlow::Continue(())
            })?;
        }
        if all_tried && !self.has_match {
            term.set_flag(Flags::NO_REDEX_AT_ROOT);
        }
        ControlFlow::Continue(())
    }

    /// Returns true if the rule was tried, as some are skipped depending on the context.
    #[inline(always)]
    fn try_rule(&mut self, site: RuleSite, rule_index: usize) -> ControlFlow<(), bool> {
        let (runtime, rule) = (self.runtime, site.rules[rule_index]);
        let facts = &site.facts[rule];
        self.rule = rule;
        runtime.sampler.rule.set(Some(rule));
        if facts.needs_slow_path {
            if facts.is_tick && !site.is_root {
                return ControlFlow::Continue(false);
            }
            if site.inside == Some(facts.top) && facts.context.is_some() && runtime.tracer.is_none() {
                let stopped = facts.collapses && self.try_portions(site.symbol, site.match_mode);
                return self.finish_rule(site, rule_index, stopped).map_continue(|()| false);
            }
            self.has_match |= !facts.is_deterministic;
        }
        let may_sample = self.visitor.accumulated_weight().is_some();
        if may_sample {
            runtime.evaluation.cursors.candidate_filter.set(CandidateFilter::BelowThreshold);
        }
        let stopped = runtime.try_clause(CompilationUnit::Rule(rule, site.match_mode), self.current.term, self);
        if may_sample && let CandidateFilter::Count(candidates) = runtime.evaluation.cursors.candidate_filter.take() {
            self.candidate_groups.push((self.current, rule, candidates));
            self.has_match = true;
        }
        let stopped = stopped || facts.collapses && self.try_portions(site.symbol, site.match_mode);
        self.finish_rule(site, rule_index, stopped).map_continue(|()| true)
    }

    /// Tries a rule whose pattern collapses on the portions of the current term. Returns true to stop the search.
    #[cold]
    fn try_portions(&mut self, symbol: SymbolId, match_mode: MatchMode) -> bool {
        let runtime = self.runtime;
        // A candidate group is identified by its rule alone, so these matches must not form one.
        let match_mode = if match_mode == MatchMode::Unordered { MatchMode::Ordered } else { match_mode };
        let found = runtime.program.collapses.binary_search(&(self.rule, symbol));
        found.is_ok_and(|index| {
            runtime.try_clause(CompilationUnit::Portions(index, match_mode), self.current.term, self)
        })
    }

    #[inline(always)]
    fn finish_rule(&self, site: RuleSite, rule_index: usize, stopped: bool) -> ControlFlow<()> {
        if stopped && self.has_result && self.order == RuleOrder::RoundRobin {
            self.runtime.evaluation.cursors.set_cursor(site.symbol, site.next_rule_index(rule_index));
        }
        if stopped { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn apply_counter_rule(&mut self, counter: SymbolId) -> ControlFlow<()> {
        (self.rule, self.has_match) = (COUNTER_RULE, true);
        if self.order != RuleOrder::RoundRobin {
            return ControlFlow::Continue(());
        }
        let counters = &self.runtime.evaluation.cursors.counters;
        let count = *counters.borrow_mut().entry(counter).and_modify(|count| *count += 1).or_default();
        MatchConsumer::on_result(self, self.runtime.reduce_literal(TermRef::from_usize(count)));
        ControlFlow::Break(())
    }

    #[inline(always)]
    fn visit_position(&mut self, position: Position, inside: Option<SymbolId>) -> ControlFlow<()> {
        if !self.runtime.is_irreducible(position.term, Flags::NO_REDEX_AT_ROOT) {
            (self.current, self.has_match) = (position, false);
            self.try_rules(position.parent == NO_PARENT, inside)?;
            if let Some(parent) = self.parents.get_mut(position.parent as usize).filter(|_| self.has_match) {
                parent.has_redex_below = true;
            }
        }
        if !self.runtime.is_irreducible(position.term, Flags::NO_REDEX_BELOW) {
            self.parents.push(position);
        }
        ControlFlow::Continue(())
    }

    fn visit_arguments(&mut self, parent: usize) -> ControlFlow<()> {
        let (runtime, Position { term, lazy, .. }) = (self.runtime, self.parents[parent]);
        let symbol = runtime.get_tag(term).symbol();
        let operator = runtime.program.get_operator(symbol);
        let position = |index: usize, term| Position {
            term,
            parent: parent as u32,
            index: index as u32,
            lazy: lazy || !operator.is_evaluated(index),
            has_redex_below: false,
        };
        if term.is_collection() {
            let inside = (operator.theory_kind == TheoryKind::AssocComm).then_some(symbol);
            self.visit_elements(term, position(0, TermRef::NONE), inside, &mut { TermRef::NONE })?;
            return ControlFlow::Continue(());
        }
        for &index in runtime.get_searchable_arguments(symbol) {
            if let Some(argument) =
                runtime.get_argument(term, index).filter(|argument| !runtime.is_irreducible(*argument, NO_REDEX))
            {
                self.visit_position(position(index, argument), None)?;
            }
        }
        ControlFlow::Continue(())
    }

    /// Returns true if no element of `node` contains a redex. Equal elements of a multiset are visited once.
    fn visit_elements(
        &mut self,
        node: TermRef,
        first: Position,
        inside: Option<SymbolId>,
        previous: &mut TermRef,
    ) -> ControlFlow<(), bool> {
        if node.has_flag(Flags::NO_REDEX_BELOW) {
            return ControlFlow::Continue(true);
        }
        let mut irreducible = true;
        if let Some(elements) = node.as_leaf() {
            for (index, &term) in (first.index..).zip(elements) {
                irreducible &= self.visit_element(Position { term, index, ..first }, inside, previous)?;
            }
        } else if let Some(entries) = node.as_counted() {
            for entry in entries {
                let position = Position { term: entry.element, index: entry.end as u32 - 1, ..first };
                irreducible &= self.visit_element(position, inside, previous)?;
            }
        } else {
            let (left, right) = node.children();
            irreducible &= self.visit_elements(left, first, inside, previous)?;
            irreducible &= self.visit_elements(
                right,
                Position { index: first.index + left.len() as u32, ..first },
                inside,
                previous,
            )?;
        }
        if irreducible {
            node.set_flag(Flags::NO_REDEX_BELOW);
        }
        ControlFlow::Continue(irreducible)
    }

    /// Returns true if the element contains no redex.
    #[inline(always)]
    fn visit_element(
        &mut self,
        current: Position,
        inside: Option<SymbolId>,
        previous: &mut TermRef,
    ) -> ControlFlow<(), bool> {
        if self.runtime.is_irreducible(current.term, NO_REDEX) {
            return ControlFlow::Continue(true);
        }
        if std::mem::replace(previous, current.term) != current.term || inside.is_none() {
            self.visit_position(current, inside)?;
        }
        ControlFlow::Continue(self.runtime.is_irreducible(current.term, NO_REDEX))
    }

    #[inline(always)]
    fn search_redex(&mut self) -> ControlFlow<()> {
        if self.runtime.is_irreducible(self.current.term, Flags::NO_REDEX_BELOW)
            && self.visitor.accumulated_weight().is_none()
        {
            return self.try_rules(true, None);
        }
        self.search_positions()
    }

    #[inline(never)]
    fn search_positions(&mut self) -> ControlFlow<()> {
        self.visit_position(self.current, None)?;
        let (mut next, mut flow) = (0, ControlFlow::Continue(()));
        while next < self.parents.len() && flow.is_continue() {
            flow = self.visit_arguments(next);
            next += usize::from(flow.is_continue());
        }
        // A search that stops early has still completed some subterms, which the next search can skip.
        self.parents[next..].iter_mut().for_each(|unfinished| unfinished.has_redex_below = true);
        if !self.candidate_groups.is_empty() {
            self.sample_candidate_groups();
        }
        let parents = &mut self.parents[..];
        for index in (0..parents.len()).rev() {
            let (term, parent, has_redex_below) =
                (parents[index].term, parents[index].parent, parents[index].has_redex_below);
            match parents.get_mut(parent as usize) {
                _ if !has_redex_below => term.set_flag(Flags::NO_REDEX_BELOW),
                Some(parent) => parent.has_redex_below = true,
                None => {}
            }
        }
        flow
    }
}

pub(crate) const NO_REDEX: Flags = Flags::NO_REDEX_AT_ROOT.union(Flags::NO_REDEX_BELOW);

impl Runtime {
    /// Passes each transition of the reduced `term` to `visitor`. Returns true if `visitor` returned `Stop`.
    #[inline]
    pub(crate) fn for_each_transition(
        &self,
        term: TermRef,
        order: RuleOrder,
        visitor: &mut impl TransitionVisitor,
    ) -> bool {
        let stopped = !self.is_irreducible(term, NO_REDEX)
            && RedexSearch::new(self, visitor, order, term, false).search_redex().is_break();
        // The collector finds the positions through their root.
        std::hint::black_box(term);
        stopped
    }

    /// Maude's `rewrite`.
    pub(crate) fn rewrite_term(&self, term: TermRef, steps: Option<u64>) -> TermRef {
        let mut steps = steps.unwrap_or(u64::MAX);
        let mut term = self.rewrite_tree(term, &mut steps);
        let mut step_count = 0;
        while steps > 0
            && let Some(next) = self.rewrite_once(term)
        {
            (term, steps, step_count) = (next, steps - 1, step_count + 1);
            if step_count == STEPS_BEFORE_MARKING {
                term = self.rewrite_marking(term, &mut steps);
            }
        }
        term
    }

    /// One step of `rewrite`, searched from the root.
    fn rewrite_once(&self, term: TermRef) -> Option<TermRef> {
        let mut first = FirstResult(None);
        self.for_each_transition(term, RuleOrder::RoundRobin, &mut first);
        first.0.inspect(|_| self.count_step())
    }

    /// One round-robin step at the root of `term`, whose operator `symbol` has `has_simple_rules`.
    #[inline(always)]
    fn apply_first_rule(&self, symbol: SymbolId, term: TermRef) -> Option<TermRef> {
        let mut cursor = self.evaluation.cursors.get_cursor(symbol);
        let result = self.run_first_rule(symbol, term, &mut cursor);
        match result {
            Some(_) => self.evaluation.cursors.set_cursor(symbol, cursor),
            None => term.set_flag(Flags::NO_REDEX_AT_ROOT),
        }
        result
    }

    #[inline]
    pub(crate) fn count_step(&self) {
        self.evaluation.busy_with.set(None);
        self.consume_fuel();
    }

    /// Returns true if `term` is known to have no redex in `scope` (`NO_REDEX_AT_ROOT`, `NO_REDEX_BELOW` or both).
    #[inline(always)]
    pub(crate) fn is_irreducible(&self, term: TermRef, scope: Flags) -> bool {
        self.program.redex_positions[usize::from(self.evaluation.has_stuck_terms.get())]
            .is_irreducible(self.get_header(term), scope)
    }

    #[inline]
    fn get_rule_index(&self, symbol: SymbolId) -> &RuleIndex {
        let build = || Box::new(self.stack.run_on_parent_stack(|| RuleIndex::new(self, symbol)));
        self.tables.rule_indices[symbol.0 as usize].get_or_init(build)
    }

    #[inline]
    fn get_searchable_arguments(&self, symbol: SymbolId) -> &[usize] {
        &self.program.redex_positions[usize::from(self.evaluation.has_stuck_terms.get())].arguments[symbol.0 as usize]
    }

    /// Returns argument `index` of a `term` that is not a collection. A numeral is treated as `s_^n(0)` or its
    /// negation.
    #[inline]
    pub(crate) fn get_argument(&self, term: TermRef, index: usize) -> Option<TermRef> {
        match term.as_small() {
            Some(value) if value < 0 => TermRef::from_i64(-value),
            Some(_) => Some(TermRef::ZERO),
            None if term.cell_kind() == CellKind::Boxed => {
                (term.header().tag == self.literals.integers[2].tag).then_some(TermRef::ZERO)
            }
            None => term.fields().get(index).copied(),
        }
    }

    /// `parent` with another argument, reduced unless it is itself under a lazy operator.
    pub(crate) fn replace_argument(&self, parent: TermRef, index: usize, argument: TermRef, lazy: bool) -> TermRef {
        let symbol = self.get_tag(parent).symbol();
        let operator = self.program.get_operator(symbol);
        if parent.is_collection() && !lazy && operator.strategy.is_none() && !operator.has_builtin_evaluation() {
            let collections = self.get_collection_ops(symbol);
            let changed = collections.or_identity(match operator.theory_kind {
                TheoryKind::AssocComm => collections.update_multiset(parent, &[index], &[argument]),
                _ => collections.replace_element(parent, index, argument),
            });
            return if changed.has_tag(operator.tag) { self.reduce_at_root(changed) } else { changed };
        }
        if operator.is_pure_constructor && operator.theory_kind == TheoryKind::Free && !lazy {
            return self.with_argument(parent, index, argument);
        }
        let start = self.push_arguments(parent);
        self.evaluation.scratch.borrow_mut()[start + index] = argument;
        self.pop_arguments_with(start, |arguments| self.rebuild_term(symbol, arguments, lazy))
    }

    /// A cell of a free constructor, with another argument.
    #[inline(always)]
    fn with_argument(&self, parent: TermRef, index: usize, argument: TermRef) -> TermRef {
        let cell = self.heap.copy_with_field(parent, index, argument);
        if !self.program.irreducible_literals || self.get_sort(argument) != self.get_sort(parent.get_field(index)) {
            let sorts = cell.fields().iter().map(|field| self.get_sort(*field));
            cell.set_sort(self.program.compute_least_sort(cell.header().tag.symbol(), sorts));
        }
        cell
    }

    fn rebuild_term(&self, symbol: SymbolId, arguments: &[TermRef], lazy: bool) -> TermRef {
        if lazy { self.build_unreduced(symbol, arguments) } else { self.apply_operator(symbol, arguments) }
    }
}
