//! Deterministic parallel state expansion: all threads process requests, and results are returned in request order.
//!
//! Successors are interned only when the result for their source is consumed. State ids, limits and errors therefore
//! equal those of a single-threaded search for any batching, and speculative work has no observable effect.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tickwright_core::diagnostic::Result;
use tickwright_core::limits::Limits;
use tickwright_core::system::{StepBuffer, Stepper, System};

use super::edges::{Action, ActionTable, Edge, EdgeLists};
use super::resource_monitor::ResourceMonitor;
use super::state_table::{self, StateTable};
use super::work_queue::{Batch, BatchItem, ExpansionRequest, StateLabeler, WorkQueue};

/// Steppers are expensive to create, so workers are spawned only after this much time.
pub const PARALLELISM_THRESHOLD: Duration = Duration::from_millis(10);
/// The target duration of a batch: long enough to amortize the handoff, and short enough to stay in the CPU cache.
const BATCH_NANOS: usize = 250_000;
const MAX_BATCH_SIZE: usize = 256;
/// Less work than this completes faster than a worker wakes up.
const HANDOFF_NANOS: usize = 40_000;
const BATCHES_PER_THREAD: usize = 4;

/// The explored states and edges that are reachable from one initial state, which has id 0.
pub struct StateSpace {
    states: StateTable,
    actions: ActionTable,
    edges: EdgeLists,
    /// Whether edges are cached, so that no state is expanded twice.
    pub caches_edges: bool,
    /// If false, an edge records only its target.
    records_actions: bool,
}

/// Explores a system from an initial state, on the threads of the current pool.
pub fn explore_states<T>(
    system: &dyn System,
    initial: &[u8],
    limits: &Limits,
    work: impl FnOnce(&mut Explorer) -> Result<T>,
) -> Result<T> {
    StateSpace::new(initial).run_explorer(system, &mut *system.create_stepper()?, limits, work)
}

impl StateSpace {
    pub fn new(initial: &[u8]) -> StateSpace {
        let mut states = StateTable::default();
        states.intern_state(initial, state_table::hash_state(initial));
        StateSpace {
            states,
            actions: ActionTable::default(),
            edges: EdgeLists::default(),
            caches_edges: false,
            records_actions: true,
        }
    }

    /// Creates a state space that does not record the actions of edges.
    pub fn without_actions(initial: &[u8]) -> StateSpace {
        StateSpace { records_actions: false, ..StateSpace::new(initial) }
    }

    pub fn state_count(&self) -> usize {
        self.states.len()
    }

    pub fn is_within_limits(&self, limits: &Limits) -> bool {
        limits.max_states.is_none_or(|max_states| self.states.len() as u64 <= max_states)
    }

    pub fn get_state_bytes(&self, state: u32) -> &[u8] {
        self.states.get(state)
    }

    /// Resumes exploration. `stepper` is the calling thread's stepper of `system`.
    pub fn run_explorer<T>(
        &mut self,
        system: &dyn System,
        stepper: &mut dyn Stepper,
        limits: &Limits,
        work: impl FnOnce(&mut Explorer) -> Result<T>,
    ) -> Result<T> {
        if let Some(error) = system.properties().unexplorable_reason {
            return Err(error);
        }
        let work_queue = &WorkQueue::default();
        rayon::in_place_scope(|scope| {
            work(&mut Explorer {
                space: self,
                system,
                stepper,
                limits,
                monitor: ResourceMonitor::new(limits),
                pending_growth_bytes: 0,
                work_queue,
                spawn_worker: &|| scope.spawn(move |_| work_queue.run_worker(system)),
                thread_count: 1,
                start_time: Instant::now(),
                labeler: None,
                queue: VecDeque::new(),
                submitted: 0..0,
                free_batches: Vec::new(),
                steps: StepBuffer::default(),
                current: Box::default(),
                consumed_count: 0,
                scratch: Vec::new(),
                throughput: ThroughputEstimate {
                    request_count: 0,
                    nanos_per_request: BATCH_NANOS,
                    last_batch_time: Instant::now(),
                },
            })
        })
    }
}

struct ThroughputEstimate {
    /// Requests completed since `reset`.
    request_count: usize,
    nanos_per_request: usize,
    last_batch_time: Instant,
}

pub struct Explorer<'a> {
    pub space: &'a mut StateSpace,
    pub system: &'a dyn System,
    pub limits: &'a Limits,
    stepper: &'a mut dyn Stepper,
    monitor: ResourceMonitor<'a>,
    /// The extra bytes that an imminent reallocation of the current search's arrays will need.
    pub(super) pending_growth_bytes: usize,
    work_queue: &'a WorkQueue,
    spawn_worker: &'a dyn Fn(),
    thread_count: usize,
    start_time: Instant,
    labeler: Option<StateLabeler>,
    queue: VecDeque<ExpansionRequest>,
    /// The sequence numbers of the batches in `work_queue`.
    submitted: std::ops::Range<u64>,
    #[expect(clippy::vec_box, reason = "batches are large, and are moved often")]
    free_batches: Vec<Box<Batch>>,
    steps: StepBuffer,
    /// The batch whose results are being consumed, and the number consumed so far.
    current: Box<Batch>,
    consumed_count: usize,
    scratch: Vec<usize>,
    throughput: ThroughputEstimate,
}

impl Drop for Explorer<'_> {
    fn drop(&mut self) {
        if self.thread_count > 1 {
            self.work_queue.close();
        }
    }
}

impl Explorer<'_> {
    /// The number of pending requests that saturates all threads.
    pub const WINDOW: usize = 1 << 14;

    /// Discards all pending requests, and sets `labeler` for future ones.
    pub fn reset(&mut self, labeler: Option<StateLabeler>) {
        (self.labeler, self.pending_growth_bytes) = (labeler, 0);
        self.queue.clear();
        self.work_queue.clear();
        self.submitted.start = self.submitted.end;
        self.current.clear();
        self.consumed_count = 0;
        self.throughput.request_count = 0;
    }

    #[inline]
    pub fn push(&mut self, request: ExpansionRequest) {
        self.queue.push_back(request);
    }

    /// Returns the oldest request with its state's flags, and stores the requested edges in `edges`.
    #[inline]
    pub fn next_result(&mut self, edges: &mut Vec<Edge>) -> Result<Option<(ExpansionRequest, u64)>> {
        while self.consumed_count == self.current.results.len() {
            if let Some(error) = self.current.error.take() {
                return Err(error);
            }
            if self.queue.is_empty() && self.submitted.is_empty() {
                return Ok(None);
            }
            self.advance_batch()?;
        }
        let (batch, space) = (&*self.current, &mut *self.space);
        let (item, (flags, end)) = (&batch.items[self.consumed_count], batch.results[self.consumed_count]);
        let first = self.consumed_count.checked_sub(1).map_or(0, |previous| batch.results[previous].1);
        self.consumed_count += 1;
        edges.clear();
        if !item.request.should_expand(flags) {
            return Ok(Some((item.request, flags)));
        }
        if let Some(cached) = space.edges.get(item.request.state) {
            edges.extend_from_slice(cached);
        } else {
            let successors = batch.successors[first..end].iter().zip(&batch.hashes[first..end]);
            edges.extend(successors.map(|((action, range), &hash)| Edge {
                target: space.states.intern_state(&batch.targets[range.clone()], hash),
                action: batch.action_ids.get(*action as usize).copied().unwrap_or(0),
            }));
            if space.caches_edges {
                space.edges.set(item.request.state, edges)?;
            }
        }
        self.monitor.check_state_count(space.states.len())?;
        Ok(Some((item.request, flags)))
    }

    /// Makes the next batch current.
    fn advance_batch(&mut self) -> Result<()> {
        self.update_throughput()?;
        let size = (BATCH_NANOS / self.throughput.nanos_per_request)
            .clamp(1, MAX_BATCH_SIZE)
            .min(1 + self.throughput.request_count / 8);
        let is_wide = self.queue.len() > 1 && self.queue.len() * self.throughput.nanos_per_request > HANDOFF_NANOS;
        if is_wide
            && self.thread_count == 1
            && self.throughput.last_batch_time - self.start_time > PARALLELISM_THRESHOLD
        {
            self.thread_count = rayon::current_num_threads();
            (1..self.thread_count).for_each(|_| (self.spawn_worker)());
        }
        let next = if self.submitted.is_empty() && !(is_wide && self.thread_count > 1) {
            let mut batch = self.build_batch(size);
            batch.expand_states(self.stepper, &mut self.steps);
            batch
        } else {
            self.submit_batches(size);
            let sequence_number = self.submitted.next().expect("a batch was submitted");
            self.work_queue.wait_for_batch(sequence_number, self.stepper, &mut self.steps)
        };
        self.free_batches.push(std::mem::replace(&mut self.current, next));
        self.consumed_count = 0;
        let Batch { actions, action_ids, .. } = &mut *self.current;
        let new_actions = actions.iter().skip(action_ids.len());
        action_ids.extend(new_actions.map(|action| self.space.actions.intern_action(action.clone())));
        self.space.states.prefetch_buckets(&self.current.hashes, &mut self.scratch);
        Ok(())
    }

    fn update_throughput(&mut self) -> Result<()> {
        let (now, throughput) = (Instant::now(), &mut self.throughput);
        let spent = (now - throughput.last_batch_time).as_nanos() as usize
            * if self.submitted.is_empty() { 1 } else { self.thread_count };
        if let Some(nanos) = spent.checked_div(self.consumed_count) {
            // Clamp outliers, such as a preempted thread, in the moving average.
            throughput.nanos_per_request =
                (3 * throughput.nanos_per_request + nanos.min(8 * throughput.nanos_per_request)).div_ceil(4);
        }
        throughput.request_count += self.consumed_count;
        throughput.last_batch_time = now;
        let pending_growth_bytes = self.space.states.pending_growth_bytes()
            + self.space.edges.pending_growth_bytes()
            + self.pending_growth_bytes;
        self.monitor.check_limits(self.space.states.len(), pending_growth_bytes, now)
    }

    /// Fills the work queue. Batches smaller than `size` are built only to give each thread one.
    fn submit_batches(&mut self, size: usize) {
        loop {
            let submitted = (self.submitted.end - self.submitted.start) as usize;
            let target_count =
                if self.queue.len() < size { self.thread_count } else { BATCHES_PER_THREAD * self.thread_count };
            if self.queue.is_empty() || submitted >= target_count {
                return;
            }
            let mut batch = self
                .build_batch(size.min(self.queue.len().div_ceil(self.thread_count.saturating_sub(submitted).max(1))));
            batch.sequence_number = self.submitted.end;
            self.submitted.end += 1;
            self.work_queue.submit_batch(batch);
        }
    }

    fn build_batch(&mut self, size: usize) -> Box<Batch> {
        let mut batch = self.free_batches.pop().unwrap_or_default();
        batch.clear();
        batch.labeler.clone_from(&self.labeler);
        batch.records_actions = self.space.records_actions;
        for request in self.queue.drain(..size.min(self.queue.len())) {
            batch.sources.extend_from_slice(self.space.states.get(request.state));
            let edges_cached = self.space.edges.get(request.state).is_some();
            batch.items.push(BatchItem { request, edges_cached, end: batch.sources.len() });
        }
        batch
    }

    #[inline]
    pub fn get_action(&self, edge: &Edge) -> &Action {
        self.space.actions.get(edge.action)
    }

    pub(super) fn actions(&self) -> &ActionTable {
        &self.space.actions
    }

    /// Returns the edges of `state`, if it was expanded while `caches_edges` was set.
    #[inline]
    pub fn get_cached_edges(&self, state: u32) -> Option<&[Edge]> {
        self.space.edges.get(state)
    }

    pub fn get_state_bytes(&self, state: u32) -> &[u8] {
        self.space.states.get(state)
    }

    /// Loads `state` into this thread's stepper, and returns the stepper.
    pub fn load_state(&mut self, state: u32) -> Result<&mut dyn Stepper> {
        self.stepper.load(self.space.states.get(state))?;
        Ok(self.stepper)
    }

    pub fn describe_state(&mut self, state: u32) -> Result<String> {
        self.load_state(state)?.describe_state()
    }
}
