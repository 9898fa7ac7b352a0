//! The work queue of parallel exploration: workers label batches of states and generate their successors.
//!
//! The exploring thread also processes batches, and never waits for a worker to start, because the pool may be busy.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use tickwright_core::diagnostic::{Error, Result};
use tickwright_core::system::{LabelId, StepBuffer, Stepper, System};

use super::edges::ActionTable;
use super::state_table;

const MAX_RETAINED_ACTIONS: usize = 1024;

/// Computes bit flags for the stepper's current state, given the label of the incoming step.
pub type StateLabeler = Arc<dyn Fn(&mut dyn Stepper, Option<LabelId>) -> Result<u64> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpansionMode {
    Label,
    Expand,
    /// Label the state, and expand it unless it has one of these flags.
    LabelAndExpandUnless(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct ExpansionRequest {
    pub state: u32,
    pub via: Option<LabelId>,
    pub mode: ExpansionMode,
}

impl ExpansionRequest {
    #[inline]
    pub fn should_expand(&self, flags: u64) -> bool {
        match self.mode {
            ExpansionMode::Label => false,
            ExpansionMode::Expand => true,
            ExpansionMode::LabelAndExpandUnless(stop) => flags & stop == 0,
        }
    }
}

pub(crate) struct BatchItem {
    pub request: ExpansionRequest,
    /// The state's edges are cached, so it need not be expanded.
    pub edges_cached: bool,
    /// The end offset of its bytes in `sources`.
    pub end: usize,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub sequence_number: u64,
    pub labeler: Option<StateLabeler>,
    pub records_actions: bool,
    pub items: Vec<BatchItem>,
    pub sources: Vec<u8>,
    /// For each completed item: its flags, and its end index in `successors`.
    pub results: Vec<(u64, usize)>,
    /// The error of the first item without a result.
    pub error: Option<Error>,
    /// For each successor: its id in `actions`, and its range in `targets`.
    pub successors: Vec<(u32, Range<usize>)>,
    pub hashes: Vec<u32>,
    pub targets: Vec<u8>,
    /// It is kept when the batch is reused, as a depth-first search has a batch for each state.
    pub actions: ActionTable,
    /// The ids in the state space of the `actions` that were consumed before.
    pub action_ids: Vec<u32>,
}

impl Batch {
    pub(crate) fn clear(&mut self) {
        self.items.clear();
        self.sources.clear();
        self.results.clear();
        self.error = None;
        self.successors.clear();
        self.hashes.clear();
        self.targets.clear();
        if self.action_ids.len() > MAX_RETAINED_ACTIONS {
            self.actions.clear();
            self.action_ids.clear();
        }
    }

    pub(crate) fn expand_states(&mut self, stepper: &mut dyn Stepper, steps: &mut StepBuffer) {
        self.error = (0..self.items.len()).try_for_each(|index| self.run_item(index, stepper, steps)).err();
    }

    #[inline]
    fn run_item(&mut self, index: usize, stepper: &mut dyn Stepper, steps: &mut StepBuffer) -> Result<()> {
        let BatchItem { request, edges_cached, end } = self.items[index];
        let start = index.checked_sub(1).map_or(0, |previous| self.items[previous].end);
        let labeler = self.labeler.as_ref().filter(|_| request.mode != ExpansionMode::Expand);
        if labeler.is_some() || !edges_cached {
            stepper.load(&self.sources[start..end])?;
        }
        let flags = labeler.map_or(Ok(0), |labeler| labeler(stepper, request.via))?;
        if !edges_cached && request.should_expand(flags) {
            steps.clear();
            stepper.append_steps(steps)?;
            let mut end = self.targets.len();
            self.targets.extend_from_slice(steps.state_bytes());
            for step in steps.iter() {
                let mut is_first_outcome = true;
                for outcome in step.outcomes() {
                    end += outcome.state.len();
                    if outcome.probability > 0.0 {
                        let action = match self.records_actions {
                            true => self.actions.intern_outcome(step.label, &outcome, is_first_outcome),
                            false => 0,
                        };
                        self.hashes.push(state_table::hash_state(outcome.state));
                        self.successors.push((action, end - outcome.state.len()..end));
                        is_first_outcome = false;
                    }
                }
            }
        }
        self.results.push((flags, self.successors.len()));
        Ok(())
    }
}

/// Holds pending batches, and completed batches until they are consumed in sequence order.
#[derive(Default)]
pub(crate) struct WorkQueue {
    state: Mutex<QueueState>,
    submitted: Condvar,
    finished: Condvar,
}

#[derive(Default)]
struct QueueState {
    pending: VecDeque<Box<Batch>>,
    completed: BTreeMap<u64, Box<Batch>>,
    idle_worker_count: usize,
    explorer_waits: bool,
    closed: bool,
}

impl WorkQueue {
    fn lock(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock().expect("nothing panics while it holds the queue lock")
    }

    pub(crate) fn submit_batch(&self, batch: Box<Batch>) {
        let mut state = self.lock();
        state.pending.push_back(batch);
        if state.idle_worker_count > 0 {
            self.submitted.notify_one();
        }
    }

    /// Returns the batch `sequence_number` once it is complete, processing pending batches in the meantime.
    pub(crate) fn wait_for_batch(
        &self,
        sequence_number: u64,
        stepper: &mut dyn Stepper,
        steps: &mut StepBuffer,
    ) -> Box<Batch> {
        let mut state = self.lock();
        loop {
            assert!(!state.closed, "a worker thread has panicked");
            if let Some(batch) = state.completed.remove(&sequence_number) {
                return batch;
            }
            if let Some(mut batch) = state.pending.pop_front() {
                drop(state);
                batch.expand_states(stepper, steps);
                state = self.lock();
                state.completed.insert(batch.sequence_number, batch);
            } else {
                state.explorer_waits = true;
                state = self.finished.wait(state).expect("nothing panics while it holds the queue lock");
                state.explorer_waits = false;
            }
        }
    }

    /// Discards all pending and completed batches.
    pub(crate) fn clear(&self) {
        let mut state = self.lock();
        state.pending.clear();
        state.completed.clear();
    }

    pub(crate) fn close(&self) {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).closed = true;
        self.submitted.notify_all();
        self.finished.notify_all();
    }

    /// Processes batches until the queue is closed.
    pub(crate) fn run_worker(&self, system: &dyn System) {
        if self.lock().closed {
            return;
        }
        // The exploring thread has its own stepper, so exploration continues without this worker.
        let Ok(mut stepper) = system.create_stepper() else { return };
        let (mut steps, mut completed) = (StepBuffer::default(), None);
        while let Some(mut batch) = self.exchange_batch(completed) {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| batch.expand_states(&mut *stepper, &mut steps))) {
                self.close();
                resume_unwind(panic);
            }
            completed = Some(batch);
        }
    }

    fn exchange_batch(&self, completed: Option<Box<Batch>>) -> Option<Box<Batch>> {
        let mut state = self.lock();
        if let Some(batch) = completed {
            state.completed.insert(batch.sequence_number, batch);
            if state.explorer_waits {
                self.finished.notify_one();
            }
        }
        state.idle_worker_count += 1;
        let mut state = self.submitted.wait_while(state, |state| state.pending.is_empty() && !state.closed).ok()?;
        state.idle_worker_count -= 1;
        if state.closed { None } else { state.pending.pop_front() }
    }
}
