//! Module expressions, and the items of renamings and views.

use tickwright_core::diagnostic::{Result, Span};

use super::operator::{AttributeParser, parse_operator_name};
use crate::declaration::{SyntaxAttributes, Type};
use crate::name::{self, Name};
use crate::strategy::parse_strategy_mapping;
use crate::token::Tokens;
use crate::token_stream::{SpannedName, TokenStream};

/// Deeper expressions are rejected, so that evaluating one needs little stack.
const MAX_DEPTH: usize = 64;

#[derive(Debug)]
pub(crate) struct Spanned<T> {
    pub value: T,
    pub span: Span,
}

#[derive(Debug)]
pub(crate) enum ModuleExpressionKind {
    Named(SpannedName),
    Sum(Vec<ModuleExpression>),
    Renamed(Box<ModuleExpression>, Vec<Spanned<MappingItem>>),
    /// The arguments are views, parameters, or instances of views.
    Instance(Box<ModuleExpression>, Vec<ModuleExpression>),
}

pub(crate) type ModuleExpression = Spanned<ModuleExpressionKind>;

impl ModuleExpression {
    pub(crate) fn parse(stream: &mut TokenStream) -> Result<ModuleExpression> {
        ModuleExpression::parse_sum(stream, 0)
    }

    fn from_start(start: usize, stream: &TokenStream, value: ModuleExpressionKind) -> ModuleExpression {
        Spanned { value, span: stream.tokens.slice(start..stream.position).span() }
    }

    fn parse_sum(stream: &mut TokenStream, depth: usize) -> Result<ModuleExpression> {
        let start = stream.position;
        let mut parts = vec![ModuleExpression::parse_summand(stream, depth)?];
        while stream.consume_if("+") {
            parts.push(ModuleExpression::parse_summand(stream, depth)?);
        }
        Ok(if parts.len() == 1 {
            parts.remove(0)
        } else {
            ModuleExpression::from_start(start, stream, ModuleExpressionKind::Sum(parts))
        })
    }

    fn parse_summand(stream: &mut TokenStream, depth: usize) -> Result<ModuleExpression> {
        let start = stream.position;
        let mut expression = if depth < MAX_DEPTH && stream.consume_if("(") {
            let inner = ModuleExpression::parse_sum(stream, depth + 1)?;
            stream.expect_token(")")?;
            inner
        } else {
            let name = stream.parse_identifier("the name of a module")?;
            ModuleExpression::from_start(start, stream, ModuleExpressionKind::Named(name))
        };
        for depth in depth + 1..MAX_DEPTH {
            let kind = if stream.consume_if("*") {
                ModuleExpressionKind::Renamed(Box::new(expression), parse_renaming(&stream.parse_parenthesized()?)?)
            } else if stream.consume_if("{") {
                let arguments =
                    stream.parse_comma_separated(|stream| ModuleExpression::parse_summand(stream, depth))?;
                stream.expect_token("}")?;
                ModuleExpressionKind::Instance(Box::new(expression), arguments)
            } else if stream.peek() == "[" {
                let error = expression.span.error(format!("`{}[...]` is not supported", expression.span.text()));
                return Err(error.help("declare the operators in a module; arguments go between `{` and `}`"));
            } else {
                return Ok(expression);
            };
            expression = ModuleExpression::from_start(start, stream, kind);
        }
        Err(expression.span.error(format!("a module expression may be nested at most {MAX_DEPTH} deep")))
    }
}

#[derive(Debug)]
pub(crate) enum MappingItem {
    Sort(Name, Name),
    Class(Name, Name),
    Label(Name, Name),
    /// Without types it concerns every operator of that name. An attribute's result is `Type::Any`.
    Operator {
        from: Name,
        types: Vec<Type>,
        to: Name,
        layout: SyntaxAttributes,
    },
}

fn parse_renaming(tokens: &Tokens) -> Result<Vec<Spanned<MappingItem>>> {
    let starts_item = |token: &str| matches!(token, "sort" | "op" | "msg" | "label" | "class" | "attr" | "strat");
    let commas = tokens.find_positions(&[","]).into_iter().filter(|&comma| starts_item(tokens.text(comma + 1)));
    let mut start = 0;
    let item = |end: usize| MappingItem::parse(tokens.slice(std::mem::replace(&mut start, end + 1)..end));
    commas.chain([tokens.len()]).map(item).collect()
}

impl MappingItem {
    pub(crate) fn parse(tokens: Tokens) -> Result<Spanned<MappingItem>> {
        let span = tokens.span();
        let mut stream = TokenStream::new(tokens);
        let keyword = stream.parse_identifier("`sort`, `op`, `label`, `strat`, `class`, `attr` or `msg`")?;
        let mut pair = || -> Result<(Name, Name)> {
            let from = stream.parse_sort()?.name;
            stream.expect_token("to")?;
            Ok((from, stream.parse_sort()?.name))
        };
        let value = match &*keyword.name {
            "sort" => pair().map(|(from, to)| MappingItem::Sort(from, to))?,
            "class" => pair().map(|(from, to)| MappingItem::Class(from, to))?,
            "label" => pair().map(|(from, to)| MappingItem::Label(from, to))?,
            "attr" => MappingItem::parse_attribute_mapping(&mut stream)?,
            "op" | "msg" => MappingItem::parse_operator_mapping(&mut stream)?,
            "strat" => parse_strategy_mapping(&mut stream)?,
            _ => return Err(keyword.span.error("expected `sort`, `op`, `label`, `strat`, `class`, `attr` or `msg`")),
        };
        stream.expect_end().map(|()| Spanned { value, span })
    }

    fn parse_attribute_mapping(stream: &mut TokenStream) -> Result<MappingItem> {
        let from = name::make_attribute_name(&stream.parse_identifier("the name of an attribute")?.name);
        let types = if stream.consume_if(":") { vec![stream.parse_sort_or_kind()?, Type::Any] } else { Vec::new() };
        // Full Maude names the class as well.
        if stream.consume_if(".") {
            stream.parse_sort()?;
        }
        stream.expect_token("to")?;
        let to = name::make_attribute_name(&stream.parse_identifier("the name of an attribute")?.name);
        let layout = SyntaxAttributes { gather: vec![crate::declaration::Gather::Any], ..SyntaxAttributes::default() };
        Ok(MappingItem::Operator { from, types, to, layout })
    }

    fn parse_operator_mapping(stream: &mut TokenStream) -> Result<MappingItem> {
        let tokens = stream.tokens.clone();
        let to_position = tokens.find_positions(&["to"]).into_iter().find(|&at| at > 1 && at + 1 < tokens.len());
        let to_position = to_position.ok_or_else(|| tokens.span().error("expected `to` and the new name"))?;
        let typed =
            tokens.slice(..to_position).find_positions(&[":"]).into_iter().filter(|&at| at > 1).find_map(|colon| {
                let mut types = TokenStream::new(tokens.slice(colon + 1..to_position));
                types.parse_arrow_types().ok().filter(|_| types.is_at_end()).map(|types| (colon, types))
            });
        let (name_end, types) = typed.unwrap_or((to_position, Vec::new()));
        let is_layout = |token: &str| matches!(token, "prec" | "precedence" | "gather" | "format" | "latex" | "rpo");
        let bracket = tokens
            .find_positions(&["["])
            .into_iter()
            .find(|&at| at > to_position + 1 && is_layout(tokens.text(at + 1)));
        let mut attributes = AttributeParser::new(None);
        stream.position = bracket.unwrap_or(tokens.len());
        let to = parse_operator_name(&tokens.slice(to_position + 1..stream.position)).name;
        if stream.consume_if("[") {
            attributes.parse_list(stream)?;
        }
        Ok(MappingItem::Operator {
            from: parse_operator_name(&tokens.slice(1..name_end)).name,
            types,
            to,
            layout: attributes.layout,
        })
    }
}
