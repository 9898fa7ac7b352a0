//! A rewrite theory as a transition system, for exploration and simulation.

mod batch;
mod checkpoint;
mod control;
mod event_loop;
mod event_queue;
mod events;
mod object_index;
mod quickheap;
mod simulation;
mod state;
mod state_codec;
mod step_effects;
mod stepper;
mod successor_cache;
mod successors;
mod varint;

use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use tickwright_core::diagnostic::{Error, Result};
use tickwright_core::limits::Limits;
use tickwright_core::system::{ExpressionId, LabelId, PredicateId, SeriesId, SystemProperties};
use tickwright_term::hook::Hook;
use tickwright_term::signature::KindId;
use tickwright_term::syntax::Term;
use tickwright_term::theory::Query;

pub(crate) use self::event_loop::EventLoop;
use self::events::EventSignature;
pub(crate) use self::events::parse_immediate_observation;
use self::state::SimulatorState;
use self::state_codec::SubtermStore;
pub use self::stepper::TheoryStepper;
use self::successor_cache::SuccessorCache;
use super::codegen::{Clause, CompilationUnit, MatchMode};
use super::program::Program;
use super::program::effects::{Effects, iter_condition_terms, iter_rule_terms};
use super::runtime::Runtime;
use super::strategy::ControlStrategy;

/// How a simulation chooses among enabled steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChoicePolicy {
    /// At random, by the rules' weights.
    Random,
    /// As Maude's `rewrite` does.
    Rewrite,
}

pub struct TransitionSystemOptions {
    /// The label of each rule of the theory.
    pub labels: Vec<LabelId>,
    /// The label of EVENT-QUEUE's own tick.
    pub tick: LabelId,
    /// `None` is `Rewrite` where the rules can reach `counter`, and otherwise `Random`.
    pub choice_policy: Option<ChoicePolicy>,
    /// As in Maude's `search`: `random` is one fixed function and `counter` stays a constant, so both can be explored.
    pub has_fixed_seed: bool,
}

/// A runtime with the code of the system's queries. Steppers reuse it, so that nothing is compiled twice.
struct Worker {
    runtime: Box<Runtime>,
    simulator: Rc<SimulatorState>,
    queries: Vec<CompilationUnit>,
    /// The system to which `queries` belong.
    system_id: Option<u64>,
    successor_cache: SuccessorCache,
    /// How many states it has expanded. The worker with the most has the most code for rules.
    expansion_count: u64,
}

#[allow(unsafe_code, reason = "idle runtimes pass between threads")]
// SAFETY: every `Rc` and raw pointer in a worker leads into that worker, so they all move together. Its runtime has no
// watcher, and a running job borrows it, so the suspended coroutine holds no value of the old thread.
unsafe impl Send for Worker {}

impl Worker {
    fn new(program: &Arc<Program>, limits: &Limits) -> Result<Worker> {
        let (mut runtime, simulator) = (Runtime::new(program, limits, None)?, Rc::new(SimulatorState::new()));
        runtime.simulator = Some(simulator.clone());
        let (queries, successor_cache) = Default::default();
        Ok(Worker { runtime, simulator, queries, system_id: None, successor_cache, expansion_count: 0 })
    }

    fn assign_to_system(&mut self, system: &TheoryTransitionSystem) {
        if self.system_id.replace(system.id) != Some(system.id) {
            self.queries.clear();
            self.simulator.store_query_count.set(None);
            self.runtime.code.remove_queries();
            self.successor_cache.begin_system(system.caches_successors().then_some(system.limits.memory));
        }
    }
}

type IdleWorkers = Arc<Mutex<Vec<Worker>>>;

/// While a pool is alive, the transition systems of its program share their runtimes, so that each compiles less. The
/// program cannot own them, as they own the program.
#[derive(Default)]
pub struct RuntimePool(Mutex<(Arc<SubtermStore>, IdleWorkers)>);

impl RuntimePool {
    /// The store is pooled with the runtimes, whose cells hold its ids. A larger store is dropped.
    const MAX_POOLED_STORE_BYTES: usize = 8 << 20;

    pub fn attach_to(program: &Program) -> Arc<RuntimePool> {
        let pool = Arc::default();
        *lock_mutex(&program.runtime_pool) = Arc::downgrade(&pool);
        pool
    }
}

impl Drop for TheoryTransitionSystem {
    fn drop(&mut self) {
        let pool = lock_mutex(&self.program.runtime_pool).upgrade();
        if let Some(pool) = pool.filter(|_| self.store.bytes_in_use() > RuntimePool::MAX_POOLED_STORE_BYTES) {
            let mut shared = lock_mutex(&pool.0);
            if Arc::ptr_eq(&shared.0, &self.store) {
                *shared = Default::default();
            }
        }
    }
}

/// The states of a theory, stored over subterms that all threads share.
pub struct TheoryTransitionSystem {
    id: u64,
    is_pooled: bool,
    program: Arc<Program>,
    options: TransitionSystemOptions,
    limits: Limits,
    events: Option<EventSignature>,
    strategy: Option<ControlStrategy>,
    store: Arc<SubtermStore>,
    /// The initial terms that each run reduces afresh, by their states.
    initial_terms: IndexMap<Vec<u8>, Term, FxBuildHasher>,
    /// The effects of the initial terms, and those of the queries.
    initial_effects: Effects,
    query_effects: Effects,
    queries: Vec<Clause>,
    series: Vec<String>,
    idle: IdleWorkers,
    rewrite_count: AtomicU64,
}

fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl TheoryTransitionSystem {
    pub fn new(program: &Arc<Program>, options: TransitionSystemOptions, limits: &Limits) -> TheoryTransitionSystem {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let pool = lock_mutex(&program.runtime_pool).upgrade();
        let (store, idle) = pool.as_ref().map(|pool| lock_mutex(&pool.0).clone()).unwrap_or_default();
        TheoryTransitionSystem {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            is_pooled: pool.is_some(),
            program: program.clone(),
            options,
            limits: limits.clone(),
            events: EventSignature::from_program(program),
            strategy: None,
            store,
            initial_terms: IndexMap::default(),
            initial_effects: Effects::default(),
            query_effects: Effects::default(),
            queries: Vec::new(),
            series: Vec::new(),
            idle,
            rewrite_count: AtomicU64::new(0),
        }
    }

    pub fn set_choice_policy(&mut self, choice_policy: Option<ChoicePolicy>) {
        self.options.choice_policy = choice_policy;
    }

    fn resolve_choice_policy(&self) -> ChoicePolicy {
        let uses_counter = (self.program.rule_effects | self.initial_effects).intersects(Effects::COUNTER);
        self.options.choice_policy.unwrap_or(if uses_counter { ChoicePolicy::Rewrite } else { ChoicePolicy::Random })
    }

    /// The number of rewrites of the steppers that have been dropped.
    pub fn rewrite_count(&self) -> u64 {
        self.rewrite_count.load(Ordering::Relaxed)
    }

    /// Whether the clock is part of each state.
    fn has_clock_in_state(&self) -> bool {
        self.program.rule_effects.intersects(Effects::CLOCK)
    }

    /// Whether later systems of the program can reuse its transitions. All those with a fixed seed label them alike.
    fn caches_successors(&self) -> bool {
        self.is_pooled
            && self.options.has_fixed_seed
            && self.strategy.is_none()
            && self.events.is_none()
            && !self.program.rule_effects.intersects(Effects::DRAW | Effects::CLOCK)
    }

    /// Fills in all but `sampled`, from the rules and from the states and queries added so far.
    pub fn compute_properties(&self) -> SystemProperties {
        let (program, signature) = (&*self.program, self.program.signature());
        let rules = program.theory.rules.iter().filter(|rule| !rule.attributes.nonexec);
        let mut time_kinds: Vec<KindId> =
            rules.clone().flat_map(|rule| &rule.duration).map(|time| program.get_kind(time)).collect();
        time_kinds.extend(signature.find_builtin_symbol(Hook::After).map(|after| signature.symbol(after).arguments[1]));
        let float_time = signature
            .find_builtin_symbol(Hook::Floats)
            .is_some_and(|floats| time_kinds.contains(&signature.symbol(floats).result));
        let seeded = if self.options.has_fixed_seed { Effects::empty() } else { Effects::RANDOM | Effects::COUNTER };
        let unexplorable = Effects::INFINITE_SUPPORT | seeded;
        let rule_terms = rules.filter(|_| program.rule_effects.intersects(unexplorable)).flat_map(iter_rule_terms);
        let terms = rule_terms.chain(self.initial_terms.values()).collect();
        let effect_source = program.find_effect_source(terms, unexplorable).map(|name| format!("uses `{name}`"));
        let reads_unstored_clock = !self.has_clock_in_state() && self.query_effects.intersects(Effects::CLOCK);
        let reason = effect_source
            .or(float_time.then(|| "has float time".into()))
            .or(reads_unstored_clock.then(|| "has a condition, but no rule, that reads `now`".into()));
        let make_error = |reason| {
            Error::input(format!("the model {reason}, so it cannot be explored exactly"))
                .help("use `estimate` or `trace`")
        };
        SystemProperties {
            untimed: time_kinds.is_empty(),
            reads_clock: self.has_clock_in_state(),
            unexplorable_reason: reason.map(make_error),
            ..SystemProperties::default()
        }
    }

    /// Encodes the normal form of `term`. If reducing it samples, returns a pre-initial state whose one transition does
    /// the sampling.
    pub fn encode_initial_state(&mut self, term: &Term) -> Result<Vec<u8>> {
        let effects = self.program.collect_effects([term]);
        let state = self.create_stepper()?.encode_initial_state(term, self.initial_terms.len())?;
        self.initial_effects |= effects;
        if effects.intersects(Effects::DRAW | Effects::RANDOM | Effects::COUNTER) || self.events.is_some() {
            self.initial_terms.entry(state.clone()).or_insert_with(|| term.clone());
        }
        Ok(state)
    }

    fn add_query(&mut self, clause: Clause, effects: Effects) -> u32 {
        self.query_effects |= effects;
        self.queries.push(clause);
        self.queries.len() as u32 - 1
    }

    fn add_predicate(&mut self, query: &Query, clock: Option<Term>) -> PredicateId {
        let effects = self.program.collect_effects(query.conditions.iter().flat_map(iter_condition_terms));
        PredicateId(self.add_query(Clause::from_query(&self.program, query, MatchMode::Ordered, None, clock), effects))
    }

    /// The predicate holds if the entire state matches `query`. A pattern that is one variable allows any Boolean test.
    pub fn compile_predicate(&mut self, query: Query) -> PredicateId {
        self.add_predicate(&query, None)
    }

    /// As `compile_predicate`, with the variable `clock` bound to the time last passed to `set_clock`.
    pub fn compile_clocked_predicate(&mut self, query: Query, clock: Term) -> PredicateId {
        self.add_predicate(&query, Some(clock))
    }

    /// The number that `term` reduces to, with the state in place of `variable`.
    pub fn compile_expression(&mut self, variable: Term, term: Term) -> ExpressionId {
        ExpressionId(
            self.add_query(
                Clause::from_function(&self.program, &variable, &term),
                self.program.collect_effects([&term]),
            ),
        )
    }

    /// The values of `observe('name, _)`, the name being without its quote.
    pub fn intern_series(&mut self, name: &str) -> SeriesId {
        let existing = self.series.iter().position(|existing| existing == name);
        self.series.extend(existing.is_none().then(|| name.to_owned()));
        SeriesId(existing.unwrap_or(self.series.len() - 1) as u32)
    }

    pub fn create_stepper(&self) -> Result<TheoryStepper<'_>> {
        let idle = {
            let mut idle = lock_mutex(&self.idle);
            idle.iter().position_max_by_key(|worker| worker.expansion_count).map(|index| idle.swap_remove(index))
        };
        let mut worker = idle.map_or_else(|| Worker::new(&self.program, &self.limits), Ok)?;
        worker.assign_to_system(self);
        Ok(TheoryStepper::new(self, worker))
    }

    fn release_worker(&self, worker: Worker) {
        self.rewrite_count.fetch_add(worker.runtime.heap.fuel.consumed(), Ordering::Relaxed);
        worker.runtime.release_idle_stack();
        lock_mutex(&self.idle).push(worker);
    }
}
