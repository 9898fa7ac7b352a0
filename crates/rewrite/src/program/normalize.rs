//! Normalizes the terms of statements modulo axioms for the code generator, and analyzes what a pattern can match or
//! collapse to.
//!
//! In the normal form numerals are literals, associative operators are flattened, identities are removed, the arguments
//! of a multiset are in Maude's order, and `f^n(t)` is `f` applied to `t` and the literal `n`.

use std::cmp::Ordering;

use dashu_int::IBig;
use smallvec::SmallVec;
use tickwright_core::stack::ensure_stack;
use tickwright_term::hook::Hook;
use tickwright_term::literal::Literal;
use tickwright_term::signature::{SortId, SymbolId};
use tickwright_term::syntax::{Head, Term};
use tickwright_term::theory::{Condition, Query};

use super::{Program, TheoryKind};

pub(crate) fn as_integer(term: &Term) -> Option<&IBig> {
    match term.head() {
        Head::Literal(Literal::Integer(value)) => Some(value),
        _ => None,
    }
}

/// The arguments of `term`, looking through nested uses of its own operator.
pub(crate) fn flatten_arguments(term: &Term) -> Vec<&Term> {
    let (mut leaves, mut pending) = (Vec::new(), vec![term]);
    while let Some(next) = pending.pop() {
        if next.head() == term.head() {
            pending.extend(next.arguments().iter().rev());
        } else {
            leaves.push(next);
        }
    }
    leaves
}

impl Program {
    pub(crate) fn normalize_pattern(&self, term: &Term) -> Term {
        self.find_other_normal_form(term).unwrap_or_else(|| term.clone())
    }

    /// Returns `None` if `term` is in normal form, as most subterms are.
    #[inline]
    fn find_other_normal_form(&self, term: &Term) -> Option<Term> {
        let symbol = term.symbol()?;
        let operator = self.get_operator(symbol);
        if operator.theory_kind != TheoryKind::Free || matches!(operator.hook, Some(Hook::Zero | Hook::Negate)) {
            return ensure_stack(|| self.normalize_modulo_axioms(symbol, term));
        }
        if term.arguments().is_empty() { None } else { ensure_stack(|| self.normalize_arguments(term)) }
    }

    fn normalize_arguments(&self, term: &Term) -> Option<Term> {
        let mut remaining = term.arguments().iter();
        let changed = remaining.find_map(|argument| self.find_other_normal_form(argument))?;
        let unchanged = term.arguments()[..term.arguments().len() - remaining.len() - 1].iter().cloned();
        let arguments = unchanged.chain([changed]).chain(remaining.map(|argument| self.normalize_pattern(argument)));
        Some(Term::new(term.head().clone(), arguments.collect(), term.sort()))
    }

    fn normalize_modulo_axioms(&self, symbol: SymbolId, term: &Term) -> Option<Term> {
        let operator = self.get_operator(symbol);
        let is_nested = matches!(operator.theory_kind, TheoryKind::Assoc | TheoryKind::AssocComm)
            && term.arguments().iter().any(|argument| argument.symbol() == Some(symbol));
        let mut arguments: Vec<Term> = match is_nested {
            true => flatten_arguments(term).into_iter().map(|argument| self.normalize_pattern(argument)).collect(),
            false => term.arguments().iter().map(|argument| self.normalize_pattern(argument)).collect(),
        };
        let integer = |value: IBig| Term::new_literal(self.signature(), Literal::Integer(value));
        let numeral = arguments.first().and_then(as_integer).cloned();
        match (operator.theory_kind, operator.hook) {
            (_, Some(Hook::Zero)) if let Some(zero) = integer(IBig::ZERO) => return Some(zero),
            (_, Some(Hook::Negate))
                if let Some(negative) = numeral.clone().filter(|n| *n > IBig::ZERO).and_then(|n| integer(-n)) =>
            {
                return Some(negative);
            }
            (TheoryKind::Iterated, hook) => {
                let mut count =
                    if let Head::Iterate(_, count) = term.head() { count.clone().into() } else { IBig::ONE };
                if hook == Some(Hook::Successor)
                    && let Some(sum) = numeral.filter(|n| *n >= IBig::ZERO).and_then(|n| integer(n + &count))
                {
                    return Some(sum);
                }
                if arguments[0].symbol() == Some(symbol) {
                    count += as_integer(&arguments[0].arguments()[1]).cloned().unwrap_or_default();
                    arguments = vec![arguments[0].arguments()[0].clone()];
                }
                arguments.push(Term::new(Head::Literal(Literal::Integer(count)), Vec::new(), term.sort()));
            }
            (TheoryKind::Free, _) => {}
            _ => {
                self.apply_axioms(symbol, &mut arguments);
                if arguments.len() == 1 {
                    return arguments.pop();
                }
            }
        }
        let is_unchanged = matches!(term.head(), Head::Symbol(_)) && arguments == term.arguments();
        (!is_unchanged).then(|| Term::new(Head::Symbol(symbol), arguments, term.sort()))
    }

    /// The normal form of the pattern of the theory's `rule`.
    pub(crate) fn get_rule_pattern(&self, rule: usize) -> &Term {
        self.rule_patterns[rule].get_or_init(|| self.normalize_pattern(&self.theory.rules[rule].left.pattern))
    }

    /// As `normalize_top`, for the pattern of the theory's `rule`.
    pub(super) fn get_rule_top(&self, rule: usize) -> &Term {
        let pattern = &self.theory.rules[rule].left.pattern;
        if self.has_normal_top(pattern) { pattern } else { self.get_rule_pattern(rule) }
    }

    /// As `normalize_pattern`, for a caller that inspects the arguments of `term` only if its operator has axioms or a
    /// hook.
    pub(super) fn normalize_top(&self, term: &Term) -> Term {
        if self.has_normal_top(term) { term.clone() } else { self.normalize_pattern(term) }
    }

    fn has_normal_top(&self, term: &Term) -> bool {
        let operator = self.get_operator(self.get_top_symbol(term));
        operator.theory_kind == TheoryKind::Free && operator.hook.is_none()
    }

    fn apply_axioms(&self, symbol: SymbolId, arguments: &mut Vec<Term>) {
        let axioms = &self.signature().symbol(symbol).axioms;
        if axioms.associative && arguments.iter().any(|argument| argument.symbol() == Some(symbol)) {
            let parts = |term: &Term| {
                if term.symbol() == Some(symbol) { term.arguments().to_vec() } else { vec![term.clone()] }
            };
            *arguments = arguments.iter().flat_map(parts).collect();
        }
        if let Some(identity) = &axioms.identity {
            let unit = if identity.term.symbol() == Some(symbol) {
                identity.term.clone()
            } else {
                self.normalize_pattern(&identity.term)
            };
            let (last, mut positions) = (arguments.len() - 1, 0..);
            let (left, right) = self.get_operator(symbol).identity_sides;
            arguments.retain(|argument| {
                let position = positions.next();
                *argument != unit || !(left && position != Some(last) || right && position != Some(0))
            });
            if arguments.is_empty() {
                arguments.push(unit);
            }
        }
        if axioms.commutative {
            arguments.sort_by(|a, b| self.compare_patterns(a, b));
        }
        if axioms.idempotent && !axioms.associative {
            arguments.dedup();
        }
    }

    /// Maude's order on terms, which decides which pattern is tried first.
    fn compare_patterns(&self, a: &Term, b: &Term) -> Ordering {
        let get_operator = |term: &Term| self.get_operator(self.get_top_symbol(term));
        let compare = |a: &Term, b: &Term| ensure_stack(|| self.compare_patterns(a, b));
        let compare_all = |xs: &[Term], ys: &[Term]| {
            let mut orders = xs.iter().zip(ys).map(|(x, y)| compare(x, y));
            xs.len().cmp(&ys.len()).then_with(|| orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal))
        };
        get_operator(a).tag.cmp(&get_operator(b).tag).then_with(|| match (a.head(), b.head()) {
            (Head::Variable(x), Head::Variable(y)) => {
                let order = self.get_variable_order();
                order.get_rank(x, a.sort()).cmp(&order.get_rank(y, b.sort()))
            }
            (Head::Literal(Literal::String(x)), Head::Literal(Literal::String(y))) => x.cmp(y),
            (Head::Literal(Literal::Qid(x)), Head::Literal(Literal::Qid(y))) => x.cmp(y),
            (Head::Literal(Literal::Float(x)), Head::Literal(Literal::Float(y))) => x.cmp(y),
            _ if get_operator(a).theory_kind == TheoryKind::Iterated => {
                let get_count = |term: &'_ Term| as_integer(term.arguments().last().unwrap_or(term)).cloned();
                get_count(a).cmp(&get_count(b)).then_with(|| compare_all(a.arguments(), b.arguments()))
            }
            _ if get_operator(a).theory_kind == TheoryKind::AssocComm => {
                let [xs, ys] = [a, b].map(|term| term.arguments().chunk_by(Term::eq).collect::<Vec<_>>());
                let mut orders = xs.iter().zip(&ys).map(|(x, y)| compare_all(x, y));
                xs.len().cmp(&ys.len()).then_with(|| orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal))
            }
            _ => compare_all(a.arguments(), b.arguments()).then_with(|| as_integer(b).cmp(&as_integer(a))),
        })
    }

    pub(crate) fn normalize_query(&self, query: &Query) -> Query {
        Query { pattern: self.normalize_pattern(&query.pattern), conditions: self.normalize_conditions(query) }
    }

    pub(crate) fn normalize_rule_left(&self, rule: usize) -> Query {
        let conditions = self.normalize_conditions(&self.theory.rules[rule].left);
        Query { pattern: self.get_rule_pattern(rule).clone(), conditions }
    }

    fn normalize_conditions(&self, query: &Query) -> Vec<Condition> {
        let conditions = query.conditions.iter().map(|condition| match condition {
            Condition::Equal(left, right) => {
                Condition::Equal(self.normalize_pattern(left), self.normalize_pattern(right))
            }
            Condition::Sort(term, sort) => Condition::Sort(self.normalize_pattern(term), *sort),
            Condition::Match { pattern, subject } => {
                Condition::Match { pattern: self.normalize_pattern(pattern), subject: self.normalize_pattern(subject) }
            }
            Condition::Rewrite { subject, pattern } => Condition::Rewrite {
                pattern: self.normalize_pattern(pattern),
                subject: self.normalize_pattern(subject),
            },
        });
        conditions.collect()
    }

    /// The symbol at the top of a term, taking literals and variables as symbols too.
    pub(crate) fn get_top_symbol(&self, term: &Term) -> SymbolId {
        match term.head() {
            Head::Symbol(symbol) | Head::Iterate(symbol, _) => *symbol,
            Head::Variable(_) => self.variable_symbol(),
            Head::Literal(literal) => self.get_literal_symbol(literal),
        }
    }

    pub(crate) fn get_literal_symbol(&self, literal: &Literal) -> SymbolId {
        let hook = match literal {
            Literal::Integer(value) => match value.cmp(&IBig::ZERO) {
                Ordering::Less => Hook::Negate,
                Ordering::Equal => Hook::Zero,
                Ordering::Greater => Hook::Successor,
            },
            Literal::Ratio(_) => Hook::Fraction,
            Literal::Float(_) => Hook::Floats,
            Literal::String(_) => Hook::Strings,
            Literal::Qid(_) => Hook::Qids,
        };
        self.signature().find_builtin_symbol(hook).unwrap_or(self.variable_symbol())
    }

    /// Whether a term with `symbol` at its top can have a sort at or below `sort`. A membership on a variable counts only
    /// if the term can have the sort of that variable, so this is a least fixed point.
    pub(crate) fn can_have_sort(&self, symbol: SymbolId, sort: SortId) -> bool {
        let signature = self.signature();
        let Some(symbol) = signature.symbols.get(symbol.0 as usize) else { return true };
        let (mut targets, mut next) = (SmallVec::<SortId, 4>::from([sort]), 0);
        while let Some(&target) = targets.get(next) {
            let is_within = |result: SortId| signature.is_subsort(result, target);
            if target == signature.error_sort(symbol.result)
                || symbol.declarations.iter().any(|it| is_within(it.result))
            {
                return true;
            }
            for membership in self.theory.memberships.iter().filter(|membership| is_within(membership.sort)) {
                let pattern = &membership.left.pattern;
                if !pattern.is_variable() {
                    let top = signature.symbols.get(self.get_top_symbol(pattern).0 as usize);
                    if top.is_none_or(|it| {
                        std::ptr::eq(it, symbol) || it.axioms.identity.is_some() || it.axioms.idempotent
                    }) {
                        return true;
                    }
                } else if !targets.contains(&pattern.sort()) {
                    targets.push(pattern.sort());
                }
            }
            next += 1;
        }
        false
    }

    /// Whether an argument of a pattern of the collection `symbol` can stand for several elements, or for none.
    pub(crate) fn is_collector(&self, argument: &Term, symbol: SymbolId) -> bool {
        self.may_match(argument, symbol) || self.may_be_identity(argument, symbol)
    }

    /// Whether instances of the patterns `a` and `b` can have the same operator at the top.
    pub(crate) fn may_have_same_top(&self, a: &Term, b: &Term) -> bool {
        let is_stable = |term: &Term| !term.is_variable() && self.find_collapse_targets(term).is_empty();
        !is_stable(a) || !is_stable(b) || self.get_top_symbol(a) == self.get_top_symbol(b)
    }

    /// Whether a pattern in normal form might match a term with `symbol` at its top.
    pub(crate) fn may_match(&self, pattern: &Term, symbol: SymbolId) -> bool {
        if pattern.is_variable() {
            return self.can_have_sort(symbol, pattern.sort());
        }
        self.get_top_symbol(pattern) == symbol
            || self.find_collapse_targets(pattern).into_iter().any(|left| self.may_match(left, symbol))
    }

    /// Whether the declarations alone give an operator's identity this sort.
    pub(crate) fn admits_identity(&self, sort: SortId, symbol: SymbolId) -> bool {
        let identity = &self.signature().symbol(symbol).axioms.identity;
        identity.as_ref().is_some_and(|identity| self.signature().is_subsort(identity.term.sort(), sort))
    }

    pub(crate) fn may_be_identity(&self, pattern: &Term, symbol: SymbolId) -> bool {
        let Some(identity) = &self.signature().symbol(symbol).axioms.identity else { return false };
        if pattern.is_variable() && self.theory.memberships.is_empty() {
            return self.admits_identity(pattern.sort(), symbol);
        }
        !pattern.is_ground() && self.may_match(pattern, self.get_top_symbol(&identity.term))
    }

    /// The arguments to which a pattern can collapse, by identity or idempotence.
    pub(crate) fn find_collapse_targets<'t>(&self, pattern: &'t Term) -> Vec<&'t Term> {
        let Some(symbol) = pattern.symbol().filter(|_| !pattern.is_ground()) else { return Vec::new() };
        let axioms = &self.signature().symbol(symbol).axioms;
        if axioms.identity.is_none() && !axioms.idempotent {
            return Vec::new();
        }
        let mut non_identity = pattern.arguments().iter().filter(|argument| !self.may_be_identity(argument, symbol));
        match non_identity.next().filter(|_| !axioms.idempotent) {
            None => pattern.arguments().iter().collect(),
            Some(only) if non_identity.next().is_none() => vec![only],
            Some(_) => Vec::new(),
        }
    }
}
