//! Encodes the x86-64 instructions that the baseline compiler uses, with labels and an out-of-line section.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Register(pub u8);

pub(super) const RAX: Register = Register(0);
pub(super) const RCX: Register = Register(1);
pub(super) const RDX: Register = Register(2);
pub(super) const RSP: Register = Register(4);
pub(super) const RBP: Register = Register(5);
pub(super) const RSI: Register = Register(6);
pub(super) const RDI: Register = Register(7);
pub(super) const R8: Register = Register(8);
pub(super) const R9: Register = Register(9);
pub(super) const R10: Register = Register(10);
pub(super) const R11: Register = Register(11);
pub(super) const XMM0: Register = Register(0);
pub(super) const XMM1: Register = Register(1);

/// The r/m operand of an instruction.
#[derive(Clone, Copy)]
pub(super) enum Operand {
    Direct(Register),
    /// A base and a displacement.
    Memory(Register, i32),
}

/// The condition code in the low four bits of `jcc`, `setcc` and `cmovcc`.
#[derive(Clone, Copy)]
pub(super) struct Condition(u8);

impl Condition {
    pub(super) const OVERFLOW: Condition = Condition(0x0);
    pub(super) const BELOW: Condition = Condition(0x2);
    pub(super) const EQUAL: Condition = Condition(0x4);
    pub(super) const NOT_EQUAL: Condition = Condition(0x5);
    pub(super) const ABOVE: Condition = Condition(0x7);
    pub(super) const SIGN: Condition = Condition(0x8);
    pub(super) const NO_PARITY: Condition = Condition(0xB);
    pub(super) const LESS: Condition = Condition(0xC);
    pub(super) const GREATER: Condition = Condition(0xF);

    pub(super) fn negate(self) -> Condition {
        Condition(self.0 ^ 1)
    }
}

/// The opcode extension of a two-operand integer instruction.
#[derive(Clone, Copy)]
pub(super) enum Arithmetic {
    Add = 0,
    Or = 1,
    And = 4,
    Subtract = 5,
    Xor = 6,
    Compare = 7,
}

/// A mandatory prefix or 0, whether REX.W is set, and the opcode of one or two bytes.
#[derive(Clone, Copy)]
pub(super) struct Encoding(u8, bool, u16);

pub(super) const LOAD: Encoding = Encoding(0, true, 0x8B);
pub(super) const LOAD_U32: Encoding = Encoding(0, false, 0x8B);
pub(super) const LOAD_U16: Encoding = Encoding(0, false, 0x0FB7);
pub(super) const LOAD_U8: Encoding = Encoding(0, false, 0x0FB6);
pub(super) const STORE: Encoding = Encoding(0, true, 0x89);
pub(super) const LEA: Encoding = Encoding(0, true, 0x8D);
pub(super) const TEST: Encoding = Encoding(0, true, 0x85);
pub(super) const IMUL: Encoding = Encoding(0, true, 0x0FAF);
pub(super) const BSF: Encoding = Encoding(0, true, 0x0FBC);
pub(super) const MOVQ_TO_XMM: Encoding = Encoding(0x66, true, 0x0F6E);
pub(super) const MOVQ_FROM_XMM: Encoding = Encoding(0x66, true, 0x0F7E);
pub(super) const UCOMISD: Encoding = Encoding(0x66, false, 0x0F2E);
pub(super) const ADDSD: Encoding = Encoding(0xF2, false, 0x0F58);
pub(super) const MULSD: Encoding = Encoding(0xF2, false, 0x0F59);
pub(super) const SUBSD: Encoding = Encoding(0xF2, false, 0x0F5C);
pub(super) const DIVSD: Encoding = Encoding(0xF2, false, 0x0F5E);

/// An instruction with one r/m operand, whose register field extends its opcode.
#[derive(Clone, Copy)]
pub(super) struct UnaryEncoding(Encoding, u8);

pub(super) const NEG: UnaryEncoding = UnaryEncoding(Encoding(0, true, 0xF7), 3);
pub(super) const DIV: UnaryEncoding = UnaryEncoding(Encoding(0, true, 0xF7), 6);
pub(super) const DEC: UnaryEncoding = UnaryEncoding(Encoding(0, true, 0xFF), 1);
pub(super) const CALL: UnaryEncoding = UnaryEncoding(Encoding(0, false, 0xFF), 2);
pub(super) const JMP: UnaryEncoding = UnaryEncoding(Encoding(0, false, 0xFF), 4);
pub(super) const POP: UnaryEncoding = UnaryEncoding(Encoding(0, false, 0x8F), 0);

/// The opcode extension of a shift.
#[derive(Clone, Copy)]
pub(super) enum Shift {
    RotateLeft = 0,
    Left = 4,
    LogicalRight = 5,
    ArithmeticRight = 7,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Label(pub u32);

/// The sections are concatenated in this order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Section {
    Prologue,
    #[default]
    Hot,
    Cold,
}

#[derive(Default)]
struct SectionBuffer {
    bytes: Vec<u8>,
    /// The end offset of each 32-bit displacement, and its target.
    references: Vec<(usize, Label)>,
    /// The end offset of the latest unconditional jump to a label.
    jump_end: Option<usize>,
}

#[derive(Default)]
pub(super) struct Assembler {
    section: Section,
    /// The buffer of `section`, whose entry in `buffers` is empty meanwhile.
    current: SectionBuffer,
    buffers: [SectionBuffer; 3],
    labels: Vec<Option<(Section, usize)>>,
}

const JUMP_BYTES: usize = 5;

impl Assembler {
    /// The labels below `label_count` exist from the start.
    pub(super) fn new(label_count: usize, capacity: usize) -> Assembler {
        let current = SectionBuffer { bytes: Vec::with_capacity(capacity), ..SectionBuffer::default() };
        Assembler { current, labels: vec![None; label_count], ..Assembler::default() }
    }

    pub(super) fn create_label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() as u32 - 1)
    }

    pub(super) fn is_bound(&self, label: Label) -> bool {
        self.labels[label.0 as usize].is_some()
    }

    pub(super) fn switch_section(&mut self, section: Section) {
        if section != self.section {
            std::mem::swap(&mut self.current, &mut self.buffers[self.section as usize]);
            std::mem::swap(&mut self.current, &mut self.buffers[section as usize]);
            self.section = section;
        }
    }

    /// Binds `label` to the next instruction. A jump to it that directly precedes is removed.
    pub(super) fn bind_label(&mut self, label: Label) {
        let SectionBuffer { bytes, references, jump_end } = &mut self.current;
        if jump_end.take() == Some(bytes.len()) && references.pop_if(|(_, target)| *target == label).is_some() {
            bytes.truncate(bytes.len() - JUMP_BYTES);
        }
        self.labels[label.0 as usize] = Some((self.section, bytes.len()));
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.buffers[self.section as usize] = self.current;
        let [prologue, hot, _] = self.buffers.each_ref().map(|buffer| buffer.bytes.len());
        let starts = [0, prologue, prologue + hot];
        let mut code = self.buffers.each_ref().map(|buffer| &buffer.bytes[..]).concat();
        for (buffer, start) in self.buffers.iter().zip(starts) {
            for &(end, label) in &buffer.references {
                let (section, offset) = self.labels[label.0 as usize].expect("every jump target is emitted");
                let displacement = (starts[section as usize] + offset) as i32 - (start + end) as i32;
                code[start + end - 4..start + end].copy_from_slice(&displacement.to_le_bytes());
            }
        }
        code
    }

    #[inline(always)]
    fn emit_bytes<const N: usize>(&mut self, bytes: [u8; N]) {
        self.current.bytes.extend_from_slice(&bytes);
    }

    fn emit_reference(&mut self, label: Label) {
        self.emit_bytes([0; 4]);
        self.current.references.push((self.current.bytes.len(), label));
    }

    /// Emits the `len` low bytes of `bits`. The lengths are unpredictable, so all eight are written.
    #[inline(always)]
    fn emit_packed(&mut self, bits: u64, len: usize) {
        let start = self.current.bytes.len();
        self.emit_bytes(bits.to_le_bytes());
        self.current.bytes.truncate(start + len);
    }

    /// Emits the prefixes and the opcode.
    #[inline(always)]
    fn emit_opcode(&mut self, Encoding(prefix, is_wide, opcode): Encoding, register: Register, base: Register) {
        if prefix != 0 {
            self.emit_bytes([prefix]);
        }
        let (bits, len) = if opcode > 0xFF { (opcode.swap_bytes().into(), 2) } else { (opcode.into(), 1) };
        match u8::from(is_wide) << 3 | register.0 >> 3 << 2 | base.0 >> 3 {
            0 => self.emit_packed(bits, len),
            rex => self.emit_packed(bits << 8 | 0x40 | u64::from(rex), len + 1),
        }
    }

    /// Emits the ModR/M byte and what follows it.
    #[inline(always)]
    fn emit_operands(&mut self, register: Register, operand: Operand) {
        let field = (register.0 & 7) << 3;
        let (base, displacement) = match operand {
            Operand::Direct(other) => return self.emit_bytes([0xC0 | field | other.0 & 7]),
            Operand::Memory(base, displacement) => (base.0 & 7, displacement),
        };
        let (mode, len) = if i8::try_from(displacement).is_ok() { (0x40, 1) } else { (0x80, 4) };
        let (displacement, first) = (u64::from(displacement.cast_unsigned()), u64::from(mode | field | base));
        if base == RSP.0 {
            self.emit_packed(displacement << 16 | 0x24 << 8 | first, len + 2);
        } else {
            self.emit_packed(displacement << 8 | first, len + 1);
        }
    }

    #[inline]
    pub(super) fn emit_instruction(&mut self, encoding: Encoding, register: Register, operand: Operand) {
        let (Operand::Direct(base) | Operand::Memory(base, _)) = operand;
        self.emit_opcode(encoding, register, base);
        self.emit_operands(register, operand);
    }

    pub(super) fn emit_unary(&mut self, UnaryEncoding(encoding, extension): UnaryEncoding, operand: Operand) {
        self.emit_instruction(encoding, Register(extension), operand);
    }

    pub(super) fn emit_push(&mut self, register: Register) {
        self.emit_opcode(Encoding(0, false, (0x50 | register.0 & 7).into()), RAX, register);
    }

    pub(super) fn emit_pop(&mut self, register: Register) {
        self.emit_opcode(Encoding(0, false, (0x58 | register.0 & 7).into()), RAX, register);
    }

    pub(super) fn emit_move(&mut self, destination: Register, source: Register) {
        if destination != source {
            self.emit_instruction(LOAD, destination, Operand::Direct(source));
        }
    }

    /// Leaves the flags unchanged.
    pub(super) fn emit_move_immediate(&mut self, destination: Register, value: i64) {
        let is_wide = u32::try_from(value).is_err();
        self.emit_opcode(Encoding(0, is_wide, (0xB8 | destination.0 & 7).into()), RAX, destination);
        self.emit_packed(value.cast_unsigned(), if is_wide { 8 } else { 4 });
    }

    pub(super) fn emit_store_immediate(&mut self, destination: Operand, value: i32) {
        self.emit_instruction(Encoding(0, true, 0xC7), RAX, destination);
        self.emit_bytes(value.to_le_bytes());
    }

    pub(super) fn emit_arithmetic(&mut self, operation: Arithmetic, destination: Register, source: Operand) {
        self.emit_instruction(Encoding(0, true, (operation as u16) << 3 | 3), destination, source);
    }

    pub(super) fn emit_arithmetic_immediate(&mut self, operation: Arithmetic, destination: Register, value: i32) {
        let (extension, destination) = (Register(operation as u8), Operand::Direct(destination));
        if let Ok(short) = i8::try_from(value) {
            self.emit_instruction(Encoding(0, true, 0x83), extension, destination);
            self.emit_bytes([short as u8]);
        } else {
            self.emit_instruction(Encoding(0, true, 0x81), extension, destination);
            self.emit_bytes(value.to_le_bytes());
        }
    }

    pub(super) fn emit_test_immediate(&mut self, register: Register, mask: i32) {
        self.emit_instruction(Encoding(0, true, 0xF7), RAX, Operand::Direct(register));
        self.emit_bytes(mask.to_le_bytes());
    }

    /// Shifts by `count`, or with `None`, by `cl`.
    pub(super) fn emit_shift(&mut self, shift: Shift, register: Register, count: Option<u8>) {
        let opcode = if count.is_some() { 0xC1 } else { 0xD3 };
        self.emit_instruction(Encoding(0, true, opcode), Register(shift as u8), Operand::Direct(register));
        self.current.bytes.extend(count);
    }

    pub(super) fn emit_conditional_move(&mut self, condition: Condition, destination: Register, source: Register) {
        self.emit_instruction(Encoding(0, true, 0x0F40 | u16::from(condition.0)), destination, Operand::Direct(source));
    }

    /// Sets `destination` to 1 if `condition` holds, and otherwise to 0. Overwrites `al`.
    pub(super) fn emit_set_condition(&mut self, condition: Condition, destination: Register) {
        self.emit_bytes([0x0F, 0x90 | condition.0, 0xC0]);
        self.emit_instruction(LOAD_U8, destination, Operand::Direct(RAX));
    }

    pub(super) fn emit_jump(&mut self, label: Label) {
        self.emit_bytes([0xE9]);
        self.emit_reference(label);
        self.current.jump_end = Some(self.current.bytes.len());
    }

    pub(super) fn emit_jump_if(&mut self, condition: Condition, label: Label) {
        self.emit_bytes([0x0F, 0x80 | condition.0]);
        self.emit_reference(label);
    }

    pub(super) fn emit_call(&mut self, label: Label) {
        self.emit_bytes([0xE8]);
        self.emit_reference(label);
    }

    /// `push rbp; mov rbp, rsp`.
    pub(super) fn emit_enter_frame(&mut self) {
        self.emit_push(RBP);
        self.emit_move(RBP, RSP);
    }

    pub(super) fn emit_leave_frame(&mut self) {
        self.emit_bytes([0xC9]);
    }

    /// Returns, and pops `argument_bytes` from the caller's stack.
    pub(super) fn emit_return(&mut self, argument_bytes: u16) {
        if argument_bytes == 0 {
            return self.emit_bytes([0xC3]);
        }
        self.emit_bytes([0xC2]);
        self.emit_bytes(argument_bytes.to_le_bytes());
    }
}
