//! Finds the last use of each instruction's result, in one backward pass.

use crate::codegen::ir::{Function, Instruction};

#[derive(Clone, Copy, Default)]
pub(super) struct Liveness {
    /// The index of the last instruction that reads the result, or 0 if none does.
    pub last_use: u32,
    /// A block boundary or a call precedes the last use, so the result needs a frame slot.
    pub outlives_registers: bool,
    /// Nothing reads the result, and the instruction has no effect.
    pub is_dead: bool,
}

/// Returns an entry for each instruction.
pub(super) fn compute_liveness(function: &Function) -> Vec<Liveness> {
    let mut entries = vec![Liveness::default(); function.instructions.len()];
    let (mut last_uses, mut next_boundary) = (vec![0; function.value_count()], u32::MAX);
    for (index, instruction) in function.instructions.iter().enumerate().rev() {
        let is_call =
            matches!(instruction, Instruction::Call(..) | Instruction::CallRuntime(..) | Instruction::TailCall(..));
        if let Some(result) = instruction.result() {
            // A value's number is reused, so its uses end at each definition.
            let last_use = std::mem::take(&mut last_uses[result.0 as usize]);
            let is_dead = last_use == 0 && !is_call && !matches!(instruction, Instruction::Checked(..));
            entries[index] = Liveness { last_use, outlives_registers: last_use > next_boundary, is_dead };
            if is_dead {
                continue;
            }
        }
        if is_call || matches!(instruction, Instruction::Enter(_)) {
            next_boundary = index as u32;
        }
        function.for_each_operand(instruction, |value| {
            let last_use = &mut last_uses[value.0 as usize];
            *last_use = (*last_use).max(index as u32);
        });
    }
    entries
}
