//! A task set as parsed, in the file's time unit, before parameters are applied.

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::time::Time;

use super::can::CanFrame;
use super::distribution::Distribution;
use super::read::units::TimeUnit;

pub(crate) const POLICIES: [(&str, Policy); 4] =
    [("rm", Policy::Rm), ("dm", Policy::Dm), ("fixed", Policy::Fixed), ("edf", Policy::Edf)];

pub(crate) const PROTOCOLS: [(&str, Protocol); 7] = {
    use Protocol::*;
    [("none", None), ("pip", Pip), ("pcp", Pcp), ("icpp", Icpp), ("srp", Srp), ("msrp", Msrp), ("mpcp", Mpcp)]
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Policy {
    Rm,
    Dm,
    Fixed,
    Edf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Protocol {
    None,
    Pip,
    Pcp,
    Icpp,
    Srp,
    /// Across cores: a job spins in FIFO order, and is not preempted until it unlocks.
    Msrp,
    /// Across cores: a job suspends in priority order, and holds the lock above every base priority.
    Mpcp,
}

impl Protocol {
    pub(crate) fn is_multiprocessor(self) -> bool {
        matches!(self, Protocol::Msrp | Protocol::Mpcp)
    }

    /// Returns true for the single-core ceiling protocols.
    pub(crate) fn has_ceilings(self) -> bool {
        matches!(self, Protocol::Pcp | Protocol::Icpp | Protocol::Srp)
    }
}

/// The order of ready jobs with equal priority. Under every rule, a tie does not preempt the running job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum TieBreak {
    /// The earlier arrival, then the earlier row.
    #[default]
    Arrival,
    /// The earlier row.
    Row,
    /// First in, first out. A preempted job keeps its position.
    Fifo,
    /// First in, first out. A preempted job moves to the tail.
    FifoRequeue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReleaseKind {
    Periodic,
    Sporadic,
    /// Released only at the task's `release_times`.
    Explicit,
    /// Released at each finish of the task's `trigger`.
    Triggered,
}

/// One step of a job. Objects are numbered in the order in which the file first names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step<T> {
    Run {
        min: T,
        max: T,
    },
    /// The job leaves its core for this long, and keeps its locks.
    Suspend {
        min: T,
        max: T,
    },
    Lock(usize),
    Unlock(usize),
    /// `receive` or `wait`, with the number of items.
    Take(usize, u32),
    /// `send` or `signal`.
    Give(usize, u32),
}

impl<T> Step<T> {
    pub(crate) fn object(&self) -> Option<usize> {
        match self {
            Step::Run { .. } | Step::Suspend { .. } => None,
            Step::Lock(object) | Step::Unlock(object) | Step::Take(object, _) | Step::Give(object, _) => Some(*object),
        }
    }
}

impl Step<i64> {
    /// The maximum duration less the minimum.
    pub(crate) fn duration_range(&self) -> i64 {
        if let Step::Run { min, max } | Step::Suspend { min, max } = self { max - min } else { 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum ObjectKind {
    Lock,
    Buffer,
    Semaphore,
    /// A count of 0 or 1. `Give` sets it, `Take` of one item waits until it is set, and `Take` of none clears it.
    Flag,
}

#[derive(Clone, Debug)]
pub(crate) struct ObjectEntry {
    pub kind: ObjectKind,
    pub span: Span,
    pub size: Option<u64>,
    pub initial: Option<u64>,
    /// A ceiling set by hand, on the scale of the priorities.
    pub ceiling: Option<Time>,
    /// It overrides the protocols of the lock's users.
    pub protocol: Option<Protocol>,
}

/// The distributions that replace the uniform ones.
#[derive(Clone, Debug, Default)]
pub(crate) struct Distributions {
    /// With the index of a `run` among the steps that can take time or have an object.
    pub runs: Vec<(usize, Arc<Distribution>)>,
    /// The factor on each sample of `runs`, if it is not 1.
    pub run_factor: Option<f64>,
    pub inter_arrival: Option<Arc<Distribution>>,
}

/// The windows in which a partition has its core, as start and end within a repeating major frame.
#[derive(Clone, Debug)]
pub(crate) struct PartitionSchedule {
    pub major_frame: Time,
    pub windows: Vec<(Time, Time)>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) struct TaskEntry {
    pub name: String,
    pub span: Span,
    /// `None` defers to the parameter `releases`.
    pub releases: Option<ReleaseKind>,
    pub is_interrupt: bool,
    /// `None` only for `ReleaseKind::Explicit`.
    pub period: Option<Time>,
    /// `None` if no job of this task can be late.
    pub deadline: Option<Time>,
    pub offset: Time,
    /// A constant time between each arrival and its release. It is less than `deadline`.
    pub release_delay: Time,
    pub jitter: Time,
    /// Blocking from outside the model, which only the analytical bound counts.
    pub blocking: Time,
    pub release_times: Vec<Time>,
    pub priority: Option<Time>,
    pub core: Option<String>,
    /// A late job is dropped at its deadline.
    pub aborts: bool,
    pub steps: Vec<Step<Time>>,
    /// The file gives only an upper bound on each `run`. Simulations use it, and exact analyses every value from 0.
    pub has_only_wcet: bool,
    /// These three override the parameters of the same names.
    pub preemptive: Option<bool>,
    pub policy: Option<Policy>,
    pub protocol: Option<Protocol>,
    /// The name of the task whose finish releases this one, and its index once it is resolved.
    pub after: Option<Span>,
    pub trigger: Option<usize>,
    /// The deadline is the period that the task inherits from its trigger.
    pub inherits_deadline: bool,
    /// Under global scheduling, a job that has started stays on its core.
    pub is_job_pinned: bool,
    pub partition: Option<String>,
    /// The task is not the user's: it occupies the core between two windows of a partition.
    pub is_partition_gap: bool,
    pub frame: Option<CanFrame>,
    /// The duration of one bit of `frame`, or else zero.
    pub bit_time: Time,
    pub distributions: Distributions,
}

impl TaskEntry {
    pub(crate) fn new(
        name: String,
        span: Span,
        period: Option<Time>,
        deadline: Option<Time>,
        steps: Vec<Step<Time>>,
    ) -> TaskEntry {
        TaskEntry {
            name,
            span,
            releases: None,
            is_interrupt: false,
            period,
            deadline,
            offset: Time::ZERO,
            release_delay: Time::ZERO,
            jitter: Time::ZERO,
            blocking: Time::ZERO,
            release_times: Vec::new(),
            priority: None,
            core: None,
            aborts: false,
            steps,
            has_only_wcet: false,
            preemptive: None,
            policy: None,
            protocol: None,
            after: None,
            trigger: None,
            inherits_deadline: false,
            is_job_pinned: false,
            partition: None,
            is_partition_gap: false,
            frame: None,
            bit_time: Time::ZERO,
            distributions: Distributions::default(),
        }
    }

    pub(crate) fn iter_times(&self) -> impl Iterator<Item = &Time> {
        let runs = self.steps.iter().filter_map(|step| match step {
            Step::Run { min, max } | Step::Suspend { min, max } => Some([min, max]),
            _ => None,
        });
        let scalars = [&self.release_delay, &self.offset, &self.jitter, &self.blocking, &self.bit_time];
        scalars.into_iter().chain(&self.deadline).chain(&self.period).chain(&self.release_times).chain(runs.flatten())
    }
}

/// A parameter's value in the file. `Err` marks an unsupported value, and is raised unless the user overrides the
/// parameter.
pub(crate) type FileSetting<T> = Option<Result<T>>;

#[derive(Clone, Debug, Default)]
pub(crate) struct TaskSetSpec {
    pub tasks: Vec<TaskEntry>,
    pub objects: IndexMap<String, ObjectEntry>,
    pub policy: FileSetting<Policy>,
    /// The rule of the scheduler in `policy`.
    pub tie_break: TieBreak,
    pub protocol: FileSetting<Protocol>,
    pub preemptive: FileSetting<bool>,
    pub switch_cost: FileSetting<Time>,
    pub larger_is_higher_priority: Option<bool>,
    /// The cores that tasks without a `core` share.
    pub cores: Option<u64>,
    /// Where a `core` names a processor with several cores, their number.
    pub processor_cores: IndexMap<String, u64>,
    /// How long the file asks to be simulated.
    pub duration: Option<Time>,
    /// The time step of a format whose time is discrete.
    pub resolution: Option<Time>,
    pub unit: Option<TimeUnit>,
    /// In bits per second, by the `core` of the bus's frames.
    pub bit_rates: IndexMap<Option<String>, Time>,
    pub partitions: IndexMap<String, PartitionSchedule>,
    /// An error if a task may run on several of the named cores.
    pub affinity: FileSetting<()>,
    /// The files that the task file refers to.
    pub included_files: Vec<PathBuf>,
    pub notes: Vec<String>,
}

impl TaskSetSpec {
    /// Returns the index of the object `name`, interning it if it is new.
    pub(crate) fn intern_object(&mut self, name: &str, kind: ObjectKind, span: &Span) -> Result<usize> {
        let entry = self.objects.entry(name.to_owned());
        let index = entry.index();
        let existing = entry.or_insert(ObjectEntry {
            kind,
            span: span.clone(),
            size: None,
            initial: None,
            ceiling: None,
            protocol: None,
        });
        if existing.kind != kind {
            return Err(span.error(format!("`{name}` is used as a {} and as a {kind}", existing.kind)));
        }
        Ok(index)
    }

    /// Multiplies every `run` by `factor`. The times of CAN frames are derived later, so they do not change.
    pub(crate) fn scale_execution_times(&mut self, factor: &Time) {
        for task in &mut self.tasks {
            task.distributions.run_factor = Some(task.distributions.run_factor.unwrap_or(1.0) * factor.to_f64());
            for step in &mut task.steps {
                if let Step::Run { min, max } = step {
                    (*min, *max) = (&*min * factor, &*max * factor);
                }
            }
        }
    }

    /// Rejects task sets that are invalid under every parameter value.
    pub(crate) fn validate(&self) -> Result<()> {
        let mut names = rustc_hash::FxHashSet::default();
        for task in &self.tasks {
            let make_error = |problem: &str| Err(task.span.error(format!("task `{}` {problem}", task.name)));
            if !names.insert(&task.name) {
                return make_error("is listed twice");
            } else if task.iter_times().any(|time| *time < Time::ZERO) {
                return make_error("has a negative time");
            } else if task.period.as_ref().is_some_and(Time::is_zero) {
                return make_error("has a period of zero");
            } else if task.deadline.as_ref().is_some_and(Time::is_zero) {
                return make_error("has a deadline of zero");
            } else if task.deadline.as_ref().is_some_and(|deadline| *deadline <= task.release_delay) {
                return make_error("has an offset that delays its release to its deadline or later");
            }
            self.validate_locking(task)?;
        }
        let mut spellings = rustc_hash::FxHashMap::default();
        for (name, object) in &self.objects {
            if let Some(other) = spellings.insert(name.to_lowercase(), name) {
                return Err(object.span.error(format!("`{other}` and `{name}` differ only in letter case")));
            }
        }
        Ok(())
    }

    fn validate_locking(&self, task: &TaskEntry) -> Result<()> {
        let make_error = |verb: &str, lock: usize, rest: &str| {
            let name = self.objects.get_index(lock).expect("steps name known objects").0;
            Err(task.span.error(format!("task `{}` {verb} `{name}`{rest}", task.name)))
        };
        let mut held = indexmap::IndexSet::new();
        for step in &task.steps {
            match *step {
                Step::Lock(lock) if !held.insert(lock) => return make_error("locks", lock, ", which it holds already"),
                Step::Unlock(lock) if !held.swap_remove(&lock) => {
                    return make_error("unlocks", lock, ", which it does not hold");
                }
                _ if held.len() > MAX_NESTING => {
                    return make_error("holds more than 64 locks, among them", held[0], "");
                }
                _ => {}
            }
        }
        held.first().map_or(Ok(()), |lock| make_error("never unlocks", *lock, ""))
    }
}

const MAX_NESTING: usize = 64;
