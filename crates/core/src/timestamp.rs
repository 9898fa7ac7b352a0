//! The time of a simulated run.

use crate::time::Time;

/// An exact time with its nearest `f64`, which decides every comparison except a tie.
#[derive(Clone, Debug, Default)]
pub struct Timestamp {
    pub exact: Time,
    pub approximation: f64,
}

impl Timestamp {
    #[inline]
    pub fn is_after(&self, other: &Timestamp) -> bool {
        self.approximation > other.approximation
            || (self.approximation == other.approximation && self.exact > other.exact)
    }

    /// Adds `duration`, and returns true if the time increased: float addition can absorb a small duration.
    #[inline(always)]
    pub fn advance(&mut self, duration: &Time) -> bool {
        let before = self.approximation;
        match (&mut self.exact, duration) {
            (Time::Float(now), Time::Float(duration)) => {
                *now += *duration;
                self.approximation = now.0;
                self.approximation > before
            }
            (Time::Integer(now), Time::Integer(duration)) if let Some(sum) = now.checked_add(*duration) => {
                (*now, self.approximation) = (sum, sum as f64);
                true
            }
            _ => self.advance_slow(duration),
        }
    }

    #[inline(never)]
    fn advance_slow(&mut self, duration: &Time) -> bool {
        let later = (&self.exact + duration).into();
        let before = std::mem::replace(self, later);
        self.is_after(&before)
    }

    /// Sets `remaining` to the time until `deadline`, clamped at zero because a float sum can round past it.
    #[inline(always)]
    pub(crate) fn update_remaining(&self, deadline: &Timestamp, remaining: &mut Time) {
        match (&self.exact, &deadline.exact, remaining) {
            (Time::Float(_), _, Time::Float(remaining)) => {
                remaining.0 = (deadline.approximation - self.approximation).max(0.0)
            }
            (Time::Integer(now), Time::Integer(deadline), Time::Integer(remaining)) => *remaining = deadline - now,
            (.., remaining) => self.update_remaining_slow(deadline, remaining),
        }
    }

    #[inline(never)]
    fn update_remaining_slow(&self, deadline: &Timestamp, remaining: &mut Time) {
        *remaining = (&deadline.exact - &self.exact).max(Time::ZERO);
    }
}

impl From<Time> for Timestamp {
    #[inline]
    fn from(exact: Time) -> Timestamp {
        Timestamp { approximation: exact.to_f64(), exact }
    }
}
