//! Distributes the runs of each round over the thread pool.
//!
//! A stepper is not `Send` and is expensive to create, so workers persist across rounds, and the last worker to finish
//! a round plans the next. The pool never waits for a worker to start.

use std::ops::{ControlFlow, Range};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tickwright_core::diagnostic::{Error, Result};
use tickwright_core::limits::{Limits, Progress};

use super::estimate::Round;
use super::runner::Runner;
use super::statistics::SampleStatistics;

/// A worker doubles its batch size until a batch takes this long.
const TARGET_BATCH_DURATION: Duration = Duration::from_millis(2);

/// Some of a round's runs.
pub(crate) type Job = (Round, Range<u64>);

struct SharedState {
    round: Round,
    /// The runs that no thread has taken yet.
    unclaimed: Range<u64>,
    done: u64,
    /// The number of workers with runs of this round that are not yet merged into `statistics`.
    active_worker_count: usize,
    statistics: SampleStatistics,
    /// The failure with the lowest run index, which a single-threaded execution would report.
    failure: Option<(u64, Error)>,
    is_finished: bool,
}

struct WorkerPool<'a, N> {
    state: Mutex<SharedState>,
    changed: Condvar,
    thread_count: u64,
    limits: &'a Limits,
    next: N,
}

/// Executes `first`, then each job that `next` returns for the previous statistics. Returns the last statistics.
pub(super) fn run_rounds<'a>(
    first: Job,
    next: impl Fn(Round, &SampleStatistics) -> Result<Option<Job>> + Sync,
    runner: impl Fn() -> Result<Runner<'a>> + Sync,
    limits: &Limits,
) -> Result<SampleStatistics> {
    let (round, unclaimed) = first;
    let state = SharedState {
        round,
        unclaimed,
        done: 0,
        active_worker_count: 0,
        statistics: SampleStatistics::default(),
        failure: None,
        is_finished: false,
    };
    let thread_count = rayon::current_num_threads() as u64;
    let pool = WorkerPool { state: Mutex::new(state), changed: Condvar::new(), thread_count, limits, next };
    rayon::in_place_scope(|scope| {
        (1..thread_count).for_each(|_| scope.spawn(|_| pool.run_worker(&runner)));
        pool.run_worker(&runner);
    });
    let state = pool.state.into_inner().unwrap_or_else(PoisonError::into_inner);
    state.failure.map_or(Ok(state.statistics), |(_, error)| Err(error))
}

impl<N> WorkerPool<'_, N> {
    fn lock(&self) -> MutexGuard<'_, SharedState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Stops the other workers when one exits, including by a panic.
struct ShutdownGuard<'a, 'b, N>(&'a WorkerPool<'b, N>);

impl<N> Drop for ShutdownGuard<'_, '_, N> {
    fn drop(&mut self) {
        self.0.lock().is_finished = true;
        self.0.changed.notify_all();
    }
}

impl<N: Fn(Round, &SampleStatistics) -> Result<Option<Job>>> WorkerPool<'_, N> {
    fn run_worker<'a>(&self, make_runner: impl Fn() -> Result<Runner<'a>>) {
        let _guard = ShutdownGuard(self);
        let mut runner = None;
        let mut batch_size = 1;
        while self.join_round().is_continue() {
            let mut finished = 0;
            while let Some((round, runs)) = self.claim_runs(batch_size, finished) {
                let (started, first) = (Instant::now(), runs.start);
                finished = runs.end - first;
                let made = match &mut runner {
                    Some(runner) => Ok(runner),
                    None => make_runner().map(|made| runner.insert(made)).map_err(|error| (first, error)),
                };
                if let Err(failure) = made.and_then(|runner| runner.execute_runs(round, runs)) {
                    self.lock().record_failure(failure);
                }
                batch_size = if started.elapsed() < TARGET_BATCH_DURATION { 2 * finished } else { finished };
            }
            self.leave_round(runner.as_mut().map(Runner::take_statistics).unwrap_or_default());
        }
    }

    fn join_round(&self) -> ControlFlow<()> {
        let waited = self.changed.wait_while(self.lock(), |state| state.unclaimed.is_empty() && !state.is_finished);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        state.active_worker_count += 1;
        if state.is_finished { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn claim_runs(&self, batch_size: u64, finished: u64) -> Option<Job> {
        let mut state = self.lock();
        state.done += finished;
        (self.limits.progress)(Progress::Simulating { runs: state.done, total: state.round.runs });
        let Range { start, end } = state.unclaimed;
        state.unclaimed.start += batch_size.min((end - start).div_ceil(self.thread_count));
        (start < end && !state.is_finished).then_some((state.round, start..state.unclaimed.start))
    }

    fn leave_round(&self, statistics: SampleStatistics) {
        let mut state = self.lock();
        state.statistics.merge(&statistics);
        state.active_worker_count -= 1;
        if state.active_worker_count > 0 {
            return;
        }
        match if state.failure.is_none() { (self.next)(state.round, &state.statistics) } else { Ok(None) } {
            Ok(Some((round, runs))) => {
                (state.round, state.unclaimed, state.done, state.statistics) =
                    (round, runs, 0, SampleStatistics::default())
            }
            Ok(None) => state.is_finished = true,
            Err(error) => (state.failure, state.is_finished) = (Some((0, error)), true),
        }
        self.changed.notify_all();
    }
}

impl SharedState {
    /// Cancels the unclaimed runs. All earlier runs are claimed, and run to completion.
    fn record_failure(&mut self, failure: (u64, Error)) {
        self.unclaimed.end = self.unclaimed.start;
        if self.failure.as_ref().is_none_or(|(earliest, _)| failure.0 < *earliest) {
            self.failure = Some(failure);
        }
    }
}
