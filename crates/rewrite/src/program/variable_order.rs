//! Maude's order on variables, which decides which of two similar patterns is matched first, and the order of the
//! variables in a command's multiset. It orders variables by the first use of their sort in the module, then by the
//! first occurrence of their name in its input.

use std::sync::{Arc, Mutex, PoisonError};

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tickwright_term::signature::{Signature, SortId};
use tickwright_term::syntax::{Head, Term};
use tickwright_term::theory::Theory;

use super::effects::iter_condition_terms;
use super::{Program, get_condition_pattern};

/// The short names that Maude 3.5.1 has read before any file, in the order in which it prints them in a multiset.
const PRELOADED_NAMES: &str = "e E A B C s I J N M K Z Q R d X Y E' L A' L' r S S' P D R' V U PDL H IL SS MAS EQS RLS T O \
                               ME ME' SMS OMS TMS n LS RS TS SV UV TL T1 T2 VS F";

/// The rank of a sort or a name is its index. Those of the statements come first, then those of commands.
#[derive(Default)]
struct Ranks {
    sorts: IndexSet<SortId, FxBuildHasher>,
    names: IndexSet<Arc<str>, FxBuildHasher>,
}

impl Ranks {
    /// Maude builds the arguments of an associative operator in prefix form from right to left.
    fn add_variables<'t>(&mut self, signature: &Signature, mut terms: impl Iterator<Item = &'t Term>) {
        let (mut pending, mut seen) = (Vec::new(), FxHashSet::default());
        while let Some(term) = pending.pop().or_else(|| terms.next()) {
            match term.head() {
                Head::Variable(name) if seen.insert((Arc::as_ptr(name).addr(), term.sort())) => {
                    _ = (self.sorts.insert(term.sort()), self.names.insert(name.clone()))
                }
                _ if term.is_ground() => {}
                Head::Symbol(id)
                    if let symbol = signature.symbol(*id)
                        && symbol.axioms.associative
                        && !symbol.name.contains('_') =>
                {
                    pending.extend(term.arguments())
                }
                _ => pending.extend(term.arguments().iter().rev()),
            }
        }
    }
}

pub(crate) struct VariableOrder(Mutex<Ranks>);

impl VariableOrder {
    pub(crate) fn new(theory: &Theory) -> VariableOrder {
        let equations = theory.equations.iter().map(|it| (&it.attributes.span, &it.left, Some(&it.right)));
        let rules = theory.rules.iter().map(|it| (&it.attributes.span, &it.left, Some(&it.right)));
        let memberships = theory.memberships.iter().map(|it| (&it.attributes.span, &it.left, None));
        let mut sources = FxHashMap::default();
        let statements = rules.chain(equations).chain(memberships).sorted_by_cached_key(|(span, ..)| {
            let source_count = sources.len();
            (*sources.entry(Arc::as_ptr(span.source())).or_insert(source_count), span.range().start)
        });
        let terms = statements.flat_map(|(_, left, right)| {
            let guards = left
                .conditions
                .iter()
                .flat_map(|it| get_condition_pattern(it).into_iter().chain(iter_condition_terms(it)));
            [&left.pattern].into_iter().chain(right).chain(guards)
        });
        let names = PRELOADED_NAMES.split(' ').map(Arc::from).chain(theory.signature.variable_names.iter().cloned());
        let mut ranks = Ranks { names: names.collect(), ..Ranks::default() };
        ranks.add_variables(&theory.signature, terms);
        VariableOrder(Mutex::new(ranks))
    }

    /// A key to sort patterns by. Names that have no rank yet come last, and compare equal.
    pub(crate) fn get_rank(&self, name: &str, sort: SortId) -> [usize; 2] {
        let ranks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        [ranks.sorts.get_index_of(&sort), ranks.names.get_index_of(name)].map(|rank| rank.unwrap_or(usize::MAX))
    }

    /// A key to sort the variables of subjects by. It is unique, and the same on all threads.
    pub(crate) fn assign_serial(&self, name: &Arc<str>, sort: SortId) -> u64 {
        let mut ranks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        (ranks.sorts.insert_full(sort).0 as u64) << 32 | ranks.names.insert_full(name.clone()).0 as u64
    }
}

impl Program {
    pub(crate) fn get_variable_order(&self) -> &VariableOrder {
        self.variable_order.get_or_init(|| VariableOrder::new(&self.theory))
    }
}
