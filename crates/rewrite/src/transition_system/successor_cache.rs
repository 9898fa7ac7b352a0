//! Caches the transitions of states from one command to the next. A file usually checks several properties on one state
//! graph, and only the first check then applies rules.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use tickwright_core::system::{LabelId, StepBuffer, read_varint, write_varint};
use tickwright_core::time::Time;

/// The capacity in bytes and in states while only one system has used the cache, which may never be read.
const INITIAL_CAPACITY: usize = 1 << 20;
const INITIAL_STATE_CAPACITY: usize = 1 << 13;
const MAX_CAPACITY: usize = 16 << 20;
/// It exceeds `INITIAL_CAPACITY`, as the last entry ends beyond that.
const RESERVED_BYTES: usize = 4 * INITIAL_CAPACITY;
/// The cache of one thread takes at most this fraction of the memory limit.
const MEMORY_LIMIT_DIVISOR: u64 = 256;

/// One worker's transitions of deterministic rules. Its states refer to the `SubtermStore` of that worker's pool.
#[derive(Default)]
pub(super) struct SuccessorCache {
    /// For each entry its state and its number of steps, then the label, the duration and the target of each step.
    bytes: Vec<u8>,
    offsets: HashTable<u32>,
    /// 0 while the current system may not use the cache.
    capacity: usize,
    has_earlier_system: bool,
    /// The state that the stepper has loaded, or empty.
    current_state: Vec<u8>,
}

fn write_state(bytes: &mut Vec<u8>, state: &[u8]) {
    write_varint(bytes, state.len() as u64);
    bytes.extend_from_slice(state);
}

fn read_state<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let len = read_varint(bytes) as usize;
    bytes.split_off(..len).expect("an entry is complete")
}

impl SuccessorCache {
    /// Prepares for another system, which has this `memory_limit` if it may use the cache.
    pub(super) fn begin_system(&mut self, memory_limit: Option<u64>) {
        self.has_earlier_system = !self.offsets.is_empty();
        let capacity = if self.has_earlier_system { MAX_CAPACITY } else { INITIAL_CAPACITY };
        self.capacity = memory_limit.map_or(0, |limit| (limit / MEMORY_LIMIT_DIVISOR).min(capacity as u64) as usize);
    }

    #[inline]
    pub(super) fn set_current_state(&mut self, state: &[u8]) {
        self.current_state.clear();
        let has_room = self.bytes.len() < self.capacity && self.offsets.len() < INITIAL_STATE_CAPACITY;
        if has_room || self.has_earlier_system && self.capacity > 0 {
            self.current_state.extend_from_slice(state);
        }
    }

    /// Appends the steps of the current state to `out`. Returns false if they are not cached.
    #[inline]
    pub(super) fn append_cached_steps(&self, out: &mut StepBuffer) -> bool {
        let state = &self.current_state[..];
        let get_entry = |offset: &u32| &self.bytes[*offset as usize..];
        let find_offset =
            || self.offsets.find(FxBuildHasher.hash_one(state), |offset| read_state(&mut get_entry(offset)) == state);
        let Some(entry) = &mut (!state.is_empty()).then(find_offset).flatten().map(get_entry) else { return false };
        read_state(entry);
        for _ in 0..read_varint(entry) {
            let (label, duration) = (LabelId(read_varint(entry) as u32), Time::Integer(read_varint(entry) as i64));
            out.push(label, duration, |bytes| bytes.extend_from_slice(read_state(entry)));
        }
        true
    }

    /// Records the `steps` from `first_index` on as those of the current state, if each has one outcome with an integer
    /// duration.
    #[inline]
    pub(super) fn insert_steps(&mut self, steps: &StepBuffer, first_index: usize) {
        let SuccessorCache { bytes, offsets, current_state, .. } = self;
        if current_state.is_empty() || bytes.len() >= self.capacity {
            return;
        }
        let offset = bytes.len();
        // Untouched capacity costs nothing, whereas each reallocation touches new pages.
        if offset == 0 {
            bytes.reserve(RESERVED_BYTES);
        }
        write_state(bytes, current_state);
        write_varint(bytes, (steps.len() - first_index) as u64);
        for step in steps.iter().skip(first_index) {
            let mut outcomes = step.outcomes();
            let (Some(outcome), None) = (outcomes.next(), outcomes.next()) else { return bytes.truncate(offset) };
            let Time::Integer(duration) = outcome.duration else { return bytes.truncate(offset) };
            write_varint(bytes, step.label.0.into());
            write_varint(bytes, *duration as u64);
            write_state(bytes, outcome.state);
        }
        let rehash = |offset: &u32| FxBuildHasher.hash_one(read_state(&mut &bytes[*offset as usize..]));
        if offsets.len() == offsets.capacity() {
            // Rehashing reads every state again, so the table grows fourfold.
            offsets.reserve(3 * offsets.len(), rehash);
        }
        offsets.insert_unique(FxBuildHasher.hash_one(&current_state[..]), offset as u32, rehash);
    }
}
