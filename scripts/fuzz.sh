#!/usr/bin/env bash
# Fuzzes one parser with libFuzzer, on stable Rust. Needs a C++ compiler.
#
#   fuzz.sh sse|event|metrics|dataset|plan [SECONDS] [libFuzzer flags...]
#
# The fuzzer starts from tests/fuzz/cases/TARGET. It saves each failing input there, and `cargo test`
# replays those inputs.
set -euo pipefail
cd "$(dirname "$0")/.."
target=${1:?name a target: sse, event, metrics, dataset or plan}
host=$(rustc --print host-tuple)

cp Cargo.lock tests/fuzz/
# An explicit --target keeps these flags from applying to build scripts.
RUSTFLAGS="--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
-Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
-Cllvm-args=-sanitizer-coverage-trace-compares" \
    cargo build --release --manifest-path tests/fuzz/Cargo.toml --target "$host" --target-dir target/fuzz

cases=tests/fuzz/cases/$target
corpus=target/fuzz/corpus/$target
mkdir -p "$corpus"
FUZZ_TARGET=$target exec "target/fuzz/$host/release/fuzz" "$corpus" "$cases" \
    -artifact_prefix="$cases/" -max_total_time="${2:-300}" -max_len=4096 -timeout=20 "${@:3}"
