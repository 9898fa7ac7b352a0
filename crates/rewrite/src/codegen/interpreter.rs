//! The IR interpreter (tier 0). It runs a function until its tier-up budget, the estimated cost of compilation, is
//! spent. Most equations of a large model run only a few times.

use std::cell::{Cell, RefCell};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::rc::Rc;

use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use smallvec::SmallVec;
use tickwright_term::signature::SymbolId;

use super::ir::{Function, Instruction, OperandList, Value, Width};
use super::tiering::{MAX_OPTIMIZED_INSTRUCTIONS, compute_interpreter_budget, is_baseline_enabled};
use crate::heap::TermRef;
use crate::runtime::Runtime;

/// The cost of a call, in interpreted instructions.
const CALL_COST: isize = 20;
/// After this many entries of other functions, a function has left the CPU cache and costs far more to interpret.
const CACHED_ENTRIES: usize = 200;
const UNCACHED_CALL_COST: isize = if super::baseline::IS_SUPPORTED { 200 } else { 1500 };
/// Size of the frame stack in words. A deeper recursion continues in native code.
const FRAME_WORDS: usize = 1 << 18;
/// Further words for the functions that are too large to compile.
const OVERFLOW_WORDS: usize = 1 << 25;

type Words = SmallVec<u64, 8>;

pub(crate) struct InterpretedFunction {
    pub function: Function,
    /// Where each stack slot starts in a frame, and then where the frame ends. The values come first.
    slots: Vec<usize>,
    pub tier_up_budget: Cell<isize>,
    /// Whether the budget leads to the baseline compiler, and not to Cranelift.
    pub is_baseline_next: Cell<bool>,
    /// The value of `FrameStack::entry_count` when this function was last entered.
    last_entry: Cell<usize>,
}

/// The values and stack slots of the active interpreted calls. The garbage collector scans them conservatively.
pub(crate) struct FrameStack {
    words: Box<[Cell<MaybeUninit<u64>>]>,
    top: Cell<usize>,
    /// The words below this have been zeroed.
    used: Cell<usize>,
    entry_count: Cell<usize>,
    /// The frames that do not fit in `words`.
    overflow: RefCell<Vec<Rc<[Cell<u64>]>>>,
    overflow_words: Cell<usize>,
}

impl FrameStack {
    pub(crate) fn new() -> FrameStack {
        // SAFETY: `Cell<MaybeUninit<u64>>` is valid when uninitialised.
        let words = unsafe { Box::new_uninit_slice(FRAME_WORDS).assume_init() };
        FrameStack {
            words,
            top: Cell::new(0),
            used: Cell::new(0),
            entry_count: Cell::new(0),
            overflow: RefCell::default(),
            overflow_words: Cell::new(0),
        }
    }

    fn get_words(&self, start: usize, end: usize) -> Option<&[Cell<u64>]> {
        let words = self.words.get(start..end)?;
        (self.used.get()..end).for_each(|index| self.words[index].set(MaybeUninit::new(0)));
        self.used.update(|used| used.max(end));
        // SAFETY: they are initialised now, and the layouts are the same.
        Some(unsafe { &*(std::ptr::from_ref(words) as *const [Cell<u64>]) })
    }

    pub(crate) fn iter_live_words(&self) -> impl Iterator<Item = usize> {
        let read = |word: &Cell<u64>| word.get() as usize;
        let overflow: Vec<usize> = self.overflow.borrow().iter().flat_map(|frame| frame.iter().map(read)).collect();
        self.get_words(0, self.top.get()).unwrap_or_default().iter().map(read).chain(overflow)
    }

    pub(crate) fn clear(&self) {
        self.top.set(0);
        self.overflow.take();
        self.overflow_words.set(0);
    }
}

impl InterpretedFunction {
    pub(crate) fn new(function: Function) -> InterpretedFunction {
        let mut slots = vec![function.value_count()];
        for words in &function.slots {
            slots.push(slots[slots.len() - 1] + words);
        }
        let is_baseline_next = Cell::new(is_baseline_enabled());
        let tier_up_budget = Cell::new(compute_interpreter_budget(&function, is_baseline_next.get()));
        InterpretedFunction { function, slots, tier_up_budget, is_baseline_next, last_entry: Cell::new(0) }
    }

    /// Returns `None` if the function must be compiled now.
    pub(crate) fn interpret_call(&self, runtime: &Runtime, arguments: &[u64]) -> Option<u64> {
        let (frames, size) = (&runtime.code.frames, self.slots[self.slots.len() - 1]);
        let start = frames.top.get();
        if self.tier_up_budget.get() <= 0 {
            return None;
        }
        let Some(words) = frames.get_words(start, start + size) else {
            return self.interpret_on_heap(runtime, size, arguments);
        };
        frames.top.set(start + size);
        // Charged on entry, so that a recursion spends its budget before it returns.
        frames.entry_count.update(|entry_count| entry_count + 1);
        let is_cached = frames.entry_count.get() - self.last_entry.replace(frames.entry_count.get()) < CACHED_ENTRIES;
        self.tier_up_budget
            .update(|tier_up_budget| tier_up_budget - if is_cached { CALL_COST } else { UNCACHED_CALL_COST });
        let result = Frame { runtime, interpreted: self, words }.interpret_instructions(arguments);
        frames.top.set(start);
        Some(result)
    }

    #[cold]
    fn interpret_on_heap(&self, runtime: &Runtime, size: usize, arguments: &[u64]) -> Option<u64> {
        let frames = &runtime.code.frames;
        let before = frames.overflow_words.get();
        let is_compilable =
            self.is_baseline_next.get() || self.function.instructions.len() <= MAX_OPTIMIZED_INSTRUCTIONS;
        if is_compilable || before > OVERFLOW_WORDS {
            return None;
        }
        let words: Rc<[Cell<u64>]> = std::iter::repeat_n(Cell::new(0), size).collect();
        frames.overflow.borrow_mut().push(words.clone());
        frames.overflow_words.set(before + size);
        let result = Frame { runtime, interpreted: self, words: &words }.interpret_instructions(arguments);
        frames.overflow.borrow_mut().pop();
        frames.overflow_words.set(before);
        Some(result)
    }
}

struct Frame<'a> {
    runtime: &'a Runtime,
    interpreted: &'a InterpretedFunction,
    words: &'a [Cell<u64>],
}

impl Frame<'_> {
    #[inline(always)]
    fn get_word(&self, value: Value) -> &Cell<u64> {
        // SAFETY: the function numbers its values below `value_count`, and a frame starts with that many words.
        unsafe { self.words.get_unchecked(value.0 as usize) }
    }

    #[inline(always)]
    fn get_value(&self, value: Value) -> u64 {
        self.get_word(value).get()
    }

    #[inline(always)]
    fn set_value(&self, value: Value, word: u64) {
        self.get_word(value).set(word);
    }

    #[inline(always)]
    fn get_values(&self, list: OperandList) -> Words {
        let mut words = Words::new();
        self.interpreted.function.get_operands(list).iter().for_each(|value| words.push(self.get_value(*value)));
        words
    }

    fn interpret_instructions(&self, arguments: &[u64]) -> u64 {
        let function = &self.interpreted.function;
        self.words.iter().zip(arguments).for_each(|(parameter, word)| parameter.set(*word));
        let mut start = 0;
        loop {
            let mut instructions = function.instructions[start..].iter();
            let exit = loop {
                match *instructions.next().expect("a block ends in a jump or a return") {
                    Instruction::Enter(_) => unreachable!("a block ends in a jump or a return"),
                    Instruction::Word(result, word) => self.set_value(result, word as u64),
                    Instruction::Float(result, float) => self.set_value(result, float.to_bits()),
                    Instruction::Unary(result, opcode, operand) => {
                        self.set_value(result, evaluate_unary(opcode, self.get_value(operand)))
                    }
                    Instruction::Binary(result, opcode, a, b) => {
                        self.set_value(result, evaluate_binary(opcode, self.get_value(a), self.get_value(b)))
                    }
                    Instruction::BinaryImmediate(result, opcode, a, b) => {
                        self.set_value(result, evaluate_binary(opcode, self.get_value(a), b as u64))
                    }
                    Instruction::Checked(result, opcode, a, b, overflow) => {
                        match evaluate_checked(opcode, self.get_value(a) as i64, self.get_value(b) as i64) {
                            Some(word) => self.set_value(result, word as u64),
                            None => break Ok(overflow),
                        }
                    }
                    Instruction::Compare(result, comparison, a, b) => self
                        .set_value(result, compare_integers(comparison, self.get_value(a), self.get_value(b)).into()),
                    Instruction::CompareImmediate(result, comparison, a, b) => {
                        self.set_value(result, compare_integers(comparison, self.get_value(a), b as u64).into())
                    }
                    Instruction::CompareFloats(result, comparison, a, b) => {
                        let floats = [a, b].map(|value| f64::from_bits(self.get_value(value)));
                        self.set_value(result, compare_floats(comparison, floats).into())
                    }
                    Instruction::Select(result, condition, yes, no) => {
                        self.set_value(result, self.get_value(if self.get_value(condition) != 0 { yes } else { no }))
                    }
                    Instruction::Address(result, slot) => {
                        self.set_value(result, self.words[self.interpreted.slots[slot.0 as usize]..].as_ptr() as u64)
                    }
                    // SAFETY: the emitter loads only from live cells, frame slots and tables that the runtime keeps.
                    Instruction::Load(result, width, address, offset) => unsafe {
                        self.set_value(
                            result,
                            load_memory(width, self.get_value(address).wrapping_add_signed(offset.into())),
                        )
                    },
                    // SAFETY: the emitter stores whole words, to new cells, holes, frame slots and the runtime's `Cell`s.
                    Instruction::Store { value, address, offset } => unsafe {
                        (self.get_value(address).wrapping_add_signed(offset.into()) as *mut u64)
                            .write(self.get_value(value))
                    },
                    Instruction::CallRuntime(result, helper, arguments) => {
                        self.set_value(result, self.call_runtime(helper, arguments))
                    }
                    Instruction::Call(result, _, arguments) => self.set_value(result, self.call_equations(arguments)),
                    // Executed as an ordinary call. The depth is bounded, as each call spends tier-up budget.
                    Instruction::TailCall(_, arguments) => break Err(self.call_equations(arguments)),
                    Instruction::Allocate(result, _, words) => {
                        self.set_value(result, self.runtime.heap.allocate_words(words as usize).bits())
                    }
                    Instruction::BranchIf { condition, expected: is, to } if (self.get_value(condition) != 0) == is => {
                        break Ok(to);
                    }
                    Instruction::BranchIf { .. } => {}
                    Instruction::Branch { condition, if_true: yes, if_false: no } => {
                        break Ok(if self.get_value(condition) != 0 { yes } else { no });
                    }
                    Instruction::Switch(value, cases) => {
                        let cases = &function.switches[cases as usize];
                        if let Ok(found) = cases.binary_search_by_key(&self.get_value(value), |(case, _)| *case) {
                            break Ok(cases[found].1);
                        }
                    }
                    Instruction::Jump(to, arguments) => {
                        // With no fuel, the next iteration is a call, which triggers compilation.
                        if self.interpreted.tier_up_budget.get() <= 0 && Some(to) == function.head {
                            self.runtime.heap.fuel.drain();
                        }
                        let Range { start: first, end } = function.blocks[to.0 as usize].parameters;
                        debug_assert_eq!(function.get_operands(arguments).len(), (end - first) as usize);
                        match *function.get_operands(arguments) {
                            [] => {}
                            [only] => self.set_value(Value(first), self.get_value(only)),
                            [a, b] => {
                                let (a, b) = (self.get_value(a), self.get_value(b));
                                self.set_value(Value(first), a);
                                self.set_value(Value(first + 1), b);
                            }
                            _ => self.assign_parameters(first, arguments),
                        }
                        break Ok(to);
                    }
                    Instruction::Return(result) => break Err(result.map_or(0, |result| self.get_value(result))),
                }
            };
            self.interpreted.tier_up_budget.update(|tier_up_budget| {
                tier_up_budget - (function.instructions.len() - start - instructions.len()) as isize
            });
            match exit {
                Ok(block) => start = function.blocks[block.0 as usize].start as usize,
                Err(result) => return result,
            }
        }
    }

    /// Reads all `arguments` before it writes the values from `first` on, as they may overlap.
    #[inline(never)]
    fn assign_parameters(&self, first: u32, arguments: OperandList) {
        let parameters = self.words[first as usize..].iter();
        parameters.zip(&self.get_values(arguments)).for_each(|(parameter, word)| parameter.set(*word));
    }

    #[inline(never)]
    fn call_runtime(&self, helper: usize, arguments: OperandList) -> u64 {
        // SAFETY: `helper` comes from a `RuntimeCall`, whose type fixes the count and the size of its arguments.
        unsafe { call_native(helper, &self.get_values(arguments)) }
    }

    #[inline(never)]
    fn call_equations(&self, arguments: OperandList) -> u64 {
        let words = self.get_values(arguments);
        let (symbol, terms) = words.split_last().expect("the operator is the last argument");
        // SAFETY: a `TermRef` is a word, and these words are terms.
        let (symbol, terms) = (SymbolId(*symbol as u32), unsafe { std::mem::transmute::<&[u64], &[TermRef]>(terms) });
        self.runtime.poll_for(symbol);
        self.runtime.call_equations(symbol, terms).bits()
    }
}

/// # Safety
/// `address` can be read at that width.
#[inline(always)]
unsafe fn load_memory(width: Width, address: u64) -> u64 {
    // SAFETY: guaranteed by the caller.
    unsafe {
        match width {
            Width::U8 => (address as *const u8).read().into(),
            Width::U16 => (address as *const u16).read().into(),
            Width::U32 | Width::Tag => (address as *const u32).read().into(),
            Width::Word | Width::Float => (address as *const u64).read(),
        }
    }
}

/// # Safety
/// `target` is a function of the platform's convention that takes these words and returns one.
#[inline(always)]
pub(crate) unsafe fn call_native(target: usize, arguments: &[u64]) -> u64 {
    macro_rules! word {
        ($name:ident) => {
            u64
        };
    }
    macro_rules! call {
        ($([$($name:ident)*])*) => {
            match *arguments {
                // SAFETY: guaranteed by the caller.
                $([$($name),*] => unsafe {
                    std::mem::transmute::<usize, extern "C" fn($(word!($name)),*) -> u64>(target)($($name),*)
                },)*
                _ => unreachable!("no function takes {} words", arguments.len()),
            }
        };
    }
    call!([a] [a b] [a b c] [a b c d] [a b c d e] [a b c d e f])
}

fn evaluate_unary(opcode: Opcode, operand: u64) -> u64 {
    match opcode {
        Opcode::Ctz => operand.trailing_zeros().into(),
        Opcode::Iabs => (operand as i64).unsigned_abs(),
        Opcode::Bitcast => operand,
        _ => unreachable!("`{opcode}` is not emitted"),
    }
}

#[inline(always)]
fn evaluate_checked(opcode: Opcode, a: i64, b: i64) -> Option<i64> {
    match opcode {
        Opcode::SaddOverflow => a.checked_add(b),
        Opcode::SsubOverflow => a.checked_sub(b),
        Opcode::SmulOverflow => a.checked_mul(b),
        _ => unreachable!("`{opcode}` is not emitted"),
    }
}

#[inline(always)]
fn evaluate_binary(opcode: Opcode, a: u64, b: u64) -> u64 {
    let (x, y, p, q) = (a as i64, b as i64, f64::from_bits(a), f64::from_bits(b));
    match opcode {
        Opcode::Iadd => a.wrapping_add(b),
        Opcode::Isub => a.wrapping_sub(b),
        Opcode::Udiv => a / b,
        Opcode::Urem => a % b,
        Opcode::Band => a & b,
        Opcode::Bor => a | b,
        Opcode::Bxor => a ^ b,
        Opcode::Ishl => a << b,
        Opcode::Ushr => a >> b,
        Opcode::Sshr => (x >> b) as u64,
        Opcode::Rotl => a.rotate_left(b as u32),
        Opcode::Smin => x.min(y) as u64,
        Opcode::Smax => x.max(y) as u64,
        Opcode::Umin => a.min(b),
        Opcode::Fadd => (p + q).to_bits(),
        Opcode::Fsub => (p - q).to_bits(),
        Opcode::Fmul => (p * q).to_bits(),
        Opcode::Fdiv => (p / q).to_bits(),
        _ => unreachable!("`{opcode}` is not emitted"),
    }
}

/// Signed comparisons apply only to full words.
#[inline(always)]
fn compare_integers(condition: IntCC, a: u64, b: u64) -> bool {
    let (x, y) = (a as i64, b as i64);
    match condition {
        IntCC::Equal => a == b,
        IntCC::NotEqual => a != b,
        IntCC::SignedLessThan => x < y,
        IntCC::SignedLessThanOrEqual => x <= y,
        IntCC::SignedGreaterThan => x > y,
        IntCC::SignedGreaterThanOrEqual => x >= y,
        IntCC::UnsignedLessThan => a < b,
        IntCC::UnsignedLessThanOrEqual => a <= b,
        IntCC::UnsignedGreaterThan => a > b,
        IntCC::UnsignedGreaterThanOrEqual => a >= b,
    }
}

fn compare_floats(condition: FloatCC, [a, b]: [f64; 2]) -> bool {
    match condition {
        FloatCC::Ordered => a.partial_cmp(&b).is_some(),
        FloatCC::LessThan => a < b,
        FloatCC::LessThanOrEqual => a <= b,
        FloatCC::GreaterThan => a > b,
        FloatCC::GreaterThanOrEqual => a >= b,
        _ => unreachable!("`{condition}` is not emitted"),
    }
}
