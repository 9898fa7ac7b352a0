//! Resource limits and progress reporting of a job.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

use crate::diagnostic::{Error, Result};

#[derive(Clone, Debug)]
pub enum Progress {
    Exploring {
        states: u64,
        bytes: u64,
    },
    Simulating {
        runs: u64,
        total: u64,
    },
    /// A fault that a search has found while it continues.
    Found(String),
    Finished,
}

#[derive(Clone)]
pub struct Limits {
    pub max_states: Option<u64>,
    pub max_rewrites: Option<u64>,
    /// In bytes.
    pub memory: u64,
    /// Present if `memory` is this job's fraction of a limit shared with concurrent jobs.
    pub shared_memory: Option<Arc<SharedMemoryLimit>>,
    /// Set from another thread to stop the job.
    pub interrupt: Arc<AtomicBool>,
    pub progress: Arc<dyn Fn(Progress) + Send + Sync>,
}

pub struct SharedMemoryLimit {
    /// The limit on all concurrent jobs together, in bytes.
    pub memory: u64,
    /// This job exceeded the shared limit. It might succeed if run alone.
    pub was_exceeded: AtomicBool,
}

impl Limits {
    /// Limits only the `memory`, in bytes.
    pub fn with_memory(memory: u64) -> Limits {
        Limits {
            max_states: None,
            max_rewrites: None,
            memory,
            shared_memory: None,
            interrupt: Arc::default(),
            progress: Arc::new(|_| ()),
        }
    }

    /// Returns an error if `interrupt` is set. Long-running loops poll this.
    pub fn check_interrupt(&self) -> Result<()> {
        if self.interrupt.load(Ordering::Relaxed) { Err(Error::interrupted()) } else { Ok(()) }
    }
}

impl Default for Limits {
    /// Half of the memory of the machine or of the process's cgroup, within [`clamp_to_address_space`].
    fn default() -> Limits {
        Limits::with_memory(clamp_to_address_space(*PHYSICAL_MEMORY / 2))
    }
}

/// The bytes of RAM that the process may use: the least limit of its cgroup and that cgroup's ancestors, if any.
static PHYSICAL_MEMORY: LazyLock<u64> = LazyLock::new(|| {
    let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let (Ok(mut system), Ok(pid)) = (System::new_with_specifics(ram), sysinfo::get_current_pid()) else {
        return u64::MAX;
    };
    let no_details = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, no_details);
    let cgroup = system.process(pid).and_then(|process| process.cgroup_limits()).or_else(|| system.cgroup_limits());
    cgroup.map_or(system.total_memory(), |cgroup| cgroup.total_memory)
});

/// The soft `RLIMIT_AS` in bytes, as `ulimit -v` and batch systems set it.
///
/// It also counts pages that are reserved and never touched, so it is divided: a half for data, whose arrays reserve up
/// to twice their length; an eighth for thread stacks; and the rest for the rewrite engine's stacks and for code.
pub fn get_address_space_limit() -> Option<u64> {
    cfg_select! {
        unix => rlimit::Resource::AS.get_soft().ok().filter(|bytes| *bytes != rlimit::INFINITY),
        _ => None,
    }
}

/// Lowers the limit `memory` to what the address space can hold.
pub fn clamp_to_address_space(memory: u64) -> u64 {
    get_address_space_limit().map_or(memory, |limit| memory.min(limit / 4))
}

/// The threads on which jobs run: `jobs` of them, or one for each core, but no more than the address space can hold.
/// Their stacks suit deeply nested models.
pub fn create_thread_pool_builder(jobs: Option<usize>) -> rayon::ThreadPoolBuilder {
    const STACK_BYTES: usize = 256 << 20;
    const MIN_ADDRESS_SPACE_PER_THREAD: usize = 256 << 20;
    let builder = rayon::ThreadPoolBuilder::new();
    let Some(limit) = get_address_space_limit().and_then(|limit| usize::try_from(limit).ok()) else {
        return builder.num_threads(jobs.unwrap_or(0)).stack_size(STACK_BYTES);
    };
    let requested = jobs.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get));
    let thread_count = requested.min(limit / MIN_ADDRESS_SPACE_PER_THREAD).max(1);
    builder.num_threads(thread_count).stack_size(STACK_BYTES.min(limit / 8 / thread_count))
}
