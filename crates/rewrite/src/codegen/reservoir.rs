//! Reservoir sampling of one match among unweighted rules, inline in their code. It draws as `ReservoirSampler` does.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;

use super::emitter::Emitter;
use super::ir::Value;
use super::{CompilationUnit, MatchMode, calls};
use crate::heap::{TermRef, WORD_BYTES};
use crate::runtime::Runtime;

#[repr(C)]
pub(crate) struct Reservoir {
    pub match_count: usize,
    /// The result of the latest match that was accepted.
    pub result: TermRef,
}

impl Runtime {
    /// Offers each match of the instantaneous, unweighted `rule` on `subject` to `reservoir`.
    #[inline(always)]
    pub(crate) fn sample_rule(&self, rule: usize, subject: TermRef, reservoir: &mut Reservoir) {
        self.sampler.rule.set(Some(rule));
        let arguments = [subject.bits(), std::ptr::from_mut(reservoir) as u64];
        // SAFETY: in this mode a rule takes a term and the address of a reservoir.
        unsafe { self.run_unit(CompilationUnit::Rule(rule, MatchMode::Sampled), arguments) };
    }
}

impl Emitter<'_> {
    /// Counts a match, and fails unless it replaces the earlier ones.
    pub(super) fn emit_reservoir_offer(&mut self, reservoir: Value) {
        let (count_word, accepted) = (offset_of!(Reservoir, match_count) / WORD_BYTES, self.create_label());
        let earlier_count = self.load_word(reservoir, count_word);
        let count = self.emit_add_immediate(earlier_count, 1);
        self.store_word(reservoir, count_word, count);
        self.exit_unless(earlier_count, accepted);
        let is_accepted = self.emit_runtime_call(calls::ACCEPT, &[count]);
        self.require_comparison(is_accepted, IntCC::NotEqual, 0);
        self.emit_jump(accepted);
        self.enter_label(accepted);
    }

    pub(super) fn emit_reservoir_store(&mut self, reservoir: Value, result: Value) {
        self.store_word(reservoir, offset_of!(Reservoir, result) / WORD_BYTES, result);
    }
}
