//! Lowers the engine's IR to Cranelift IR.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F64, I32, I64};
use cranelift_codegen::ir::{
    self, AbiParam, BlockArg, ExtFuncData, ExternalName, FuncRef, InstBuilder, MemFlagsData, Opcode, SigRef, Signature,
    StackSlot, StackSlotData, StackSlotKind, UserExternalName,
};
use cranelift_codegen::isa::{CallConv, TargetFrontendConfig};
use cranelift_frontend::{FunctionBuilder, Switch};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::ir::{Block, Convention, Function, Instruction, OperandList, Value, Width};
use crate::heap::{Cursor, WORD_BYTES};

const MAX_JUMP_CHAIN: usize = 8;
const TRUSTED: MemFlagsData = MemFlagsData::trusted();

pub(crate) fn make_signature(convention: Convention, parameters: usize, config: TargetFrontendConfig) -> Signature {
    let word = AbiParam::new(I64);
    let (call_conv, returns) = match convention {
        Convention::Tail => (CallConv::Tail, vec![word]),
        Convention::Platform => (config.default_call_conv, vec![word]),
        Convention::PreserveAll => (CallConv::PreserveAll, Vec::new()),
    };
    Signature { params: vec![word; parameters], returns, call_conv }
}

struct Lowering<'a> {
    function: &'a Function,
    builder: FunctionBuilder<'a>,
    values: Vec<ir::Value>,
    signatures: FxHashMap<(Convention, usize), SigRef>,
    self_name: UserExternalName,
    self_ref: Option<FuncRef>,
    config: TargetFrontendConfig,
    /// The address of `CompilationUnit::Refill`.
    refill_address: usize,
}

/// `builder` must hold an empty function named `self_name`.
pub(crate) fn lower_function(
    function: &Function,
    builder: FunctionBuilder,
    self_name: UserExternalName,
    config: TargetFrontendConfig,
    refill_address: usize,
) {
    let values = vec![ir::Value::from_u32(0); function.value_count()];
    let mut lowering = Lowering {
        function,
        builder,
        values,
        signatures: FxHashMap::default(),
        self_name,
        self_ref: None,
        config,
        refill_address,
    };
    lowering.declare_blocks_and_slots();
    function.instructions.iter().for_each(|instruction| lowering.lower_instruction(*instruction));
    lowering.builder.seal_all_blocks();
    lowering.builder.finalize(config);
}

/// Blocks and slots keep their numbers.
fn to_cranelift_block(Block(number): Block) -> ir::Block {
    ir::Block::from_u32(number)
}

impl Lowering<'_> {
    fn declare_blocks_and_slots(&mut self) {
        for data in &self.function.blocks {
            let block = self.builder.create_block();
            data.parameters.clone().for_each(|_| _ = self.builder.append_block_param(block, I64));
            if data.is_cold {
                self.builder.set_cold_block(block);
            }
        }
        for words in &self.function.slots {
            let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, (words * WORD_BYTES) as u32, 3);
            self.builder.create_sized_stack_slot(slot);
        }
        let entry = self.builder.create_block();
        self.builder.append_block_params_for_function_params(entry);
        self.builder.switch_to_block(entry);
        self.values[..self.function.parameters as usize].copy_from_slice(self.builder.block_params(entry));
    }

    /// Returns true if `block` is cold, or only jumps on to a cold block.
    fn is_cold(&self, block: Block) -> bool {
        let get_data = |block: Block| &self.function.blocks[block.0 as usize];
        let get_target = |block: &Block| match self.function.instructions.get(get_data(*block).start as usize) {
            Some(Instruction::Jump(to, _)) => Some(*to),
            _ => None,
        };
        std::iter::successors(Some(block), get_target).take(MAX_JUMP_CHAIN).any(|block| get_data(block).is_cold)
    }

    fn enter_block(&mut self, entered: Block) {
        self.builder.switch_to_block(to_cranelift_block(entered));
        self.bind_parameters(entered);
    }

    fn bind_parameters(&mut self, of: Block) {
        let values = self.function.blocks[of.0 as usize].parameters.clone();
        self.values[values.start as usize..values.end as usize]
            .copy_from_slice(self.builder.block_params(to_cranelift_block(of)));
    }

    fn get_value(&self, value: Value) -> ir::Value {
        self.values[value.0 as usize]
    }

    fn get_values(&self, list: OperandList) -> SmallVec<ir::Value, 8> {
        self.function.get_operands(list).iter().map(|value| self.get_value(*value)).collect()
    }

    fn import_signature(&mut self, convention: Convention, parameters: usize) -> SigRef {
        let entry = self.signatures.entry((convention, parameters));
        *entry.or_insert_with(|| self.builder.import_signature(make_signature(convention, parameters, self.config)))
    }

    fn emit_constant_like(&mut self, other: Value, constant: i64) -> ir::Value {
        let value_type = self.builder.func.dfg.value_type(self.get_value(other));
        self.builder.ins().iconst(value_type, constant)
    }

    fn lower_binary(&mut self, opcode: Opcode, a: Value, b: ir::Value) -> &[ir::Value] {
        let a = self.get_value(a);
        let value_type = self.builder.func.dfg.value_type(a);
        let (instruction, graph) = self.builder.ins().Binary(opcode, value_type, a, b);
        graph.inst_results(instruction)
    }

    fn lower_branch_if(&mut self, condition: ir::Value, expected: bool, to: Block) {
        let next = self.builder.create_block();
        let (yes, no) = if expected { (to_cranelift_block(to), next) } else { (next, to_cranelift_block(to)) };
        self.builder.ins().brif(condition, yes, &[], no, &[]);
        self.builder.switch_to_block(next);
    }

    fn lower_call(&mut self, convention: Convention, target: Option<ir::Value>, arguments: &[ir::Value]) -> ir::Inst {
        let signature = self.import_signature(convention, arguments.len());
        if let Some(target) = target {
            return self.builder.ins().call_indirect(signature, target, arguments);
        }
        let self_ref = *self.self_ref.get_or_insert_with(|| {
            let name = ExternalName::user(self.builder.func.declare_imported_user_function(self.self_name.clone()));
            self.builder.import_function(ExtFuncData { name, signature, colocated: true, patchable: false })
        });
        self.builder.ins().call(self_ref, arguments)
    }

    /// Each block has its own constant for `cursor`, so that no register holds it in between.
    fn lower_allocation(&mut self, cursor: i64, words: i64) -> ir::Value {
        let [refill, done] = [(); 2].map(|()| self.builder.create_block());
        let cell = self.builder.append_block_param(done, I64);
        self.builder.set_cold_block(refill);
        let address = self.builder.ins().iconst(I64, cursor);
        let [next, limit] =
            [Cursor::NEXT_OFFSET, Cursor::LIMIT_OFFSET].map(|at| self.builder.ins().load(I64, TRUSTED, address, at));
        let has_capacity = self.builder.ins().icmp(IntCC::NotEqual, next, limit);
        self.builder.ins().brif(has_capacity, done, &[BlockArg::Value(next)], refill, &[]);

        self.builder.switch_to_block(refill);
        let [target, size] = [self.refill_address as i64, words].map(|word| self.builder.ins().iconst(I64, word));
        self.lower_call(Convention::PreserveAll, Some(target), &[size]);
        let address = self.builder.ins().iconst(I64, cursor);
        let next = self.builder.ins().load(I64, TRUSTED, address, Cursor::NEXT_OFFSET);
        self.builder.ins().jump(done, &[BlockArg::Value(next)]);

        self.builder.switch_to_block(done);
        let [address, bytes] = [cursor, words * WORD_BYTES as i64].map(|word| self.builder.ins().iconst(I64, word));
        let end = self.builder.ins().iadd(cell, bytes);
        self.builder.ins().store(TRUSTED, end, address, Cursor::NEXT_OFFSET);
        cell
    }

    fn lower_instruction(&mut self, instruction: Instruction) {
        match instruction {
            Instruction::Enter(entered) => self.enter_block(entered),
            Instruction::Store { value, address, offset } => {
                let (value, address) = (self.get_value(value), self.get_value(address));
                self.builder.ins().store(TRUSTED, value, address, offset);
            }
            Instruction::TailCall(target, arguments) => {
                let (target, arguments) = (self.get_value(target), self.get_values(arguments));
                let signature = self.import_signature(Convention::Tail, arguments.len());
                self.builder.ins().return_call_indirect(signature, target, &arguments);
            }
            Instruction::BranchIf { condition, expected, to } => {
                self.lower_branch_if(self.get_value(condition), expected, to)
            }
            Instruction::Branch { condition, if_true: yes, if_false: no } => {
                let condition = self.get_value(condition);
                self.builder.ins().brif(condition, to_cranelift_block(yes), &[], to_cranelift_block(no), &[]);
            }
            Instruction::Switch(value, cases) => {
                let (mut switch, value, otherwise) =
                    (Switch::new(), self.get_value(value), self.builder.create_block());
                for (case, to) in &self.function.switches[cases as usize] {
                    switch.set_entry((*case).into(), to_cranelift_block(*to));
                }
                switch.emit(&mut self.builder, value, otherwise);
                self.builder.switch_to_block(otherwise);
            }
            Instruction::Jump(to, arguments) => {
                let is_entry = |block: &ir::Block| self.builder.func.layout.entry_block().is_none_or(|it| it == *block);
                if let Some(block) = self.builder.current_block().filter(|it| !is_entry(it) && self.is_cold(to)) {
                    self.builder.set_cold_block(block);
                }
                let arguments: Vec<BlockArg> = self.get_values(arguments).into_iter().map(BlockArg::Value).collect();
                self.builder.ins().jump(to_cranelift_block(to), &arguments);
                // A loop's back edge may be lowered before its header, and reads the header's parameters.
                self.bind_parameters(to);
            }
            Instruction::Return(result) => {
                let result = result.map(|result| self.get_value(result));
                self.builder.ins().return_(result.as_slice());
            }
            _ => {
                let (result, value) = self.lower_computation(instruction);
                self.values[result.0 as usize] = value;
            }
        }
    }

    fn lower_computation(&mut self, instruction: Instruction) -> (Value, ir::Value) {
        let values = &self.values;
        let get = |value: Value| values[value.0 as usize];
        match instruction {
            Instruction::Word(result, word) => (result, self.builder.ins().iconst(I64, word)),
            Instruction::Float(result, float) => (result, self.builder.ins().f64const(float)),
            Instruction::Unary(result, Opcode::Bitcast, operand) => {
                let other = if self.builder.func.dfg.value_type(get(operand)) == F64 { I64 } else { F64 };
                (result, self.builder.ins().bitcast(other, MemFlagsData::new(), get(operand)))
            }
            Instruction::Unary(result, opcode, operand) => {
                let (instruction, graph) = self.builder.ins().Unary(opcode, I64, get(operand));
                (result, graph.first_result(instruction))
            }
            Instruction::Binary(result, opcode, a, b) => (result, self.lower_binary(opcode, a, self.get_value(b))[0]),
            Instruction::BinaryImmediate(result, opcode, a, b) => {
                let b = self.emit_constant_like(a, b);
                (result, self.lower_binary(opcode, a, b)[0])
            }
            Instruction::Checked(result, opcode, a, b, overflow) => {
                let results = self.lower_binary(opcode, a, self.get_value(b));
                let (value, overflows) = (results[0], results[1]);
                self.lower_branch_if(overflows, true, overflow);
                (result, value)
            }
            Instruction::Compare(result, comparison, a, b) => {
                (result, self.builder.ins().icmp(comparison, get(a), get(b)))
            }
            Instruction::CompareImmediate(result, comparison, a, b) => {
                let (a, b) = (get(a), self.emit_constant_like(a, b));
                (result, self.builder.ins().icmp(comparison, a, b))
            }
            Instruction::CompareFloats(result, comparison, a, b) => {
                (result, self.builder.ins().fcmp(comparison, get(a), get(b)))
            }
            Instruction::Select(result, condition, yes, no) => {
                (result, self.builder.ins().select(get(condition), get(yes), get(no)))
            }
            Instruction::Address(result, slot) => {
                (result, self.builder.ins().stack_addr(I64, StackSlot::from_u32(slot.0), 0))
            }
            Instruction::Load(result, width, address, offset) => {
                let (load, address) = (self.builder.ins(), get(address));
                let loaded = match width {
                    Width::U8 => load.uload8(I64, TRUSTED, address, offset),
                    Width::U16 => load.uload16(I64, TRUSTED, address, offset),
                    Width::U32 => load.uload32(TRUSTED, address, offset),
                    Width::Tag => load.load(I32, TRUSTED, address, offset),
                    Width::Word => load.load(I64, TRUSTED, address, offset),
                    Width::Float => load.load(F64, TRUSTED, address, offset),
                };
                (result, loaded)
            }
            Instruction::CallRuntime(result, helper, arguments) => {
                let helper = self.builder.ins().iconst(I64, helper as i64);
                let call = self.lower_call(Convention::Platform, Some(helper), &self.get_values(arguments));
                (result, self.builder.inst_results(call)[0])
            }
            Instruction::Call(result, target, arguments) => {
                let call = self.lower_call(Convention::Tail, target.map(get), &self.get_values(arguments));
                (result, self.builder.inst_results(call)[0])
            }
            Instruction::Allocate(result, cursor, words) => {
                (result, self.lower_allocation(cursor as i64, words.into()))
            }
            _ => unreachable!("the instruction has no result"),
        }
    }
}
