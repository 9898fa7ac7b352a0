//! The state of IR generation for one function, and its primitives. Available expressions are tracked as a tree of
//! facts, and a label inherits the facts common to all jumps to it.
//!
//! Matching is emitted as straight-line code that jumps to `fail` on a mismatch. A choice point opens a loop and sets
//! `fail` to its next iteration, so the code that follows is emitted once and backtracks into it.

use std::cell::Cell;

use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;
use smallvec::SmallVec;
use tickwright_term::signature::{SortId, SymbolId};
use tickwright_term::syntax::Term;

use super::calls::RuntimeCall;
use super::facts::FactTree;
use super::ir::{Block, Function, Slot, Value, Width};
use super::match_plan::MatchPlan;
use super::pattern::Binding;
use super::tail_recursion_modulo_cons::Hole;
use super::{CompilationUnit, calls};
use crate::heap::layout::{ARGUMENTS, HEADER};
use crate::heap::{Tag, TermRef, WORD_BYTES};
use crate::program::Program;
use crate::runtime::Runtime;

/// A term at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TermValue {
    /// Known when the code is generated, and pinned.
    Constant(TermRef),
    Computed(Value),
}

/// An available expression or check: it holds on every path to the current instruction, so it is not emitted twice.
#[derive(Clone, Debug)]
pub(crate) enum Fact {
    HasSort(TermValue, SortId),
    Tagged(TermValue, Tag),
    Equal(TermValue, TermValue),
    Field(TermValue, usize, TermValue),
    Applied(SymbolId, SmallVec<TermValue, 4>, TermValue),
    Forced(TermValue, TermValue),
    /// The value of a term or of a part of a collection, within one statement.
    Built(usize, Term, TermValue),
}

/// A node in the tree of facts: 0, or one more than the index of the newest fact.
pub(crate) type FactSetId = usize;

struct JoinPoint {
    block: Block,
    /// The facts that hold at every jump so far.
    common: Option<FactSetId>,
    /// The facts that held at the latest jump: a superset of `common`.
    latest: Option<FactSetId>,
}

impl JoinPoint {
    fn new(block: Block) -> JoinPoint {
        JoinPoint { block, common: None, latest: None }
    }
}

/// A block that is entered with the facts that hold at every jump to it.
#[derive(Clone, Copy)]
pub(crate) struct Label(usize);

/// How the statement being emitted is matched.
#[derive(Default)]
pub(crate) struct MatchState {
    /// Whether the elements of a multiset may be matched in any order.
    pub any_order: bool,
    /// How many elements a match with extension must cover.
    pub least_portion: usize,
    pub plan: MatchPlan,
    /// The term on which a membership is tried. A variable that takes all of it has to go by its sort so far.
    pub candidate: Option<Value>,
    /// How many loops so far may find several matches.
    pub open_choices: usize,
    /// Set if the first of them can be narrowed to one element. It may be, once it is known to be the only one.
    pub narrowable: Option<*const Cell<bool>>,
    /// A rule's right-hand side, in a simulation.
    pub result: Option<Term>,
    /// An equation's right-hand side, unless a tracer may read every variable.
    pub equation_result: Option<Term>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CodeSize {
    /// For the interpreter and the baseline compiler: a runtime call replaces each long fast path.
    Compact,
    /// For Cranelift.
    Inlined,
}

pub(crate) struct Emitter<'a> {
    pub function: Function,
    pub runtime: &'a Runtime,
    pub program: &'a Program,
    pub code_size: CodeSize,
    pub parameters: Vec<Value>,
    pub fail: Label,
    pub bindings: Vec<(Term, Binding)>,
    /// Distinguishes the statements of one function, whose variables share names.
    pub statement: usize,
    /// The operator being compiled, and the head of its loop.
    pub self_loop: Option<(SymbolId, Block)>,
    /// The redex, if the equations take it as their argument.
    pub redex: Option<Value>,
    pub hole: Option<Hole>,
    pub matching: MatchState,
    pub facts: FactTree,
    labels: Vec<JoinPoint>,
    arguments: Option<Slot>,
}

impl<'a> Emitter<'a> {
    pub(crate) fn new(runtime: &'a Runtime, mut function: Function, code_size: CodeSize) -> Emitter<'a> {
        let mut labels = Vec::with_capacity(16);
        labels.push(JoinPoint::new(function.create_block()));
        Emitter {
            parameters: (0..function.parameters).map(Value).collect(),
            function,
            runtime,
            program: &runtime.program,
            code_size,
            fail: Label(0),
            bindings: Vec::new(),
            statement: 0,
            self_loop: None,
            redex: None,
            hole: None,
            matching: MatchState { least_portion: 2, ..MatchState::default() },
            facts: FactTree::new(),
            labels,
            arguments: None,
        }
    }

    pub(crate) fn create_label(&mut self) -> Label {
        self.labels.push(JoinPoint::new(self.function.create_block()));
        Label(self.labels.len() - 1)
    }

    /// Moves the block of `label` out of the hot path.
    pub(crate) fn mark_cold(&mut self, label: Label) {
        self.function.blocks[self.labels[label.0].block.0 as usize].is_cold = true;
    }

    /// Returns the block of `label`, and intersects its facts with the current ones.
    pub(crate) fn get_jump_target(&mut self, label: Label) -> Block {
        let join_point = &mut self.labels[label.0];
        let common =
            self.facts.find_common_ancestor(join_point.common.unwrap_or(self.facts.current), join_point.latest);
        (join_point.common, join_point.latest) = (Some(common), Some(self.facts.current));
        join_point.block
    }

    /// Continues emitting at `label`. Returns false if nothing jumps to it.
    pub(crate) fn enter_label(&mut self, label: Label) -> bool {
        let JoinPoint { block, common: Some(fact_set), .. } = self.labels[label.0] else { return false };
        self.function.enter_block(block);
        self.facts.current = fact_set;
        true
    }

    pub(crate) fn emit_jump(&mut self, label: Label) {
        let block = self.get_jump_target(label);
        self.function.emit_jump(block, &[]);
    }

    pub(crate) fn create_block_with_parameters<const N: usize>(&mut self) -> (Block, [Value; N]) {
        let (block, mut parameters) = self.function.create_block_with_parameters(N);
        (block, std::array::from_fn(|_| parameters.next().expect("there are that many")))
    }

    /// Jumps to `otherwise` if `condition` is zero.
    pub(crate) fn branch_unless(&mut self, condition: Value, otherwise: Block) {
        self.function.emit_branch_if(condition, false, otherwise);
    }

    /// Jumps to `otherwise` if `condition` is nonzero.
    pub(crate) fn branch_if(&mut self, condition: Value, otherwise: Block) {
        self.function.emit_branch_if(condition, true, otherwise);
    }

    pub(crate) fn require_nonzero(&mut self, condition: Value) {
        let fail = self.get_jump_target(self.fail);
        self.branch_unless(condition, fail);
    }

    pub(crate) fn require_comparison(&mut self, value: Value, comparison: IntCC, constant: i64) {
        let condition = self.emit_compare_immediate(value, comparison, constant);
        self.require_nonzero(condition);
    }

    /// Emits the value of `fast_path`, or of `slow_path` if `fast_path` jumps to the block that it receives.
    pub(crate) fn emit_fast_and_slow_path(
        &mut self,
        fast_path: impl FnOnce(&mut Self, Block) -> Value,
        slow_path: impl FnOnce(&mut Self) -> Value,
    ) -> Value {
        let (fact_set, slow, (done, [result])) =
            (self.facts.current, self.function.create_cold_block(), self.create_block_with_parameters());
        let value = fast_path(self, slow);
        self.function.emit_jump(done, &[value]);
        self.function.enter_block(slow);
        self.facts.current = fact_set;
        let value = slow_path(self);
        self.function.emit_jump(done, &[value]);
        self.function.enter_block(done);
        self.facts.current = fact_set;
        result
    }

    /// As `emit_fast_and_slow_path`, for a `fast_path` that compact code omits.
    pub(crate) fn emit_optional_fast_path(
        &mut self,
        fast_path: impl FnOnce(&mut Self, Block) -> Value,
        slow_path: impl FnOnce(&mut Self) -> Value,
    ) -> Value {
        match self.code_size {
            CodeSize::Compact => slow_path(self),
            CodeSize::Inlined => self.emit_fast_and_slow_path(fast_path, slow_path),
        }
    }

    /// Opens a loop whose counter starts at `first` and moves by `step` each time that `fail` is reached. The caller
    /// emits its exit, to the label that is returned.
    pub(crate) fn open_loop(&mut self, first: Value, step: i64) -> (Value, Label) {
        let (exit, next, (head, [counter])) =
            (self.fail, self.function.create_block(), self.create_block_with_parameters());
        self.matching.open_choices += 1;
        self.function.emit_jump(head, &[first]);
        self.function.enter_block(next);
        let following = self.emit_add_immediate(counter, step);
        self.function.emit_jump(head, &[following]);
        self.function.enter_block(head);
        self.set_fail_block(next);
        (counter, exit)
    }

    /// Points `fail` at a block that has been emitted already.
    pub(crate) fn set_fail_block(&mut self, block: Block) {
        self.labels.push(JoinPoint::new(block));
        self.fail = Label(self.labels.len() - 1);
    }

    pub(crate) fn exit_unless(&mut self, condition: Value, exit: Label) {
        let exit = self.get_jump_target(exit);
        self.branch_unless(condition, exit);
    }

    pub(crate) fn emit_word(&mut self, value: i64) -> Value {
        self.function.emit_word(value)
    }

    pub(crate) fn emit_pointer<T>(&mut self, target: *const T) -> Value {
        self.emit_word(target as i64)
    }

    pub(crate) fn emit_retained_pointer<T: 'static>(&mut self, value: T) -> Value {
        self.emit_pointer(self.runtime.code.retain_value(value))
    }

    pub(crate) fn emit_symbol_id(&mut self, symbol: SymbolId) -> Value {
        self.emit_word(symbol.0.into())
    }

    pub(crate) fn emit_theory_data(&mut self, symbol: SymbolId) -> Value {
        self.emit_pointer(self.runtime.get_collection_ops(symbol).theory_data)
    }

    pub(crate) fn materialize_term(&mut self, term: TermValue) -> Value {
        match term {
            TermValue::Constant(term) => self.emit_word(term.bits() as i64),
            TermValue::Computed(value) => value,
        }
    }

    pub(crate) fn materialize_terms(&mut self, terms: &[TermValue]) -> Vec<Value> {
        terms.iter().map(|term| self.materialize_term(*term)).collect()
    }

    pub(crate) fn emit_compare_immediate(&mut self, value: Value, comparison: IntCC, constant: i64) -> Value {
        self.function.emit_compare_immediate(comparison, value, constant)
    }

    pub(crate) fn emit_add_immediate(&mut self, value: Value, by: i64) -> Value {
        if by == 0 { value } else { self.function.emit_binary_immediate(Opcode::Iadd, value, by) }
    }

    pub(crate) fn load_word(&mut self, address: Value, word: usize) -> Value {
        self.function.emit_load(Width::Word, address, (word * WORD_BYTES) as i32)
    }

    pub(crate) fn load_indexed(&mut self, table: Value, index: Value) -> Value {
        let offset = self.function.emit_binary_immediate(Opcode::Ishl, index, 3);
        let address = self.function.emit_binary(Opcode::Iadd, table, offset);
        self.load_word(address, 0)
    }

    pub(crate) fn store_word(&mut self, address: Value, word: usize, value: Value) {
        self.function.emit_store(value, address, (word * WORD_BYTES) as i32);
    }

    /// The address of new words in the frame, filled with `values`.
    pub(crate) fn allocate_stack_words(&mut self, values: &[Value]) -> Value {
        let slot = self.function.create_slot();
        self.fill_slot(slot, values)
    }

    /// As `allocate_stack_words`, in a slot that the next call of this method overwrites.
    pub(crate) fn spill_values(&mut self, values: &[Value]) -> Value {
        let slot = *self.arguments.get_or_insert_with(|| self.function.create_slot());
        self.fill_slot(slot, values)
    }

    fn fill_slot(&mut self, slot: Slot, values: &[Value]) -> Value {
        let address = self.function.emit_slot_address(slot, values.len());
        values.iter().enumerate().for_each(|(word, value)| self.store_word(address, word, *value));
        address
    }

    /// Calls one of `helpers`, which takes the runtime and then `arguments`.
    pub(crate) fn emit_runtime_call<const N: usize>(
        &mut self,
        helper: RuntimeCall<N>,
        arguments: &[Value; N],
    ) -> Value {
        let runtime = self.emit_pointer(self.runtime);
        self.function.emit_runtime_call(helper.address(), std::iter::once(runtime).chain(arguments.iter().copied()))
    }

    /// Calls a helper that takes `first`, then a pointer to `values` and their number.
    pub(crate) fn emit_runtime_call_with_list(
        &mut self,
        helper: RuntimeCall<3>,
        first: Value,
        values: &[Value],
    ) -> Value {
        let (list, count) = (self.spill_values(values), self.emit_word(values.len() as i64));
        self.emit_runtime_call(helper, &[first, list, count])
    }

    /// Calls a runtime function, and jumps to `exit` if it returns `MISMATCH`.
    pub(crate) fn emit_fallible_runtime_call<const N: usize>(
        &mut self,
        helper: RuntimeCall<N>,
        arguments: &[Value; N],
        exit: Label,
    ) -> Value {
        let result = self.emit_runtime_call(helper, arguments);
        let matched = self.emit_compare_immediate(result, IntCC::NotEqual, TermRef::MISMATCH.bits() as i64);
        self.exit_unless(matched, exit);
        result
    }

    /// A new cell with this header and these fields.
    pub(crate) fn allocate_cell(&mut self, header: Value, fields: &[Value]) -> Value {
        let words = ARGUMENTS.word + fields.len();
        let cell = self.function.emit_allocation(self.runtime.heap.get_cursor(words), words);
        self.store_word(cell, HEADER.word, header);
        fields.iter().enumerate().for_each(|(index, field)| self.store_word(cell, ARGUMENTS.word + index, *field));
        cell
    }

    pub(crate) fn emit_refill(&mut self) {
        self.emit_runtime_call(calls::REFILL, &[self.parameters[0]]);
        self.function.emit_return(None);
    }

    /// Loads the address of an internal function, which is compiled before any native code can call it.
    pub(crate) fn load_code_address(&mut self, unit: CompilationUnit) -> Value {
        let slot = self.emit_pointer(self.runtime.code.get_address_slot(unit));
        self.load_word(slot, 0)
    }

    pub(crate) fn emit_return(&mut self, result: TermValue) {
        let value = match self.hole {
            Some(hole) => self.fill_hole(hole, result),
            None => self.materialize_term(result),
        };
        self.function.emit_return(Some(value));
    }
}
