//! Emits tag loads, sort tests and least-sort computation. Checks that the signature proves are omitted.

use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;
use tickwright_term::signature::{KindId, SortId, SymbolId};

use super::calls;
use super::emitter::{CodeSize, Emitter, Fact, TermValue};
use super::ir::{Block, Value, Width};
use crate::heap::{CellKind, EXACT_SIZES, Header, Tag};
use crate::program::sorts::SortTable;

/// With more arguments of unknown sort, the slow path of a constructor calls the runtime, which takes less code.
const MAX_INLINE_SLOW_ARGUMENTS: usize = 3;

type Sorts = smallvec::SmallVec<SortId, 4>;

impl<'a> Emitter<'a> {
    fn has_literal(&self, kind: KindId, header: Header) -> bool {
        header.tag != Tag::ABSENT && self.program.signature().symbol(header.tag.symbol()).result == kind
    }

    pub(crate) fn has_integers(&self, kind: KindId) -> bool {
        self.has_literal(kind, self.runtime.literals.integers[1])
    }

    pub(crate) fn has_floats(&self, kind: KindId) -> bool {
        self.has_literal(kind, self.runtime.literals.finite_float)
    }

    pub(crate) fn emit_is_small(&mut self, value: Value) -> Value {
        self.function.emit_binary_immediate(Opcode::Band, value, 1)
    }

    pub(crate) fn emit_is_natural(&mut self, value: Value) -> Value {
        // Rotating brings the sign and the tag side by side.
        let rotated = self.function.emit_binary_immediate(Opcode::Rotl, value, 1);
        let sign_and_tag = self.function.emit_binary_immediate(Opcode::Band, rotated, 3);
        self.emit_compare_immediate(sign_and_tag, IntCC::Equal, 2)
    }

    fn may_be_small(&self, term: TermValue, kind: KindId) -> bool {
        let is_cell = |tag: Tag| self.runtime.literals.integers.iter().all(|integer| integer.tag != tag);
        let integer_sorts = self.runtime.literals.integers.map(|integer| SortId(integer.sort.into()));
        self.has_integers(kind)
            && !self
                .facts
                .iter_about(&[term])
                .any(|fact| matches!(fact, Fact::Tagged(known, tag) if *known == term && is_cell(*tag)))
            && (!self.program.irreducible_literals || integer_sorts.iter().any(self.get_sort_filter(term, kind)))
    }

    /// The address of a term's header, or of the one that stands for it if it is a small integer.
    fn emit_header_address(&mut self, term: TermValue, kind: KindId) -> Value {
        let value = self.materialize_term(term);
        if !self.may_be_small(term, kind) {
            return value;
        }
        let [negative, zero, positive] =
            [0, 1, 2].map(|index| self.emit_pointer(&self.runtime.literals.integers[index]));
        let mut static_header = zero;
        for (comparison, header) in [(IntCC::SignedGreaterThan, positive), (IntCC::SignedLessThan, negative)] {
            let holds = self.emit_compare_immediate(value, comparison, 1);
            static_header = self.function.emit_select(holds, header, static_header);
        }
        let small = self.emit_is_small(value);
        self.function.emit_select(small, static_header, value)
    }

    pub(crate) fn load_tag(&mut self, term: TermValue, kind: KindId) -> Value {
        let header = self.emit_header_address(term, kind);
        self.function.emit_load(Width::Tag, header, 0)
    }

    /// Loads the tag of `term`. Jumps to `otherwise` if it is a small integer.
    pub(crate) fn load_cell_tag(&mut self, term: TermValue, kind: KindId, otherwise: Block) -> Value {
        let value = self.materialize_term(term);
        if self.may_be_small(term, kind) {
            let small = self.emit_is_small(value);
            self.branch_if(small, otherwise);
        }
        self.function.emit_load(Width::Tag, value, 0)
    }

    pub(crate) fn compare_tag(&mut self, found: Value, comparison: IntCC, tag: Tag) -> Value {
        self.function.emit_compare_immediate(comparison, found, i64::from(tag.0))
    }

    /// Jumps to `otherwise` unless `term` is a cell of `symbol`.
    pub(crate) fn branch_unless_symbol(&mut self, term: TermValue, symbol: SymbolId, otherwise: Block) {
        let found = self.load_cell_tag(term, self.program.signature().symbol(symbol).result, otherwise);
        let matches = self.compare_tag(found, IntCC::Equal, self.program.get_operator(symbol).tag);
        self.branch_unless(matches, otherwise);
    }

    pub(crate) fn is_symbol_proven(&self, term: TermValue, symbol: SymbolId) -> bool {
        self.facts
            .iter_about(&[term])
            .any(|fact| matches!(fact, Fact::Tagged(known, tag) if *known == term && tag.symbol() == symbol))
    }

    fn load_sort(&mut self, term: TermValue, kind: KindId) -> Value {
        if !self.program.irreducible_literals && self.has_integers(kind) {
            let value = self.materialize_term(term);
            return self.emit_runtime_call(calls::SORT_OF, &[value]);
        }
        let header = self.emit_header_address(term, kind);
        self.function.emit_load(Width::U16, header, Header::SORT_OFFSET)
    }

    /// Returns a predicate for the sorts of `kind` that `term` may have.
    fn get_sort_filter(&self, term: TermValue, kind: KindId) -> impl Fn(&SortId) -> bool + use<'a> {
        let signature = self.program.signature();
        let exact_sort = match term {
            TermValue::Constant(term) if self.program.theory.memberships.is_empty() => {
                Some(self.runtime.get_sort(term))
            }
            _ => None,
        };
        let is_error_free = self.program.error_free[kind.0 as usize] && self.runtime.evaluation.trusts_sorts.get();
        let excluded_sort = is_error_free.then(|| signature.error_sort(kind));
        let mut bounds = Sorts::new();
        for fact in self.facts.iter_about(&[term]).take_while(|_| exact_sort.is_none()) {
            if let Fact::HasSort(candidate, bound) = fact
                && *candidate == term
            {
                bounds.push(*bound);
            }
        }
        move |sort| match exact_sort {
            Some(exact_sort) => *sort == exact_sort,
            None => Some(*sort) != excluded_sort && bounds.iter().all(|bound| signature.is_subsort(*sort, *bound)),
        }
    }

    fn iter_possible_sorts(&self, term: TermValue, kind: KindId) -> impl Iterator<Item = SortId> + use<'a> {
        self.program.signature().kind(kind).sorts.iter().copied().filter(self.get_sort_filter(term, kind))
    }

    pub(crate) fn is_sort_proven(&self, term: TermValue, sort: SortId) -> bool {
        let signature = self.program.signature();
        self.iter_possible_sorts(term, signature.sort(sort).kind).all(|candidate| signature.is_subsort(candidate, sort))
    }

    pub(crate) fn emit_sort_test(&mut self, term: TermValue, sort: SortId) -> Value {
        let signature = self.program.signature();
        let kind = signature.sort(sort).kind;
        // The number of possible sorts within `sort` and outside it, each with an example.
        let [mut inside, mut outside] = [(0, sort); 2];
        for candidate in self.iter_possible_sorts(term, kind) {
            let group = if signature.is_subsort(candidate, sort) { &mut inside } else { &mut outside };
            *group = (group.0 + 1, candidate);
        }
        let found = self.load_sort(term, kind);
        match (inside, outside) {
            ((1, only), _) => self.emit_compare_immediate(found, IntCC::Equal, only.0.into()),
            (_, (1, only)) => self.emit_compare_immediate(found, IntCC::NotEqual, only.0.into()),
            _ => {
                let start = self.emit_pointer(self.program.get_subsort_table(sort).as_ptr());
                let address = self.function.emit_binary(Opcode::Iadd, start, found);
                self.function.emit_load(Width::U8, address, 0)
            }
        }
    }

    /// A cheap test that passes most small integers of the sort, and nothing outside it.
    fn emit_fast_integer_test(&mut self, term: TermValue, sort: SortId) -> Option<Value> {
        let signature = self.program.signature();
        if !self.may_be_small(term, signature.sort(sort).kind) {
            return None;
        }
        let admits =
            |header: Header| header.tag == Tag::ABSENT || signature.is_subsort(SortId(header.sort.into()), sort);
        let value = self.materialize_term(term);
        match self.runtime.literals.integers.map(admits) {
            [true, true, true] => Some(self.emit_is_small(value)),
            [false, true, true] => Some(self.emit_is_natural(value)),
            _ => None,
        }
    }

    pub(crate) fn require_sort(&mut self, term: TermValue, sort: SortId) {
        if self.is_sort_proven(term, sort) {
            return;
        }
        match self.emit_fast_integer_test(term, sort) {
            Some(fast_check) => self.require_with_fallback(fast_check, |code| code.emit_sort_test(term, sort)),
            None => {
                let holds = self.emit_sort_test(term, sort);
                self.require_nonzero(holds);
            }
        }
        self.facts.insert(Fact::HasSort(term, sort));
    }

    /// Fails the match unless `fast_check` or, failing that, `full_check` is nonzero.
    pub(crate) fn require_with_fallback(&mut self, fast_check: Value, full_check: impl FnOnce(&mut Self) -> Value) {
        let (fact_set, slow, done) =
            (self.facts.current, self.function.create_cold_block(), self.function.create_block());
        self.function.emit_branch(fast_check, done, slow);
        self.function.enter_block(slow);
        let holds = full_check(self);
        self.facts.current = fact_set;
        let fail = self.get_jump_target(self.fail);
        self.function.emit_branch(holds, done, fail);
        self.function.enter_block(done);
    }

    /// Returns `None` for wide cells, which the runtime builds, and for stuck terms, as the runtime records those that
    /// may contain a redex.
    fn get_inline_sort_table(&self, symbol: SymbolId) -> Option<&'a SortTable> {
        let operator = self.program.get_operator(symbol);
        self.program.get_sort_table(symbol).filter(|_| operator.tag.arity() < EXACT_SIZES && !operator.is_function)
    }

    /// Returns the masks of the declarations that must and that may admit each argument, and their intersections.
    fn compute_declaration_masks(
        &self,
        symbol: SymbolId,
        table: &SortTable,
        arguments: &[TermValue],
    ) -> (Vec<(u64, u64)>, (u64, u64)) {
        let kinds = &self.program.signature().symbol(symbol).arguments;
        let bounds = arguments.iter().zip(kinds).zip(&table.masks).map(|((argument, kind), masks)| {
            let masks = self.iter_possible_sorts(*argument, *kind).map(|sort| masks[sort.0 as usize]);
            masks.fold((!0, 1 << (table.results.len() - 1)), |(must_mask, may_mask), mask| {
                (must_mask & mask, may_mask | mask)
            })
        });
        let bounds: Vec<(u64, u64)> = bounds.collect();
        let all = bounds.iter().fold((!0, !0), |all, one| (all.0 & one.0, all.1 & one.1));
        (bounds, all)
    }

    /// Returns the sort of a free cell, if it is determined at compile time.
    pub(crate) fn infer_static_sort(&self, symbol: SymbolId, arguments: &[TermValue]) -> Option<SortId> {
        let table = self.get_inline_sort_table(symbol)?;
        let (must_mask, may_mask) = self.compute_declaration_masks(symbol, table, arguments).1;
        Some(table.get_result_sort(must_mask)).filter(|sort| *sort == table.get_result_sort(may_mask))
    }

    /// A free cell, with the sort that the declarations give it.
    pub(crate) fn emit_constructor(&mut self, symbol: SymbolId, arguments: &[TermValue]) -> TermValue {
        let (tag, kinds) = (self.program.get_operator(symbol).tag, &self.program.signature().symbol(symbol).arguments);
        if arguments.is_empty() {
            return TermValue::Constant(self.runtime.get_constant(symbol));
        }
        let Some(table) = self.get_inline_sort_table(symbol) else {
            let (symbol, values) = (self.emit_symbol_id(symbol), self.materialize_terms(arguments));
            return TermValue::Computed(self.emit_runtime_call_with_list(calls::NODE, symbol, &values));
        };
        let (bounds, (must_mask, may_mask)) = self.compute_declaration_masks(symbol, table, arguments);
        let header_of = |sort: SortId| Header::new(tag, sort, CellKind::Free).bits() as i64;
        let dynamic_arguments = || (0..arguments.len()).filter(|index| bounds[*index].0 & may_mask != may_mask);
        let look_up = |code: &mut Self| {
            let mut mask = code.emit_word(may_mask as i64);
            for index in dynamic_arguments() {
                let (sort, masks) =
                    (code.load_sort(arguments[index], kinds[index]), code.emit_pointer(table.masks[index].as_ptr()));
                let admitted = code.load_indexed(masks, sort);
                mask = code.function.emit_binary(Opcode::Band, mask, admitted);
            }
            let headers: Box<[i64]> = table.results.iter().map(|sort| header_of(*sort)).collect();
            let (start, least) = (code.emit_pointer(headers.as_ptr()), code.function.emit_unary(Opcode::Ctz, mask));
            code.runtime.code.retain_value(headers);
            code.load_indexed(start, least)
        };
        let best = table.get_result_sort(may_mask);
        let naturals_give_best = dynamic_arguments().all(|index| {
            let admits =
                |header: &Header| table.masks[index][usize::from(header.sort)] >> may_mask.trailing_zeros() & 1 == 1;
            self.program.irreducible_literals
                && self.has_integers(kinds[index])
                && self.runtime.literals.integers[1..].iter().all(admits)
        });
        let header = if table.get_result_sort(must_mask) == best {
            self.emit_word(header_of(best))
        } else if naturals_give_best {
            let fast_path = |code: &mut Self, slow| {
                for index in dynamic_arguments() {
                    let value = code.materialize_term(arguments[index]);
                    let natural = code.emit_is_natural(value);
                    code.branch_unless(natural, slow);
                }
                code.emit_word(header_of(best))
            };
            self.emit_fast_and_slow_path(fast_path, |code| {
                if code.code_size == CodeSize::Inlined && dynamic_arguments().count() <= MAX_INLINE_SLOW_ARGUMENTS {
                    return look_up(code);
                }
                let (symbol, values) = (code.emit_symbol_id(symbol), code.materialize_terms(arguments));
                code.emit_runtime_call_with_list(calls::HEADER, symbol, &values)
            })
        } else {
            look_up(self)
        };
        let fields = self.materialize_terms(arguments);
        let cell = TermValue::Computed(self.allocate_cell(header, &fields));
        self.facts.insert(Fact::HasSort(cell, table.get_result_sort(must_mask)));
        self.facts.insert(Fact::Tagged(cell, tag));
        cell
    }
}
