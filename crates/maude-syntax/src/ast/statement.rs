//! The keyword, label and attributes around the terms of a statement.

use tickwright_core::diagnostic::Result;

use crate::lexeme;
use crate::name::Name;
use crate::token::Tokens;
use crate::token_stream::TokenStream;

pub(crate) const ATTRIBUTES: &[&str] =
    &["owise", "otherwise", "nonexec", "label", "metadata", "print", "variant", "narrowing", "dnt"];

#[derive(Debug, Default)]
pub(crate) struct StatementAttributesAst {
    pub otherwise: bool,
    pub nonexec: bool,
    /// `dnt`: the objects stay as they are written.
    pub verbatim: bool,
    pub metadata: Option<String>,
    /// Strings and variables.
    pub print: Option<Tokens>,
}

#[derive(Debug)]
pub(crate) struct StatementAst {
    /// From the keyword on.
    pub tokens: Tokens,
    /// Without the label and the attributes.
    pub body: Tokens,
    pub label: Option<Name>,
    pub attributes: StatementAttributesAst,
}

impl StatementAst {
    pub(crate) fn parse(tokens: &Tokens) -> Result<StatementAst> {
        let (body, attributes) = (tokens.slice(1..), StatementAttributesAst::default());
        let mut statement = StatementAst { tokens: tokens.clone(), body, label: None, attributes };
        // `mb [x] : S` has no label.
        let has_other_colon = || tokens.find_positions(&[":"]).len() > 1;
        if tokens.text(1) == "["
            && tokens.matches_at(3, &["]", ":"])
            && (!tokens.text(0).ends_with("mb") || has_other_colon())
        {
            statement.label = Some(tokens.text(2).into());
            statement.body = tokens.slice(5..);
        }
        let body = &statement.body;
        if body.last() == "]" {
            let starts_attributes = |&at: &usize| body.text(at) == "[" && ATTRIBUTES.contains(&body.text(at + 1));
            let mut depth = 0;
            let opening = (0..body.len()).rev().find(|&at| {
                depth += i32::from(body.text(at) == "]") - i32::from(body.text(at) == "[");
                depth == 0
            });
            if let Some(opening) = opening.filter(starts_attributes) {
                let list = body.slice(opening + 1..body.len() - 1);
                // An index such as `A[label]` only looks like an attribute.
                if !matches!(list.last(), "label" | "metadata") {
                    statement.body = body.slice(..opening);
                    statement.parse_attributes(TokenStream::new(list))?;
                }
            }
        }
        Ok(statement)
    }

    fn parse_attributes(&mut self, mut stream: TokenStream) -> Result<()> {
        let attributes = &mut self.attributes;
        while !stream.is_at_end() {
            let token = stream.parse_identifier("an attribute")?;
            match &*token.name {
                "owise" | "otherwise" => attributes.otherwise = true,
                "nonexec" => attributes.nonexec = true,
                "dnt" => attributes.verbatim = true,
                "variant" | "narrowing" => {}
                "extension" if self.tokens.text(0).ends_with("sd") => {}
                "label" => self.label = Some(stream.parse_identifier("a label")?.name),
                "metadata" => {
                    let text =
                        lexeme::parse_string(stream.peek()).ok_or_else(|| stream.make_expected_error("a string"))?;
                    attributes.metadata = Some(String::from_utf8_lossy(&text).into_owned());
                    stream.position += 1;
                }
                "print" => {
                    let rest = stream.remaining_tokens();
                    let length = rest.texts().take_while(|token| !ATTRIBUTES.contains(token)).count();
                    attributes.print = Some(rest.slice(..length));
                    stream.position += length;
                }
                unknown => {
                    let error = token.span.error(format!("`{unknown}` is not an attribute of statements"));
                    return Err(error.suggest(unknown, ATTRIBUTES));
                }
            }
        }
        Ok(())
    }
}
