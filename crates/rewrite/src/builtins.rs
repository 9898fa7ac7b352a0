//! Moves literals into and out of the heap, and computes the operators that have a hook.

use dashu_base::Gcd;
use dashu_int::IBig;
use dashu_ratio::RBig;
use tickwright_core::time::Time;
use tickwright_term::hook::Hook;
use tickwright_term::literal::Literal;
use tickwright_term::operation::{MAX_RESULT_BYTES, Operation, OperationResult, StringOperand, StringResult};
use tickwright_term::signature::{SortId, SymbolId};
use tickwright_term::syntax::{Head, Term};

use super::build::BuildMode;
use super::collection::{collect_elements, get_element};
use super::heap::{CellKind, StringSlice, Tag, TermRef};
use super::memory::LARGE_ALLOCATION;
use super::program::TheoryKind;
use super::runtime::Runtime;
use super::view::HeapTermView;

const RATIO_CACHE_SIZE: usize = 1 << 10;

impl Runtime {
    #[inline]
    pub(crate) fn as_integer(&self, term: TermRef) -> Option<IBig> {
        match (term.as_small(), term.as_boxed()) {
            (Some(value), _) => Some(value.into()),
            (_, Some(Head::Literal(Literal::Integer(value)))) => Some(value.clone()),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn make_integer(&self, value: IBig) -> TermRef {
        i64::try_from(&value).ok().and_then(TermRef::from_i64).unwrap_or_else(|| {
            let header = self.literals.integers[if value < IBig::ZERO { 0 } else { 2 }];
            self.heap.allocate_boxed(header.tag, SortId(header.sort.into()), Head::Literal(Literal::Integer(value)), 0)
        })
    }

    /// `value` is not NaN.
    #[inline(always)]
    pub(crate) fn make_float(&self, value: f64) -> TermRef {
        let finite = self.literals.finite_float;
        let sort = if value.abs() < f64::INFINITY {
            finite.sort
        } else {
            std::hint::cold_path();
            self.literals.infinite_float.sort
        };
        self.heap.allocate_float(finite.tag, SortId(sort.into()), value + 0.0)
    }

    /// The module must have such literals.
    pub(crate) fn make_literal(&self, literal: Literal) -> TermRef {
        match literal {
            Literal::Integer(value) => self.make_integer(value),
            Literal::Float(value) => self.make_float(value.0),
            Literal::Ratio(value) => {
                let parts =
                    [value.numerator(), value.denominator().as_ibig()].map(|part| self.make_integer(part.clone()));
                let cell = self.make_node(self.literals.fraction.symbol(), &parts);
                if !parts[1].is_small() {
                    let mut ratios = self.evaluation.ratios.borrow_mut();
                    if ratios.len() == RATIO_CACHE_SIZE {
                        ratios.clear();
                    }
                    ratios.insert(cell, *value);
                }
                cell
            }
            Literal::String(bytes) => self.make_string(self.heap.allocate_bytes(&bytes, &[], 0)),
            Literal::Qid(_) => {
                let sort = self.program.signature().compute_literal_sort(&literal).unwrap_or(SortId(0));
                self.intern_atom(self.program.get_literal_symbol(&literal), &Head::Literal(literal), sort)
            }
        }
    }

    fn make_string(&self, text: StringSlice) -> TermRef {
        self.heap.allocate_string(self.literals.strings[usize::from(text.bytes.len() == 1)], text)
    }

    #[inline]
    pub(crate) fn as_literal(&self, term: TermRef) -> Option<Literal> {
        if let Some(value) = term.as_small() {
            return Some(Literal::Integer(value.into()));
        }
        match (term.cell_kind(), term.as_boxed()) {
            (CellKind::Float, _) => term.as_float().map(|value| Literal::Float(value.into())),
            (CellKind::String, _) => term.as_string().map(|text| Literal::String(text.bytes.into())),
            (_, Some(Head::Literal(literal))) => Some(literal.clone()),
            (CellKind::Free, _) if let Some(ratio) = self.evaluation.ratios.borrow().get(&term) => {
                Some(Literal::from(ratio.clone()))
            }
            (CellKind::Free, _) if term.header().tag == self.literals.fraction => {
                let (numerator, denominator) = (self.as_integer(term.fields()[0])?, self.as_integer(term.fields()[1])?);
                let ratio = RBig::from_parts(
                    numerator,
                    denominator.clone().try_into().ok().filter(|_| denominator > IBig::ONE)?,
                );
                (ratio.denominator().as_ibig() == &denominator).then(|| Literal::from(ratio))
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub(crate) fn as_time(&self, term: TermRef) -> Option<Time> {
        if let Some(value) = term.as_small() {
            return Some(Time::Integer(value));
        }
        term.as_float().map(Time::from_f64).or_else(|| self.as_exact_time(term))
    }

    #[inline(never)]
    fn as_exact_time(&self, term: TermRef) -> Option<Time> {
        self.as_literal(term)?.to_ratio().map(Time::from)
    }

    #[inline]
    pub(crate) fn as_number(&self, term: TermRef) -> Option<f64> {
        self.as_time(term).map(|time| time.to_f64())
    }

    /// A time as a term, which is a float if the kind of `sort` has those and no integers.
    #[inline]
    pub(crate) fn make_time_term(&self, time: &Time, sort: SortId) -> TermRef {
        if let Time::Float(time) = time {
            return self.make_float(time.0);
        }
        let kind = |sort: SortId| self.program.signature().sort(sort).kind;
        let float = self.literals.finite_float;
        let needs_float = float.tag != Tag::ABSENT && kind(SortId(float.sort.into())) == kind(sort);
        if needs_float { self.make_float(time.to_f64()) } else { self.make_time_literal(time) }
    }

    pub(crate) fn make_time_literal(&self, time: &Time) -> TermRef {
        match time {
            Time::Integer(value) => self.make_integer((*value).into()),
            Time::Ratio(value) => self.make_literal((**value).clone().into()),
            Time::Float(value) => self.make_float(value.0),
        }
    }

    /// Evaluates the hook of `symbol` on reduced `arguments`. Returns `None` if the equations must be tried.
    pub(crate) fn evaluate_builtin(&self, symbol: SymbolId, arguments: &[TermRef]) -> Option<TermRef> {
        let operator = self.program.get_operator(symbol);
        let hook = operator.hook?;
        match (hook, arguments) {
            (_, [a, b])
                if operator.theory_kind == TheoryKind::AssocComm
                    && let Some(result) = self.evaluate_binary_builtin(hook, *a, *b) =>
            {
                Some(self.reduce_literal(result))
            }
            _ if operator.theory_kind == TheoryKind::AssocComm => self.fold_literals(symbol, hook, arguments),
            (Hook::Equal, [a, b]) => Some(self.get_boolean(self.are_equal(*a, *b))),
            (Hook::NotEqual, [a, b]) => Some(self.get_boolean(!self.are_equal(*a, *b))),
            (Hook::SortTest(sort), [term]) => Some(self.get_boolean(self.has_sort(*term, sort))),
            (Hook::Not, [a]) => Some(self.get_boolean(!self.as_boolean(*a)?)),
            (Hook::Implies, [a, b]) => Some(self.get_boolean(!self.as_boolean(*a)? | self.as_boolean(*b)?)),
            (Hook::Negate, _) => {
                self.apply_operation(Operation::Minus, arguments).map(|result| self.reduce_literal(result))
            }
            (Hook::Fraction, _) => {
                self.apply_operation(Operation::Divide, arguments).map(|result| self.reduce_literal(result))
            }
            (Hook::Compute(operation), _) => {
                self.apply_operation(operation, arguments).map(|result| self.reduce_literal(result))
            }
            (Hook::Count, [list, sum]) => self.count_elements(symbol, *list, *sum),
            (Hook::Random, [index]) => Some(self.reduce_literal(self.compute_random(*index)?)),
            (Hook::Draw(distribution), _) => {
                Some(self.reduce_literal(self.sample_distribution(distribution, arguments)))
            }
            (Hook::SatSolve, _) => self.call_host(symbol, arguments),
            (Hook::DataSize | Hook::DataRow | Hook::DataSample, _) => self.read_data(hook, arguments),
            (Hook::Now, _) => Some(self.make_current_time(symbol)),
            (Hook::Meta(operation), _) => self.call_meta_level(operation, symbol, arguments),
            (Hook::ModelCheck, _) => self.call_host(symbol, arguments),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn make_current_time(&self, symbol: SymbolId) -> TermRef {
        let sort = self.program.signature().symbol(symbol).declarations[0].result;
        self.reduce_literal(self.make_time_term(&self.get_now(), sort))
    }

    fn count_elements(&self, symbol: SymbolId, list: TermRef, sum: TermRef) -> Option<TermRef> {
        let equation = &self.program.theory.equations[*self.program.get_operator(symbol).equations.first()?];
        let pattern = equation.left.pattern.arguments().first()?;
        let (lists, sort) = (self.get_collection_ops(pattern.symbol()?), pattern.arguments().first()?.sort());
        let elements = lists.get_elements(&list);
        let sum =
            sum.as_small().filter(|sum| *sum >= 0 && elements.iter().all(|element| self.has_sort(*element, sort)))?;
        Some(self.reduce_literal(TermRef::from_i64(sum + elements.len() as i64)?))
    }

    fn evaluate_binary_builtin(&self, hook: Hook, a: TermRef, b: TermRef) -> Option<TermRef> {
        if a.is_none() || b.is_none() {
            return None;
        }
        let booleans = || self.as_boolean(a).zip(self.as_boolean(b));
        match hook {
            Hook::And => booleans().map(|(a, b)| self.get_boolean(a & b)),
            Hook::Or => booleans().map(|(a, b)| self.get_boolean(a | b)),
            Hook::Xor => booleans().map(|(a, b)| self.get_boolean(a ^ b)),
            Hook::Compute(operation) => self.apply_operation(operation, &[a, b]),
            _ => None,
        }
    }

    /// Combines the literals among the arguments of an associative and commutative operator, and keeps the rest.
    fn fold_literals(&self, symbol: SymbolId, hook: Hook, arguments: &[TermRef]) -> Option<TermRef> {
        let multisets = self.get_collection_ops(symbol);
        let is_value = |term: TermRef| self.as_boolean(term).is_some() || self.as_literal(term).is_some();
        let values_in = |part: &TermRef| match hook {
            Hook::Compute(_) => multisets.get_elements(part).iter().filter(|element| is_value(**element)).count(),
            // `true` and `false` are constants, which come first in term order.
            _ if !part.is_none() && part.has_tag(multisets.theory_data.tag) => {
                let last = self.get_tag(self.get_boolean(false)).max(self.get_tag(self.get_boolean(true)));
                let first = (0..part.len()).map(|index| get_element(*part, index));
                first.take_while(|element| self.get_tag(*element) <= last).filter(|element| is_value(*element)).count()
            }
            _ => usize::from(self.as_boolean(*part).is_some()),
        };
        if arguments.iter().map(values_in).sum::<usize>() < 2 {
            return None;
        }
        let multiset = multisets.combine_modulo_axioms(arguments);
        let all = multiset.has_tag(multisets.theory_data.tag).then(|| collect_elements(&multiset))?;
        let (mut remaining, mut total) = (Vec::new(), None);
        for &element in all.iter() {
            match total {
                None if is_value(element) => total = Some(element),
                Some(sum) if let Some(sum) = self.evaluate_binary_builtin(hook, sum, element) => total = Some(sum),
                _ => remaining.push(element),
            }
        }
        let total = total.filter(|_| remaining.len() + 1 < all.len())?;
        let rest = multisets.make_term(&remaining, 0);
        let total = self.reduce_literal(total);
        Some(if rest.is_none() { total } else { self.apply_operator(symbol, &[rest, total]) })
    }

    #[inline]
    fn apply_operation(&self, operation: Operation, arguments: &[TermRef]) -> Option<TermRef> {
        let float = match *arguments {
            [a] if operation == Operation::ToFloat => a.as_small().filter(|a| a.abs() < 1 << 53).map(|a| a as f64),
            [a] => a.as_float().and_then(|a| operation.apply_to_float(a)),
            [a, b] => a.as_float().zip(b.as_float()).and_then(|(a, b)| operation.apply_to_floats(a, b)),
            _ => None,
        };
        float.map(|float| self.make_float(float)).or_else(|| self.apply_to_non_floats(operation, arguments))
    }

    /// `b` is `NONE` if there is one argument.
    #[inline(always)]
    pub(crate) fn apply_to_words(&self, operation: Operation, a: TermRef, b: TermRef) -> Option<TermRef> {
        let a = a.as_small()?;
        match operation {
            _ if b.is_none() => TermRef::from_i64(operation.apply_to_words(&[a])?),
            Operation::Divides => {
                self.get_boolean(Operation::Remainder.apply_to_words(&[b.as_small()?, a])? == 0).to_option()
            }
            _ => TermRef::from_i64(operation.apply_to_words(&[a, b.as_small()?])?),
        }
    }

    #[inline(never)]
    fn apply_to_non_floats(&self, operation: Operation, arguments: &[TermRef]) -> Option<TermRef> {
        if let [a, b] = arguments
            && let Some(result) =
                self.apply_to_words(operation, *a, *b).or_else(|| self.apply_to_small_ratios(operation, *a, *b))
        {
            return Some(result);
        }
        let text = arguments.first().and_then(|first| first.as_string());
        let on_text = text.and_then(|text| self.apply_to_string(operation, text, &arguments[1..]));
        on_text.or_else(|| self.apply_to_literals(operation, arguments))
    }

    #[inline(never)]
    fn apply_to_literals(&self, operation: Operation, arguments: &[TermRef]) -> Option<TermRef> {
        let apply = |literals: &[Literal]| {
            if let bytes @ LARGE_ALLOCATION.. = operation.estimate_working_bytes(literals) {
                self.reserve_memory(bytes);
            }
            operation.apply_to_literals(literals)
        };
        let computed = match *arguments {
            [a] => apply(&[self.as_literal(a)?]),
            [a, b] => apply(&[self.as_literal(a)?, self.as_literal(b)?]),
            _ => apply(&arguments.iter().map(|term| self.as_literal(*term)).collect::<Option<Vec<_>>>()?),
        }?;
        let admitted = |literal: Literal| {
            self.has_literal(&literal).then(|| match literal {
                Literal::Qid(_) => self.intern_transient_qid(&Head::Literal(literal.clone()), &literal),
                _ => self.make_literal(literal),
            })
        };
        match computed {
            OperationResult::Boolean(value) => self.get_boolean(value).to_option(),
            OperationResult::Literal(literal) => admitted(literal),
            OperationResult::Constructed(hook, fields) => {
                let fields: Vec<TermRef> = fields.into_iter().map(admitted).collect::<Option<_>>()?;
                Some(self.build_modulo_axioms(self.program.signature().find_builtin_symbol(hook)?, &fields))
            }
        }
    }

    #[inline]
    fn read_operand<'a>(&self, term: &'a TermRef) -> Option<StringOperand<'a>> {
        match (term.as_small(), term.as_string()) {
            (Some(index), _) => usize::try_from(index).ok().map(StringOperand::Index),
            (_, Some(text)) => Some(StringOperand::Text(text.bytes)),
            _ => self.as_integer(*term).filter(|index| *index > IBig::ZERO).map(|_| StringOperand::Index(usize::MAX)),
        }
    }

    /// The string operations that need no copy of `text`.
    fn apply_to_string(&self, operation: Operation, text: StringSlice, rest: &[TermRef]) -> Option<TermRef> {
        if operation == Operation::Add {
            let other = rest.first()?.as_string()?;
            let fits = text.bytes.len() + other.bytes.len() <= MAX_RESULT_BYTES;
            if fits && text.bytes.len().min(other.bytes.len()) >= LARGE_ALLOCATION {
                self.reserve_memory(2 * (text.bytes.len() + other.bytes.len()));
            }
            return fits.then(|| self.make_string(self.heap.concatenate_strings(text, other)));
        }
        let outcome = match rest {
            [] => operation.apply_to_string(text.bytes, &[]),
            [a] => operation.apply_to_string(text.bytes, &[self.read_operand(a)?]),
            [a, b] => operation.apply_to_string(text.bytes, &[self.read_operand(a)?, self.read_operand(b)?]),
            _ => None,
        };
        match outcome? {
            StringResult::Number(number) => Some(TermRef::from_usize(number)),
            StringResult::NotFound => {
                Some(self.get_constant(self.program.signature().find_builtin_symbol(Hook::NotFound)?))
            }
            StringResult::Boolean(value) => self.get_boolean(value).to_option(),
            StringResult::Substring(range) => Some(self.make_string(text.slice(range))),
            StringResult::Text(bytes) => Some(self.make_string(self.heap.allocate_bytes(&bytes, &[], 0))),
        }
    }

    #[inline]
    fn has_literal(&self, literal: &Literal) -> bool {
        let tag = match literal {
            Literal::Integer(value) => self.literals.integers[if *value < IBig::ZERO { 0 } else { 1 }].tag,
            Literal::Ratio(_) => self.literals.fraction,
            Literal::Float(_) => self.literals.finite_float.tag,
            Literal::String(_) | Literal::Qid(_) => {
                return self.program.get_literal_symbol(literal) != self.program.variable_symbol();
            }
        };
        tag != Tag::ABSENT
    }

    #[inline]
    fn as_small_ratio(&self, term: TermRef) -> Option<(i64, i64)> {
        let narrow = |term: TermRef| term.as_small().filter(|value| value.unsigned_abs() < 1 << 31);
        match term.has_tag(self.literals.fraction) {
            true => narrow(term.fields()[0]).zip(narrow(term.fields()[1]).filter(|denominator| *denominator > 0)),
            false => Some((narrow(term)?, 1)),
        }
    }

    /// Fast path that avoids big integers, as rational times are mostly small.
    #[inline]
    fn apply_to_small_ratios(&self, operation: Operation, left: TermRef, right: TermRef) -> Option<TermRef> {
        if self.literals.fraction == Tag::ABSENT {
            return None;
        }
        let ((a, b), (c, d)) = (self.as_small_ratio(left)?, self.as_small_ratio(right)?);
        let (x, y) = (a * d, c * b);
        let (numerator, denominator) = match operation {
            Operation::Less => return Some(self.get_boolean(x < y)),
            Operation::AtMost => return Some(self.get_boolean(x <= y)),
            Operation::Greater => return Some(self.get_boolean(x > y)),
            Operation::AtLeast => return Some(self.get_boolean(x >= y)),
            Operation::Min => return Some(if x < y { left } else { right }),
            Operation::Max => return Some(if x < y { right } else { left }),
            Operation::Add => (x + y, b * d),
            Operation::Subtract => (x - y, b * d),
            Operation::Monus if a >= 0 && c >= 0 => ((x - y).max(0), b * d),
            Operation::Multiply => (a * c, b * d),
            Operation::Divide if c != 0 => (x * c.signum(), y.abs()),
            _ => return None,
        };
        let common = numerator.unsigned_abs().gcd(denominator.unsigned_abs()) as i64;
        let (numerator, denominator) =
            (TermRef::from_i64(numerator / common)?, TermRef::from_i64(denominator / common)?);
        Some(if denominator == TermRef::ONE {
            numerator
        } else {
            self.make_node(self.literals.fraction.symbol(), &[numerator, denominator])
        })
    }

    #[cold]
    fn call_host(&self, symbol: SymbolId, arguments: &[TermRef]) -> Option<TermRef> {
        let result = self.stack.run_on_parent_stack(|| {
            let terms: Vec<Term> =
                arguments.iter().map(|term| Term::from_view(HeapTermView::new(self, *term))).collect();
            self.program.host.evaluate_hook(&self.program, symbol, &terms, &self.limits)
        });
        let term = result.unwrap_or_else(|error| self.stack.abort_job(error))?;
        if self.program.get_operator(symbol).hook != Some(Hook::ModelCheck) {
            return Some(self.instantiate_term(&term, &[], &[], BuildMode::Reduced));
        }
        // The states of a counterexample are already reduced, so little garbage accumulates. Other results may take
        // long to reduce.
        let cache = &mut Default::default();
        Some(self.with_gc_disabled(|| self.instantiate_with_cache(&term, &[], &[], BuildMode::Reduced, Some(cache))))
    }
}
