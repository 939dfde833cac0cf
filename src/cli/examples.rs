//! The examples at the end of each command's help.

pub const TOP: &str = "Examples:
  inferload run --sim -c 1,8,64                   Try it with no server
  inferload check --url localhost:8000            Does the server work?
  inferload run --url localhost:8000 -c auto      How many requests at once?
  inferload tune -- vllm serve MODEL              Which server settings are fastest?
  inferload compare results/old results/new       Which set-up is faster?";

pub const RUN: &str = "\
Examples:
  A saturation curve
    inferload run --url localhost:8000 -c 1,8,32,128 --input-tokens 2k --output-tokens 512
  The best concurrency for your own prompts, and when 5,000 of them will be done
    inferload run --url localhost:8000 --dataset jobs.jsonl -c auto --jobs 5000
  The highest request rate within an SLO
    inferload run --url localhost:8000 --rate auto --slo ttft.p99=2s,tpot.p99=100ms
  Start a server, measure it and stop it
    inferload run -c 1,8,32 -- vllm serve MODEL -tp 2
  A plan that starts its own servers, and can be run again until it is done
    inferload run plan.toml -o results/nightly --resume
  One load from four machines
    srun -N4 inferload run --url gpu1:8000 -c 8192 -d 5m --shard auto \\
      --start-at $(date -d +1min +%s)

The arguments of `vllm bench serve` work as they are; see docs/vllm-bench.md.";

pub const TUNE: &str = "\
Without --concurrency or --rate, tune searches for each command's best concurrency.

Examples:
  The highest throughput within an SLO
    inferload tune --slo per-user.p90=30,ttft.p90=2s --input-tokens 2k --output-tokens 512 \\
      -- vllm serve MODEL -tp 2
  Also try a setting that can change the output
    inferload tune --try kv-cache-dtype=fp8 --dataset jobs.jsonl -- vllm serve MODEL";

pub const CHECK: &str = "\
Examples:
  inferload check --url localhost:8000
  inferload check --url https://llm.example.com --model qwen3 --wait 20m";

pub const REPORT: &str = "Examples:
  inferload report results/sweep --slo ttft.p99=1s    Check saved results against an SLO
  inferload report results/low results/high           Join the parts of a sweep
  inferload report results/sharded                    Merge the shards in a folder";

pub const COMPARE: &str = "\
Examples:
  inferload compare results/llama results/vllm --markdown        A table to publish
  inferload compare results/main results/patch --threshold 5%    A gate for CI";

pub const PLANS: &str = "Examples:
  inferload run demo                           Run a shipped plan
  inferload plans validate-node > node.toml    Save a copy to edit";

pub const SIM: &str = "\
Examples:
  inferload sim --slots 16 --step 20ms
  inferload sim --dialect llama.cpp --draft-tokens 4";

pub const COMPLETIONS: &str = "\
Examples:
  inferload completions bash > ~/.local/share/bash-completion/completions/inferload
  inferload completions zsh > ~/.zfunc/_inferload
  inferload completions fish > ~/.config/fish/completions/inferload.fish";
