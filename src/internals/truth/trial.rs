//! One trial of the harness: its size, its flags, and how its answer is marked.

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Full,
    /// Few slots and short replies, which an unoptimised build gets through quickly.
    Small,
}

/// How long a user lets each cell be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flags {
    Default,
    ShortCount,
    ShortTime,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Right,
    Wrong,
    Inconclusive,
}

pub struct Trial {
    /// The flags of the run, and what it printed.
    pub flags: String,
    pub text: String,
    pub mark: Mark,
    /// The server's time, unless it hung or died.
    pub seconds: Option<f64>,
    /// Whether it warned that the server's speed changed or paused. None if that is true.
    pub is_false_alarm: Option<bool>,
}
