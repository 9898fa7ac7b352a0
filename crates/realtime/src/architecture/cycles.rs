//! The simple cycles of an undirected graph, by Johnson's algorithm.

use itertools::Itertools;
use tickwright_core::diagnostic::{Error, Result};
use tickwright_core::limits::Limits;

/// A dense graph has many cycles over the same nodes, so the search steps are limited separately.
const MAX_STEPS: usize = 300_000_000;

/// Visits each cycle of three or more nodes once. An error from `visit` ends the search.
pub(crate) fn for_each_cycle(
    node_count: usize,
    edges: &[(usize, usize)],
    limits: &Limits,
    mut visit: impl FnMut(&[usize]) -> Result<()>,
) -> Result<()> {
    let (mut blocked, mut blocked_by) = (vec![false; node_count], vec![Vec::new(); node_count]);
    let (mut neighbours, mut steps) = (vec![Vec::new(); node_count], 0);
    let mut blocks = find_biconnected_components(edges);
    while let Some(mut block) = blocks.pop() {
        limits.check_interrupt()?;
        for &(a, b) in &block {
            neighbours[a].push(b);
            neighbours[b].push(a);
        }
        let ends = || block.iter().flat_map(|(a, b)| [*a, *b]);
        let start = ends().max_by_key(|node| neighbours[*node].len()).expect("a block has edges");
        // Each entry has the neighbours tried so far, and whether any of them led back to the start.
        let (mut path, mut tried) = (vec![start], vec![(0, false)]);
        blocked[start] = true;
        steps += 20 * block.len();
        while let (Some(&node), Some((next, closes))) = (path.last(), tried.last_mut()) {
            steps += 1;
            *next += 1;
            match neighbours[node].get(*next - 1).copied() {
                _ if steps > MAX_STEPS => return Err(Error::limit("the dependency cycles are too many to list")),
                Some(neighbour) if neighbour == start => {
                    *closes = true;
                    if path[1] < node {
                        steps += 4 * path.len();
                        visit(&path)?;
                    }
                }
                Some(neighbour) if !blocked[neighbour] => {
                    blocked[neighbour] = true;
                    path.push(neighbour);
                    tried.push((0, false));
                }
                Some(_) => {}
                None => {
                    let closes = *closes;
                    _ = (path.pop(), tried.pop());
                    if closes {
                        tried.last_mut().into_iter().for_each(|parent| parent.1 = true);
                        unblock_node(node, &mut blocked, &mut blocked_by);
                    }
                    for &neighbour in neighbours[node].iter().filter(|_| !closes) {
                        if !blocked_by[neighbour].contains(&node) {
                            blocked_by[neighbour].push(node);
                        }
                    }
                }
            }
        }
        for node in ends() {
            blocked[node] = false;
            neighbours[node].clear();
            blocked_by[node].clear();
        }
        block.retain(|(a, b)| *a != start && *b != start);
        blocks.extend(find_biconnected_components(&block));
    }
    Ok(())
}

fn unblock_node(node: usize, blocked: &mut [bool], blocked_by: &mut [Vec<usize>]) {
    let mut freed: smallvec::SmallVec<usize, 16> = [node].into();
    while let Some(node) = freed.pop() {
        if std::mem::take(&mut blocked[node]) {
            freed.extend(blocked_by[node].drain(..));
        }
    }
}

/// Returns the edges of each biconnected component that has a cycle (Hopcroft and Tarjan).
fn find_biconnected_components(edges: &[(usize, usize)]) -> Vec<Vec<(usize, usize)>> {
    let neighbours = edges.iter().flat_map(|&(a, b)| [(a, b), (b, a)]).into_group_map();
    let mut depths = rustc_hash::FxHashMap::default();
    let (mut blocks, mut edge_stack) = (Vec::new(), Vec::new());
    for &(root, _) in edges {
        if depths.contains_key(&root) {
            continue;
        }
        depths.insert(root, 0);
        // A node, its unvisited neighbours, its low-link depth, and the offset of its edges in `edge_stack`.
        let mut path = vec![(root, neighbours[&root].iter(), 0, 0)];
        while let Some(depth) = path.len().checked_sub(1) {
            let (node, untried, low_link, first) = &mut path[depth];
            match untried.next().map(|next| (*next, depths.get(next).copied())) {
                Some((next, None)) => {
                    depths.insert(next, depth + 1);
                    edge_stack.push((*node, next));
                    path.push((next, neighbours[&next].iter(), depth + 1, edge_stack.len() - 1));
                }
                Some((next, Some(above))) if above + 1 < depth => {
                    edge_stack.push((*node, next));
                    *low_link = above.min(*low_link);
                }
                Some(_) => {}
                None => {
                    let (low_link, first) = (*low_link, *first);
                    path.pop();
                    match path.last_mut() {
                        Some(parent) if low_link + 1 < depth => parent.2 = parent.2.min(low_link),
                        _ => blocks.extend(Some(edge_stack.split_off(first)).filter(|block| block.len() > 2)),
                    }
                }
            }
        }
    }
    blocks
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn cycles_match_brute_force_enumeration() {
        let mut rng = tickwright_core::system::RandomGenerator::seed_from_u64(1);
        let limits = Limits::default();
        for round in 0..60 {
            let pairs = (0..6).array_combinations().map(|[a, b]| (a, b));
            let edges = pairs.filter(|_| rng.random_bool(0.3 + 0.01 * round as f64)).collect_vec();
            let is_edge = |(a, b): (&usize, &usize)| edges.contains(&(*a.min(b), *a.max(b)));
            let orders = (3..=6).flat_map(|length| (0..6).permutations(length));
            let orders = orders.filter(|order| order.iter().circular_tuple_windows().all(is_edge));
            let expected =
                orders.filter(|order| order.iter().min() == order.first() && order[1] < order[order.len() - 1]);
            let mut found = Vec::new();
            for_each_cycle(6, &edges, &limits, |cycle| {
                found.push(cycle.to_vec());
                Ok(())
            })
            .unwrap();
            let as_set = |cycle: Vec<usize>| cycle.into_iter().sorted().collect_vec();
            assert_eq!(found.into_iter().map(as_set).counts(), expected.map(as_set).counts(), "{edges:?}");
        }
    }
}
