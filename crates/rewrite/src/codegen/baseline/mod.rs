//! The baseline compiler (tier 1): translates the IR to x86-64 in one forward pass, with local register allocation.
//!
//! It takes a small fraction of the time that Cranelift does, so it pays for the many functions of a large model that
//! are each only warm. Its code counts calls and loop iterations, and asks for Cranelift's code once that pays too.

mod allocation;
mod assembler;
mod calls;
mod code_arena;
mod liveness;
mod registers;

use std::cell::Cell;

use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};

use self::assembler::Operand::Direct;
use self::assembler::*;
pub(super) use self::code_arena::CodeArena;
use self::liveness::{Liveness, compute_liveness};
use self::registers::{Location, RegisterFile, ValueState};
use super::ir::{Block, Function, Instruction, Value, Width};
use crate::runtime::Runtime;

/// On other targets, a function goes from the interpreter to Cranelift.
pub(super) const IS_SUPPORTED: bool = cfg!(all(target_arch = "x86_64", unix));

/// The stack depth is checked only at polls, so `STACK_MARGIN` must hold a frame for each rewrite between two polls.
const MAX_FRAME_BYTES: usize = 12 << 10;
/// A switch with more cases is split by a comparison.
const MAX_LINEAR_CASES: usize = 4;

/// How baseline code requests its replacement.
#[derive(Clone, Copy)]
pub(super) struct TierUp {
    /// Decremented by each call and each loop iteration.
    pub counter: *const Cell<isize>,
    /// Called with the runtime and `argument` by a call that finds `counter` negative. It returns the address at which
    /// that call continues.
    pub callback: usize,
    pub argument: usize,
}

struct Compiler<'a> {
    function: &'a Function,
    runtime: usize,
    tier_up: Option<TierUp>,
    assembler: Assembler,
    entry: Label,
    /// The subroutine that refills a cursor, once an allocation calls it.
    refill: Option<Label>,
    liveness: Vec<Liveness>,
    /// The index of the current instruction.
    index: u32,
    values: Vec<ValueState>,
    registers: RegisterFile,
    /// The offset of each of the function's slots from `rbp`, or 0 until it is used.
    slot_offsets: Vec<i32>,
    frame_bytes: usize,
}

/// Returns position-independent machine code, or `None` if the frame of `function` is too large.
pub(super) fn compile_function(function: &Function, runtime: &Runtime, tier_up: Option<TierUp>) -> Option<Vec<u8>> {
    let mut assembler = Assembler::new(function.blocks.len(), 8 * function.instructions.len());
    let mut compiler = Compiler {
        function,
        runtime: std::ptr::from_ref(runtime) as usize,
        tier_up,
        entry: assembler.create_label(),
        refill: None,
        assembler,
        liveness: compute_liveness(function),
        index: 0,
        values: vec![ValueState::UNDEFINED; function.value_count()],
        registers: RegisterFile::default(),
        slot_offsets: vec![0; function.slots.len()],
        frame_bytes: 0,
    };
    compiler.define_parameters();
    for (index, instruction) in function.instructions.iter().enumerate() {
        if !compiler.liveness[index].is_dead {
            (compiler.index, compiler.registers.reserved) = (index as u32, 0);
            compiler.compile_instruction(*instruction);
        }
    }
    (compiler.frame_bytes <= MAX_FRAME_BYTES).then(|| {
        compiler.compile_prologue();
        compiler.compile_refill();
        compiler.assembler.finish()
    })
}

/// Blocks keep their numbers.
fn to_label(Block(number): Block) -> Label {
    Label(number)
}

fn to_condition(comparison: IntCC) -> Condition {
    match comparison {
        IntCC::Equal => Condition::EQUAL,
        IntCC::NotEqual => Condition::NOT_EQUAL,
        IntCC::SignedLessThan => Condition::LESS,
        IntCC::SignedLessThanOrEqual => Condition::GREATER.negate(),
        IntCC::SignedGreaterThan => Condition::GREATER,
        IntCC::SignedGreaterThanOrEqual => Condition::LESS.negate(),
        IntCC::UnsignedLessThan => Condition::BELOW,
        IntCC::UnsignedLessThanOrEqual => Condition::ABOVE.negate(),
        IntCC::UnsignedGreaterThan => Condition::ABOVE,
        IntCC::UnsignedGreaterThanOrEqual => Condition::BELOW.negate(),
    }
}

/// The second operand of a binary instruction.
#[derive(Clone, Copy)]
enum Source {
    Immediate(i32),
    Register(Register),
}

impl Compiler<'_> {
    fn compile_instruction(&mut self, instruction: Instruction) {
        let (function, last_use) = (self.function, self.liveness[self.index as usize].last_use);
        match instruction {
            Instruction::Enter(block) => self.enter_block(block),
            Instruction::Word(result, word) => self.define_at(result, Location::Constant(word), last_use),
            Instruction::Float(result, float) => {
                self.define_at(result, Location::Constant(float.to_bits() as i64), last_use)
            }
            Instruction::Address(result, slot) => {
                let offset = self.get_slot_offset(slot);
                self.define_at(result, Location::FrameAddress(offset), last_use);
            }
            Instruction::Unary(result, opcode, operand) => self.compile_unary(result, opcode, operand),
            Instruction::Binary(result, opcode, a, b) => {
                let b = self.read_source(b);
                let register = self.compile_binary(opcode, a, b);
                self.define_in(result, register);
            }
            Instruction::BinaryImmediate(result, Opcode::Band, a, mask)
                if let Ok(mask) = i32::try_from(mask)
                    && self.is_tested_next(result) =>
            {
                let a = self.read_value(a, RAX);
                self.assembler.emit_test_immediate(a, mask);
                self.define_condition(result, Condition::NOT_EQUAL);
            }
            Instruction::BinaryImmediate(result, opcode, a, b) => {
                let b = self.make_source(b);
                let register = self.compile_binary(opcode, a, b);
                self.define_in(result, register);
            }
            Instruction::Checked(result, opcode, a, b, overflow) => {
                let b = self.read_source(b);
                let register = self.compile_binary(opcode, a, b);
                self.assembler.emit_jump_if(Condition::OVERFLOW, to_label(overflow));
                self.define_in(result, register);
            }
            Instruction::Compare(result, comparison, a, b) => {
                let b = self.read_source(b);
                self.compile_comparison(result, comparison, a, b);
            }
            Instruction::CompareImmediate(result, comparison, a, b) => {
                let b = self.make_source(b);
                self.compile_comparison(result, comparison, a, b);
            }
            Instruction::CompareFloats(result, comparison, a, b) => {
                self.compile_float_comparison(result, comparison, a, b)
            }
            Instruction::Select(result, condition, if_true, if_false) => {
                let condition = self.read_condition(condition);
                let (if_true, register) = (self.read_value(if_true, RCX), self.take_value(if_false));
                self.assembler.emit_conditional_move(condition, register, if_true);
                self.define_in(result, register);
            }
            Instruction::Load(result, width, address, offset) => {
                let encoding = match width {
                    Width::U8 => LOAD_U8,
                    Width::U16 => LOAD_U16,
                    Width::U32 | Width::Tag => LOAD_U32,
                    Width::Word | Width::Float => LOAD,
                };
                let (source, register) = (self.get_memory_operand(address, offset), self.allocate_register());
                self.assembler.emit_instruction(encoding, register, source);
                self.define_in(result, register);
            }
            Instruction::Store { value, address, offset } => {
                let destination = self.get_memory_operand(address, offset);
                self.store_value(destination, value);
            }
            Instruction::CallRuntime(result, address, arguments) => {
                self.compile_runtime_call(address, function.get_operands(arguments));
                self.define_in(result, RAX);
            }
            Instruction::Call(result, target, arguments) => {
                self.compile_call(target, function.get_operands(arguments));
                self.define_in(result, RAX);
            }
            Instruction::TailCall(target, arguments) => {
                self.compile_tail_call(target, function.get_operands(arguments))
            }
            Instruction::Allocate(result, cursor, words) => {
                let cell = self.compile_allocation(cursor, words);
                self.define_in(result, cell);
            }
            Instruction::BranchIf { condition, expected, to } => {
                let condition = self.read_condition(condition);
                self.assembler.emit_jump_if(if expected { condition } else { condition.negate() }, to_label(to));
            }
            Instruction::Branch { condition, if_true, if_false } => self.compile_branch(condition, if_true, if_false),
            Instruction::Switch(value, cases) => {
                let (register, otherwise) = (self.read_value(value, RAX), self.assembler.create_label());
                self.compile_switch(register, &function.switches[cases as usize], otherwise);
                self.assembler.bind_label(otherwise);
            }
            Instruction::Jump(block, arguments) => self.compile_jump(block, function.get_operands(arguments)),
            Instruction::Return(result) => self.compile_return(result),
        }
    }

    fn is_cold(&self, block: Block) -> bool {
        self.function.blocks[block.0 as usize].is_cold
    }

    fn enter_block(&mut self, block: Block) {
        self.release_all_registers();
        self.assembler.switch_section(if self.is_cold(block) { Section::Cold } else { Section::Hot });
        self.assembler.bind_label(to_label(block));
        self.define_block_parameters(block);
    }

    fn define_block_parameters(&mut self, block: Block) {
        let parameters = self.function.blocks[block.0 as usize].parameters.clone();
        parameters.for_each(|parameter| self.define_at(Value(parameter), Location::FrameSlot, u32::MAX));
    }

    fn compile_jump(&mut self, block: Block, arguments: &[Value]) {
        let parameters = self.function.blocks[block.0 as usize].parameters.clone();
        let moves = || parameters.clone().map(Value).zip(arguments.iter().copied()).filter(|(to, from)| to != from);
        if moves().any(|(to, from)| (parameters.start..to.0).contains(&from.0)) {
            // An argument is a parameter that an earlier move overwrites, so all go through the stack.
            for (_, from) in moves() {
                self.copy_value(RAX, from);
                self.assembler.emit_push(RAX);
            }
            for (to, _) in moves().rev() {
                let slot = self.get_frame_slot(to);
                self.assembler.emit_unary(POP, slot);
            }
        } else {
            for (to, from) in moves() {
                let slot = self.get_frame_slot(to);
                self.store_value(slot, from);
            }
        }
        if self.assembler.is_bound(to_label(block)) {
            self.decrement_counter();
        }
        self.assembler.emit_jump(to_label(block));
        // A loop's back edge may be compiled before its header, and reads the header's parameters.
        self.define_block_parameters(block);
    }

    /// The unconditional jump goes to the block that is likelier to follow, so that it can be removed.
    fn compile_branch(&mut self, condition: Value, if_true: Block, if_false: Block) {
        let (condition, next) =
            (self.read_condition(condition), self.function.instructions.get(self.index as usize + 1));
        let is_true_next =
            matches!(next, Some(Instruction::Enter(block)) if *block == if_true) && !self.is_cold(if_true);
        let (condition, taken, following) = if is_true_next || self.is_cold(if_false) {
            (condition.negate(), if_false, if_true)
        } else {
            (condition, if_true, if_false)
        };
        self.assembler.emit_jump_if(condition, to_label(taken));
        self.assembler.emit_jump(to_label(following));
    }

    /// A binary search over the sorted `cases`.
    fn compile_switch(&mut self, register: Register, cases: &[(u64, Block)], otherwise: Label) {
        if cases.len() <= MAX_LINEAR_CASES {
            for (case, block) in cases {
                let case = self.make_source(*case as i64);
                self.emit_arithmetic(Arithmetic::Compare, register, case);
                self.assembler.emit_jump_if(Condition::EQUAL, to_label(*block));
            }
            return self.assembler.emit_jump(otherwise);
        }
        let ((lower, upper), below) = (cases.split_at(cases.len() / 2), self.assembler.create_label());
        let pivot = self.make_source(upper[0].0 as i64);
        self.emit_arithmetic(Arithmetic::Compare, register, pivot);
        self.assembler.emit_jump_if(Condition::BELOW, below);
        self.compile_switch(register, upper, otherwise);
        self.assembler.bind_label(below);
        self.compile_switch(register, lower, otherwise);
    }

    /// Whether the only use of the current `result` is as a condition, with no code before it.
    fn is_tested_next(&self, result: Value) -> bool {
        let last_use = self.liveness[self.index as usize].last_use as usize;
        let is_tested = match self.function.instructions[last_use] {
            Instruction::BranchIf { .. } | Instruction::Branch { .. } => true,
            Instruction::Select(_, _, if_true, if_false) => if_true != result && if_false != result,
            _ => false,
        };
        let between = &self.function.instructions[self.index as usize + 1..last_use];
        is_tested && between.iter().all(|instruction| matches!(instruction, Instruction::Word(..)))
    }

    fn define_condition(&mut self, result: Value, condition: Condition) {
        if self.is_tested_next(result) {
            return self.define_at(result, Location::Flags(condition), 0);
        }
        let register = self.allocate_register();
        self.assembler.emit_set_condition(condition, register);
        self.define_in(result, register);
    }

    /// Returns the condition of the flags that holds if `value` is nonzero.
    fn read_condition(&mut self, value: Value) -> Condition {
        if let Location::Flags(condition) = self.get_state(value).location {
            return condition;
        }
        let register = self.read_value(value, RAX);
        self.assembler.emit_instruction(TEST, register, Direct(register));
        Condition::NOT_EQUAL
    }

    /// May overwrite `rcx`.
    fn make_source(&mut self, constant: i64) -> Source {
        i32::try_from(constant).map(Source::Immediate).unwrap_or_else(|_| {
            self.assembler.emit_move_immediate(RCX, constant);
            Source::Register(RCX)
        })
    }

    /// May overwrite `rcx`.
    fn read_source(&mut self, value: Value) -> Source {
        self.as_immediate(value).map_or_else(|| Source::Register(self.read_value(value, RCX)), Source::Immediate)
    }

    fn move_to_rcx(&mut self, source: Source) {
        match source {
            Source::Immediate(immediate) => self.assembler.emit_move_immediate(RCX, immediate.into()),
            Source::Register(register) => self.assembler.emit_move(RCX, register),
        }
    }

    fn emit_arithmetic(&mut self, operation: Arithmetic, destination: Register, source: Source) {
        match source {
            Source::Immediate(immediate) => self.assembler.emit_arithmetic_immediate(operation, destination, immediate),
            Source::Register(register) => self.assembler.emit_arithmetic(operation, destination, Direct(register)),
        }
    }

    fn compile_comparison(&mut self, result: Value, comparison: IntCC, a: Value, b: Source) {
        let a = self.read_value(a, RAX);
        self.emit_arithmetic(Arithmetic::Compare, a, b);
        self.define_condition(result, to_condition(comparison));
    }

    /// An unordered pair sets the flags of "below", so every order is tested as "above".
    fn compile_float_comparison(&mut self, result: Value, comparison: FloatCC, a: Value, b: Value) {
        let (operands, condition) = match comparison {
            FloatCC::Ordered => ([a, b], Condition::NO_PARITY),
            FloatCC::LessThan => ([b, a], Condition::ABOVE),
            FloatCC::LessThanOrEqual => ([b, a], Condition::BELOW.negate()),
            FloatCC::GreaterThan => ([a, b], Condition::ABOVE),
            FloatCC::GreaterThanOrEqual => ([a, b], Condition::BELOW.negate()),
            _ => unreachable!("`{comparison}` is not emitted"),
        };
        for (float_register, value) in [XMM0, XMM1].into_iter().zip(operands) {
            let register = self.read_value(value, RAX);
            self.assembler.emit_instruction(MOVQ_TO_XMM, float_register, Direct(register));
        }
        self.assembler.emit_instruction(UCOMISD, XMM0, Direct(XMM1));
        self.define_condition(result, condition);
    }

    fn compile_unary(&mut self, result: Value, opcode: Opcode, operand: Value) {
        let register = self.take_value(operand);
        match opcode {
            // A float is kept as its bits.
            Opcode::Bitcast => {}
            // The operand is never zero.
            Opcode::Ctz => self.assembler.emit_instruction(BSF, register, Direct(register)),
            Opcode::Iabs => {
                self.assembler.emit_move(RAX, register);
                self.assembler.emit_unary(NEG, Direct(register));
                self.assembler.emit_conditional_move(Condition::SIGN, register, RAX);
            }
            _ => unreachable!("`{opcode}` is not emitted"),
        }
        self.define_in(result, register);
    }

    /// Returns the register of the result.
    fn compile_binary(&mut self, opcode: Opcode, a: Value, b: Source) -> Register {
        let register = self.take_value(a);
        let arithmetic = match opcode {
            Opcode::Iadd | Opcode::SaddOverflow => Arithmetic::Add,
            Opcode::Isub | Opcode::SsubOverflow => Arithmetic::Subtract,
            Opcode::Band => Arithmetic::And,
            Opcode::Bor => Arithmetic::Or,
            Opcode::Bxor => Arithmetic::Xor,
            Opcode::Ishl => return self.compile_shift(Shift::Left, register, b),
            Opcode::Ushr => return self.compile_shift(Shift::LogicalRight, register, b),
            Opcode::Sshr => return self.compile_shift(Shift::ArithmeticRight, register, b),
            Opcode::Rotl => return self.compile_shift(Shift::RotateLeft, register, b),
            _ => {
                self.move_to_rcx(b);
                return self.compile_with_rcx(opcode, register);
            }
        };
        self.emit_arithmetic(arithmetic, register, b);
        register
    }

    fn compile_shift(&mut self, shift: Shift, register: Register, count: Source) -> Register {
        let immediate = if let Source::Immediate(count) = count { Some(count as u8) } else { None };
        if immediate.is_none() {
            self.move_to_rcx(count);
        }
        self.assembler.emit_shift(shift, register, immediate);
        register
    }

    /// Applies `opcode` to `register` and `rcx`, and returns the register of the result.
    fn compile_with_rcx(&mut self, opcode: Opcode, register: Register) -> Register {
        let assembler = &mut self.assembler;
        let mut replace_if = |condition| {
            assembler.emit_arithmetic(Arithmetic::Compare, register, Direct(RCX));
            assembler.emit_conditional_move(condition, register, RCX);
            register
        };
        let float_encoding = match opcode {
            Opcode::Smin => return replace_if(Condition::GREATER),
            Opcode::Smax => return replace_if(Condition::LESS),
            Opcode::Umin => return replace_if(Condition::ABOVE),
            Opcode::SmulOverflow => {
                assembler.emit_instruction(IMUL, register, Direct(RCX));
                return register;
            }
            Opcode::Udiv | Opcode::Urem => {
                assembler.emit_move(RAX, register);
                assembler.emit_move_immediate(RDX, 0);
                assembler.emit_unary(DIV, Direct(RCX));
                return if opcode == Opcode::Udiv { RAX } else { RDX };
            }
            Opcode::Fadd => ADDSD,
            Opcode::Fsub => SUBSD,
            Opcode::Fmul => MULSD,
            Opcode::Fdiv => DIVSD,
            _ => unreachable!("`{opcode}` is not emitted"),
        };
        assembler.emit_instruction(MOVQ_TO_XMM, XMM0, Direct(register));
        assembler.emit_instruction(MOVQ_TO_XMM, XMM1, Direct(RCX));
        assembler.emit_instruction(float_encoding, XMM0, Direct(XMM1));
        assembler.emit_instruction(MOVQ_FROM_XMM, XMM0, Direct(register));
        register
    }
}
