//! Moves the idle objects of a large simulated configuration out of its term, into a hash table keyed by identifier.
//!
//! If every rule finds its objects through the arguments of its messages, an object that no message addresses takes
//! part in no transition. So rules work on a small term, and the cost of an event is independent of the number of
//! objects. Reading the state restores all objects.

use hashbrown::HashTable;
use itertools::Itertools;
use smallvec::SmallVec;
use tickwright_term::signature::{Role, SymbolId};
use tickwright_term::syntax::Term;

use crate::build::BuildMode;
use crate::collection::CollectionOps;
use crate::heap::{Marker, TermRef};
use crate::order::hash_term;
use crate::program::{Program, TheoryKind};
use crate::rules::NO_REDEX;

/// A smaller configuration is fast enough as a term.
const MIN_INDEXED_LEN: usize = 256;

/// How the rules of a configuration find their objects.
pub(crate) struct Addressing {
    /// By operator, the arguments that name an object.
    arguments: Vec<Vec<usize>>,
    /// The ground identifiers in rule patterns. Those objects are never evicted.
    fixed: Vec<Term>,
}

fn is_object(program: &Program, symbol: SymbolId) -> bool {
    let declared = program.signature().symbols.get(symbol.0 as usize);
    declared.is_some_and(|symbol| symbol.role == Role::Object && !symbol.arguments.is_empty())
        && program.get_operator(symbol).theory_kind == TheoryKind::Free
}

impl Addressing {
    /// Returns `None` if some rule may match an object that no message addresses.
    pub(crate) fn from_program(program: &Program, union: SymbolId) -> Option<Addressing> {
        let mut addressing = Addressing { arguments: vec![Vec::new(); program.operators.len()], fixed: Vec::new() };
        for &rule in &program.get_operator(union).rules {
            let pattern = program.get_rule_pattern(rule);
            let parts = pattern.arguments().iter().filter(|part| Some(*part) != program.rules[rule].context.as_ref());
            let is_free = |part: &Term| {
                part.symbol().is_some_and(|top| program.get_operator(top).theory_kind == TheoryKind::Free)
            };
            if pattern.symbol() != Some(union) || !parts.clone().all(is_free) {
                return None;
            }
            let (objects, messages): (Vec<&Term>, Vec<&Term>) =
                parts.partition(|part| is_object(program, program.get_top_symbol(part)));
            for name in objects.iter().map(|object| &object.arguments()[0]) {
                let naming = |message: &&Term| {
                    Some((program.get_top_symbol(message), message.arguments().iter().position(|a| a == name)?))
                };
                match messages.iter().find_map(naming) {
                    Some((message, position)) => addressing.arguments[message.0 as usize].push(position),
                    None if name.is_ground() => addressing.fixed.push(name.clone()),
                    None => return None,
                }
            }
        }
        addressing.arguments.iter_mut().for_each(|positions| *positions = positions.iter().copied().unique().collect());
        Some(addressing)
    }
}

#[derive(Default)]
pub(crate) struct ObjectIndex {
    /// Each with the hash of its name.
    objects: HashTable<(u64, TermRef)>,
    pub is_in_use: bool,
    fixed: Vec<TermRef>,
    /// The number of steps since the state was last read.
    pub steps_since_read: usize,
    /// What has entered the configuration since objects were last fetched, or `None` for anything.
    pub added_elements: Option<SmallVec<TermRef, 8>>,
}

impl ObjectIndex {
    /// For a major collection. Objects enter the remembered set on eviction, and `added_elements` are part of the
    /// current state.
    pub(crate) fn trace_roots(&self, marker: &mut Marker) {
        self.objects.iter().for_each(|(_, object)| marker.mark_term(*object));
        marker.mark_all(&self.fixed);
    }

    /// Eviction starts only after enough steps to amortize restoring all objects.
    #[inline]
    pub(crate) fn is_worth_using(&self, len: usize) -> bool {
        self.is_in_use || len > MIN_INDEXED_LEN && self.steps_since_read > len / 2
    }

    /// Moves the irreducible objects of `configuration` into the index, and returns the remaining multiset.
    pub(crate) fn evict_idle_objects(
        &mut self,
        multisets: CollectionOps,
        addressing: &Addressing,
        configuration: TermRef,
    ) -> TermRef {
        let runtime = multisets.runtime;
        if !std::mem::replace(&mut self.is_in_use, true) {
            self.fixed = addressing
                .fixed
                .iter()
                .map(|name| runtime.instantiate_term(name, &[], &[], BuildMode::Pattern))
                .collect();
            self.fixed.iter().for_each(|name| runtime.heap.remember_term(*name));
        }
        let mut retained = SmallVec::<TermRef, 8>::new();
        for &element in multisets.get_elements(&configuration).iter() {
            let is_idle = is_object(&runtime.program, runtime.get_tag(element).symbol())
                && runtime.is_irreducible(element, NO_REDEX)
                && !self.fixed.iter().any(|name| runtime.are_equal(*name, element.get_field(0)));
            if is_idle {
                let hash = hash_term(element.get_field(0));
                self.objects.insert_unique(hash, (hash, element), |(hash, _)| *hash);
                runtime.heap.remember_term(element);
            } else {
                retained.push(element);
            }
        }
        multisets.or_identity(multisets.make_term(&retained, 0))
    }

    /// The configuration with every object that one of its messages names.
    pub(crate) fn fetch_addressed_objects(
        &mut self,
        multisets: CollectionOps,
        addressing: &Addressing,
        configuration: TermRef,
    ) -> TermRef {
        let (runtime, mut fetched) = (multisets.runtime, SmallVec::<TermRef, 8>::new());
        let added_elements = self.added_elements.replace(SmallVec::new());
        for &message in
            added_elements.as_deref().map_or_else(|| multisets.get_elements(&configuration), Into::into).iter()
        {
            for &position in &addressing.arguments[runtime.get_tag(message).symbol().0 as usize] {
                let (name, hash) = (message.get_field(position), hash_term(message.get_field(position)));
                let has_name = |(stored_hash, object): &(u64, TermRef)| {
                    *stored_hash == hash && runtime.are_equal(object.get_field(0), name)
                };
                while let Ok(entry) = self.objects.find_entry(hash, has_name) {
                    fetched.push(entry.remove().0.1);
                }
            }
        }
        if fetched.is_empty() { configuration } else { multisets.update_multiset(configuration, &[], &fetched) }
    }

    /// Empties the index, and returns the multiset of its objects.
    pub(crate) fn take_all(&mut self, multisets: CollectionOps) -> TermRef {
        multisets
            .combine_modulo_axioms(&std::mem::take(self).objects.into_iter().map(|(_, object)| object).collect_vec())
    }
}
