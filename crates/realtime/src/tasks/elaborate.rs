//! Applies the parameters that describe a platform, and derives what follows from it: the periods of triggered tasks,
//! the transmission times of CAN frames, and the gaps between a partition's windows.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tickwright_core::config::{ConfigTable, ConfigValue, Value};
use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::time::Time;

use super::specification::{
    ObjectKind, POLICIES, PROTOCOLS, PartitionSchedule, Policy, ReleaseKind, Step, TaskEntry, TaskSetSpec,
};

const MAX_WINDOWS: usize = 1000;

/// Removes the platform parameters from `keys`, and returns `spec` with them applied.
pub(crate) fn elaborate_spec(spec: &TaskSetSpec, keys: &mut ConfigTable) -> Result<TaskSetSpec> {
    let mut spec = spec.clone();
    if keys.take_optional("affinity", |value| value.parse_choice(&[("first", ())]))?.is_none() {
        spec.affinity.clone().transpose()?;
    }
    if let Some(factor) = keys.take_optional("wcet_scale", |value| value.to_time())? {
        spec.scale_execution_times(&factor);
    }
    apply_lock_parameters(&mut spec, keys)?;
    apply_policies(&mut spec, keys)?;
    resolve_triggers(&mut spec)?;
    time_frames(&mut spec, keys.take("bit_rate"))?;
    read_windows(&mut spec, keys)?;
    add_partition_gaps(&mut spec)?;
    Ok(spec)
}

/// A lock's settings are in the table `locks`, or in the parameter with the lock's name.
fn apply_lock_parameters(spec: &mut TaskSetSpec, keys: &mut ConfigTable) -> Result<()> {
    let mut table = keys.take_optional("locks", ConfigValue::into_table)?;
    let overrides_file = keys.get("protocol").is_some();
    for (name, lock) in spec.objects.iter_mut().filter(|(_, object)| object.kind == ObjectKind::Lock) {
        lock.protocol = lock.protocol.filter(|_| !overrides_file);
        let listed = table.as_mut().and_then(|table| table.take(name));
        let is_reserved = super::descriptor::PARAMETERS.iter().any(|key| key.name == name);
        match listed.or_else(|| if is_reserved { None } else { keys.take(name) }) {
            Some(ConfigValue { value: Value::Table(mut settings), .. }) => {
                let protocol = settings.take_optional("protocol", |value| value.parse_choice(&PROTOCOLS))?;
                lock.protocol = protocol.or(lock.protocol);
                lock.ceiling = settings.take_optional("ceiling", |value| value.to_number())?.or(lock.ceiling.take());
                settings.reject_unknown_keys()?;
            }
            Some(value) => lock.protocol = Some(value.parse_choice(&PROTOCOLS)?),
            None => {}
        }
    }
    if overrides_file {
        spec.tasks.iter_mut().for_each(|task| task.protocol = None);
    }
    table.map_or(Ok(()), |table| table.reject_unknown_keys())
}

/// Gives every task the policy of its core or partition. The parameters override the file.
fn apply_policies(spec: &mut TaskSetSpec, keys: &mut ConfigTable) -> Result<()> {
    let (overrides_policy, overrides_preemption) = (keys.get("policy").is_some(), keys.get("preemptive").is_some());
    let mut by_cluster = FxHashMap::default();
    for task in &mut spec.tasks {
        task.preemptive = task.preemptive.filter(|_| !overrides_preemption);
        if let Some(policy) = task.policy.filter(|_| !overrides_policy)
            && let Some(other) = by_cluster.insert((task.core.clone(), task.partition.clone()), policy)
            && other != policy
        {
            return Err(task
                .span
                .error(format!("the core of task `{}` has two policies, {other} and {policy}", task.name)));
        }
    }
    for (name, value) in
        keys.take_optional("policies", ConfigValue::into_table)?.into_iter().flat_map(|table| table.entries)
    {
        let policy = value.parse_choice(&POLICIES)?;
        let is_named = |task: &&TaskEntry| is_same_name(&task.core, &name) || is_same_name(&task.partition, &name);
        let clusters = spec.tasks.iter().filter(is_named).map(|task| (task.core.clone(), task.partition.clone()));
        let clusters = clusters.collect_vec();
        if clusters.is_empty() {
            return Err(name.error(format!("there is no core or partition `{}`", name.text())));
        }
        by_cluster.extend(clusters.into_iter().map(|cluster| (cluster, policy)));
    }
    for task in &mut spec.tasks {
        task.policy = by_cluster.get(&(task.core.clone(), task.partition.clone())).copied();
    }
    Ok(())
}

fn is_same_name(name: &Option<String>, requested: &Span) -> bool {
    name.as_ref().is_some_and(|name| name.to_lowercase() == requested.text().to_lowercase())
}

/// Sets each `trigger`, and gives a triggered task the period of the task at the head of its sequence.
fn resolve_triggers(spec: &mut TaskSetSpec) -> Result<()> {
    let indices: FxHashMap<String, usize> = spec.tasks.iter().map(|task| task.name.clone()).zip(0..).collect();
    for task in &mut spec.tasks {
        let Some(name) = &task.after else { continue };
        let make_error = || {
            let error =
                name.error(format!("there is no task `{}`", name.text())).suggest(name.text(), indices.keys().sorted());
            error.help("`after` names one task; to wait for several, use `signal` and `wait` in `steps`")
        };
        task.trigger = Some(*indices.get(name.text()).ok_or_else(make_error)?);
    }
    let mut is_resolved = spec.tasks.iter().map(|task| task.trigger.is_none()).collect_vec();
    for first in 0..spec.tasks.len() {
        let path = std::iter::successors(Some(first), |task| spec.tasks[*task].trigger);
        let path = path.take_while(|task| !is_resolved[*task]).take(spec.tasks.len() + 1).collect_vec();
        if path.len() > spec.tasks.len() {
            let task = &spec.tasks[path[path.len() - 1]];
            return Err(task.span.error(format!("task `{}` is on a cycle of `after`", task.name)));
        }
        for index in path.into_iter().rev() {
            let period = spec.tasks[index].trigger.and_then(|trigger| spec.tasks[trigger].period.clone());
            let task = &mut spec.tasks[index];
            if task.period.is_some() && task.period != period {
                let error =
                    task.span.error(format!("task `{}` has a period other than that of its `after` task", task.name));
                return Err(error.help("leave its period blank"));
            } else if task.inherits_deadline {
                task.deadline = period.clone();
            }
            (task.period, is_resolved[index]) = (period, true);
        }
    }
    Ok(())
}

/// Makes each CAN frame a non-preemptive task under fixed priorities. `parameter` is one bit rate, or one for each bus.
fn time_frames(spec: &mut TaskSetSpec, parameter: Option<ConfigValue>) -> Result<()> {
    let buses =
        spec.tasks.iter().filter(|task| task.frame.is_some()).map(|task| task.core.clone()).unique().collect_vec();
    let parse_rate = |value: &ConfigValue| {
        Some(value.to_time()?)
            .filter(|rate| !rate.is_zero())
            .ok_or_else(|| value.span.error("the bit rate cannot be zero"))
    };
    match parameter {
        Some(value) if buses.is_empty() => {
            return Err(value.span.error("`bit_rate` is given, but no task is a CAN frame"));
        }
        Some(ConfigValue { value: Value::Table(table), .. }) => {
            for (name, value) in table.entries {
                let bus = buses.iter().find(|bus| is_same_name(bus, &name));
                let bus = bus.ok_or_else(|| name.error(format!("there is no bus `{}`", name.text())))?;
                spec.bit_rates.insert(bus.clone(), parse_rate(&value)?);
            }
        }
        Some(value) => {
            let rate = parse_rate(&value)?;
            spec.bit_rates.extend(buses.iter().map(|bus| (bus.clone(), rate.clone())));
        }
        None => {}
    }
    let mut identifiers = FxHashSet::default();
    for task in spec.tasks.iter_mut().filter(|task| buses.contains(&task.core)) {
        let make_error = |problem: &str| task.span.error(format!("`{}` {problem}", task.name));
        let frame = task.frame.filter(|_| task.partition.is_none());
        let frame =
            frame.ok_or_else(|| make_error("is on a CAN bus, so it needs `can_id` and `bytes`, and no `partition`"))?;
        if !identifiers.insert((task.core.clone(), frame.compute_arbitration_key())) {
            return Err(make_error("has the `can_id` of another frame on its bus"));
        }
        let rate = spec.bit_rates.get(&task.core);
        let rate = rate.ok_or_else(|| {
            make_error("is on a bus without a bit rate").help("give the column or parameter `bit_rate`")
        })?;
        let second = spec.unit.and_then(|unit| unit.count_per_second());
        let second =
            second.ok_or_else(|| make_error("is a CAN frame, so times need a unit").help("write `period (ms)`"))?;
        task.bit_time = Time::from(second).checked_div(rate).expect("the bit rate is positive");
        let (min, max) = frame.count_bits();
        let [min, max] = [min, max].map(|bits| &task.bit_time * &i64::from(bits).into());
        (task.steps, task.policy, task.preemptive) = (vec![Step::Run { min, max }], Some(Policy::Fixed), Some(false));
    }
    Ok(())
}

fn read_windows(spec: &mut TaskSetSpec, keys: &mut ConfigTable) -> Result<()> {
    let major_frame = keys.take_optional("major_frame", |value| value.to_time())?;
    let Some(table) = keys.take_optional("windows", ConfigValue::into_table)? else {
        spec.partitions
            .values_mut()
            .for_each(|schedule| schedule.major_frame = major_frame.clone().unwrap_or(schedule.major_frame.clone()));
        return match major_frame {
            Some(_) if spec.partitions.is_empty() => {
                Err(keys.span.error("`major_frame` needs the parameter `windows`"))
            }
            _ => Ok(()),
        };
    };
    let major_frame = major_frame.ok_or_else(|| table.span.error("`windows` needs the parameter `major_frame`"))?;
    for (name, value) in table.entries {
        let parse_window = |window: ConfigValue| {
            let error = window.span.error("expected a list of windows, such as `[[0, 20], [50, 60]]`");
            let (start, end) = window.into_list().into_iter().collect_tuple().ok_or(error)?;
            Ok((start.to_time()?, end.to_time()?))
        };
        let partition = spec.tasks.iter().find(|task| is_same_name(&task.partition, &name));
        let partition = partition.and_then(|task| task.partition.clone());
        let partition =
            partition.ok_or_else(|| name.error(format!("no task is in the partition `{}`", name.text())))?;
        let (span, windows) =
            (value.span.clone(), value.into_list().into_iter().map(parse_window).collect::<Result<_>>()?);
        spec.partitions.insert(partition, PartitionSchedule { major_frame: major_frame.clone(), windows, span });
    }
    Ok(())
}

/// Makes each partition a core of its own, on which a task of the highest priority occupies each gap between windows.
/// This is exact, because the windows of one core are disjoint.
fn add_partition_gaps(spec: &mut TaskSetSpec) -> Result<()> {
    let members = spec.tasks.iter().filter(|task| task.partition.is_some());
    let members = members.unique_by(|task| (&task.core, &task.partition)).cloned().collect_vec();
    let mut windows_by_core = FxHashMap::<_, Vec<(Time, Time)>>::default();
    for task in &mut spec.tasks {
        match &task.partition {
            Some(partition) => {
                let name = task.core.iter().chain([partition]).join("/");
                task.core = Some(name);
            }
            None if members.iter().any(|member| member.core == task.core) => {
                return Err(task
                    .span
                    .error(format!("task `{}` has no partition, though others on its core have", task.name)));
            }
            None => {}
        }
    }
    for member in members {
        let name = member.partition.as_ref().expect("members have a partition");
        let Some(PartitionSchedule { major_frame, windows, span }) = spec.partitions.get(name) else {
            let error = member.span.error(format!("the partition `{name}` has no windows"));
            return Err(error.help(format!("give the parameters `major_frame = 100` and `windows.{name} = [[0, 20]]`")));
        };
        if !(1..=MAX_WINDOWS).contains(&windows.len()) {
            return Err(span.error(format!("the partition `{name}` needs 1 to {MAX_WINDOWS} windows")));
        }
        let occupied = windows_by_core.entry(member.core.clone()).or_default();
        for (start, end) in windows {
            if start >= end || end > major_frame {
                return Err(span.error(format!(
                    "the window [{start}, {end}] is empty or ends after `major_frame`, {major_frame}"
                )));
            } else if let Some((from, to)) = occupied.iter().find(|(from, to)| from < end && start < to) {
                return Err(span.error(format!("the windows [{start}, {end}] and [{from}, {to}] overlap on one core")));
            }
            occupied.push((start.clone(), end.clone()));
        }
        let windows = windows.iter().sorted().collect_vec();
        let next_starts = windows[1..].iter().map(|window| window.0.clone()).chain([&windows[0].0 + major_frame]);
        let recurring =
            windows.iter().zip(next_starts).map(|(window, end)| (window.1.clone(), end, Some(major_frame.clone())));
        let core = member.core.iter().chain([name]).join("/");
        for (start, end, period) in
            recurring.chain([(Time::ZERO, windows[0].0.clone(), None)]).filter(|gap| gap.0 < gap.1)
        {
            let steps = vec![Step::Run { min: &end - &start, max: &end - &start }];
            spec.tasks.push(TaskEntry {
                releases: Some(if period.is_some() { ReleaseKind::Periodic } else { ReleaseKind::Explicit }),
                release_times: if period.is_some() { Vec::new() } else { vec![Time::ZERO] },
                offset: start.clone(),
                core: Some(core.clone()),
                policy: member.policy,
                is_interrupt: true,
                is_partition_gap: true,
                ..TaskEntry::new(format!("{core} inactive from {start}"), span.clone(), period, None, steps)
            });
        }
    }
    Ok(())
}
