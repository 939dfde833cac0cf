#!/usr/bin/env python3
"""Runs load generators in turn against the simulator, and measures each one's own error and cost.

The client gets one core and the server another. Errors are against the server's record of when it
really received each request and wrote each token. docs/performance.md describes the method.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

CLIENT_CPU, SERVER_CPU = sorted(os.sched_getaffinity(0))[:2]
INPUT_TOKENS = 128
COLUMNS = [
    "TTFT error p50 (µs)",
    "TTFT error p99 (µs)",
    "gap error p99 (µs)",
    "CPU per token (µs)",
    "user CPU per token (µs)",
    "peak memory (MB)",
]

# For each request id, the time of each token event from the request's start, in microseconds.
Timings = dict[str, list[float]]


@dataclass
class Load:
    streams: int
    requests: int
    tokens: int
    step_ms: float


@dataclass
class Client:
    name: str
    command: Callable[[str, Load, Path], list[str]]
    timings: Callable[[Path], Timings]


def json_lines(path: Path) -> Iterator[Any]:
    with path.open() as lines:
        yield from map(json.loads, lines)


def inferload(binary: str) -> Client:
    def command(url: str, load: Load, out: Path) -> list[str]:
        flags = f"--url {url} -c {load.streams} -n {load.requests} --warmup 0"
        lengths = f"--input-tokens {INPUT_TOKENS} --output-tokens {load.tokens}"
        return [binary, "run", *flags.split(), *lengths.split(), "--out", str(out)]

    def timings(out: Path) -> Timings:
        records = json_lines(next(out.glob("cells/*/requests.jsonl")))
        return {r["id"]: r["events_us"] for r in records if r["status"] == "ok"}

    return Client("inferload", command, timings)


def vllm_rs(binary: str, tokenizer: str) -> Client:
    def command(url: str, load: Load, out: Path) -> list[str]:
        flags = (
            f"bench serve --backend openai-chat --endpoint /v1/chat/completions --base-url {url} "
            f"--model sim --max-concurrency {load.streams} --num-prompts {load.requests} "
            f"--random-input-len {INPUT_TOKENS} --random-output-len {load.tokens} --ignore-eos "
            "--request-id-prefix peer- --disable-tqdm --save-result --save-detailed "
            "--result-filename result.json"
        )
        return [binary, *flags.split(), "--tokenizer", tokenizer, "--result-dir", str(out)]

    def timings(out: Path) -> Timings:
        result = json.loads((out / "result.json").read_text())
        found: Timings = {}
        for index, (ttft, gaps) in enumerate(zip(result["ttfts"], result["itls"], strict=True)):
            events = found[f"peer-{index}"] = [ttft * 1e6]
            for gap in gaps:
                events.append(events[-1] + gap * 1e6)
        return found

    return Client("vllm-rs", command, timings)


def pinned(cpu: int, command: list[str]) -> list[str]:
    return ["taskset", "-c", str(cpu), *command]


@contextmanager
def simulator(binary: str, flags: str) -> Iterator[str]:
    """Serves on the server's core, and gives the URL."""
    command = pinned(SERVER_CPU, [binary, "sim", "--port", "0", *flags.split()])
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[round(share * (len(values) - 1))]


def errors(measured: Timings, truth: Timings, load: Load) -> list[float]:
    complete = [name for name, events in measured.items() if len(events) == load.tokens]
    if len(complete) != load.requests:
        sys.exit(f"only {len(complete)} of {load.requests} requests had all their tokens")
    first: list[float] = []
    gaps: list[float] = []
    for name in complete:
        offsets = [ours - true for ours, true in zip(measured[name], truth[name], strict=True)]
        first.append(abs(offsets[0]))
        gaps.extend(abs(after - before) for before, after in pairwise(offsets))
    return [percentile(first, 0.5), percentile(first, 0.99), percentile(gaps, 0.99)]


def measure(client: Client, load: Load, binary: str, scratch: Path) -> list[float]:
    """One run of one client against a fresh server."""
    record, usage, out = scratch / "truth.jsonl", scratch / "usage", scratch / "out"
    out.mkdir()
    # A request joins the batch at the next step, so half a step less gives a first token at 50 ms.
    engine = (
        f"--slots {load.streams} --latency {max(50 - load.step_ms / 2, 0)}ms --prefill 0 "
        f"--step {load.step_ms}ms --step-per-request 0 --truth {record}"
    )
    with simulator(binary, engine) as url:
        # GNU time, because a child of this process would inherit its peak memory.
        timed = ["/usr/bin/time", "-f", "%U %S %M", "-o", str(usage)]
        command = pinned(CLIENT_CPU, timed + client.command(url, load, out))
        done = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
        time.sleep(0.3)  # For the server to write the end of its record.
    if done.returncode:
        sys.exit(f"{client.name} failed:\n{done.stdout}{done.stderr}")
    truth = {r["id"]: [ns / 1e3 for ns in r["events_ns"]] for r in json_lines(record)}
    user, system, peak_kb = map(float, usage.read_text().split())
    per_token = 1e6 / (load.requests * load.tokens)
    costs = [(user + system) * per_token, user * per_token, peak_kb * 1024 / 1e6]
    return errors(client.timings(out), truth, load) + costs


def row(name: str, values: list[float], digits: int) -> str:
    return f"| {name} | " + " | ".join(f"{value:,.{digits}f}" for value in values) + " |"


def compare(clients: list[Client], load: Load, runs: int, binary: str) -> None:
    results: dict[str, list[list[float]]] = {client.name: [] for client in clients}
    for _ in range(runs):
        for client in clients:
            with tempfile.TemporaryDirectory() as scratch:
                results[client.name].append(measure(client, load, binary, Path(scratch)))
            print(row(client.name, results[client.name][-1], 1), file=sys.stderr)
    medians = {name: [statistics.median(c) for c in zip(*rows)] for name, rows in results.items()}
    print(f"\n{load.streams} streams, {load.requests} requests of {load.tokens} tokens, ", end="")
    print(f"a step every {load.step_ms:g} ms; medians of {runs} runs\n")
    print("| | " + " | ".join(COLUMNS) + " |\n|---|" + "--:|" * len(COLUMNS))
    for name, values in medians.items():
        print(row(name, values, 1))
    for name in [name for name in medians if not name.startswith("inferload")]:
        ratios = [ours / theirs for ours, theirs in zip(medians["inferload"], medians[name])]
        print(row(f"inferload ÷ {name}", ratios, 4), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inferload", default="target/release/inferload", help="the binary")
    parser.add_argument("--vllm-rs", help="vLLM's Rust client, from its wheel")
    parser.add_argument("--tokenizer", help="a folder with a tokenizer.json, for the peers")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    if args.vllm_rs and not args.tokenizer:
        parser.error("the peers need --tokenizer")
    clients = [inferload(args.inferload)]
    if args.vllm_rs:
        clients.append(vllm_rs(args.vllm_rs, args.tokenizer))
    compare(clients, Load(256, 1024, 200, 10), args.runs, args.inferload)


if __name__ == "__main__":
    main()
