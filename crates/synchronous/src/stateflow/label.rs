//! The labels of states and transitions.

use tickwright_core::diagnostic::{Result, Span};

use crate::expression_languages::Dialect;
use crate::expression_languages::lexer::TokenKind;
use crate::expression_languages::syntax::{AstKind, AstNode, Parser, Statement};

const KEYWORDS: &[&str] = &["en", "entry", "du", "during", "ex", "exit", "bind"];

#[derive(Default)]
pub(crate) struct StateLabel {
    pub entry: Vec<Statement>,
    /// `during` and `on` actions in their order, each with the events that it waits for.
    pub during: Vec<(Vec<AstNode>, Vec<Statement>)>,
    pub exit: Vec<Statement>,
}

/// `events[condition]{condition_actions}/transition_actions`.
#[derive(Default)]
pub(crate) struct TransitionLabel {
    pub events: Vec<AstNode>,
    pub condition: Option<AstNode>,
    pub condition_actions: Vec<Statement>,
    pub transition_actions: Vec<Statement>,
}

impl TransitionLabel {
    pub(crate) fn is_unconditional(&self) -> bool {
        self.events.is_empty() && self.condition.is_none()
    }
}

pub(crate) fn parse_state_name(label: &str) -> &str {
    label
        .trim_start()
        .split(|character: char| !character.is_alphanumeric() && character != '_')
        .next()
        .unwrap_or_default()
}

fn is_at_keyword(parser: &mut Parser) -> bool {
    let next = parser.peek_nth(1).clone();
    (parser.next_is_any(KEYWORDS) && [":", ","].contains(&next.span.text()))
        || (parser.next_is_any(&["on"]) && next.kind == TokenKind::Name)
}

/// Actions without a keyword are entry actions. In newer charts they are during actions too, unless a `/` leads them.
pub(crate) fn parse_state_label(text: &Span, dialect: Dialect, is_new_format: bool) -> Result<StateLabel> {
    let mut parser = Parser::new(text, dialect)?;
    parser.skip_lines();
    let _ = parser.expect_name();
    let is_entry_only = parser.accept_token("/") || !is_new_format;
    let mut label = StateLabel { entry: parser.parse_statements(&is_at_keyword)?, ..StateLabel::default() };
    label.during.extend((!is_entry_only).then(|| (Vec::new(), label.entry.clone())));
    while !parser.is_at_end() {
        let (mut keywords, mut awaited) = (Vec::new(), Vec::new());
        while keywords.is_empty() || parser.accept_token(",") {
            let keyword = parser.expect_name()?;
            match keyword.text() {
                "on" => awaited.extend(parse_events(&mut parser)?),
                known if KEYWORDS.contains(&known) => {}
                _ => return Err(keyword.error("expected entry, during, exit or on")),
            }
            keywords.push(keyword.text()[..2].to_owned());
        }
        parser.expect_token(":")?;
        let body = parser.parse_statements(&is_at_keyword)?;
        let has = |keyword: &str| keywords.iter().any(|it| it == keyword);
        label.entry.extend(body.iter().filter(|_| has("en")).cloned());
        label.exit.extend(body.iter().filter(|_| has("ex")).cloned());
        if has("du") || has("on") {
            label.during.push((if has("du") { Vec::new() } else { awaited }, body));
        }
    }
    Ok(label)
}

/// Alternatives such as `E | after(3, tick)`. A square bracket after one starts the condition, and is no index.
fn parse_events(parser: &mut Parser) -> Result<Vec<AstNode>> {
    let mut events = Vec::new();
    while events.is_empty() || parser.accept_token("|") || parser.accept_token("||") {
        parser.skip_lines();
        if parser.accept_token("(") {
            events.push(parser.parse_bracketed(Parser::parse_expression)?);
            parser.expect_token(")")?;
            continue;
        }
        let mut event = AstNode { span: parser.expect_name()?, kind: AstKind::Name };
        for _ in 0..100 {
            if !parser.accept_token(".") {
                break;
            }
            let field = parser.expect_name()?;
            event = AstNode { span: event.span.join(&field), kind: AstKind::Field(event.into(), field) };
        }
        if parser.accept_token("(") {
            event = AstNode { span: event.span.clone(), kind: AstKind::Call(event.into(), parser.parse_list(")")?) };
        }
        events.push(event);
    }
    Ok(events)
}

pub(crate) fn parse_transition_label(text: &Span, dialect: Dialect) -> Result<TransitionLabel> {
    let (mut parser, mut label) = (Parser::new(text, dialect)?, TransitionLabel::default());
    // The editor's mark for a label that was never written.
    parser.accept_token("?");
    parser.skip_lines();
    if parser.peek().kind == TokenKind::Name || parser.next_is_any(&["("]) {
        label.events = parse_events(&mut parser)?;
    }
    parser.skip_lines();
    if parser.accept_token("[") {
        label.condition = parser
            .parse_bracketed(|it| if it.next_is_any(&["]"]) { Ok(None) } else { it.parse_expression().map(Some) })?;
        parser.expect_token("]")?;
    }
    parser.skip_lines();
    if parser.accept_token("{") {
        label.condition_actions = parser.parse_until(&["}"])?;
        parser.expect_token("}")?;
    }
    parser.skip_separators();
    if parser.accept_token("/") {
        label.transition_actions = parser.parse_until(&[])?;
    }
    parser.expect_end().map(|()| label)
}
