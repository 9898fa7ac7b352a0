//! A theory prepared for compilation: its statements indexed by operator, and what is known of each operator.

mod collection_sorts;
pub(crate) mod effects;
pub(crate) mod normalize;
pub(crate) mod pattern_depth;
mod redex_positions;
pub(crate) mod sorts;
mod variable_order;

use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use tickwright_term::hook::Hook;
use tickwright_term::signature::{KindId, Role, Signature, SortId, Symbol, SymbolId};
use tickwright_term::syntax::{Head, Term};
use tickwright_term::theory::{Condition, Equation, Theory};

use self::effects::Effects;
pub(super) use self::redex_positions::{RedexPositions, RuleFacts};
use self::sorts::SortTable;
use self::variable_order::VariableOrder;
use super::Host;
use super::heap::Tag;
use super::rules::MessageRules;

/// The equational theory of an operator, which determines how its terms are stored and matched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum TheoryKind {
    #[default]
    Free,
    /// Not associative, but commutative, idempotent or with an identity.
    CommIdIdem,
    Iterated,
    Assoc,
    AssocComm,
}

/// The result of a lazy operator when its first argument is a given constant.
#[derive(Clone, Debug)]
pub(crate) enum Branch {
    Argument(usize),
    Ground(Term),
}

pub(crate) struct Operator {
    pub tag: Tag,
    pub theory_kind: TheoryKind,
    pub hook: Option<Hook>,
    /// Whether the operator has a left identity, and a right identity.
    pub identity_sides: (bool, bool),
    /// In the order in which they are tried, so with `owise` last.
    pub equations: Vec<usize>,
    /// Least sort first.
    pub memberships: Vec<usize>,
    pub rules: Vec<usize>,
    /// It has a few rules, which `rewrite` can try with `CompilationUnit::FirstRule`.
    pub has_simple_rules: bool,
    /// Its equations receive the redex and not its arguments.
    pub takes_subject: bool,
    /// Set unless all arguments are reduced before anything else. It ends in 0.
    pub strategy: Option<Vec<u32>>,
    /// Set where the operator merely chooses, as `if_then_else_fi` and `_and-then_` do.
    pub branches: Vec<(Term, Branch)>,
    pub memo: bool,
    /// The sort of `X` in an equation `f(X, X) = X`, which multisets apply as they are built.
    pub idempotent_sort: Option<SortId>,
    /// Reducing one of its terms only builds it.
    pub is_pure_constructor: bool,
    pub effects: Effects,
    /// It is meant to be reduced away, so a normal form that has it is stuck.
    pub is_function: bool,
    /// One of its arguments may be a user-defined list or multiset.
    pub wraps_collection: bool,
    /// Its terms are of the kind of attribute sets, which are short and hold one element of each operator.
    pub is_record: bool,
    sort_table: OnceLock<Option<SortTable>>,
}

impl Operator {
    fn new(id: usize, arity: usize, theory_kind: TheoryKind) -> Operator {
        Operator {
            tag: Tag::new(SymbolId(id as u32), arity),
            theory_kind,
            hook: None,
            identity_sides: (false, false),
            equations: Vec::new(),
            memberships: Vec::new(),
            rules: Vec::new(),
            has_simple_rules: false,
            takes_subject: theory_kind != TheoryKind::Free,
            strategy: None,
            branches: Vec::new(),
            memo: false,
            idempotent_sort: None,
            is_pure_constructor: true,
            effects: Effects::default(),
            is_function: false,
            wraps_collection: false,
            is_record: false,
            sort_table: OnceLock::new(),
        }
    }

    fn from_symbol(id: usize, symbol: &Symbol) -> Operator {
        let axioms = &symbol.axioms;
        let theory_kind = match (axioms.associative, axioms.commutative) {
            (true, true) => TheoryKind::AssocComm,
            (true, false) => TheoryKind::Assoc,
            _ if axioms.iterated || symbol.hook == Some(Hook::Successor) => TheoryKind::Iterated,
            _ if axioms.commutative || axioms.idempotent || axioms.identity.is_some() => TheoryKind::CommIdIdem,
            _ => TheoryKind::Free,
        };
        let sides = axioms.identity.as_ref().map(|id| (id.left || axioms.commutative, id.right || axioms.commutative));
        Operator {
            hook: symbol.hook,
            identity_sides: sides.unwrap_or_default(),
            strategy: normalize_strategy(symbol, theory_kind),
            memo: symbol.memo,
            effects: symbol.hook.map(Effects::from_hook).unwrap_or_default(),
            ..Operator::new(id, symbol.arguments.len(), theory_kind)
        }
    }

    /// Whether the argument is reduced before any equation is tried. All elements of a collection count as the first.
    pub(crate) fn is_eager(&self, position: usize) -> bool {
        let position =
            if matches!(self.theory_kind, TheoryKind::Free | TheoryKind::CommIdIdem) { position as u32 + 1 } else { 1 };
        self.strategy.as_ref().is_none_or(|steps| steps.iter().take_while(|step| **step != 0).any(|s| *s == position))
    }

    /// Returns true if the argument at `position` is reduced in a normal form.
    #[inline]
    pub(crate) fn is_evaluated(&self, position: usize) -> bool {
        let position =
            if matches!(self.theory_kind, TheoryKind::Free | TheoryKind::CommIdIdem) { position as u32 + 1 } else { 1 };
        self.strategy.as_ref().is_none_or(|steps| steps.contains(&position))
    }

    /// Whether its hook does anything when a term is reduced.
    pub(crate) fn has_builtin_evaluation(&self) -> bool {
        use Hook::*;
        let constructs = |hook| {
            matches!(hook, True | False | Zero | Successor | Floats | Strings | Qids | NotFound | DecimalFloat)
                || matches!(hook, Counter | After | Cancel | Observe | GlobalSystem)
        };
        self.hook.is_some_and(|hook| !constructs(hook))
    }

    /// Returns true if its terms are requests to EVENT-QUEUE.
    #[inline]
    pub(crate) fn is_request(&self) -> bool {
        matches!(self.hook, Some(Hook::After | Hook::Cancel | Hook::Observe))
    }

    /// Whether a statement also applies to a portion of one of its terms.
    pub(crate) fn has_extension(&self) -> bool {
        !matches!(self.theory_kind, TheoryKind::Free | TheoryKind::CommIdIdem)
    }

    pub(crate) fn has_rules(&self) -> bool {
        !self.rules.is_empty() || self.hook == Some(Hook::Counter)
    }
}

fn normalize_strategy(symbol: &Symbol, theory_kind: TheoryKind) -> Option<Vec<u32>> {
    let mut steps = if symbol.hook == Some(Hook::If) { vec![1, 0, 2, 3, 0] } else { symbol.strategy.clone() };
    if theory_kind != TheoryKind::Free && (theory_kind != TheoryKind::CommIdIdem || symbol.axioms.commutative) {
        // If arguments can be permuted, a strategy applies to all of them.
        let all = |step: &u32| if *step == 0 { 0..=0 } else { 1..=symbol.arguments.len() as u32 };
        steps = steps.iter().flat_map(all).collect();
    }
    let eager = |position| steps.iter().take_while(|step| **step != 0).any(|step| *step == position);
    if steps.is_empty() || (1..=symbol.arguments.len() as u32).all(eager) {
        return None;
    }
    if steps.last() != Some(&0) {
        steps.push(0);
    }
    Some(steps)
}

/// A theory prepared for compilation, shared by all threads.
pub struct Program {
    pub theory: Arc<Theory>,
    pub(super) host: Arc<dyn Host>,
    /// One for each symbol, then those of variables and of the engine's own tuples.
    pub(super) operators: Vec<Operator>,
    pub(super) error_free: Vec<bool>,
    subsort_tables: Vec<OnceLock<Box<[bool]>>>,
    /// No equation or membership applies to a literal, so arithmetic gives normal forms.
    pub(super) irreducible_literals: bool,
    pub(super) rule_effects: Effects,
    pub(super) rules: Vec<RuleFacts>,
    rule_patterns: Vec<OnceLock<Term>>,
    /// Each rule whose pattern can collapse to a list, a multiset or an iterated operator other than its `top`, with
    /// that operator. It applies to portions of those too.
    pub(super) collapses: Vec<(usize, SymbolId)>,
    /// Without stuck terms, and with them.
    pub(super) redex_positions: [RedexPositions; 2],
    pub(super) message_rules: OnceLock<MessageRules>,
    variable_order: OnceLock<VariableOrder>,
    pub(super) runtime_pool: std::sync::Mutex<std::sync::Weak<super::RuntimePool>>,
    /// The memory in use by all the runtimes of this program.
    pub(super) heap_bytes: Arc<std::sync::atomic::AtomicUsize>,
}

impl Program {
    pub fn new(theory: Arc<Theory>, host: Arc<dyn Host>) -> Arc<Program> {
        let symbols = &theory.signature.symbols;
        let mut operators = Vec::with_capacity(symbols.len() + 2);
        operators.extend(symbols.iter().enumerate().map(|(id, symbol)| Operator::from_symbol(id, symbol)));
        operators.extend([
            Operator::new(symbols.len(), 0, TheoryKind::Free),
            Operator::new(symbols.len() + 1, 2, TheoryKind::Assoc),
        ]);
        let error_free = sorts::find_error_free_kinds(&theory.signature);
        let mut program = Program {
            subsort_tables: vec![OnceLock::new(); theory.signature.sorts.len()],
            rule_patterns: vec![OnceLock::new(); theory.rules.len()],
            theory,
            host,
            operators,
            error_free,
            irreducible_literals: true,
            rule_effects: Effects::default(),
            rules: Vec::new(),
            collapses: Vec::new(),
            redex_positions: Default::default(),
            message_rules: OnceLock::new(),
            variable_order: OnceLock::new(),
            runtime_pool: Default::default(),
            heap_bytes: Arc::default(),
        };
        program.index_statements();
        program.propagate_effects();
        program.classify_operators();
        program.redex_positions = [false, true].map(|with_stuck_terms| program.find_redex_positions(with_stuck_terms));
        program.rules = (0..program.theory.rules.len()).map(|rule| program.compute_rule_facts(rule)).collect();
        program.find_collapses();
        program.find_simple_rules();
        program.rule_effects = program.rules.iter().fold(Effects::default(), |effects, rule| effects | rule.effects);
        Arc::new(program)
    }

    #[inline(always)]
    pub(super) fn signature(&self) -> &Signature {
        &self.theory.signature
    }

    #[inline(always)]
    pub(super) fn get_operator(&self, symbol: SymbolId) -> &Operator {
        &self.operators[symbol.0 as usize]
    }

    pub(super) fn variable_symbol(&self) -> SymbolId {
        SymbolId(self.operators.len() as u32 - 2)
    }

    pub(super) fn tuple_symbol(&self) -> SymbolId {
        SymbolId(self.operators.len() as u32 - 1)
    }

    pub(super) fn get_kind(&self, term: &Term) -> KindId {
        self.signature().sort(term.sort()).kind
    }

    pub(super) fn get_hook_tag(&self, hook: Hook) -> Tag {
        self.signature().find_builtin_symbol(hook).map_or(Tag::ABSENT, |symbol| self.get_operator(symbol).tag)
    }

    #[inline]
    pub(super) fn get_sort_table(&self, symbol: SymbolId) -> Option<&SortTable> {
        let build = || SortTable::new(self.signature(), self.signature().symbols.get(symbol.0 as usize)?);
        self.get_operator(symbol).sort_table.get_or_init(build).as_ref()
    }

    /// By sort, whether it is at or below `sort`.
    pub(super) fn get_subsort_table(&self, sort: SortId) -> &[bool] {
        self.subsort_tables[sort.0 as usize].get_or_init(|| {
            let (signature, mut table) = (self.signature(), vec![false; self.subsort_tables.len()]);
            let candidates = &signature.kind(signature.sort(sort).kind).sorts;
            candidates.iter().for_each(|it| table[it.0 as usize] = signature.is_subsort(*it, sort));
            table.into()
        })
    }

    #[inline]
    pub(super) fn compute_least_sort(&self, symbol: SymbolId, arguments: impl Iterator<Item = SortId>) -> SortId {
        match self.get_sort_table(symbol) {
            Some(table) => table.compute_least_sort(arguments),
            None if symbol == self.tuple_symbol() => SortId(0),
            None => self.signature().compute_least_sort(symbol, &arguments.collect::<Vec<_>>()),
        }
    }

    /// The symbols under which a left-hand side must be tried.
    fn find_top_symbols(&self, pattern: &Term) -> Vec<SymbolId> {
        if !pattern.is_variable() && self.find_collapse_targets(pattern).is_empty() {
            return vec![self.get_top_symbol(pattern)];
        }
        let in_kind = |symbol: &SymbolId| self.signature().symbol(*symbol).result == self.get_kind(pattern);
        self.signature().symbol_ids().filter(in_kind).filter(|symbol| self.may_match(pattern, *symbol)).collect()
    }

    /// Whether a left-hand side listed under `symbol` might match one of its literals.
    fn may_match_literals(&self, pattern: &Term, symbol: SymbolId) -> bool {
        let is_number = |term: &Term| {
            term.is_variable() || self.get_operator(self.get_top_symbol(term)).hook == Some(Hook::Successor)
        };
        match self.get_operator(symbol).hook {
            Some(Hook::Zero | Hook::Floats | Hook::Strings | Hook::Qids) => true,
            Some(Hook::Successor | Hook::Negate) => {
                pattern.symbol() != Some(symbol) || is_number(&pattern.arguments()[0])
            }
            Some(Hook::Fraction) => pattern.symbol() != Some(symbol),
            _ => false,
        }
    }

    fn index_statements(&mut self) {
        let theory = self.theory.clone();
        for (index, equation) in theory.equations.iter().enumerate().filter(|(_, eq)| !eq.attributes.nonexec) {
            let pattern = self.normalize_top(&equation.left.pattern);
            if let Some((symbol, sort)) = self.as_idempotence(&pattern, equation) {
                self.operators[symbol.0 as usize].idempotent_sort = Some(sort);
                continue;
            }
            for symbol in self.find_top_symbols(&pattern) {
                self.irreducible_literals &= !self.may_match_literals(&pattern, symbol);
                let operator = &mut self.operators[symbol.0 as usize];
                operator.equations.push(index);
                operator.takes_subject |= pattern.symbol() != Some(symbol) || operator.hook == Some(Hook::Negate);
            }
        }
        for (index, membership) in theory.memberships.iter().enumerate().filter(|(_, mb)| !mb.attributes.nonexec) {
            let pattern = self.normalize_top(&membership.left.pattern);
            for symbol in self.find_top_symbols(&pattern) {
                let fraction = self.get_operator(symbol).hook == Some(Hook::Fraction);
                self.irreducible_literals &= !fraction && !self.may_match_literals(&pattern, symbol);
                self.operators[symbol.0 as usize].memberships.push(index);
            }
        }
        for index in theory.rules.iter().positions(|rule| !rule.attributes.nonexec) {
            for symbol in self.find_top_symbols(self.get_rule_top(index)) {
                self.operators[symbol.0 as usize].rules.push(index);
            }
        }
        for operator in &mut self.operators {
            operator.equations.sort_by_key(|index| theory.equations[*index].otherwise);
            operator.memberships.sort_by_key(|index| !theory.signature.sort(theory.memberships[*index].sort).rank);
        }
    }

    /// Recognises `f(X, X) = X`, unless an earlier equation needs the duplicates to match.
    fn as_idempotence(&self, pattern: &Term, equation: &Equation) -> Option<(SymbolId, SortId)> {
        let (symbol, variable) = (pattern.symbol()?, &equation.right);
        let operator = self.get_operator(symbol);
        let needs_copies = |earlier: &usize| {
            let earlier = &self.theory.equations[*earlier];
            let pattern = self.normalize_pattern(&earlier.left.pattern);
            let mut pairs = pattern.arguments().iter().array_combinations();
            let may_be_equal = |[a, b]: [&Term; 2]| match a.is_variable() && b.is_variable() {
                true => a == b || !self.may_match(a, symbol) && !self.may_match(b, symbol),
                false => {
                    self.get_top_symbol(a) == self.get_top_symbol(b) && (a == b || !a.is_ground() || !b.is_ground())
                }
            };
            !earlier.otherwise && pattern.symbol() == Some(symbol) && pairs.any(may_be_equal)
        };
        let is_eligible = operator.theory_kind == TheoryKind::AssocComm
            && operator.idempotent_sort.is_none()
            && operator.strategy.is_none();
        let is_idempotence = is_eligible
            && equation.left.conditions.is_empty()
            && !equation.otherwise
            && variable.is_variable()
            && pattern.arguments() == [variable.clone(), variable.clone()]
            && self.has_element_of_its_sort(symbol, variable.sort())
            && !operator.equations.iter().any(needs_copies);
        is_idempotence.then(|| (symbol, variable.sort()))
    }

    fn classify_operators(&mut self) {
        for operator in &mut self.operators {
            operator.memo &= !operator.equations.is_empty() && !operator.effects.intersects(Effects::VARYING);
            operator.takes_subject |= operator.strategy.is_some();
            operator.is_pure_constructor = operator.equations.is_empty()
                && operator.memberships.is_empty()
                && operator.strategy.is_none()
                && !operator.has_builtin_evaluation();
        }
        let signature = self.theory.signature.clone();
        let mut has_collections = vec![false; signature.kinds.len()];
        for symbol in signature.symbols.iter().filter(|symbol| symbol.axioms.associative && symbol.hook.is_none()) {
            has_collections[symbol.result.0 as usize] = true;
        }
        let objects = signature.symbols.iter().filter(|symbol| symbol.role == Role::Object);
        let record_kinds =
            objects.filter_map(|it| it.arguments.last().filter(|kind| **kind != it.result)).collect_vec();
        for (id, symbol) in signature.symbol_ids().zip(&signature.symbols) {
            let branches = self.find_branches(id).unwrap_or_default();
            let operator = &mut self.operators[id.0 as usize];
            let constructs = symbol.declarations.iter().any(|declaration| declaration.constructor);
            operator.branches = branches;
            operator.is_record = record_kinds.contains(&&symbol.result);
            operator.is_function = operator.theory_kind == TheoryKind::Free
                && !constructs
                && (operator.has_builtin_evaluation() || !operator.equations.is_empty());
            operator.wraps_collection = symbol.arguments.iter().any(|kind| has_collections[kind.0 as usize]);
        }
    }

    fn find_branches(&self, symbol: SymbolId) -> Option<Vec<(Term, Branch)>> {
        let (signature, operator) = (self.signature(), self.get_operator(symbol));
        if operator.hook == Some(Hook::If) {
            let constant =
                |hook| Some(Term::new_application(signature, signature.find_builtin_symbol(hook)?, Vec::new()));
            return Some(vec![
                (constant(Hook::True)?, Branch::Argument(1)),
                (constant(Hook::False)?, Branch::Argument(2)),
            ]);
        }
        if operator.strategy.as_deref() != Some(&[1, 0]) || operator.theory_kind != TheoryKind::Free || operator.memo {
            return None;
        }
        let branch = |equation: &Equation| {
            let (first, rest) = equation.left.pattern.arguments().split_first()?;
            let is_wildcard = |term: &Term| term.is_variable() && signature.sort(term.sort()).rank == 0;
            let simple = equation.left.pattern.symbol() == Some(symbol)
                && equation.left.conditions.is_empty()
                && matches!(first.head(), Head::Symbol(id) if self.get_operator(*id).is_pure_constructor && first.arguments().is_empty())
                && rest.iter().all(is_wildcard)
                && rest.iter().all_unique();
            let outcome = match rest.iter().position(|variable| *variable == equation.right) {
                Some(position) => Branch::Argument(position + 1),
                None => Branch::Ground(
                    Some(&equation.right).filter(|right| right.is_ground()).map(|r| self.normalize_pattern(r))?,
                ),
            };
            simple.then(|| (self.normalize_pattern(first), outcome))
        };
        operator.equations.iter().map(|index| branch(&self.theory.equations[*index])).collect()
    }
}

/// The pattern that a condition matches, if it has one.
pub(crate) fn get_condition_pattern(condition: &Condition) -> Option<&Term> {
    match condition {
        Condition::Match { pattern, .. } | Condition::Rewrite { pattern, .. } => Some(pattern),
        Condition::Equal(..) | Condition::Sort(..) => None,
    }
}
