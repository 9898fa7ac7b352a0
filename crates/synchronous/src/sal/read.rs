//! Parser and AST of SAL modules.

use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::time::Time;

use crate::expression_languages::Dialect;
use crate::expression_languages::lexer::TokenKind;
use crate::expression_languages::syntax::{AstNode, Parser};
use crate::ir::builder::SECTIONS;
use crate::ir::{PropertyKind, Role};

#[derive(Clone)]
pub(crate) enum TypeName {
    /// `bool`, `int`, `real` or a defined type, with its bounds if it has any.
    Named(Span, Vec<AstNode>),
    Enumeration(Vec<AstNode>),
}

pub(crate) struct Definition {
    pub name: Span,
    pub initially: Option<AstNode>,
    /// With whether it is written with `:=`, so that a name without a prime is the value before the step.
    pub value: Option<(AstNode, bool)>,
}

pub(crate) struct Instance {
    pub name: Span,
    pub module: Span,
    pub arguments: Vec<(Span, AstNode)>,
}

pub(crate) struct Module {
    pub name: Span,
    pub sample_time: Option<Time>,
    pub constants: Vec<(Span, AstNode)>,
    pub types: Vec<(Span, TypeName)>,
    pub variables: Vec<(Span, Role, TypeName)>,
    pub instances: Vec<Instance>,
    pub properties: Vec<(PropertyKind, Span, AstNode)>,
    pub definitions: Vec<Definition>,
}

pub(crate) fn parse_modules(file: &Span) -> Result<Vec<Module>> {
    let (mut parser, mut modules) = (Parser::new(file, Dialect::Sal)?, Vec::new());
    while modules.is_empty() || !parser.is_at_end() {
        modules.push(parse_module(&mut parser)?);
    }
    Ok(modules)
}

fn parse_dotted_name(parser: &mut Parser) -> Result<Span> {
    let mut name = parser.expect_name()?;
    while parser.accept_token(".") {
        name = name.join(&parser.expect_name()?);
    }
    Ok(name)
}

fn parse_equation(parser: &mut Parser) -> Result<(Span, AstNode)> {
    let name = parse_dotted_name(parser)?;
    parser.expect_token("=")?;
    Ok((name, parser.parse_expression()?))
}

fn parse_type(parser: &mut Parser) -> Result<TypeName> {
    parser.expect_token(":")?;
    if parser.accept_token("{") {
        return parser.parse_list("}").map(TypeName::Enumeration);
    }
    let name = parser.expect_name()?;
    let bounds = if parser.accept_token("in") {
        parser.expect_token("[").and_then(|_| parser.parse_list("]"))?
    } else {
        Vec::new()
    };
    Ok(TypeName::Named(name, bounds))
}

fn parse_module(parser: &mut Parser) -> Result<Module> {
    parser.expect_token("module")?;
    let (sample_time, constants, types, variables, instances, properties, definitions) = Default::default();
    let mut module = Module {
        name: parser.expect_name()?,
        sample_time,
        constants,
        types,
        variables,
        instances,
        properties,
        definitions,
    };
    loop {
        if !parser.next_is_any(SECTIONS) {
            return Err(parser.make_expected_error(&format!("one of {}", SECTIONS.join(", "))));
        }
        let section = parser.next_token();
        match section.text() {
            "end" => return parser.expect_token("module").map(|_| module),
            "type" => _ = parser.expect_token("definitions")?,
            "monitored" | "controlled" | "internal" => _ = parser.expect_token("variables")?,
            _ => {}
        }
        while !parser.is_at_end() && (!parser.next_is_any(SECTIONS) || parser.peek_nth(1).span.text() == ".") {
            parse_item(parser, section.text(), &mut module)?;
            parser.accept_token(";");
        }
    }
}

fn parse_item(parser: &mut Parser, section: &str, module: &mut Module) -> Result<()> {
    match section {
        "sample_time" => {
            let text = parser.parse_expression()?.span;
            let time = Time::parse(&text.text().replace(' ', "")).filter(|time| *time > Time::ZERO);
            module.sample_time =
                Some(time.ok_or_else(|| text.error("expected a time above zero, such as 0.1 or 1/40"))?);
        }
        "constants" | "functions" => module.constants.push(parse_equation(parser)?),
        "type" => module.types.push((parser.expect_name()?, parse_type(parser)?)),
        "assumptions" | "guarantees" => {
            let (name, test) = parse_equation(parser)?;
            module.properties.push((
                if section == "guarantees" { PropertyKind::Guarantee } else { PropertyKind::Assumption },
                name,
                test,
            ));
        }
        "instances" => {
            let name = parser.expect_name()?;
            parser.expect_token(":")?;
            let mut instance = Instance { name, module: parser.expect_name()?, arguments: Vec::new() };
            parser.expect_token("(")?;
            while !parser.accept_token(")") {
                instance.arguments.push(parse_equation(parser)?);
                parser.accept_token(",");
            }
            module.instances.push(instance);
        }
        "definitions" => {
            parser.expect_token("var")?;
            let name = parse_dotted_name(parser)?;
            let initially = parser.accept_token("initially").then(|| parser.parse_sum()).transpose()?;
            let has_value =
                initially.is_none() || parser.peek().kind == TokenKind::Symbol && !parser.next_is_any(&[";"]);
            let is_step = parser.accept_token(":=");
            if has_value && !is_step && !parser.accept_token("=") {
                return Err(parser.make_expected_error("`=` or `:=`"));
            }
            let value = has_value.then(|| parser.parse_expression()).transpose()?.map(|value| (value, is_step));
            module.definitions.push(Definition { name, initially, value });
        }
        _ => {
            let role = match section {
                "monitored" => Role::Input,
                "controlled" => Role::Output,
                _ => Role::State,
            };
            let mut names = vec![parse_dotted_name(parser)?];
            while parser.accept_token(",") {
                names.push(parse_dotted_name(parser)?);
            }
            let kind = parse_type(parser)?;
            module.variables.extend(names.into_iter().map(|name| (name, role, kind.clone())));
        }
    }
    Ok(())
}
