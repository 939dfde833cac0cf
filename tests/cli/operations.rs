//! Work that must not be lost when something around a run goes wrong.
