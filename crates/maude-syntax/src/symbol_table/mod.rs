//! The flattened signature of a module, with what parsing and printing need to know about it.

mod kinds;
mod selection;
mod sorts;
mod symbols;

use std::sync::{Arc, OnceLock};

use dashu_base::{Gcd, UnsignedAbs};
use dashu_int::{IBig, UBig};
use dashu_ratio::RBig;
use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use tickwright_core::diagnostic::{Error, Result, Span};
use tickwright_term::hook::Hook;
use tickwright_term::literal::Literal;
use tickwright_term::signature::{KindId, Role, Signature, SortId, Symbol, SymbolId};
use tickwright_term::syntax::{Head, Term};

pub(crate) use self::kinds::KindPartition;
use self::selection::Selection;
pub(crate) use self::selection::hash_token;
pub(crate) use self::symbols::MAX_PRECEDENCE;
use super::declaration::{MixfixSyntax, Operator, Type};
use super::import_graph::ModuleNode;
use super::mapping::OperatorKey;
use super::name::{self, Name};
use super::parser::Grammar;
use super::printer::Overloading;
use super::token::Tokens;
use super::token_stream::{Diagnostics, SpannedName};

/// How a symbol is written.
pub(crate) struct Notation {
    pub syntax: Arc<MixfixSyntax>,
    pub precedence: u8,
    /// The maximum precedence of each argument in the mixfix form.
    pub gather: SmallVec<u8, 8>,
    /// For an instance of a polymorphic operator: which of the arguments and the result are polymorphic. The
    /// instances are consecutive symbols, one for each kind.
    pub polymorphic: Option<SmallVec<bool, 8>>,
    pub overloading: OnceLock<Overloading>,
    /// The term of a constant, which all its occurrences share.
    constant: OnceLock<Term>,
}

/// Declared variables. Only Full Maude lets one name have several sorts.
#[derive(Default)]
pub(crate) struct Variables(FxHashMap<Name, SmallVec<Term, 1>>);

impl Variables {
    pub(crate) fn declare_variable(&mut self, name: &Name, sort: SortId) {
        self.0.entry(name.clone()).or_default().push(Term::new_variable(name.clone(), sort));
    }

    pub(crate) fn get_by_name(&self, name: &str) -> &[Term] {
        self.0.get(name).map_or(&[], |terms| terms)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }
}

#[derive(Default)]
pub(crate) struct SymbolTable {
    pub signature: Arc<Signature>,
    /// By `SortId`, without the error sorts.
    sorts: IndexSet<Name, FxBuildHasher>,
    symbols: FxHashMap<Name, SmallVec<SymbolId, 2>>,
    notations: Vec<Notation>,
    first_sort_test: Option<u32>,
    /// It has only what the module's own text can refer to. See `selection`.
    pub is_partial: bool,
    pub variables: Variables,
    /// Warnings about the module's own declarations.
    pub warnings: Vec<Error>,
    grammar: OnceLock<Grammar>,
}

impl SymbolTable {
    /// With fewer operators, the full table is as cheap as a partial one.
    const MIN_OPERATORS_FOR_PARTIAL_TABLE: usize = 100;
    /// With more tokens, translating the statements out of a partial table costs more than that table saves.
    const MAX_TOKENS_PER_OPERATOR: usize = 8;

    pub(crate) fn from_node(node: &ModuleNode) -> Result<SymbolTable> {
        let modules = node.collect_transitive_imports();
        SymbolTable::from_selection(node, &modules, Selection::select_all(&modules))
    }

    /// Returns a partial table for the `text` of `node`, or `None` if the full table must serve. Only the full table
    /// reports errors.
    pub(crate) fn from_text(node: &ModuleNode, text: &Tokens) -> Option<SymbolTable> {
        let modules = node.collect_transitive_imports();
        let operator_count: usize = modules.iter().map(|module| module.declarations.operators.len()).sum();
        if operator_count < SymbolTable::MIN_OPERATORS_FOR_PARTIAL_TABLE
            || text.len() > SymbolTable::MAX_TOKENS_PER_OPERATOR * operator_count
        {
            return None;
        }
        let table =
            SymbolTable::from_selection(node, &modules, Selection::select_for_text(node, &modules, text)).ok()?;
        // Object completion uses the union of attributes and its identity, and only their standard names are selected.
        let has_standard_union = |object: SymbolId| {
            let union = table.find_attribute_union(object).map(|union| table.signature.symbol(union));
            union.is_some_and(|union| &*union.name == "_`,_" && union.axioms.identity.is_some())
        };
        let mut objects = table.declared_symbols().filter(|&id| table.signature.symbol(id).role == Role::Object);
        objects.all(has_standard_union).then_some(table)
    }

    fn from_selection(node: &ModuleNode, modules: &[&ModuleNode], selection: Selection) -> Result<SymbolTable> {
        let Selection { sorts, operators, has_sort_tests, is_partial } = selection;
        let mut symbol_table = SymbolTable { sorts, is_partial, ..SymbolTable::default() };
        let mut signature = Signature::default();
        symbol_table.add_sorts(node, modules, &mut signature)?;
        let first_declarations = symbol_table.add_symbols(node, &operators, has_sort_tests, &mut signature)?;
        if !is_partial {
            let originals = modules.iter().map(|module| module.find_original().0);
            let bodies = originals.filter(|module| !module.is_in_prelude()).filter_map(ModuleNode::body);
            let variables = bodies.flat_map(|body| &body.variables);
            signature.variable_names = variables.map(|(variable, _)| variable.name.clone()).collect();
        }
        symbol_table.signature = Arc::new(signature);
        symbol_table.add_variables(node)?;
        for (symbol, identity) in symbol_table.parse_identities(node, &first_declarations)? {
            Arc::make_mut(&mut symbol_table.signature).symbols[symbol].axioms.identity = Some(identity);
        }
        Ok(symbol_table)
    }

    fn add_variables(&mut self, node: &ModuleNode) -> Result<()> {
        let Some(text) = node.body() else { return Ok(()) };
        let mut diagnostics = Diagnostics::default();
        for (SpannedName { name, span }, declared_type) in &text.variables {
            let Some(sort) = diagnostics.record_result(self.resolve_type(declared_type, span)) else { continue };
            let clashes = |it: &&Term| !text.is_full_maude || self.get_kind(it.sort()) == self.get_kind(sort);
            match self.variables.get_by_name(name).iter().find(clashes).map(Term::sort) {
                None => self.variables.declare_variable(name, sort),
                Some(earlier) if earlier == sort => {}
                Some(earlier) => {
                    let message =
                        format!("`{name}` is declared already, and keeps the sort `{}`", self.sort_name(earlier));
                    self.warnings.push(span.error(message));
                }
            }
        }
        diagnostics.take_result()
    }

    pub(crate) fn grammar(&self) -> &Grammar {
        self.grammar.get_or_init(|| Grammar::from_symbol_table(self))
    }

    pub(crate) fn has_grammar(&self) -> bool {
        self.grammar.get().is_some()
    }

    pub(crate) fn get_notation(&self, symbol: SymbolId) -> &Notation {
        &self.notations[symbol.0 as usize]
    }

    pub(crate) fn find_sort(&self, name: &str) -> Option<SortId> {
        self.sorts.get_index_of(name).map(|index| SortId(index as u32))
    }

    pub(crate) fn sort_names(&self) -> impl Iterator<Item = &Name> {
        self.sorts.iter()
    }

    pub(crate) fn sort_name(&self, sort: SortId) -> &str {
        &self.signature.sort(sort).name
    }

    pub(crate) fn get_kind(&self, sort: SortId) -> KindId {
        self.signature.sort(sort).kind
    }

    pub(crate) fn get_error_sort(&self, sort: SortId) -> SortId {
        self.signature.error_sort(self.get_kind(sort))
    }

    /// The name of a sort, or for an error sort, of one in its kind.
    pub(crate) fn get_representative_name(&self, sort: SortId) -> Name {
        let proper = || &self.sorts[self.signature.kind(self.get_kind(sort)).sorts[1].0 as usize];
        self.sorts.get_index(sort.0 as usize).unwrap_or_else(proper).clone()
    }

    #[inline]
    fn resolve_sort(&self, name: &Name, span: &Span) -> Result<SortId> {
        self.find_sort(name).ok_or_else(|| self.make_sort_error(name, span))
    }

    #[cold]
    fn make_sort_error(&self, name: &Name, span: &Span) -> Error {
        make_unknown_sort_error(&SpannedName { name: name.clone(), span: span.clone() }, self.sorts.iter())
    }

    pub(crate) fn resolve_type(&self, declared_type: &Type, span: &Span) -> Result<SortId> {
        self.resolve_type_in(&self.signature, declared_type, span)
    }

    #[inline(always)]
    fn resolve_type_in(&self, signature: &Signature, declared_type: &Type, span: &Span) -> Result<SortId> {
        match declared_type {
            Type::Sort(name) => self.resolve_sort(name, span),
            _ => self.resolve_kind(signature, declared_type, span),
        }
    }

    fn resolve_kind(&self, signature: &Signature, declared_type: &Type, span: &Span) -> Result<SortId> {
        let find_kind = |name| self.resolve_sort(name, span).map(|sort| signature.sort(sort).kind);
        let kinds: SmallVec<_, 4> = declared_type.sorts().iter().map(find_kind).try_collect()?;
        let mixed =
            |_| span.error(format!("the sorts in `[{}]` are not of one kind", declared_type.sorts().iter().join(",")));
        kinds.into_iter().all_equal_value().map(|kind| signature.error_sort(kind)).map_err(mixed)
    }

    /// A polymorphic operator is identified by its instance for the first kind.
    fn find_kind(&self, sort: &str) -> Option<KindId> {
        self.find_sort(sort).map(|sort| self.get_kind(sort)).or((sort == OperatorKey::ANY).then_some(KindId(0)))
    }

    pub(crate) fn find_symbols(&self, name: &str) -> &[SymbolId] {
        self.symbols.get(name).map_or(&[], |symbols| symbols)
    }

    pub(crate) fn find_symbol(&self, operator_key: &OperatorKey) -> Option<SymbolId> {
        self.find_symbol_on_sorts(&operator_key.name, operator_key.sorts.iter().map(|sort| &**sort))
    }

    /// The symbol of a declaration. For a polymorphic one, it is the instance for the first kind.
    pub(crate) fn find_declared_symbol(&self, operator: &Operator) -> Option<SymbolId> {
        let sorts = operator.types.iter().map(|it| it.sorts().first().map_or(OperatorKey::ANY, |sort| &**sort));
        self.find_symbol_on_sorts(operator.name(), sorts)
    }

    fn find_symbol_on_sorts<'a>(&self, name: &str, sorts: impl Iterator<Item = &'a str>) -> Option<SymbolId> {
        let mut kinds = SmallVec::<KindId, 8>::new();
        for sort in sorts {
            kinds.push(self.find_kind(sort)?);
        }
        let (result, arguments) = kinds.split_last()?;
        self.select_overloading(self.find_symbols(name), arguments, *result)
    }

    pub(crate) fn select_overloading(
        &self,
        candidates: &[SymbolId],
        arguments: &[KindId],
        result: KindId,
    ) -> Option<SymbolId> {
        let fits = |symbol: &Symbol| symbol.result == result && symbol.arguments.iter().eq(arguments);
        candidates.iter().copied().find(|id| fits(self.signature.symbol(*id)))
    }

    pub(crate) fn get_operator_key(&self, symbol: SymbolId) -> OperatorKey {
        let declaration = &self.signature.symbol(symbol).declarations[0];
        let sorts =
            declaration.arguments.iter().chain([&declaration.result]).map(|&it| self.get_representative_name(it));
        OperatorKey { name: self.get_notation(symbol).syntax.name.clone(), sorts: sorts.collect() }
    }

    pub(crate) fn get_sort_test(&self, sort: SortId) -> Option<SymbolId> {
        self.first_sort_test.map(|first| SymbolId(first + sort.0))
    }

    /// Every symbol but the sort tests.
    pub(crate) fn declared_symbols(&self) -> impl Iterator<Item = SymbolId> + use<> {
        (0..self.first_sort_test.unwrap_or(self.notations.len() as u32)).map(SymbolId)
    }

    /// The operator that joins the attributes of an object, if `object` makes objects.
    pub(crate) fn find_attribute_union(&self, object: SymbolId) -> Option<SymbolId> {
        let symbol = self.signature.symbol(object);
        let (Role::Object, &[_, _, attributes]) = (symbol.role, symbol.arguments.as_slice()) else { return None };
        let joins = |id: &SymbolId| {
            let union = self.signature.symbol(*id);
            union.result == attributes && union.axioms.associative && union.axioms.commutative
        };
        self.find_symbols("_`,_").iter().copied().chain(self.declared_symbols()).find(joins)
    }

    /// `name : A B -> C`, for messages.
    pub(crate) fn format_declaration(&self, symbol: SymbolId) -> String {
        let declaration = &self.signature.symbol(symbol).declarations[0];
        let is_any = |position: usize| self.get_notation(symbol).polymorphic.as_ref().is_some_and(|any| any[position]);
        let sorts = declaration.arguments.iter().chain([&declaration.result]).enumerate();
        let mut words: Vec<_> =
            sorts.map(|(at, &it)| if is_any(at) { "Universal" } else { self.sort_name(it) }).collect();
        words.insert(words.len() - 1, "->");
        format!("{} : {}", name::unescape_name(&self.signature.symbol(symbol).name), words.join(" "))
    }

    /// Applies a symbol, keeping associative operators flat, iterated ones counted, and numbers as literals.
    pub(crate) fn apply_symbol(&self, id: SymbolId, arguments: Vec<Term>) -> Term {
        if arguments.is_empty() {
            return self.get_notation(id).constant.get_or_init(|| self.build_application(id, arguments)).clone();
        }
        self.build_application(id, arguments)
    }

    fn build_application(&self, id: SymbolId, mut arguments: Vec<Term>) -> Term {
        let symbol = self.signature.symbol(id);
        if symbol.axioms.iterated {
            return self.apply_iterated(id, UBig::ONE, arguments.remove(0));
        }
        if symbol.axioms.associative && arguments.iter().any(|argument| argument.symbol() == Some(id)) {
            let spliced = |it: &Term| if it.symbol() == Some(id) { it.arguments().to_vec() } else { vec![it.clone()] };
            arguments = arguments.iter().flat_map(spliced).collect();
        }
        let number = symbol.hook.and_then(|hook| Term::new_literal(&self.signature, fold_numeral(hook, &arguments)?));
        let number = number.filter(|number| self.get_kind(number.sort()) == symbol.result);
        number.unwrap_or_else(|| Term::new_application(&self.signature, id, arguments))
    }

    /// A number as its constructor on smaller numbers. `None` for any other literal.
    pub(crate) fn expand_numeral(&self, literal: &Literal, sort: SortId) -> Option<Term> {
        let signature = &self.signature;
        let integer = |value: IBig| Term::new_literal(signature, Literal::Integer(value));
        let (head, arguments) = match literal {
            Literal::Integer(value) if value.is_zero() => {
                (Head::Symbol(signature.find_builtin_symbol(Hook::Zero)?), Vec::new())
            }
            Literal::Integer(value) if *value < IBig::ZERO => {
                (Head::Symbol(signature.find_builtin_symbol(Hook::Negate)?), vec![integer(-value)?])
            }
            Literal::Integer(value) => (
                Head::Iterate(signature.find_builtin_symbol(Hook::Successor)?, value.unsigned_abs()),
                vec![integer(IBig::ZERO)?],
            ),
            Literal::Ratio(value) => {
                let parts = vec![integer(value.numerator().clone())?, integer(value.denominator().clone().into())?];
                (Head::Symbol(signature.find_builtin_symbol(Hook::Fraction)?), parts)
            }
            _ => return None,
        };
        Some(Term::new(head, arguments, sort))
    }

    pub(crate) fn apply_iterated(&self, id: SymbolId, mut count: UBig, mut argument: Term) -> Term {
        if self.signature.symbol(id).hook == Some(Hook::Successor)
            && let Some(value) = as_integer(&argument).filter(|value| **value >= IBig::ZERO)
            && let Some(sum) = Term::new_literal(&self.signature, Literal::Integer(value + IBig::from(count.clone())))
        {
            return sum;
        }
        if argument.symbol() == Some(id) {
            count += if let Head::Iterate(_, inner) = argument.head() { inner.clone() } else { UBig::ONE };
            argument = argument.arguments()[0].clone();
        }
        // The sorts of f(t), f(f(t)), ... are eventually periodic.
        let mut sorts = vec![argument.sort()];
        let start = loop {
            let next = self.signature.compute_least_sort(id, &sorts[sorts.len() - 1..]);
            match sorts.iter().position(|sort| *sort == next) {
                Some(start) => break start,
                None => sorts.push(next),
            }
        };
        let early = usize::try_from(&count).ok().filter(|&count| count < sorts.len());
        let sort = sorts[early.unwrap_or_else(|| start + (&count - start) % (sorts.len() - start))];
        Term::new(if count.is_one() { Head::Symbol(id) } else { Head::Iterate(id, count) }, vec![argument], sort)
    }
}

pub(crate) fn make_unknown_sort_error<'a>(sort: &SpannedName, declared: impl Iterator<Item = &'a Name>) -> Error {
    let error = sort.span.error(format!("the sort `{}` is not declared", sort.name));
    match &*sort.name {
        "Nat" | "Int" | "Rat" | "Float" | "String" | "Qid" | "Bool" => {
            error.help(format!("add `protecting {} .`", sort.name.to_uppercase()))
        }
        _ => error.suggest(&sort.name, declared),
    }
}

fn as_integer(term: &Term) -> Option<&IBig> {
    if let Head::Literal(Literal::Integer(value)) = term.head() { Some(value) } else { None }
}

/// The literal that a constructor of numbers makes of its arguments.
fn fold_numeral(hook: Hook, arguments: &[Term]) -> Option<Literal> {
    match (hook, arguments) {
        (Hook::Zero, []) => Some(Literal::Integer(IBig::ZERO)),
        (Hook::Negate, [value]) => {
            as_integer(value).filter(|value| **value > IBig::ZERO).map(|it| Literal::Integer(-it))
        }
        (Hook::Fraction, [numerator, denominator]) => {
            let (numerator, denominator) =
                (as_integer(numerator)?, UBig::try_from(as_integer(denominator)?.clone()).ok()?);
            let is_lowest = denominator > UBig::ONE && numerator.unsigned_abs().gcd(&denominator).is_one();
            is_lowest.then(|| Literal::from(RBig::from_parts(numerator.clone(), denominator)))
        }
        _ => None,
    }
}
