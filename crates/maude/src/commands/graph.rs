//! `set print graph on`: a result with each distinct subterm once.

use std::fmt::Write;

use dashu_int::UBig;
use indexmap::IndexMap;
use itertools::Itertools;
use tickwright_core::stack::ensure_stack;
use tickwright_maude_syntax::Module;
use tickwright_term::syntax::{Head, Term, TermView};

/// The subterms in discovery order, each with its argument indices and its symbol count.
type Nodes = IndexMap<Term, (Vec<usize>, UBig)>;

fn intern_subterm(module: &Module, term: &Term, nodes: &mut Nodes) -> usize {
    let term = module.expand_numeral(term).unwrap_or_else(|| term.clone());
    if let Some(index) = nodes.get_index_of(&term) {
        return index;
    }
    let index = nodes.insert_full(term.clone(), Default::default()).0;
    let arguments =
        ensure_stack(|| term.arguments().iter().map(|argument| intern_subterm(module, argument, nodes)).collect_vec());
    let symbols = arguments.iter().fold(UBig::ONE, |sum, argument| sum + &nodes[*argument].1);
    nodes[index] = (arguments, symbols);
    index
}

pub(crate) fn format_graph(module: &Module, term: impl TermView) -> String {
    let mut nodes = Nodes::default();
    intern_subterm(module, &Term::from_view(term), &mut nodes);
    let counted = |count: &UBig, noun| format!("{count} {noun}{}", if count.is_one() { "" } else { "s" });
    let (symbols, size) = (counted(&nodes[0].1, "operator symbol"), counted(&nodes.len().into(), "node"));
    let mut text = format!("Begin{{Graph Representation}}\n[Term has {symbols} while graph has {size}.]\n");
    for (index, (term, (arguments, _))) in nodes.iter().enumerate() {
        let name =
            term.symbol().map_or_else(|| module.print_term(term), |it| module.signature().symbol(it).name.to_string());
        _ = write!(text, "#{index} = {name}");
        if let Head::Iterate(_, count) = term.head()
            && !count.is_one()
        {
            _ = write!(text, "^{count}");
        }
        if !arguments.is_empty() {
            _ = write!(text, "(#{})", arguments.iter().format(", #"));
        }
        text.push('\n');
    }
    text + "End{Graph Representation}"
}
