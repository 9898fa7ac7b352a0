//! The syntax of statements and functions.

use tickwright_core::diagnostic::{Result, Span};

use super::{AstKind, AstNode, Parser};
use crate::expression_languages::Dialect;

#[derive(Clone, Debug)]
pub(crate) enum Statement {
    Expression(AstNode),
    Assign(Vec<AstNode>, AstNode),
    If(Vec<(AstNode, Vec<Statement>)>, Vec<Statement>),
    For(Span, AstNode, Vec<Statement>),
    While(AstNode, Vec<Statement>),
    Persistent(Vec<Span>),
    /// `break`, `continue` or `return`.
    Jump(Span),
}

#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub name: Span,
    pub parameters: Vec<Span>,
    pub results: Vec<Span>,
    pub body: Vec<Statement>,
}

impl Parser {
    /// Parses statements until the end of the text, or until `is_terminator` returns true.
    pub(crate) fn parse_statements(&mut self, is_terminator: &dyn Fn(&mut Parser) -> bool) -> Result<Vec<Statement>> {
        self.parse_nested(false, false, |parser| {
            let mut statements = Vec::new();
            loop {
                parser.skip_separators();
                if parser.is_at_end() || is_terminator(parser) {
                    return Ok(statements);
                }
                if parser.accept_token("{") {
                    statements.extend(parser.parse_until(&["}"])?);
                    parser.expect_token("}")?;
                } else {
                    statements.push(parser.parse_statement()?);
                }
            }
        })
    }

    pub(crate) fn parse_until(&mut self, terminators: &[&str]) -> Result<Vec<Statement>> {
        self.parse_statements(&|parser| parser.next_is_any(terminators))
    }

    fn parse_body(&mut self) -> Result<Vec<Statement>> {
        let body = self.parse_until(&["end"])?;
        self.expect_token("end").map(|_| body)
    }

    pub(crate) fn parse_statement(&mut self) -> Result<Statement> {
        let keyword = if self.dialect == Dialect::Matlab { self.peek().span.text().to_owned() } else { String::new() };
        match keyword.as_str() {
            "if" | "switch" => self.parse_conditional(),
            "for" => {
                self.next_token();
                let bracketed = self.accept_token("(");
                let name = self.expect_name()?;
                self.expect_token("=")?;
                let range = self.parse_expression()?;
                if bracketed {
                    self.expect_token(")")?;
                }
                Ok(Statement::For(name, range, self.parse_body()?))
            }
            "while" => {
                self.next_token();
                Ok(Statement::While(self.parse_expression()?, self.parse_body()?))
            }
            "persistent" => {
                self.next_token();
                Ok(Statement::Persistent(std::iter::from_fn(|| self.expect_name().ok()).collect()))
            }
            "break" | "continue" | "return" => Ok(Statement::Jump(self.next_token())),
            _ => self.parse_assignment(),
        }
    }

    /// A `switch` becomes an `if` on equalities.
    fn parse_conditional(&mut self) -> Result<Statement> {
        let subject = if self.next_token().text() == "switch" { Some(self.parse_expression()?) } else { None };
        let (next, last) = if subject.is_some() { ("case", "otherwise") } else { ("elseif", "else") };
        let mut arms = Vec::new();
        self.skip_separators();
        while (arms.is_empty() && subject.is_none()) || self.accept_token(next) {
            let mut test = self.parse_expression()?;
            if let Some(subject) = &subject {
                test = AstNode { span: test.span.clone(), ..AstNode::new_binary("in", subject.clone(), test) };
            }
            arms.push((test, self.parse_until(&[next, last, "end"])?));
        }
        let otherwise = if self.accept_token(last) { self.parse_until(&["end"])? } else { Vec::new() };
        self.expect_token("end").map(|_| Statement::If(arms, otherwise))
    }

    fn parse_assignment(&mut self) -> Result<Statement> {
        let target = if self.next_is_any(&["["]) { self.parse_primary()? } else { self.parse_expression()? };
        let symbol = self.peek().span.clone();
        let op = match symbol.text() {
            "=" | ":=" => None,
            "+=" | "++" => Some("+"),
            "-=" | "--" => Some("-"),
            "*=" => Some("*"),
            "/=" => Some("/"),
            "|=" => Some("|"),
            "&=" => Some("&"),
            "^=" => Some("^"),
            _ => return Ok(Statement::Expression(target)),
        };
        self.next_token();
        let mut value = match symbol.text() {
            "++" | "--" => AstNode { span: symbol, kind: AstKind::Number(1.0) },
            _ => {
                self.skip_lines();
                self.parse_expression()?
            }
        };
        if let Some(op) = op {
            value = AstNode::new_binary(op, target.clone(), value);
        }
        Ok(match target.kind {
            AstKind::Matrix(rows) => Statement::Assign(rows.concat(), value),
            _ => Statement::Assign(vec![target], value),
        })
    }

    /// `[a, b] = f(x, y)`, in which the results and the parameters may be left out.
    pub(crate) fn parse_signature(&mut self) -> Result<Function> {
        self.skip_lines();
        let (results, head) = match self.parse_assignment()? {
            Statement::Assign(results, head) => (results, head),
            Statement::Expression(head) => (Vec::new(), head),
            _ => unreachable!("an assignment is one of these"),
        };
        let parameters = head.as_call().ok_or_else(|| head.span.error("expected the name of a function"))?.1;
        let names = |items: &[AstNode]| items.iter().map(|item| item.span.clone()).collect();
        Ok(Function {
            name: head.root_node().span.clone(),
            parameters: names(parameters),
            results: names(&results),
            body: Vec::new(),
        })
    }

    /// The functions of a MATLAB file. The first is the main one.
    pub(crate) fn parse_functions(&mut self) -> Result<Vec<Function>> {
        let mut functions = Vec::new();
        self.skip_separators();
        while functions.is_empty() || !self.is_at_end() {
            self.expect_token("function")?;
            let signature = self.parse_signature()?;
            functions.push(Function { body: self.parse_until(&["end", "function"])?, ..signature });
            self.accept_token("end");
            self.skip_separators();
        }
        Ok(functions)
    }
}
