//! Every tunable of the method, each with its source or its derivation.
//!
//! These decide how long a cell runs, its intervals and its verdicts. A threshold that only names a cause,
//! such as a full cache or a slow client, stays beside the evidence that it reads.

// What an answer promises.

/// The two-sided confidence of every interval. It is the usual level in benchmarking.
pub const CONFIDENCE: f64 = 0.95;

/// Within this share of a limit, either answer is right. It is also the default of `--within`, so that
/// a default cell can always be compared with a limit. A product decision.
pub const TOLERANCE: f64 = 0.03;

/// A load is served if at most this share of its requests fails. A product decision, which matches the
/// default percentile of an SLO.
pub const MOST_FAILURES: f64 = 0.01;

/// A level is corrupt if over this share of its replies is invalid, and the output check is sized to find
/// this share of corrupt replies. A product decision, which leaves room for a weak model's own slips.
pub const CORRUPT_SHARE: f64 = 0.05;

/// A server has changed if its speed differs by more than this share, or by more than `--within`. It is
/// the smallest threshold that the manual uses for a gate.
pub const SMALLEST_CHANGE: f64 = 0.05;

/// No margin of error is smaller than this share. The order into which equal requests happen to fall
/// moves their throughput by about this much, and lasts for the whole cell.
pub const LEAST_MARGIN: f64 = 0.005;

/// Latencies that differ by fewer seconds than this are equal. `inferload calibrate` accepts a client
/// whose p99 TTFT error is this large.
pub const RESOLUTION: f64 = 1e-3;

// Blocks and samples.

/// A cell is cut into this many blocks. More blocks narrow an interval by little, and short ones are
/// not independent (Schmeiser, "Batch size effects in the analysis of simulation output", 1982).
pub const MOST_BLOCKS: usize = 10;

/// An interval takes at least this many blocks, and a cell lasts this many turnovers. Student's
/// t is 3.2 with four blocks, and 4.3 with three.
pub const FEWEST_BLOCKS: usize = 4;

/// Requests that differ show their spread from this many on. It is the smallest sample with a p95.
pub const FEWEST_REQUESTS: u64 = 20;

/// A load has settled after this many turnovers. What is left of its start is then e⁻², or 14%,
/// and falls further over the blocks that follow.
pub const SETTLING_TURNOVERS: f64 = 2.0;

/// The slowest requests, up to this share, show the shape of a tail. It is the usual choice for Hill's
/// estimator (DuMouchel, "Estimating the stable index α in order to measure tail thickness", 1983).
pub const SLOW_SHARE: f64 = 0.1;

/// A queue passes one request's wait on to the requests behind it, so latencies are correlated for
/// this many times as long as a request lasts. That is how long a queue at 70% of its capacity takes to
/// forget its state: 1 ÷ (1 − 0.7)².
pub const QUEUE_TURNOVERS: f64 = 10.0;

/// Beyond the slowest request of a sample, a latency is taken to grow as at least this power of how
/// rare it is. A power of a quarter is the heaviest tail whose variance can itself be estimated.
pub const UNSEEN_TAIL_POWER: f64 = 0.25;

// The start of a load.

/// With a given length, an open loop warms up for this many seconds. The manual promises it.
pub const WARMUP_SECONDS: f64 = 2.0;

/// Slot *i* of *c* starts with (*i* + this) ÷ *c* of a reply. Any small value would do: the first slot is
/// then soon free to be measured.
pub const FIRST_SHARE: f64 = 0.25;

/// The queue from a closed loop's opening has gone once it has not shrunk over one send for every so many
/// slots. It was chosen on model servers.
pub const SLOTS_PER_IDLE_SEND: u64 = 32;

/// That takes at least this many sends, as one alone may meet a request that is just ending.
pub const FEWEST_IDLE_SENDS: u64 = 2;

/// Random arrivals are scaled to their rate, a stretch at a time. Short stretches would even out the
/// bursts, so the first has this many requests: enough for a p99.
pub const FIRST_STRETCH: u64 = 100;

/// At a low rate, the first stretch lasts only this many seconds. A product decision.
pub const FIRST_STRETCH_SECONDS: f64 = 60.0;

// When a cell stops.

/// A running cell is looked at again when it has grown by this factor. It then overshoots by an eighth
/// on average, and the looks together cost five times as much as the last one.
pub const GROWTH_BETWEEN_LOOKS: f64 = 1.25;

/// A cell that seems nearly done is looked at again after growing by this share. A look costs time in
/// proportion to the cell, so looks must not follow each request.
pub const LEAST_GROWTH_BETWEEN_LOOKS: f64 = 0.05;

/// A running cell has several chances to reach a wrong verdict, so each look gets this part of the
/// allowed error. Pocock's boundary for ten looks at 5% is 1.06% for each ("Group sequential methods in
/// the design and analysis of clinical trials", 1977).
pub const ERROR_SHARE_OF_A_LOOK: f64 = 0.2;

/// Every cell is measured for at least this many seconds, which is many steps on any GPU.
pub const SHORTEST_SECONDS: f64 = 1.0;

/// A cell gives up on the default margin of error after this many seconds. A product decision, as GPUs
/// are paid by the hour.
pub const PATIENCE_SECONDS: f64 = 180.0;

/// A cell gives up on a verdict after this many seconds, which is the length of an MLPerf Inference run.
pub const VERDICT_PATIENCE_SECONDS: f64 = 600.0;

/// A cell stops sending when it has learnt nothing for this many seconds, and for this many times as long
/// as a job takes. Both are product decisions.
pub const STUCK_SECONDS: f64 = 60.0;
pub const STUCK_TURNOVERS: f64 = 20.0;

// The server's speed.

/// A default run watches a server for this many seconds. Slow starts and periods of pauses of up to
/// 20 s are to be seen, with time for a speed check after them. A product decision.
pub const WATCH_SECONDS: f64 = 22.0;

/// A speed check asks for replies of this many tokens. Their steps average out the jitter of single
/// ones, and the replies take under a second on a GPU.
pub const CHECK_TOKENS: u32 = 32;

/// A server may change its speed this many times before a run stops measuring levels again: once as it
/// warms up, and once as it heats up.
pub const MOST_CHANGES: usize = 2;

/// A pause lasts at least this many seconds, which is longer than a lost packet (Linux retransmits after
/// 0.2 s), and this many times as long as the step and the prefill that it could be.
pub const SHORTEST_PAUSE: f64 = 0.25;
pub const PAUSE_FACTOR: f64 = 3.0;

/// A request has hung after a silence of this many seconds, and of `PAUSE_FACTOR` times the longest in any
/// request that succeeded. A product decision: shorter pauses happen to any server.
pub const SHORTEST_HANG: f64 = 1.0;

/// A server is dead after this many errors in a row at the end of a cell. At the most failures that a
/// working server may have, they come by chance once in a million cells.
pub const ERRORS_OF_A_DEAD_SERVER: usize = 3;

/// Two runs of one level are of different servers if one ran this many times as many streams. A product
/// decision, well above the noise between two starts of a server.
pub const OTHER_STREAMS: f64 = 1.5;

/// They are also of different servers if one took this many times as long over a token.
pub const OTHER_SPEED: f64 = 1.3;

// Answers.

/// A level below the sweet spot is mentioned if it reaches this share of the best. A product decision.
pub const CLOSE: f64 = 0.9;

/// A gate finds a new tail if the p99 is this many times the baseline's slowest request. A product decision.
pub const NEW_TAIL: f64 = 2.0;

/// In a ranking, a workload that a configuration could not serve scores this share of the best. A product
/// decision: it puts the configuration behind any that served them all.
pub const COULD_NOT_RUN: f64 = 0.1;

/// How far the truth may be below and above a straight line between two levels, as a share of the gap in
/// the logarithm of the concurrency, or of the throughput. They were fitted to half of the GPU curves that
/// SemiAnalysis publishes as InferenceX, and cover 95% and 94% of the other half.
pub const BEND_BY_LOAD: (f64, f64) = (0.045, 0.08);
pub const BEND_BY_SPEED: (f64, f64) = (0.22, 0.52);

// The output check.

/// A thorough check sends this many probes. If `CORRUPT_SHARE` of replies are corrupt, it misses them all
/// once in a hundred times: 0.95⁹⁰ is 1%.
pub const THOROUGH_PROBES: u32 = 90;

/// On a slow server it stops short of that, after as long as its curve took to measure, or after this
/// many seconds if that is longer. A product decision.
pub const LEAST_PROBING_SECONDS: f64 = 60.0;

/// A brief check's replies are this share of a thorough check's in length. It was chosen so that the
/// checks add under a quarter to a default sweep.
pub const BRIEF_SHARE: f64 = 0.125;

/// A probe's reply is as long as the workload's, within these numbers of tokens. The longest is what the
/// passages fill.
pub const SHORTEST_PROBE: u32 = 32;
pub const LONGEST_PROBE: u32 = 512;

/// One of every so many requests of a check is the level's own, so that the server meets its prompts too.
pub const BACKGROUND_EVERY: u32 = 4;

/// The model was confident of a token if the one that took its place was less likely by this much, in
/// log-probability. That is seven times less likely, and ten times the widest tie that was measured.
pub const CONFIDENT_MARGIN: f64 = 2.0;

/// Without log-probabilities, a copy had a near-tie if it differs in up to this many bytes, which is a word
/// or two. It may have had several if it differs in up to this share of its bytes.
pub const BYTES_OF_A_SLIP: usize = 16;
pub const SHARE_OF_SLIPS: f64 = 0.05;

/// A text is garbled if less than this share of its runs of three bytes is in the passages or the reference.
/// Other prose in the same language has over half. Fewer bytes than the second number show nothing.
pub const FAMILIAR_SHARE: f64 = 0.3;
pub const SHORTEST_FOREIGN: usize = 24;

// Searches.

/// A search explores a level to this margin of error, which tells a doubling from no gain.
pub const EXPLORING_MARGIN: f64 = 0.2;

/// Far from its answer, a search moves by this factor. That is two doublings, of which the search can
/// still fill in the first.
pub const LONG_STRIDE: f64 = 4.0;

/// A search narrows its answer to this factor. A product decision.
pub const SEARCH_STEP: f64 = 1.1;

/// The highest load is known if the loads that pass and fail are within this factor: two steps of a
/// search, with an inconclusive level between them, and rounding.
pub const WIDEST_BRACKET: f64 = 1.25;

/// So more inconclusive levels than this, a step apart, leave no answer.
pub const MOST_UNDECIDED: usize = 2;

/// A curve is flat once this many times the sweet spot has given no more. One doubling can be a dip, as
/// where a larger batch needs a slower kernel. What a smooth curve gains beyond two is within the tolerance.
pub const FLAT_OVER: f64 = 4.0;

/// A search has at most this many levels: ten doublings to its default limit, and as many to narrow
/// the answer and to look between levels.
pub const MOST_LEVELS: usize = 24;
