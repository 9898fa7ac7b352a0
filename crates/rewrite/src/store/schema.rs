//! Derives from the rules how a configuration is stored: a table for each kind of element, the keys by which it is
//! indexed, and for each element of each rule a join that finds the other elements.

use itertools::Itertools;
use tickwright_term::hook::Hook;
use tickwright_term::signature::{SortId, SymbolId};
use tickwright_term::syntax::Term;
use tickwright_term::theory::Condition;

use super::joins::{Join, Key, order_as_general_path, plan_join};
use super::objects::{ObjectPattern, ObjectSignature};
use super::queries::{MAX_QUERIES, QueryCase, StoreQuery};
use crate::codegen::{Clause, pair_replacements};
use crate::program::effects::{Effects, iter_condition_terms};
use crate::program::{Program, TheoryKind, get_condition_pattern};

/// The maximum number of elements in a match.
pub(crate) const MAX_ELEMENTS: usize = 6;
/// The table of the elements that no rule mentions.
pub(crate) const INERT_TABLE: usize = 0;

#[derive(Default)]
pub(crate) struct TableSchema {
    /// For a table of objects, each attribute that a rule mentions, with the sort of its value.
    pub columns: Option<Vec<(SymbolId, SortId)>>,
    /// The key of each index. The first determines the identity of an element: a whole message, or an identifier.
    pub keys: Vec<Key>,
}

/// A pattern for one element of the configuration.
pub(crate) struct ElementPattern {
    pub pattern: Term,
    pub table: usize,
    /// Set if `table` has columns.
    pub object: Option<ObjectPattern>,
}

impl ElementPattern {
    /// The pattern of the first field of a record, on which every key is based.
    pub(crate) fn get_identity(&self) -> &Term {
        if self.object.is_some() { &self.pattern.arguments()[0] } else { &self.pattern }
    }
}

/// How the step of a rule is computed once a join has found a match.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Execution {
    Compiled,
    /// By the general path on the matched elements, as the rule has a weight, or choices and a varying condition.
    Local,
    /// By the general path on the whole state, of which the join has matched only a part.
    Global,
}

/// What a join matches.
pub(crate) struct LeftSide {
    pub elements: Vec<ElementPattern>,
    pub conditions: Vec<Condition>,
    /// The same elements may match in several ways.
    pub has_choices: bool,
    /// For a rule, the join from each element. For a query, the one join that starts from nothing.
    pub joins: Vec<Join>,
}

impl LeftSide {
    pub(super) fn new(program: &Program, patterns: Vec<Term>, conditions: Vec<Condition>) -> LeftSide {
        let elements = patterns.into_iter().map(|pattern| ElementPattern { pattern, table: INERT_TABLE, object: None });
        LeftSide {
            elements: elements.collect(),
            has_choices: have_choices(program, &conditions),
            conditions,
            joins: Vec::new(),
        }
    }
}

pub(crate) struct StoreRule {
    /// Its index in the theory.
    pub index: usize,
    pub execution: Execution,
    /// The elements are in the order in which the general path selects them.
    pub left: LeftSide,
    /// The position of the first element for which the general path has no key.
    pub first_unkeyed: Option<usize>,
    /// The first condition that draws or reads the clock, and those after it. Each step tests them again.
    pub varying_conditions: Vec<Condition>,
    pub has_draws_in_conditions: bool,
    /// The parts of the right-hand side, in order of evaluation.
    pub results: Vec<Term>,
    /// The left-hand side is a union, so the general path tries it before the rules of single elements.
    pub is_union: bool,
    pub has_draws: bool,
    /// It is compiled and has no varying condition, so each of its matches is a step.
    pub is_unconditional: bool,
}

pub(crate) struct Schema {
    pub union: SymbolId,
    /// The greatest sort of a union.
    pub configuration_sort: SortId,
    /// The `{_}` around the configuration.
    pub wrapper: SymbolId,
    /// Something may evaluate to a `cancel`.
    pub may_cancel: bool,
    /// Set if objects are stored by columns.
    pub objects: Option<ObjectSignature>,
    pub tables: Vec<TableSchema>,
    /// By the top operator of a message, or by the constant that names the class of an object.
    pub table_by_symbol: Vec<usize>,
    pub rules: Vec<StoreRule>,
    pub queries: Vec<StoreQuery>,
}

/// The arguments of `term` under the associative `symbol`, without its identity.
pub(crate) fn split_parts<'t>(program: &Program, symbol: SymbolId, term: &'t Term) -> &'t [Term] {
    let identity = program.signature().symbol(symbol).axioms.identity.as_ref();
    match term.symbol() {
        Some(top) if top == symbol => term.arguments(),
        _ if identity.is_some_and(|identity| identity.term == *term) => &[],
        _ => std::slice::from_ref(term),
    }
}

/// Returns true if `pattern` may match one term in several ways.
pub(crate) fn has_choices(program: &Program, pattern: &Term) -> bool {
    pattern.subterms().filter(|term| !term.is_ground()).any(|term| {
        let Some(symbol) = term.symbol() else { return false };
        let is_collector = |part: &&Term| program.is_collector(part, symbol);
        let (has_left_identity, has_right_identity) = program.get_operator(symbol).identity_sides;
        match program.get_operator(symbol).theory_kind {
            TheoryKind::Free | TheoryKind::Iterated => false,
            TheoryKind::Assoc => {
                has_left_identity != has_right_identity || term.arguments().iter().filter(is_collector).count() > 1
            }
            TheoryKind::AssocComm | TheoryKind::CommIdIdem => true,
        }
    })
}

/// The terms that `condition` reduces, and its pattern.
pub(super) fn iter_all_terms(condition: &Condition) -> impl Iterator<Item = &Term> {
    iter_condition_terms(condition).chain(get_condition_pattern(condition))
}

fn iter_left_sides<'a>(
    rules: &'a mut [StoreRule],
    queries: &'a mut [StoreQuery],
) -> impl Iterator<Item = &'a mut LeftSide> {
    let cases = queries.iter_mut().flat_map(|query| &mut query.cases);
    rules.iter_mut().map(|rule| &mut rule.left).chain(cases.map(|case| &mut case.left))
}

/// Returns true if `conditions` may hold in several ways.
pub(crate) fn have_choices(program: &Program, conditions: &[Condition]) -> bool {
    conditions.iter().any(|condition| {
        matches!(condition, Condition::Rewrite { .. })
            || get_condition_pattern(condition).is_some_and(|pattern| has_choices(program, pattern))
    })
}

impl Schema {
    /// Returns `None` if some rule may apply to a configuration whatever its elements, as a tick rule does.
    pub(crate) fn new(
        program: &Program,
        union: SymbolId,
        configuration_sort: SortId,
        queries: &[Clause],
        may_cancel: bool,
    ) -> Option<Schema> {
        let signature = program.signature();
        let (wrapper, kind) = (signature.find_builtin_symbol(Hook::GlobalSystem)?, signature.symbol(union).result);
        let is_supported = program.irreducible_literals
            && !program.rule_effects.intersects(Effects::COUNTER)
            && [wrapper, union].iter().all(|symbol| program.get_operator(*symbol).is_pure_constructor)
            && [wrapper, union].iter().all(|symbol| !signature.symbol(*symbol).frozen.contains(&true))
            && program.get_operator(union).idempotent_sort.is_none()
            && program.get_operator(union).identity_sides.0
            && signature.symbol(wrapper).arguments[..] == [kind];
        let mut schema = is_supported.then(|| Schema {
            union,
            configuration_sort,
            wrapper,
            may_cancel,
            objects: None,
            tables: vec![TableSchema::default()],
            table_by_symbol: vec![INERT_TABLE; program.operators.len()],
            rules: Vec::new(),
            queries: Vec::new(),
        })?;
        for (index, rule) in program.theory.rules.iter().enumerate().filter(|(_, rule)| !rule.attributes.nonexec) {
            if program.get_kind(&rule.left.pattern) == kind || program.get_operator(wrapper).rules.contains(&index) {
                schema.rules.push(schema.classify_rule(program, index)?);
            }
        }
        let queries = queries.iter().take(MAX_QUERIES).map(|clause| schema.translate_query(program, clause));
        schema.queries = queries.map(Option::unwrap_or_default).collect();
        schema.assign_tables(program);
        for rule in schema.rules.iter_mut().filter(|rule| rule.left.has_choices && !rule.varying_conditions.is_empty())
        {
            rule.execution = Execution::Local;
        }
        schema.plan_joins(program);
        Some(schema)
    }

    /// Splits the pattern `configuration`, less `context`, into the patterns of single elements and the others.
    pub(super) fn split_elements(
        &self,
        program: &Program,
        configuration: &Term,
        context: Option<&Term>,
    ) -> (Vec<Term>, Vec<Term>) {
        let parts = split_parts(program, self.union, configuration).iter().filter(|part| Some(*part) != context);
        parts.cloned().partition(|part| {
            part.symbol().is_some_and(|top| program.get_operator(top).theory_kind == TheoryKind::Free)
        })
    }

    fn classify_rule(&self, program: &Program, index: usize) -> Option<StoreRule> {
        let (rule, facts) = (&program.theory.rules[index], &program.rules[index]);
        let (left, right) = (program.normalize_query(&rule.left), program.normalize_pattern(&rule.right));
        let is_wrapped = left.pattern.symbol() == Some(self.wrapper);
        let configuration = if is_wrapped { &left.pattern.arguments()[0] } else { &left.pattern };
        let (mut patterns, others) = self.split_elements(program, configuration, facts.context.as_ref());
        let is_fixed = |condition: &&Condition| {
            !matches!(condition, Condition::Rewrite { .. })
                && !program.collect_effects(iter_condition_terms(condition)).intersects(Effects::VARYING)
        };
        let mut conditions = left.conditions.iter().take_while(is_fixed).cloned().collect_vec();
        let mut varying_conditions = left.conditions[conditions.len()..].to_vec();
        let condition_effects = program.collect_effects(varying_conditions.iter().flat_map(iter_condition_terms));
        let execution = if is_wrapped || facts.is_tick || !others.is_empty() || patterns.len() > MAX_ELEMENTS {
            conditions.clear();
            varying_conditions.clear();
            patterns.truncate(MAX_ELEMENTS);
            Execution::Global
        } else if facts.is_weighted || have_choices(program, &varying_conditions) {
            Execution::Local
        } else {
            Execution::Compiled
        };
        let (patterns, first_unkeyed) = order_as_general_path(program, patterns);
        let is_union = configuration.symbol() == Some(self.union);
        let mut results = split_parts(program, self.union, &right).to_vec();
        results.retain(|part| Some(part) != facts.context.as_ref());
        if is_union {
            pair_replacements(&mut patterns.clone(), |pattern| pattern, &mut results);
        }
        (!patterns.is_empty()).then(|| StoreRule {
            index,
            execution,
            left: LeftSide::new(program, patterns, conditions),
            first_unkeyed,
            is_unconditional: execution == Execution::Compiled && varying_conditions.is_empty(),
            varying_conditions,
            has_draws_in_conditions: condition_effects.intersects(Effects::DRAW),
            results,
            is_union,
            has_draws: facts.effects.intersects(Effects::DRAW),
        })
    }

    fn assign_tables(&mut self, program: &Program) {
        self.objects = ObjectSignature::new(program, self.union).filter(|objects| {
            self.rules.iter().all(|rule| {
                objects.fits_columns(
                    program,
                    &rule.left,
                    &rule.varying_conditions.iter().flat_map(iter_all_terms).collect_vec(),
                )
            })
        });
        if let Some(objects) = &self.objects {
            for query in &mut self.queries {
                let fits = |case: &&QueryCase| {
                    let others = case.premises.iter().flat_map(iter_all_terms).chain([&case.value]).collect_vec();
                    objects.fits_columns(program, &case.left, &others)
                };
                query.cases.truncate(query.cases.iter().take_while(fits).count());
            }
            let elements = iter_left_sides(&mut self.rules, &mut self.queries).flat_map(|left| &left.elements);
            let patterns = elements.map(|element| &element.pattern).filter(|pattern| objects.is_object(pattern));
            for classes in objects.group_classes(program, patterns) {
                classes.iter().for_each(|class| self.table_by_symbol[class.0 as usize] = self.tables.len());
                self.tables.push(TableSchema { columns: Some(Vec::new()), keys: Vec::new() });
            }
        }
        for left in iter_left_sides(&mut self.rules, &mut self.queries) {
            for element in &mut left.elements {
                if let Some(objects) = self.objects.as_ref().filter(|objects| objects.is_object(&element.pattern)) {
                    let class = objects.find_classes(program, &element.pattern)[0];
                    element.table = self.table_by_symbol[class.0 as usize];
                    let columns = self.tables[element.table].columns.get_or_insert_default();
                    let class_count = self.table_by_symbol.iter().filter(|table| **table == element.table).count();
                    let object = objects.assign_columns(program, &element.pattern, columns, class_count);
                    left.has_choices |= object.attributes.iter().any(|(_, pattern)| has_choices(program, pattern));
                    element.object = Some(object);
                } else {
                    let table = &mut self.table_by_symbol[program.get_top_symbol(&element.pattern).0 as usize];
                    if *table == INERT_TABLE {
                        *table = self.tables.len();
                        self.tables.push(TableSchema::default());
                    }
                    element.table = *table;
                }
                left.has_choices |= has_choices(program, element.get_identity());
            }
        }
    }

    /// The bit that stands for `table` in a set of nonempty tables, or 0. Bit 0 is always set.
    pub(super) fn get_table_bit(&self, table: usize) -> u64 {
        1u64.checked_shl(table as u32)
            .filter(|_| table != INERT_TABLE && self.tables[table].columns.is_none())
            .unwrap_or(0)
    }

    /// A set of tables of which one is nonempty whenever a record of `table` has a match.
    pub(super) fn compute_partner_mask(&self, table: usize) -> u64 {
        let masks = self.rules.iter().map(|rule| &rule.left.elements).flat_map(|elements| {
            elements.iter().positions(move |element| element.table == table).map(move |seed| {
                let others = elements.iter().enumerate().filter(|(position, _)| *position != seed);
                others.map(|(_, element)| self.get_table_bit(element.table)).find(|bit| *bit != 0).unwrap_or(1)
            })
        });
        masks.fold(0, |all, mask| all | mask)
    }

    fn plan_joins(&mut self, program: &Program) {
        for StoreRule { left, .. } in &mut self.rules {
            let plan = |seed: usize| plan_join(program, &left.elements, Some(seed), &[]);
            left.joins = (0..left.elements.len()).map(plan).collect();
        }
        for case in self.queries.iter_mut().flat_map(|query| &mut query.cases) {
            let bound = case.premises.iter().filter_map(get_condition_pattern).flat_map(Term::collect_variables);
            case.left.joins = vec![plan_join(program, &case.left.elements, None, &bound.collect_vec())];
        }
        // A key that determines its element serves as the first index, which saves hashing the element twice.
        for left in iter_left_sides(&mut self.rules, &mut self.queries) {
            for step in left.joins.iter().flatten().filter(|step| step.is_complete) {
                let keys = &mut self.tables[left.elements[step.position].table].keys;
                keys.extend(keys.is_empty().then(|| step.key.clone()));
            }
        }
        for table in self.tables.iter_mut().filter(|table| table.keys.is_empty()) {
            table.keys.push(vec![Vec::new()]);
        }
        for left in iter_left_sides(&mut self.rules, &mut self.queries) {
            for step in left.joins.iter_mut().flatten() {
                let keys = &mut self.tables[left.elements[step.position].table].keys;
                step.index = keys.iter().position(|key| *key == step.key).unwrap_or_else(|| {
                    keys.push(step.key.clone());
                    keys.len() - 1
                });
            }
        }
    }
}
