//! Inline allocation. It keeps every cached value in its register, as a refill never collects garbage.

use super::Compiler;
use super::assembler::Operand::{Direct, Memory};
use super::assembler::*;
use super::registers::ALLOCATABLE;
use crate::codegen::calls;
use crate::heap::{Cursor, WORD_BYTES};

impl Compiler<'_> {
    /// Returns the register of the address of `words` new words.
    pub(super) fn compile_allocation(&mut self, cursor: usize, words: u32) -> Register {
        let (cell, assembler) = (self.allocate_register(), &mut self.assembler);
        let (next, has_capacity) = (Memory(RAX, Cursor::NEXT_OFFSET), assembler.create_label());
        let refill = *self.refill.get_or_insert_with(|| assembler.create_label());
        assembler.emit_move_immediate(RAX, cursor as i64);
        assembler.emit_instruction(LOAD, cell, next);
        assembler.emit_arithmetic(Arithmetic::Compare, cell, Memory(RAX, Cursor::LIMIT_OFFSET));
        assembler.emit_jump_if(Condition::NOT_EQUAL, has_capacity);
        assembler.emit_move_immediate(RCX, words.into());
        assembler.emit_call(refill);
        assembler.emit_instruction(LOAD, cell, next);
        assembler.bind_label(has_capacity);
        assembler.emit_instruction(LEA, RCX, Memory(cell, words as i32 * WORD_BYTES as i32));
        assembler.emit_instruction(STORE, RCX, next);
        cell
    }

    /// Emits the subroutine that refills the cursor for cells of `rcx` words, if it is called. It preserves `rax` and the
    /// allocatable registers.
    pub(super) fn compile_refill(&mut self) {
        // With `rax` and the return address, they keep the stack aligned to 16 bytes.
        const { assert!(ALLOCATABLE.len().is_multiple_of(2)) };
        let Some(refill) = self.refill else { return };
        let (assembler, saved) = (&mut self.assembler, ALLOCATABLE.into_iter().chain([RAX]));
        assembler.switch_section(Section::Cold);
        assembler.bind_label(refill);
        saved.clone().for_each(|register| assembler.emit_push(register));
        assembler.emit_move_immediate(RDI, self.runtime as i64);
        assembler.emit_move(RSI, RCX);
        assembler.emit_move_immediate(RAX, calls::REFILL.address() as i64);
        assembler.emit_unary(CALL, Direct(RAX));
        saved.rev().for_each(|register| assembler.emit_pop(register));
        assembler.emit_return(0);
    }
}
