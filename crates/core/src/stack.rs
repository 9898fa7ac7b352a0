//! The stack guard for recursion over users' input.

/// Runs one `level` of a recursion, on a new stack segment if the current one is nearly full.
pub fn ensure_stack<R>(level: impl FnOnce() -> R) -> R {
    stacker::maybe_grow(512 << 10, 8 << 20, level)
}
