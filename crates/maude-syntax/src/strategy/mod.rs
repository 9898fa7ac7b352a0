//! The strategy language's declarations and definitions, from their tokens to the flattened module.
//!
//! Renamings and views treat a strategy as an operator whose name has the prefix [`NAME_PREFIX`] and whose result is
//! polymorphic, so they need no second kind of mapping.

mod parser;
mod printer;
mod translation;

use std::sync::OnceLock;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tickwright_core::diagnostic::{Error, Result, Span};
use tickwright_term::strategy::{Strategy, StrategyDeclaration, StrategyDefinition};
use tickwright_term::syntax::{Head, Term};

pub(crate) use self::parser::StrategyParser;
pub(crate) use self::printer::format_strategy;
use crate::ast::expression::MappingItem;
use crate::ast::statement::StatementAst;
use crate::declaration::{SyntaxAttributes, Type};
use crate::import_graph::ModuleNode;
use crate::lexeme;
use crate::mapping::{Mapping, OperatorKey, Target, Translator};
use crate::module::Module;
use crate::name::Name;
use crate::printer::PrintOptions;
use crate::symbol_table::SymbolTable;
use crate::token::Tokens;
use crate::token_stream::{Diagnostics, TokenStream};

/// No operator's name has a space.
pub(crate) const NAME_PREFIX: &str = "strat ";

pub(crate) fn add_name_prefix(name: &str) -> Name {
    [NAME_PREFIX, name].concat().into()
}

/// The key of the strategy `name` with one sort from the kind of each argument.
pub(crate) fn make_strategy_key(name: &str, sorts: impl Iterator<Item = Name>) -> OperatorKey {
    OperatorKey { name: add_name_prefix(name), sorts: sorts.chain([OperatorKey::ANY.into()]).collect() }
}

/// `strat name : arguments @ subject`, with its sorts unresolved.
#[derive(Clone, Debug)]
pub(crate) struct StrategyDeclarationAst {
    pub name: Name,
    pub arguments: Vec<Type>,
    pub subject: Type,
    pub metadata: Option<String>,
    pub span: Span,
}

impl StrategyDeclarationAst {
    /// Parses a `strat` or `strats` declaration from just after its keyword.
    pub(crate) fn parse_list(stream: &mut TokenStream) -> Result<Vec<StrategyDeclarationAst>> {
        let mut names = vec![stream.parse_identifier("the name of a strategy")?];
        while !matches!(stream.peek(), ":" | "@") {
            names.push(stream.parse_identifier("`:` or `@`")?);
        }
        let (arguments, subject) = parse_types(stream)?;
        let mut metadata = None;
        if stream.consume_if("[") {
            stream.expect_token("metadata")?;
            let text = lexeme::parse_string(stream.peek()).ok_or_else(|| stream.make_expected_error("a string"))?;
            metadata = Some(String::from_utf8_lossy(&text).into_owned());
            stream.position += 1;
            stream.expect_token("]")?;
        }
        stream.expect_end()?;
        let declarations = names.into_iter().map(|name| StrategyDeclarationAst {
            name: name.name,
            arguments: arguments.clone(),
            subject: subject.clone(),
            metadata: metadata.clone(),
            span: name.span,
        });
        Ok(declarations.collect())
    }

    pub(crate) fn get_key(&self) -> OperatorKey {
        make_strategy_key(&self.name, self.arguments.iter().map(|argument| argument.sorts()[0].clone()))
    }

    pub(crate) fn apply_mapping(&self, mapping: &Mapping) -> StrategyDeclarationAst {
        let map_type = |declared_type: &Type| declared_type.map_sorts(|sort| mapping.map_sort(sort));
        StrategyDeclarationAst {
            name: match mapping.map_operator(&self.get_key()) {
                Target::Name(name, _) => name[NAME_PREFIX.len()..].into(),
                _ => self.name.clone(),
            },
            arguments: self.arguments.iter().map(map_type).collect(),
            subject: map_type(&self.subject),
            ..self.clone()
        }
    }

    pub(crate) fn resolve_sorts(&self, symbol_table: &SymbolTable) -> Result<StrategyDeclaration> {
        let resolve = |declared_type| symbol_table.resolve_type(declared_type, &self.span);
        Ok(StrategyDeclaration {
            name: self.name.clone(),
            arguments: self.arguments.iter().map(resolve).collect::<Result<_>>()?,
            subject: resolve(&self.subject)?,
            metadata: self.metadata.clone(),
        })
    }
}

/// Parses `: A B @ S`. Without arguments, the colon is optional.
fn parse_types(stream: &mut TokenStream) -> Result<(Vec<Type>, Type)> {
    let mut arguments = Vec::new();
    stream.consume_if(":");
    while !stream.consume_if("@") {
        if stream.is_at_end() {
            return Err(stream.make_expected_error("`@` and the sort of the subject"));
        }
        arguments.push(stream.parse_sort_or_kind()?);
    }
    Ok((arguments, stream.parse_sort_or_kind()?))
}

/// Parses `a to b` or `a : A B @ S to b`, which follow `strat` in a renaming or a view.
pub(crate) fn parse_strategy_mapping(stream: &mut TokenStream) -> Result<MappingItem> {
    let from = add_name_prefix(&stream.parse_identifier("the name of a strategy")?.name);
    let mut types = Vec::new();
    if stream.peek() != "to" {
        types = parse_types(stream)?.0;
        types.push(Type::Any);
    }
    stream.expect_token("to")?;
    let to = add_name_prefix(&stream.parse_identifier("the name of a strategy")?.name);
    Ok(MappingItem::Operator { from, types, to, layout: SyntaxAttributes::default() })
}

/// The `sd` and `csd` statements that are written in one module.
#[derive(Default)]
pub(crate) struct StrategyBody {
    pub statements: Vec<StatementAst>,
    pub parsed: OnceLock<Result<Vec<StrategyDefinition>>>,
}

/// The names that a strategy expression of a module can use.
pub(crate) struct StrategyScope {
    pub labels: FxHashSet<Name>,
    pub declarations: Vec<StrategyDeclaration>,
}

impl StrategyScope {
    pub(crate) fn from_node(node: &ModuleNode) -> Result<StrategyScope> {
        let (symbol_table, modules) = (node.get_symbol_table()?, node.collect_transitive_imports());
        let declarations = modules.iter().flat_map(|module| &module.declarations.strategies);
        Ok(StrategyScope {
            labels: modules.iter().flat_map(|module| &module.declarations.labels).cloned().collect(),
            declarations: declarations.map(|it| it.resolve_sorts(symbol_table)).collect::<Result<_>>()?,
        })
    }

    /// Returns true if a strategy `name` takes arguments of the kinds of `arguments`.
    pub(crate) fn declares_call(&self, symbol_table: &SymbolTable, name: &str, arguments: &[Term]) -> bool {
        let kinds = || arguments.iter().map(|argument| symbol_table.get_kind(argument.sort()));
        let mut named = self.declarations.iter().filter(|declaration| &*declaration.name == name);
        named.any(|declaration| declaration.arguments.iter().map(|sort| symbol_table.get_kind(*sort)).eq(kinds()))
    }
}

pub(crate) fn make_unbound_variable_error(variable: &Term, span: &Span) -> Error {
    let name = if let Head::Variable(name) = variable.head() { name } else { "" };
    span.error(format!("the variable `{name}` is used before it is bound"))
        .help("bind it in the arguments of the definition, in a condition with `:=`, or in the pattern of `matchrew`")
}

impl ModuleNode {
    /// Returns the strategy definitions written in this node, excluding its imports.
    pub(crate) fn get_strategy_definitions(&self) -> Result<&[StrategyDefinition]> {
        let Some(body) = self.body().map(|body| &body.strategies) else { return Ok(&[]) };
        body.parsed.get_or_init(|| self.parse_strategy_definitions(body)).as_deref().map_err(Clone::clone)
    }

    fn parse_strategy_definitions(&self, body: &StrategyBody) -> Result<Vec<StrategyDefinition>> {
        if body.statements.is_empty() {
            return Ok(Vec::new());
        }
        let (symbol_table, scope) = (self.get_symbol_table()?, StrategyScope::from_node(self)?);
        let mut parser = StrategyParser::new(symbol_table, &symbol_table.variables, &scope);
        let (mut definitions, mut diagnostics) = (Vec::new(), Diagnostics::default());
        for statement in &body.statements {
            let Some(mut definition) = diagnostics.record_result(parser.parse_definition(statement)) else { continue };
            if let (false, Err(variable)) = (definition.attributes.nonexec, definition.collect_bound_variables()) {
                definition.attributes.nonexec = true;
                if !self.is_theory {
                    diagnostics.push(make_unbound_variable_error(&variable, &definition.attributes.span));
                }
            }
            definitions.push(definition);
        }
        diagnostics.take_result().map(|()| definitions)
    }

    /// Returns the strategy definitions of this node and of its imports, in the order of `flatten_theory`.
    pub(crate) fn flatten_strategy_definitions(&self) -> Result<Vec<StrategyDefinition>> {
        let mut definitions = self.get_strategy_definitions()?.to_vec();
        for module in self.collect_transitive_imports() {
            let (source, chain) = module.find_original();
            if source.id != self.id
                && let imported @ [_, ..] = source.get_strategy_definitions()?
            {
                let mut translator = Translator::new(source.get_symbol_table()?, &chain, self.get_symbol_table()?);
                for definition in imported {
                    definitions.extend(translator.translate_definition(definition)?);
                }
            }
        }
        Ok(definitions)
    }
}

impl Module {
    /// Returns the strategy definitions of this module and of its imports.
    pub fn collect_strategy_definitions(&self) -> Result<Vec<StrategyDefinition>> {
        self.node.flatten_strategy_definitions()
    }

    /// Returns one line for each strategy of this module and of its imports.
    pub fn print_strategy_declarations(&self) -> Result<Vec<String>> {
        let print_declaration = |it: &StrategyDeclaration| {
            let arguments: String = it.arguments.iter().map(|sort| format!("{} ", self.print_sort(*sort))).collect();
            let separator = if arguments.is_empty() { "" } else { ": " };
            format!("strat {} {separator}{arguments}@ {} .", it.name, self.print_sort(it.subject))
        };
        Ok(StrategyScope::from_node(&self.node)?.declarations.iter().map(print_declaration).collect())
    }

    /// Returns one line for each strategy definition of this module and of its imports.
    pub fn print_strategy_definitions(&self) -> Result<Vec<String>> {
        let print_definition = |it: &StrategyDefinition| {
            let patterns = it.patterns.iter().map(|pattern| self.print_term(pattern)).join(", ");
            let call = if patterns.is_empty() { it.name.to_string() } else { format!("{}({patterns})", it.name) };
            let label = it.attributes.label.as_ref().map(|label| format!(" [{label}] :")).unwrap_or_default();
            let mut text = format!("sd{label} {call} := {}", self.print_strategy(&it.body, PrintOptions::default())?);
            if !it.conditions.is_empty() {
                text = format!("c{text} if {}", self.print_condition(&it.conditions));
            }
            Ok(text + if it.attributes.nonexec { " [nonexec] ." } else { " ." })
        };
        self.collect_strategy_definitions()?.iter().map(print_definition).collect()
    }

    /// Parses a strategy expression that has no free variable.
    pub fn parse_strategy(&self, tokens: &Tokens) -> Result<Strategy> {
        let scope = StrategyScope::from_node(&self.node)?;
        let strategy =
            StrategyParser::new(&self.symbol_table, &self.symbol_table.variables, &scope).parse_strategy(tokens)?;
        match strategy.find_unbound_variable(&[]) {
            Some(variable) => Err(make_unbound_variable_error(&variable, &tokens.span())),
            None => Ok(strategy),
        }
    }

    pub fn print_strategy(&self, strategy: &Strategy, options: PrintOptions) -> Result<String> {
        let print_term = |term: &Term| {
            let mut text = String::new();
            self.print_into(&mut text, term, options);
            text
        };
        Ok(format_strategy(&self.symbol_table, &StrategyScope::from_node(&self.node)?, strategy, &print_term))
    }
}
