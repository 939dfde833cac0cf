//! The errors that decide the exit code. Anything else that reaches `main` is a failure of the run.

use std::fmt;

/// Bad usage or input. The message names the flag, file or line, and the remedy.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// Makes a [`Usage`] error from a format string.
macro_rules! usage {
    ($($argument:tt)*) => { anyhow::Error::new($crate::error::Usage(format!($($argument)*))) };
}

/// Returns a [`Usage`] error unless the condition holds.
macro_rules! require {
    ($condition:expr, $($argument:tt)*) => {
        if !$condition {
            return Err($crate::error::usage!($($argument)*));
        }
    };
}

pub(crate) use {require, usage};
