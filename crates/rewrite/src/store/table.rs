//! Tables of records, with intrusive chained hash indexes that generated code traverses.
//!
//! A record's memory belongs to its table, which reuses it but frees it only when it is dropped. So a `Record` is always
//! safe to read, and is in the table's indexes if and only if its count is positive or it is `Table::placeholder`.
#![allow(unsafe_code, reason = "records have a layout that is known only at run time")]

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::ptr::NonNull;

use super::hashing::{are_messages_equal, combine_hashes, hash_bounded};
use super::joins::{Key, Path};
use super::schema::Schema;
use crate::heap::{TermRef, WORD_BYTES};
use crate::runtime::Runtime;

/// Up to this many records, an index is one list and nothing is hashed.
const MAX_UNHASHED_LEN: usize = 4;
/// A smaller table fits in the cache with more buckets, which makes a look-up's branches predictable.
const MAX_SPARSE_LEN: usize = 512;
const MAX_CHUNK_RECORDS: usize = 1 << 12;

/// The fields of an object after its identifier: its class, the attributes that have no column, and the columns, of
/// which those that it lacks are `NONE`. A message has one field, the term.
pub(crate) const CLASS_FIELD: usize = 1;
pub(crate) const REST_FIELD: usize = 2;
pub(crate) const FIRST_COLUMN_FIELD: usize = 3;

/// The fields follow it, and then a `Link` for each index. All zero bytes are a valid value.
#[repr(C)]
pub(crate) struct RecordHeader {
    /// The number of copies in the configuration.
    pub count: Cell<usize>,
    /// Nonzero while the record is in the list of changed records, whose matches have yet to be found.
    pub is_changed: Cell<usize>,
    pub next_changed: Cell<Option<Record>>,
    table: Cell<*const Table>,
    /// The element that stands for this record in the latest snapshot, and its number of copies there.
    pub snapshot_term: Cell<TermRef>,
    pub snapshot_count: Cell<u32>,
    pub listed_in: Cell<ChangeLists>,
    /// For an object, no other cell is equal to its identifier.
    pub has_unique_identity: Cell<bool>,
}

bitflags::bitflags! {
    /// The lists of the records that have changed since the latest snapshot, and since the latest collection.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(crate) struct ChangeLists: u8 {
        const SINCE_SNAPSHOT = 1;
        const SINCE_COLLECTION = 2;
    }
}

#[repr(C)]
struct Link {
    next: Cell<Option<Record>>,
    /// The bucket or the `next` that points to this record.
    incoming: Cell<*const Cell<Option<Record>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Record(NonNull<RecordHeader>);

impl Deref for Record {
    type Target = RecordHeader;

    #[inline(always)]
    fn deref(&self) -> &RecordHeader {
        // SAFETY: no record leaves the store that owns its memory.
        unsafe { self.0.as_ref() }
    }
}

impl Record {
    /// The offset in words of the first field.
    pub(crate) const FIELDS_WORD: usize = size_of::<RecordHeader>() / WORD_BYTES;

    #[inline(always)]
    pub(crate) fn table(&self) -> &Table {
        // SAFETY: it was set when the memory was allocated, and a table does not move once it has records.
        unsafe { &*self.table.get() }
    }

    #[inline(always)]
    pub(crate) fn fields(&self) -> &[Cell<TermRef>] {
        // SAFETY: the table allocates that many fields after each header.
        unsafe { std::slice::from_raw_parts(self.0.add(1).cast().as_ptr(), self.table().field_count) }
    }

    /// The first field: a message, or the identifier of an object.
    #[inline(always)]
    pub(crate) fn identity(&self) -> &Cell<TermRef> {
        // SAFETY: every record has a first field.
        unsafe { self.0.add(1).cast().as_ref() }
    }
}

pub(crate) struct Index {
    /// The number of buckets less one, or 0 while all records are in `list`.
    pub mask: Cell<usize>,
    pub list: Cell<Option<Record>>,
    buckets: RefCell<Box<[Cell<Option<Record>>]>>,
    /// The offset in words of this index's link in a record. The link starts with the next record.
    pub link_word: usize,
    key: Key,
}

#[inline(always)]
fn follow_path(term: TermRef, path: &Path) -> Option<TermRef> {
    path.iter().try_fold(term, |term, (tag, index)| term.has_tag(*tag).then(|| term.get_field(*index)))
}

impl Index {
    /// `record` must belong to this index's table.
    #[inline(always)]
    fn get_link<'r>(&self, record: &'r Record) -> &'r Link {
        // SAFETY: the table allocates a link at that offset in each of its records.
        unsafe { record.0.cast::<u64>().add(self.link_word).cast().as_ref() }
    }

    /// A term that lacks a path of the key matches no pattern that uses this index, and is hashed whole.
    #[inline(never)]
    fn hash_identity(&self, identity: TermRef) -> usize {
        let mut hash = 0;
        for path in &self.key {
            let Some(term) = follow_path(identity, path) else {
                std::hint::cold_path();
                return combine_hashes(0, hash_bounded(identity)) as usize;
            };
            hash = combine_hashes(hash, hash_bounded(term));
        }
        hash as usize
    }

    /// The first record in the bucket of the key whose values are `terms`. `mask` must be nonzero.
    #[inline(always)]
    pub(crate) fn find_bucket(&self, terms: &[TermRef]) -> Option<Record> {
        let hash = terms.iter().fold(0, |hash, term| combine_hashes(hash, hash_bounded(*term)));
        self.buckets.borrow()[hash as usize & self.mask.get()].get()
    }

    /// The result is valid until the next `resize`.
    #[inline(always)]
    fn locate_bucket(&self, identity: TermRef) -> &Cell<Option<Record>> {
        match self.mask.get() {
            0 => &self.list,
            // SAFETY: no caller holds the result across `resize`, which alone replaces the buckets.
            mask => unsafe { &(&*self.buckets.as_ptr())[self.hash_identity(identity) & mask] },
        }
    }

    #[inline(always)]
    fn link_record(&self, record: Record, bucket: &Cell<Option<Record>>) {
        let link = self.get_link(&record);
        link.next.set(bucket.replace(Some(record)));
        link.incoming.set(bucket);
        link.next.get().inspect(|next| self.get_link(next).incoming.set(&link.next));
    }

    #[inline(always)]
    fn unlink_record(&self, record: Record) {
        let link = self.get_link(&record);
        // SAFETY: the record is linked, so `incoming` points to a current bucket or into a record.
        unsafe { &*link.incoming.get() }.set(link.next.get());
        link.next.get().inspect(|next| self.get_link(next).incoming.set(link.incoming.get()));
    }

    #[inline(always)]
    fn iter_chain(&self, first: Option<Record>) -> impl Iterator<Item = Record> {
        std::iter::successors(first, |record| self.get_link(record).next.get())
    }

    fn for_each_record(&self, mut visit: impl FnMut(Record)) {
        for bucket in self.buckets.borrow().iter().chain([&self.list]) {
            self.iter_chain(bucket.get()).for_each(&mut visit);
        }
    }

    /// Relinks `records`, which are all that the table has, into `bucket_count` buckets: 0 or a power of two.
    fn resize(&self, records: &[Record], bucket_count: usize) {
        self.buckets.replace(vec![Cell::new(None); bucket_count].into());
        self.mask.set(bucket_count.saturating_sub(1));
        self.list.set(None);
        records.iter().for_each(|record| self.link_record(*record, self.locate_bucket(record.identity().get())));
    }
}

pub(crate) struct Table {
    /// The number of distinct elements.
    pub len: Cell<usize>,
    /// The indexes are resized when `len` leaves this range.
    min_len: Cell<usize>,
    max_len: Cell<usize>,
    /// Linked through the first index.
    free_list: Cell<Option<Record>>,
    /// The last record of an empty table of messages, which stays linked, as most such tables hold a message only
    /// between two steps. Whatever reads the indexes checks `len` first.
    placeholder: Cell<Option<Record>>,
    pub id: usize,
    /// See `Schema::get_table_bit` and `Schema::compute_partner_mask`.
    pub bit: u64,
    pub partner_mask: u64,
    field_count: usize,
    first_index: Index,
    other_indexes: Box<[Index]>,
    chunks: RefCell<Vec<Box<[Cell<u64>]>>>,
}

impl Table {
    pub(crate) fn new(id: usize, all: &Schema) -> Table {
        let schema = &all.tables[id];
        let field_count = schema.columns.as_ref().map_or(1, |columns| FIRST_COLUMN_FIELD + columns.len());
        let mut indexes = schema.keys.iter().enumerate().map(|(number, key)| Index {
            mask: Cell::new(0),
            list: Cell::new(None),
            buckets: RefCell::default(),
            link_word: Record::FIELDS_WORD + field_count + number * size_of::<Link>() / WORD_BYTES,
            key: key.clone(),
        });
        Table {
            len: Cell::new(0),
            min_len: Cell::new(0),
            max_len: Cell::new(MAX_UNHASHED_LEN),
            free_list: Cell::new(None),
            placeholder: Cell::new(None),
            id,
            field_count,
            bit: all.get_table_bit(id),
            partner_mask: all.compute_partner_mask(id),
            first_index: indexes.next().expect("a table has an index"),
            other_indexes: indexes.collect(),
            chunks: RefCell::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn has_columns(&self) -> bool {
        self.field_count > 1
    }

    pub(crate) fn iter_indexes(&self) -> impl Iterator<Item = &Index> {
        std::iter::once(&self.first_index).chain(&self.other_indexes)
    }

    pub(crate) fn count_bytes(&self) -> usize {
        let chunk_bytes: usize = self.chunks.borrow().iter().map(|chunk| size_of_val(&**chunk)).sum();
        chunk_bytes + self.iter_indexes().map(|index| index.mask.get() * WORD_BYTES).sum::<usize>()
    }

    pub(crate) fn for_each_record(&self, visit: impl FnMut(Record)) {
        if self.len.get() > 0 {
            self.first_index.for_each_record(visit);
        }
    }

    pub(crate) fn collect_records(&self) -> Vec<Record> {
        let mut records = Vec::with_capacity(self.len.get());
        self.for_each_record(|record| records.push(record));
        records
    }

    /// Any record other than `excluded`.
    pub(crate) fn find_other_record(&self, excluded: Record) -> Option<Record> {
        let (index, buckets) = (&self.first_index, self.first_index.buckets.borrow());
        buckets
            .iter()
            .chain([&index.list])
            .flat_map(|it| index.iter_chain(it.get()))
            .find(|record| *record != excluded && record.count.get() > 0)
    }

    #[inline(always)]
    fn search_bucket(&self, runtime: &Runtime, bucket: &Cell<Option<Record>>, identity: TermRef) -> Option<Record> {
        self.first_index
            .iter_chain(bucket.get())
            .find(|record| are_messages_equal(runtime, record.identity().get(), identity))
    }

    /// The record whose first field equals `identity`.
    #[inline(always)]
    pub(crate) fn find_record(&self, runtime: &Runtime, identity: TermRef) -> Option<Record> {
        if self.len.get() == 0 {
            return None;
        }
        self.search_bucket(runtime, self.first_index.locate_bucket(identity), identity)
    }

    /// The record that the next `try_insert` will return, if the table is empty and has one at hand.
    #[inline(always)]
    pub(super) fn get_placeholder(&self) -> Option<Record> {
        self.placeholder.get()
    }

    /// Returns `Ok` with a new record whose count is 1 and whose first field is `identity`, or `Err` with the record
    /// that has that field. The caller sets the other fields.
    #[inline(always)]
    pub(crate) fn try_insert(&self, runtime: &Runtime, identity: TermRef) -> Result<Record, Record> {
        let Some(record) = self.placeholder.take() else { return self.try_link_record(runtime, identity) };
        record.count.set(1);
        record.identity().set(identity);
        self.len.set(1);
        Ok(record)
    }

    #[inline(never)]
    fn try_link_record(&self, runtime: &Runtime, identity: TermRef) -> Result<Record, Record> {
        let (first, others) = (&self.first_index, &self.other_indexes);
        let bucket = first.locate_bucket(identity);
        if bucket.get().is_some()
            && let Some(existing) = self.search_bucket(runtime, bucket, identity)
        {
            return Err(existing);
        }
        let record = self.free_list.get().unwrap_or_else(|| self.allocate_chunk());
        self.free_list.set(first.get_link(&record).next.get());
        record.count.set(1);
        record.identity().set(identity);
        first.link_record(record, bucket);
        others.iter().for_each(|index| index.link_record(record, index.locate_bucket(identity)));
        self.len.set(self.len.get() + 1);
        if self.len.get() > self.max_len.get() {
            self.resize_indexes();
        }
        Ok(record)
    }

    /// Removes every copy of `record`, which must be in this table.
    #[inline(always)]
    pub(crate) fn remove_record(&self, record: Record) {
        record.count.set(0);
        if self.len.get() == 1 && self.min_len.get() == 0 && !self.has_columns() {
            self.len.set(0);
            self.placeholder.set(Some(record));
        } else {
            self.unlink_record(record);
        }
    }

    #[inline(never)]
    fn unlink_record(&self, record: Record) {
        self.first_index.unlink_record(record);
        self.other_indexes.iter().for_each(|index| index.unlink_record(record));
        self.first_index.get_link(&record).next.set(self.free_list.replace(Some(record)));
        self.len.set(self.len.get() - 1);
        if self.len.get() < self.min_len.get() {
            self.resize_indexes();
        }
    }

    #[cold]
    #[inline(never)]
    fn resize_indexes(&self) {
        let records = self.collect_records();
        let buckets_per_record = if records.len() < MAX_SPARSE_LEN { 16 } else { 4 };
        let bucket_count = match records.len() {
            ..=MAX_UNHASHED_LEN => 0,
            len => (buckets_per_record * len).next_power_of_two(),
        };
        self.min_len.set(bucket_count.div_ceil(16 * buckets_per_record));
        self.max_len.set(MAX_UNHASHED_LEN.max(2 * bucket_count / buckets_per_record));
        self.iter_indexes()
            .filter(|index| !index.key.is_empty())
            .for_each(|index| index.resize(&records, bucket_count));
    }

    /// Fills the free list, and returns its first record.
    #[cold]
    #[inline(never)]
    fn allocate_chunk(&self) -> Record {
        let record_words =
            self.other_indexes.last().unwrap_or(&self.first_index).link_word + size_of::<Link>() / WORD_BYTES;
        let record_count = self.len.get().clamp(MAX_UNHASHED_LEN, MAX_CHUNK_RECORDS);
        let mut chunks = self.chunks.borrow_mut();
        chunks.push(vec![Cell::new(0); record_count * record_words].into());
        for words in chunks[chunks.len() - 1].rchunks(record_words) {
            let record = Record(NonNull::from(words).cast());
            record.table.set(self);
            self.first_index.get_link(&record).next.set(self.free_list.replace(Some(record)));
        }
        self.free_list.get().expect("a chunk has records")
    }
}
