//! The strategy of a controlled transition system, as a part of its states.

use tickwright_core::diagnostic::Result;
use tickwright_core::system::{read_varint, write_varint};

use super::TheoryTransitionSystem;
use super::state_codec::StateCodec;
use super::stepper::StepContext;
use crate::heap::TermRef;
use crate::rules::{RuleOrder, TransitionVisitor};
use crate::strategy::{Control, ControlStrategy, Controller};

impl TheoryTransitionSystem {
    /// Restricts the transitions to those that `strategy` allows. It is called before any state is encoded.
    pub fn set_strategy(&mut self, strategy: ControlStrategy) -> Result<()> {
        strategy.check_effects(&self.program).map(|()| self.strategy = Some(strategy))
    }
}

impl<'a> StepContext<'a> {
    #[inline]
    pub(super) fn get_controller(self) -> Option<&'a Controller> {
        self.simulator.controller.get()
    }

    /// Passes each transition of the current state `term` to `visitor`. A strategy has an order of its own.
    #[inline(always)]
    pub(super) fn for_each_transition(self, term: TermRef, order: RuleOrder, visitor: &mut impl TransitionVisitor) {
        match self.get_controller() {
            Some(controller) => controller.for_each_transition(self.runtime, term, visitor),
            None => _ = self.runtime.for_each_transition(term, order, visitor),
        }
    }

    /// Returns to the start of the strategy, if there is one.
    pub(super) fn reset_control(self) {
        self.get_controller().into_iter().for_each(|controller| controller.load_control(None));
    }

    #[inline]
    pub(super) fn encode_control(self, codec: &mut StateCodec, out: &mut Vec<u8>) {
        let Some(control) = self.get_controller().map(|controller| controller.next.borrow()) else { return };
        write_varint(out, control.words.len() as u64);
        control.words.iter().for_each(|word| write_varint(out, (*word).into()));
        write_varint(out, control.terms.len() as u64);
        control.terms.iter().for_each(|term| codec.encode_interned(*term, out));
    }

    #[inline]
    pub(super) fn decode_control(self, codec: &mut StateCodec, bytes: &mut &[u8]) {
        let Some(controller) = self.get_controller() else { return };
        let words = (0..read_varint(bytes)).map(|_| read_varint(bytes) as u32).collect();
        let terms = (0..read_varint(bytes)).map(|_| codec.decode_term(bytes, 0)).collect();
        controller.load_control(Some(Control { words, terms }));
    }
}
