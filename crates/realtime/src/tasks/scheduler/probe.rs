//! An observer of one cause-effect chain in the scheduler's discrete state, so that `delay` can measure its latencies.
//!
//! `StartProbe` may precede any read of the chain's first task, and marks that sample. `EndProbe` may precede an output
//! of the marked sample (data age), or the first output of a newer one (reaction time). A run has no further event once
//! `EndProbe` has occurred or cannot occur.

use tickwright_core::system::{read_varint, write_varint};

use super::domain::TimeDomain;
use super::{JobState, Scheduler, SchedulerEvent};

#[derive(Clone, Debug)]
pub(crate) struct ChainProbe {
    pub tasks: Vec<usize>,
    pub measures_reaction: bool,
}

/// A sample, relative to the marked one.
#[derive(Clone, Copy, Default, PartialEq, Eq, strum::FromRepr)]
enum Sample {
    #[default]
    Older,
    Marked,
    Newer,
}

#[derive(Default)]
pub(super) struct ProbeState {
    /// What the chain's first task reads next. While it is `Marked`, that read is the next event.
    source: Sample,
    /// For each task of the chain, what its current job has read, and its output.
    stages: Vec<(Option<Sample>, Sample)>,
    has_ended: bool,
}

impl ProbeState {
    pub(super) fn new(probe: Option<&ChainProbe>) -> ProbeState {
        ProbeState {
            stages: vec![Default::default(); probe.map_or(0, |probe| probe.tasks.len())],
            ..ProbeState::default()
        }
    }

    /// What the current job at `stage` has read, or would read now.
    fn get_input(&self, stage: usize) -> Sample {
        self.stages[stage].0.unwrap_or(if stage == 0 { self.source } else { self.stages[stage - 1].1 })
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        if !self.stages.is_empty() {
            write_varint(out, self.source as u64 | u64::from(self.has_ended) << 2);
            self.stages.iter().for_each(|(input, output)| {
                write_varint(out, input.map_or(3, |input| input as u64) | (*output as u64) << 2)
            });
        }
    }

    pub(super) fn decode(&mut self, bytes: &mut &[u8]) {
        let mut read_pair = || {
            let bits = read_varint(bytes) as usize;
            (Sample::from_repr(bits & 3), bits >> 2)
        };
        if !self.stages.is_empty() {
            let (source, flag) = read_pair();
            (self.source, self.has_ended) = (source.unwrap_or_default(), flag > 0);
            self.stages.fill_with(|| {
                let (input, output) = read_pair();
                (input, Sample::from_repr(output).unwrap_or_default())
            });
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }
}

impl<D: TimeDomain> Scheduler<'_, D> {
    /// Returns true if the job of `task` executes or finishes in `event`, so that it reads its input unless it has.
    fn is_executing(&self, task: usize, event: SchedulerEvent) -> bool {
        match event {
            SchedulerEvent::Elapse(_) => matches!(self.jobs[task].state, JobState::Running(_)),
            _ => event == SchedulerEvent::Finish(task),
        }
    }

    /// Adjusts `events`, of which the first is mandatory, to the state of `probe`.
    pub(super) fn add_probe_events(&self, probe: &ChainProbe, events: &mut Vec<SchedulerEvent>) {
        let (state, first, last) = (&self.probe, events[0], probe.tasks.len() - 1);
        if state.has_ended {
            // `get_earliest_time` disables it.
            *events = vec![SchedulerEvent::EndProbe];
            return;
        } else if state.source == Sample::Marked {
            events.truncate(1);
        } else if state.source == Sample::Older
            && state.stages[0].0.is_none()
            && self.is_executing(probe.tasks[0], first)
        {
            events.push(SchedulerEvent::StartProbe);
        }
        let is_measured = match probe.measures_reaction {
            true => (state.get_input(last), state.stages[last].1) == (Sample::Newer, Sample::Marked),
            false => state.get_input(last) == Sample::Marked,
        };
        if is_measured && first == SchedulerEvent::Finish(probe.tasks[last]) {
            events.push(SchedulerEvent::EndProbe);
        }
    }

    /// Records `event` before it is applied.
    pub(super) fn update_probe(&mut self, probe: &ChainProbe, event: SchedulerEvent) {
        for (stage, &task) in probe.tasks.iter().enumerate() {
            if self.is_executing(task, event) {
                self.probe.stages[stage].0 = Some(self.probe.get_input(stage));
            }
            let (input, output) = &mut self.probe.stages[stage];
            if event == SchedulerEvent::Finish(task) {
                *output = input.take().unwrap_or_default();
            } else if event == SchedulerEvent::Abort(task) {
                *input = None;
            }
        }
        let state = &mut self.probe;
        state.source = match state.source {
            _ if event == SchedulerEvent::StartProbe => Sample::Marked,
            Sample::Older => Sample::Older,
            _ => Sample::Newer,
        };
        let has_marked =
            state.stages.iter().any(|(input, output)| [*input, Some(*output)].contains(&Some(Sample::Marked)));
        state.has_ended = event == SchedulerEvent::EndProbe || state.source == Sample::Newer && !has_marked;
    }
}
