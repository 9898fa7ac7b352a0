//! The visited set: interns states and assigns ids in discovery order.

use std::hash::Hasher;
use std::hint::black_box;

use rustc_hash::FxHasher;

use super::resource_monitor::estimate_vec_growth_bytes;

/// A table with at most this many slots fits in the CPU cache, and needs no prefetching.
const CACHED_SLOTS: usize = 1 << 15;

pub(crate) fn hash_state(state: &[u8]) -> u32 {
    let mut hasher = FxHasher::default();
    hasher.write(state);
    hasher.finish() as u32
}

/// States are stored contiguously. The hash table is custom, because prefetching needs the bucket index of a hash.
pub(crate) struct StateTable {
    bytes: Vec<u8>,
    /// The low 32 bits of each state's start offset, and the ids at which the offset wraps around.
    starts: Vec<u32>,
    wraps: Vec<usize>,
    /// Linear probing. A slot is zero, or holds the hash in its high 32 bits and the id plus 1 in its low 32 bits.
    slots: Vec<u64>,
}

impl Default for StateTable {
    fn default() -> StateTable {
        StateTable { bytes: Vec::new(), starts: vec![0], wraps: Vec::new(), slots: vec![0; 16] }
    }
}

impl StateTable {
    /// Ids and hashes have 32 bits, and the load factor is at most 3/4.
    pub(crate) const MAX_STATES: u64 = 3 << 30;

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// The extra bytes that an imminent reallocation will need.
    pub(crate) fn pending_growth_bytes(&self) -> usize {
        let is_near_capacity = self.len() > self.slots.len() / 32 * 23;
        estimate_vec_growth_bytes(&self.bytes)
            + estimate_vec_growth_bytes(&self.starts)
            + usize::from(is_near_capacity) * 2 * size_of_val(&self.slots[..])
    }

    #[inline]
    pub(crate) fn get(&self, id: u32) -> &[u8] {
        let id = id as usize;
        &self.bytes[self.start_offset(id)..][..self.starts[id + 1].wrapping_sub(self.starts[id]) as usize]
    }

    #[inline]
    fn start_offset(&self, id: usize) -> usize {
        if self.wraps.is_empty() {
            return self.starts[id] as usize;
        }
        std::hint::cold_path();
        ((self.wraps.iter().filter(|&&wrap| wrap <= id).count() as u64) << 32 | u64::from(self.starts[id])) as usize
    }

    /// The index is monotonic in `hash`, so rehashing accesses memory sequentially.
    #[inline]
    fn get_bucket_index(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    pub(crate) fn intern_state(&mut self, state: &[u8], hash: u32) -> u32 {
        let mut index = self.get_bucket_index(hash);
        while let slot @ 1.. = self.slots[index] {
            if (slot >> 32) as u32 == hash && self.get(slot as u32 - 1) == state {
                return slot as u32 - 1;
            }
            index = (index + 1) & (self.slots.len() - 1);
        }
        self.insert_state(state, hash, index)
    }

    /// Adds a new `state` in the empty slot at `index`, and returns its id.
    #[inline(never)]
    fn insert_state(&mut self, state: &[u8], hash: u32, index: usize) -> u32 {
        self.bytes.extend_from_slice(state);
        self.starts.push(self.bytes.len() as u32);
        if self.bytes.len() as u64 >> 32 > self.wraps.len() as u64 {
            self.wraps.push(self.len());
        }
        self.slots[index] = u64::from(hash) << 32 | self.len() as u64;
        if self.len() > self.slots.len() / 4 * 3 {
            self.grow_buckets();
        }
        self.len() as u32 - 1
    }

    /// Prefetches the memory that `intern` will read for `hashes`. The loads of one pass are independent, so their
    /// cache misses overlap.
    pub(crate) fn prefetch_buckets(&self, hashes: &[u32], scratch: &mut Vec<usize>) {
        if self.slots.len() <= CACHED_SLOTS {
            return;
        }
        black_box(hashes.iter().fold(0, |sum, &hash| sum ^ self.slots[self.get_bucket_index(hash)]));
        scratch.clear();
        scratch.extend(hashes.iter().map(|&hash| {
            let bucket = self.get_bucket_index(hash);
            let nearby = (0..4).map(|offset| self.slots[(bucket + offset) & (self.slots.len() - 1)]);
            let found = nearby.fold(0, |found, slot| if (slot >> 32) as u32 == hash { slot as u32 } else { found });
            found.saturating_sub(1) as usize
        }));
        scratch.iter_mut().for_each(|item| *item = self.start_offset(*item));
        black_box(scratch.iter().fold(0, |sum, &start| sum ^ self.bytes.get(start).copied().unwrap_or(0)));
    }

    /// Doubles the table in place, from the highest index down. An entry whose bucket is in the unmoved part is
    /// deferred.
    #[cold]
    fn grow_buckets(&mut self) {
        let old = self.slots.len();
        self.slots.resize(2 * old, 0);
        let mut deferred = Vec::new();
        for from in (0..old).rev() {
            let slot @ 1.. = std::mem::take(&mut self.slots[from]) else { continue };
            let bucket = self.get_bucket_index((slot >> 32) as u32);
            match self.slots[bucket..].iter_mut().find(|other| **other == 0) {
                Some(free) if bucket >= from => *free = slot,
                _ => deferred.push(slot),
            }
        }
        for slot in deferred {
            let mut index = self.get_bucket_index((slot >> 32) as u32);
            while self.slots[index] != 0 {
                index = (index + 1) & (2 * old - 1);
            }
            self.slots[index] = slot;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_ids_are_stable_under_hash_collisions() {
        let hashes: [fn(u32) -> u32; 4] = [|n| hash_state(&n.to_le_bytes()), |_| 0, |n| u32::MAX - n % 3, |n| n << 24];
        for hash in hashes {
            let mut states = StateTable::default();
            for id in (0..700u32).chain(0..700) {
                assert_eq!(states.intern_state(&id.to_le_bytes(), hash(id)), id);
            }
        }
    }
}
