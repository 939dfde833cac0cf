//! What a server's log says of its sizes and of its death.

use crate::model::text::shorten;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

const OUT_OF_MEMORY: [&str; 10] = [
    "out of memory",
    "outofmemoryerror",
    "no available memory for the cache blocks",
    "to serve at least one request with the model's max seq len",
    "is less than desired gpu memory utilization",
    "cannot auto-fit max_model_len",
    "not enough memory. please try",
    "leave no gpu memory for the kv cache",
    "cudamalloc failed",
    "failed to allocate",
];

/// The first megabyte, or the last 64 KiB.
pub fn part(path: &Path, last: bool) -> String {
    let mut bytes = Vec::new();
    if let Ok(mut file) = std::fs::File::open(path) {
        // A shorter file cannot be sought in like this, and is read whole.
        let _ = last.then(|| file.seek(SeekFrom::End(-(64 << 10))));
        let _ = file.take(1 << 20).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into()
}

pub fn says_out_of_memory(text: &str) -> bool {
    // vLLM also advises on what to do "if you are running out of memory".
    text.to_lowercase().lines().any(|line| {
        OUT_OF_MEMORY.iter().any(|words| line.contains(words))
            && !line.contains("if you are running out")
    })
}

/// The last complaints, or failing that the last lines.
pub fn telling_lines(tail: &str) -> String {
    let lines: Vec<&str> = tail.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let complains = |line: &str| {
        ["error", "exception", "fatal", "panic", "failed"]
            .iter()
            .any(|word| line.to_lowercase().contains(word))
            && !line.contains("File \"")
    };
    let last = |keep: &dyn Fn(&str) -> bool| {
        Some(
            lines
                .iter()
                .rev()
                .filter(|line| keep(line))
                .take(3)
                .map(|line| shorten(line, 300))
                .collect::<Vec<_>>(),
        )
        .filter(|found| !found.is_empty())
    };
    let mut found = last(&says_out_of_memory)
        .or_else(|| last(&complains))
        .or_else(|| last(&|_| true))
        .unwrap_or_default();
    found.reverse();
    found.dedup();
    found.join(" | ")
}

/// The weights and the KV cache, in GiB.
pub fn sizes(head: &str) -> (Option<f64>, Option<f64>) {
    let after = |words: &'static str| {
        head.lines().filter_map(move |line| {
            line.split_once(words)?.1.split_whitespace().next()?.parse::<f64>().ok()
        })
    };
    // vLLM and SGLang give GiB for each rank, and llama.cpp MiB for each buffer.
    let mib = |words| after(words).reduce(|sum, more| sum + more).map(|mib| mib / 1024.0);
    let weights = after("Model loading took")
        .next()
        .or(after("mem usage=").next())
        .or(mib("model buffer size ="));
    (
        weights,
        after("Available KV cache memory:")
            .next()
            .or(after("KV size:").next())
            .or(mib("KV buffer size =")),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_from_each_engines_log() {
        assert_eq!(
            sizes(
                "INFO Model loading took 15.5 GiB memory\nINFO Available KV cache memory: 230.25 \
                 GiB"
            ),
            (Some(15.5), Some(230.25))
        );
        assert_eq!(
            sizes("CUDA0 model buffer size =  512.00 MiB\nCPU model buffer size = 512.00 MiB\n"),
            (Some(1.0), None)
        );
    }
}
