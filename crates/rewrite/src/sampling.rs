//! Maude's `random` and the distributions of SAMPLING. A simulation samples them. An exact analysis enumerates their
//! outcomes depth first, by re-executing the step with a stack of recorded choices.

use std::cell::{Cell, RefCell, RefMut};
use std::ops::Range;

use rand::{Rng, RngExt, SeedableRng};
use rand_mt::Mt;
use rustc_hash::FxHashMap;
use tickwright_core::diagnostic::Error;
use tickwright_core::system::RandomGenerator;
use tickwright_term::hook::Distribution;
use tickwright_term::literal::Literal;
use tickwright_term::syntax::Head;

use super::distributions::{sample_continuous, sample_exponential, sample_geometric, sample_poisson};
use super::heap::TermRef;
use super::runtime::Runtime;

/// Number of outputs of `random` that are cached, so that a recent index does not restart the generator.
const RANDOM_CACHE_SIZE: usize = 1 << 12;
/// An exact analysis rejects a step with more outcomes.
const MAX_OUTCOMES: u64 = 1 << 24;
/// The bits of positive floats are ordered as the floats are.
const SAFE_RATE_BITS: Range<u64> = 1e-300f64.to_bits()..f64::INFINITY.to_bits();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum SamplingMode {
    #[default]
    Random,
    /// Enumerates the outcomes, by executing the step once for each.
    Enumerate,
    /// Outside a step of an exact analysis.
    Forbidden,
}

struct MersenneTwister {
    generator: Mt,
    produced: u64,
    recent: Box<[u32; RANDOM_CACHE_SIZE]>,
}

/// The outcome being enumerated: for each probabilistic choice so far, the selected index and the number of
/// alternatives.
#[derive(Default)]
struct ChoiceStack {
    choices: Vec<(u64, u64)>,
    position: usize,
    probability: f64,
    outcomes: u64,
}

pub(crate) struct Sampler {
    pub mode: Cell<SamplingMode>,
    pub generator: RefCell<RandomGenerator>,
    /// Set in a simulated run, where `random` is a hash of this and its argument and so needs no memory.
    pub run_seed: Cell<Option<u64>>,
    /// Index of the rule being tried, for sampling errors.
    pub rule: Cell<Option<usize>>,
    pub sample_count: Cell<u64>,
    /// The generators of the named streams that the run has used, by their quoted identifiers, which are interned.
    streams: RefCell<FxHashMap<TermRef, RandomGenerator>>,
    twister: RefCell<Option<MersenneTwister>>,
    choice_stack: RefCell<ChoiceStack>,
}

impl Default for Sampler {
    fn default() -> Sampler {
        Sampler {
            mode: Cell::default(),
            generator: RefCell::new(RandomGenerator::seed_from_u64(0)),
            run_seed: Cell::new(None),
            rule: Cell::new(None),
            sample_count: Cell::new(0),
            streams: RefCell::default(),
            twister: RefCell::default(),
            choice_stack: RefCell::default(),
        }
    }
}

impl Sampler {
    /// Makes every later draw, of any stream, a function of `random` alone.
    pub(crate) fn reseed(&self, random: &mut RandomGenerator) {
        self.run_seed.set(Some(random.random()));
        self.generator.replace(random.clone());
        self.streams.borrow_mut().clear();
    }

    /// Returns the generator of `stream`, a quoted identifier, or the default generator. A stream is seeded by the run
    /// and its name, so draws from other streams do not affect it.
    #[inline(always)]
    fn borrow_generator(&self, stream: Option<TermRef>) -> RefMut<'_, RandomGenerator> {
        stream.map_or_else(|| self.generator.borrow_mut(), |stream| self.borrow_stream(stream))
    }

    #[inline(never)]
    fn borrow_stream(&self, stream: TermRef) -> RefMut<'_, RandomGenerator> {
        let create_generator = || {
            let mix = |seed: u64, byte| rand_xoshiro::SplitMix64::seed_from_u64(seed ^ u64::from(byte)).next_u64();
            let name = get_stream_name(&stream).unwrap_or_default();
            RandomGenerator::seed_from_u64(name.bytes().fold(self.run_seed.get().unwrap_or(0), mix))
        };
        RefMut::map(self.streams.borrow_mut(), |streams| streams.entry(stream).or_insert_with(create_generator))
    }

    /// One step of reservoir sampling: returns true with probability `weight / total_weight`.
    #[inline(always)]
    pub(crate) fn accept_match(&self, weight: f64, total_weight: f64) -> bool {
        self.generator.borrow_mut().random::<f64>() * total_weight < weight
    }

    pub(crate) fn reset(&self, mode: SamplingMode) {
        self.mode.set(mode);
        self.rule.set(None);
        if self.has_choices() {
            self.choice_stack.take();
        }
    }

    #[inline]
    pub(crate) fn has_choices(&self) -> bool {
        !self.choice_stack.borrow().choices.is_empty()
    }

    /// The probability of the outcome just computed, and whether another follows it.
    #[inline]
    pub(crate) fn finish_outcome(&self) -> (f64, bool) {
        let choice_stack = &mut *self.choice_stack.borrow_mut();
        let probability = if std::mem::take(&mut choice_stack.position) == 0 { 1.0 } else { choice_stack.probability };
        while let Some((choice, choices)) = choice_stack.choices.pop() {
            if choice + 1 < choices {
                choice_stack.choices.push((choice + 1, choices));
                choice_stack.outcomes += 1;
                return (probability, true);
            }
        }
        choice_stack.outcomes = 0;
        (probability, false)
    }
}

#[inline(always)]
fn get_stream_name(term: &TermRef) -> Option<&str> {
    match term.as_boxed() {
        Some(Head::Literal(Literal::Qid(name))) => Some(name),
        _ => None,
    }
}

/// Returns `None` unless each of `arguments` is a finite float.
#[inline(always)]
fn parse_parameters(arguments: &[TermRef]) -> Option<[f64; 3]> {
    let parse = |index: usize| match arguments.get(index) {
        Some(argument) => argument.as_float().filter(|value| value.abs() < f64::INFINITY),
        None => Some(0.0),
    };
    (arguments.len() <= 3).then_some([parse(0)?, parse(1)?, parse(2)?])
}

impl Runtime {
    #[inline(always)]
    pub(crate) fn compute_random(&self, index: TermRef) -> Option<TermRef> {
        let index = u64::try_from(index.as_small()?).ok()?;
        if let Some(seed) = self.sampler.run_seed.get() {
            self.sampler.sample_count.update(|sample_count| sample_count + 1);
            // SplitMix64 increments its state by this constant, so its outputs support random access.
            let state = seed.wrapping_add(index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
            return Some(TermRef::from_usize(
                (rand_xoshiro::SplitMix64::from_seed(state.to_le_bytes()).next_u64() >> 32) as usize,
            ));
        }
        self.compute_twister_output(index)
    }

    #[inline(never)]
    fn compute_twister_output(&self, index: u64) -> Option<TermRef> {
        let mut twister =
            self.sampler.twister.take().filter(|twister| index + RANDOM_CACHE_SIZE as u64 >= twister.produced);
        let MersenneTwister { generator, produced, recent } = twister.get_or_insert_with(|| MersenneTwister {
            generator: Mt::new(0),
            produced: 0,
            recent: Box::new([0; RANDOM_CACHE_SIZE]),
        });
        while *produced <= index {
            recent[*produced as usize % RANDOM_CACHE_SIZE] = generator.next_u32();
            *produced += 1;
            if produced.is_multiple_of(1 << 20) {
                self.poll();
            }
        }
        let number = recent[index as usize % RANDOM_CACHE_SIZE];
        self.sampler.twister.replace(twister);
        Some(TermRef::from_usize(number as usize))
    }

    #[inline(always)]
    pub(crate) fn sample_distribution(&self, distribution: Distribution, arguments: &[TermRef]) -> TermRef {
        self.sampler.sample_count.update(|sample_count| sample_count + 1);
        let (stream, parameters) = match arguments {
            [parameters @ .., last] if get_stream_name(last).is_some() => (Some(*last), parameters),
            _ => (None, arguments),
        };
        let sampled = match distribution {
            Distribution::Bernoulli => self.sample_bernoulli(arguments[0], stream),
            Distribution::UniformInt => self.sample_uniform_integer(arguments[0], arguments[1], stream),
            _ if self.sampler.mode.get() != SamplingMode::Random => self.reject_sampling(distribution),
            _ => self.sample_infinite_support(distribution, parameters, stream),
        };
        sampled.unwrap_or_else(|| self.reject_parameters(distribution, arguments))
    }

    /// A faster `sample_float` for an exponential draw from the default stream, if `rate` is such that every result is
    /// finite. If it returns `None`, nothing has changed.
    #[inline(always)]
    pub(crate) fn try_sample_exponential(&self, rate: TermRef) -> Option<f64> {
        let rate = rate.as_float().filter(|rate| SAFE_RATE_BITS.contains(&rate.to_bits()))?;
        (self.sampler.mode.get() == SamplingMode::Random).then(|| {
            self.sampler.sample_count.update(|sample_count| sample_count + 1);
            sample_exponential(&mut self.sampler.generator.borrow_mut(), rate)
        })
    }

    /// A faster `sample_distribution` for a `distribution` of floats, which allocates no cell.
    #[inline(always)]
    pub(crate) fn sample_float<const N: usize>(
        &self,
        distribution: Distribution,
        parameters: [TermRef; N],
        stream: Option<TermRef>,
    ) -> f64 {
        self.sampler.sample_count.update(|sample_count| sample_count + 1);
        if self.sampler.mode.get() != SamplingMode::Random {
            self.reject_sampling(distribution);
        }
        if stream.is_none_or(|stream| get_stream_name(&stream).is_some())
            && let Some(values) = parse_parameters(&parameters)
            && let Some(value) = sample_continuous(distribution, values, &mut self.sampler.borrow_generator(stream))
        {
            return value + 0.0;
        }
        self.reject_float_parameters(distribution, parameters, stream)
    }

    #[cold]
    #[inline(never)]
    fn reject_float_parameters<const N: usize>(
        &self,
        distribution: Distribution,
        parameters: [TermRef; N],
        stream: Option<TermRef>,
    ) -> ! {
        self.reject_parameters(distribution, &parameters.into_iter().chain(stream).collect::<Vec<_>>())
    }

    #[cold]
    fn reject_parameters(&self, distribution: Distribution, arguments: &[TermRef]) -> ! {
        let printed: Vec<String> = arguments.iter().map(|argument| self.format_term(*argument)).collect();
        self.abort_in_rule(Error::input(format!("`{distribution}({})` has an invalid parameter", printed.join(", "))))
    }

    fn sample_bernoulli(&self, probability: TermRef, stream: Option<TermRef>) -> Option<TermRef> {
        let probability = self.as_number(probability).filter(|probability| (0.0..=1.0).contains(probability))?;
        Some(self.get_boolean(match self.sampler.mode.get() {
            SamplingMode::Random => self.sampler.borrow_generator(stream).random::<f64>() < probability,
            _ if probability == 0.0 || probability == 1.0 => probability == 1.0,
            _ => {
                self.enumerate_choice(Distribution::Bernoulli, 2, |choice| {
                    if choice == 0 { probability } else { 1.0 - probability }
                }) == 0
            }
        }))
    }

    fn sample_uniform_integer(&self, min: TermRef, max: TermRef, stream: Option<TermRef>) -> Option<TermRef> {
        let small_bounds = min.as_small().zip(max.as_small());
        let choices = match small_bounds {
            Some((min, max)) => u64::try_from(max - min).ok()? + 1,
            None => u64::try_from(self.as_integer(max)? - self.as_integer(min)?).ok()?.checked_add(1)?,
        };
        let choice = match self.sampler.mode.get() {
            SamplingMode::Random => self.sampler.borrow_generator(stream).random_range(0..choices),
            _ => self.enumerate_choice(Distribution::UniformInt, choices, |_| 1.0 / choices as f64),
        };
        match small_bounds {
            Some((min, _)) => TermRef::from_i64(min + choice as i64),
            None => Some(self.make_integer(self.as_integer(min)? + choice)),
        }
    }

    fn enumerate_choice(&self, distribution: Distribution, choices: u64, probability: impl Fn(u64) -> f64) -> u64 {
        if self.sampler.mode.get() == SamplingMode::Forbidden {
            self.reject_sampling(distribution);
        }
        if choices.max(self.sampler.choice_stack.borrow().outcomes) > MAX_OUTCOMES
            || self.sampler.choice_stack.borrow().position > 1 << 12
        {
            self.abort_in_rule(
                Error::limit("a step has too many outcomes to enumerate").help("use `estimate` to sample it"),
            );
        }
        let choice_stack = &mut *self.sampler.choice_stack.borrow_mut();
        if choice_stack.position == choice_stack.choices.len() {
            choice_stack.choices.push((0, choices));
        }
        let choice = choice_stack.choices[choice_stack.position].0;
        choice_stack.probability =
            probability(choice) * if choice_stack.position == 0 { 1.0 } else { choice_stack.probability };
        choice_stack.position += 1;
        choice
    }

    #[cold]
    fn reject_sampling(&self, distribution: Distribution) -> ! {
        let reason = match self.sampler.mode.get() {
            SamplingMode::Forbidden => "is sampled outside a transition",
            _ => "has infinite support",
        };
        let error = Error::input(format!("`{distribution}` {reason}, so an exact analysis cannot use it"));
        self.abort_in_rule(error.help("use `estimate` or `trace`"))
    }

    #[inline(always)]
    fn sample_infinite_support(
        &self,
        distribution: Distribution,
        arguments: &[TermRef],
        stream: Option<TermRef>,
    ) -> Option<TermRef> {
        let (parameters, random) = (parse_parameters(arguments)?, &mut *self.sampler.borrow_generator(stream));
        Some(match distribution {
            Distribution::Poisson => self.make_integer(sample_poisson(random, parameters[0])?.into()),
            Distribution::Geometric => self.make_integer(sample_geometric(random, parameters[0])?.into()),
            _ => self.make_float(sample_continuous(distribution, parameters, random)?),
        })
    }

    /// Aborts the job with `error`, located at the rule being tried if there is one.
    #[cold]
    pub(crate) fn abort_in_rule(&self, error: Error) -> ! {
        let attributes = self.sampler.rule.get().map(|index| &self.program.theory.rules[index].attributes);
        self.stack.abort_job(match attributes {
            Some(rule) => rule
                .label
                .iter()
                .fold(error.with_span(&rule.span), |error, label| error.help(format!("in the rule [{label}]"))),
            None => error,
        })
    }
}
