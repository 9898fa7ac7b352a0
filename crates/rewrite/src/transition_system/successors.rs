//! Enumerates the transitions of a state, with every outcome of their probabilistic choices.

use tickwright_core::system::{LabelId, StepBuffer};
use tickwright_core::time::Time;

use super::event_queue::EventQueue;
use super::events::Requests;
use super::state_codec::StateCodec;
use super::stepper::StepContext;
use crate::codegen::MatchAction;
use crate::heap::TermRef;
use crate::rules::{RuleOrder, TransitionVisitor};
use crate::strategy::Controller;

impl StepContext<'_> {
    /// Appends one outcome of a transition to `out`. Returns true if it has further outcomes.
    #[inline(never)]
    pub(crate) fn append_outcome(
        self,
        state: TermRef,
        duration: Time,
        event_queue: Option<EventQueue>,
        out: &mut StepBuffer,
    ) -> bool {
        let mut requests = Requests::new();
        let state = self.extract_requests(state, &mut requests);
        let (probability, has_more) = self.runtime.sampler.finish_outcome();
        if self.system.events.is_none() {
            out.push_outcome(probability, duration, |bytes| {
                self.encode_state(state, &self.simulator.event_queue.borrow(), bytes)
            });
            return has_more;
        }
        let mut event_queue = event_queue.unwrap_or_else(|| {
            let mut event_queue = self.simulator.event_queue.borrow().clone();
            event_queue.now += &duration;
            event_queue
        });
        if let Some(events) = &self.system.events {
            events
                .process_requests(self.runtime, &requests, &mut event_queue, |_, _| ())
                .unwrap_or_else(|invalid| events.reject_request(self.runtime, invalid));
        }
        out.push_outcome(probability, duration, |bytes| self.encode_state(state, &event_queue, bytes));
        has_more
    }

    pub(crate) fn append_transitions(self, out: &mut StepBuffer) {
        let (runtime, initial_len) = (self.runtime, out.len());
        let is_state_a_term =
            self.system.events.is_none() && !self.system.has_clock_in_state() && self.get_controller().is_none();
        let mut visitor =
            SuccessorVisitor { context: self, out, duration: TermRef::NONE, continues: false, is_state_a_term };
        self.for_each_transition(self.restore_state(), RuleOrder::Declaration, &mut visitor);
        self.get_controller().into_iter().for_each(Controller::discard_step);
        runtime.sampler.rule.set(None);
        let due = self.simulator.event_queue.borrow().peek_due_time().filter(|_| out.len() == initial_len);
        if let Some((events, due)) = self.system.events.as_ref().zip(due) {
            let mut event_queue = self.simulator.event_queue.borrow().clone();
            let duration = &due - &event_queue.now;
            event_queue.now = due;
            let messages: Requests = std::iter::from_fn(|| event_queue.pop_due()).collect();
            out.begin_step(self.system.options.tick);
            let before = self.simulator.event_queue.borrow().now.clone();
            self.simulator.event_queue.borrow_mut().now = event_queue.now.clone();
            while self.append_outcome(
                events.insert_messages(runtime, self.simulator, self.simulator.current.get(), &messages),
                duration.clone(),
                Some(event_queue.clone()),
                out,
            ) {}
            self.simulator.event_queue.borrow_mut().now = before;
        }
    }
}

struct SuccessorVisitor<'a> {
    context: StepContext<'a>,
    out: &'a mut StepBuffer,
    duration: TermRef,
    /// The next result is another outcome of the open step.
    continues: bool,
    /// A state has no event queue, clock or control besides its term.
    is_state_a_term: bool,
}

impl TransitionVisitor for SuccessorVisitor<'_> {
    #[inline(always)]
    fn on_match(&mut self, _: usize, duration: TermRef, _: TermRef) -> MatchAction {
        self.duration = duration;
        if !self.is_state_a_term
            && !self.context.runtime.sampler.has_choices()
            && self.context.exceeds_next_event(duration)
        {
            MatchAction::Next
        } else {
            MatchAction::Build
        }
    }

    #[inline(always)]
    fn on_result(&mut self, rule: usize, result: TermRef) -> MatchAction {
        let label: LabelId = self.context.system.options.labels[rule];
        if !self.continues {
            self.out.begin_step(label);
        }
        if self.is_state_a_term && self.duration.is_none() && !self.context.runtime.sampler.has_choices() {
            self.out.push_outcome(1.0, Time::ZERO, |bytes| StateCodec::new(self.context).encode_term(result, 0, bytes));
        } else {
            self.continues =
                self.context.append_outcome(result, self.context.evaluate_duration(self.duration), None, self.out);
        }
        self.context.runtime.consume_fuel();
        if self.continues { MatchAction::Build } else { MatchAction::Next }
    }
}
