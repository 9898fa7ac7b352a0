//! Environment variables with which tests force the engine's rare paths. None of them may change a result.

use std::sync::LazyLock;

/// `TICKWRIGHT_GC_STRESS`: every allocation forces a collection at the next poll, which exposes a missing root.
pub(crate) static IS_GC_STRESSED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("TICKWRIGHT_GC_STRESS").is_some());

/// `TICKWRIGHT_GENERAL_PATH`: simulations do not use the compiled event loop, for which the general path is the oracle.
pub(crate) static IS_GENERAL_PATH_FORCED: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("TICKWRIGHT_GENERAL_PATH").is_some());

/// `TICKWRIGHT_TIER`: `interpreter`, `baseline` or `jit`.
pub(crate) static FORCED_TIER: LazyLock<Option<Tier>> =
    LazyLock::new(|| std::env::var("TICKWRIGHT_TIER").ok()?.parse().ok());

#[derive(Clone, Copy, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Tier {
    /// A function is compiled only if the interpreter's frame memory is exhausted.
    Interpreter,
    /// The baseline compiler compiles a function before its first call, and Cranelift does not replace that code.
    Baseline,
    /// Cranelift compiles a function before its first call, unless it is too large.
    Jit,
}
