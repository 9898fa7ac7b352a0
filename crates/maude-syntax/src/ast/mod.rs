//! The abstract syntax of modules and views. Terms stay as tokens until the signature is known.

pub(crate) mod expression;
pub(crate) mod operator;
pub(crate) mod statement;

use tickwright_core::diagnostic::{Error, Result};

use self::expression::{MappingItem, ModuleExpression, Spanned};
use self::statement::StatementAst;
use super::declaration::{Declarations, Subsort, Type};
use super::name::Name;
use super::reader::ModuleSource;
use super::strategy::{StrategyBody, StrategyDeclarationAst};
use super::token::Tokens;
use super::token_stream::{Diagnostics, SpannedName, TokenStream};

#[rustfmt::skip]
const KEYWORDS: &[&str] = &[
    "eq", "op", "var", "vars", "ops", "ceq", "rl", "crl", "sort", "sorts", "subsort", "subsorts", "cq", "mb", "cmb",
    "pr", "protecting", "ex", "extending", "inc", "including", "us", "using", "gb", "generated-by", "msg", "msgs",
    "class", "subclass", "subclasses", "attr", "strat", "strats", "sd", "csd",
];

/// Adds a hint to `error` if the token at `position` suggests a missing period or a misspelt keyword.
pub(crate) fn add_period_hint(error: Error, tokens: &Tokens, position: usize) -> Error {
    let (token, next) = (tokens.text(position), tokens.text(position + 1));
    if token == "." && !next.is_empty() {
        error
            .help(format!("the period does not end a declaration, as `{next}` is not a declaration keyword"))
            .suggest(next, KEYWORDS)
    } else if position > 0 && tokens.text(position - 1) == "." {
        error.suggest(token, KEYWORDS)
    } else if position > 0 && KEYWORDS.contains(&token) {
        error.help(format!("is a period missing before `{token}`?"))
    } else {
        error
    }
}

/// Splits the `body` of a unit at each period that a keyword follows.
fn split_sentences(body: &Tokens, diagnostics: &mut Diagnostics) -> Vec<Tokens> {
    let (has_period, precedes_keyword) =
        (body.make_period_test(), |index: &usize| KEYWORDS.contains(&body.text(index + 1)));
    let is_balanced = body.find_unbalanced_parenthesis().is_none();
    let mut ends: Vec<usize> = match is_balanced {
        true => body.iter_top_level().filter(has_period).filter(precedes_keyword).collect(),
        false => (0..body.len()).filter(has_period).filter(precedes_keyword).collect(),
    };
    // Maude reads the names of variables up to a colon, even across a period.
    let (declares_variables, mut start) = (|index| matches!(body.text(index), "var" | "vars"), 0);
    ends.retain(|&end| {
        let has_colon = || (start..end).any(|index| body.text(index) == ":");
        let is_end = !declares_variables(start) || !declares_variables(end + 1) || has_colon();
        start = if is_end { end + 1 } else { start };
        is_end
    });
    ends.extend(body.len().checked_sub(1));
    let mut start = 0;
    let cut = |end: usize| {
        let sentence = body.slice(std::mem::replace(&mut start, end + 1)..=end);
        let missing = || sentence.span_at(sentence.len()).error("expected a period here");
        let unbalanced = if is_balanced { None } else { sentence.find_unbalanced_parenthesis() };
        diagnostics.record_result(unbalanced.map_or_else(|| sentence.strip_period().ok_or_else(missing), Err))
    };
    ends.into_iter().filter_map(cut).collect()
}

fn make_unknown_keyword_error(sentence: &Tokens, within: &str) -> Error {
    let keyword = sentence.text(0);
    if KEYWORDS.contains(&keyword) {
        sentence.span_at(0).error(format!("`{keyword}` is not allowed in {within}"))
    } else {
        sentence.span_at(0).error(format!("`{keyword}` is not a declaration keyword")).suggest(keyword, KEYWORDS)
    }
}

pub(crate) struct ParameterAst {
    pub name: SpannedName,
    pub theory: ModuleExpression,
}

/// Parses the name and the parameters. The returned stream excludes the unit's closing keyword.
fn parse_header(unit: &ModuleSource) -> Result<(TokenStream, SpannedName, Vec<ParameterAst>)> {
    let mut stream = TokenStream::new(unit.tokens.slice(1..unit.tokens.len() - 1));
    let name = stream.parse_identifier("a name")?;
    let mut parameters = Vec::new();
    if stream.consume_if("{") {
        parameters = stream.parse_comma_separated(|stream| {
            let name = stream.parse_identifier("the name of a parameter")?;
            stream
                .expect_token("::")
                .map_err(|error| error.help("write a parameter as `X :: TRIV`, with the spaces"))?;
            Ok(ParameterAst { name, theory: ModuleExpression::parse(stream)? })
        })?;
        stream.expect_token("}")?;
    }
    Ok((stream, name, parameters))
}

fn parse_variables(stream: &mut TokenStream, variables: &mut Vec<(SpannedName, Type)>) -> Result<()> {
    let mut names = vec![stream.parse_identifier("the name of a variable")?];
    while !stream.consume_if(":") {
        let spacing = |error: Error| error.help("write `vars X Y : Sort .`, with spaces around the colon");
        // Maude takes a comma for one more name, so `vars X, Y : Sort` works there.
        if !stream.consume_if(",") {
            names.push(stream.parse_identifier("`:`").map_err(spacing)?);
        }
    }
    let sort = stream.parse_sort_or_kind()?;
    variables.extend(names.into_iter().map(|name| (name, sort.clone())));
    stream.expect_end()
}

/// Maude takes a keyword in a list of sorts for one more sort, so `sort A sort B .` declares three.
fn parse_sorts(stream: &mut TokenStream, sorts: &mut Vec<Name>, warnings: &mut Vec<Error>) -> Result<()> {
    let mut keyword_error = None;
    loop {
        if stream.position > 1 && KEYWORDS.contains(&stream.peek()) {
            keyword_error.get_or_insert_with(|| stream.make_expected_error("a period"));
        }
        match (stream.peek() == ":" || stream.peek() == "<", stream.parse_sort(), &keyword_error) {
            (true, _, Some(error)) | (_, Err(_), Some(error)) => return Err(error.clone()),
            (_, sort, _) => sorts.push(sort?.name),
        }
        if stream.is_at_end() {
            warnings.extend(keyword_error.map(|error| error.help("as in Maude, each word up to the period is a sort")));
            return Ok(());
        }
    }
}

/// `A B < C < D`.
fn parse_subsorts(stream: &mut TokenStream, subsorts: &mut Vec<Subsort>) -> Result<()> {
    let mut levels = vec![vec![stream.parse_sort_reference()?]];
    while !stream.is_at_end() {
        if stream.consume_if("<") {
            levels.push(Vec::new());
        }
        if KEYWORDS.contains(&stream.peek()) {
            return Err(stream.make_expected_error("a period"));
        }
        let sort = stream.parse_sort_reference()?;
        levels.last_mut().into_iter().for_each(|level| level.push(sort.clone()));
    }
    if levels.len() < 2 {
        return Err(stream.make_expected_error("`<`").help("write `subsort A < B .`, with spaces around the `<`"));
    }
    for pair in levels.windows(2) {
        for (lower, upper) in itertools::iproduct!(&pair[0], &pair[1]) {
            subsorts.push(Subsort { lower: lower.clone(), upper: upper.clone(), span: stream.tokens.span() });
        }
    }
    Ok(())
}

pub(crate) struct Class {
    pub name: SpannedName,
    pub attributes: Vec<(SpannedName, Type)>,
}

fn parse_class(stream: &mut TokenStream) -> Result<Class> {
    let name = stream.parse_sort()?;
    let mut attributes = Vec::new();
    if stream.consume_if("|") && !stream.is_at_end() {
        attributes = stream.parse_comma_separated(|stream| {
            let name = stream.parse_identifier("the name of an attribute")?;
            stream
                .expect_token(":")
                .map_err(|error| error.help("write `name : Sort`, with spaces around the colon"))?;
            Ok((name, stream.parse_sort_or_kind()?))
        })?;
    }
    stream.expect_end().map(|()| Class { name, attributes })
}

pub(crate) struct ModuleAst {
    pub name: SpannedName,
    pub parameters: Vec<ParameterAst>,
    pub imports: Vec<ModuleExpression>,
    /// For each import: `protecting`, `extending`, `generated-by` or `including`.
    pub import_modes: Vec<&'static str>,
    pub declarations: Declarations,
    pub classes: Vec<Class>,
    pub subclasses: Vec<Subsort>,
    pub variables: Vec<(SpannedName, Type)>,
    pub statements: Vec<StatementAst>,
    pub strategies: StrategyBody,
    pub used_sorts: Vec<SpannedName>,
    /// The errors of the sentences that are left out.
    pub dropped: Option<Error>,
}

impl ModuleAst {
    pub(crate) fn parse(unit: &ModuleSource, warnings: &mut Vec<Error>) -> Result<ModuleAst> {
        let (mut stream, name, parameters) = parse_header(unit)?;
        stream.expect_token("is")?;
        let mut module = ModuleAst {
            name,
            parameters,
            imports: Vec::new(),
            import_modes: Vec::new(),
            strategies: StrategyBody::default(),
            declarations: Declarations::default(),
            classes: Vec::new(),
            subclasses: Vec::new(),
            variables: Vec::new(),
            statements: Vec::new(),
            used_sorts: Vec::new(),
            dropped: None,
        };
        let mut diagnostics = Diagnostics::default();
        for sentence in split_sentences(&stream.remaining_tokens(), &mut diagnostics) {
            let mut stream = TokenStream { position: 1, ..TokenStream::new(sentence) };
            diagnostics.record_result(module.add_declaration(&mut stream, warnings));
            module.used_sorts.append(&mut stream.referenced_sorts);
        }
        Ok(ModuleAst { dropped: diagnostics.take_result().err(), ..module })
    }

    fn add_declaration(&mut self, stream: &mut TokenStream, warnings: &mut Vec<Error>) -> Result<()> {
        let declarations = &mut self.declarations;
        match stream.tokens.text(0) {
            "pr" | "protecting" | "ex" | "extending" | "inc" | "including" | "us" | "using" | "gb" | "generated-by" => {
                self.import_modes.push(match stream.tokens.text(0) {
                    "pr" | "protecting" => "protecting",
                    "ex" | "extending" => "extending",
                    "gb" | "generated-by" => "generated-by",
                    _ => "including",
                });
                self.imports.push(ModuleExpression::parse(stream)?);
                stream.expect_end()?;
            }
            "sort" | "sorts" => parse_sorts(stream, &mut declarations.sorts, warnings)?,
            "subsort" | "subsorts" => parse_subsorts(stream, &mut declarations.subsorts)?,
            "subclass" | "subclasses" => parse_subsorts(stream, &mut self.subclasses)?,
            "class" => self.classes.push(parse_class(stream)?),
            "var" | "vars" => {
                parse_variables(stream, &mut self.variables)?;
                if let Some(&period) = stream.tokens.find_positions(&["."]).first() {
                    let warning = stream.tokens.span_at(period).error("expected ` : ` and a sort before this period");
                    warnings.push(warning.help("as in Maude, each word up to the next ` : ` is a variable"));
                }
            }
            "op" | "ops" | "msg" | "msgs" => {
                declarations.operators.extend(operator::parse_declaration(stream, warnings)?)
            }
            "eq" | "ceq" | "cq" | "rl" | "crl" | "mb" | "cmb" => {
                let statement = StatementAst::parse(&stream.tokens)?;
                declarations.labels.extend(statement.label.clone());
                self.statements.push(statement);
            }
            "strat" | "strats" => declarations.strategies.extend(StrategyDeclarationAst::parse_list(stream)?),
            "sd" | "csd" => self.strategies.statements.push(StatementAst::parse(&stream.tokens)?),
            _ => return Err(make_unknown_keyword_error(&stream.tokens, "a module")),
        }
        Ok(())
    }
}

pub(crate) struct ViewAst {
    pub name: SpannedName,
    pub parameters: Vec<ParameterAst>,
    pub from: ModuleExpression,
    pub to: ModuleExpression,
    pub variables: Vec<(SpannedName, Type)>,
    pub items: Vec<Spanned<MappingItem>>,
    /// The two sides of each `op t to term u`.
    pub terms: Vec<(Tokens, Tokens)>,
    /// The two sides of each `strat s to expr e`.
    pub expressions: Vec<(Tokens, Tokens)>,
}

impl ViewAst {
    pub(crate) fn parse(unit: &ModuleSource) -> Result<ViewAst> {
        let (mut stream, name, parameters) = parse_header(unit)?;
        stream.expect_token("from")?;
        let from = ModuleExpression::parse(&mut stream)?;
        stream.expect_token("to")?;
        let to = ModuleExpression::parse(&mut stream)?;
        stream.expect_token("is")?;
        let (mut variables, mut items, mut terms, mut expressions) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut diagnostics = Diagnostics::default();
        for sentence in split_sentences(&stream.remaining_tokens(), &mut diagnostics) {
            let keyword = if sentence.text(0) == "strat" { "expr" } else { "term" };
            let term_at =
                sentence.find_positions(&["to", keyword]).into_iter().find(|&position| position + 2 < sentence.len());
            match (sentence.text(0), term_at) {
                ("var" | "vars", _) => {
                    diagnostics
                        .record_result(parse_variables(&mut TokenStream::new(sentence.slice(1..)), &mut variables));
                }
                ("op" | "msg", Some(position)) => {
                    terms.push((sentence.slice(1..position), sentence.slice(position + 2..)))
                }
                ("strat", Some(position)) => {
                    expressions.push((sentence.slice(1..position), sentence.slice(position + 2..)))
                }
                ("sort" | "op" | "msg" | "class" | "attr" | "strat", _) => {
                    items.extend(diagnostics.record_result(MappingItem::parse(sentence)))
                }
                _ => diagnostics.push(make_unknown_keyword_error(&sentence, "a view")),
            }
        }
        diagnostics.take_result().map(|()| ViewAst { name, parameters, from, to, variables, items, terms, expressions })
    }
}
