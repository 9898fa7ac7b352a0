//! Operator declarations and their attributes.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tickwright_core::diagnostic::{Error, Result};
use tickwright_term::hook::Hook;
use tickwright_term::signature::Role;

use crate::declaration::{Gather, IdentityAst, MixfixSyntax, Operator, OperatorAttributes, SyntaxAttributes, Type};
use crate::lexeme;
use crate::name::{self, PLACEHOLDER};
use crate::token::Tokens;
use crate::token_stream::{SpannedName, TokenStream};

#[rustfmt::skip]
const ATTRIBUTES: &[&str] = &[
    "assoc", "associative", "comm", "commutative", "id:", "identity:", "idem", "idempotent", "iter", "iterated", "left",
    "right", "prec", "precedence", "gather", "metadata", "strat", "strategy", "frozen", "poly", "polymorphic", "ctor",
    "constructor", "latex", "special", "config", "configuration", "obj", "object", "msg", "message", "portal", "ditto",
    "format", "memo", "pconst", "rpo",
];

/// An operator's name, which may stand in parentheses.
pub(crate) fn parse_operator_name(tokens: &Tokens) -> SpannedName {
    let is_wrapped =
        tokens.len() > 2 && tokens.text(0) == "(" && tokens.find_closing_parenthesis(0) == Some(tokens.len() - 1);
    let words = if is_wrapped { tokens.slice(1..tokens.len() - 1) } else { tokens.clone() };
    SpannedName { name: name::make_operator_name(words.texts()), span: tokens.span() }
}

/// Reads a declaration from just after its keyword.
pub(crate) fn parse_declaration(stream: &mut TokenStream, warnings: &mut Vec<Error>) -> Result<Vec<Operator>> {
    let tokens = stream.tokens.clone();
    let (colon, mut types) = parse_types(stream)?;
    let arity = types.len() - 1;
    let mut attributes = AttributeParser::new(arity);
    if tokens.text(0).starts_with("msg") {
        (attributes.properties.role, attributes.properties.constructor) = (Role::Message, true);
    }
    if stream.consume_if("[") {
        attributes.parse_list(stream)?;
    }
    stream.expect_end()?;
    warnings.append(&mut attributes.warnings);
    let AttributeParser { properties, layout, polymorphic, .. } = attributes;
    for position in polymorphic {
        let declared_type = std::mem::replace(&mut types[position.checked_sub(1).unwrap_or(arity)], Type::Any);
        stream.referenced_sorts.retain(|sort| !declared_type.sorts().contains(&sort.name));
    }
    for (axiom, _) in properties.axiom_flags().into_iter().filter(|(_, holds)| *holds) {
        let (needed, words) = if axiom == "iter" { (1, "one argument") } else { (2, "two arguments") };
        if arity != needed {
            return Err(tokens.span().error(format!("`{axiom}` needs an operator of {words}, and this has {arity}")));
        }
    }
    let names = tokens.slice(1..colon);
    let names =
        if tokens.text(0).ends_with('s') { parse_operator_names(names)? } else { vec![parse_operator_name(&names)] };
    let properties = Arc::new(properties);
    let declare = |SpannedName { name, span }| {
        let syntax = MixfixSyntax::new(name, arity, layout.clone());
        let placeholder_count =
            name::split_mixfix_name(&syntax.name).into_iter().filter(|item| *item == PLACEHOLDER).count();
        if placeholder_count != arity && placeholder_count > 0 {
            let message =
                format!("this name has {placeholder_count} `_` for {arity} arguments, so it has only a prefix form");
            warnings.push(span.error(message).help("each `_` stands for an argument; join words with `-`"));
        }
        Operator { syntax, types: types.clone(), properties: properties.clone(), span }
    };
    Ok(names.into_iter().map(declare).collect())
}

/// A name may contain colons, so the types start after the first colon that is followed by valid types.
fn parse_types(stream: &mut TokenStream) -> Result<(usize, Vec<Type>)> {
    let mut first_error = None;
    for colon in stream.tokens.find_positions(&[":"]).into_iter().filter(|&colon| colon > 1) {
        stream.position = colon + 1;
        stream.referenced_sorts.clear();
        match stream.parse_arrow_types() {
            Ok(_) if stream.referenced_sorts.iter().any(|sort| &*sort.name == PLACEHOLDER) => {}
            Ok(types) => return Ok((colon, types)),
            Err(error) => _ = first_error.get_or_insert(error),
        }
        // Stop at the next declaration, so that its colon does not mask a missing period.
        if stream.tokens.slice(colon..).texts().take_while(|token| *token != PLACEHOLDER).any(|token| token == "op") {
            break;
        }
    }
    stream.referenced_sorts.clear();
    Err(first_error.unwrap_or_else(|| {
        let error = stream.tokens.span().error("expected `:` after the name of the operator");
        error.help("write `op f : A B -> C .`, with spaces around the colon")
    }))
}

fn parse_operator_names(tokens: Tokens) -> Result<Vec<SpannedName>> {
    let mut stream = TokenStream::new(tokens);
    let mut names = Vec::new();
    while !stream.is_at_end() {
        let start = stream.position;
        if stream.peek() == "(" {
            stream.parse_parenthesized()?;
        } else {
            stream.position += 1;
        }
        names.push(parse_operator_name(&stream.tokens.slice(start..stream.position)));
    }
    Ok(names)
}

pub(crate) struct AttributeParser {
    /// Unknown in a renaming.
    arity: Option<usize>,
    properties: OperatorAttributes,
    pub layout: SyntaxAttributes,
    /// The result is position 0.
    polymorphic: Vec<usize>,
    warnings: Vec<Error>,
}

impl AttributeParser {
    pub(crate) fn new(arity: impl Into<Option<usize>>) -> AttributeParser {
        let (properties, layout, polymorphic, warnings) = Default::default();
        AttributeParser { arity: arity.into(), properties, layout, polymorphic, warnings }
    }

    /// Reads from just after the `[`.
    pub(crate) fn parse_list(&mut self, stream: &mut TokenStream) -> Result<()> {
        while !stream.consume_if("]") {
            self.parse_attribute(stream)?;
        }
        Ok(())
    }

    fn parse_attribute(&mut self, stream: &mut TokenStream) -> Result<()> {
        let arity = self.arity.unwrap_or(0);
        let properties = &mut self.properties;
        let token = stream.parse_identifier("an attribute or `]`")?;
        match &*token.name {
            "assoc" | "associative" => properties.associative = true,
            "comm" | "commutative" => properties.commutative = true,
            "idem" | "idempotent" => properties.idempotent = true,
            "iter" | "iterated" => properties.iterated = true,
            "ctor" | "constructor" => properties.constructor = true,
            "memo" => properties.memo = true,
            "ditto" => properties.ditto = true,
            "pconst" => properties.parameter_constant = true,
            "config" | "configuration" => properties.role = Role::Configuration,
            "obj" | "object" => properties.role = Role::Object,
            "msg" | "message" => properties.role = Role::Message,
            "portal" => {}
            side @ ("id:" | "identity:" | "left" | "right") => {
                if !side.ends_with(':') && !stream.consume_if("identity:") {
                    stream.expect_token("id:")?;
                }
                let rest = stream.remaining_tokens();
                let next = rest.iter_top_level().find(|&at| at > 0 && ATTRIBUTES.contains(&rest.text(at)));
                let length = next.or(rest.find_positions(&["]"]).pop()).filter(|&length| length > 0);
                let tokens = rest.slice(..length.ok_or_else(|| stream.make_expected_error("an identity and `]`"))?);
                stream.position += tokens.len();
                let (left, right) = properties.identity.as_ref().map_or((false, false), |it| (it.left, it.right));
                let (left, right) = (left || side != "right", right || side != "left");
                properties.identity = Some(IdentityAst { tokens, left, right });
            }
            "prec" | "precedence" => self.layout.precedence = Some(stream.parse_number(0..=127)? as u8),
            "gather" => self.layout.gather = parse_gather(&stream.parse_parenthesized()?, self.arity)?,
            "format" => self.layout.format = stream.parse_parenthesized()?.texts().map(Into::into).collect(),
            "strat" | "strategy" => {
                // Maude skips the position after the last, and ignores the attribute if it has a higher one.
                let steps = parse_positions(stream, 0..=arity, &mut self.warnings)?;
                let is_valid = steps.iter().all(|step| *step <= arity + 1);
                let to_step = |step: &usize| (*step <= arity).then_some(*step as u32);
                properties.strategy = steps.iter().filter(|_| is_valid).filter_map(to_step).collect();
            }
            "frozen" => {
                let mut listed = (1..=arity).collect();
                if stream.peek() == "(" {
                    listed = parse_positions(stream, 1..=arity, &mut self.warnings)?;
                }
                if !listed.iter().all(|position| (1..=arity).contains(position)) {
                    listed.clear();
                }
                properties.frozen = (1..=arity).map(|position| listed.contains(&position)).collect();
            }
            "poly" | "polymorphic" => self.polymorphic = parse_numbers(stream, 0, arity)?,
            "metadata" => {
                let text = lexeme::parse_string(&stream.parse_identifier("a value")?.name);
                properties.metadata = text.map(|text| String::from_utf8_lossy(&text).into_owned());
            }
            "rpo" => _ = stream.parse_identifier("a value")?,
            "latex" => _ = stream.parse_parenthesized()?,
            "special" => {
                let tokens = stream.parse_parenthesized()?;
                (properties.hook, properties.hook_name) = (parse_hook(&tokens)?, Some(get_hook_name(&tokens).into()));
            }
            unknown => {
                let error = token.span.error(format!("`{unknown}` is not an attribute of operators"));
                return Err(error.suggest(unknown, ATTRIBUTES));
            }
        }
        Ok(())
    }
}

fn parse_numbers(stream: &mut TokenStream, min: usize, max: usize) -> Result<Vec<usize>> {
    let mut inside = TokenStream::new(stream.parse_parenthesized()?);
    std::iter::from_fn(|| (!inside.is_at_end()).then(|| inside.parse_number(min..=max))).collect()
}

/// Parses a list of argument positions, with a warning for each that is not in `valid`.
fn parse_positions(
    stream: &mut TokenStream,
    valid: RangeInclusive<usize>,
    warnings: &mut Vec<Error>,
) -> Result<Vec<usize>> {
    let start = stream.position + 1;
    let positions = parse_numbers(stream, 0, u32::MAX as usize)?;
    for (index, position) in positions.iter().enumerate().filter(|(_, position)| !valid.contains(position)) {
        let warning = stream.tokens.span_at(start + index).error(format!("the operator has no argument {position}"));
        warnings.push(warning.help("as in Maude, the position or its whole attribute is ignored"));
    }
    Ok(positions)
}

fn parse_gather(tokens: &Tokens, arity: Option<usize>) -> Result<Vec<Gather>> {
    let letter = |letter| match letter {
        'e' => Ok(Gather::Lower),
        'E' => Ok(Gather::LowerOrEqual),
        '&' => Ok(Gather::Any),
        _ => Err(tokens.span().error("a gathering pattern is made of `e`, `E` and `&`")),
    };
    let gather: Vec<Gather> = tokens.texts().flat_map(str::chars).map(letter).collect::<Result<_>>()?;
    match arity {
        Some(arity) if arity != gather.len() => {
            Err(tokens.span().error(format!("expected one letter for each of the {arity} arguments")))
        }
        _ => Ok(gather),
    }
}

fn get_hook_name(tokens: &Tokens) -> &str {
    tokens.text(usize::from(tokens.text(0) == "id-hook"))
}

/// Accepts the prelude's hook names, and those of Maude's hooks that models commonly declare.
pub(crate) fn parse_hook(tokens: &Tokens) -> Result<Option<Hook>> {
    let name = get_hook_name(tokens);
    let hook = match name {
        "ObjectConstructorSymbol" => return Ok(None),
        "SystemTrue" => Some(Hook::True),
        "SystemFalse" => Some(Hook::False),
        "BranchSymbol" => Some(Hook::If),
        "CounterSymbol" => Some(Hook::Counter),
        "RandomOpSymbol" => Some(Hook::Random),
        _ => Hook::from_name(name),
    };
    let make_error = || tokens.slice(..2).span().error(format!("the built-in operator `{name}` is not supported"));
    hook.map(Some).ok_or_else(make_error)
}
