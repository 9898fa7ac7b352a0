//! `modelCheck`: formulas from terms, and counterexamples as terms.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tickwright_analysis::ltl::{self, Formula, Lasso};
use tickwright_core::diagnostic::{Error, Result};
use tickwright_core::limits::Limits;
use tickwright_core::system::{LabelId, PredicateId, Stepper};
use tickwright_maude_syntax::Module;
use tickwright_rewrite::Program;
use tickwright_term::literal::Literal;
use tickwright_term::syntax::Term;

use crate::theory::formula::translate_formula;
use crate::theory::system::{TheorySystem, build_satisfaction_query};
use crate::theory::terms::{self, apply_by_name, create_fresh_variable, find_constant, get_kind};

/// The label of the step that repeats a solution of a strategy. No token has a space.
pub(crate) const SOLUTION_LABEL: &str = " solution";

pub(crate) fn evaluate_model_check(
    module: &Arc<Module>,
    program: &Arc<Program>,
    state: &Term,
    formula: &Term,
    limits: &Limits,
) -> Result<Term> {
    check_system(TheorySystem::with_rule_labels(module, program.clone(), limits), state, formula, |it| it, limits)
}

/// Checks the result of `extend_formula` on `formula`, from `state`.
pub(crate) fn check_system(
    mut system: TheorySystem,
    state: &Term,
    formula: &Term,
    extend_formula: impl FnOnce(Formula) -> Formula,
    limits: &Limits,
) -> Result<Term> {
    let module = &system.module.clone();
    let initial = system.space.encode_initial_state(state)?;
    let variable = create_fresh_variable(module.signature(), "state", get_kind(module.signature(), state));
    let formula = read_formula(module, formula, |proposition| {
        Some(system.space.compile_predicate(build_satisfaction_query(
            module,
            variable.clone(),
            &variable,
            proposition,
        )?))
    })?;
    let checked = ltl::check_formula(&system, &initial, &extend_formula(formula), limits)?;
    let (mut stepper, mut copy_cache) = (system.space.create_stepper()?, Default::default());
    build_result_term(&system, checked.counterexample, |state| {
        stepper.load(state)?;
        Ok(stepper.view_state().copy_with_sharing(&mut copy_cache))
    })
}

pub(crate) fn create_missing_import_error() -> Error {
    Error::input("model checking needs the operators of MODEL-CHECKER under their own names")
        .help("import MODEL-CHECKER, or in a timed module, TIMED-MODEL-CHECKER")
}

/// Reads a reduced formula. `compile` is called once for each proposition.
pub(crate) fn read_formula(
    module: &Module,
    term: &Term,
    mut compile: impl FnMut(&Term) -> Option<PredicateId>,
) -> Result<Formula> {
    let (signature, mut atoms) = (module.signature(), FxHashMap::default());
    let proposition_sort = module.find_sort("Prop").ok_or_else(create_missing_import_error)?;
    translate_formula(module, term, &mut |atom| {
        if !signature.is_subsort(atom.sort(), proposition_sort)
            && atom.sort() == signature.error_sort(get_kind(signature, atom))
        {
            return Err(Error::input(format!("`{}` is not a proposition", module.print_term(atom))));
        }
        atoms.entry(atom.clone()).or_insert_with(|| compile(atom)).ok_or_else(create_missing_import_error)
    })
}

/// `true`, or `counterexample(prefix, cycle)`.
pub(crate) fn build_result_term(
    system: &TheorySystem,
    lasso: Option<Lasso>,
    mut state_term: impl FnMut(&[u8]) -> Result<Term>,
) -> Result<Term> {
    let (module, signature) = (&*system.module, system.module.signature());
    let Some(Lasso { prefix, cycle }) = lasso else {
        return terms::build_bool(signature, true).ok_or_else(create_missing_import_error);
    };
    let kind =
        |sort| module.find_sort(sort).map(|sort| signature.sort(sort).kind).ok_or_else(create_missing_import_error);
    let (name_kind, list_kind) = (kind("RuleName")?, kind("TransitionList")?);
    let rule_name = |label: Option<LabelId>| match label
        .map(|label| tickwright_core::system::System::label_name(system, label))
    {
        None => find_constant(module, "deadlock", name_kind),
        Some(name) if name == "unlabeled" || name == SOLUTION_LABEL => find_constant(module, name.trim(), name_kind),
        Some(name) => Term::new_literal(signature, Literal::Qid(name.into())),
    };
    let mut list = |path: Vec<(Vec<u8>, Option<LabelId>)>| {
        let transitions = path.into_iter().map(|(state, label)| {
            let state = state_term(&state)?;
            rule_name(label)
                .and_then(|name| apply_by_name(module, "{_,_}", &[&state, &name]))
                .ok_or_else(create_missing_import_error)
        });
        let mut transitions = transitions.collect::<Result<Vec<Term>>>()?;
        let list = match transitions.len() {
            0 => find_constant(module, "nil", list_kind),
            1 => transitions.pop(),
            _ => terms::find_symbol(module, "__", &[list_kind; 2])
                .map(|join| Term::new_application(signature, join, transitions)),
        };
        list.ok_or_else(create_missing_import_error)
    };
    apply_by_name(module, "counterexample", &[&list(prefix)?, &list(cycle)?]).ok_or_else(create_missing_import_error)
}
