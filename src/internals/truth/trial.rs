//! One trial of the harness: its size, its flags, and the grade of its answer.

/// The size of the simulated server in a trial.
#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Full,
    /// Few slots and short replies, so that an unoptimised build runs the trial quickly.
    Small,
}

/// The kind of flags that set the length of each cell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flags {
    Default,
    ShortCount,
    ShortTime,
}

/// The grade of inferload's answer, against the ground truth.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Right,
    Wrong,
    Inconclusive,
}

/// One run of inferload against one simulated server, and the grade of its answer.
pub struct Trial {
    /// The flags of the run. `text` is the output of the run.
    pub flags: String,
    pub text: String,
    pub mark: Mark,
    /// The duration of the run, in virtual seconds. None if the server hung or died.
    pub seconds: Option<f64>,
    /// Whether the run wrongly warned that the server changed its speed or paused. None if the server
    /// really does so.
    pub is_false_alarm: Option<bool>,
}
