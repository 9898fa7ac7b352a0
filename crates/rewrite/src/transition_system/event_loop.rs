//! The compiled event loop: takes the steps of a run on a `Store`, and hands the run to the general path while the
//! store cannot decide the next step.
//!
//! Invariant: for a given seed it takes the same steps, with the same draws, as the general path alone.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use itertools::Itertools;
use smallvec::SmallVec;
use tickwright_core::batch::RunProgress;
use tickwright_core::system::StepResult;
use tickwright_core::time::Time;
use tickwright_term::signature::SortId;

use super::ChoicePolicy;
use super::event_queue::EventQueue;
use super::events::EventSignature;
use super::simulation::RunState;
use super::stepper::StepContext;
use crate::codegen::RuleMode;
use crate::collection::CollectionOps;
use crate::heap::TermRef;
use crate::program::effects::Effects;
use crate::rules::SAMPLING_THRESHOLD;
use crate::store::{Execution, MAX_ELEMENTS, Match, Record, Store};
use crate::stress::IS_GENERAL_PATH_FORCED;

/// The general path keeps a run for at least this many steps, and one more for each element.
const MIN_GENERAL_STEPS: u64 = 8;
const MAX_BACKOFF_EXPONENT: u32 = 16;
const MAX_INSERTION_SORTED_MATCHES: usize = 8;

/// Decides when a run moves to the store. Each move costs O(n), so they are amortized, with exponential backoff if the
/// store keeps handing the run back.
#[derive(Default)]
pub(crate) struct StoreSchedule {
    /// The store holds the current state, and `SimulatorState::current` is only its latest snapshot.
    pub is_active: Cell<bool>,
    general_steps_left: Cell<u64>,
    /// The number of steps since the latest move to the store.
    step_count: Cell<u64>,
    backoff_exponent: Cell<u32>,
}

impl StoreSchedule {
    pub(crate) fn reset(&self) {
        self.is_active.set(false);
        self.general_steps_left.set(0);
        self.backoff_exponent.set(0);
    }
}

/// The outcome of `EventLoop::try_rule_step`.
pub(super) enum RuleStep {
    Taken {
        /// The index of the rule in the theory.
        rule: usize,
        had_choice: bool,
    },
    /// No rule is enabled, so time passes.
    Idle,
    /// The general path now has the run.
    HandedOver,
}

pub(crate) struct EventLoop<'a> {
    pub(super) context: StepContext<'a>,
    pub(super) events: &'a EventSignature,
    pub(super) event_queue: &'a RefCell<EventQueue>,
    pub(super) configurations: CollectionOps<'a>,
    pub(super) store: &'a Store,
    pub(super) run: &'a mut RunState,
    /// The record of the delivered message while a rule takes it without its insertion into the store.
    pub(super) staged_record: Option<Record>,
    /// The indices of the current candidate of `choose_match` and of those after it.
    candidates: Range<usize>,
    reads_clock: bool,
}

impl StepContext<'_> {
    /// Calls `step` if the event loop is to take the next step, and first moves the state to the store if that is due.
    #[inline(always)]
    pub(super) fn with_event_loop<R>(
        self,
        run: &mut RunState,
        step: impl FnOnce(&mut EventLoop) -> Option<R>,
    ) -> Option<R> {
        let (StepContext { runtime, simulator, system }, events) = (self, self.system.events.as_ref()?);
        if system.strategy.is_some() {
            return None;
        }
        if simulator.store_query_count.get() != Some(system.queries.len()) {
            self.create_store(events);
        }
        let store = simulator.store.borrow().clone()?;
        let mut event_loop = EventLoop {
            context: self,
            events,
            event_queue: &simulator.event_queue,
            configurations: runtime.get_collection_ops(events.union),
            store: &store,
            run,
            staged_record: None,
            candidates: 0..0,
            reads_clock: system.has_clock_in_state(),
        };
        (simulator.store_schedule.is_active.get() || event_loop.try_load_state()).then(|| step(&mut event_loop))?
    }

    #[cold]
    fn create_store(self, events: &EventSignature) {
        let StepContext { runtime, simulator, system } = self;
        let may_cancel = (runtime.program.rule_effects | system.initial_effects).intersects(Effects::CANCEL);
        let create = || Store::new(runtime, events.union, events.configuration, &system.queries, may_cancel);
        simulator.store.replace(runtime.stack.run_on_parent_stack(create));
        simulator.store_query_count.set(Some(system.queries.len()));
    }
}

impl EventLoop<'_> {
    #[inline(never)]
    fn try_load_state(&self) -> bool {
        let (StepContext { runtime, simulator, .. }, store) = (self.context, self.store);
        let schedule = &simulator.store_schedule;
        if schedule.general_steps_left.replace(schedule.general_steps_left.get().saturating_sub(1)) > 0
            || self.run.has_many_candidates
            || self.run.choice_policy != ChoicePolicy::Random
            || *IS_GENERAL_PATH_FORCED
            || runtime.evaluation.has_stuck_redexes.get()
            || !simulator.current.get().has_tag(runtime.program.get_operator(store.schema.wrapper).tag)
        {
            return false;
        }
        let configuration = self.context.restore_state().get_field(0);
        store.clear();
        self.update_current_time();
        for &element in self.configurations.get_elements(&configuration).iter() {
            store.add_element(runtime, element);
        }
        store.update_matches(runtime);
        schedule.step_count.set(0);
        schedule.is_active.set(true);
        true
    }

    #[cold]
    fn hand_over(&self) -> RuleStep {
        let schedule = &self.context.simulator.store_schedule;
        let element_count = self.configurations.count_elements(self.context.restore_state().get_field(0));
        let cost = MIN_GENERAL_STEPS + element_count as u64;
        let exponent = if schedule.step_count.get() < cost { schedule.backoff_exponent.get() + 1 } else { 0 };
        schedule.backoff_exponent.set(exponent.min(MAX_BACKOFF_EXPONENT));
        schedule.general_steps_left.set(cost << schedule.backoff_exponent.get());
        schedule.is_active.set(false);
        self.store.clear();
        RuleStep::HandedOver
    }

    fn update_current_time(&self) {
        let now = self.events.now.filter(|_| self.reads_clock);
        self.store.now.set(now.map_or(TermRef::NONE, |symbol| self.context.runtime.make_current_time(symbol)));
    }

    /// The first half of a tick: returns its duration, or the end of the run.
    #[inline(never)]
    pub(super) fn advance_to_next_event(&self, budget: Option<&Time>) -> Result<Time, StepResult> {
        self.context.advance_to_next_event(budget).inspect(|_| self.update_current_time())
    }

    /// A faster `advance_to_next_event` for float times, which also advances `progress`. If it returns false, nothing
    /// has changed.
    #[inline(always)]
    pub(super) fn try_advance_float(&self, progress: &mut RunProgress) -> bool {
        let (runtime, event_queue) = (self.context.runtime, &mut *self.event_queue.borrow_mut());
        let Some((now, due)) = event_queue.peek_float_times() else { return false };
        if !progress.try_advance_float(due - *now) {
            return false;
        }
        *now = due;
        runtime.sampler.rule.set(None);
        if self.reads_clock {
            self.store.now.set(runtime.make_float(due));
        }
        true
    }

    /// Starts a tick to the time with these `bits`, which `EventQueue::advance_in_window` has returned.
    #[inline(always)]
    pub(super) fn start_tick<const IS_FLOAT: bool>(&self, bits: u64) {
        let runtime = self.context.runtime;
        runtime.sampler.rule.set(None);
        if self.reads_clock {
            let float = runtime.literals.finite_float;
            self.store.now.set(match IS_FLOAT {
                true => runtime.heap.allocate_float(float.tag, SortId(float.sort.into()), f64::from_bits(bits)),
                false => TermRef::from_usize(bits as usize),
            });
        }
    }

    /// Opens the window of the event queue up to `end`, if its clock is `now`.
    #[inline(always)]
    pub(super) fn open_window(&self, now: &Time, end: f64) {
        let (event_queue, term) = (&mut *self.event_queue.borrow_mut(), self.store.now.get());
        let is_synchronized = match (now, &event_queue.now) {
            (Time::Float(now), Time::Float(clock)) => now == clock,
            (Time::Integer(now), Time::Integer(clock)) => now == clock && (term.is_small() || !self.reads_clock),
            _ => false,
        };
        event_queue.open_window(if is_synchronized { end } else { 0.0 });
    }

    /// Takes one step. Returns `None` if the general path must take it.
    pub(super) fn sample_step(&mut self, budget: Option<&Time>) -> Option<StepResult> {
        if self.run.needs_previous_state {
            self.context.simulator.previous.set(self.context.restore_state());
        }
        Some(match self.try_rule_step() {
            RuleStep::Taken { rule, had_choice } => StepResult::Stepped {
                label: self.context.system.options.labels[rule],
                duration: Time::ZERO,
                had_choice,
            },
            RuleStep::HandedOver => return None,
            RuleStep::Idle => match self.advance_to_next_event(budget) {
                Ok(duration) => {
                    let (message, has_more) = self.event_queue.borrow_mut().pop_earliest();
                    self.deliver_messages(message, has_more);
                    StepResult::Stepped { label: self.context.system.options.tick, duration, had_choice: false }
                }
                Err(end) => end,
            },
        })
    }

    #[inline(always)]
    pub(super) fn try_rule_step(&mut self) -> RuleStep {
        let (StepContext { runtime, simulator, .. }, store) = (self.context, self.store);
        runtime.count_step();
        simulator.store_schedule.step_count.update(|count| count + 1);
        let is_undecidable = store.is_incomplete.get() != 0 || runtime.evaluation.has_stuck_redexes.get();
        if is_undecidable || self.run.has_many_candidates {
            std::hint::cold_path();
            if is_undecidable || !self.try_skip_sampling() {
                return self.hand_over();
            }
        }
        if store.matches.len.get() == 0 {
            return RuleStep::Idle;
        }
        match store.get_only_match() {
            Some((only, rule)) if rule.execution == Execution::Compiled => {
                match self.try_only_match(only, rule.index) {
                    true => RuleStep::Taken { rule: rule.index, had_choice: false },
                    false => RuleStep::Idle,
                }
            }
            _ => self.choose_match(store.matches.as_slice()),
        }
    }

    /// Takes the step of `only`, a match of the theory's `rule`, unless a varying condition fails.
    #[inline(always)]
    fn try_only_match(&mut self, only: &Match, rule: usize) -> bool {
        let (runtime, store) = (self.context.runtime, self.store);
        runtime.sampler.rule.set(Some(rule));
        if !runtime.run_store_rule(only, self, RuleMode::Commit) {
            return false;
        }
        store.matches.clear();
        if store.has_changed_records() {
            self.finish_changes();
        }
        true
    }

    /// Takes the step after a tick whose `message` is staged in `record`, if that has one match and needs no test,
    /// and returns its rule. Otherwise it inserts `message` into the store.
    #[inline(always)]
    pub(super) fn try_staged_step(&mut self, record: Record, message: TermRef) -> Option<usize> {
        let (runtime, store) = (self.context.runtime, self.store);
        if let Some((only, rule)) = store.get_only_match()
            && rule.is_unconditional
            && !runtime.evaluation.has_stuck_redexes.get()
        {
            self.staged_record = Some(record);
            let is_taken = self.try_only_match(only, rule.index);
            debug_assert!(is_taken);
            self.staged_record = None;
            // A record that is not inserted is no root.
            std::hint::black_box(message);
            return Some(rule.index);
        }
        store.insert_staged_message(runtime, record, message);
        None
    }

    /// After a choice among many steps, the general path may use rejection sampling. Returns false if the next step
    /// needs that. With no match, as when many jobs wait for busy servers, only its draws are needed.
    #[inline(never)]
    fn try_skip_sampling(&mut self) -> bool {
        if self.may_sample() {
            if self.store.matches.len.get() > 0 {
                return false;
            }
            let state = self.context.restore_state();
            self.context.runtime.replay_rejections(self.events.unwrap_configuration(state).unwrap_or(state));
        }
        self.run.has_many_candidates = false;
        true
    }

    /// Returns true unless the general path would enumerate all matches, and use no rejection sampling.
    fn may_sample(&self) -> bool {
        let tables = &self.store.tables[..];
        self.store.schema.rules.iter().any(|rule| {
            let prefix = &rule.left.elements[..rule.first_unkeyed.unwrap_or(rule.left.elements.len())];
            let has_many_candidates = |position: usize| {
                let element = &rule.left.elements[position];
                let scanned = if element.object.is_some() { tables } else { &tables[element.table..=element.table] };
                let records = scanned.iter().flat_map(|table| table.collect_records());
                scanned.iter().any(|table| table.len.get() > SAMPLING_THRESHOLD)
                    || records.map(|record| record.count.get()).sum::<usize>() > SAMPLING_THRESHOLD
            };
            rule.execution == Execution::Global
                || rule.left.has_choices && tables[rule.left.elements[0].table].len.get() > 0
                || rule.is_union
                    && prefix.iter().all(|element| tables[element.table].len.get() > 0)
                    && rule.first_unkeyed.is_some_and(has_many_candidates)
        })
    }

    #[inline(always)]
    fn run_rule(&mut self, found: &Match, mode: RuleMode) -> bool {
        let runtime = self.context.runtime;
        runtime.sampler.rule.set(Some(self.store.schema.rules[found.rule.get()].index));
        runtime.run_store_rule(found, self, mode)
    }

    /// Continues the reservoir sampling. Returns false if a later candidate replaces the current one.
    #[inline(always)]
    pub(crate) fn confirm_candidate(&mut self) -> bool {
        let (sampler, Range { start, end }) = (&self.context.runtime.sampler, self.candidates.clone());
        let replacement = (start + 1..end).find(|index| sampler.accept_match(1.0, (index + 1) as f64));
        replacement.inspect(|index| self.candidates.start = *index).is_none()
    }

    /// Takes a step among `matches`, in the order and with the draws of the general path.
    #[inline(never)]
    fn choose_match(&mut self, matches: &[Match]) -> RuleStep {
        let (runtime, schema) = (self.context.runtime, &self.store.schema);
        let is_plain = |found: &Match| {
            let rule = &schema.rules[found.rule.get()];
            rule.is_unconditional && !rule.left.has_choices
        };
        if matches.len() > MAX_INSERTION_SORTED_MATCHES || !matches.iter().all(is_plain) {
            return self.choose_any_match(matches);
        }
        // A join finds the newest record first, and identifiers and timestamps mostly increase.
        let mut ordered = [&matches[matches.len() - 1]; MAX_INSERTION_SORTED_MATCHES];
        for (mut index, found) in matches.iter().rev().enumerate().skip(1) {
            while index > 0 && found.compare_to(ordered[index - 1], runtime, schema).is_lt() {
                (ordered[index], index) = (ordered[index - 1], index - 1);
            }
            ordered[index] = found;
        }
        let ordered = &ordered[..matches.len()];
        if self.has_unordered_kinds(ordered) {
            self.step_on_matched_elements(matches)
        } else {
            self.sample_match(ordered)
        }
    }

    /// As `choose_match`, for any rules.
    #[inline(never)]
    fn choose_any_match(&mut self, matches: &[Match]) -> RuleStep {
        let (runtime, schema) = (self.context.runtime, &self.store.schema);
        let get_rule = |found: &Match| &schema.rules[found.rule.get()];
        let mut needs_general_path = false;
        for rule in matches.iter().map(get_rule) {
            if rule.execution == Execution::Global {
                return self.hand_over();
            }
            needs_general_path |= rule.execution == Execution::Local || rule.has_draws_in_conditions;
        }
        if needs_general_path {
            return self.step_on_matched_elements(matches);
        }
        let mut ordered: SmallVec<&Match, 8> = SmallVec::new();
        for found in matches.iter().rev() {
            if get_rule(found).varying_conditions.is_empty() || self.run_rule(found, RuleMode::Test) {
                ordered.push(found);
            }
        }
        if ordered.is_empty() {
            return RuleStep::Idle;
        }
        ordered.sort_unstable_by(|a, b| a.compare_to(b, runtime, schema));
        // `Match::compare_to` does not order the choices within elements.
        let is_unordered = |pair: &[&Match]| get_rule(pair[0]).left.has_choices && pair[0].rule == pair[1].rule;
        if ordered.windows(2).any(is_unordered) || self.has_unordered_kinds(&ordered) {
            return self.step_on_matched_elements(matches);
        }
        self.sample_match(&ordered)
    }

    /// `Match::compare_to` does not order the rules of unions and of single elements in a collapsed configuration.
    #[inline(always)]
    fn has_unordered_kinds(&self, ordered: &[&Match]) -> bool {
        let is_union = |found: &Match| self.store.schema.rules[found.rule.get()].is_union;
        let has_one_element = |found: &&Match| found.iter_records().all(|it| Some(it) == ordered[0].records[0].get());
        is_union(ordered[0]) != is_union(ordered[ordered.len() - 1])
            && ordered.iter().all(has_one_element)
            && self.store.count_records() == 1
    }

    /// Reservoir sampling as in the general path, which evaluates each result that it holds for a while. That shows
    /// only in the draws, so other results are evaluated once they are final. The store has several matches.
    #[inline(always)]
    fn sample_match(&mut self, ordered: &[&Match]) -> RuleStep {
        let rules = &self.store.schema.rules;
        self.candidates = 0..ordered.len();
        let rule = loop {
            let candidate = ordered[self.candidates.start];
            let rule = &rules[candidate.rule.get()];
            let is_committed = match rule.has_draws {
                true => self.run_rule(candidate, RuleMode::Propose),
                false => self.confirm_candidate() && self.run_rule(candidate, RuleMode::Commit),
            };
            if is_committed {
                break rule.index;
            }
        };
        self.run.has_many_candidates = ordered.len() > SAMPLING_THRESHOLD;
        self.finish_changes();
        RuleStep::Taken { rule, had_choice: ordered.len() > 1 }
    }

    /// Runs the general path on the multiset of the elements of `matches`. It has the same matches as the whole
    /// configuration, in the same order.
    #[inline(never)]
    fn step_on_matched_elements(&mut self, matches: &[Match]) -> RuleStep {
        let (StepContext { runtime, simulator, .. }, store) = (self.context, self.store);
        let mut records: SmallVec<Record, 8> = SmallVec::new();
        for record in matches.iter().flat_map(|found| found.iter_records()) {
            records.extend((!records.contains(&record)).then_some(record));
        }
        if let [only] = records[..] {
            // A second element keeps the multiset from collapsing, which would change the order of the rules.
            records.extend(store.tables.iter().find_map(|table| table.find_other_record(only)));
        }
        let consumed = records.iter().map(|record| (*record, record.count.get().min(MAX_ELEMENTS))).collect_vec();
        let copies =
            |(record, count): &(Record, usize)| std::iter::repeat_n(store.build_element(runtime, *record), *count);
        let subject = self.configurations.combine_parts(&consumed.iter().flat_map(copies).collect_vec());
        simulator.stage.before.set(TermRef::NONE);
        let choice = self.context.choose_transition(subject, self.run);
        let Some((rule, result)) = choice.transition else { return RuleStep::Idle };
        runtime.sampler.rule.set(Some(rule));
        self.cancel_requested(result);
        for (record, count) in consumed {
            store.remove_copies(record, count);
            store.mark_changed(record);
        }
        self.add_configuration(result);
        self.finish_changes();
        RuleStep::Taken { rule, had_choice: choice.had_choice }
    }

    /// The second half of a tick: delivers `first`, and if `has_more` the other due messages.
    #[inline(never)]
    pub(super) fn deliver_messages(&mut self, first: TermRef, has_more: bool) {
        let (runtime, store) = (self.context.runtime, self.store);
        let mut next = Some(first);
        while let Some(message) = next {
            let Some(table) = store.get_plain_table(runtime.get_tag(message).symbol()) else {
                return self.deliver_with_requests(message);
            };
            store.add_message(runtime, table, message);
            next = if has_more { self.event_queue.borrow_mut().pop_due() } else { None };
        }
        store.update_matches(runtime);
    }

    /// Delivers `first` and the other due messages, which may be requests or any other configuration.
    #[inline(never)]
    fn deliver_with_requests(&mut self, first: TermRef) {
        let pop_due = |_: &TermRef| self.event_queue.borrow_mut().pop_due();
        let messages: SmallVec<TermRef, 4> = std::iter::successors(Some(first), pop_due).collect();
        let configuration = self.configurations.combine_parts(&messages);
        self.cancel_requested(configuration);
        self.add_configuration(configuration);
        // No rule has sent a copy in this step, so a `cancel` removes them all.
        let (runtime, store) = (self.context.runtime, self.store);
        let elements = self.configurations.get_elements(&configuration);
        for message in
            elements.iter().filter(|it| self.events.is_cancellation(**it)).map(|request| request.get_field(0))
        {
            if let Some(record) = store.get_table(runtime, message).find_record(runtime, message) {
                store.remove_copies(record, record.count.get());
                store.mark_changed(record);
            }
        }
        self.finish_changes();
    }
}
