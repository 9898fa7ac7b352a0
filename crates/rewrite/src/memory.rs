//! Holds a runtime to its memory limit, which covers its heap, its stack, its tables and the working memory of
//! arithmetic. The runtimes of one program, one for each thread, share the limit.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tickwright_core::limits::{Limits, clamp_to_address_space, get_address_space_limit};

use super::runtime::{NON_TERMINATION_HELP, Runtime};

/// Kept free, as the depth is checked only at polls.
pub(crate) const STACK_MARGIN: usize = 32 << 20;
const MAX_STACK_BYTES: usize = 1 << 30;
/// Smaller allocations are left to the check that follows each collection.
pub(crate) const LARGE_ALLOCATION: usize = 64 << 10;

pub(crate) struct MemoryBudget {
    limit: usize,
    address_space_limit: Option<usize>,
    /// The bytes outside the heap and the stack, at the latest collection.
    table_bytes: Cell<usize>,
    /// The size of the allocation for which a collection has been requested.
    requested_bytes: Cell<usize>,
    /// This runtime's term in `program_bytes`.
    published_bytes: Cell<usize>,
    /// The sum over the program's runtimes, each at its latest collection.
    program_bytes: Arc<AtomicUsize>,
}

impl MemoryBudget {
    pub(crate) fn new(limits: &Limits, program_bytes: Arc<AtomicUsize>) -> MemoryBudget {
        let to_usize = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
        MemoryBudget {
            limit: to_usize(clamp_to_address_space(limits.memory)),
            address_space_limit: get_address_space_limit().map(to_usize),
            table_bytes: Cell::new(0),
            requested_bytes: Cell::new(0),
            published_bytes: Cell::new(0),
            program_bytes,
        }
    }

    pub(crate) fn compute_stack_size(&self) -> usize {
        let largest = self.address_space_limit.map_or(usize::MAX, |limit| limit / 16 / rayon::current_num_threads());
        (self.limit / 2).min(largest).min(MAX_STACK_BYTES) + STACK_MARGIN
    }

    /// A runtime within its equal share of the limit is never the one to stop.
    #[inline]
    fn is_exceeded_by(&self, own_bytes: usize) -> bool {
        let other_bytes = self.program_bytes.load(Ordering::Relaxed) - self.published_bytes.get();
        own_bytes > self.limit
            || own_bytes + other_bytes > self.limit && own_bytes > self.limit / rayon::current_num_threads()
    }

    fn publish_usage(&self, own_bytes: usize) {
        let change = own_bytes.wrapping_sub(self.published_bytes.replace(own_bytes));
        self.program_bytes.fetch_add(change, Ordering::Relaxed);
    }
}

impl Drop for MemoryBudget {
    fn drop(&mut self) {
        self.publish_usage(0);
    }
}

impl Runtime {
    fn count_bytes_in_use(&self) -> usize {
        self.heap.bytes_in_use() + self.budget.table_bytes.get() + self.evaluation.memo.count_bytes()
    }

    /// Whether only a major collection can keep the runtime within its limit.
    pub(super) fn needs_major_collection(&self, stack_bytes: usize) -> bool {
        self.budget.is_exceeded_by(self.count_bytes_in_use() + stack_bytes + self.budget.requested_bytes.take())
    }

    /// Called after each collection.
    pub(super) fn record_memory_usage(&self, table_bytes: usize) {
        self.budget.table_bytes.set(table_bytes);
        self.budget.publish_usage(self.count_bytes_in_use());
    }

    /// Aborts the job if allocating `additional_bytes` would exceed the memory limit.
    pub(crate) fn check_memory(&self, more: usize) {
        if self.budget.is_exceeded_by(self.count_bytes_in_use() + self.stack.depth() + more) && self.stack.is_running()
        {
            self.abort_with_limit(
                format!("the memory limit of {} MB was reached", self.budget.limit >> 20),
                NON_TERMINATION_HELP,
            );
        }
    }

    /// As `check_memory`, but collects garbage before it gives up. It is called only where equations may run.
    #[cold]
    pub(crate) fn reserve_memory(&self, more: usize) {
        let depth = self.stack.depth();
        if depth > 0 && self.budget.is_exceeded_by(self.count_bytes_in_use() + depth + more) {
            if self.evaluation.collection_holds.get() == 0 {
                self.budget.requested_bytes.set(more);
                self.stack.suspend_for_inspection();
            }
            self.check_memory(more);
        }
    }

    /// Under `RLIMIT_AS`, an idle runtime keeps no stack, so that any number of them fit.
    pub(crate) fn release_idle_stack(&self) {
        if self.budget.address_space_limit.is_some() {
            self.stack.release_memory();
        }
    }
}
