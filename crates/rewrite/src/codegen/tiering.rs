//! Moves a function from the interpreter to baseline code, and from there to Cranelift's code. Each move is made when
//! the time that it would have saved so far equals its cost.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::CompilationUnit;
use super::baseline::{self, TierUp};
use super::emitter::CodeSize;
use super::interpreter::InterpretedFunction;
use super::ir::Function;
use super::jit::{JitCompiler, make_jit_error};
use crate::runtime::Runtime;
use crate::stress::{FORCED_TIER, Tier};

/// Cranelift needs seconds and gigabytes for a function with more compact instructions, so it never compiles one.
pub(super) const MAX_OPTIMIZED_INSTRUCTIONS: usize = 150_000;

/// The cost of a compilation, in the units of a tier-up budget.
struct CompilationCost {
    per_function: usize,
    per_instruction: usize,
}

/// In interpreted instructions.
const INTERPRETER_TO_BASELINE: CompilationCost = CompilationCost { per_function: 2000, per_instruction: 4 };
const INTERPRETER_TO_OPTIMIZED: CompilationCost = CompilationCost { per_function: 10_000, per_instruction: 400 };
/// In calls and loop iterations of baseline code.
const BASELINE_TO_OPTIMIZED: CompilationCost = CompilationCost { per_function: 20_000, per_instruction: 1400 };
/// The same for a simulation. Its functions are mostly straight-line code on floats, so a call saves more.
const SIMULATION_TO_OPTIMIZED: CompilationCost = CompilationCost { per_function: 20_000, per_instruction: 280 };

/// Baseline frames are larger than Cranelift's. Beyond this stack depth in bytes, they would limit a recursion.
const DEEP_STACK_BYTES: usize = 4 << 20;
/// The calls and loop iterations that remain for each baseline function from then on.
const DEEP_STACK_BUDGET: isize = 1000;

impl CompilationCost {
    fn compute_budget(&self, function: &Function) -> isize {
        (self.per_function + self.per_instruction * function.instructions.len()) as isize
    }
}

fn is_optimizable(function: &Function) -> bool {
    function.instructions.len() <= MAX_OPTIMIZED_INSTRUCTIONS
}

/// Whether an interpreted function goes to the baseline compiler next.
pub(super) fn is_baseline_enabled() -> bool {
    baseline::IS_SUPPORTED && matches!(*FORCED_TIER, None | Some(Tier::Baseline))
}

/// Returns how many instructions of `function` are interpreted before the baseline compiler, or else Cranelift, runs.
pub(super) fn compute_interpreter_budget(function: &Function, is_baseline_next: bool) -> isize {
    match (*FORCED_TIER, is_baseline_next) {
        (None, true) => INTERPRETER_TO_BASELINE.compute_budget(function),
        (_, true) => 0,
        (Some(Tier::Jit), false) if is_optimizable(function) => 0,
        (None, false) if is_optimizable(function) => INTERPRETER_TO_OPTIMIZED.compute_budget(function),
        _ => isize::MAX,
    }
}

/// Baseline code that Cranelift's code may replace.
pub(super) struct BaselineFunction {
    unit: CompilationUnit,
    budget: Cell<isize>,
    /// The address of the baseline code, and later that of its replacement.
    address: Cell<usize>,
    is_replaced: Cell<bool>,
}

/// The baseline functions whose budgets a deep stack has not yet reduced.
#[derive(Default)]
pub(super) struct BaselineFunctions(RefCell<Vec<Rc<BaselineFunction>>>);

/// The callback of `TierUp`. Active frames of the baseline code run on, and their recursive calls come here too.
extern "C" fn replace_baseline_function(runtime: &Runtime, function: &BaselineFunction) -> usize {
    if !function.is_replaced.replace(true) {
        let address = runtime.compile_optimized(function.unit);
        // After `CodeCache::invalidate`, the unit has other code.
        if runtime.code.get_address(function.unit) == function.address.replace(address) {
            runtime.install_code(function.unit, address);
        }
    }
    function.address.get()
}

impl Runtime {
    #[inline(always)]
    pub(super) fn get_internal_function(&self, unit: CompilationUnit) -> usize {
        match self.code.get_address(unit) {
            0 => self.compile_internal_function(unit),
            address => address,
        }
    }

    #[cold]
    fn compile_internal_function(&self, unit: CompilationUnit) -> usize {
        let use_baseline = baseline::IS_SUPPORTED && unit != CompilationUnit::Refill;
        let emit_function = || self.stack.run_on_parent_stack(|| self.emit_unit(unit, CodeSize::Compact));
        let address = use_baseline.then(|| self.compile_baseline(&emit_function(), None)).flatten();
        let address = address.unwrap_or_else(|| self.compile_optimized(unit));
        self.install_code(unit, address);
        address
    }

    /// Interprets `unit` on `arguments`. If its tier-up budget is spent, compiles it and returns `None`.
    #[inline(never)]
    pub(super) fn interpret_or_compile(&self, unit: CompilationUnit, arguments: &[u64]) -> Option<u64> {
        let interpreted = self.get_interpreted_function(unit);
        loop {
            if let Some(result) = interpreted.interpret_call(self, arguments) {
                return Some(result);
            }
            if self.compile_interpreted(unit, &interpreted) {
                return None;
            }
        }
    }

    /// Returns false if the baseline compiler rejects the function, which then has a new budget.
    #[cold]
    fn compile_interpreted(&self, unit: CompilationUnit, interpreted: &InterpretedFunction) -> bool {
        let address = if interpreted.is_baseline_next.replace(false) {
            let Some(address) = self.compile_replaceable(unit, &interpreted.function) else {
                interpreted.tier_up_budget.set(compute_interpreter_budget(&interpreted.function, false));
                return false;
            };
            address
        } else {
            self.compile_optimized(unit)
        };
        self.code.interpreted_functions.borrow_mut().remove(&unit);
        self.install_code(unit, address);
        true
    }

    /// Points the target of each callee that has no native code at a stub.
    fn link_callees(&self, function: &Function) {
        for &callee in &function.callees {
            if self.code.get_address(CompilationUnit::Equations(callee)) == 0 {
                let stub = self.get_internal_function(CompilationUnit::Stub(self.get_code_arity(callee)));
                self.code.targets[callee.0 as usize].set(stub);
            }
        }
    }

    fn compile_replaceable(&self, unit: CompilationUnit, source: &Function) -> Option<usize> {
        if FORCED_TIER.is_some() || !is_optimizable(source) {
            return self.compile_baseline(source, None);
        }
        let cost = if self.code.store.borrow().is_some() { SIMULATION_TO_OPTIMIZED } else { BASELINE_TO_OPTIMIZED };
        let function = Rc::new(BaselineFunction {
            unit,
            budget: Cell::new(cost.compute_budget(source)),
            address: Cell::new(0),
            is_replaced: Cell::new(false),
        });
        let tier_up = TierUp {
            counter: &function.budget,
            callback: replace_baseline_function as *const () as usize,
            argument: Rc::as_ptr(&function) as usize,
        };
        let address = self.compile_baseline(source, Some(tier_up))?;
        function.address.set(address);
        self.code.retain_value(function.clone());
        self.code.baseline_functions.0.borrow_mut().push(function);
        Some(address)
    }

    fn compile_baseline(&self, function: &Function, tier_up: Option<TierUp>) -> Option<usize> {
        let machine_code = baseline::compile_function(function, self, tier_up)?;
        self.link_callees(function);
        let address = self.code.baseline_code.borrow_mut().load_function(&machine_code);
        Some(address.unwrap_or_else(|cause| self.stack.abort_job(make_jit_error(cause))))
    }

    /// Emits `unit` again, with its fast paths, and compiles that with Cranelift.
    fn compile_optimized(&self, unit: CompilationUnit) -> usize {
        let refill_address =
            if unit == CompilationUnit::Refill { 0 } else { self.get_internal_function(CompilationUnit::Refill) };
        let function = self.stack.run_on_parent_stack(|| self.emit_unit(unit, CodeSize::Inlined));
        self.link_callees(&function);
        let address = self.stack.run_on_parent_stack(|| {
            let mut compiler = self.code.compiler.take().map_or_else(|| JitCompiler::new().map(Box::new), Ok)?;
            let address = compiler.compile_function(&function, refill_address);
            self.code.compiler.replace(Some(compiler));
            address
        });
        address.unwrap_or_else(|error| self.stack.abort_job(error))
    }

    fn install_code(&self, unit: CompilationUnit, address: usize) {
        match unit {
            CompilationUnit::Query(index) => self.code.queries.borrow_mut()[index].1 = address,
            CompilationUnit::Keys(index) => self.code.joins.borrow()[index].address.set(address),
            _ => self.code.get_address_slot(unit).set(address),
        }
        if let CompilationUnit::Equations(symbol) = unit {
            self.get_internal_function(CompilationUnit::Stub(self.get_code_arity(symbol)));
            self.code.targets[symbol.0 as usize].set(address);
        }
    }

    /// Brings Cranelift's code forward if the stack is `depth` bytes deep and that is much.
    pub(crate) fn limit_baseline_recursion(&self, depth: usize) {
        if depth > DEEP_STACK_BYTES {
            for function in self.code.baseline_functions.0.take() {
                function.budget.update(|budget| budget.min(DEEP_STACK_BUDGET));
            }
        }
    }
}
