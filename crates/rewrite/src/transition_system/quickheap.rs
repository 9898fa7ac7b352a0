//! A priority queue of events by incremental quicksort (a quickheap): a short sorted array of the earliest events, and
//! a stack of unsorted buckets of which only the earliest is ever partitioned. An event costs O(log n) amortized.
//!
//! Events with one constant delay, such as timeouts, arrive in order. They wait in a FIFO list instead, at O(1) each.
//!
//! Invariant: no event of `front` is due after an event of a bucket, no event of a bucket is due after one of a bucket
//! below it, no event of `ordered` is due before the earliest of `front`, and `front` is empty only if the queue is.

use std::collections::VecDeque;

use crate::heap::TermRef;

/// The length of the arrays of `front`, with the sentinel. A power of two, so that an index needs no bounds check.
const FRONT_CAPACITY: usize = 32;
/// A bucket of up to this many events is sorted into `front`. A longer one is partitioned first.
const MAX_SORTED_BUCKET_LEN: usize = 12;
/// A shorter queue has no use for `QuickHeap::ordered`.
const MIN_LEN_FOR_ORDERED: usize = 16;
/// Later than every event.
const NEVER: u64 = u64::MAX;

/// Events that are due together are delivered together, so ties need no rule.
#[derive(Clone, Copy)]
pub(super) struct Event {
    /// The bits of a non-negative float or integer.
    pub due: u64,
    pub payload: TermRef,
}

#[derive(Clone)]
pub(super) struct QuickHeap {
    /// The times of `front` in descending order at `1..=front_len`, after the sentinel `NEVER`.
    front_times: [u64; FRONT_CAPACITY],
    front_payloads: [TermRef; FRONT_CAPACITY],
    front_len: usize,
    /// The last of `lower_bounds`, or `NEVER`.
    horizon: u64,
    /// No event of a bucket is due before its lower bound. They are in descending order.
    lower_bounds: Vec<u64>,
    /// One for each lower bound, and then empty ones whose memory is reused.
    buckets: Vec<Vec<Event>>,
    /// The number of events that are not in `front`.
    later_count: usize,
    /// Events in ascending order.
    ordered: VecDeque<Event>,
    /// The time of the first of `ordered`, or `NEVER`.
    ordered_due: u64,
    /// The delay of the events of `ordered`. While there are none, that of the latest `push_with_delay`.
    ordered_delay: u64,
}

impl Default for QuickHeap {
    fn default() -> QuickHeap {
        QuickHeap {
            front_times: [NEVER; FRONT_CAPACITY],
            front_payloads: [TermRef::NONE; FRONT_CAPACITY],
            front_len: 0,
            horizon: NEVER,
            lower_bounds: Vec::new(),
            buckets: Vec::new(),
            later_count: 0,
            ordered: VecDeque::new(),
            ordered_due: NEVER,
            ordered_delay: NEVER,
        }
    }
}

impl QuickHeap {
    pub(super) fn clear(&mut self) {
        self.buckets[..self.lower_bounds.len()].iter_mut().for_each(Vec::clear);
        self.lower_bounds.clear();
        self.ordered.clear();
        (self.front_len, self.horizon, self.later_count, self.ordered_due) = (0, NEVER, 0, NEVER);
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.front_len + self.later_count
    }

    #[inline(always)]
    fn get_front_event(&self, index: usize) -> Event {
        Event { due: self.front_times[index % FRONT_CAPACITY], payload: self.front_payloads[index % FRONT_CAPACITY] }
    }

    #[inline(always)]
    fn set_front_event(&mut self, index: usize, event: Event) {
        self.front_times[index % FRONT_CAPACITY] = event.due;
        self.front_payloads[index % FRONT_CAPACITY] = event.payload;
    }

    #[inline(always)]
    pub(super) fn peek(&self) -> Option<Event> {
        (self.front_len > 0).then(|| self.get_front_event(self.front_len))
    }

    /// The time of the earliest event, or a later word than any time.
    #[inline(always)]
    pub(super) fn peek_time(&self) -> u64 {
        self.get_front_event(self.front_len).due
    }

    /// Adds `event` if that takes only an insertion into `front`.
    #[inline(always)]
    pub(super) fn try_push_front(&mut self, event: Event) -> bool {
        let fits = event.due < self.horizon && self.front_len < FRONT_CAPACITY - 1;
        if fits {
            self.insert_sorted(event);
        }
        fits
    }

    #[inline(always)]
    fn insert_sorted(&mut self, event: Event) {
        let mut index = self.front_len;
        self.front_len += 1;
        while self.get_front_event(index).due < event.due {
            self.set_front_event(index + 1, self.get_front_event(index));
            index -= 1;
        }
        self.set_front_event(index + 1, event);
    }

    /// As `push`, for an `event` that is due after a delay with these bits.
    #[inline(always)]
    pub(super) fn push_with_delay(&mut self, event: Event, delay: u64) {
        if delay == self.ordered_delay
            && self.len() >= MIN_LEN_FOR_ORDERED
            && self.ordered.back().map_or(self.peek_time(), |last| last.due) <= event.due
        {
            self.ordered.push_back(event);
            (self.ordered_due, self.later_count) = (self.ordered_due.min(event.due), self.later_count + 1);
            return;
        }
        if self.ordered_due == NEVER {
            self.ordered_delay = delay;
        }
        self.push(event);
    }

    #[inline(always)]
    pub(super) fn push(&mut self, event: Event) {
        if self.front_len == FRONT_CAPACITY - 1 {
            self.spill_front();
        }
        if event.due < self.horizon {
            return self.insert_sorted(event);
        }
        self.buckets[self.lower_bounds.partition_point(|bound| *bound > event.due)].push(event);
        self.later_count += 1;
    }

    /// Pushes an empty bucket, and returns its index.
    fn open_bucket(&mut self, lower_bound: u64) -> usize {
        self.lower_bounds.push(lower_bound);
        if self.buckets.len() < self.lower_bounds.len() {
            self.buckets.push(Vec::new());
        }
        self.lower_bounds.len() - 1
    }

    /// Moves the later half of `front` to a new bucket.
    #[cold]
    fn spill_front(&mut self) {
        let count = FRONT_CAPACITY / 2;
        self.horizon = self.front_times[count];
        let bucket = self.open_bucket(self.horizon);
        for index in 1..=count {
            let event = self.get_front_event(index);
            self.buckets[bucket].push(event);
        }
        self.front_times.copy_within(count + 1.., 1);
        self.front_payloads.copy_within(count + 1.., 1);
        (self.front_len, self.later_count) = (self.front_len - count, self.later_count + count);
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Event> {
        let event = self.peek()?;
        self.front_len -= 1;
        if self.horizon != NEVER && self.front_len == 0 {
            self.refill_front();
        }
        self.promote_ordered();
        Some(event)
    }

    /// Moves the first of `ordered` to `front`, which must have room, if it is earlier than all there.
    #[inline(always)]
    fn promote_ordered(&mut self) {
        if self.ordered_due < self.peek_time()
            && let Some(event) = self.ordered.pop_front()
        {
            (self.front_len, self.later_count) = (self.front_len + 1, self.later_count - 1);
            self.set_front_event(self.front_len, event);
            self.ordered_due = self.ordered.front().map_or(NEVER, |next| next.due);
        }
    }

    #[inline(never)]
    fn refill_front(&mut self) {
        while self.front_len == 0
            && let Some(top) = self.lower_bounds.len().checked_sub(1)
        {
            let mut events = std::mem::take(&mut self.buckets[top]);
            if events.len() <= MAX_SORTED_BUCKET_LEN {
                self.later_count -= events.len();
                events.drain(..).rev().for_each(|event| self.insert_sorted(event));
                self.lower_bounds.pop();
            } else {
                let (moved_from, pivot) = partition_events(&mut events);
                let lower_bound = std::mem::replace(&mut self.lower_bounds[top], pivot);
                let earlier = self.open_bucket(lower_bound);
                self.buckets[earlier].extend_from_slice(&events[moved_from..]);
                events.truncate(moved_from);
            }
            self.buckets[top] = events;
        }
        self.horizon = self.lower_bounds.last().copied().unwrap_or(NEVER);
    }

    /// A faster `filter_map_payloads` that removes the few events for which `is_removed` holds.
    #[inline(always)]
    pub(super) fn remove_payloads(&mut self, is_removed: impl Fn(TermRef) -> bool) {
        if self.later_count > 0 || self.horizon != NEVER {
            return self.filter_map_payloads(|payload| (!is_removed(payload)).then_some(payload));
        }
        let (mut end, is_removed) = (self.front_len + 1, |payload: &TermRef| is_removed(*payload));
        while let Some(offset) = self.front_payloads[1..end].iter().rposition(is_removed) {
            end = offset + 1;
            (end..self.front_len).for_each(|index| self.set_front_event(index, self.get_front_event(index + 1)));
            self.front_len -= 1;
        }
    }

    /// Replaces the payload of each event, and removes those for which `map` returns `None`.
    #[inline(never)]
    pub(super) fn filter_map_payloads(&mut self, mut map: impl FnMut(TermRef) -> Option<TermRef>) {
        let mut len = 0;
        for index in 1..self.front_len + 1 {
            let Event { due, payload } = self.get_front_event(index);
            if let Some(payload) = map(payload) {
                len += 1;
                self.set_front_event(len, Event { due, payload });
            }
        }
        self.front_len = len;
        if self.horizon != NEVER {
            let buckets = &mut self.buckets[..self.lower_bounds.len()];
            for bucket in buckets.iter_mut() {
                bucket.retain_mut(|event| map(event.payload).map(|payload| event.payload = payload).is_some());
            }
            self.later_count = buckets.iter().map(Vec::len).sum::<usize>() + self.ordered.len();
            self.refill_front();
        }
        if self.ordered_due != NEVER {
            self.later_count -= self.ordered.len();
            self.ordered.retain_mut(|event| map(event.payload).map(|payload| event.payload = payload).is_some());
            self.later_count += self.ordered.len();
            self.ordered_due = self.ordered.front().map_or(NEVER, |event| event.due);
            self.promote_ordered();
        }
    }

    /// In no order.
    pub(super) fn iter(&self) -> impl Iterator<Item = Event> {
        let bucketed = self.buckets[..self.lower_bounds.len()].iter().flatten().copied();
        (1..=self.front_len)
            .map(|index| self.get_front_event(index))
            .chain(bucketed)
            .chain(self.ordered.iter().copied())
    }
}

/// Returns `(count, pivot)`, with the first `count` of `events` due at or after `pivot` and the others at or before it.
/// Each part has at least a sixteenth of the events, and at least one.
fn partition_events(events: &mut [Event]) -> (usize, u64) {
    let len = events.len();
    let [a, b, c] = [len / 4, len / 2, len - 1 - len / 4].map(|index| events[index].due);
    let (pivot, mut count) = (a.min(b).max(a.max(b).min(c)), 0);
    // Lomuto's partition, without an unpredictable branch.
    for index in 0..len {
        let is_later = events[index].due > pivot;
        events.swap(index, count);
        count += usize::from(is_later);
    }
    if count.min(len - count) > len / 16 {
        return (count, pivot);
    }
    (len / 2, events.select_nth_unstable_by_key(len / 2, |event| std::cmp::Reverse(event.due)).1.due)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng};
    use tickwright_core::system::RandomGenerator;

    use super::*;

    #[test]
    fn pops_in_the_order_of_a_sorted_set() {
        let mut random = RandomGenerator::seed_from_u64(1);
        for (max_delay, push_probability) in [(3, 0.6), (40, 0.5), (40, 0.47), (1 << 40, 0.52), (1 << 40, 0.9)] {
            let (mut heap, mut expected, mut now) = (QuickHeap::default(), BTreeSet::new(), 0);
            let mut has_used_ordered = false;
            for serial in 0..8000 {
                if serial < 4000 && random.random_bool(push_probability) {
                    let is_timeout = serial % 2000 < 1000 && random.random_bool(0.5);
                    let delay = if is_timeout { max_delay / 2 } else { random.random_range(0..max_delay) };
                    let due = now + delay;
                    heap.push_with_delay(Event { due, payload: TermRef::from_usize(serial) }, delay);
                    has_used_ordered |= !heap.ordered.is_empty();
                    expected.insert((due, TermRef::from_usize(serial).bits()));
                } else if serial % 500 == 0 {
                    heap.remove_payloads(|payload| payload.bits() % 3 == 0);
                    expected.retain(|(_, payload)| payload % 3 != 0);
                } else if let Some(event) = heap.pop() {
                    now = event.due;
                    assert_eq!(Some(now), expected.first().map(|(due, _)| *due));
                    assert!(expected.remove(&(now, event.payload.bits())));
                    assert_eq!(heap.peek_time(), expected.first().map_or(NEVER, |(due, _)| *due));
                }
                assert_eq!((heap.len(), heap.peek().is_none()), (expected.len(), expected.is_empty()));
            }
            assert!(has_used_ordered || push_probability < 0.5);
        }
    }
}
