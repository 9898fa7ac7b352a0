//! The simulator's state for one runtime.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use tickwright_core::time::Time;

use super::checkpoint::Checkpoint;
use super::event_loop::StoreSchedule;
use super::event_queue::EventQueue;
use super::events::RequestBuffer;
use super::object_index::ObjectIndex;
use super::state_codec::InternCache;
use crate::collection::CollectionOps;
use crate::heap::{Marker, TermRef};
use crate::roots::{Roots, Simulator};
use crate::store::Store;
use crate::strategy::Controller;

pub(crate) struct SimulatorState {
    pub event_queue: RefCell<EventQueue>,
    pub stage: RequestBuffer,
    pub object_index: RefCell<ObjectIndex>,
    /// Created by the first simulated step. `None` if the rules do not allow one.
    pub store: RefCell<Option<Rc<Store>>>,
    /// The number of queries that the system had when `store` was created.
    pub store_query_count: Cell<Option<usize>>,
    pub store_schedule: StoreSchedule,
    pub known: RefCell<InternCache>,
    /// Set if a strategy controls the transitions.
    pub controller: OnceCell<Controller>,
    /// The current state of the model, and the one before the latest step.
    pub current: Cell<TermRef>,
    pub previous: Cell<TermRef>,
    /// The index and the normal form of the latest initial term that was reduced without a draw.
    pub reduced_initial: Cell<Option<(usize, TermRef)>>,
    pub checkpoints: RefCell<Vec<Option<Checkpoint>>>,
}

impl SimulatorState {
    pub(crate) fn new() -> SimulatorState {
        SimulatorState {
            event_queue: RefCell::default(),
            stage: RequestBuffer::default(),
            object_index: RefCell::default(),
            store: RefCell::default(),
            store_query_count: Cell::new(None),
            store_schedule: StoreSchedule::default(),
            known: RefCell::default(),
            controller: OnceCell::new(),
            current: Cell::new(TermRef::NONE),
            previous: Cell::new(TermRef::NONE),
            reduced_initial: Cell::new(None),
            checkpoints: RefCell::default(),
        }
    }

    /// The store, if it holds the current state.
    #[inline(always)]
    pub(crate) fn get_active_store(&self) -> Option<Rc<Store>> {
        self.store_schedule.is_active.get().then(|| self.store.borrow().clone())?
    }

    /// Forgets the elements that are held outside `current`, before it is replaced.
    pub(crate) fn discard_indexed_elements(&self) {
        self.object_index.take();
        self.store_schedule.reset();
    }
}

impl Roots for SimulatorState {
    fn mark_roots(&self, marker: &mut Marker) {
        marker.mark_all(&[self.current.get(), self.previous.get()]);
        self.reduced_initial.get().inspect(|(_, state)| marker.mark_term(*state));
        self.store.borrow().iter().for_each(|store| store.mark_roots(marker));
        self.controller.get().into_iter().for_each(|controller| controller.mark_roots(marker));
        self.stage.trace_roots(marker);
        self.event_queue.borrow().trace_roots(marker);
        self.checkpoints.borrow().iter().flatten().for_each(|checkpoint| checkpoint.trace_roots(marker));
        if marker.major {
            self.known.borrow().trace_roots(marker);
            self.object_index.borrow().trace_roots(marker);
        }
    }

    fn count_bytes(&self) -> usize {
        self.event_queue.borrow().count_bytes() + self.store.borrow().as_deref().map_or(0, Store::count_bytes)
    }
}

impl Simulator for SimulatorState {
    fn get_now(&self) -> Time {
        self.event_queue.borrow().now.clone()
    }

    fn get_external_time(&self) -> Time {
        self.event_queue.borrow().external_time.clone()
    }

    fn edit_result(&self, bags: CollectionOps, bag: TermRef, removed: &[usize], added: &[TermRef]) -> TermRef {
        self.stage.update_configuration(&self.object_index, bags, bag, removed, added)
    }
}
