//! An ordered parallel map on the current thread pool.
//!
//! Invariant: indices are taken in increasing order and every index taken is finished. So the results are a prefix of
//! the sequential ones that includes the first failure, for any number of threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// More threads than this for each core only contend for work and memory.
const MAX_THREADS_PER_CORE: usize = 4;

/// Returns the number of threads to start for `--jobs`.
pub fn clamp_thread_count(jobs: usize) -> usize {
    if jobs <= MAX_THREADS_PER_CORE {
        return jobs;
    }
    jobs.min(MAX_THREADS_PER_CORE * std::thread::available_parallelism().map_or(1, usize::from))
}

/// Computes `work` for each index in `0..count`, and takes no further index once a result `is_failure`.
///
/// The calling thread works with `state`, alone for the first `sequential_time`. Each other thread calls
/// `create_state`, and takes no part if that returns `None`.
pub fn map_ordered<S, T: Send>(
    count: usize,
    sequential_time: Duration,
    mut state: S,
    create_state: impl Fn() -> Option<S> + Sync,
    work: impl Fn(&mut S, usize) -> T + Sync,
    is_failure: impl Fn(&T) -> bool + Sync,
) -> Vec<T> {
    let results: Vec<Mutex<Option<T>>> = (0..count).map(|_| Mutex::new(None)).collect();
    let next_index = AtomicUsize::new(0);
    let count_remaining = || count.saturating_sub(next_index.load(Ordering::Relaxed));
    let run_next = |state: &mut S| {
        let index = next_index.fetch_add(1, Ordering::Relaxed);
        let Some(slot) = results.get(index) else { return false };
        let result = work(state, index);
        if is_failure(&result) {
            next_index.fetch_max(count, Ordering::Relaxed);
        }
        *slot.lock().unwrap_or_else(PoisonError::into_inner) = Some(result);
        true
    };
    let start = Instant::now();
    while start.elapsed() < sequential_time && run_next(&mut state) {}
    rayon::in_place_scope(|scope| {
        for _ in 1..rayon::current_num_threads().min(count_remaining()) {
            scope.spawn(|_| {
                if count_remaining() > 0
                    && let Some(mut state) = create_state()
                {
                    while run_next(&mut state) {}
                }
            });
        }
        while run_next(&mut state) {}
    });
    results.into_iter().map_while(|slot| slot.into_inner().unwrap_or_else(PoisonError::into_inner)).collect()
}
