//! Time domains: the operations on times that the scheduler needs, and their implementation on integer ticks.
//!
//! The scheduler adds and subtracts times freely, and compares them only through its [`TimeDomain`]. In a symbolic
//! domain each comparison splits a set of runs, so a rule that is written once serves simulation and proof.

use std::ops::{Add, Sub};

use tickwright_core::system::{read_varint, write_varint};

use super::tournament::{ABSENT, TournamentTree};
use super::{TASK_BITS, decode_task};
use crate::tasks::ticks::{NEVER, Ticks};

/// The position of a countdown among those of one core. A countdown runs only after all that precede it have ended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CountdownPosition {
    pub core: usize,
    pub rank: (u8, u128),
}

pub(crate) trait TimeDomain {
    /// An instant or a duration. `From` gives a duration, and `==` is true only if two values are equal in every run.
    type Time: Copy
        + Default
        + PartialEq
        + From<Ticks>
        + Add<Output = Self::Time>
        + Sub<Output = Self::Time>
        + Add<Ticks, Output = Self::Time>
        + Sub<Ticks, Output = Self::Time>;
    type Timers: TimerQueue<Self::Time>;

    /// The instant at which a run starts.
    fn start_time(&self) -> Self::Time;

    fn is_less(&self, left: Self::Time, right: Self::Time) -> bool;

    /// Returns true if a `run` ends now. `remaining` is left of the duration that it was given, and `get_range`
    /// returns its maximum less its minimum. A symbolic run is given its maximum, and may end within that range.
    fn ends_run(&self, remaining: Self::Time, get_range: impl FnOnce() -> Ticks) -> bool;

    /// Returns an integer that orders `instant` among the instants of the other pending jobs. Unless `is_compared`, any
    /// value will do.
    fn get_order_key(&self, instant: Self::Time, is_compared: bool) -> Ticks;

    fn write_instant(&self, out: &mut Vec<u8>, instant: Self::Time, now: Self::Time);

    /// Writes an instant that is only ever a lower bound on `now`, so that all past values are equivalent.
    fn write_earliest(&self, out: &mut Vec<u8>, instant: Self::Time, now: Self::Time);

    /// Writes a positive duration that decreases only while its job has a core.
    fn write_countdown(&self, out: &mut Vec<u8>, left: Self::Time, get_position: impl FnOnce() -> CountdownPosition);

    fn write_order_key(&self, key: Ticks);

    /// Returns the value of `now` in a decoded state.
    fn read_now(&self) -> Self::Time;

    /// Reads what `write_instant` or `write_earliest` wrote.
    fn read_instant(&self, bytes: &mut &[u8]) -> Self::Time;

    fn read_countdown(&self, bytes: &mut &[u8]) -> Self::Time;

    fn read_order_key(&self, instant: Self::Time) -> Ticks;
}

/// One optional timer for each task. Timers that expire together fire by sequence number, then by task.
pub(crate) trait TimerQueue<T> {
    fn new(task_count: usize) -> Self;

    fn set_timer(&mut self, task: usize, expiry: T, sequence: u64);

    fn cancel_timer(&mut self, task: usize);

    /// Returns the expiry and task of each timer that may be the first to fire, in firing order among equals.
    fn iter_earliest(&self) -> impl Iterator<Item = (T, usize)>;
}

/// The domain of one run, in integer ticks.
#[derive(Clone, Copy)]
pub(crate) struct Concrete;

pub(crate) fn write_signed(out: &mut Vec<u8>, value: i64) {
    write_varint(out, (value << 1 ^ value >> 63) as u64);
}

pub(crate) fn read_signed(bytes: &mut &[u8]) -> i64 {
    let zigzag = read_varint(bytes);
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

impl TimeDomain for Concrete {
    type Time = Ticks;
    type Timers = TournamentTree;

    fn start_time(&self) -> Ticks {
        0
    }

    #[inline]
    fn is_less(&self, left: Ticks, right: Ticks) -> bool {
        left < right
    }

    #[inline]
    fn ends_run(&self, remaining: Ticks, _: impl FnOnce() -> Ticks) -> bool {
        remaining == 0
    }

    #[inline]
    fn get_order_key(&self, instant: Ticks, _: bool) -> Ticks {
        instant
    }

    fn write_instant(&self, out: &mut Vec<u8>, instant: Ticks, now: Ticks) {
        write_signed(out, instant - now);
    }

    fn write_earliest(&self, out: &mut Vec<u8>, instant: Ticks, now: Ticks) {
        write_signed(out, (instant - now).max(0));
    }

    fn write_countdown(&self, out: &mut Vec<u8>, left: Ticks, _: impl FnOnce() -> CountdownPosition) {
        write_varint(out, left as u64);
    }

    fn write_order_key(&self, _: Ticks) {}

    fn read_now(&self) -> Ticks {
        0
    }

    fn read_instant(&self, bytes: &mut &[u8]) -> Ticks {
        read_signed(bytes)
    }

    fn read_countdown(&self, bytes: &mut &[u8]) -> Ticks {
        read_varint(bytes) as Ticks
    }

    fn read_order_key(&self, instant: Ticks) -> Ticks {
        instant
    }
}

impl TimerQueue<Ticks> for TournamentTree {
    fn new(task_count: usize) -> Self {
        TournamentTree::new(task_count)
    }

    #[inline]
    fn set_timer(&mut self, task: usize, expiry: Ticks, sequence: u64) {
        self.set_key(task, (expiry as u128) << 64 | u128::from(sequence) << TASK_BITS | task as u128);
    }

    #[inline]
    fn cancel_timer(&mut self, task: usize) {
        self.set_key(task, ABSENT);
    }

    /// An empty queue yields `NEVER`, which saves a branch.
    #[inline]
    fn iter_earliest(&self) -> impl Iterator<Item = (Ticks, usize)> {
        std::iter::once(((self.min_key() >> 64) as Ticks & NEVER, decode_task(self.min_key())))
    }
}
