//! Compiles modules to a `Program`, with scenario parameters overriding constants.

use fixedbitset::FixedBitSet;
use indexmap::IndexMap;
use itertools::Itertools;
use tickwright_core::config::{self, ConfigTable, ConfigValue};
use tickwright_core::diagnostic::{Error, Result, Span};

use super::body::MethodCompiler;
use super::names::{Declaration, LIBRARY, Names, strip_qualifier};
use super::parser::Parser;
use super::program::{Class, Expr, Pattern, Place, Program, Site};
use super::scope::Scope;
use super::syntax::{self, Module};
use super::value::Value;

pub(crate) fn compile_program(modules: &[Module], mut parameters: ConfigTable) -> Result<(Program, Names)> {
    let (mut program, mut names) = (Program::default(), Names::new(modules));
    declare_data(modules, &mut program, &mut names)?;
    let functions = collect_items(modules, |module| &module.functions);
    for (index, &(module, function)) in (program.functions.len()..).zip(&functions) {
        let (parameters, functions) = (function.parameters.len(), function.function_parameters.len());
        names.functions.add_declaration(&function.name, Declaration { module, index, parameters, functions })?;
    }
    let classes = collect_items(modules, |module| &module.classes);
    declare_classes(&classes, &mut program, &mut names)?;
    let signatures = modules.iter().flat_map(|module| &module.signatures);
    program.selectors.extend(signatures.map(|(name, parameters)| (name.text().to_owned(), *parameters)));

    for (module, function) in functions {
        let mut scope = Scope::new(&names, module);
        scope.bound = to_strings(&function.parameters);
        scope.higher_order = (!function.function_parameters.is_empty()).then_some((function, program.functions.len()));
        let is_constant = module != LIBRARY && scope.higher_order.is_none() && scope.bound.is_empty();
        let body = match is_constant.then(|| parameters.take(function.name.text())).flatten() {
            Some(setting) => compile_parameter(&setting, &mut scope)?,
            None => scope.compile_expression(&function.body)?,
        };
        program.functions.push(body);
        program.largest_literal = program.largest_literal.max(scope.largest_literal);
    }
    let (module, main) = collect_items(modules, |module| module.main.as_slice()).pop().ok_or_else(|| {
        let file = modules.last().and_then(|module| module.end.as_ref());
        let error = Error::input("the program has no main block");
        file.into_iter().fold(error, Error::with_span).help("end it with `{ ... }`, which makes the first objects")
    })?;
    parameters.reject_unknown_keys()?;
    program.sites.push(Site { name: "main".into(), class: 0, local: false, is_singleton: true });
    MethodCompiler::main(&mut program, Scope::new(&names, module), &names, main)?;
    for (index, (module, class)) in (1..).zip(classes) {
        let fields = program.classes[index].fields.clone();
        let scope = || {
            let mut scope = Scope::new(&names, module);
            scope.fields = Some(&fields);
            scope
        };
        MethodCompiler::compile_initializer(&mut program, scope(), &names, class)?;
        let first = program.code.len();
        class
            .methods
            .iter()
            .try_for_each(|method| MethodCompiler::compile_method(&mut program, scope(), &names, method))?;
        for instruction in &program.code[first..] {
            if let Place::Field(field) = instruction.op.destination() {
                program.classes[index].constants.remove(field);
            }
        }
    }
    program.has_several_files = !program.code.iter().map(|instruction| &instruction.span.source().name).all_equal();
    program.disambiguate_sites();
    Ok((program, names))
}

/// Returns the `items` of all `modules`, each with its module index.
fn collect_items<'a, T>(modules: &'a [Module], items: impl Fn(&'a Module) -> &'a [T]) -> Vec<(usize, &'a T)> {
    modules.iter().enumerate().flat_map(|(index, module)| items(module).iter().map(move |item| (index, item))).collect()
}

fn to_strings<'a>(names: impl IntoIterator<Item = &'a Span>) -> Vec<String> {
    names.into_iter().map(|name| name.text().to_owned()).collect()
}

fn compile_parameter(setting: &ConfigValue, scope: &mut Scope) -> Result<Expr> {
    Ok(match setting.value {
        config::Value::Bool(flag) => Expr::Value(Value::Bool(flag)),
        config::Value::List(_) | config::Value::Table(_) => return Err(setting.span.error("expected one value")),
        _ => scope.compile_expression(&Parser::new(&setting.span)?.parse_complete_term()?)?,
    })
}

/// Numbers the constructors, and makes a function of each accessor.
fn declare_data(modules: &[Module], program: &mut Program, names: &mut Names) -> Result<()> {
    let constructors = collect_items(modules, |module| &module.constructors);
    program.constructors =
        constructors.iter().map(|(_, it)| strip_qualifier(&it.name).to_owned()).sorted().dedup().collect();
    let mut accessors: IndexMap<(usize, &str), (&Span, Vec<_>)> = IndexMap::new();
    for (module, syntax::Constructor { name, arguments }) in constructors {
        let index = program.constructors.partition_point(|other| other.as_str() < strip_qualifier(name));
        names
            .constructors
            .add_declaration(name, Declaration { module, index, parameters: arguments.len(), functions: 0 })?;
        for (position, accessor) in arguments.iter().enumerate().filter_map(|(at, name)| Some((at, name.as_ref()?))) {
            let parts = (0..=position).map(|part| if part == position { Pattern::Bind } else { Pattern::Any });
            let arm = (Pattern::Construct(index as u32, parts.collect()), Expr::Bound(1));
            accessors.entry((module, accessor.text())).or_insert((accessor, Vec::new())).1.push(arm);
        }
    }
    for ((module, _), (name, arms)) in accessors {
        names.functions.add_declaration(
            name,
            Declaration { module, index: program.functions.len(), parameters: 1, functions: 0 },
        )?;
        program.functions.push(Expr::Case(Box::new(Expr::Bound(0)), arms));
    }
    Ok(())
}

fn declare_classes(classes: &[(usize, &syntax::Class)], program: &mut Program, names: &mut Names) -> Result<()> {
    let (fields, by_selector, constants) = Default::default();
    program.classes.push(Class { fields, methods: 0..1, by_selector, has_init_block: true, constants });
    for &(module, class) in classes {
        let index = program.classes.len();
        names.classes.add_declaration(
            &class.name,
            Declaration { module, index, parameters: class.parameters.len(), functions: 0 },
        )?;
        let fields = class.parameters.iter().chain(class.fields.iter().map(|(name, _)| name));
        let methods = class.methods.iter().map(|method| &method.name);
        let repeated =
            fields.clone().duplicates_by(|name| name.text()).chain(methods.duplicates_by(|name| name.text()));
        if let Some(name) = repeated.take(1).next() {
            return Err(name.error(format!("`{}` is declared twice", name.text())));
        }
        let (fields, first) = (to_strings(fields), program.classes[index - 1].methods.end);
        let selectors = class.methods.iter().map(|method| (method.name.text().to_owned(), method.parameters.len()));
        let by_selector =
            selectors.map(|selector| program.selectors.insert_full(selector).0).zip(first + 1..).collect();
        program.classes.push(Class {
            constants: FixedBitSet::from_iter(0..fields.len()),
            fields,
            methods: first..first + 1 + class.methods.len(),
            by_selector,
            has_init_block: class.init.is_some(),
        });
    }
    Ok(())
}

impl Program {
    /// Of the sites that share a name, the second and later ones get a number.
    fn disambiguate_sites(&mut self) {
        let mut uses: IndexMap<String, usize> = IndexMap::new();
        for site in &mut self.sites {
            let count = uses.entry(site.name.clone()).and_modify(|count| *count += 1).or_insert(1);
            if *count > 1 {
                site.name = format!("{}'{count}", site.name);
            }
        }
    }
}
