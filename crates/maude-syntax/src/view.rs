//! Views, checked against their source theory and their target module.

use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use tickwright_core::diagnostic::{Error, Result, Span};
use tickwright_term::strategy::Strategy;
use tickwright_term::syntax::{Head, Term};

use super::ast::ViewAst;
use super::ast::expression::{MappingItem, Spanned};
use super::declaration::Type;
use super::import_graph::{Argument, ModuleNode, Parameters, allocate_id};
use super::mapping::{Mapping, OperatorKey, Target, Template};
use super::name::{self, Name};
use super::parser::Parser;
use super::strategy::NAME_PREFIX;
use super::symbol_table::{SymbolTable, Variables, make_unknown_sort_error};
use super::token::Tokens;
use super::token_stream::{Diagnostics, SpannedName};

pub(crate) struct View {
    pub id: u64,
    /// As it appears in the names of sorts.
    pub name: Name,
    pub parameters: Parameters,
    pub from: Arc<ModuleNode>,
    pub to: Arc<ModuleNode>,
    /// The target together with the parameters.
    pub scope: Arc<ModuleNode>,
    /// The image of each sort and operator that the theory itself declares.
    pub sorts: IndexMap<Name, Name>,
    pub operators: Vec<(OperatorKey, Target)>,
    /// The mappings to terms and to strategy expressions, as they were written.
    pub templates: Vec<TemplateTerms>,
    /// Of which view this is an instance.
    pub origin: Option<(Arc<View>, Vec<Argument>)>,
}

/// The two sides of a mapping to a term or to a strategy expression.
pub(crate) enum TemplateTerms {
    Operator(Term, Term),
    /// With the name and the variables of the strategy on the left.
    Strategy(Name, Vec<Term>, Arc<Strategy>),
}

fn make_scope(parameters: &Parameters, to: &Arc<ModuleNode>) -> Arc<ModuleNode> {
    if parameters.list.is_empty() {
        return to.clone();
    }
    Arc::new(ModuleNode::new_sum(to.name.clone(), &to.span, parameters.clone(), vec![to.clone()]))
}

impl View {
    pub(crate) fn new_identity(theory: &Arc<ModuleNode>) -> Result<View> {
        let (theories, modules): (Vec<_>, Vec<_>) =
            theory.collect_transitive_imports().into_iter().partition(|module| module.is_theory);
        let sorts = theories.iter().flat_map(|module| &module.declarations.sorts);
        let mut operators: Vec<OperatorKey> =
            theories.iter().flat_map(|module| &module.declarations.operators).map(OperatorKey::from_operator).collect();
        if !operators.is_empty() {
            let symbol_table = theory.get_symbol_table()?;
            let fixed = modules.iter().flat_map(|module| &module.declarations.operators);
            let mut seen: Vec<_> = fixed.map(|operator| symbol_table.find_declared_symbol(operator)).collect();
            seen.push(None);
            operators.retain(|operator_key| {
                seen.push(symbol_table.find_symbol(operator_key));
                !seen[..seen.len() - 1].contains(&seen[seen.len() - 1])
            });
        }
        operators.extend(theories.iter().flat_map(|module| &module.declarations.strategies).map(|it| it.get_key()));
        Ok(View {
            id: allocate_id(),
            name: theory.name.clone(),
            parameters: Parameters::default(),
            from: theory.clone(),
            to: theory.clone(),
            scope: theory.clone(),
            sorts: sorts.map(|sort| (sort.clone(), sort.clone())).collect(),
            operators: operators.into_iter().map(|it| (it.clone(), Target::Name(it.name, None))).collect(),
            templates: Vec::new(),
            origin: None,
        })
    }

    pub(crate) fn new(
        ast: &ViewAst,
        parameters: Parameters,
        from: &Arc<ModuleNode>,
        to: Arc<ModuleNode>,
        warnings: &mut Vec<Error>,
    ) -> Result<View> {
        let (name, scope) = (ast.name.name.clone(), make_scope(&parameters, &to));
        let mut view = View { name, parameters, to, scope: scope.clone(), ..View::new_identity(from)? };
        let mut diagnostics = Diagnostics::default();
        for item in &ast.items {
            match view.add_mapping_item(item) {
                Ok(true) => {}
                Ok(false) => warnings.push(item.span.error(format!("this maps nothing that `{}` declares", from.name))),
                Err(error) => diagnostics.push(error),
            }
        }
        diagnostics.take_result()?;
        view.check_sorts(&ast.name.span, &mut diagnostics);
        diagnostics.take_result()?;
        for (left, right) in &ast.terms {
            diagnostics.record_result(view.add_template(left, right, &ast.variables));
        }
        for (left, right) in &ast.expressions {
            diagnostics.record_result(view.add_strategy_template(left, right, &ast.variables));
        }
        diagnostics.take_result()?;
        view.check_strategies(&ast.name.span, &mut diagnostics)?;
        if !view.operators.is_empty() {
            view.check_operators(&ast.name.span, scope.get_symbol_table()?, &mut diagnostics);
        }
        diagnostics.take_result().map(|()| view)
    }

    pub(crate) fn create_instance(
        self: &Arc<View>,
        name: Name,
        parameters: Parameters,
        to: Arc<ModuleNode>,
        mapping: &Arc<Mapping>,
        arguments: Vec<Argument>,
    ) -> View {
        let operator =
            |(from, to): &(OperatorKey, Target)| (from.clone(), mapping.map_target(to, self.map_sorts(from)));
        View {
            id: allocate_id(),
            name,
            from: self.from.clone(),
            scope: make_scope(&parameters, &to),
            parameters,
            to,
            sorts: self.sorts.iter().map(|(from, to)| (from.clone(), mapping.map_sort(to))).collect(),
            operators: self.operators.iter().map(operator).collect(),
            templates: Vec::new(),
            origin: Some((self.clone(), arguments)),
        }
    }

    fn map_sort(&self, sort: &Name) -> Name {
        self.sorts.get(sort).unwrap_or(sort).clone()
    }

    pub(crate) fn map_sorts(&self, operator_key: &OperatorKey) -> Vec<Name> {
        operator_key.sorts.iter().map(|sort| self.map_sort(sort)).collect()
    }

    fn map_operators(&mut self, from: &Name, types: &[Type], to: &Name) -> bool {
        let partition = self.from.get_kind_partition();
        let matching = self.operators.iter_mut().filter(|(it, _)| it.name == *from && partition.has_types(it, types));
        matching.map(|(_, target)| *target = Target::Name(to.clone(), None)).count() > 0
    }

    /// Returns true if `item` maps anything.
    fn add_mapping_item(&mut self, item: &Spanned<MappingItem>) -> Result<bool> {
        match &item.value {
            MappingItem::Sort(from, to) | MappingItem::Class(from, to) => {
                if let MappingItem::Class(..) = item.value {
                    self.map_operators(
                        &name::make_operator_name([&**from]),
                        &[Type::Sort(from.clone())],
                        &name::make_operator_name([&**to]),
                    );
                }
                if !self.sorts.contains_key(from) {
                    // A sort of a module that the theory imports already maps to itself.
                    if from == to && self.from.get_kind_partition().sorts.contains(from) {
                        return Ok(true);
                    }
                    let error = item.span.error(format!("the theory `{}` declares no sort `{from}`", self.from.name));
                    return Err(error.suggest(from, self.sorts.keys()));
                }
                let declared = &self.scope.get_kind_partition().sorts;
                if !declared.contains(to) {
                    let sort = SpannedName { name: to.clone(), span: item.span.clone() };
                    return Err(make_unknown_sort_error(&sort, declared.iter()));
                }
                self.sorts.insert(from.clone(), to.clone());
                Ok(true)
            }
            MappingItem::Operator { from, types, to, .. } => Ok(self.map_operators(from, types, to)),
            MappingItem::Label(..) => Ok(false),
        }
    }

    fn check_sorts(&self, span: &Span, diagnostics: &mut Diagnostics) {
        let (target, to) = (self.scope.get_kind_partition(), &self.to.name);
        for (sort, _) in self.sorts.iter().filter(|(_, image)| target.find_kind(image).is_none()) {
            let error = span.error(format!("this view gives the sort `{sort}` no image in `{to}`"));
            diagnostics.push(error.help(format!("add `sort {sort} to ... .`")));
        }
        for subsort in
            self.from.collect_transitive_imports().into_iter().flat_map(|module| &module.declarations.subsorts)
        {
            let (lower, upper) = (self.map_sort(&subsort.lower), self.map_sort(&subsort.upper));
            if let (Some(low), Some(high)) = (target.find_kind(&lower), target.find_kind(&upper))
                && low != high
            {
                diagnostics
                    .push(span.error(format!("the theory needs `{lower}` to be a subsort of `{upper}` in `{to}`")));
            }
        }
    }

    fn check_operators(&self, span: &Span, target: &SymbolTable, diagnostics: &mut Diagnostics) {
        for (operator_key, image) in self.operators.iter().filter(|(key, _)| !key.name.starts_with(NAME_PREFIX)) {
            let Target::Name(name, _) = image else { continue };
            let image = OperatorKey { name: name.clone(), sorts: self.map_sorts(operator_key) };
            if target.find_symbol(&image).is_none()
                && let Some((result, arguments)) = image.sorts.split_last()
            {
                let (from, name) = (name::unescape_name(&operator_key.name), name::unescape_name(name));
                let expected = arguments.iter().map(|it| &**it).chain(["->", result]).join(" ");
                let error = span.error(format!("`{}` has no operator `{name} : {expected}`", self.to.name));
                diagnostics
                    .push(error.help(format!("map `{from}` with `op {from} to ... .`, or declare that operator")));
            }
        }
    }

    /// Returns the `declared` variables with their sorts in the theory, and with the images of those sorts.
    pub(crate) fn declare_variables(&self, declared: &[(SpannedName, Type)]) -> Result<(Variables, Variables)> {
        let (theory, target) = (self.from.get_symbol_table()?, self.scope.get_symbol_table()?);
        let (mut left_variables, mut right_variables) = (Variables::default(), Variables::default());
        for (variable, ast) in declared {
            let image = ast.map_sorts(|sort| self.map_sort(sort));
            left_variables.declare_variable(&variable.name, theory.resolve_type(ast, &variable.span)?);
            right_variables.declare_variable(&variable.name, target.resolve_type(&image, &variable.span)?);
        }
        Ok((left_variables, right_variables))
    }

    fn add_template(&mut self, left: &Tokens, right: &Tokens, declared: &[(SpannedName, Type)]) -> Result<()> {
        let (theory, target) = (self.from.get_symbol_table()?, self.scope.get_symbol_table()?);
        let (left_variables, right_variables) = self.declare_variables(declared)?;
        let pattern = Parser::with_variables(theory, &left_variables).parse_term(left, None)?;
        let name = |term: &Term| if let Head::Variable(name) = term.head() { Some(name.clone()) } else { None };
        let variables = pattern.arguments().iter().map(name).collect::<Option<Vec<_>>>();
        let variables = variables.filter(|names| names.iter().all_unique());
        let variables = variables.ok_or_else(|| left.span().error("expected an operator on distinct variables"))?;
        let index =
            self.operators.iter().position(|(operator_key, _)| theory.find_symbol(operator_key) == pattern.symbol());
        let foreign = || left.span().error(format!("the theory `{}` does not declare this operator", self.from.name));
        let index = index.ok_or_else(foreign)?;
        let sorts = self.map_sorts(&self.operators[index].0);
        let kind =
            |position: usize| sorts.get(position).and_then(|it| target.find_sort(it)).map(|it| target.get_kind(it));
        let term = Parser::with_variables(target, &right_variables).parse_term(right, kind(variables.len()))?;
        for variable in term.collect_variables() {
            let position = variables.iter().position(|declared_name| Some(declared_name) == name(&variable).as_ref());
            if position.and_then(kind) != Some(target.get_kind(variable.sort())) {
                let name = name(&variable).unwrap_or_default();
                return Err(right.span().error(format!("`{name}` is not a variable of that kind on the left")));
            }
        }
        self.templates.push(TemplateTerms::Operator(pattern, term.clone()));
        let template = Template { variables, term, symbol_table: target.clone(), chain: Vec::new() };
        self.operators[index].1 = Target::Term(template);
        Ok(())
    }
}
