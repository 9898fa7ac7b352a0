//! The module database: the user's modules and views, layered over those of the prelude, evaluated on demand.

mod shared;

use std::sync::{Arc, OnceLock, Weak};

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tickwright_core::diagnostic::{Error, Result, Span};
use tickwright_core::stack::ensure_stack;

pub use self::shared::SharedDatabase;
use super::ast::expression::{ModuleExpression, ModuleExpressionKind};
use super::ast::{ModuleAst, ParameterAst, ViewAst};
use super::import_graph::{Argument, ModuleBody, ModuleNode, Origin, Parameters, allocate_id};
use super::module::Module;
use super::module_expression::ModuleExpressionCache;
use super::name::Name;
use super::object::{Completion, declare_classes};
use super::prelude;
use super::reader::ModuleSource;
use super::symbol_table::make_unknown_sort_error;
use super::token_stream::{Diagnostics, SpannedName};
use super::view::View;

/// Modules of Maude's library that are out of scope, by what they serve.
const UNSUPPORTED: &[(&str, &[&str])] = &[
    ("the implementation of Full Maude", &["FULL-MAUDE"]),
    ("external objects", &["BUFFERED-SOCKET", "PRNG"]),
    ("symbolic reasoning", &["INITIAL-EQUALITY-PREDICATE"]),
];

/// Modules and views have separate names.
#[derive(Clone, PartialEq, Eq, Hash)]
struct UnitKey {
    is_view: bool,
    name: Name,
}

impl UnitKey {
    fn from_unit(unit: &ModuleSource) -> UnitKey {
        UnitKey { is_view: unit.keyword() == "view", name: unit.name().into() }
    }
}

#[derive(Clone)]
struct Definition {
    unit: ModuleSource,
    /// The modules that it imports implicitly.
    includes: Vec<Name>,
    rank: u64,
}

#[derive(Clone)]
enum EvaluationState {
    Evaluating,
    Invalid,
    Module(Arc<ModuleNode>),
    View(Arc<View>),
}

/// The prelude's units see only each other, so that a user's module of the same name cannot break them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Layer {
    Prelude,
    User,
}

#[derive(Clone)]
struct ImplicitImports {
    always: Vec<Name>,
    with_objects: Vec<Name>,
}

impl Default for ImplicitImports {
    fn default() -> ImplicitImports {
        ImplicitImports { always: vec!["BOOL".into()], with_objects: vec!["CONFIGURATION".into()] }
    }
}

fn set_membership(modules: &mut Vec<Name>, module: &str, on: bool) {
    modules.retain(|existing| &**existing != module);
    modules.extend(on.then(|| module.into()));
}

impl ImplicitImports {
    fn get_for_unit(&self, unit: &ModuleSource) -> Vec<Name> {
        let is_bare = unit.keyword().ends_with("th") && !unit.parenthesised;
        let mut modules = if is_bare { Vec::new() } else { self.always.clone() };
        match unit.keyword() {
            "omod" | "oth" => modules.extend_from_slice(&self.with_objects),
            "tmod" | "tth" => modules.push("TIMED-PRELUDE".into()),
            "tomod" | "toth" => modules.push("TIMED-OO-PRELUDE".into()),
            _ => {}
        }
        modules.retain(|module| &**module != unit.name());
        modules
    }
}

fn find_prelude_definition(key: &UnitKey) -> Option<Definition> {
    let prelude_unit = prelude::find_unit(key.is_view, &key.name)?;
    let (unit, mut imports) = (prelude_unit.get_source().clone(), ImplicitImports::default());
    set_membership(&mut imports.always, "BOOL", prelude_unit.includes_bool);
    Some(Definition { includes: imports.get_for_unit(&unit), unit, rank: prelude_unit.rank })
}

/// The units defined so far, over those of the prelude. Clones are cheap and independent.
#[derive(Clone, Default)]
pub struct Database {
    definitions: IndexMap<UnitKey, Definition, FxBuildHasher>,
    states: FxHashMap<(Layer, UnitKey), EvaluationState>,
    /// For each name, the user's units that looked it up. They are evaluated again if it is defined again.
    dependents: FxHashMap<UnitKey, FxHashSet<UnitKey>>,
    /// The user's units whose current state was evaluated with no error and no warning.
    clean_units: FxHashSet<UnitKey>,
    flattened: FxHashMap<u64, Weak<Module>>,
    /// Keeps the most recently requested module alive.
    latest: Option<Arc<Module>>,
    expression_cache: ModuleExpressionCache,
    includes: ImplicitImports,
    warnings: Vec<Error>,
    /// A module leaves out an invalid declaration or statement, and stays usable. See `take_dropped_errors`.
    pub keeps_going: bool,
    dropped_errors: Vec<Error>,
}

/// The unit in which a name is looked up.
struct Scope {
    layer: Layer,
    key: Option<UnitKey>,
    parameters: Parameters,
}

impl Database {
    pub fn new() -> Database {
        Database::default()
    }

    /// Checks `unit` and returns all its errors. An invalid unit is still recorded, and each use of it is an error.
    pub fn define_unit(&mut self, unit: &ModuleSource) -> Result<()> {
        let key = UnitKey::from_unit(unit);
        let includes = self.includes.get_for_unit(unit);
        if let Some(index) = self.find_unchanged_definition(&key, unit, &includes) {
            self.definitions.move_index(index, self.definitions.len() - 1);
            return Ok(());
        }
        let mut stale = vec![key.clone()];
        while let Some(key) = stale.pop() {
            stale.extend(self.dependents.remove(&key).into_iter().flatten());
            self.clean_units.remove(&key);
            if let Some(EvaluationState::Module(node)) = self.states.remove(&(Layer::User, key)) {
                self.flattened.remove(&node.id);
            }
        }
        // Reflection can reach any unit, so a module that uses it needs a new snapshot.
        self.flattened.retain(|_, module| module.upgrade().is_some_and(|module| module.database().is_none()));
        let earlier = self.definitions.shift_remove(&key).or_else(|| find_prelude_definition(&key));
        let rank = earlier.map_or_else(allocate_id, |earlier| earlier.rank);
        let definition = Definition { unit: unit.clone(), includes, rank };
        self.definitions.insert(key.clone(), definition.clone());
        self.evaluate_unit(Layer::User, key, &definition).map(drop)
    }

    /// Returns the index of the definition of `key`, if evaluating `unit` would repeat it and report nothing. That is
    /// common, as each file of a model loads the files that it needs.
    fn find_unchanged_definition(&self, key: &UnitKey, unit: &ModuleSource, includes: &[Name]) -> Option<usize> {
        let (index, _, earlier) = self.definitions.get_full(key).filter(|_| self.clean_units.contains(key))?;
        let (span, earlier_span) = (unit.span(), earlier.unit.span());
        let is_same_text = Arc::ptr_eq(span.source(), earlier_span.source()) && span.range() == earlier_span.range();
        (is_same_text && earlier.includes == includes).then_some(index)
    }

    /// Returns the module `name`. Each call returns the same `Arc` while one is held, until a definition changes it.
    pub fn get_module(&mut self, name: &Span) -> Result<Arc<Module>> {
        let scope = Scope { layer: Layer::User, key: None, parameters: Parameters::default() };
        let node = self.resolve_module(&SpannedName { name: name.text().trim().into(), span: name.clone() }, &scope)?;
        let existing = self.flattened.get(&node.id).and_then(Weak::upgrade);
        let module = match existing {
            Some(module) => module,
            None => {
                let module = Module::new(&node)?;
                Arc::new(if module.uses_reflection() {
                    module.with_database(SharedDatabase::from_database(self))
                } else {
                    module
                })
            }
        };
        self.flattened.insert(node.id, Arc::downgrade(&module));
        Ok(self.latest.insert(module).clone())
    }

    /// The units that the user has defined, oldest first.
    pub fn list_units(&self) -> Vec<ModuleSource> {
        self.definitions.values().map(|definition| definition.unit.clone()).collect()
    }

    /// The latest definition of a module, in the prelude too.
    pub fn find_module_source(&self, name: &str) -> Option<ModuleSource> {
        self.find_definition(Layer::User, &UnitKey { is_view: false, name: name.into() }).map(|(_, it)| it.unit)
    }

    /// The latest definition of a view, in the prelude too.
    pub fn find_view_source(&self, name: &str) -> Option<ModuleSource> {
        self.find_definition(Layer::User, &UnitKey { is_view: true, name: name.into() }).map(|(_, it)| it.unit)
    }

    /// `set include M on`, `set protect M off` and the like, for the modules that follow.
    pub fn set_include(&mut self, module: &str, on: bool) {
        set_membership(&mut self.includes.always, module, on);
    }

    /// `set oo include M on`.
    pub fn set_object_include(&mut self, module: &str, on: bool) {
        set_membership(&mut self.includes.with_objects, module, on);
    }

    /// Returns the warnings since the last call, such as for an ambiguous statement.
    pub fn take_warnings(&mut self) -> Vec<Error> {
        std::mem::take(&mut self.warnings)
    }

    pub fn push_warning(&mut self, warning: Error) {
        self.warnings.push(warning);
    }

    /// Returns the errors of the declarations and statements that modules have left out since the last call.
    pub fn take_dropped_errors(&mut self) -> Vec<Error> {
        std::mem::take(&mut self.dropped_errors)
    }

    fn find_definition(&self, layer: Layer, key: &UnitKey) -> Option<(Layer, Definition)> {
        let user_definition =
            self.definitions.get(key).filter(|_| layer == Layer::User).map(|it| (Layer::User, it.clone()));
        user_definition.or_else(|| find_prelude_definition(key).map(|it| (Layer::Prelude, it)))
    }

    fn evaluate_unit(&mut self, layer: Layer, key: UnitKey, definition: &Definition) -> Result<EvaluationState> {
        self.states.insert((layer, key.clone()), EvaluationState::Evaluating);
        let mut scope = Scope { layer, key: Some(key.clone()), parameters: Parameters::default() };
        let diagnostic_count = self.warnings.len() + self.dropped_errors.len();
        let result = ensure_stack(|| match key.is_view {
            true => self.evaluate_view(&definition.unit, &mut scope).map(EvaluationState::View),
            false => self.evaluate_module(definition, &mut scope).map(EvaluationState::Module),
        });
        if layer == Layer::User && result.is_ok() && self.warnings.len() + self.dropped_errors.len() == diagnostic_count
        {
            self.clean_units.insert(key.clone());
        }
        self.states.insert((layer, key), result.clone().unwrap_or(EvaluationState::Invalid));
        result
    }

    fn resolve_name(&mut self, is_view: bool, spanned_name: &SpannedName, scope: &Scope) -> Result<EvaluationState> {
        let SpannedName { name, span } = spanned_name;
        let (key, what) = (UnitKey { is_view, name: name.clone() }, if is_view { "view" } else { "module" });
        if scope.layer == Layer::User {
            self.dependents.entry(key.clone()).or_default().extend(scope.key.clone());
        }
        let Some((layer, definition)) = self.find_definition(scope.layer, &key) else {
            if let Some((feature, _)) = UNSUPPORTED.iter().find(|(_, modules)| !is_view && modules.contains(&&**name)) {
                return Err(span.error(format!("the module `{name}` is not supported: it belongs to {feature}")));
            }
            let existing = self.definitions.keys().filter(|key| key.is_view == is_view).map(|key| &*key.name);
            return Err(span
                .error(format!("there is no {what} `{name}`"))
                .suggest(name, existing.chain(prelude::iter_names(is_view)).sorted()));
        };
        match self.states.get(&(layer, key.clone())) {
            None => self.evaluate_unit(layer, key, &definition),
            Some(EvaluationState::Evaluating) => Err(span.error(format!("the {what} `{name}` depends on itself"))),
            Some(EvaluationState::Invalid) => {
                Err(span.error(format!("the {what} `{name}` has errors, so it cannot be used")))
            }
            Some(state) => Ok(state.clone()),
        }
    }

    fn resolve_module(&mut self, name: &SpannedName, scope: &Scope) -> Result<Arc<ModuleNode>> {
        match self.resolve_name(false, name, scope)? {
            EvaluationState::Module(node) => Ok(node),
            _ => Err(name.span.error("expected a module")),
        }
    }

    fn evaluate_expression(&mut self, expression: &ModuleExpression, scope: &Scope) -> Result<Arc<ModuleNode>> {
        let span = &expression.span;
        match &expression.value {
            ModuleExpressionKind::Named(name) => self.resolve_module(name, scope),
            ModuleExpressionKind::Sum(parts) => {
                let parts = parts.iter().map(|part| self.evaluate_closed_expression(part, scope)).try_collect()?;
                Ok(self.expression_cache.make_sum(parts, span))
            }
            ModuleExpressionKind::Renamed(base, items) => {
                let base = self.evaluate_expression(base, scope)?;
                self.expression_cache.apply_renaming(&base, items, span, &mut self.warnings)
            }
            ModuleExpressionKind::Instance(base, arguments) => {
                let (base, arguments) =
                    (self.evaluate_expression(base, scope)?, self.evaluate_arguments(arguments, scope)?);
                self.expression_cache.instantiate_module(&base, arguments, span)
            }
        }
    }

    fn evaluate_closed_expression(&mut self, expression: &ModuleExpression, scope: &Scope) -> Result<Arc<ModuleNode>> {
        let node = self.evaluate_expression(expression, scope)?;
        if node.parameters.are_open {
            let expected = node.parameters.list.iter().map(|it| format!("`{}`", it.theory.name)).join(", ");
            let error = expression.span.error(format!("`{}` has parameters, and is given no arguments", node.name));
            return Err(error.help(format!("add, in braces, a view or a parameter for {expected}")));
        }
        Ok(node)
    }

    fn evaluate_arguments(&mut self, arguments: &[ModuleExpression], scope: &Scope) -> Result<Vec<Argument>> {
        arguments.iter().map(|argument| self.evaluate_argument(argument, scope)).collect()
    }

    fn evaluate_argument(&mut self, argument: &ModuleExpression, scope: &Scope) -> Result<Argument> {
        let view = match &argument.value {
            ModuleExpressionKind::Named(name) => match scope.parameters.find_by_name(&name.name) {
                Some(parameter) => return Ok(Argument::Parameter(parameter.clone())),
                None => {
                    if let EvaluationState::View(view) = self.resolve_name(true, name, scope)? {
                        Some(view)
                    } else {
                        None
                    }
                }
            },
            ModuleExpressionKind::Instance(base, arguments) => {
                match (self.evaluate_argument(base, scope)?, self.evaluate_arguments(arguments, scope)?) {
                    (Argument::View(base), arguments) => {
                        Some(self.expression_cache.instantiate_view(&base, arguments, &argument.span)?)
                    }
                    _ => None,
                }
            }
            _ => None,
        };
        view.map(Argument::View).ok_or_else(|| argument.span.error("expected a view or a parameter"))
    }

    fn evaluate_theory(&mut self, expression: &ModuleExpression, scope: &Scope) -> Result<Arc<ModuleNode>> {
        let node = self.evaluate_closed_expression(expression, scope)?;
        let make_error = || expression.span.error(format!("expected a theory, and `{}` is a module", node.name));
        if node.is_theory { Ok(node) } else { Err(make_error()) }
    }

    fn declare_parameters(&mut self, parameters: &[ParameterAst], scope: &mut Scope) -> Result<()> {
        for ParameterAst { name, theory } in parameters {
            if scope.parameters.find_by_name(&name.name).is_some() {
                return Err(name.span.error(format!("there is already a parameter `{}`", name.name)));
            }
            let theory = self.evaluate_theory(theory, scope)?;
            scope.parameters.list.push(self.expression_cache.make_parameter(&name.name, &theory)?);
            scope.parameters.are_open = true;
        }
        Ok(())
    }

    fn evaluate_view(&mut self, unit: &ModuleSource, scope: &mut Scope) -> Result<Arc<View>> {
        let ast = ViewAst::parse(unit)?;
        self.declare_parameters(&ast.parameters, scope)?;
        let (from, to) = (self.evaluate_theory(&ast.from, scope)?, self.evaluate_closed_expression(&ast.to, scope)?);
        View::new(&ast, scope.parameters.clone(), &from, to, &mut self.warnings).map(Arc::new)
    }

    fn evaluate_imports(
        &mut self,
        ast: &ModuleAst,
        definition: &Definition,
        scope: &Scope,
    ) -> Result<Vec<Arc<ModuleNode>>> {
        let (mut imports, mut diagnostics) = (Vec::new(), Diagnostics::default());
        for name in &definition.includes {
            let spanned_name = SpannedName { name: name.clone(), span: ast.name.span.clone() };
            imports.extend(diagnostics.record_result(self.resolve_module(&spanned_name, scope)));
        }
        for expression in &ast.imports {
            let Some(import) = diagnostics.record_result(self.evaluate_closed_expression(expression, scope)) else {
                continue;
            };
            if import.is_theory && !definition.unit.keyword().ends_with("th") {
                let error = expression.span.error(format!("a module cannot import the theory `{}`", import.name));
                diagnostics
                    .push(error.help(format!("make it a parameter: `{}{{X :: {}}}`", ast.name.name, import.name)));
            }
            imports.push(import);
        }
        diagnostics.take_result().map(|()| imports)
    }

    fn evaluate_module(&mut self, definition: &Definition, scope: &mut Scope) -> Result<Arc<ModuleNode>> {
        let (unit, keyword) = (&definition.unit, definition.unit.keyword());
        let mut ast = ModuleAst::parse(unit, &mut self.warnings)?;
        match ast.dropped.take() {
            Some(error) if !self.keeps_going => return Err(error),
            dropped => self.dropped_errors.extend(dropped),
        }
        self.declare_parameters(&ast.parameters, scope)?;
        let imports = self.evaluate_imports(&ast, definition, scope)?;
        let ModuleAst {
            name,
            mut declarations,
            classes,
            subclasses,
            variables,
            statements,
            strategies,
            used_sorts,
            ..
        } = ast;
        let imported = ModuleNode::new_sum(name.name, &name.span, scope.parameters.clone(), imports);
        let (modules, is_theory) = (imported.collect_transitive_imports(), keyword.ends_with("th"));
        declare_classes(&classes, &mut declarations, &modules, is_theory)?;
        declarations.subsorts.extend(subclasses);
        let sorts = || modules.iter().flat_map(|module| &module.declarations.sorts).chain(&declarations.sorts);
        let (mut unknown, mut diagnostics): (FxHashSet<&Name>, _) =
            (used_sorts.iter().map(|sort| &sort.name).collect(), Diagnostics::default());
        sorts().for_each(|sort| _ = unknown.remove(sort));
        let undeclared = used_sorts.iter().filter(|sort| unknown.remove(&sort.name));
        let late_sorts = undeclared.cloned().collect_vec();
        for error in late_sorts.iter().map(|sort| make_unknown_sort_error(sort, sorts())) {
            if unit.parenthesised {
                self.warnings.push(error.help("the module can be used only within one that declares this sort"));
            } else {
                diagnostics.push(error);
            }
        }
        diagnostics.take_result()?;
        declarations.sorts.extend(late_sorts.iter().map(|sort| sort.name.clone()));

        let is_full_maude = unit.parenthesised || matches!(keyword, "tmod" | "tomod" | "tth" | "toth");
        let completion = if is_full_maude { Completion::EachObject } else { Completion::AllOrNothing };
        let completion = matches!(keyword, "omod" | "oth" | "tomod" | "toth").then_some(completion);
        let text = ModuleBody {
            tokens: Some(unit.tokens.clone()),
            variables,
            statements,
            strategies,
            completion,
            is_full_maude,
            keeps_going: self.keeps_going,
            late_sorts,
            parsed: OnceLock::new(),
        };
        let node = Arc::new(ModuleNode {
            rank: definition.rank,
            is_theory,
            declarations,
            origin: Origin::ModuleBody(Box::new(text)),
            ..imported
        });
        if scope.layer == Layer::User {
            self.warnings.extend_from_slice(&node.get_local_table()?.warnings);
            self.warnings.extend(node.get_statements()?.into_iter().flat_map(|it| it.warnings.iter().cloned()));
            self.dropped_errors.extend(node.get_statements()?.and_then(|it| it.dropped.clone()));
            node.get_strategy_definitions()?;
        }
        Ok(node)
    }
}
