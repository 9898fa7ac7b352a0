//! Parses and checks the statements of one module, and translates them into the modules that import it.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tickwright_core::diagnostic::{Error, Result};
use tickwright_term::syntax::{Head, Term};
use tickwright_term::theory::{Attributes, Condition, Equation, Membership, PrintItem, Query, Rule, Theory};

use super::ast::statement::StatementAst;
use super::import_graph::{ModuleBody, ModuleNode};
use super::lexeme;
use super::mapping::Translator;
use super::object::complete_statement;
use super::parser::{Parse, ParseRequest, Parser, StartSymbol};
use super::symbol_table::SymbolTable;
use super::token::Tokens;
use super::token_stream::Diagnostics;

/// The statements written in one module.
pub(crate) struct Statements {
    /// The module's table, full or partial, over which `theory` is written.
    pub symbol_table: Arc<SymbolTable>,
    pub theory: Theory,
    pub warnings: Vec<Error>,
    /// The errors of the statements that are left out, if `ModuleBody::keeps_going`.
    pub dropped: Option<Error>,
}

impl Statements {
    pub(crate) fn new(symbol_table: &Arc<SymbolTable>, theory: Theory) -> Statements {
        Statements { symbol_table: symbol_table.clone(), theory, warnings: Vec::new(), dropped: None }
    }

    pub(crate) fn parse(node: &ModuleNode, text: &ModuleBody) -> Result<Statements> {
        Statements::parse_with_table(node, text, node.get_local_table()?)
    }

    fn parse_with_table(node: &ModuleNode, text: &ModuleBody, symbol_table: &Arc<SymbolTable>) -> Result<Statements> {
        let mut statements = Statements::new(symbol_table, make_empty_theory(symbol_table));
        let (mut parser, mut diagnostics) = (Parser::with_temporary_grammar(symbol_table), Diagnostics::default());
        for ast in &text.statements {
            let result = statements.add_statement(ast, &mut parser, symbol_table, node, text);
            if result.is_err() && symbol_table.is_partial {
                // An error names operators and sorts that the text may not mention.
                return Statements::parse_with_table(node, text, node.get_symbol_table()?);
            }
            diagnostics.record_result(result);
            if diagnostics.is_full() && !text.keeps_going {
                break;
            }
        }
        match diagnostics.take_result() {
            Err(error) if !text.keeps_going => Err(error),
            result => Ok(Statements { dropped: result.err(), ..statements }),
        }
    }

    fn add_statement(
        &mut self,
        ast: &StatementAst,
        parser: &mut Parser,
        symbol_table: &SymbolTable,
        node: &ModuleNode,
        text: &ModuleBody,
    ) -> Result<()> {
        let root = match ast.tokens.text(0) {
            "eq" => StartSymbol::Equation,
            "rl" => StartSymbol::Rule,
            "mb" => StartSymbol::Membership,
            "crl" => StartSymbol::ConditionalRule,
            "cmb" => StartSymbol::ConditionalMembership,
            _ => StartSymbol::ConditionalEquation,
        };
        let (span, is_rule) = (ast.tokens.span(), matches!(root, StartSymbol::Rule | StartSymbol::ConditionalRule));
        let (mut parse, ambiguity) = parser.parse_first(&ast.body, &ParseRequest::new(root))?;
        self.warnings.extend(ambiguity);
        if let Some(completion) = text.completion.filter(|_| !ast.attributes.verbatim) {
            self.warnings.extend(complete_statement(symbol_table, &mut parse, completion, &span).err());
        }
        let Parse { terms, sort, conditions } = parse;
        let mut terms = terms.into_iter();
        let (Some(pattern), right) = (terms.next(), terms.next()) else { return Err(span.error("expected a term")) };
        let left = Query { pattern, conditions };
        let mut nonexec = ast.attributes.nonexec;
        if !nonexec && let Err(error) = check_bindings(&left, None, right.as_ref(), &ast.body) {
            // Real-Time Maude chooses the duration of a tick, and a theory only states properties.
            let top = right.as_ref().and_then(Term::symbol).map(|symbol| &symbol_table.signature.symbol(symbol).name);
            nonexec = node.is_theory || is_rule && top.is_some_and(|name| &**name == "_in`time_");
            if !nonexec {
                return Err(error.help("if the statement is not meant to be run, mark it `[nonexec]`"));
            }
        }
        if ast.attributes.otherwise && (is_rule || sort.is_some()) {
            self.warnings.push(span.error("`owise` has no effect here: it is only for equations"));
        }
        let attributes = Attributes {
            span,
            label: ast.label.as_deref().map(Into::into),
            metadata: ast.attributes.metadata.clone(),
            print: ast
                .attributes
                .print
                .as_ref()
                .map_or(Ok(Vec::new()), |tokens| parse_print_items(tokens, parser, &left))?,
            nonexec,
        };
        match (right, sort) {
            (Some(right), _) if is_rule => {
                self.theory.rules.push(Rule { left, right, duration: None, weight: None, attributes })
            }
            (Some(right), _) => {
                self.theory.equations.push(Equation { left, right, otherwise: ast.attributes.otherwise, attributes })
            }
            (None, sort) => self.theory.memberships.extend(sort.map(|sort| Membership { left, sort, attributes })),
        }
        Ok(())
    }
}

pub(crate) fn make_empty_theory(symbol_table: &SymbolTable) -> Theory {
    Theory {
        signature: symbol_table.signature.clone(),
        memberships: Vec::new(),
        equations: Vec::new(),
        rules: Vec::new(),
    }
}

/// A variable that the statement does not have is left out, as in Maude.
fn parse_print_items(tokens: &Tokens, parser: &Parser, left: &Query) -> Result<Vec<PrintItem>> {
    let (mut items, mut position) = (Vec::new(), 0);
    while position < tokens.len() {
        if let Some(text) = lexeme::parse_string(tokens.text(position)) {
            items.push(PrintItem::Text(String::from_utf8_lossy(&text).into_owned()));
            position += 1;
            continue;
        }
        let (variable, end) = parser
            .parse_variable(tokens, position)
            .ok_or_else(|| tokens.span_at(position).error("expected a string or a variable"))?;
        let terms =
            [&left.pattern].into_iter().chain(left.conditions.iter().flat_map(super::parser::iter_condition_terms));
        items.extend(terms.flat_map(Term::subterms).contains(&variable).then(|| PrintItem::Variable(variable)));
        position = end;
    }
    Ok(items)
}

/// Checks that each variable other than `prebound` is bound, by the pattern or by a condition, before it is used.
pub(crate) fn check_bindings(
    left: &Query,
    prebound: Option<&Term>,
    right: Option<&Term>,
    tokens: &Tokens,
) -> Result<()> {
    let mut bound: FxHashSet<&Term> = left.pattern.iter_variables().chain(prebound).collect();
    let check = |bound: &FxHashSet<&Term>, term: &Term| {
        let Some(Head::Variable(name)) = term.iter_variables().find(|it| !bound.contains(it)).map(Term::head) else {
            return Ok(());
        };
        let mentions =
            |text: &str| text.strip_prefix(&**name).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'));
        let span = tokens
            .texts()
            .positions(mentions)
            .next_back()
            .map_or_else(|| tokens.span(), |position| tokens.span_at(position));
        let error = span.error(format!("the variable `{name}` is used before it is bound"));
        Err(error.help("bind it in the pattern, or in an earlier condition with `:=`"))
    };
    for condition in &left.conditions {
        match condition {
            Condition::Equal(first, second) => check(&bound, first).and_then(|()| check(&bound, second))?,
            Condition::Sort(term, _) => check(&bound, term)?,
            Condition::Match { pattern, subject } | Condition::Rewrite { subject, pattern } => {
                check(&bound, subject)?;
                bound.extend(pattern.iter_variables());
            }
        }
    }
    right.map_or(Ok(()), |right| check(&bound, right))
}

pub(crate) fn map_condition(condition: &Condition, mut map: impl FnMut(&Term) -> Result<Term>) -> Result<Condition> {
    Ok(match condition {
        Condition::Equal(first, second) => Condition::Equal(map(first)?, map(second)?),
        Condition::Match { pattern, subject } => Condition::Match { pattern: map(pattern)?, subject: map(subject)? },
        Condition::Rewrite { subject, pattern } => {
            Condition::Rewrite { subject: map(subject)?, pattern: map(pattern)? }
        }
        Condition::Sort(term, sort) => Condition::Sort(map(term)?, *sort),
    })
}

impl Translator<'_> {
    pub(crate) fn translate_query(&mut self, query: &Query) -> Result<Query> {
        Ok(Query {
            pattern: self.translate_term(&query.pattern)?,
            conditions: self.translate_conditions(&query.conditions)?,
        })
    }

    pub(crate) fn translate_conditions(&mut self, conditions: &[Condition]) -> Result<Vec<Condition>> {
        let condition = |condition| match map_condition(condition, |term| self.translate_term(term))? {
            Condition::Sort(term, sort) => Ok(Condition::Sort(term, self.translate_sort(sort)?)),
            condition => Ok(condition),
        };
        conditions.iter().map(condition).collect()
    }

    fn translate_attributes(&mut self, original: &Attributes) -> Result<Attributes> {
        let mut attributes = original.clone();
        attributes.label = attributes.label.map(|label| self.translate_label(&label));
        for item in &mut attributes.print {
            if let PrintItem::Variable(variable) = item {
                *variable = self.translate_term(variable)?;
            }
        }
        Ok(attributes)
    }

    fn append_translated(&mut self, from: &Theory, to: &mut Theory) -> Result<()> {
        for it in &from.memberships {
            let (left, sort, attributes) = (
                self.translate_query(&it.left)?,
                self.translate_sort(it.sort)?,
                self.translate_attributes(&it.attributes)?,
            );
            to.memberships.push(Membership { left, sort, attributes });
        }
        for it in &from.equations {
            let (left, right, attributes) = (
                self.translate_query(&it.left)?,
                self.translate_term(&it.right)?,
                self.translate_attributes(&it.attributes)?,
            );
            to.equations.push(Equation { left, right, otherwise: it.otherwise, attributes });
        }
        for it in &from.rules {
            let (left, right, attributes) = (
                self.translate_query(&it.left)?,
                self.translate_term(&it.right)?,
                self.translate_attributes(&it.attributes)?,
            );
            to.rules.push(Rule { left, right, duration: None, weight: None, attributes });
        }
        Ok(())
    }
}

/// Appends the statements of `module`, excluding its imports, to `theory`, which is over `symbol_table`.
fn append_statements(module: &ModuleNode, symbol_table: &Arc<SymbolTable>, theory: &mut Theory) -> Result<()> {
    let (source, chain) = module.find_original();
    let Some(statements) = source.get_statements()? else { return Ok(()) };
    if Arc::ptr_eq(&statements.symbol_table, symbol_table) {
        theory.memberships.extend_from_slice(&statements.theory.memberships);
        theory.equations.extend_from_slice(&statements.theory.equations);
        theory.rules.extend_from_slice(&statements.theory.rules);
        return Ok(());
    }
    let mut translator = Translator::new(&statements.symbol_table, &chain, symbol_table);
    translator.append_translated(&statements.theory, theory).map_err(|error| error.with_span(&module.span))
}

/// Returns the statements of `node`, excluding its imports, over its full `symbol_table`.
pub(crate) fn collect_own_statements(node: &ModuleNode, symbol_table: &Arc<SymbolTable>) -> Result<Theory> {
    let mut theory = make_empty_theory(symbol_table);
    append_statements(node, symbol_table, &mut theory).map(|()| theory)
}

/// Maude tries a module's own statements first, and then those of each import, innermost first.
pub(crate) fn flatten_theory(node: &ModuleNode, symbol_table: &Arc<SymbolTable>) -> Result<Theory> {
    let (mut theory, modules) = (collect_own_statements(node, symbol_table)?, node.collect_transitive_imports());
    let bodies = modules.iter().filter_map(|module| module.find_original().0.body());
    // Unused capacity is never touched, whereas each reallocation touches new pages.
    let statement_count = bodies.map(|body| body.statements.len()).sum();
    theory.equations.reserve(statement_count);
    for module in modules.into_iter().filter(|module| module.id != node.id) {
        append_statements(module, symbol_table, &mut theory)?;
    }
    Ok(theory)
}

#[cfg(test)]
mod tests {
    use tickwright_core::diagnostic::Span;

    use super::*;
    use crate::{Database, Item, Reader, prelude};

    /// Each statement needs a declaration that its tokens name only in part, or not at all.
    const INDIRECT_REFERENCES: &str = "
        omod BASE is protecting META-LEVEL + CONVERSION + LIST{Float} . sorts Unit A.B Spare .
          class Node | load : Nat, spare : Spare . op next : Unit -> Unit [iter] . ops x.y unit : -> Unit .
          op _before_ : Unit Unit -> Bool . op wrap : A.B -> Unit . op empty? : List{Float} -> Bool . endom
        omod USER is including BASE . msg ping : Oid -> Msg . op f : Unit -> Unit . op g : Rat -> Bool . var C : Node .
          rl ping(O:Oid) < O:Oid : C | > => < O:Oid : C | load : 3 > .
          eq f(next^3(unit)) = x.y.
          ceq f(wrap(X:A.B)) = (unit).Unit if _before_(unit, x.y) /\\ wrap(X:A.B) :: Unit .
          eq g(-1/2) = L:List`{Float`} == 1.5 2.5 [nonexec] .
          eq g(R:[Rat]) = if \"a\" == \"b\" then 'a.Nat =/= 'b else true fi .
        endom";

    #[test]
    fn partial_and_full_tables_give_the_same_statements() {
        let mut database = Database::new();
        for item in Reader::new(&Span::from_string("test", INDIRECT_REFERENCES)) {
            let Ok(Item::Unit(unit)) = item else { panic!("{item:?}") };
            database.define_unit(&unit).unwrap_or_else(|error| panic!("{}", error.render(false)));
        }
        let mut partial_names = Vec::new();
        for name in prelude::iter_names(false).chain(["USER"]) {
            let node = database.get_module(&Span::from_string("name", name)).unwrap().node.clone();
            if node.get_statements().unwrap().is_some_and(|statements| statements.symbol_table.is_partial) {
                let table = node.get_symbol_table().unwrap();
                let expected = Statements::parse_with_table(&node, node.body().unwrap(), table).unwrap().theory;
                let actual = collect_own_statements(&node, table).unwrap();
                let format_theory = |it: &Theory| format!("{:?}", (&it.memberships, &it.equations, &it.rules));
                assert_eq!(format_theory(&actual), format_theory(&expected), "{name}");
                partial_names.push(name);
            }
        }
        assert!(partial_names.contains(&"USER") && partial_names.len() > 3, "{partial_names:?}");
    }
}
