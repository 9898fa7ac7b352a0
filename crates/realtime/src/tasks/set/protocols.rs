//! Resolves the locking protocol of each lock, and rejects the combinations that have no defined meaning.

use itertools::Itertools;
use tickwright_core::diagnostic::{Error, Result};

use super::TaskSet;
use crate::tasks::specification::{ObjectKind, Policy, Protocol, Step};

impl TaskSet {
    /// The protocol under which `task` takes `lock`.
    #[inline]
    pub(crate) fn get_protocol(&self, task: usize, lock: usize) -> Protocol {
        self.objects[lock].protocol.unwrap_or(self.tasks[task].protocol)
    }

    /// Yields each lock with the protocol of each of its users.
    pub(crate) fn iter_lock_protocols(&self) -> impl Iterator<Item = (usize, Protocol)> {
        let locks = self.objects.iter().enumerate().filter(|(_, object)| object.kind == ObjectKind::Lock);
        locks
            .flat_map(move |(lock, object)| object.users.iter().map(move |user| (lock, self.get_protocol(*user, lock))))
    }

    /// Gives a lock without a protocol of its own that of its users, if they agree. MSRP and MPCP become their
    /// single-core protocols on a lock that one core uses.
    pub(super) fn resolve_protocols(&mut self) -> Result<()> {
        for lock in (0..self.objects.len()).filter(|lock| self.objects[*lock].kind == ObjectKind::Lock).collect_vec() {
            let (name, users) = (&self.objects[lock].name, &self.objects[lock].users);
            let protocols = users.iter().map(|user| self.get_protocol(*user, lock)).unique().collect_vec();
            let is_edf = users.iter().any(|user| self.tasks[*user].policy == Policy::Edf);
            let is_local = self.are_on_one_core(users);
            let resolved = match protocols[..] {
                [Protocol::Msrp] if is_local => Some(if is_edf { Protocol::Srp } else { Protocol::Icpp }),
                [Protocol::Mpcp] if is_local && !is_edf => Some(Protocol::Pcp),
                [protocol] => Some(protocol),
                _ if protocols.iter().all(|protocol| is_mixable(*protocol)) => None,
                _ => {
                    let message =
                        format!("the users of `{name}` have the protocols {}", protocols.iter().join(" and "));
                    return Err(Error::input(message).help("only none, pip and icpp can share a lock"));
                }
            };
            for protocol in resolved.map_or(protocols, |protocol| vec![protocol]) {
                if is_edf && matches!(protocol, Protocol::Pcp | Protocol::Icpp | Protocol::Mpcp) {
                    let error = Error::input(format!("the protocol {protocol} has no meaning under the policy edf"));
                    return Err(
                        error.help("its ceilings need fixed priorities; srp and msrp are the protocols for edf")
                    );
                } else if protocol.has_ceilings() && !is_local {
                    let message =
                        format!("the protocol {protocol} has no meaning for `{name}`, which several cores use");
                    return Err(
                        Error::input(message).help("put its users on one core, or use the protocol msrp or mpcp")
                    );
                }
            }
            self.objects[lock].protocol = resolved;
        }
        (0..self.tasks.len()).try_for_each(|task| self.check_multiprocessor_sections(task))?;
        for cluster in &self.clusters {
            let protocols = cluster
                .tasks
                .iter()
                .flat_map(|task| self.tasks[*task].locks().map(|lock| self.get_protocol(*task, lock)));
            let protocols = protocols.filter(|protocol| *protocol != Protocol::Msrp).unique().collect_vec();
            let is_valid = protocols.len() < 2
                || protocols.iter().all(|protocol| is_mixable(*protocol) || *protocol == Protocol::Mpcp)
                || protocols.iter().all(|protocol| matches!(protocol, Protocol::Pcp | Protocol::Mpcp));
            if !is_valid {
                let error = Error::input(format!(
                    "not supported: the protocols {} on one core",
                    protocols.iter().join(" and ")
                ));
                return Err(error.help("pcp and srp govern all locks of a core; none, pip and icpp can be mixed"));
            }
        }
        match self.iter_lock_protocols().map(|(_, protocol)| protocol).unique().collect_vec()[..] {
            [] if !self.protocol.is_multiprocessor() => {}
            [protocol] if !protocol.is_multiprocessor() => self.protocol = protocol,
            _ => self.protocol = Protocol::None,
        }
        Ok(())
    }

    fn check_multiprocessor_sections(&self, index: usize) -> Result<()> {
        let (task, cluster) = (&self.tasks[index], &self.clusters[self.tasks[index].cluster]);
        let is_global = |lock: &usize| self.get_protocol(index, *lock).is_multiprocessor();
        for (step, held) in task.steps.iter().zip(&task.held_locks[1..]) {
            let Some(&lock) = held.iter().find(|lock| is_global(lock)) else { continue };
            let problem = match step {
                _ if held.len() > 1 => "nested with another lock",
                _ if cluster.cores.len() > 1 => "under global scheduling",
                _ if self.is_partition(task.cluster) => "in a partition",
                Step::Run { .. } | Step::Lock(_) => continue,
                _ => "around a step other than `run`",
            };
            let (protocol, name) = (self.get_protocol(index, lock), &self.objects[lock].name);
            return Err(Error::input(format!(
                "not supported: task `{}` holds the {protocol} lock `{name}` {problem}",
                task.name
            )));
        }
        Ok(())
    }

    /// Derives each ceiling that is not manual from the priorities. An MSRP section has the highest priority. MPCP
    /// sections rank below it and above all tasks, whose levels start at `level_offset`.
    pub(super) fn update_ceilings(&mut self) {
        for object in self.objects.iter_mut().filter(|object| !object.has_manual_ceiling) {
            let level = object.users.iter().map(|user| self.tasks[*user].level).min().unwrap_or(u32::MAX);
            object.ceiling = match object.protocol {
                Some(Protocol::Msrp) => 0,
                Some(Protocol::Mpcp) => level - self.level_offset + 1,
                _ => level,
            };
        }
    }
}

fn is_mixable(protocol: Protocol) -> bool {
    matches!(protocol, Protocol::None | Protocol::Pip | Protocol::Icpp)
}
