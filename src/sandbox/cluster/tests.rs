//! What only the in-memory cluster does. `tests/e2e/parity` covers what a real one does too.
