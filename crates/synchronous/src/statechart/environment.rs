//! The events that a scenario lets the environment send, and when.

use std::sync::Arc;

use tickwright_core::config::ConfigValue;
use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::time::Time;

use super::chart::Chart;

pub(super) struct EventSource {
    pub name: Arc<str>,
    pub span: Span,
    /// The index of the machine that gets the event.
    pub receiver: usize,
    /// The bounds on the time between two events. Without `max_gap`, the next one need never come.
    pub min_gap: Time,
    pub max_gap: Option<Time>,
    /// The earliest time of the first event.
    pub offset: Time,
}

impl EventSource {
    pub(super) fn is_periodic(&self) -> bool {
        self.max_gap.as_ref() == Some(&self.min_gap)
    }

    /// How much later than its earliest time an event may come.
    pub(super) fn compute_slack(&self) -> Option<Time> {
        self.max_gap.as_ref().map(|max_gap| max_gap - &self.min_gap)
    }
}

/// Returns the machine that `name` names, or else the only one that has a transition for `event`.
pub(super) fn find_receiver(charts: &[Chart], name: Option<&Span>, event: &Span) -> Result<usize> {
    let names = charts.iter().map(|chart| &*chart.name);
    if let Some(name) = name {
        let index = names.clone().position(|candidate| candidate == name.text());
        return index
            .ok_or_else(|| name.error(format!("no machine is named `{}`", name.text())).suggest(name.text(), names));
    }
    let receivers: Vec<usize> =
        (0..charts.len()).filter(|index| charts.len() == 1 || takes_event(&charts[*index], event.text())).collect();
    match receivers[..] {
        [receiver] => Ok(receiver),
        _ => Err(event
            .error(format!("{} machines take the event `{}`", receivers.len(), event.text()))
            .help("name its `machine`")),
    }
}

pub(super) fn takes_event(chart: &Chart, event: &str) -> bool {
    chart.transitions.iter().any(|transition| chart.is_triggered(transition, event))
}

pub(super) fn read_source(charts: &[Chart], name: Span, value: ConfigValue) -> Result<EventSource> {
    let mut keys = value.into_table()?;
    let machine = keys.take_optional("machine", ConfigValue::into_text)?;
    let [period, min_gap, max_gap, offset] =
        ["period", "min_gap", "max_gap", "offset"].map(|key| keys.take_optional(key, |value| value.to_time()));
    let (period, min_gap, max_gap, offset) = (period?, min_gap?, max_gap?, offset?.unwrap_or_default());
    keys.reject_unknown_keys()?;
    let receiver = find_receiver(charts, machine.as_ref(), &name)?;
    if !takes_event(&charts[receiver], name.text()) {
        let events = charts[receiver].transitions.iter().flat_map(|transition| &transition.events);
        return Err(name
            .error(format!("no transition takes the event `{}`", name.text()))
            .suggest(name.text(), events));
    }
    if period.is_some() && (min_gap.is_some() || max_gap.is_some()) {
        return Err(name.error("give `period`, or `min_gap` and `max_gap`, not both"));
    }
    let (min_gap, max_gap) = (period.clone().or(min_gap).unwrap_or_default(), period.or(max_gap));
    if max_gap.as_ref().is_some_and(|max_gap| max_gap.is_zero() || *max_gap < min_gap) {
        return Err(name.error("`period` and `max_gap` must be positive, and `max_gap` at least `min_gap`"));
    }
    Ok(EventSource { name: name.text().into(), span: name, receiver, min_gap, max_gap, offset })
}
