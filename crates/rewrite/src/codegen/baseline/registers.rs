//! Tracks where each value is, and caches values in registers within a block.
//!
//! Invariant: a value that is live across a block boundary or a call is a constant or is in its frame slot. So no
//! register state flows along a jump, and the collector finds every live term on the stack.

use super::Compiler;
use super::assembler::*;
use super::liveness::Liveness;
use crate::codegen::ir::{Slot, Value};
use crate::heap::WORD_BYTES;

/// The registers that cache values. `rax`, `rcx` and `rdx` are temporaries within one instruction.
pub(super) const ALLOCATABLE: [Register; 6] = [RSI, RDI, R8, R9, R10, R11];

/// Where a value can be read from, apart from a register.
#[derive(Clone, Copy)]
pub(super) enum Location {
    Nowhere,
    FrameSlot,
    Constant(i64),
    /// `rbp` plus this offset.
    FrameAddress(i32),
    /// The value is nonzero if this condition holds, and its only use is the next emitted instruction.
    Flags(Condition),
}

#[derive(Clone, Copy)]
pub(super) struct ValueState {
    pub location: Location,
    register: Option<Register>,
    last_use: u32,
    /// The offset of its frame slot from `rbp`, or 0 until it needs one.
    offset: i32,
}

impl ValueState {
    pub(super) const UNDEFINED: ValueState =
        ValueState { location: Location::Nowhere, register: None, last_use: 0, offset: 0 };
}

#[derive(Default)]
pub(super) struct RegisterFile {
    owners: [Option<Value>; 16],
    /// A bit for each register that the current instruction uses.
    pub reserved: u16,
}

impl Compiler<'_> {
    pub(super) fn get_state(&mut self, value: Value) -> &mut ValueState {
        &mut self.values[value.0 as usize]
    }

    fn allocate_frame_words(&mut self, words: usize) -> i32 {
        self.frame_bytes += words * WORD_BYTES;
        -(self.frame_bytes as i32)
    }

    pub(super) fn get_frame_slot(&mut self, value: Value) -> Operand {
        if self.get_state(value).offset == 0 {
            self.get_state(value).offset = self.allocate_frame_words(1);
        }
        Operand::Memory(RBP, self.get_state(value).offset)
    }

    pub(super) fn get_slot_offset(&mut self, Slot(slot): Slot) -> i32 {
        if self.slot_offsets[slot as usize] == 0 {
            self.slot_offsets[slot as usize] = self.allocate_frame_words(self.function.slots[slot as usize]);
        }
        self.slot_offsets[slot as usize]
    }

    /// Records that `value` is at `location` and in no register.
    pub(super) fn define_at(&mut self, value: Value, location: Location, last_use: u32) {
        if let Some(register) = self.get_state(value).register {
            self.registers.owners[register.0 as usize] = None;
        }
        let state = self.get_state(value);
        *state = ValueState { location, register: None, last_use, ..*state };
    }

    /// Records that the current instruction has left its result in `register`.
    pub(super) fn define_in(&mut self, result: Value, mut register: Register) {
        let Liveness { last_use, outlives_registers, .. } = self.liveness[self.index as usize];
        self.define_at(result, Location::Nowhere, last_use);
        if last_use == 0 {
            return;
        }
        if outlives_registers {
            self.spill_value(result, register);
        }
        if !ALLOCATABLE.contains(&register) {
            let temporary = std::mem::replace(&mut register, self.allocate_register());
            self.assembler.emit_move(register, temporary);
        }
        self.assign_register(result, register);
    }

    /// Records a parameter of the function, which arrives in `register`.
    pub(super) fn define_parameter(&mut self, parameter: Value, register: Register) {
        self.define_at(parameter, Location::Nowhere, u32::MAX);
        self.spill_value(parameter, register);
        if ALLOCATABLE.contains(&register) {
            self.assign_register(parameter, register);
        }
    }

    /// Records a parameter of the function, which arrives at `offset` from `rbp`.
    pub(super) fn define_stack_parameter(&mut self, parameter: Value, offset: i32) {
        self.define_at(parameter, Location::FrameSlot, u32::MAX);
        self.get_state(parameter).offset = offset;
    }

    fn spill_value(&mut self, value: Value, register: Register) {
        let slot = self.get_frame_slot(value);
        self.assembler.emit_instruction(STORE, register, slot);
        self.get_state(value).location = Location::FrameSlot;
    }

    fn assign_register(&mut self, value: Value, register: Register) {
        self.release_register(register);
        self.registers.owners[register.0 as usize] = Some(value);
        self.get_state(value).register = Some(register);
    }

    fn release_register(&mut self, register: Register) {
        if let Some(owner) = self.registers.owners[register.0 as usize].take() {
            self.get_state(owner).register = None;
        }
    }

    pub(super) fn release_all_registers(&mut self) {
        ALLOCATABLE.into_iter().for_each(|register| self.release_register(register));
    }

    /// Frees `register`, and first saves its value if that is live and has no other copy.
    fn evict_register(&mut self, register: Register) {
        if let Some(owner) = self.registers.owners[register.0 as usize]
            && let ValueState { location: Location::Nowhere, last_use, .. } = *self.get_state(owner)
            && last_use >= self.index
        {
            self.spill_value(owner, register);
        }
        self.release_register(register);
    }

    /// Reserves a free register, or else the one whose value is live for longest.
    pub(super) fn allocate_register(&mut self) -> Register {
        let (mut victim, mut furthest_use) = (RAX, 0);
        for register in ALLOCATABLE.into_iter().filter(|register| self.registers.reserved >> register.0 & 1 == 0) {
            let owner = self.registers.owners[register.0 as usize];
            match owner.map(|owner| self.values[owner.0 as usize].last_use).filter(|last_use| *last_use >= self.index) {
                None => {
                    victim = register;
                    break;
                }
                Some(last_use) if last_use >= furthest_use => (victim, furthest_use) = (register, last_use),
                Some(_) => {}
            }
        }
        self.evict_register(victim);
        self.registers.reserved |= 1 << victim.0;
        victim
    }

    /// Copies `value` to the temporary or already free register `destination`. Leaves the flags unchanged.
    pub(super) fn copy_value(&mut self, destination: Register, value: Value) {
        let state = *self.get_state(value);
        match (state.register, state.location) {
            (Some(register), _) => self.assembler.emit_move(destination, register),
            (_, Location::Constant(constant)) => self.assembler.emit_move_immediate(destination, constant),
            (_, Location::FrameAddress(offset)) => {
                self.assembler.emit_instruction(LEA, destination, Operand::Memory(RBP, offset))
            }
            (_, Location::FrameSlot) => {
                let slot = self.get_frame_slot(value);
                self.assembler.emit_instruction(LOAD, destination, slot);
            }
            (_, Location::Nowhere | Location::Flags(_)) => unreachable!("{value:?} is read outside its live range"),
        }
    }

    /// Returns a register that holds `value` during the current instruction: `temporary` if this is its last use.
    pub(super) fn read_value(&mut self, value: Value, temporary: Register) -> Register {
        let state = *self.get_state(value);
        if let Some(register) = state.register {
            self.registers.reserved |= 1 << register.0;
            return register;
        }
        if state.last_use == self.index {
            self.copy_value(temporary, value);
            return temporary;
        }
        let register = self.allocate_register();
        self.copy_value(register, value);
        self.assign_register(value, register);
        register
    }

    /// Returns an allocatable register that holds `value`, and that the current instruction may overwrite.
    pub(super) fn take_value(&mut self, value: Value) -> Register {
        let state = *self.get_state(value);
        if let Some(register) = state.register {
            self.registers.reserved |= 1 << register.0;
            if state.last_use == self.index {
                return register;
            }
        }
        let register = self.allocate_register();
        self.copy_value(register, value);
        register
    }

    /// Puts `value` in the argument register `destination`, and keeps the other live values readable.
    pub(super) fn pass_value(&mut self, destination: Register, value: Value) {
        if self.get_state(value).register != Some(destination) {
            self.evict_register(destination);
            self.copy_value(destination, value);
        }
    }

    pub(super) fn as_immediate(&mut self, value: Value) -> Option<i32> {
        if let Location::Constant(constant) = self.get_state(value).location { constant.try_into().ok() } else { None }
    }

    /// Writes `value` to `destination`, whose base must not be `rax`.
    pub(super) fn store_value(&mut self, destination: Operand, value: Value) {
        if let Some(immediate) = self.as_immediate(value) {
            return self.assembler.emit_store_immediate(destination, immediate);
        }
        let register = self.get_state(value).register.unwrap_or(RAX);
        self.copy_value(register, value);
        self.assembler.emit_instruction(STORE, register, destination);
    }

    pub(super) fn get_memory_operand(&mut self, address: Value, offset: i32) -> Operand {
        match self.get_state(address).location {
            Location::FrameAddress(start) => Operand::Memory(RBP, start + offset),
            _ => Operand::Memory(self.read_value(address, RCX), offset),
        }
    }
}
