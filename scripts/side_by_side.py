#!/usr/bin/env python3
"""Runs load generators in turn against the simulator, and measures each one's own error and cost.

The reference for the errors is the server's record of when it received each request and wrote
each token. docs/performance.md describes the method.
"""

import argparse
import math
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import clients
import rig
from clients import Client, Load, Timings

# With 256 streams or more, a load has 25,600 events per second, which one simulator core can write.
LOADS = {
    "1": Load(streams=1, requests=20, tokens=50, step_ms=5),
    "256": Load(streams=256, requests=1024, tokens=200, step_ms=10),
    "1024": Load(streams=1024, requests=2048, tokens=100, step_ms=40),
    "4096": Load(streams=4096, requests=4096, tokens=50, step_ms=160),
    "8x16k": Load(256, 256, tokens=200, step_ms=10, input_tokens=16_000, turns=8),
    "60x2k": Load(256, 256, tokens=50, step_ms=10, input_tokens=2_000, turns=60),
    "100k": Load(256, 1024, tokens=200, step_ms=10, input_tokens=100_000),
}
COLUMNS = [
    "TTFT error p50 (µs)",
    "TTFT error p99 (µs)",
    "gap error p99 (µs)",
    "gap error p99.9 (µs)",
    "CPU per token (µs)",
    "user CPU per token (µs)",
    "peak memory (MB)",
]


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[round(share * (len(values) - 1))]


def errors(client: Client, measured: Timings | None, truth: Timings, load: Load) -> list[float]:
    if measured is None:
        if sum(len(events) == load.tokens for events in truth.values()) < load.replies:
            sys.exit(f"{client.name}: the server sent fewer than {load.replies} whole replies")
        return [math.nan] * 4
    complete = [name for name, events in measured.items() if len(events) == load.tokens]
    if len(complete if not client.counts_reads else measured) != load.replies or not complete:
        sys.exit(f"{client.name}: {len(complete)} of {load.replies} requests had all their tokens")
    first = [abs(events[0] - truth[name][0]) for name, events in measured.items()]
    gaps: list[float] = []
    for name in complete:
        offsets = [ours - true for ours, true in zip(measured[name], truth[name], strict=True)]
        gaps.extend(abs(after - before) for before, after in pairwise(offsets))
    of_first = [percentile(first, share) for share in (0.5, 0.99)]
    return of_first + [percentile(gaps, share) for share in (0.99, 0.999)]


def measure(client: Client, load: Load, binary: str, pem: Path) -> list[float]:
    """One run of one client against a fresh server."""
    with tempfile.TemporaryDirectory() as folder:
        record, out = Path(folder, "truth.jsonl"), Path(folder, "out")
        out.mkdir()
        # A request joins the batch at the next step, so this gives a first token at about 50 ms.
        engine = (
            f"--slots {load.streams} --latency {max(50 - load.step_ms / 2, 10)}ms --prefill 0 "
            f"--step {load.step_ms}ms --step-per-request 0 --truth {record} "
            f"--dialect {client.dialect} --kv-tokens 64m"
        )
        with rig.simulator(binary, engine + (f" --tls {pem}" if client.tls else "")) as url:
            cost = rig.run(client.command(url, load, out), out, client.forks)
            time.sleep(0.3)  # Let the server finish writing its record.
        truth = {r["id"]: [ns / 1e3 for ns in r["events_ns"]] for r in clients.json_lines(record)}
        per_token = 1e6 / (load.replies * load.tokens)
        costs = [(cost.user_s + cost.system_s) * per_token, cost.user_s * per_token, cost.peak_mb]
        return errors(client, client.timings(load, out), truth, load) + costs


def row(name: str, values: list[float], digits: int) -> str:
    texts = ["–" if math.isnan(value) else f"{value:,.{digits}f}" for value in values]
    return f"| {name} | " + " | ".join(texts) + " |"


def report(load: Load, results: dict[str, list[list[float]]]) -> None:
    medians = {name: [statistics.median(c) for c in zip(*rows)] for name, rows in results.items()}
    print(f"\n{load.streams} streams, {load.requests} requests of {load.turns} turns, ", end="")
    print(f"{load.input_tokens} tokens in and {load.tokens} out, ", end="")
    print(f"a step every {load.step_ms:g} ms; medians of {len(results['inferload'])} runs\n")
    print("| | " + " | ".join(COLUMNS) + " |\n|---|" + "--:|" * len(COLUMNS))
    for name, values in medians.items():
        fewer = len(results[name]) < len(results["inferload"])
        print(row(f"{name} ({len(results[name])} runs)" if fewer else name, values, 1))
    for name in [name for name in medians if not name.startswith("inferload")]:
        pairs = zip(medians["inferload"], medians[name])
        ratios = [ours / theirs if theirs else float("inf") for ours, theirs in pairs]
        print(row(f"inferload ÷ {name}", ratios, 4), flush=True)


def writing_to(client: Client, terminal: str) -> Client:
    shell = ["sh", "-c", f'TERM=xterm exec "$@" 2>{terminal}', "sh"]
    return replace(client, command=lambda *job: shell + client.command(*job))


def other_paths(binary: str) -> list[Client]:
    return [
        replace(clients.inferload(binary, "inferload, TLS", "--insecure"), tls=True),
        clients.inferload(binary, "inferload, HTTP/2", "--http 2"),
        clients.inferload(binary, "inferload, multiplexed", "--http 2 --multiplex 100"),
        clients.inferload(binary, "inferload, event counts", "--event-counts on"),
        replace(clients.inferload(binary, "inferload, llama.cpp"), dialect="llama.cpp"),
        writing_to(clients.inferload(binary, "inferload, live panel"), rig.terminal()),
        writing_to(
            clients.inferload(binary, "inferload, stopped terminal"), rig.stopped_terminal()
        ),
    ]


def main() -> None:
    def path(text: str) -> str:
        return str(Path(text).absolute())

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inferload", type=path, default="target/release/inferload")
    parser.add_argument("--vllm-rs", type=path, help="vLLM's Rust client, from its wheel")
    parser.add_argument("--aiperf", type=path, help="AIPerf's command")
    parser.add_argument("--tokenizer", type=path, help="a folder with a tokenizer.json, for those")
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--plain", action="store_true", help="leave out inferload's other paths")
    parser.add_argument("--earlier", type=path, help="another build of inferload, to compare with")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    if (args.vllm_rs or args.aiperf) and not args.tokenizer:
        parser.error("the peers need --tokenizer")
    binary = args.inferload
    with tempfile.TemporaryDirectory() as folder:
        pem = rig.certificate(Path(folder))
        field = [clients.floor(Path(folder)), clients.inferload(binary)]
        if not args.plain:
            field += other_paths(binary)
        if args.earlier:
            field.append(clients.inferload(args.earlier, "earlier"))
        if args.vllm_rs:
            field.append(clients.vllm_rs(args.vllm_rs, args.tokenizer))
        if args.aiperf:
            field.append(clients.aiperf(args.aiperf, args.tokenizer))
        for load in (LOADS[name] for name in args.loads):
            results: dict[str, list[list[float]]] = {client.name: [] for client in field}
            for client in field * args.runs:
                if len(runs := results[client.name]) < client.most_runs:
                    runs.append(measure(client, load, binary, pem))
                    print(row(client.name, runs[-1], 1), file=sys.stderr)
            report(load, results)


if __name__ == "__main__":
    main()
