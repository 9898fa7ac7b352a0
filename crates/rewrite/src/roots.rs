//! What the runtime needs from a simulator above it, which owns the event queue, the object index and the states.

use tickwright_core::time::Time;

use super::collection::CollectionOps;
use super::heap::{Marker, TermRef};

/// An owner of terms that the collector cannot find on the stack.
pub(crate) trait Roots {
    /// Marks every term in a major collection, and in a minor one at least those that `Heap::remember` was not given.
    fn mark_roots(&self, marker: &mut Marker);

    /// The owner's memory outside the heap.
    fn count_bytes(&self) -> usize;
}

/// The services that equations and rules call in a simulator.
pub(crate) trait Simulator: Roots {
    /// The value of EVENT-QUEUE's `now`.
    fn get_now(&self) -> Time;

    /// The time that a clock outside the model has set, which a query may read.
    fn get_external_time(&self) -> Time;

    /// As `CollectionOps::edit` on a rule's whole result, from which the simulator may take the event requests.
    fn edit_result(&self, bags: CollectionOps, bag: TermRef, removed: &[usize], added: &[TermRef]) -> TermRef;
}
