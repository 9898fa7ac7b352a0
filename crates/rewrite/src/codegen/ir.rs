//! The intermediate representation: a function is a flat list of SSA instructions on words. It is cheap to build and is
//! interpreted directly, whereas building Cranelift IR would take longer than most functions ever run.

use std::cell::Cell;

use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use tickwright_term::signature::SymbolId;

use crate::heap::Cursor;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Convention {
    /// The convention of equations, which supports tail calls.
    Tail,
    /// The convention of `extern "C"`.
    Platform,
    /// Preserves every register, and has no result.
    PreserveAll,
}

/// A block parameter or the result of an instruction. The function's parameters come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Value(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block(pub u32);

/// A stack slot.
#[derive(Clone, Copy)]
pub(crate) struct Slot(pub u32);

/// A range of `Function::get_operands`.
pub(crate) type OperandList = (u32, u32);

/// What a load reads. Anything narrower than a word is unsigned.
#[derive(Clone, Copy)]
pub(crate) enum Width {
    U8,
    U16,
    U32,
    /// As `U32`, for a value that is only compared with constants.
    Tag,
    Word,
    Float,
}

/// If an instruction has a result, that is its first field.
#[derive(Clone, Copy)]
pub(crate) enum Instruction {
    /// Starts a block.
    Enter(Block),
    Word(Value, i64),
    Float(Value, f64),
    Unary(Value, Opcode, Value),
    Binary(Value, Opcode, Value, Value),
    BinaryImmediate(Value, Opcode, Value, i64),
    /// Arithmetic that jumps to the block on overflow.
    Checked(Value, Opcode, Value, Value, Block),
    Compare(Value, IntCC, Value, Value),
    CompareImmediate(Value, IntCC, Value, i64),
    CompareFloats(Value, FloatCC, Value, Value),
    Select(Value, Value, Value, Value),
    Address(Value, Slot),
    Load(Value, Width, Value, i32),
    Store {
        value: Value,
        address: Value,
        offset: i32,
    },
    /// Calls the function of the platform's convention at this address.
    CallRuntime(Value, usize, OperandList),
    /// Calls the equations at an address, or with `None`, the current function.
    Call(Value, Option<Value>, OperandList),
    TailCall(Value, OperandList),
    /// Takes this many words from the heap's `Cursor` at this address, and refills it first if it is empty.
    Allocate(Value, usize, u32),
    BranchIf {
        condition: Value,
        expected: bool,
        to: Block,
    },
    Branch {
        condition: Value,
        if_true: Block,
        if_false: Block,
    },
    /// Jumps to the case that equals the value, if any, in this entry of `Function::switches`.
    Switch(Value, u32),
    Jump(Block, OperandList),
    Return(Option<Value>),
}

impl Instruction {
    #[inline(always)]
    pub(crate) fn result(&self) -> Option<Value> {
        use Instruction::*;
        match *self {
            Word(result, ..)
            | Float(result, ..)
            | Unary(result, ..)
            | Binary(result, ..)
            | BinaryImmediate(result, ..)
            | Checked(result, ..)
            | Compare(result, ..)
            | CompareImmediate(result, ..)
            | CompareFloats(result, ..)
            | Select(result, ..)
            | Address(result, ..)
            | Load(result, ..)
            | CallRuntime(result, ..)
            | Call(result, ..)
            | Allocate(result, ..) => Some(result),
            Enter(_)
            | Store { .. }
            | TailCall(..)
            | BranchIf { .. }
            | Branch { .. }
            | Switch(..)
            | Jump(..)
            | Return(_) => None,
        }
    }
}

pub(crate) struct BlockData {
    /// The index of the instruction after its `Enter`.
    pub start: u32,
    /// They are consecutive values.
    pub parameters: std::ops::Range<u32>,
    pub is_cold: bool,
}

pub(crate) struct Function {
    pub convention: Convention,
    pub parameters: u32,
    /// The loop header for self tail calls, which checks the fuel.
    pub head: Option<Block>,
    pub next_value: u32,
    max_value_count: u32,
    pub instructions: Vec<Instruction>,
    pub blocks: Vec<BlockData>,
    /// The words in each slot.
    pub slots: Vec<usize>,
    /// Each in order of its cases.
    pub switches: Vec<Vec<(u64, Block)>>,
    /// The operators that it calls through `CodeCache::targets`.
    pub callees: Vec<SymbolId>,
    operands: Vec<Value>,
}

thread_local! {
    /// The buffer in which functions are built. Growing a new one for each would touch twice the memory that they keep.
    static SPARE_INSTRUCTIONS: Cell<Vec<Instruction>> = const { Cell::new(Vec::new()) };
}

/// A larger buffer stays with its function.
const MAX_SPARE_INSTRUCTIONS: usize = 1 << 16;

impl Function {
    /// Releases the spare capacity of a complete function.
    pub(crate) fn shrink_to_fit(&mut self) {
        if self.instructions.capacity() <= MAX_SPARE_INSTRUCTIONS {
            let exact = self.instructions.clone();
            let mut buffer = std::mem::replace(&mut self.instructions, exact);
            buffer.clear();
            SPARE_INSTRUCTIONS.set(buffer);
        }
    }

    pub(crate) fn new(convention: Convention, parameters: usize) -> Function {
        Function {
            convention,
            parameters: parameters as u32,
            head: None,
            next_value: parameters as u32,
            max_value_count: 0,
            instructions: SPARE_INSTRUCTIONS.take(),
            blocks: Vec::with_capacity(64),
            slots: Vec::new(),
            switches: Vec::new(),
            callees: Vec::new(),
            operands: Vec::with_capacity(128),
        }
    }

    pub(crate) fn value_count(&self) -> usize {
        self.next_value.max(self.max_value_count) as usize
    }

    pub(crate) fn reuse_values_from(&mut self, first: u32) {
        (self.max_value_count, self.next_value) = (self.value_count() as u32, first);
    }

    #[inline(always)]
    pub(crate) fn get_operands(&self, (start, end): OperandList) -> &[Value] {
        &self.operands[start as usize..end as usize]
    }

    /// Calls `visit` on each value that `instruction` reads.
    #[inline(always)]
    pub(crate) fn for_each_operand(&self, instruction: &Instruction, mut visit: impl FnMut(Value)) {
        use Instruction::*;
        match *instruction {
            Enter(_) | Word(..) | Float(..) | Address(..) | Allocate(..) | Return(None) => {}
            Unary(_, _, a)
            | BinaryImmediate(_, _, a, _)
            | CompareImmediate(_, _, a, _)
            | Load(_, _, a, _)
            | BranchIf { condition: a, .. }
            | Branch { condition: a, .. }
            | Switch(a, _)
            | Return(Some(a)) => visit(a),
            Binary(_, _, a, b)
            | Checked(_, _, a, b, _)
            | Compare(_, _, a, b)
            | CompareFloats(_, _, a, b)
            | Store { value: a, address: b, .. } => [a, b].into_iter().for_each(visit),
            Select(_, a, b, c) => [a, b, c].into_iter().for_each(visit),
            CallRuntime(_, _, list) | Call(_, None, list) | Jump(_, list) => {
                self.get_operands(list).iter().copied().for_each(visit)
            }
            Call(_, Some(target), list) | TailCall(target, list) => {
                self.get_operands(list).iter().copied().chain([target]).for_each(visit)
            }
        }
    }

    fn push_operands(&mut self, values: impl IntoIterator<Item = Value>) -> OperandList {
        let start = self.operands.len() as u32;
        self.operands.extend(values);
        (start, self.operands.len() as u32)
    }

    #[inline(always)]
    fn push_with_result(&mut self, instruction: impl FnOnce(Value) -> Instruction) -> Value {
        let result = Value(self.next_value);
        self.next_value += 1;
        self.instructions.push(instruction(result));
        result
    }

    pub(crate) fn create_block_with_parameters(
        &mut self,
        parameters: usize,
    ) -> (Block, impl Iterator<Item = Value> + use<>) {
        let parameters = self.next_value..self.next_value + parameters as u32;
        self.next_value = parameters.end;
        self.blocks.push(BlockData { start: u32::MAX, parameters: parameters.clone(), is_cold: false });
        (Block(self.blocks.len() as u32 - 1), parameters.map(Value))
    }

    pub(crate) fn create_block(&mut self) -> Block {
        self.create_block_with_parameters(0).0
    }

    pub(crate) fn create_cold_block(&mut self) -> Block {
        let block = self.create_block();
        self.blocks[block.0 as usize].is_cold = true;
        block
    }

    /// The previous instruction must be a terminator.
    pub(crate) fn enter_block(&mut self, block: Block) {
        self.instructions.push(Instruction::Enter(block));
        self.blocks[block.0 as usize].start = self.instructions.len() as u32;
    }

    pub(crate) fn emit_word(&mut self, word: i64) -> Value {
        self.push_with_result(|result| Instruction::Word(result, word))
    }

    pub(crate) fn emit_float(&mut self, float: f64) -> Value {
        self.push_with_result(|result| Instruction::Float(result, float))
    }

    pub(crate) fn emit_unary(&mut self, opcode: Opcode, operand: Value) -> Value {
        self.push_with_result(|result| Instruction::Unary(result, opcode, operand))
    }

    pub(crate) fn emit_binary(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        self.push_with_result(|result| Instruction::Binary(result, opcode, a, b))
    }

    pub(crate) fn emit_binary_immediate(&mut self, opcode: Opcode, a: Value, b: i64) -> Value {
        self.push_with_result(|result| Instruction::BinaryImmediate(result, opcode, a, b))
    }

    pub(crate) fn emit_checked(&mut self, opcode: Opcode, a: Value, b: Value, overflow: Block) -> Value {
        self.push_with_result(|result| Instruction::Checked(result, opcode, a, b, overflow))
    }

    pub(crate) fn emit_compare(&mut self, comparison: IntCC, a: Value, b: Value) -> Value {
        self.push_with_result(|result| Instruction::Compare(result, comparison, a, b))
    }

    pub(crate) fn emit_compare_immediate(&mut self, comparison: IntCC, a: Value, b: i64) -> Value {
        self.push_with_result(|result| Instruction::CompareImmediate(result, comparison, a, b))
    }

    pub(crate) fn emit_float_compare(&mut self, comparison: FloatCC, a: Value, b: Value) -> Value {
        self.push_with_result(|result| Instruction::CompareFloats(result, comparison, a, b))
    }

    pub(crate) fn emit_select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.push_with_result(|result| Instruction::Select(result, condition, if_true, if_false))
    }

    pub(crate) fn create_slot(&mut self) -> Slot {
        self.slots.push(0);
        Slot(self.slots.len() as u32 - 1)
    }

    /// Emits the address of `slot`, and grows the slot to at least `words` words.
    pub(crate) fn emit_slot_address(&mut self, slot: Slot, words: usize) -> Value {
        let size = &mut self.slots[slot.0 as usize];
        *size = words.max(*size).max(1);
        self.push_with_result(|result| Instruction::Address(result, slot))
    }

    pub(crate) fn emit_load(&mut self, width: Width, address: Value, offset: i32) -> Value {
        self.push_with_result(|result| Instruction::Load(result, width, address, offset))
    }

    pub(crate) fn emit_store(&mut self, value: Value, address: Value, offset: i32) {
        self.instructions.push(Instruction::Store { value, address, offset });
    }

    pub(crate) fn emit_runtime_call(&mut self, helper: *const (), arguments: impl IntoIterator<Item = Value>) -> Value {
        let arguments = self.push_operands(arguments);
        self.push_with_result(|result| Instruction::CallRuntime(result, helper as usize, arguments))
    }

    pub(crate) fn emit_call(&mut self, target: Option<Value>, arguments: &[Value]) -> Value {
        let arguments = self.push_operands(arguments.iter().copied());
        self.push_with_result(|result| Instruction::Call(result, target, arguments))
    }

    pub(crate) fn emit_tail_call(&mut self, target: Value, arguments: &[Value]) {
        let arguments = self.push_operands(arguments.iter().copied());
        self.instructions.push(Instruction::TailCall(target, arguments));
    }

    pub(crate) fn emit_allocation(&mut self, cursor: &Cursor, words: usize) -> Value {
        self.push_with_result(|result| Instruction::Allocate(result, std::ptr::from_ref(cursor) as usize, words as u32))
    }

    pub(crate) fn emit_branch_if(&mut self, condition: Value, expected: bool, to: Block) {
        self.instructions.push(Instruction::BranchIf { condition, expected, to });
    }

    pub(crate) fn emit_branch(&mut self, condition: Value, if_true: Block, if_false: Block) {
        self.instructions.push(Instruction::Branch { condition, if_true, if_false });
    }

    pub(crate) fn emit_switch(&mut self, value: Value, mut cases: Vec<(u64, Block)>) {
        cases.sort_unstable_by_key(|(case, _)| *case);
        self.instructions.push(Instruction::Switch(value, self.switches.len() as u32));
        self.switches.push(cases);
    }

    pub(crate) fn emit_jump(&mut self, block: Block, arguments: &[Value]) {
        let arguments = self.push_operands(arguments.iter().copied());
        self.instructions.push(Instruction::Jump(block, arguments));
    }

    pub(crate) fn emit_return(&mut self, result: Option<Value>) {
        self.instructions.push(Instruction::Return(result));
    }
}
