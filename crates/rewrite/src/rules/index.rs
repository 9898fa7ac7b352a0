//! Path indexing: selects the rules that may apply to a term, where an operator has many.
//!
//! Each rule is indexed by one path that its pattern requires, such as a message of some operator or a constant in some
//! argument. The paths of all rules form a trie, which is traversed in one pass over the term.

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use tickwright_term::hook::Hook;
use tickwright_term::literal::Literal;
use tickwright_term::signature::{Role, SymbolId};
use tickwright_term::syntax::{Head, Term};

use crate::collection::{MAX_LEAF_LEN, get_element, partition_point};
use crate::heap::{Tag, TermRef};
use crate::program::TheoryKind;
use crate::runtime::Runtime;

/// Fewer rules are faster to try than to look up.
pub(crate) const MIN_INDEXED_RULES: usize = 6;
const MAX_PATH_LEN: usize = 10;
/// A path that is expensive to follow is chosen only if it leaves this many times fewer rules than a cheap one.
const MIN_EXPENSIVE_PATH_GAIN: usize = 4;
/// Up to this many cases, a linear search is faster than a hash table.
const MAX_LINEAR_CASES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ElementSelector {
    First,
    Last,
    Any,
}

/// From a term to some of its subterms: an argument, elements of a collection, or both in turn.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PathStep {
    field: Option<usize>,
    elements: Option<(Tag, ElementSelector)>,
    /// Subterms are discriminated by `hash_literal`, and not by their tags.
    by_value: bool,
}

/// Equal small integers, quoted identifiers and strings have equal hashes. It takes constant time.
#[inline(always)]
fn hash_literal(term: TermRef) -> u64 {
    let Some(bytes) = term.as_string().map(|string| string.bytes) else { return term.bits() };
    let hash = match bytes.first_chunk().zip(bytes.last_chunk()) {
        Some((first, last)) => u64::from_le_bytes(*first).rotate_left(29) ^ u64::from_le_bytes(*last),
        None => bytes.iter().fold(0, |hash, byte| hash << 8 | u64::from(*byte)),
    };
    hash.wrapping_add(bytes.len() as u64)
}

/// An index into `PathCollector::paths`.
type PathId = usize;

/// The children of a trie node along one step, by tag or by the hash of a literal.
type Cases = IndexMap<u64, RuleIndex, FxBuildHasher>;

#[inline(always)]
fn find_case(cases: &Cases, case: u64) -> Option<&RuleIndex> {
    if cases.len() > MAX_LINEAR_CASES {
        return cases.get(&case);
    }
    cases.iter().find(|(other, _)| **other == case).map(|(_, child)| child)
}

/// The nonzero words of a bit set of rule indices, each with its index, in ascending order.
#[derive(Default)]
struct RuleSet(SmallVec<(usize, u64), 1>);

impl RuleSet {
    /// `rule_index` must exceed those inserted before.
    fn push(&mut self, rule_index: usize) {
        let (index, bit) = (rule_index / 64, 1 << (rule_index % 64));
        match self.0.last_mut() {
            Some((last_index, word)) if *last_index == index => *word |= bit,
            _ => self.0.push((index, bit)),
        }
    }
}

/// A trie node. Rules are identified by their indices in the operator's list.
#[derive(Default)]
pub(crate) struct RuleIndex {
    rules: RuleSet,
    /// The rules of this node and its descendants.
    subtree_rules: RuleSet,
    edges: Vec<(PathStep, Cases)>,
}

/// A bit set of rule indices.
pub(crate) struct Candidates<'a>(&'a mut [u64]);

impl Candidates<'_> {
    #[inline]
    fn insert_all(&mut self, rules: &RuleSet) {
        rules.0.iter().for_each(|(index, word)| self.0[*index] |= word);
    }

    #[inline]
    pub(crate) fn contains(&self, index: usize) -> bool {
        self.0[index / 64] >> (index % 64) & 1 == 1
    }

    /// Removes and returns the first index at or after `from`, wrapping around.
    #[inline]
    pub(crate) fn take_next(&mut self, from: usize) -> Option<usize> {
        let words = &mut *self.0;
        let (start, near) = (from / 64, words[from / 64] >> (from % 64) << (from % 64));
        let further = || (start + 1..words.len()).chain(0..=start).find(|index| words[*index] != 0);
        let (index, word) = if near != 0 { (start, near) } else { further().map(|index| (index, words[index]))? };
        words[index] ^= 1 << word.trailing_zeros();
        Some(index * 64 + word.trailing_zeros() as usize)
    }
}

#[derive(Clone, Copy)]
struct PathData {
    len: usize,
    /// The number of expensive or unselective steps: scans, and steps into objects.
    cost: usize,
    /// It ends at a message, which few states have however many objects there are.
    is_message: bool,
    /// The number of rules that require it, and the latest of them.
    rule_count: usize,
    last_rule: usize,
}

/// Collects the paths that the patterns require.
struct PathCollector<'a> {
    runtime: &'a Runtime,
    /// Each path by its prefix, its last step and the case of that step.
    paths: IndexMap<(Option<PathId>, PathStep, u64), PathData, FxBuildHasher>,
    current: Option<PathId>,
    /// The paths of each rule so far.
    found: Vec<Vec<PathId>>,
}

impl PathCollector<'_> {
    /// `pattern` matches the argument `field` of the term at the end of the path, or that term itself.
    fn visit_arguments(&mut self, pattern: &Term, field: Option<usize>, cost: usize) {
        let program = &self.runtime.program;
        let Some(symbol) = pattern.symbol() else { return };
        let (operator, last) = (program.get_operator(symbol), pattern.arguments().len().saturating_sub(1));
        for (position, argument) in pattern.arguments().iter().enumerate() {
            let selector = match operator.theory_kind {
                TheoryKind::Assoc if field.is_some() && position == 0 => ElementSelector::First,
                TheoryKind::Assoc if field.is_some() && position == last => ElementSelector::Last,
                _ => ElementSelector::Any,
            };
            if matches!(operator.theory_kind, TheoryKind::Assoc | TheoryKind::AssocComm) {
                if !program.may_match(argument, symbol) && !program.may_be_identity(argument, symbol) {
                    self.visit_subpattern(
                        argument,
                        field,
                        Some((operator.tag, selector)),
                        cost + usize::from(selector == ElementSelector::Any),
                    );
                }
            } else if field.is_none() && operator.theory_kind == TheoryKind::Free && operator.hook != Some(Hook::Negate)
            {
                self.visit_subpattern(argument, Some(position), None, cost);
                self.visit_arguments(argument, Some(position), cost);
            }
        }
    }

    fn visit_subpattern(
        &mut self,
        pattern: &Term,
        field: Option<usize>,
        elements: Option<(Tag, ElementSelector)>,
        cost: usize,
    ) {
        let program = &self.runtime.program;
        if pattern.is_variable()
            || !program.find_collapse_targets(pattern).is_empty()
            || self.current.is_some_and(|path| self.paths[path].len == MAX_PATH_LEN)
        {
            return;
        }
        let top = program.get_top_symbol(pattern);
        let role = program.signature().symbol(top).role;
        let (cost, is_scan) =
            (cost + usize::from(role == Role::Object), matches!(elements, Some((_, ElementSelector::Any))));
        if let Head::Literal(literal @ (Literal::Integer(_) | Literal::Qid(_) | Literal::String(_))) = pattern.head()
            && let value = self.runtime.make_literal(literal.clone())
            && (self.runtime.is_unique(value) || value.as_string().is_some())
        {
            // A large multiset is searched by tags only, so a scan by value is expensive.
            let step = PathStep { field, elements, by_value: true };
            self.record_path(step, hash_literal(value), cost + usize::from(is_scan), role);
            if !is_scan {
                return;
            }
        }
        let step = PathStep { field, elements, by_value: false };
        let path = self.record_path(step, program.get_operator(top).tag.0.into(), cost, role);
        if program.get_operator(top).theory_kind == TheoryKind::Free {
            let prefix = self.current.replace(path);
            tickwright_core::stack::ensure_stack(|| self.visit_arguments(pattern, None, cost));
            self.current = prefix;
        }
    }

    /// Records that the latest rule requires the current path, extended by `step` and `case`.
    fn record_path(&mut self, step: PathStep, case: u64, cost: usize, role: Role) -> PathId {
        let (len, rule) = (self.current.map_or(1, |prefix| self.paths[prefix].len + 1), self.found.len() - 1);
        let entry = self.paths.entry((self.current, step, case));
        let (path, is_message) = (entry.index(), role == Role::Message);
        let data = entry.or_insert(PathData { len, cost, is_message, rule_count: 0, last_rule: usize::MAX });
        if std::mem::replace(&mut data.last_rule, rule) != rule {
            data.rule_count += 1;
            self.found[rule].push(path);
        }
        path
    }

    /// Returns the steps of the best of a rule's `paths`, or none if all rules require each of them.
    fn choose_path(&self, paths: &[PathId]) -> Vec<(PathStep, u64)> {
        let is_cheap = |data: &PathData| data.cost <= 1;
        let has_message = paths.iter().any(|path| self.paths[*path].is_message && is_cheap(&self.paths[*path]));
        let discriminating = paths.iter().copied().filter(|path| self.paths[*path].rule_count < self.found.len());
        let best = discriminating.min_by_key(|path| {
            let data = &self.paths[*path];
            let score = if is_cheap(data) { data.rule_count } else { MIN_EXPENSIVE_PATH_GAIN * (data.rule_count + 1) };
            (has_message && !is_cheap(data), score, data.cost, data.len)
        });
        let get_key = |path: PathId| self.paths.get_index(path).map(|(key, _)| *key);
        let keys = std::iter::successors(best.and_then(get_key), |(prefix, ..)| prefix.and_then(get_key));
        let mut steps = keys.map(|(_, step, case)| (step, case)).collect_vec();
        steps.reverse();
        steps
    }
}

impl RuleIndex {
    pub(crate) fn new(runtime: &Runtime, symbol: SymbolId) -> RuleIndex {
        let program = &runtime.program;
        let mut collector = PathCollector { runtime, paths: IndexMap::default(), current: None, found: Vec::new() };
        for rule in &program.get_operator(symbol).rules {
            collector.found.push(Vec::new());
            collector.visit_arguments(program.get_rule_pattern(*rule), None, 0);
        }
        let mut index = RuleIndex::default();
        for (rule_index, paths) in collector.found.iter().enumerate() {
            index.insert_rule(&collector.choose_path(paths), rule_index);
        }
        index
    }

    fn insert_rule(&mut self, path: &[(PathStep, u64)], rule_index: usize) {
        self.subtree_rules.push(rule_index);
        let Some(((path_step, case), rest)) = path.split_first() else { return self.rules.push(rule_index) };
        let edge = self.edges.iter().position(|(existing, _)| existing == path_step).unwrap_or_else(|| {
            self.edges.push((*path_step, Cases::default()));
            self.edges.len() - 1
        });
        self.edges[edge].1.entry(*case).or_default().insert_rule(rest, rule_index);
    }

    #[inline(always)]
    pub(crate) fn with_candidates<R>(&self, runtime: &Runtime, term: TermRef, then: impl FnOnce(Candidates) -> R) -> R {
        let (mut inline_bits, mut heap_bits) = ([0; 4], Vec::new());
        let mut candidates = Candidates(match self.subtree_rules.0.len() {
            words @ ..=4 => &mut inline_bits[..words],
            words => {
                heap_bits.resize(words, 0);
                &mut heap_bits
            }
        });
        self.collect_candidates(runtime, term, &mut candidates);
        then(candidates)
    }

    #[inline(always)]
    fn collect_candidates(&self, runtime: &Runtime, term: TermRef, found: &mut Candidates) {
        found.insert_all(&self.rules);
        if !self.edges.is_empty() {
            self.collect_from_edges(runtime, term, found);
        }
    }

    fn collect_from_edges(&self, runtime: &Runtime, term: TermRef, found: &mut Candidates) {
        for (path_step, cases) in &self.edges {
            let case_of = |term: TermRef| {
                find_case(cases, if path_step.by_value { hash_literal(term) } else { runtime.get_tag(term).0.into() })
            };
            let mut enter = |term: TermRef| {
                case_of(term).into_iter().for_each(|case| case.collect_candidates(runtime, term, found))
            };
            let subject = path_step.field.map_or(term, |field| term.fields()[field]);
            let Some((tag, selector)) = path_step.elements.filter(|(tag, _)| subject.has_tag(*tag)) else {
                enter(subject);
                continue;
            };
            match (selector, subject.as_leaf().filter(|elements| elements.len() <= MAX_LEAF_LEN)) {
                (ElementSelector::First, _) => enter(subject.first()),
                (ElementSelector::Last, _) => enter(get_element(subject, subject.len() - 1)),
                (ElementSelector::Any, Some(elements)) => elements.iter().copied().for_each(enter),
                _ if let Some(entries) = subject.as_counted() => entries.iter().for_each(|entry| enter(entry.element)),
                _ if !path_step.by_value
                    && runtime.program.get_operator(tag.symbol()).theory_kind == TheoryKind::AssocComm =>
                {
                    collect_from_tag_ranges(runtime, subject, cases, found)
                }
                _ => cases.values().for_each(|case| found.insert_all(&case.subtree_rules)),
            }
        }
    }
}

/// A large multiset is sorted by tag, so each range of elements whose tag indexes no rule is skipped at once.
fn collect_from_tag_ranges(runtime: &Runtime, multiset: TermRef, cases: &Cases, found: &mut Candidates) {
    let mut start = 0;
    while start < multiset.len() {
        let tag = runtime.get_tag(get_element(multiset, start));
        let is_last = runtime.get_tag(get_element(multiset, multiset.len() - 1)) == tag;
        let end =
            if is_last { multiset.len() } else { partition_point(multiset, |element| runtime.get_tag(element) <= tag) };
        match find_case(cases, tag.0.into()) {
            Some(case) if case.edges.is_empty() || end - start > MAX_LEAF_LEN => found.insert_all(&case.subtree_rules),
            Some(case) => {
                (start..end).for_each(|index| case.collect_candidates(runtime, get_element(multiset, index), found))
            }
            None => {}
        }
        start = end;
    }
}
