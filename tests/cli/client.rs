//! The client's own pauses and errors.
