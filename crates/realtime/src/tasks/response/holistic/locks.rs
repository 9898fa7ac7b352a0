//! What locks and non-preemption contribute to a bound: spinning (MSRP), critical sections that delay higher
//! priorities, and waits during which the core can run lower priorities.

use indexmap::IndexSet;
use itertools::Itertools;

use crate::tasks::lock_order;
use crate::tasks::response::blocking::{UnboundedReason, propagate_levels};
use crate::tasks::set::{Task, TaskSet};
use crate::tasks::specification::{Policy, Protocol, Step};
use crate::tasks::ticks::Ticks;

/// The facts about one task that depend on no response time.
#[derive(Clone, Default)]
pub(super) struct TaskProfile {
    /// Processor time for one job: its WCET, spinning and context switches.
    pub cost: Ticks,
    /// The sum of its `suspend` steps, and the part of it within critical sections.
    pub suspension: Ticks,
    pub suspension_in_sections: Ticks,
    /// The number of `suspend` steps and MPCP requests.
    pub suspension_count: i64,
    /// The lowest priority level that can run at its base priority while a job waits for a lock.
    pub interference_level: u32,
    /// The tasks that can suspend while they hold a lock for which a job waits, directly or transitively.
    pub suspending_holders: Vec<usize>,
    /// A job that has started may find a local lock taken.
    pub can_wait_for_lock: bool,
    pub unbounded_reason: Option<UnboundedReason>,
}

/// How many lower-priority tasks of one class can delay a higher priority at once.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BlockingClass {
    /// One: it enters its section only while no other of this class is in one (no preemption, MSRP, ICPP, SRP).
    Immediate,
    /// One, by the ceiling rule of PCP.
    Ceiling,
    /// All of them.
    Cumulative,
}

/// The execution of one job of a lower-priority task while a higher priority is pending.
pub(super) struct Blocker {
    pub task: usize,
    /// The longest contiguous part, and the sum of all parts.
    pub longest: Ticks,
    pub total: Ticks,
    class: BlockingClass,
}

pub(super) struct LockAnalysis<'a> {
    set: &'a TaskSet,
    pub profiles: Vec<TaskProfile>,
    /// For each lock, the highest priority level that its holder can delay.
    ceilings: Vec<u32>,
    /// For each cluster, whether its ceiling protocol bounds blocking to one section and prevents deadlock.
    has_ceiling_guarantee: Vec<bool>,
}

/// The durations of the critical sections of `task` on `lock`.
pub(super) fn iter_section_lengths(task: &Task, lock: usize) -> impl Iterator<Item = Ticks> {
    task.steps.iter().positions(move |step| *step == Step::Lock(lock)).map(move |first| {
        task.steps[first..].iter().take_while(|step| **step != Step::Unlock(lock)).map(get_run_time).sum()
    })
}

fn may_suspend(set: &TaskSet, step: &Step<Ticks>) -> bool {
    matches!(step, Step::Suspend { .. }) || lock_order::may_suspend(set, step)
}

pub(super) fn get_run_time(step: &Step<Ticks>) -> Ticks {
    if let Step::Run { max, .. } = step { *max } else { 0 }
}

/// The longest delay of a pending job by `blockers`, each of which has at most one section in progress.
pub(super) fn combine_blockers(blockers: &[Blocker]) -> Ticks {
    let list_lengths =
        |class| blockers.iter().filter(move |blocker| blocker.class == class).map(|blocker| blocker.longest);
    let single = [BlockingClass::Immediate, BlockingClass::Ceiling].map(|class| list_lengths(class).max().unwrap_or(0));
    list_lengths(BlockingClass::Cumulative).chain(single).fold(0, Ticks::saturating_add)
}

impl<'a> LockAnalysis<'a> {
    pub(super) fn new(set: &'a TaskSet) -> LockAnalysis<'a> {
        let has_guarantee = |tasks: &[usize]| {
            tasks.iter().all(|&index| {
                let task = &set.tasks[index];
                // After an MPCP section, a non-preemptive job keeps the core although a ceiling is raised.
                let is_allowed = |lock| match set.get_protocol(index, lock) {
                    Protocol::Mpcp => task.preemptive,
                    protocol => protocol.has_ceilings() || protocol == Protocol::Msrp,
                };
                task.locks().all(is_allowed) && iter_held_steps(task).all(|step| !may_suspend(set, step))
            })
        };
        let has_ceiling_guarantee = set.clusters.iter().map(|cluster| has_guarantee(&cluster.tasks)).collect_vec();
        let mut nestings = IndexSet::new();
        for task in set.tasks.iter().filter(|task| !has_ceiling_guarantee[task.cluster]) {
            for (step, held) in task.steps.iter().zip(&task.held_locks) {
                if let Step::Lock(inner) = step {
                    nestings.extend(held.iter().map(|outer| (*outer, *inner)));
                }
            }
        }
        let mut ceilings = set.objects.iter().map(|object| object.ceiling).collect_vec();
        propagate_levels(&mut ceilings, nestings.iter().copied(), u32::min);
        let mut analysis = LockAnalysis { set, profiles: Vec::new(), ceilings, has_ceiling_guarantee };
        let inner_locks = nestings.into_iter().into_group_map();
        let find_reachable = |locks: &mut dyn Iterator<Item = usize>| {
            let (mut reachable, mut next): (IndexSet<usize>, usize) = (locks.collect(), 0);
            while let Some(&lock) = reachable.get_index(next) {
                reachable.extend(inner_locks.get(&lock).into_iter().flatten());
                next += 1;
            }
            reachable
        };
        let is_on_cycle =
            |lock: usize| find_reachable(&mut inner_locks.get(&lock).into_iter().flatten().copied()).contains(&lock);
        let cyclic_locks = (0..set.objects.len()).map(is_on_cycle).collect_vec();
        let build_profile = |index: usize| {
            let local = set.tasks[index].locks().filter(|lock| !set.get_protocol(index, *lock).is_multiprocessor());
            let awaited = find_reachable(&mut { local }).into_iter().filter(|lock| set.objects[*lock].users.len() > 1);
            analysis.build_profile(index, &awaited.collect_vec(), &cyclic_locks)
        };
        analysis.profiles = (0..set.tasks.len()).map(build_profile).collect();
        for cluster in &set.clusters {
            // The holder of a PCP or SRP lock also delays tasks that do not use it.
            let suspends_under_ceiling = |index: &usize| {
                let task = &set.tasks[*index];
                task.locks().any(|lock| matches!(set.get_protocol(*index, lock), Protocol::Pcp | Protocol::Srp))
                    && iter_held_steps(task).any(|step| may_suspend(set, step))
            };
            if cluster.tasks.iter().any(suspends_under_ceiling) {
                let reason = Some(UnboundedReason::SuspensionInSection);
                cluster.tasks.iter().for_each(|task| analysis.profiles[*task].unbounded_reason = reason);
            }
        }
        analysis
    }

    /// `awaited` has the shared local locks for which task `index` can wait, directly or transitively.
    fn build_profile(&self, index: usize, awaited: &[usize], cyclic_locks: &[bool]) -> TaskProfile {
        let (set, task) = (self.set, &self.set.tasks[index]);
        let get_suspension = |step: &Step<Ticks>| if let Step::Suspend { max, .. } = step { *max } else { 0 };
        let count_requests = |protocol| task.locks().filter(|lock| set.get_protocol(index, *lock) == protocol).count();
        let suspension_count =
            task.steps.iter().filter(|step| get_suspension(step) > 0).count() + count_requests(Protocol::Mpcp);
        // Each wait, and each retry of another task's wait, preempts once and resumes once.
        let retries = task.steps.iter().filter_map(Step::object).map(|object| match set.objects[object].protocol {
            Some(Protocol::Msrp) => 0,
            Some(Protocol::Pcp | Protocol::Srp) => set.clusters[task.cluster].tasks.len(),
            _ => set.objects[object].users.len(),
        });
        let switch_count = 2 * (1 + suspension_count + retries.sum::<usize>()) as Ticks;
        let spinning = task.locks().map(|lock| self.compute_spin_time(index, lock)).fold(0, Ticks::saturating_add);
        let mut profile = TaskProfile {
            cost: set
                .get_switch_cost(index)
                .saturating_mul(switch_count)
                .saturating_add(spinning)
                .saturating_add(task.wcet)
                .min(1 << 59),
            suspension: task.steps.iter().map(get_suspension).fold(0, Ticks::saturating_add).min(1 << 59),
            suspension_in_sections: iter_held_steps(task)
                .map(get_suspension)
                .fold(0, Ticks::saturating_add)
                .min(1 << 59),
            suspension_count: suspension_count as i64,
            interference_level: task.level,
            can_wait_for_lock: count_requests(Protocol::Pcp) > 0
                || !awaited.is_empty() && !self.has_ceiling_guarantee[task.cluster],
            ..TaskProfile::default()
        };
        let is_edf = set.clusters[task.cluster].policy == Policy::Edf;
        for &lock in awaited {
            let users = &set.objects[lock].users;
            let lacks_inheritance = users.iter().any(|user| set.get_protocol(*user, lock) == Protocol::None);
            let mut reason = (cyclic_locks[lock].then_some(UnboundedReason::Deadlock))
                .or((!set.are_on_one_core(users)).then_some(UnboundedReason::MultiprocessorLock))
                .or((is_edf && lacks_inheritance).then_some(UnboundedReason::EdfWithoutProtocol));
            for &user in users.iter().filter(|user| **user != index) {
                let holder = &set.tasks[user];
                if lacks_inheritance {
                    profile.interference_level = profile.interference_level.max(holder.level);
                }
                let steps = holder.steps.iter().zip(&holder.held_locks).filter(|(_, held)| held.contains(&lock));
                for (step, _) in steps.filter(|(step, _)| may_suspend(set, step)) {
                    match step {
                        Step::Suspend { .. } if !is_edf => profile.suspending_holders.push(user),
                        _ => reason = reason.or(Some(UnboundedReason::SuspensionInSection)),
                    }
                }
            }
            profile.unbounded_reason = profile.unbounded_reason.or(reason);
        }
        profile.suspending_holders = profile.suspending_holders.into_iter().unique().collect();
        profile
    }

    /// MSRP: the FIFO queue of `lock` holds at most one request from each other core.
    fn compute_spin_time(&self, index: usize, lock: usize) -> Ticks {
        let tasks = &self.set.tasks;
        if self.set.get_protocol(index, lock) != Protocol::Msrp {
            return 0;
        }
        let remote = self.set.objects[lock]
            .users
            .iter()
            .map(|user| &tasks[*user])
            .filter(|user| user.cluster != tasks[index].cluster);
        let sections = remote.flat_map(|user| iter_section_lengths(user, lock).map(|length| (user.cluster, length)));
        sections.into_grouping_map().max().into_values().fold(0, Ticks::saturating_add)
    }

    /// How task `index` can run while a job of priority `level` is pending on its core. `None` if it cannot.
    pub(super) fn find_blocker(&self, index: usize, level: u32) -> Option<Blocker> {
        let (set, task, profile) = (self.set, &self.set.tasks[index], &self.profiles[index]);
        if !task.preemptive {
            let resumes_boosted =
                profile.can_wait_for_lock || !self.has_ceiling_guarantee[task.cluster] && task.locks().next().is_some();
            let class = if resumes_boosted { BlockingClass::Cumulative } else { BlockingClass::Immediate };
            return Some(Blocker { task: index, longest: profile.cost, total: profile.cost, class });
        }
        let classify = |lock: usize| match set.objects[lock].protocol {
            Some(Protocol::Msrp) => Some(BlockingClass::Immediate),
            Some(Protocol::Mpcp) => Some(BlockingClass::Cumulative),
            Some(Protocol::None) => None,
            _ if self.ceilings[lock] > level => None,
            _ if !self.has_ceiling_guarantee[task.cluster] => Some(BlockingClass::Cumulative),
            Some(Protocol::Pcp) => Some(BlockingClass::Ceiling),
            _ => Some(BlockingClass::Immediate),
        };
        let class =
            task.locks().filter_map(classify).reduce(|a, b| if a == b { a } else { BlockingClass::Cumulative })?;
        let spinning: Ticks = task.locks().map(|lock| self.compute_spin_time(index, lock)).sum();
        let switching = profile.cost - task.wcet - spinning;
        let (mut blocker, mut length) = (Blocker { task: index, longest: 0, total: switching, class }, 0);
        for (step, held) in task.steps.iter().zip(&task.held_locks[1..]) {
            let time =
                if let Step::Lock(lock) = step { self.compute_spin_time(index, *lock) } else { get_run_time(step) };
            if held.iter().any(|lock| classify(*lock).is_some()) {
                (length, blocker.total) = (length + time, blocker.total + time);
                blocker.longest = blocker.longest.max(length + switching);
            } else {
                length = 0;
            }
        }
        Some(blocker)
    }

    /// MPCP: the longest time for which other tasks of its core delay a section of task `index` on `lock`. Each of them
    /// has at most one section in progress, and cannot start another.
    pub(super) fn compute_section_delay(&self, index: usize, lock: usize) -> Ticks {
        let set = self.set;
        let others = set.clusters[set.tasks[index].cluster].tasks.iter().filter(|other| **other != index);
        let compute_delay = |&other: &usize| {
            let task = &set.tasks[other];
            let preempts = |held: &usize| match set.objects[*held].protocol {
                Some(Protocol::Mpcp) => *held != lock && set.objects[*held].ceiling <= set.objects[lock].ceiling,
                protocol => protocol == Some(Protocol::Msrp),
            };
            let lengths = task.locks().filter(preempts).flat_map(|held| {
                iter_section_lengths(task, held).map(move |length| length + self.compute_spin_time(other, held))
            });
            if task.preemptive {
                lengths.max().map_or(0, |length| length + 2 * set.switch_cost)
            } else {
                self.profiles[other].cost
            }
        };
        others.map(compute_delay).fold(set.switch_cost, Ticks::saturating_add).min(1 << 59)
    }
}

/// The steps that `task` executes while it holds a lock.
fn iter_held_steps(task: &Task) -> impl Iterator<Item = &Step<Ticks>> {
    task.steps.iter().zip(&task.held_locks).filter(|(_, held)| !held.is_empty()).map(|(step, _)| step)
}
