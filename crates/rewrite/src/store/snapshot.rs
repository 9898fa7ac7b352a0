//! The configuration of a store as an immutable term. It is built only when something reads the state, from the
//! previous snapshot and the records that have changed since.

use std::cell::{Cell, RefCell};

use smallvec::SmallVec;

use super::Store;
use super::table::{CLASS_FIELD, ChangeLists, FIRST_COLUMN_FIELD, REST_FIELD, Record};
use crate::heap::TermRef;
use crate::runtime::Runtime;

pub(super) struct Snapshot {
    /// `NONE` if it is empty.
    pub configuration: Cell<TermRef>,
    /// The list `ChangeLists::SINCE_SNAPSHOT`.
    pub newer_records: RefCell<Vec<Record>>,
}

impl Default for Snapshot {
    fn default() -> Snapshot {
        Snapshot { configuration: Cell::new(TermRef::NONE), newer_records: RefCell::default() }
    }
}

impl Snapshot {
    pub(super) fn clear(&self) {
        self.configuration.set(TermRef::NONE);
        for record in self.newer_records.borrow_mut().drain(..) {
            record.listed_in.update(|lists| lists - ChangeLists::SINCE_SNAPSHOT);
            record.snapshot_count.set(0);
        }
    }
}

impl Store {
    /// The attribute set of the object in `record`.
    pub(crate) fn build_attributes(&self, runtime: &Runtime, record: Record) -> TermRef {
        let objects = self.schema.objects.as_ref().expect("the record is an object");
        let (fields, columns) = (record.fields(), self.schema.tables[record.table().id].columns.iter().flatten());
        let attributes = columns.zip(&fields[FIRST_COLUMN_FIELD..]).filter_map(|((symbol, _), value)| {
            value.get().to_option().map(|value| runtime.make_node(*symbol, &[value]))
        });
        let attribute_sets = runtime.get_collection_ops(objects.attribute_union);
        let attributes: SmallVec<TermRef, 8> = attributes.collect();
        attribute_sets.or_identity(attribute_sets.update_multiset(fields[REST_FIELD].get(), &[], &attributes))
    }

    pub(crate) fn build_element(&self, runtime: &Runtime, record: Record) -> TermRef {
        let identity = record.identity().get();
        match &self.schema.objects {
            Some(objects) if record.table().has_columns() => {
                let arguments = [identity, record.fields()[CLASS_FIELD].get(), self.build_attributes(runtime, record)];
                runtime.make_node(objects.constructor, &arguments)
            }
            _ => identity,
        }
    }

    /// The whole state, within `{_}`.
    pub(crate) fn build_state(&self, runtime: &Runtime) -> TermRef {
        let (multisets, old) = (runtime.get_collection_ops(self.schema.union), self.snapshot.configuration.get());
        let (mut removed_indices, mut added) = (SmallVec::<usize, 8>::new(), SmallVec::<TermRef, 8>::new());
        for record in self.snapshot.newer_records.borrow_mut().drain(..) {
            record.listed_in.update(|lists| lists - ChangeLists::SINCE_SNAPSHOT);
            let (count, old_term) = (record.count.get(), record.snapshot_term.get());
            let old_count = record.snapshot_count.replace(count as u32) as usize;
            let term = if count > 0 { self.build_element(runtime, record) } else { TermRef::NONE };
            let common_count = if term == old_term { count.min(old_count) } else { 0 };
            if old_count > common_count {
                let is_union = old.has_tag(multisets.theory_data.tag);
                let start = if is_union { multisets.search_element(old, old_term) } else { Ok(0) };
                let start = start.expect("the snapshot has the element");
                removed_indices.extend(start..start + old_count - common_count);
            }
            added.extend(std::iter::repeat_n(term, count - common_count));
            record.snapshot_term.set(term);
            self.list_young_record(record);
        }
        let configuration = multisets.update_multiset(old, &removed_indices, &added);
        self.snapshot.configuration.set(configuration);
        runtime.make_node(self.schema.wrapper, &[multisets.or_identity(configuration)])
    }
}
