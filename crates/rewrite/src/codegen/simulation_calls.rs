//! The runtime functions that generated code calls for draws and for the effects of a step of the compiled event loop.
//!
//! A number is passed as a term and the bits of a finite float. The term is `NONE` if the float is the value.

use tickwright_term::hook::Distribution;

use crate::heap::TermRef;
use crate::runtime::Runtime;
use crate::store::{Index, Record, Store, Table};
use crate::transition_system::{EventLoop, parse_immediate_observation};

/// Returns the bits of a finite float. `stream` may be `NONE`.
pub(crate) extern "C" fn sample_exponential(runtime: &Runtime, rate: TermRef, stream: TermRef) -> u64 {
    #[inline(never)]
    fn sample_any_stream(runtime: &Runtime, rate: TermRef, stream: TermRef) -> f64 {
        runtime.sample_float(Distribution::Exponential, [rate], stream.to_option())
    }
    if stream.is_none()
        && let Some(value) = runtime.try_sample_exponential(rate)
    {
        return value.to_bits();
    }
    sample_any_stream(runtime, rate, stream).to_bits()
}

/// As `sample_exponential`, for a `distribution` of floats with two parameters.
pub(crate) extern "C" fn sample_binary_float(
    runtime: &Runtime,
    distribution: &Distribution,
    a: TermRef,
    b: TermRef,
    stream: TermRef,
) -> u64 {
    runtime.sample_float(*distribution, [a, b], stream.to_option()).to_bits()
}

pub(crate) extern "C" fn find_bucket_of_term(_: &Runtime, index: &Index, key: TermRef) -> Option<Record> {
    index.find_bucket(&[key])
}

pub(crate) extern "C" fn confirm_candidate(_: &Runtime, event_loop: &mut EventLoop) -> usize {
    event_loop.confirm_candidate().into()
}

pub(crate) extern "C" fn consume_record(_: &Runtime, store: &Store, record: Record) -> usize {
    store.remove_copies(record, 1);
    store.mark_matched_changed(record);
    0
}

pub(crate) extern "C" fn retain_record(_: &Runtime, store: &Store, record: Record) -> usize {
    store.mark_matched_changed(record);
    0
}

pub(crate) extern "C" fn send_message(runtime: &Runtime, store: &Store, table: &Table, message: TermRef) -> usize {
    store.add_message(runtime, table, message);
    0
}

pub(crate) extern "C" fn schedule_message(
    _: &Runtime,
    event_loop: &mut EventLoop,
    message: TermRef,
    delay: TermRef,
    bits: u64,
) -> usize {
    match delay.to_option().map_or(Some(f64::from_bits(bits)), TermRef::as_float) {
        Some(delay) => event_loop.schedule_after_float(message, delay),
        None => event_loop.schedule_message(message, delay),
    }
    0
}

pub(crate) extern "C" fn record_observation(
    runtime: &Runtime,
    event_loop: &mut EventLoop,
    name: TermRef,
    value: TermRef,
    bits: u64,
) -> usize {
    match value.to_option().map_or(Some(f64::from_bits(bits)), |value| parse_immediate_observation(runtime, value)) {
        Some(number) => event_loop.record_number(name, number),
        None => event_loop.record_observation(name, value),
    }
    0
}

pub(crate) extern "C" fn cancel_message(_: &Runtime, event_loop: &mut EventLoop, message: TermRef) -> usize {
    event_loop.cancel_message(message);
    0
}

pub(crate) extern "C" fn cancel_requested(_: &Runtime, event_loop: &mut EventLoop, configuration: TermRef) -> usize {
    event_loop.cancel_requested(configuration);
    0
}

pub(crate) extern "C" fn add_configuration(_: &Runtime, event_loop: &mut EventLoop, configuration: TermRef) -> usize {
    event_loop.add_configuration(configuration);
    0
}
