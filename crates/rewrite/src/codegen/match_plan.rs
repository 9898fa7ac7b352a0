//! Decides in which order the matches of a pattern are enumerated, so that they come in Maude's order.
//!
//! Matches are ordered lexicographically by their choice points, one or more for each subterm with axioms. The plan
//! ranks those subterms by constraint propagation: one that binds variables uniquely precedes those that read them.
//! Invariant: the emitter may move a step that has at most one solution, and no other.

use std::cmp::Reverse;

use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tickwright_core::stack::ensure_stack;
use tickwright_term::signature::SymbolId;
use tickwright_term::syntax::Term;
use tickwright_term::theory::Condition;

use super::extension::is_extension;
use crate::program::effects::iter_condition_terms;
use crate::program::sorts::is_closed_under;
use crate::program::{Program, TheoryKind, get_condition_pattern};

type Variables<'t> = FxHashSet<&'t Term>;

/// How one subterm with axioms is matched.
#[derive(Clone, Default)]
pub(crate) struct MatchStep {
    /// Steps of lower rank are outer loops.
    pub rank: usize,
    /// The first match gives each collector variable one element, and the last one the rest. Otherwise the first
    /// variable starts with its smallest part.
    pub is_greedy: bool,
    /// In a greedy match of a multiset, the variable that takes its element before any other.
    pub first_variable: Option<Term>,
    /// The distinct arguments of a multiset pattern, in the order in which they are matched.
    pub arguments: Vec<Term>,
}

#[derive(Default)]
pub(crate) struct MatchPlan {
    steps: FxHashMap<Term, MatchStep>,
    /// How often each variable occurs in the pattern and the guards. Empty if every match is needed.
    occurrences: FxHashMap<Term, usize>,
}

/// The steps of a subterm in order, and whether it may have several matches that a later test could tell apart.
#[derive(Default)]
struct Sequence {
    steps: Vec<(Term, MatchStep)>,
    is_ambiguous: bool,
}

impl Sequence {
    fn append(&mut self, other: Sequence) {
        self.steps.extend(other.steps);
        self.is_ambiguous |= other.is_ambiguous;
    }

    fn with_first_step(mut self, term: &Term, step: MatchStep) -> Sequence {
        self.steps.insert(0, (term.clone(), step));
        self
    }
}

fn is_determined(term: &Term, bound: &Variables) -> bool {
    term.iter_variables().all(|variable| bound.contains(variable))
}

impl MatchPlan {
    /// Plans `pattern` and the patterns of `conditions`. `guards` is `None` if every match is needed. Otherwise only the
    /// first is, and `guards` lists the terms, other than `conditions`, whose values can reject a match.
    pub(crate) fn new(program: &Program, pattern: &Term, conditions: &[Condition], guards: Option<&[&Term]>) -> Self {
        let condition_patterns = || conditions.iter().filter_map(get_condition_pattern);
        let has_choices = |term: &Term| {
            let theory_kind = term.symbol().map(|symbol| program.get_operator(symbol).theory_kind);
            !term.is_ground() && !matches!(theory_kind, None | Some(TheoryKind::Free | TheoryKind::Iterated))
        };
        let mut plan = MatchPlan::default();
        if !condition_patterns().chain([pattern]).flat_map(Term::subterms).any(has_choices) {
            return plan;
        }
        if let Some(guards) = guards {
            let terms = conditions.iter().flat_map(iter_condition_terms).chain(condition_patterns());
            for variable in terms.chain(guards.iter().copied()).chain([pattern]).flat_map(Term::iter_variables) {
                *plan.occurrences.entry(variable.clone()).or_default() += 1;
            }
        }
        let (mut planner, mut bound) =
            (Planner { program, plan: &plan, may_be_greedy: guards.is_some() }, Variables::default());
        let mut sequence = planner.plan_term(pattern, &mut bound);
        planner.may_be_greedy = false;
        for (earlier, later) in [pattern].into_iter().chain(condition_patterns()).tuple_windows() {
            bound.extend(earlier.iter_variables());
            sequence.append(planner.plan_term(later, &mut bound));
        }
        for (rank, (term, step)) in sequence.steps.into_iter().enumerate() {
            plan.steps.entry(term).or_insert(MatchStep { rank, ..step });
        }
        plan
    }

    pub(crate) fn get_step(&self, pattern: &Term) -> Option<&MatchStep> {
        self.steps.get(pattern)
    }

    /// Returns true if only the first match is needed, and `variable` occurs once in the pattern and the guards.
    pub(crate) fn occurs_once(&self, variable: &Term) -> bool {
        self.occurrences.get(variable) == Some(&1)
    }

    /// Returns true if one match of `terms` is as good as any: only the first match of the statement is needed, and each
    /// of their variables satisfies `is_bound` or occurs nowhere else.
    pub(crate) fn is_independent<'t>(
        &self,
        terms: impl IntoIterator<Item = &'t Term>,
        is_bound: impl Fn(&Term) -> bool,
    ) -> bool {
        if self.occurrences.is_empty() {
            return false;
        }
        let repeated =
            terms.into_iter().flat_map(Term::iter_variables).filter(|it| !self.occurs_once(it) && !is_bound(it));
        repeated.counts_with_hasher(FxBuildHasher).iter().all(|(it, count)| self.occurrences.get(it) == Some(count))
    }
}

struct Planner<'a> {
    program: &'a Program,
    plan: &'a MatchPlan,
    may_be_greedy: bool,
}

/// An argument of a multiset pattern that matches exactly one element and is not a variable.
struct Alien<'t> {
    term: &'t Term,
    copies: usize,
    sequence: Sequence,
}

impl Planner<'_> {
    fn allows_greedy(&self, term: &Term, copies: usize, bound: &Variables) -> bool {
        self.may_be_greedy
            && self.plan.is_independent(std::iter::repeat_n(term, copies), |variable| bound.contains(variable))
    }

    /// Adds to `bound` the variables that have the same value in every match of `term`.
    fn plan_term<'t>(&self, term: &'t Term, bound: &mut Variables<'t>) -> Sequence {
        let Some(symbol) = term.symbol().filter(|_| !term.is_ground()) else {
            bound.extend(term.is_variable().then_some(term));
            return Sequence::default();
        };
        ensure_stack(|| match self.program.get_operator(symbol).theory_kind {
            TheoryKind::Free => self.plan_free(term, bound),
            TheoryKind::Iterated => self.plan_term(&term.arguments()[0], bound),
            TheoryKind::CommIdIdem => self.plan_pair(symbol, term, bound),
            TheoryKind::Assoc => self.plan_list(symbol, term, bound),
            TheoryKind::AssocComm => self.plan_multiset(symbol, term, bound),
        })
    }

    /// A subterm below the free skeleton goes next if no other one can bind its undetermined variables.
    fn plan_free<'t>(&self, term: &'t Term, bound: &mut Variables<'t>) -> Sequence {
        let (mut aliens, mut pending) = (Vec::new(), vec![term]);
        while let Some(next) = pending.pop() {
            match next.symbol().map(|symbol| self.program.get_operator(symbol).theory_kind) {
                _ if next.is_ground() => {}
                None => _ = bound.insert(next),
                Some(TheoryKind::Free) => pending.extend(next.arguments().iter().rev()),
                Some(_) => aliens.push(next),
            }
        }
        let mut sequence = Sequence::default();
        for first in 0..aliens.len() {
            let remaining = &mut aliens[first..];
            if let Some(index) = remaining.iter().position(|alien| is_determined(alien, bound)) {
                remaining.swap(0, index);
            }
            if let [last] = remaining {
                sequence.append(self.plan_term(last, bound));
                break;
            }
            let mut best: Option<(u8, usize, Variables, Sequence)> = None;
            for (index, alien) in remaining.iter().enumerate() {
                let mut extended = bound.clone();
                let planned = self.plan_term(alien, &mut extended);
                let others = remaining.iter().enumerate().filter(|(other, _)| *other != index);
                let own: FxHashSet<&Term> = alien.iter_variables().filter(|it| !bound.contains(*it)).collect();
                let shared = others.flat_map(|(_, other)| other.iter_variables()).filter(|it| own.contains(it));
                let (determined, undetermined): (Vec<_>, Vec<_>) = shared.partition(|it| extended.contains(*it));
                let cost = if undetermined.is_empty() { 0 } else { 1 + u8::from(determined.is_empty()) };
                if best.as_ref().is_none_or(|best| cost < best.0) {
                    best = Some((cost, index, extended, planned));
                }
                if cost == 0 {
                    break;
                }
            }
            let (_, index, extended, planned) = best.expect("`remaining` is not empty");
            remaining.swap(0, index);
            *bound = extended;
            sequence.append(planned);
        }
        sequence
    }

    fn plan_pair<'t>(&self, symbol: SymbolId, term: &'t Term, bound: &mut Variables<'t>) -> Sequence {
        let [left, right] = get_pair_arguments(self.program, term);
        let has_one_branch = self.program.find_collapse_targets(term).is_empty()
            && (!self.program.signature().symbol(symbol).axioms.commutative
                || left == right
                || is_determined(left, bound)
                || is_determined(right, bound)
                || self.are_disjoint(left, right));
        let is_ambiguous = !has_one_branch && !self.allows_greedy(term, 1, bound);
        let (mut sequence, mut local) = (Sequence { is_ambiguous, ..Sequence::default() }, bound.clone());
        for argument in [left, right] {
            sequence.append(self.plan_term(argument, if has_one_branch { &mut *bound } else { &mut local }));
        }
        sequence.with_first_step(term, MatchStep::default())
    }

    fn plan_list<'t>(&self, symbol: SymbolId, term: &'t Term, bound: &mut Variables<'t>) -> Sequence {
        let (left_identity, right_identity) = self.program.get_operator(symbol).identity_sides;
        let (mut sequence, mut flexible) = (Sequence::default(), term.arguments());
        let is_rigid = |item: &Term, bound: &Variables| !self.is_collector(item, symbol) || bound.contains(item);
        loop {
            let (item, rest) = match flexible {
                [item, rest @ ..] if is_rigid(item, bound) => (item, rest),
                [rest @ .., item] if is_rigid(item, bound) => (item, rest),
                [item] if left_identity == right_identity => (item, &[][..]),
                _ => break,
            };
            sequence.append(self.plan_term(item, bound));
            flexible = rest;
        }
        let has_extension = flexible.iter().any(is_extension);
        let items = flexible.iter().filter(|item| !is_extension(item)).collect_vec();
        let may_collapse = items.iter().filter(|item| !self.program.may_be_identity(item, symbol)).count() < 2;
        let mut is_greedy = self.may_be_greedy && left_identity == right_identity && !(has_extension && may_collapse);
        for item in items {
            let planned = self.plan_term(item, &mut bound.clone());
            let is_closed = || bound.contains(item) || is_closed_under(self.program.signature(), symbol, item.sort());
            is_greedy &= !planned.is_ambiguous
                && self.allows_greedy(item, 1, bound)
                && (!self.is_collector(item, symbol) || item.is_variable() && is_closed());
            sequence.append(planned);
        }
        sequence.is_ambiguous |= !flexible.is_empty() && !is_greedy;
        sequence.with_first_step(term, MatchStep { is_greedy, ..MatchStep::default() })
    }

    fn plan_multiset<'t>(&self, symbol: SymbolId, term: &'t Term, bound: &mut Variables<'t>) -> Sequence {
        let has_extension = term.arguments().iter().any(is_extension);
        let counts = term.arguments().iter().counts_with_hasher(FxBuildHasher);
        let distinct =
            term.arguments().iter().filter(|argument| !is_extension(argument)).unique_with_hasher(FxBuildHasher);
        let (determined, open): (Vec<&Term>, Vec<&Term>) = distinct.partition(|it| is_determined(it, bound));
        let (mut variables, aliens): (Vec<&Term>, Vec<&Term>) =
            open.iter().partition(|it| it.is_variable() || self.is_collector(it, symbol));
        let first_variable = self.find_first_variable(symbol, term, bound);
        let signature = self.program.signature();
        variables
            .sort_by_key(|it| Reverse((counts[it], if it.is_variable() { signature.sort(it.sort()).rank } else { 0 })));
        let is_exact = !has_extension && variables.is_empty();
        let mut is_greedy = self.may_be_greedy
            && variables.iter().all(|it| it.is_variable())
            && open.iter().all(|it| self.allows_greedy(it, counts[it], bound));
        let mut sequence = Sequence::default();
        let mut arguments = determined.into_iter().cloned().collect_vec();
        let mut aliens = aliens;
        // Without variables, an argument that no other competes with has one element to match.
        while let Some(index) = (0..aliens.len()).filter(|_| is_exact).find(|index| {
            aliens.iter().enumerate().all(|(other, it)| other == *index || self.are_disjoint(aliens[*index], it))
        }) {
            aliens.swap(0, index);
            let forced = aliens.remove(0);
            sequence.append(self.plan_term(forced, bound));
            arguments.push(forced.clone());
        }
        let plan_alien =
            |term| Alien { term, copies: counts[term], sequence: self.plan_term(term, &mut bound.clone()) };
        let mut aliens = aliens.into_iter().map(plan_alien).collect_vec();
        is_greedy &= !is_exact && aliens.iter().all(|alien| !alien.sequence.is_ambiguous);
        if is_greedy {
            aliens = self.order_by_generality(aliens);
        } else {
            order_by_shared_variables(&mut aliens, bound);
        }
        match variables[..] {
            [] if is_exact && aliens.is_empty() => {}
            [variable] if !has_extension && aliens.is_empty() && variable.is_variable() => {
                bound.insert(variable);
            }
            _ => sequence.is_ambiguous |= !is_greedy,
        }
        for alien in aliens {
            arguments.push(alien.term.clone());
            sequence.append(alien.sequence);
        }
        for variable in variables {
            arguments.push(variable.clone());
            if !variable.is_variable() {
                sequence.append(self.plan_term(variable, &mut bound.clone()));
            }
        }
        sequence.with_first_step(term, MatchStep { rank: 0, is_greedy, first_variable, arguments })
    }

    /// In a pattern of just two variables, one that cannot be empty takes the first element and the other takes the rest.
    fn find_first_variable(&self, symbol: SymbolId, term: &Term, bound: &Variables) -> Option<Term> {
        let (a, b) = term.arguments().iter().filter(|argument| !is_extension(argument)).collect_tuple()?;
        let is_eligible = a != b
            && [a, b].iter().all(|it| it.is_variable() && !bound.contains(*it))
            && self.program.get_operator(symbol).memberships.is_empty();
        let is_split = |(first, rest): &(&Term, &Term)| {
            !self.program.may_be_identity(first, symbol) && self.program.get_max_len(symbol, rest) == usize::MAX
        };
        [(b, a), (a, b)].into_iter().filter(|_| is_eligible).find(is_split).map(|(first, _)| first.clone())
    }

    /// Among arguments that compete for elements, the longest chain of increasing generality goes first.
    fn order_by_generality<'t>(&self, aliens: Vec<Alien<'t>>) -> Vec<Alien<'t>> {
        let (mut is_seen, mut order) = (vec![false; aliens.len()], Vec::new());
        for first in 0..aliens.len() {
            let (mut component, mut pending) = (Vec::new(), vec![first]);
            while let Some(index) = pending.pop() {
                if !std::mem::replace(&mut is_seen[index], true) {
                    component.push(index);
                    let competes = |other: &usize| !self.are_disjoint(aliens[index].term, aliens[*other].term);
                    pending.extend((0..aliens.len()).rev().filter(competes));
                }
            }
            let precedes =
                |a: usize, b: usize| aliens[b].copies == 1 && self.is_more_general(aliens[b].term, aliens[a].term);
            // Generality is a preorder, so sorting by the number of successors is a topological order.
            let successor_counts: FxHashMap<usize, usize> = component
                .iter()
                .map(|&a| (a, component.iter().filter(|&&b| a == b || precedes(a, b)).count()))
                .collect();
            let sorted = component.iter().copied().sorted_by_key(|index| Reverse(successor_counts[index]));
            let mut chains: Vec<Vec<usize>> = Vec::new();
            for index in sorted.rev() {
                let tails = chains.iter().filter(|chain| precedes(index, chain[0]));
                let tail = tails.max_by_key(|chain| chain.len()).cloned().unwrap_or_default();
                chains.push([vec![index], tail].concat());
            }
            order.extend(chains.into_iter().max_by_key(Vec::len).unwrap_or_default());
        }
        let ranked = aliens.into_iter().enumerate();
        let get_rank = |index: usize| order.iter().position(|other| *other == index).unwrap_or(usize::MAX);
        ranked.sorted_by_key(|(index, _)| get_rank(*index)).map(|(_, alien)| alien).collect()
    }

    /// Returns true if `general` matches every instance of `specific`, as far as free operators show it.
    fn is_more_general(&self, general: &Term, specific: &Term) -> bool {
        if general.is_variable() {
            let is_linear = self.plan.occurs_once(general);
            return general == specific
                || is_linear && self.program.signature().is_subsort(specific.sort(), general.sort());
        }
        self.pair_free_arguments(general, specific)
            .is_some_and(|mut pairs| pairs.all(|(a, b)| ensure_stack(|| self.is_more_general(a, b))))
    }

    /// Returns true if no term matches both `a` and `b`, as far as their operators show it.
    fn are_disjoint(&self, a: &Term, b: &Term) -> bool {
        match self.pair_free_arguments(a, b) {
            Some(mut pairs) => pairs.any(|(a, b)| ensure_stack(|| self.are_disjoint(a, b))),
            None => !self.program.may_have_same_top(a, b),
        }
    }

    fn pair_free_arguments<'t>(&self, a: &'t Term, b: &'t Term) -> Option<impl Iterator<Item = (&'t Term, &'t Term)>> {
        let is_free = self.program.get_operator(self.program.get_top_symbol(a)).theory_kind == TheoryKind::Free;
        (is_free && !a.is_variable() && a.head() == b.head()).then(|| a.arguments().iter().zip(b.arguments()))
    }

    fn is_collector(&self, argument: &Term, symbol: SymbolId) -> bool {
        self.program.is_collector(argument, symbol)
    }
}

/// The argument that binds the most variables that others share goes next.
fn order_by_shared_variables(aliens: &mut [Alien], bound: &Variables) {
    if aliens.len() < 2 {
        return;
    }
    let mut variables = aliens.iter().map(|alien| alien.term.collect_variables()).collect_vec();
    let repeated = variables.iter().flatten().filter(|it| !bound.contains(it)).duplicates_with_hasher(FxBuildHasher);
    let mut shared: FxHashSet<Term> = repeated.cloned().collect();
    for first in 0..aliens.len() {
        let count_shared = |variables: &Vec<Term>| variables.iter().filter(|it| shared.contains(it)).count();
        let best = first + variables[first..].iter().position_min_by_key(|it| Reverse(count_shared(it))).unwrap_or(0);
        aliens.swap(first, best);
        variables.swap(first, best);
        variables[first].iter().for_each(|variable| _ = shared.remove(variable));
    }
}

/// The arguments of a binary pattern in the order in which they are matched: under `comm`, a variable goes last.
pub(crate) fn get_pair_arguments<'t>(program: &Program, pattern: &'t Term) -> [&'t Term; 2] {
    let [left, right] = [0, 1].map(|index| &pattern.arguments()[index]);
    let is_commutative = program.signature().symbol(program.get_top_symbol(pattern)).axioms.commutative;
    if is_commutative && left.is_variable() && !right.is_variable() { [right, left] } else { [left, right] }
}
