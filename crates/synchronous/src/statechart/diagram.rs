//! Draws state machines in DOT.

use std::fmt::Write;

use fixedbitset::FixedBitSet;
use tickwright_core::dot::quote_dot_string;

use super::chart::{ROOT, StateKind};
use super::network::Network;

/// Draws each state that is not in `entered_states` as never reached. A dashed edge leads to a default substate.
pub(super) fn format_diagram(network: &Network, entered_states: &[FixedBitSet]) -> String {
    let mut dot = "digraph {\n".to_owned();
    for (machine, (chart, entered)) in network.charts.iter().zip(entered_states).enumerate() {
        for (id, state) in chart.states.iter().enumerate() {
            let name = if id == ROOT { &*chart.name } else { &state.name };
            let is_reached = entered[id] || matches!(state.kind, StateKind::History { .. });
            let label = quote_dot_string(&if is_reached { name.to_owned() } else { format!("{name} (never reached)") });
            let style = if is_reached { "" } else { ", style=filled, fillcolor=\"#f6d5d5\"" };
            let shape = if id == ROOT { "ellipse" } else { "box" };
            _ = writeln!(dot, "  m{machine}s{id} [label={label}, shape={shape}{style}];");
            let initial = state.initial.iter().flat_map(|initial| &chart.transitions[*initial].targets);
            let defaults: Vec<_> =
                if state.kind == StateKind::Parallel { state.children.iter().collect() } else { initial.collect() };
            for target in defaults {
                _ = writeln!(dot, "  m{machine}s{id} -> m{machine}s{target} [style=dashed];");
            }
            for transition in state.transitions.iter().map(|transition| &chart.transitions[*transition]) {
                let guard = transition.guard.as_ref().map(|guard| format!(" [{}]", guard.span.text()));
                let label =
                    quote_dot_string(format!("{}{}", transition.events.join(" "), guard.unwrap_or_default()).trim());
                for target in &transition.targets {
                    _ = writeln!(dot, "  m{machine}s{id} -> m{machine}s{target} [label={label}];");
                }
            }
        }
    }
    dot + "}\n"
}
