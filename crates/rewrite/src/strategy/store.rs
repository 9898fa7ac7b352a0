//! Hash-consed terms and records. Two ids of one store are equal if and only if what they stand for is.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::rc::Rc;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::heap::TermRef;
use crate::order::hash_term;
use crate::runtime::Runtime;

/// Terms that each major collection marks, for as long as their owner lives.
pub(crate) type RootedTerms = RefCell<Vec<TermRef>>;

pub(super) type TermId = u32;

/// A sequence of ids or numbers: an environment, a context or a stack frame.
pub(super) type RecordId = u32;

/// Stands for `TermRef::NONE`, the empty part of an extension.
const NO_TERM: TermId = TermId::MAX;

pub(super) const EMPTY_RECORD: RecordId = 0;

pub(super) struct Store {
    terms: Rc<RootedTerms>,
    term_ids: HashTable<(u64, TermId)>,
    /// Each record after its length. Its id is the index of that length.
    words: Vec<u32>,
    record_ids: HashTable<RecordId>,
}

fn slice_record(words: &[u32], id: RecordId) -> &[u32] {
    &words[id as usize + 1..][..words[id as usize] as usize]
}

impl Store {
    pub(super) fn new(runtime: &Runtime) -> Store {
        let terms = Rc::default();
        let mut stores = runtime.evaluation.stores.borrow_mut();
        stores.retain(|store| store.strong_count() > 0);
        stores.push(Rc::downgrade(&terms));
        Store { terms, term_ids: HashTable::new(), words: vec![0], record_ids: HashTable::new() }
    }

    /// Panics unless `runtime` created this store, as its terms are in that runtime's heap.
    pub(super) fn assert_owner(&self, runtime: &Runtime) {
        let is_owner = runtime.evaluation.stores.borrow().iter().any(|store| store.as_ptr() == Rc::as_ptr(&self.terms));
        assert!(is_owner, "a search belongs to the engine that started it");
    }

    pub(super) fn count_bytes(&self) -> usize {
        size_of::<TermRef>() * self.terms.borrow().capacity()
            + size_of::<u32>() * self.words.capacity()
            + self.term_ids.allocation_size()
            + self.record_ids.allocation_size()
    }

    /// Returns true if further ids might not fit in 32 bits.
    pub(super) fn is_full(&self) -> bool {
        self.words.len().max(self.term_ids.len()) > u32::MAX as usize / 2
    }

    pub(super) fn intern_term(&mut self, runtime: &Runtime, term: TermRef) -> TermId {
        if term.is_none() {
            return NO_TERM;
        }
        let (hash, mut terms) = (hash_term(term), self.terms.borrow_mut());
        let is_equal = |entry: &(u64, TermId)| entry.0 == hash && runtime.are_equal(terms[entry.1 as usize], term);
        if let Some((_, id)) = self.term_ids.find(hash, is_equal) {
            return *id;
        }
        runtime.heap.remember_term(term);
        terms.push(term);
        self.term_ids.insert_unique(hash, (hash, terms.len() as TermId - 1), |entry| entry.0).get().1
    }

    /// Keeps `term` alive under a new id, which equal terms do not share.
    pub(super) fn retain_term(&mut self, runtime: &Runtime, term: TermRef) -> TermId {
        if term.is_none() {
            return NO_TERM;
        }
        let mut terms = self.terms.borrow_mut();
        runtime.heap.remember_term(term);
        terms.push(term);
        terms.len() as TermId - 1
    }

    #[inline]
    pub(super) fn get_term(&self, id: TermId) -> TermRef {
        if id == NO_TERM { TermRef::NONE } else { self.terms.borrow()[id as usize] }
    }

    pub(super) fn intern_record(&mut self, record: &[u32]) -> RecordId {
        if record.is_empty() {
            return EMPTY_RECORD;
        }
        let (words, hash) = (&mut self.words, FxBuildHasher.hash_one(record));
        if let Some(id) = self.record_ids.find(hash, |id| slice_record(words, *id) == record) {
            return *id;
        }
        let id = words.len() as RecordId;
        words.push(record.len() as u32);
        words.extend_from_slice(record);
        *self.record_ids.insert_unique(hash, id, |id| FxBuildHasher.hash_one(slice_record(words, *id))).get()
    }

    #[inline]
    pub(super) fn get_record(&self, id: RecordId) -> &[u32] {
        slice_record(&self.words, id)
    }

    pub(super) fn intern_values(&mut self, runtime: &Runtime, values: &[TermRef]) -> RecordId {
        let ids: SmallVec<TermId, 8> = values.iter().map(|value| self.intern_term(runtime, *value)).collect();
        self.intern_record(&ids)
    }

    /// The terms at the indices `slots` of the record `values`.
    #[inline]
    pub(super) fn select_values(&self, values: RecordId, slots: &[usize]) -> SmallVec<TermRef, 8> {
        let record = self.get_record(values);
        slots.iter().map(|slot| self.get_term(record[*slot])).collect()
    }
}
