//! Follows data through a chain in one run, under implicit communication.
//!
//! A job reads when it first executes, and writes when it finishes. A write replaces the task's previous output.

use smallvec::SmallVec;

use crate::tasks::scheduler::{JobState, Scheduler, SchedulerEvent};
use crate::tasks::ticks::Ticks;

/// The read and write times of the jobs that one sample has passed through.
pub(crate) type DataPath = SmallVec<(Ticks, Ticks), 4>;

#[derive(Clone, Default)]
struct Stage {
    /// The time of the current job's read, and the sample that it read, if there was one.
    input: Option<(Ticks, Option<Sample>)>,
    output: Option<Sample>,
}

#[derive(Clone)]
struct Sample {
    sequence: u64,
    path: DataPath,
}

/// One write by the last task of a chain.
pub(crate) struct ChainOutput {
    /// From the read of the previous output's sample. `None` unless this output has a newer sample.
    pub reaction_time: Option<Ticks>,
    pub data_age: Ticks,
    pub path: DataPath,
}

#[derive(Clone)]
pub(crate) struct ChainTracker {
    tasks: Vec<usize>,
    stages: Vec<Stage>,
    sample_count: u64,
}

impl ChainTracker {
    pub(crate) fn new(tasks: &[usize]) -> ChainTracker {
        ChainTracker { tasks: tasks.to_vec(), stages: vec![Stage::default(); tasks.len()], sample_count: 0 }
    }

    pub(crate) fn reset(&mut self) {
        self.stages.fill(Stage::default());
    }

    fn read_input(&mut self, stage: usize, now: Ticks) {
        if self.stages[stage].input.is_none() {
            self.sample_count += 1;
            let sample = match stage {
                0 => Some(Sample { sequence: self.sample_count, path: DataPath::new() }),
                _ => self.stages[stage - 1].output.clone(),
            };
            self.stages[stage].input = Some((now, sample));
        }
    }

    /// Records `event` before `scheduler` applies it.
    pub(crate) fn record_event(&mut self, scheduler: &Scheduler, event: SchedulerEvent) -> Option<ChainOutput> {
        let now = scheduler.now;
        match event {
            SchedulerEvent::Elapse(_) => {
                for stage in 0..self.tasks.len() {
                    if matches!(scheduler.jobs[self.tasks[stage]].state, JobState::Running(_)) {
                        self.read_input(stage, now);
                    }
                }
                None
            }
            SchedulerEvent::Abort(task) => {
                self.stages[self.tasks.iter().position(|other| *other == task)?].input = None;
                None
            }
            SchedulerEvent::Finish(task) => {
                let stage = self.tasks.iter().position(|other| *other == task)?;
                self.read_input(stage, now);
                let (read, sample) = self.stages[stage].input.take()?;
                let mut sample = sample?;
                sample.path.push((read, now));
                let previous = self.stages[stage].output.replace(sample.clone());
                let older = previous.filter(|previous| previous.sequence != sample.sequence);
                (stage + 1 == self.tasks.len()).then(|| ChainOutput {
                    reaction_time: older.map(|older| now - older.path[0].0),
                    data_age: now - sample.path[0].0,
                    path: sample.path,
                })
            }
            _ => None,
        }
    }
}
