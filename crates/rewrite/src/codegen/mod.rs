//! Tiered code generation for equations and rules, one operator or rule at a time, on first use. A function is
//! interpreted first, then compiled by the baseline compiler, and by Cranelift once it is hot.
//!
//! A defined operator is a function from normal forms to a normal form, so no redex is ever built. Its last argument is
//! its symbol id, which lets one stub per arity stand in for code that is not compiled yet.
#![allow(unsafe_code, reason = "this module calls the code that it generates")]

mod ac_matching;
mod argument_sorts;
mod arithmetic;
mod associative_matching;
mod baseline;
mod calls;
mod clause;
mod element_filter;
mod emitter;
mod equations;
mod expression;
mod extension;
mod facts;
mod first_rule;
mod floats;
mod hash_join;
mod interpreter;
mod ir;
mod jit;
mod lowering;
mod match_plan;
mod parameterized;
mod partition;
mod pattern;
mod reservoir;
mod runtime_calls;
mod simulation_calls;
mod sort_checks;
mod stages;
mod store_commit;
mod store_joins;
mod store_rules;
mod subcollection;
mod tail_recursion_modulo_cons;
mod tiering;

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tickwright_term::signature::SymbolId;
use tickwright_term::syntax::Term;

use self::baseline::CodeArena;
pub(crate) use self::clause::{Clause, ClauseOutput, MatchAction, MatchConsumer};
use self::emitter::{CodeSize, Emitter};
pub(crate) use self::expression::pair_replacements;
pub(crate) use self::extension::{is_extension, is_iteration_count};
use self::hash_join::HashJoin;
use self::interpreter::{FrameStack, InterpretedFunction, call_native};
use self::ir::{Convention, Function};
use self::jit::JitCompiler;
pub(crate) use self::parameterized::ClauseTemplate;
pub(crate) use self::reservoir::Reservoir;
use self::runtime_calls::GroundTermCache;
use self::stages::StageTable;
pub(crate) use self::stages::StagedRuleId;
pub(crate) use self::store_rules::RuleMode;
use self::tiering::BaselineFunctions;
use super::heap::{Marker, Tag, TermRef};
use super::program::Program;
use super::runtime::Runtime;
use super::store::{MAX_QUERIES, Store};

/// The matching mode for which a rule is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum MatchMode {
    /// Matches come in Maude's order.
    Ordered,
    /// Matches come in whichever order is fastest.
    Unordered,
    /// As `Unordered`, for a `Reservoir` in place of a consumer.
    Sampled,
    /// Under a lazy operator, where nothing is reduced.
    Lazy,
    /// Only the first match is needed, which is the one that Maude's `rewrite` takes.
    First,
    /// As `First`, under a lazy operator.
    LazyFirst,
}

const MATCH_MODES: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CompilationUnit {
    Equations(SymbolId),
    /// The equations of a lazy operator, with `owise` only at the last 0 of its strategy. Returns `NONE` if none
    /// applies.
    Attempt(SymbolId, bool),
    Membership(usize),
    Rule(usize, MatchMode),
    /// The rules of an operator that has `has_simple_rules`, tried from a cursor until one applies.
    FirstRule(SymbolId),
    /// One of `Program::collapses`, on the proper portions of a term.
    Portions(usize, MatchMode),
    /// One stage of a rule, for a resumable iterator.
    Stage(StagedRuleId, u32),
    Query(usize),
    /// The joins from a record of this table of `CodeCache::store`.
    StoreJoins(usize),
    /// The right-hand side of this rule of `CodeCache::store`.
    StoreRule(usize),
    StoreQuery(usize),
    /// The keys of an element, for one of `CodeCache::joins`.
    Keys(usize),
    /// Polls, then calls the native or interpreted equations. One per arity.
    Stub(usize),
    /// Lets Rust call equations. By arity.
    Entry(usize),
    /// Refills an allocation cursor. It preserves every register, so allocating code saves none.
    Refill,
}

const ARITIES: usize = Tag::MAX_ARITY + 1;

pub(crate) struct CodeCache {
    /// What native code calls for each operator: its equations or a stub.
    targets: Box<[Cell<usize>]>,
    /// Addresses as indexed by `get_address_slot`, 0 until compiled.
    addresses: Box<[Cell<usize>]>,
    /// Where the attempts, the memberships, the rules, the portions and the engine's own functions start among the addresses.
    starts: [usize; 5],
    /// Where the joins, the rules and the queries of `store` start among the addresses.
    store_starts: [usize; 3],
    pub store: RefCell<Option<Rc<Store>>>,
    queries: RefCell<Vec<(Rc<Clause>, usize)>>,
    stages: StageTable,
    joins: RefCell<Vec<Rc<HashJoin>>>,
    /// The indices of the joins that hold the address of a multiset.
    open_joins: RefCell<Vec<usize>>,
    interpreted_functions: RefCell<FxHashMap<CompilationUnit, Rc<InterpretedFunction>>>,
    pub frames: FrameStack,
    baseline_functions: BaselineFunctions,
    baseline_code: RefCell<CodeArena>,
    compiler: RefCell<Option<Box<JitCompiler>>>,
    /// They outlive a function's code, so a term is not reduced again in the next tier.
    ground_terms: RefCell<FxHashMap<Term, Box<GroundTermCache>>>,
    /// Tables and terms whose addresses are in the code.
    retained: RefCell<Vec<Box<dyn Any>>>,
    /// Nested loops over one collection use different entries.
    leaf_caches: [Cell<LeafCache>; LEAF_CACHE_COUNT],
}

const LEAF_CACHE_COUNT: usize = 4;

/// The current leaf of a scan over a long collection. Generated code reads these words.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct LeafCache {
    node: TermRef,
    start: usize,
    len: usize,
    elements: *const TermRef,
}

impl LeafCache {
    const EMPTY: LeafCache = LeafCache { node: TermRef::NONE, start: 0, len: 0, elements: std::ptr::null() };

    /// Returns element `index` of `node`, if it is in the cached leaf.
    #[inline]
    fn find_element(self, node: TermRef, index: usize) -> Option<TermRef> {
        let offset = index.wrapping_sub(self.start);
        // SAFETY: `elements` has `len` elements of `node`, and each collection clears the cache.
        (self.node == node && offset < self.len).then(|| unsafe { self.elements.add(offset).read() })
    }
}

impl CodeCache {
    pub(crate) fn new(program: &Program) -> CodeCache {
        let attempts = program.operators.len();
        let rules = 4 * attempts + program.theory.memberships.len();
        let portions = rules + MATCH_MODES * program.theory.rules.len();
        let store_joins = portions + MATCH_MODES * program.collapses.len();
        let store_rules = store_joins + program.operators.len();
        let store_queries = store_rules + program.theory.rules.len();
        let internal = store_queries + MAX_QUERIES;
        CodeCache {
            targets: vec![Cell::new(0); program.operators.len()].into(),
            addresses: vec![Cell::new(0); internal + 2 * ARITIES + 1].into(),
            starts: [attempts, 4 * attempts, rules, portions, internal],
            store_starts: [store_joins, store_rules, store_queries],
            store: RefCell::default(),
            queries: RefCell::default(),
            stages: StageTable::new(program),
            joins: RefCell::default(),
            open_joins: RefCell::default(),
            interpreted_functions: RefCell::default(),
            frames: FrameStack::new(),
            baseline_functions: BaselineFunctions::default(),
            baseline_code: RefCell::default(),
            compiler: RefCell::default(),
            ground_terms: RefCell::default(),
            retained: RefCell::default(),
            leaf_caches: [const { Cell::new(LeafCache::EMPTY) }; _],
        }
    }

    /// Queries and joins are added at run time, so they have no slot.
    #[inline(always)]
    fn get_address_slot(&self, unit: CompilationUnit) -> &Cell<usize> {
        let [attempts, memberships, rules, portions, internal] = self.starts;
        &self.addresses[match unit {
            CompilationUnit::Equations(symbol) => symbol.0 as usize,
            CompilationUnit::Attempt(symbol, last) => attempts + 2 * symbol.0 as usize + usize::from(last),
            CompilationUnit::FirstRule(symbol) => 3 * attempts + symbol.0 as usize,
            CompilationUnit::Membership(index) => memberships + index,
            CompilationUnit::Rule(index, match_mode) => rules + MATCH_MODES * index + match_mode as usize,
            CompilationUnit::Portions(index, match_mode) => portions + MATCH_MODES * index + match_mode as usize,
            CompilationUnit::StoreJoins(table) => self.store_starts[0] + table,
            CompilationUnit::StoreRule(rule) => self.store_starts[1] + rule,
            CompilationUnit::StoreQuery(query) => self.store_starts[2] + query,
            CompilationUnit::Stub(arity) => internal + arity,
            CompilationUnit::Entry(arity) => internal + ARITIES + arity,
            CompilationUnit::Refill => internal + 2 * ARITIES,
            CompilationUnit::Stage(rule, index) => return &self.stages.get_stage(rule, index).address,
            CompilationUnit::Query(_) | CompilationUnit::Keys(_) => unreachable!("it keeps its own address"),
        }]
    }

    /// 0 until the unit is compiled.
    #[inline(always)]
    fn get_address(&self, unit: CompilationUnit) -> usize {
        match unit {
            CompilationUnit::Query(index) => self.queries.borrow()[index].1,
            CompilationUnit::Keys(index) => self.joins.borrow()[index].address.get(),
            _ => self.get_address_slot(unit).get(),
        }
    }

    pub(crate) fn add_query(&self, clause: Clause) -> CompilationUnit {
        let mut queries = self.queries.borrow_mut();
        queries.push((Rc::new(clause), 0));
        CompilationUnit::Query(queries.len() - 1)
    }

    pub(crate) fn remove_queries(&self) {
        let mut interpreted_functions = self.interpreted_functions.borrow_mut();
        (0..self.queries.take().len())
            .for_each(|index| _ = interpreted_functions.remove(&CompilationUnit::Query(index)));
    }

    /// Discards the model's code, because an assumption of the code generator no longer holds.
    pub(crate) fn invalidate(&self) {
        self.addresses[..self.starts[4]].iter().for_each(|address| address.set(0));
        self.queries.borrow_mut().iter_mut().for_each(|(_, address)| *address = 0);
        self.stages.clear_addresses();
        self.joins.borrow().iter().for_each(|join| join.address.set(0));
        self.interpreted_functions.take();
    }

    pub(crate) fn clear_leaf_caches(&self) {
        self.leaf_caches.iter().for_each(|cache| cache.set(LeafCache::EMPTY));
    }

    pub(crate) fn prune_joins(&self, marker: &Marker) {
        self.open_joins.borrow_mut().retain(|index| self.joins.borrow()[*index].prune_subject(marker));
    }

    fn get_ground_term_cache(&self, term: &Term) -> *const GroundTermCache {
        let make_cache = || Box::new(GroundTermCache { value: Cell::new(TermRef::NONE), term: term.clone() });
        &raw const **self.ground_terms.borrow_mut().entry(term.clone()).or_insert_with(make_cache)
    }

    fn retain_value<T: 'static>(&self, value: T) -> *const T {
        let value = Box::new(value);
        let mut retained = self.retained.borrow_mut();
        retained.push(value);
        retained.last().and_then(|value| value.downcast_ref::<T>()).expect("it was just pushed")
    }
}

impl Drop for CodeCache {
    fn drop(&mut self) {
        if let Some(compiler) = self.compiler.take() {
            // SAFETY: the runtime that could call this code is being dropped.
            unsafe { compiler.free_code() }
        }
    }
}

impl Runtime {
    fn get_code_arity(&self, symbol: SymbolId) -> usize {
        let operator = self.program.get_operator(symbol);
        if operator.takes_subject { 1 } else { operator.tag.arity() }
    }

    fn emit_unit(&self, unit: CompilationUnit, code_size: CodeSize) -> Function {
        let function = match unit {
            CompilationUnit::Equations(symbol) => Function::new(Convention::Tail, self.get_code_arity(symbol) + 1),
            CompilationUnit::Stub(arity) => Function::new(Convention::Tail, arity + 1),
            CompilationUnit::Attempt(..) => Function::new(Convention::Platform, 1),
            CompilationUnit::Membership(_)
            | CompilationUnit::FirstRule(_)
            | CompilationUnit::Rule(..)
            | CompilationUnit::Portions(..)
            | CompilationUnit::Stage(..)
            | CompilationUnit::Query(_)
            | CompilationUnit::Keys(_) => Function::new(Convention::Platform, 2),
            CompilationUnit::StoreJoins(_) | CompilationUnit::StoreQuery(_) => Function::new(Convention::Platform, 1),
            CompilationUnit::StoreRule(_) | CompilationUnit::Entry(_) => Function::new(Convention::Platform, 3),
            CompilationUnit::Refill => Function::new(Convention::PreserveAll, 1),
        };
        let mut code = Emitter::new(self, function, code_size);
        let get_store = || self.code.store.borrow().clone().expect("only a store runs such a unit");
        match unit {
            CompilationUnit::Equations(symbol) => code.emit_equations(symbol),
            CompilationUnit::Attempt(symbol, last) => code.emit_attempt(symbol, last),
            CompilationUnit::FirstRule(symbol) => code.emit_first_rule(symbol),
            CompilationUnit::Membership(index) => code.emit_clause(&Clause::from_membership(self, index)),
            CompilationUnit::Rule(index, match_mode) => {
                code.emit_clause(&Clause::from_rule(self, (index, self.program.rules[index].top), match_mode))
            }
            CompilationUnit::Portions(index, match_mode) => {
                code.emit_clause(&Clause::from_rule(self, self.program.collapses[index], match_mode))
            }
            CompilationUnit::Stage(rule, index) => code.emit_clause(&self.code.stages.get_stage(rule, index).clause),
            CompilationUnit::Query(index) => code.emit_clause(&Rc::clone(&self.code.queries.borrow()[index].0)),
            CompilationUnit::Keys(index) => {
                let join = self.code.joins.borrow()[index].clone();
                code.emit_clause(&join.keys)
            }
            CompilationUnit::StoreJoins(table) => code.emit_store_joins(&get_store(), table),
            CompilationUnit::StoreRule(rule) => code.emit_store_rule(&get_store(), rule),
            CompilationUnit::StoreQuery(query) => code.emit_store_query(&get_store(), query),
            CompilationUnit::Stub(_) => code.emit_stub(),
            CompilationUnit::Entry(arity) => code.emit_entry(arity),
            CompilationUnit::Refill => code.emit_refill(),
        }
        code.function.shrink_to_fit();
        code.function
    }

    fn get_interpreted_function(&self, unit: CompilationUnit) -> Rc<InterpretedFunction> {
        let cached = self.code.interpreted_functions.borrow().get(&unit).cloned();
        cached.unwrap_or_else(|| {
            let function = self.stack.run_on_parent_stack(|| self.emit_unit(unit, CodeSize::Compact));
            let interpreted = InterpretedFunction::new(function);
            self.code.interpreted_functions.borrow_mut().entry(unit).or_insert(Rc::new(interpreted)).clone()
        })
    }

    #[inline(never)]
    fn interpret_or_compile_equations(&self, symbol: SymbolId, arguments: &[TermRef]) -> Option<TermRef> {
        let words: SmallVec<u64, 8> = arguments.iter().map(|term| term.bits()).chain([symbol.0.into()]).collect();
        // SAFETY: equations return a term.
        self.interpret_or_compile(CompilationUnit::Equations(symbol), &words)
            .map(|word| unsafe { std::mem::transmute(word) })
    }

    /// Runs the equations of `symbol` on its arguments, or on the redex if `takes_subject` is set.
    #[inline]
    pub(crate) fn call_equations(&self, symbol: SymbolId, arguments: &[TermRef]) -> TermRef {
        debug_assert_eq!(arguments.len(), self.get_code_arity(symbol));
        if self.code.get_address(CompilationUnit::Equations(symbol)) == 0
            && let Some(result) = self.interpret_or_compile_equations(symbol, arguments)
        {
            return result;
        }
        let (entry, target) = (
            self.get_internal_function(CompilationUnit::Entry(arguments.len())),
            self.code.get_address(CompilationUnit::Equations(symbol)),
        );
        // SAFETY: an entry has this signature, and reads as many arguments as its arity.
        let entry: extern "C" fn(usize, *const TermRef, usize) -> TermRef = unsafe { std::mem::transmute(entry) };
        entry(target, arguments.as_ptr(), symbol.0 as usize)
    }

    /// # Safety
    /// The unit is an attempt, a clause or a first rule, and these are its arguments.
    #[inline(always)]
    unsafe fn run_unit<const N: usize>(&self, unit: CompilationUnit, arguments: [u64; N]) -> u64 {
        let mut address = self.code.get_address(unit);
        if address == 0 {
            std::hint::cold_path();
            if let Some(result) = self.interpret_or_compile(unit, &{ arguments }) {
                return result;
            }
            address = self.code.get_address(unit);
        }
        // SAFETY: guaranteed by the caller.
        unsafe { call_native(address, &arguments) }
    }

    pub(crate) fn try_lazy_equations(&self, symbol: SymbolId, last: bool, subject: TermRef) -> TermRef {
        self.evaluation.busy_with.set(Some(symbol));
        // SAFETY: an attempt takes a term, and returns a term or `NONE`.
        unsafe { std::mem::transmute(self.run_unit(CompilationUnit::Attempt(symbol, last), [subject.bits()])) }
    }

    /// Returns the result of the first rule of `symbol` from `cursor` on that applies to `subject`, and advances `cursor`.
    #[inline(always)]
    pub(crate) fn run_first_rule(&self, symbol: SymbolId, subject: TermRef, cursor: &mut usize) -> Option<TermRef> {
        let arguments = [subject.bits(), std::ptr::from_mut(cursor) as u64];
        // SAFETY: the unit takes a term and the address of a word, and returns a term or `NONE`.
        unsafe { std::mem::transmute::<u64, TermRef>(self.run_unit(CompilationUnit::FirstRule(symbol), arguments)) }
            .to_option()
    }

    /// Passes each match of the clause `unit` on `subject` to `consumer`. Returns true if `consumer` returned `Stop`.
    #[inline(always)]
    pub(crate) fn try_clause(
        &self,
        unit: CompilationUnit,
        subject: TermRef,
        mut consumer: &mut dyn MatchConsumer,
    ) -> bool {
        assert!(matches!(
            unit,
            CompilationUnit::Rule(..)
                | CompilationUnit::Portions(..)
                | CompilationUnit::Stage(..)
                | CompilationUnit::Membership(_)
                | CompilationUnit::Query(_)
                | CompilationUnit::Keys(_)
        ));
        // SAFETY: a clause takes a term and the address of a consumer.
        unsafe { self.run_unit(unit, [subject.bits(), &raw mut consumer as u64]) != 0 }
    }
}
