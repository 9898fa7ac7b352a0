//! The simulation clock and the future event list of EVENT-QUEUE.
//!
//! Cancelling in a long queue is lazy deletion: the equal messages of a cancelled operator share a `MessageGroup`,
//! which is marked dead in O(1). The payload of an event is its message, or as a small integer the index of its group.
//! Invariant: the earliest event of each heap is live.

use std::cmp::Reverse;

use hashbrown::HashTable;
use priority_queue::PriorityQueue;
use rustc_hash::FxBuildHasher;
use tickwright_core::time::Time;

use super::quickheap::{Event, QuickHeap};
use crate::heap::{CellKind, Marker, Tag, TermRef};
use crate::runtime::Runtime;
use crate::store::{are_messages_equal, combine_hashes, hash_bounded};

/// Up to this many events are traced in every collection. With more, each is added to the remembered set.
const MAX_TRACED_EVENTS: usize = 256;
/// Up to this many events, `cancel` scans them.
const MAX_SCANNED_EVENTS: usize = 32;

/// Each integer up to this is a float.
const MAX_WINDOW_INTEGER: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// Each serial number and payload, with the time that it is due.
type ExactQueue = PriorityQueue<(u64, TermRef), Reverse<Time>, FxBuildHasher>;

/// The pending copies of one message.
#[derive(Clone)]
struct MessageGroup {
    /// `NONE` once it is cancelled.
    message: TermRef,
    hash: u64,
    event_count: usize,
}

#[derive(Clone, Default)]
struct CancellationIndex {
    /// The operators whose messages are grouped.
    tags: Vec<Tag>,
    groups: Vec<MessageGroup>,
    free_groups: Vec<usize>,
    live_groups: HashTable<usize>,
    dead_event_count: usize,
}

impl CancellationIndex {
    #[inline(always)]
    fn is_grouped(&self, message: TermRef) -> bool {
        let mut tags = self.tags.iter();
        message.is_small() || tags.any(|tag| *tag == message.header().tag)
    }

    /// Returns the payload of a new event for `message`.
    #[inline(never)]
    fn add_event(&mut self, runtime: &Runtime, message: TermRef) -> TermRef {
        let (hash, groups) = (combine_hashes(0, hash_bounded(message)), &mut self.groups);
        let is_equal = |index: &usize| are_messages_equal(runtime, groups[*index].message, message);
        let entry = self.live_groups.entry(hash, is_equal, |index| groups[*index].hash);
        let index = *entry
            .or_insert_with(|| {
                let (group, index) = (MessageGroup { message, hash, event_count: 0 }, self.free_groups.pop());
                match index {
                    Some(index) => groups[index] = group,
                    None => groups.push(group),
                }
                index.unwrap_or(groups.len() - 1)
            })
            .get();
        groups[index].event_count += 1;
        TermRef::from_usize(index)
    }

    /// The message of an event, or `NONE` if it is cancelled.
    #[inline(always)]
    fn get_message(&self, payload: TermRef) -> TermRef {
        payload.as_small().map_or(payload, |index| self.groups[index as usize].message)
    }

    /// Accounts for an event of the group `index` that has left the queue, and returns its message.
    #[inline(never)]
    fn remove_event(&mut self, index: usize) -> TermRef {
        let group = &mut self.groups[index];
        group.event_count -= 1;
        self.dead_event_count -= usize::from(group.message.is_none());
        if group.event_count == 0 {
            _ = self.live_groups.find_entry(group.hash, |live| *live == index).map(|entry| entry.remove());
            self.free_groups.push(index);
        }
        group.message
    }

    fn cancel_group(&mut self, runtime: &Runtime, message: TermRef) {
        let is_equal = |index: &usize| are_messages_equal(runtime, self.groups[*index].message, message);
        if let Ok(entry) = self.live_groups.find_entry(combine_hashes(0, hash_bounded(message)), is_equal) {
            let group = &mut self.groups[entry.remove().0];
            group.message = TermRef::NONE;
            self.dead_event_count += group.event_count;
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct EventQueue {
    pub now: Time,
    /// The time last set by a clock outside the model.
    pub external_time: Time,
    /// The events whose times are all floats or all integers. These are not negative, so their bits are ordered.
    words: QuickHeap,
    has_float_words: bool,
    /// See `open_window`. Whatever changes `has_float_words` or adds to `exact` sets it to 0.
    window_end: u64,
    /// The other events.
    exact: ExactQueue,
    next_serial: u64,
    index: CancellationIndex,
    /// Every pending message has been marked or remembered.
    is_remembered: bool,
}

impl EventQueue {
    pub(crate) fn clear(&mut self) {
        self.words.clear();
        self.exact.clear();
        (self.now, self.is_remembered) = (Time::ZERO, false);
        if !self.index.groups.is_empty() {
            self.index = CancellationIndex::default();
        }
    }

    /// The number of events, with the dead ones.
    #[inline(always)]
    fn len(&self) -> usize {
        self.words.len() + self.exact.len()
    }

    /// An estimate of the queue's own memory, which allows for the growth of its arrays.
    pub(crate) fn count_bytes(&self) -> usize {
        2 * (self.len() * 2 * size_of::<Event>() + size_of_val(&self.index.groups[..]))
    }

    #[inline(always)]
    fn decode_time(&self, word: u64) -> Time {
        if self.has_float_words { Time::from_f64(f64::from_bits(word)) } else { Time::Integer(word as i64) }
    }

    /// A faster `schedule_after_float` for an event that is among the earliest and needs no bookkeeping. If it returns
    /// false, nothing has changed.
    #[inline(always)]
    pub(crate) fn try_schedule_soon(&mut self, message: TermRef, delay: f64) -> bool {
        let Time::Float(now) = self.now else { return false };
        delay.to_bits() < f64::INFINITY.to_bits()
            && self.has_float_words
            && !self.is_remembered
            && !self.index.is_grouped(message)
            && self.words.try_push_front(Event { due: (now.0 + delay).to_bits(), payload: message })
    }

    /// Returns `None` if `delay` is negative or not a number. A message with an infinite delay is dropped.
    #[inline(always)]
    pub(crate) fn schedule_after_float(&mut self, runtime: &Runtime, message: TermRef, delay: f64) -> Option<()> {
        match delay {
            f64::INFINITY => {}
            0.0.. => self.schedule_message(runtime, message, &Time::from_f64(delay)),
            _ => return None,
        }
        Some(())
    }

    /// `delay` is not negative.
    #[inline(always)]
    pub(crate) fn schedule_message(&mut self, runtime: &Runtime, message: TermRef, delay: &Time) {
        let payload = if self.index.is_grouped(message) { self.index.add_event(runtime, message) } else { message };
        match (&self.now, delay) {
            (Time::Float(now), Time::Float(delay)) if self.has_float_words => {
                self.words.push_with_delay(Event { due: (now.0 + delay.0).to_bits(), payload }, delay.0.to_bits())
            }
            (Time::Integer(now), Time::Integer(delay))
                if !self.has_float_words
                    && let Some(due) = now.checked_add(*delay) =>
            {
                self.words.push_with_delay(Event { due: due as u64, payload }, *delay as u64)
            }
            _ => self.push_event(delay.clone(), payload),
        }
        if self.is_remembered {
            runtime.heap.remember_term(message);
        } else if self.len() > MAX_TRACED_EVENTS {
            self.remember_messages(runtime);
        }
    }

    #[inline(never)]
    fn push_event(&mut self, delay: Time, payload: TermRef) {
        let due = &self.now + &delay;
        self.window_end = 0;
        if self.words.len() == 0 {
            self.has_float_words = matches!(due, Time::Float(_));
        }
        match due {
            Time::Float(due) if self.has_float_words => self.words.push(Event { due: due.0.to_bits(), payload }),
            Time::Integer(due) if !self.has_float_words => self.words.push(Event { due: due as u64, payload }),
            due => {
                self.next_serial += 1;
                self.exact.push((self.next_serial, payload), Reverse(due));
            }
        }
    }

    #[cold]
    fn remember_messages(&mut self, runtime: &Runtime) {
        self.iter_messages().for_each(|message| runtime.heap.remember_term(message));
        self.is_remembered = true;
    }

    /// Removes each pending copy of `message`.
    pub(crate) fn cancel_message(&mut self, runtime: &Runtime, message: TermRef) {
        if !self.index.is_grouped(message) {
            let tag = message.header().tag;
            if self.len() <= MAX_SCANNED_EVENTS {
                return self.remove_equal_events(runtime, message);
            }
            self.index.tags.push(tag);
            self.map_payloads(|index, it| Some(if it.has_tag(tag) { index.add_event(runtime, it) } else { it }));
        }
        self.index.cancel_group(runtime, message);
        if 2 * self.index.dead_event_count > self.len() + MAX_SCANNED_EVENTS {
            self.map_payloads(|index, payload| {
                let dead_group = payload.as_small().filter(|_| index.get_message(payload).is_none());
                dead_group.map(|group| index.remove_event(group as usize)).is_none().then_some(payload)
            });
        }
        self.drop_dead_events();
    }

    #[inline(always)]
    fn remove_equal_events(&mut self, runtime: &Runtime, message: TermRef) {
        // Most other messages of its operator differ in its first number.
        let (tag, fields) = (message.header().tag, message.fields());
        let is_number = |field: &TermRef| field.is_small() || field.as_float().is_some();
        let is_equal = |other| are_messages_equal(runtime, message, other);
        match fields.iter().position(is_number).filter(|_| message.cell_kind() == CellKind::Free) {
            Some(index) if let Some(key) = fields[index].as_float() => self
                .words
                .remove_payloads(|it| it.has_tag(tag) && it.get_field(index).as_float() == Some(key) && is_equal(it)),
            Some(index) => {
                self.words.remove_payloads(|it| it.has_tag(tag) && it.get_field(index) == fields[index] && is_equal(it))
            }
            None => self.words.remove_payloads(|it| it.has_tag(tag) && is_equal(it)),
        }
        if !self.exact.is_empty() {
            self.exact.retain(|(_, payload), _| !runtime.are_equal(message, *payload));
        }
        if self.index.dead_event_count > 0 {
            self.drop_dead_events();
        }
    }

    /// Replaces the payload of each event, and removes those for which `map` returns `None`.
    #[inline(never)]
    fn map_payloads(&mut self, mut map: impl FnMut(&mut CancellationIndex, TermRef) -> Option<TermRef>) {
        self.words.filter_map_payloads(|payload| map(&mut self.index, payload));
        let exact = std::mem::take(&mut self.exact).into_iter();
        self.exact = exact
            .filter_map(|((serial, payload), due)| Some(((serial, map(&mut self.index, payload)?), due)))
            .collect();
    }

    /// Restores the invariant that the earliest events are live.
    #[inline(never)]
    fn drop_dead_events(&mut self) {
        while self.index.dead_event_count > 0 {
            let is_dead = |payload| self.index.get_message(payload).is_none();
            let payload = if self.words.peek().is_some_and(|event| is_dead(event.payload)) {
                self.words.pop().map(|event| event.payload)
            } else if self.exact.peek().is_some_and(|((_, payload), _)| is_dead(*payload)) {
                self.exact.pop().map(|((_, payload), _)| payload)
            } else {
                return;
            };
            payload.and_then(TermRef::as_small).inspect(|group| _ = self.index.remove_event(*group as usize));
        }
    }

    /// Returns the clock and the time of the next event, if all times are floats.
    #[inline(always)]
    pub(crate) fn peek_float_times(&mut self) -> Option<(&mut f64, f64)> {
        match &mut self.now {
            Time::Float(now) if self.has_float_words && self.exact.is_empty() => {
                Some((&mut now.0, f64::from_bits(self.words.peek()?.due)))
            }
            _ => None,
        }
    }

    /// Lets `advance_in_window` reach the events before the time `end`, if times are floats or small integers. A window of
    /// floats ends by twice the current time, so that each difference of its times is exact (Sterbenz's lemma).
    #[inline(always)]
    pub(crate) fn open_window(&mut self, end: f64) {
        self.window_end = match self.now {
            _ if !self.exact.is_empty() => 0,
            Time::Float(now) if self.has_float_words => end.clamp(0.0, 2.0 * now.0).to_bits(),
            Time::Integer(_) if !self.has_float_words => end.min(MAX_WINDOW_INTEGER) as u64,
            _ => 0,
        };
    }

    #[inline(always)]
    pub(crate) fn has_event_in_window(&self) -> bool {
        self.words.peek_time() < self.window_end
    }

    /// If `has_event_in_window`, advances the clock to the earliest event, and returns the bits of the old and the new
    /// time.
    #[inline(always)]
    pub(crate) fn advance_in_window<const IS_FLOAT: bool>(&mut self) -> [u64; 2] {
        let due = self.words.peek_time();
        match &mut self.now {
            Time::Float(now) if IS_FLOAT => [std::mem::replace(&mut now.0, f64::from_bits(due)).to_bits(), due],
            Time::Integer(now) if !IS_FLOAT => [std::mem::replace(now, due as i64) as u64, due],
            _ => unreachable!("the clock keeps its type while the window is open"),
        }
    }

    #[inline(always)]
    pub(crate) fn peek_due_time(&self) -> Option<Time> {
        let due = self.words.peek().map(|event| self.decode_time(event.due));
        if self.exact.is_empty() { due } else { self.find_earlier_time(due) }
    }

    #[inline(never)]
    fn find_earlier_time(&self, due: Option<Time>) -> Option<Time> {
        due.into_iter().chain(self.exact.peek().map(|(_, due)| due.0.clone())).min()
    }

    /// Takes the earliest event, which is due now. Returns its message, and false if no other is due with it.
    #[inline(always)]
    pub(crate) fn pop_earliest(&mut self) -> (TermRef, bool) {
        if !self.exact.is_empty() {
            std::hint::cold_path();
            let payload = self.pop_due_exactly().expect("an event is due");
            return (self.release_payload(payload), true);
        }
        self.pop_earliest_word()
    }

    /// As `pop_earliest`, after `advance_in_window`.
    #[inline(always)]
    pub(crate) fn pop_earliest_word(&mut self) -> (TermRef, bool) {
        let Event { due, payload } = self.words.pop().expect("an event is due");
        (self.release_payload(payload), self.words.peek_time() == due)
    }

    #[inline(always)]
    fn release_payload(&mut self, payload: TermRef) -> TermRef {
        let message = payload.as_small().map_or(payload, |group| self.index.remove_event(group as usize));
        let may_be_dead = |event: Event| event.payload.is_small();
        if self.index.dead_event_count > 0 && (self.words.peek().is_some_and(may_be_dead) || !self.exact.is_empty()) {
            self.drop_dead_events();
        }
        message
    }

    /// Takes a message that is due now.
    #[inline(always)]
    pub(crate) fn pop_due(&mut self) -> Option<TermRef> {
        let now = match self.now {
            _ if !self.exact.is_empty() => None,
            Time::Float(now) if self.has_float_words => Some(now.0.to_bits()),
            Time::Integer(now) if !self.has_float_words => Some(now as u64),
            _ => None,
        };
        let payload = match now {
            Some(now) if self.words.peek()?.due <= now => self.words.pop()?.payload,
            Some(_) => return None,
            None => self.pop_due_exactly()?,
        };
        Some(self.release_payload(payload))
    }

    #[inline(never)]
    fn pop_due_exactly(&mut self) -> Option<TermRef> {
        if self.words.peek().is_some_and(|event| self.decode_time(event.due) <= self.now) {
            return self.words.pop().map(|event| event.payload);
        }
        self.exact.peek().filter(|(_, due)| due.0 <= self.now)?;
        self.exact.pop().map(|((_, payload), _)| payload)
    }

    fn iter_messages(&self) -> impl Iterator<Item = TermRef> {
        let payloads = self.words.iter().map(|event| event.payload);
        let payloads = payloads.chain(self.exact.iter().map(|((_, payload), _)| *payload));
        payloads.filter_map(|payload| self.index.get_message(payload).to_option())
    }

    /// Each message with the time that it is due, in no order.
    pub(crate) fn collect_pending(&self) -> Vec<(Time, TermRef)> {
        let words = self.words.iter().map(|it| (self.decode_time(it.due), it.payload));
        let events = words.chain(self.exact.iter().map(|((_, payload), due)| (due.0.clone(), *payload)));
        events.filter_map(|(due, payload)| Some((due, self.index.get_message(payload).to_option()?))).collect()
    }

    pub(crate) fn trace_roots(&self, marker: &mut Marker) {
        if marker.major || !self.is_remembered {
            self.iter_messages().for_each(|message| marker.mark_term(message));
        }
    }
}
