//! Groups sorts into kinds (connected components of the subsort graph) and sorts each topologically, in Maude's order,
//! which appears in the names of kinds.

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use smallvec::SmallVec;
use tickwright_core::diagnostic::Result;
use tickwright_core::stack::ensure_stack;
use tickwright_term::signature::{Kind, KindId, Signature, Sort, SortId};

use super::SymbolTable;
use crate::import_graph::ModuleNode;

#[derive(Clone, Default)]
struct Vertex {
    lower: SmallVec<usize, 4>,
    upper: SmallVec<usize, 4>,
    is_seen: bool,
    /// How many of `upper` are already in the topological order.
    ordered_upper_count: usize,
}

/// Lists the component of a sort.
fn visit_component(graph: &mut [Vertex], sort: usize, maximal: &mut Vec<usize>, all: &mut Vec<usize>) {
    if std::mem::replace(&mut graph[sort].is_seen, true) {
        return;
    }
    all.push(sort);
    ensure_stack(|| {
        (0..graph[sort].lower.len()).for_each(|index| visit_component(graph, graph[sort].lower[index], maximal, all));
        maximal.extend(graph[sort].upper.is_empty().then_some(sort));
        (0..graph[sort].upper.len()).for_each(|index| visit_component(graph, graph[sort].upper[index], maximal, all));
    });
}

impl SymbolTable {
    /// Gives the signature its sorts and kinds. The error sorts come after all others.
    pub(super) fn add_sorts(
        &self,
        node: &ModuleNode,
        modules: &[&ModuleNode],
        signature: &mut Signature,
    ) -> Result<()> {
        let mut graph = vec![Vertex::default(); self.sorts.len()];
        let mut edges = Vec::new();
        for module in modules {
            for subsort in &module.declarations.subsorts {
                if !self.is_partial || self.find_sort(&subsort.lower).is_some() {
                    let find = |name| self.resolve_sort(name, &subsort.span).map(|sort| sort.0 as usize);
                    edges.push((find(&subsort.lower)?, find(&subsort.upper)?));
                }
            }
            if module.id != node.id {
                edges.sort_by_key(|&(_, upper)| upper);
            }
            for (lower, upper) in edges.drain(..) {
                graph[upper].lower.push(lower);
                graph[lower].upper.push(upper);
            }
        }
        let sort = |name: String| Sort { name, kind: KindId(0), rank: 0, below: FixedBitSet::new() };
        signature.sorts.reserve_exact(2 * graph.len());
        signature.sorts.extend(self.sorts.iter().map(|name| sort(String::from(&**name))));
        for first in 0..graph.len() {
            if graph[first].is_seen {
                continue;
            }
            let (mut order, mut all) = (Vec::new(), Vec::new());
            visit_component(&mut graph, first, &mut order, &mut all);
            let name = ["[", &order.iter().map(|&sort| &*self.sorts[sort]).collect_vec().join(","), "]"].concat();
            sort_topologically(&mut graph, &mut order);
            if order.len() < all.len() {
                return Err(self.make_cycle_error(node, modules, &graph, &all));
            }
            let error_sort = signature.sorts.len();
            signature.sorts.push(sort(name));
            let kind = KindId(signature.kinds.len() as u32);
            let sorts: Vec<usize> = [error_sort].into_iter().chain(order).collect();
            for (rank, &index) in sorts.iter().enumerate().rev() {
                let mut below = FixedBitSet::with_capacity(2 * graph.len());
                below.insert(index);
                for &lower in graph.get(index).map_or(&all[..], |vertex| &vertex.lower) {
                    below.union_with(&signature.sorts[lower].below);
                }
                let sort = &mut signature.sorts[index];
                (sort.kind, sort.rank, sort.below) = (kind, rank as u32, below);
            }
            signature.kinds.push(Kind { sorts: sorts.into_iter().map(|index| SortId(index as u32)).collect() });
        }
        Ok(())
    }

    fn make_cycle_error(
        &self,
        node: &ModuleNode,
        modules: &[&ModuleNode],
        graph: &[Vertex],
        component: &[usize],
    ) -> tickwright_core::diagnostic::Error {
        let is_unordered = |sort: &usize| graph[*sort].ordered_upper_count < graph[*sort].upper.len();
        let start = component.iter().copied().find(is_unordered);
        let upwards = std::iter::successors(start, |&sort| graph[sort].upper.iter().copied().find(is_unordered));
        let mut path = upwards.skip(component.len()).map(|sort| &self.sorts[sort]);
        let first = path.next();
        let cycle: Vec<_> = first.into_iter().chain(path.take_while_inclusive(|sort| Some(*sort) != first)).collect();
        let mut subsorts = modules.iter().rev().flat_map(|module| module.declarations.subsorts.iter().rev());
        let cycle_edge = subsorts.find(|it| cycle.windows(2).any(|pair| pair == [&it.lower, &it.upper]));
        let span = cycle_edge.map_or(&node.span, |subsort| &subsort.span);
        span.error(format!("the subsorts of `{}` form a cycle: {}", node.name, cycle.iter().join(" < ")))
    }
}

/// Kahn's algorithm: extends `order`, initially the maximal sorts, so that each sort comes after all its supersorts.
fn sort_topologically(graph: &mut [Vertex], order: &mut Vec<usize>) {
    let mut next = 0;
    while let Some(&sort) = order.get(next) {
        for index in 0..graph[sort].lower.len() {
            let lower = graph[sort].lower[index];
            graph[lower].ordered_upper_count += 1;
            order.extend((graph[lower].ordered_upper_count == graph[lower].upper.len()).then_some(lower));
        }
        next += 1;
    }
}
