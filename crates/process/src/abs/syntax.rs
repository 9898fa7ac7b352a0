//! The AST of an ABS program. Types and annotations are dropped.

use tickwright_core::diagnostic::Span;

use super::value::Value;

#[derive(Default)]
pub(crate) struct Module {
    pub name: String,
    /// The modules that it imports anything from.
    pub imports: Vec<String>,
    pub constructors: Vec<Constructor>,
    pub functions: Vec<Function>,
    pub classes: Vec<Class>,
    /// The methods that its interfaces declare, each with its number of parameters.
    pub signatures: Vec<(Span, usize)>,
    pub main: Option<Statement>,
    /// The end of its file, if it is the last there.
    pub end: Option<Span>,
}

pub(crate) struct Constructor {
    pub name: Span,
    /// The accessor of each argument that has one.
    pub arguments: Vec<Option<Span>>,
}

pub(crate) struct Function {
    pub name: Span,
    /// The functions that it takes in a first pair of brackets.
    pub function_parameters: Vec<Span>,
    pub parameters: Vec<Span>,
    pub body: Term,
}

pub(crate) struct Class {
    pub name: Span,
    pub parameters: Vec<Span>,
    pub fields: Vec<(Span, Option<Term>)>,
    pub init: Option<Statement>,
    pub methods: Vec<Method>,
}

pub(crate) struct Method {
    pub name: Span,
    pub parameters: Vec<Span>,
    pub body: Statement,
}

pub(crate) struct Statement {
    pub span: Span,
    pub kind: StatementKind,
}

pub(crate) enum StatementKind {
    Block(Vec<Statement>),
    Declare(Span, Option<Term>),
    Assign(Term, Term),
    Evaluate(Term),
    If(Term, Box<Statement>, Option<Box<Statement>>),
    While(Term, Box<Statement>),
    Foreach {
        item: Span,
        index: Option<Span>,
        list: Term,
        body: Box<Statement>,
    },
    Switch(Term, Vec<(Pattern, Statement)>),
    Await(Vec<Guard>),
    Suspend,
    /// Time passes while the task keeps its processor.
    Duration,
    Return(Term),
    Assert(Term),
    Throw,
}

pub(crate) enum Guard {
    Future(Term),
    Test(Term),
    Time,
}

pub(crate) struct Term {
    pub span: Span,
    pub kind: TermKind,
}

pub(crate) enum TermKind {
    Literal(Value),
    Variable,
    This,
    Group(Box<Term>),
    Field(Box<Term>, Span),
    Construct(Span, Vec<Term>),
    /// A function or an operator.
    Apply(Span, Vec<Term>),
    /// `map(f)(list)`: functions, then values.
    CallHigherOrder(Span, Vec<Term>, Vec<Term>),
    Lambda(Vec<Span>, Box<Term>),
    /// The square brackets of `list[1, 2]`.
    ListLiteral(Vec<Term>),
    /// The parts of a string in backticks.
    Template(Vec<Term>),
    If(Box<[Term; 3]>),
    Let(Span, Box<[Term; 2]>),
    Case(Box<Term>, Vec<(Pattern, Term)>),
    New {
        class: Span,
        local: bool,
        arguments: Vec<Term>,
    },
    Call {
        target: Box<Term>,
        method: Span,
        arguments: Vec<Term>,
        call_kind: CallKind,
    },
    Get(Box<Term>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallKind {
    Asynchronous,
    Synchronous,
    Awaited,
}

pub(crate) enum Pattern {
    Any,
    /// It binds a new name, or compares with one that is in scope.
    Variable(Span),
    Literal(Term),
    Construct(Span, Vec<Pattern>),
}
