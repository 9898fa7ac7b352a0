//! The lazily built binding of a collector variable: several elements of a list or a multiset.

use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;
use tickwright_term::signature::SymbolId;
use tickwright_term::syntax::Term;

use super::calls;
use super::emitter::{Emitter, Fact, TermValue};
use super::extension::is_extension;
use super::ir::{Block, Value, Width};
use super::pattern::{Binding, BoundValue, ReductionState};
use crate::heap::layout::SLICE_OWNER;
use crate::heap::{CellKind, Header, TermRef};
use crate::program::sorts::is_hereditary;

#[derive(Clone, Debug)]
pub(crate) enum Selection {
    /// All but the elements at these indices, each with the pattern that took it.
    Except(Vec<(Value, Term)>),
    Range(Value, Value),
}

/// A part of a collection. It is built only if it is used, and a right-hand side can update `collection` directly
/// instead.
#[derive(Clone, Debug)]
pub(crate) struct Subcollection {
    pub symbol: SymbolId,
    pub collection: TermValue,
    pub selection: Selection,
    pub reduction_state: ReductionState,
}

impl Emitter<'_> {
    pub(crate) fn get_or_build_part(&mut self, variable: &Term, part: &Subcollection) -> TermValue {
        self.find_built_value(variable).unwrap_or_else(|| {
            let value = self.build_part(variable, part);
            self.facts.insert(Fact::Built(self.statement, variable.clone(), value));
            self.facts.insert(Fact::HasSort(value, variable.sort()));
            value
        })
    }

    pub(crate) fn build_part(&mut self, variable: &Term, part: &Subcollection) -> TermValue {
        let theory_data = self.runtime.get_collection_ops(part.symbol).theory_data;
        let empty = if is_extension(variable) { TermRef::NONE } else { theory_data.identity.get() };
        let collection = self.materialize_term(part.collection);
        let slow_path = |code: &mut Self| {
            let (theory_data, empty) =
                (code.emit_pointer(theory_data), code.materialize_term(TermValue::Constant(empty)));
            match &part.selection {
                Selection::Range(from, to) => {
                    code.emit_runtime_call(calls::SUBLIST, &[theory_data, collection, *from, *to, empty])
                }
                Selection::Except(selected) => {
                    let indices: Vec<Value> = selected.iter().map(|(index, _)| *index).collect();
                    let (indices, count) = (code.spill_values(&indices), code.emit_word(selected.len() as i64));
                    code.emit_runtime_call(calls::REMAINDER, &[theory_data, collection, indices, count, empty])
                }
            }
        };
        let may_be_slice = part.reduction_state != ReductionState::Unknown
            && self.program.get_operator(part.symbol).memberships.is_empty()
            && !matches!(&part.selection, Selection::Except(picks) if picks.len() != 1);
        TermValue::Computed(if may_be_slice {
            self.emit_optional_fast_path(|code, slow| code.emit_slice(part, slow), slow_path)
        } else {
            slow_path(self)
        })
    }

    /// Fast path, for the tail of a recursion: two or more adjacent elements of a leaf, whose sort classes determine
    /// the sort.
    fn emit_slice(&mut self, part: &Subcollection, slow: Block) -> Value {
        if !self.is_symbol_proven(part.collection, part.symbol) {
            self.branch_unless_symbol(part.collection, part.symbol, slow);
        }
        let collection = self.materialize_term(part.collection);
        let (from, to) = match &part.selection {
            Selection::Range(from, to) => (*from, *to),
            Selection::Except(selected) => {
                self.branch_if(selected[0].0, slow);
                (self.emit_word(1), self.function.emit_load(Width::U32, collection, TermRef::LEN_OFFSET))
            }
        };
        let (start, len) = (
            self.function.emit_load(Width::Word, collection, TermRef::ELEMENTS_OFFSET),
            self.function.emit_binary(Opcode::Isub, to, from),
        );
        let is_short = self.emit_compare_immediate(len, IntCC::UnsignedLessThan, 2);
        self.branch_if(is_short, slow);
        self.branch_unless(start, slow);
        let classes = self.function.emit_load(Width::U16, collection, TermRef::CLASSES_OFFSET);
        let headers =
            self.emit_pointer(self.runtime.get_collection_ops(part.symbol).theory_data.slice_headers.as_ptr());
        let header = self.load_indexed(headers, classes);
        self.branch_unless(header, slow);
        let (shape, owner) = (
            self.function.emit_load(Width::U8, collection, Header::CELL_KIND_OFFSET),
            self.load_word(collection, SLICE_OWNER.word),
        );
        let is_slice = self.emit_compare_immediate(shape, IntCC::Equal, CellKind::Slice as i64);
        let (owner, offset) = (
            self.function.emit_select(is_slice, owner, collection),
            self.function.emit_binary_immediate(Opcode::Ishl, from, 3),
        );
        // In a `CollectionHeader`, the classes lie above the length.
        let above = self.function.emit_binary_immediate(Opcode::Ishl, classes, 32);
        let fields = [
            self.function.emit_binary(Opcode::Bor, above, len),
            self.function.emit_binary(Opcode::Iadd, start, offset),
            owner,
        ];
        self.allocate_cell(header, &fields)
    }

    /// Binds a variable to a part of a collection, which the caller knows to be long enough for it.
    pub(crate) fn bind_part(&mut self, variable: &Term, part: Subcollection) {
        let (signature, sort) = (self.program.signature(), variable.sort());
        let has_no_memberships = self.program.get_operator(part.symbol).memberships.is_empty();
        if signature.sort(sort).rank > 0 && !(has_no_memberships && is_hereditary(signature, part.symbol, sort)) {
            let value = self.build_part(variable, &part);
            self.require_sort(value, sort);
            self.facts.insert(Fact::Built(self.statement, variable.clone(), value));
        } else if !self.is_sort_proven(part.collection, sort) {
            let collection_has_sort = self.emit_sort_test(part.collection, sort);
            self.require_with_fallback(collection_has_sort, |code| {
                let value = code.build_part(variable, &part);
                code.emit_sort_test(value, sort)
            });
        }
        self.bindings
            .push((variable.clone(), Binding { reduction_state: part.reduction_state, bound: BoundValue::Part(part) }));
    }
}
