//! Computes the maximum depth that rule patterns inspect: a deeper change cannot affect whether a rule applies.

use tickwright_core::stack::ensure_stack;
use tickwright_term::hook::Hook;
use tickwright_term::syntax::Term;

use super::effects::iter_condition_terms;
use super::{Operator, Program, TheoryKind, get_condition_pattern};
use crate::heap::Flags;

pub(crate) struct PatternDepth {
    pub operators: Vec<OperatorShape>,
    /// The depth of the deepest operator or literal in the rules' patterns of bounded operators, among the positions where
    /// a rule may apply.
    pub depth: usize,
}

/// What the incremental search reads about an operator, in one cache line.
#[derive(Clone, Copy)]
pub(crate) struct OperatorShape {
    /// It is a free constructor of at most 64 arguments, whose rules inspect no deeper than `PatternDepth::depth`.
    pub is_bounded: bool,
    pub has_simple_rules: bool,
    /// As in `RedexPositions`.
    pub required_flags: Flags,
    /// A bit for each argument that may hold a redex.
    pub searchable_arguments: u64,
    /// A bit for each argument of which some pattern observes more than the sort.
    pub inspected_arguments: u64,
    /// The greatest depth at which a pattern has this operator, up to `PatternDepth::depth`.
    pub max_depth: u32,
}

/// Measures one rule, given each operator's searchable arguments.
struct DepthAnalyzer<'a> {
    program: &'a Program,
    searchable_arguments: &'a [Vec<usize>],
    pattern: &'a Term,
    guards: Vec<&'a Term>,
}

impl DepthAnalyzer<'_> {
    /// Returns the depth of the subpattern `part`, or `None` if the rule depends on an entire subterm.
    fn measure_depth(&self, part: &Term) -> Option<usize> {
        if part.is_variable() {
            let terms = self.guards.iter().copied().chain([self.pattern]).flat_map(Term::subterms);
            return (terms.filter(|term| *term == part).count() == 1).then_some(0);
        }
        let (symbol, mut below) = (self.program.get_top_symbol(part), 0);
        let operator = self.program.get_operator(symbol);
        if operator.theory_kind != TheoryKind::Free
            || operator.hook == Some(Hook::Negate)
            || part.arguments().is_empty()
        {
            // Nothing is rewritten inside such a term while `PatternDepth` is in use.
            return self.program.find_collapse_targets(part).is_empty().then_some(1);
        }
        for &argument in &self.searchable_arguments[symbol.0 as usize] {
            below = below.max(ensure_stack(|| self.measure_depth(&part.arguments()[argument]))?);
        }
        Some(1 + below)
    }
}

impl Program {
    /// `None` if a rule that has failed may succeed later on the same term.
    pub(crate) fn compute_pattern_depth(&self, with_stuck_terms: bool) -> Option<PatternDepth> {
        let redex_positions = &self.redex_positions[usize::from(with_stuck_terms)];
        let find = || {
            let depths =
                self.operators.iter().map(|operator| self.find_max_pattern_depth(operator, &redex_positions.arguments));
            let depths: Vec<Option<usize>> = depths.collect();
            let depth = depths.iter().flatten().copied().max().unwrap_or(0);
            let occurrences = self.find_pattern_occurrences(&depths);
            let make_shape = |(index, operator): (usize, &Operator)| OperatorShape {
                is_bounded: depths[index].is_some(),
                has_simple_rules: operator.has_simple_rules,
                required_flags: redex_positions.required_flags[index],
                searchable_arguments: redex_positions.arguments[index].iter().fold(0, |mask, it| mask | 1 << (it % 64)),
                inspected_arguments: occurrences[index].0,
                max_depth: occurrences[index].1.min(depth) as u32,
            };
            PatternDepth { operators: self.operators.iter().enumerate().map(make_shape).collect(), depth }
        };
        self.rules.iter().all(|rule| rule.is_deterministic).then(find)
    }

    /// Returns the inspected arguments and the greatest depth of each operator, in the rules of the operators that have
    /// one of `depths`.
    fn find_pattern_occurrences(&self, depths: &[Option<usize>]) -> Vec<(u64, usize)> {
        let mut occurrences = vec![(0, 0); self.operators.len()];
        let bounded = self.operators.iter().zip(depths).filter(|(_, depth)| depth.is_some());
        for rule in bounded.flat_map(|(operator, _)| &operator.rules) {
            let mut pending = vec![(self.get_rule_pattern(*rule), 0)];
            while let Some((part, depth)) = pending.pop() {
                let (inspected, max_depth) = &mut occurrences[self.get_top_symbol(part).0 as usize];
                *max_depth = depth.max(*max_depth);
                for (position, argument) in part.arguments().iter().enumerate().filter(|(_, it)| !it.is_variable()) {
                    *inspected |= 1 << (position % 64);
                    pending.push((argument, depth + 1));
                }
            }
        }
        occurrences
    }

    fn find_max_pattern_depth(&self, operator: &Operator, searchable_arguments: &[Vec<usize>]) -> Option<usize> {
        let symbol = operator.tag.symbol();
        if !operator.is_pure_constructor
            || operator.tag.arity() > u64::BITS as usize
            || operator.theory_kind != TheoryKind::Free
            || searchable_arguments[symbol.0 as usize].is_empty()
        {
            return None;
        }
        let depth = |index: usize| {
            let rule = &self.theory.rules[index];
            let pattern = Some(self.get_rule_pattern(index)).filter(|pattern| pattern.symbol() == Some(symbol))?;
            let conditions = rule.left.conditions.iter();
            let guards = conditions
                .flat_map(|condition| iter_condition_terms(condition).chain(get_condition_pattern(condition)));
            let guards = guards.chain(&rule.duration).collect();
            Some(DepthAnalyzer { program: self, searchable_arguments, pattern, guards }.measure_depth(pattern)? - 1)
        };
        operator.rules.iter().try_fold(0, |max_depth, rule| Some(max_depth.max(depth(*rule)?)))
    }
}
