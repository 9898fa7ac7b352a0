//! Prologues, calls and returns.
//!
//! Baseline code and Cranelift's code call each other. Both conventions pass the first six words in the System V
//! registers. `Convention::Tail` passes the others on the stack, padded to 16 bytes, and the callee pops them.

use super::assembler::Operand::{Direct, Memory};
use super::assembler::*;
use super::{Compiler, TierUp};
use crate::codegen::ir::Value;
use crate::heap::WORD_BYTES;

const ARGUMENT_REGISTERS: [Register; 6] = [RDI, RSI, RDX, RCX, R8, R9];
const WORD: i32 = WORD_BYTES as i32;
/// The offset of the first stack parameter from `rbp`.
const STACK_PARAMETERS: i32 = 2 * WORD;
const STACK_ALIGNMENT: usize = 16;
const PAGE_BYTES: usize = 4096;

fn count_stack_bytes(argument_count: usize) -> i32 {
    (argument_count.saturating_sub(ARGUMENT_REGISTERS.len()) * WORD_BYTES).next_multiple_of(STACK_ALIGNMENT) as i32
}

impl Compiler<'_> {
    pub(super) fn define_parameters(&mut self) {
        for index in 0..self.function.parameters {
            match ARGUMENT_REGISTERS.get(index as usize) {
                Some(register) => self.define_parameter(Value(index), *register),
                None => {
                    let position = index as i32 - ARGUMENT_REGISTERS.len() as i32;
                    self.define_stack_parameter(Value(index), STACK_PARAMETERS + position * WORD);
                }
            }
        }
    }

    pub(super) fn decrement_counter(&mut self) {
        if let Some(tier_up) = self.tier_up {
            self.assembler.emit_move_immediate(RAX, tier_up.counter as i64);
            self.assembler.emit_unary(DEC, Memory(RAX, 0));
        }
    }

    /// Runs last, when the size of the frame is known.
    pub(super) fn compile_prologue(&mut self) {
        self.assembler.switch_section(Section::Prologue);
        self.assembler.bind_label(self.entry);
        self.decrement_counter();
        let exhausted = self.assembler.create_label();
        if self.tier_up.is_some() {
            self.assembler.emit_jump_if(Condition::SIGN, exhausted);
        }
        self.assembler.emit_enter_frame();
        let frame_bytes = self.frame_bytes.next_multiple_of(STACK_ALIGNMENT);
        // A frame larger than the guard page must not skip it.
        for _ in 0..frame_bytes / PAGE_BYTES {
            self.assembler.emit_arithmetic_immediate(Arithmetic::Subtract, RSP, PAGE_BYTES as i32);
            self.assembler.emit_instruction(TEST, RAX, Memory(RSP, 0));
        }
        self.assembler.emit_arithmetic_immediate(Arithmetic::Subtract, RSP, (frame_bytes % PAGE_BYTES) as i32);
        if let Some(tier_up) = self.tier_up {
            self.assembler.switch_section(Section::Cold);
            self.assembler.bind_label(exhausted);
            self.compile_tier_up(tier_up);
        }
    }

    /// Jumps to the address that the callback returns, with the arguments as they arrived.
    fn compile_tier_up(&mut self, tier_up: TierUp) {
        let assembler = &mut self.assembler;
        assembler.emit_enter_frame();
        ARGUMENT_REGISTERS.into_iter().for_each(|register| assembler.emit_push(register));
        for (register, word) in [(RDI, self.runtime), (RSI, tier_up.argument), (RAX, tier_up.callback)] {
            assembler.emit_move_immediate(register, word as i64);
        }
        assembler.emit_unary(CALL, Direct(RAX));
        ARGUMENT_REGISTERS.into_iter().rev().for_each(|register| assembler.emit_pop(register));
        assembler.emit_leave_frame();
        assembler.emit_unary(JMP, Direct(RAX));
    }

    pub(super) fn compile_return(&mut self, result: Option<Value>) {
        result.into_iter().for_each(|result| self.copy_value(RAX, result));
        self.assembler.emit_leave_frame();
        self.assembler.emit_return(count_stack_bytes(self.function.parameters as usize) as u16);
    }

    /// Leaves the stack arguments at `rsp`, the others in their registers, and `target` in `rax`.
    fn pass_arguments(&mut self, target: Option<Value>, arguments: &[Value]) {
        if let Some(on_stack @ [_, ..]) = arguments.get(ARGUMENT_REGISTERS.len()..) {
            self.assembler.emit_arithmetic_immediate(Arithmetic::Subtract, RSP, count_stack_bytes(arguments.len()));
            (0..).zip(on_stack).for_each(|(index, value)| self.store_value(Memory(RSP, index * WORD), *value));
        }
        target.into_iter().for_each(|target| self.copy_value(RAX, target));
        ARGUMENT_REGISTERS.into_iter().zip(arguments).for_each(|(register, value)| self.pass_value(register, *value));
        self.release_all_registers();
    }

    pub(super) fn compile_call(&mut self, target: Option<Value>, arguments: &[Value]) {
        self.pass_arguments(target, arguments);
        match target {
            Some(_) => self.assembler.emit_unary(CALL, Direct(RAX)),
            None => self.assembler.emit_call(self.entry),
        }
    }

    pub(super) fn compile_runtime_call(&mut self, address: usize, arguments: &[Value]) {
        assert!(arguments.len() <= ARGUMENT_REGISTERS.len(), "a runtime call takes its arguments in registers");
        self.pass_arguments(None, arguments);
        self.assembler.emit_move_immediate(RAX, address as i64);
        self.assembler.emit_unary(CALL, Direct(RAX));
    }

    pub(super) fn compile_tail_call(&mut self, target: Value, arguments: &[Value]) {
        self.pass_arguments(Some(target), arguments);
        let (incoming, outgoing) =
            (count_stack_bytes(self.function.parameters as usize), count_stack_bytes(arguments.len()));
        let assembler = &mut self.assembler;
        if incoming == 0 && outgoing == 0 {
            assembler.emit_leave_frame();
            return assembler.emit_unary(JMP, Direct(RAX));
        }
        // The new arguments end where the old ones did. They may overlap the frame, so the highest is copied first.
        let start = STACK_PARAMETERS + incoming - outgoing;
        assembler.emit_instruction(LOAD, R10, Memory(RBP, WORD));
        assembler.emit_instruction(LOAD, R11, Memory(RBP, 0));
        for offset in (0..outgoing / WORD).rev().map(|index| index * WORD) {
            assembler.emit_instruction(MOVQ_TO_XMM, XMM0, Memory(RSP, offset));
            assembler.emit_instruction(MOVQ_FROM_XMM, XMM0, Memory(RBP, start + offset));
        }
        assembler.emit_instruction(LEA, RSP, Memory(RBP, start));
        assembler.emit_push(R10);
        assembler.emit_move(RBP, R11);
        assembler.emit_unary(JMP, Direct(RAX));
    }
}
