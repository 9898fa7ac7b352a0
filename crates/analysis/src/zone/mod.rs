//! Symbolic exploration of systems that have the [`SymbolicTime`](tickwright_core::symbolic::SymbolicTime) capability.
//!
//! An [`Automaton`] caches the system's discrete states and branches. A search explores their product with an observer,
//! one zone ([`Dbm`]) at a time. A value is exact only if a run that the concrete semantics has replayed attains it.

mod automaton;
mod dbm;
mod deadlock;
mod delay;
mod linear;
mod locations;
mod monitor;
mod reachability;
mod search;
mod witness;

pub use automaton::{Automaton, with_automaton};
pub use dbm::{ClockBounds, Dbm};
pub(crate) use deadlock::search_deadlocks;
pub use delay::{DelayBound, DelayBounds, DelayQuery, compute_delay_bounds};
pub use reachability::{ArrivalKind, Arrivals, Reachability, find_earliest_arrival, list_arrivals};
pub use witness::ConcreteRun;
