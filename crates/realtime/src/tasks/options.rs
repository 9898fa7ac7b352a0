//! The parameters of a task set, from the scenario or else from its file.

use tickwright_core::config::{ConfigTable, ConfigValue};
use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::time::Time;

use super::specification::{
    FileSetting, ObjectKind, POLICIES, PROTOCOLS, Policy, Protocol, ReleaseKind, Step, TaskSetSpec, TieBreak,
};

pub(crate) const RELEASES: [(&str, ReleaseKind); 2] =
    [("periodic", ReleaseKind::Periodic), ("sporadic", ReleaseKind::Sporadic)];

const MAX_CORES: u64 = 1024;

pub(crate) struct Options {
    pub policy: Policy,
    pub tie_break: TieBreak,
    pub protocol: Protocol,
    pub larger_is_higher_priority: Option<bool>,
    pub releases: Option<ReleaseKind>,
    pub resolution: Option<Time>,
    pub preemptive: bool,
    pub cores: Option<u64>,
    pub switch_cost: Time,
    pub aborts: Option<bool>,
    /// For each object, the size of a buffer or the first count of a semaphore.
    pub object_sizes: Vec<u64>,
    /// The location to report if the protocol is incompatible with the other parameters.
    pub protocol_span: Option<Span>,
    pub notes: Vec<String>,
}

fn override_file_setting<T: Clone>(given: Option<T>, file_value: &FileSetting<T>) -> Result<Option<T>> {
    given.map(Ok).or_else(|| file_value.clone()).transpose()
}

impl Options {
    pub(crate) fn from_parameters(spec: &TaskSetSpec, mut keys: ConfigTable) -> Result<Options> {
        use Policy::*;
        let has_priorities = spec.tasks.iter().any(|task| task.priority.is_some());
        let protocol_span = keys.get("protocol").map(|value| value.span.clone());
        let policy = keys.take_optional("policy", |value| value.parse_choice(&POLICIES))?;
        let protocol = keys.take_optional("protocol", |value| value.parse_choice(&PROTOCOLS))?;
        let order =
            keys.take_optional("priority_order", |value| value.parse_choice(&[("larger", true), ("smaller", false)]))?;
        let preemptive = keys.take_optional("preemptive", |value| value.to_bool())?;
        let switch_cost = keys.take_optional("switch_cost", |value| value.to_time())?;
        let is_stated_policy = matches!(spec.policy, Some(Ok(stated)) if policy.is_none_or(|given| given == stated));
        let mut options = Options {
            tie_break: if is_stated_policy { spec.tie_break } else { TieBreak::Arrival },
            policy: override_file_setting(policy, &spec.policy)?.unwrap_or(if has_priorities { Fixed } else { Rm }),
            protocol: override_file_setting(protocol, &spec.protocol)?.unwrap_or(Protocol::None),
            larger_is_higher_priority: order.or(spec.larger_is_higher_priority),
            releases: keys.take_optional("releases", |value| value.parse_choice(&RELEASES))?,
            resolution: keys.take_optional("resolution", parse_resolution)?.or(spec.resolution.clone()),
            preemptive: override_file_setting(preemptive, &spec.preemptive)?.unwrap_or(true),
            cores: keys.take_optional("cores", parse_core_count)?.or(spec.cores),
            switch_cost: override_file_setting(switch_cost, &spec.switch_cost)?.unwrap_or_default(),
            aborts: keys.take_optional("late", |value| value.parse_choice(&[("continue", false), ("abort", true)]))?,
            object_sizes: Vec::new(),
            protocol_span,
            notes: Vec::new(),
        };
        options.read_object_sizes(spec, &mut keys)?;
        keys.reject_unknown_keys()?;
        Ok(options)
    }

    /// Reads each size from the parameter with the object's name, or from the table `buffers` or `semaphores`.
    fn read_object_sizes(&mut self, spec: &TaskSetSpec, keys: &mut ConfigTable) -> Result<()> {
        let mut buffers = keys.take_optional("buffers", ConfigValue::into_table)?;
        let mut semaphores = keys.take_optional("semaphores", ConfigValue::into_table)?;
        for (index, (name, object)) in spec.objects.iter().enumerate() {
            let (table, file_value) = match object.kind {
                ObjectKind::Lock | ObjectKind::Flag => {
                    self.object_sizes.push(object.initial.filter(|_| object.kind == ObjectKind::Flag).unwrap_or(0));
                    continue;
                }
                ObjectKind::Buffer => (&mut buffers, object.size),
                ObjectKind::Semaphore => (&mut semaphores, object.initial),
            };
            let listed = table.as_mut().and_then(|table| table.take(name));
            let given = keys.take(name).or(listed).map(|value| value.to_count()).transpose()?;
            let amount = given.or(file_value).unwrap_or_else(|| {
                let (verb, amount) = match object.kind {
                    ObjectKind::Buffer => ("holds", 1),
                    _ => ("starts at", u64::from(is_used_as_mutex(spec, index))),
                };
                let kind = object.kind;
                self.notes.push(format!("The {kind} `{name}` {verb} {amount}; a parameter of that name changes this."));
                amount
            });
            self.object_sizes.push(amount);
        }
        buffers.iter().chain(&semaphores).try_for_each(ConfigTable::reject_unknown_keys)
    }
}

/// Whether every user of a semaphore waits for it first and signals it later, so that it could never start at zero.
fn is_used_as_mutex(spec: &TaskSetSpec, semaphore: usize) -> bool {
    spec.tasks.iter().all(|task| {
        let mut uses = task.steps.iter().filter(|step| step.object() == Some(semaphore));
        matches!((uses.next(), uses.next_back()), (None, _) | (Some(Step::Take(..)), Some(Step::Give(..))))
    })
}

fn parse_resolution(value: ConfigValue) -> Result<Time> {
    Some(value.to_time()?)
        .filter(|time| !time.is_zero())
        .ok_or_else(|| value.span.error("the resolution cannot be zero"))
}

fn parse_core_count(value: ConfigValue) -> Result<u64> {
    let count = Some(value.to_count()?).filter(|count| (1..=MAX_CORES).contains(count));
    count.ok_or_else(|| value.span.error(format!("expected 1 to {MAX_CORES} cores")))
}
