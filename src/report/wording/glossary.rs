//! The definitions at the end of a report. A report has only the definitions of the terms that it uses.

/// Each term, the words that show that a report uses it, and its definition.
const TERMS: [(&str, &[&str], &str); 22] = [
    (
        "Concurrency",
        &["concurrency"],
        "The number of requests that are in progress at the same time.",
    ),
    (
        "Cell, level",
        &["cell", "level"],
        "A cell is one measurement of one workload at one load. A level is one load with all its \
         repeats.",
    ),
    (
        "Throughput",
        &["throughput", "tokens/s"],
        "The tokens per second that the server generates for all users together, without the \
         warm-up.",
    ),
    (
        "Per user",
        &["per user"],
        "The tokens per second of one reply after its first token. Tables show the median.",
    ),
    (
        "TTFT",
        &["TTFT"],
        "Time to first token: from sending a request to receiving its first token.",
    ),
    ("TPOT", &["TPOT"], "Time per output token, after the first token."),
    ("E2E", &["E2E"], "End-to-end latency: from sending a request to receiving its last token."),
    (
        "p50, p95",
        &["p50", "p90", "p95", "p99"],
        "Percentiles. p50 is the median. 95% of requests are faster than p95.",
    ),
    (
        "Margin",
        &["margin", "95% interval"],
        "The margin of error is half the width of the 95% confidence interval. Charts show the \
         interval as a vertical bar.",
    ),
    (
        "SLO",
        &["SLO"],
        "Service-level objective: the limits on latency and speed that a load must meet. A failed \
         request counts as the slowest.",
    ),
    (
        "Sweet spot",
        &["sweet spot"],
        "The lowest concurrency that reaches nearly the best throughput.",
    ),
    (
        "TP",
        &["TP1", "TP2", "TP4", "TP8", "TP doubles", "TP efficiency"],
        "Tensor-parallel size: the number of GPUs that share one copy of the model. TP efficiency \
         is the throughput per GPU, relative to the smallest tested size.",
    ),
    (
        "Rank",
        &["rank"],
        "The order by throughput per GPU. The first rank is not always the cheapest, because the \
         number of servers is rounded up.",
    ),
    (
        "Users per server",
        &["users per server", "One server carries"],
        "A server is one replica of the model. This is the number of users that it carries within \
         the SLO, with a safety margin of 3% on the latencies.",
    ),
    (
        "Cost",
        &["cost"],
        "Costs are in the currency of the GPU price. The token cost is the whole cost of a fully \
         loaded server, divided by its output tokens. (For embeddings and rerank, it is divided \
         by the input tokens.)",
    ),
    (
        "2× stricter SLO",
        &["stricter"],
        "An estimate with each latency limit halved, and each minimum speed doubled. A 2× looser \
         SLO is the opposite.",
    ),
    (
        "Range",
        &["(range)"],
        "From the highest tested load that meets the SLO, to just below the lowest tested load \
         that fails it.",
    ),
    (
        "Time",
        &["ok/failed time"],
        "The duration of the measurement, including its warm-up. The rates exclude the warm-up.",
    ),
    (
        "Frontier",
        &["frontier"],
        "The best trade-offs: no other point has both more throughput and more speed per user.",
    ),
    (
        "Prefill, decoding",
        &["refill", "ecoding"],
        "Prefill is reading the prompt. Decoding is generating the reply. Decoding stalls while \
         the server runs the prefill of other requests.",
    ),
    ("KV cache", &["KV"], "The GPU memory that holds the context of each running request."),
    (
        "Acceptance",
        &["accept"],
        "With speculative decoding, the share of the drafted tokens that the model accepts.",
    ),
];

pub fn used_in(text: &str) -> Vec<(&'static str, &'static str)> {
    let used = TERMS.iter().filter(|(_, signs, _)| signs.iter().any(|sign| text.contains(sign)));
    used.map(|&(term, _, definition)| (term, definition)).collect()
}
