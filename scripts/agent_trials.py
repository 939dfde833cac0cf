#!/usr/bin/env python3
"""Runs agent sessions against the simulator in real time, and compares with expected values.

    agent_trials.py BINARY replay TRACE...   hit rates and lengths, for Weka, MLPerf or TraceLab
    agent_trials.py BINARY fit               the sessions that fit in a bounded cache
    agent_trials.py BINARY stagger           a short cell against a cell ten times as long
    agent_trials.py BINARY scale             1,024 sessions at 100K tokens, on one core

It prints the tables in docs/validation.md. Give it a release build and two idle cores.
"""

import json
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rig

Json = dict[str, Any]

UNBOUNDED = "--kv-tokens 1024m"
QUICK = "--step 200us --step-per-request 0 --prefill 100ns"


@dataclass
class Outcome:
    results: Json
    measured: list[Json]
    cost: rig.Cost

    @property
    def cell(self) -> Json:
        first: Json = self.results["cells"][0]
        return first


def measure(binary: str, server: str, flags: str) -> Outcome:
    """Runs inferload once. `measured` in the outcome has the first cell's measured records."""
    with rig.simulator(binary, server) as url, tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        cost = rig.run([binary, "run", "--url", url, "-o", str(out), *flags.split()], Path(scratch))
        results = json.loads((out / "results.json").read_text())
        lines = (out / "cells" / results["cells"][0]["id"] / "requests.jsonl").read_text()
    records = map(json.loads, lines.splitlines())
    return Outcome(results, [record for record in records if record["phase"] == "measure"], cost)


def rows_of(path: Path) -> list[Json]:
    text = path.read_text()
    if path.suffix == ".json":
        return [json.loads(text)]
    return [json.loads(line) for line in text.splitlines()]


def weka_requests(agent: Json) -> Iterator[Json]:
    for item in agent["requests"]:
        yield from weka_requests(item) if item["type"] == "subagent" else [item]


def weka_prompts(sessions: list[Json]) -> Iterator[tuple[int, int]]:
    """Yields each prompt's length, and the tokens in its leading blocks that were seen before."""
    for session in sessions:
        seen: set[int] = set()
        for request in weka_requests(session):
            ids = request["hash_ids"]
            known = next((index for index, block in enumerate(ids) if block not in seen), len(ids))
            seen.update(ids)
            yield request["in"], known * session["block_size"]


def tracelab_prompts(rounds: list[Json]) -> Iterator[tuple[int, int]]:
    last: dict[str, int] = {}
    for row in rounds:
        length = row["input_tokens_total"]
        yield length, min(row["prefix_tokens"], last.get(row["session_id"], 0))
        last[row["session_id"]] = length


def simulated_tokens(role: str, text: str | None) -> int:
    """The number of tokens that the simulator counts for a message."""
    return len(re.findall(r"[A-Za-z0-9]{1,10}|\S", f"<{role}> {text or ''} <end>"))


def mlperf_prompts(messages: list[Json]) -> Iterator[tuple[int, int]]:
    so_far = last = 0
    for row in messages:
        if row["turn"] == 1:
            so_far, last = simulated_tokens("system", row["system"]), 0
        for part in row.get("tool_results") or [row]:
            so_far += simulated_tokens(row["role"], part.get("content"))
        if row["role"] != "assistant":
            length = so_far + len(["<", "assistant", ">"])
            yield length, last
            last = length


def replay(binary: str, paths: list[str]) -> None:
    print(
        "| Trace | API | Requests | Ideal, computed | Ideal, reported | Hit rate | Worst length |"
    )
    print("|---|---|--:|--:|--:|--:|--:|")
    for path in map(Path, paths):
        rows = rows_of(path)
        apis = ["chat", "completions", "messages", "responses"]
        if "requests" in rows[0]:
            prompts = list(weka_prompts(rows))
        elif "round_index" in rows[0]:
            prompts = list(tracelab_prompts(rows))
        else:
            # Other APIs send tool results in other formats, which have other token counts.
            prompts, apis = list(mlperf_prompts(rows)), ["chat"]
        ideal = sum(known for _, known in prompts) / sum(length for length, _ in prompts)
        for api in apis:
            flags = f"--trace {path.resolve()} --api {api} --warmup 0 --speed 100"
            run = measure(binary, f"{UNBOUNDED} {QUICK}", flags)
            sent = sorted(record["input_tokens"] for record in run.measured)
            lengths = zip(sent, sorted(length for length, _ in prompts), strict=True)
            worst = max(abs(ours / theirs - 1) for ours, theirs in lengths)
            rates = [ideal, run.cell["ideal_cache_hit_rate"], run.cell["cache_hit_rate"]]
            shown = " | ".join(f"{rate:.1%}" for rate in rates)
            print(f"| {path.name} | {api} | {len(sent)} | {shown} | {worst:.2%} off |")


def fit(binary: str) -> None:
    """Expected sessions = (cache size - system prompt) / mean context of a session."""
    print("| Cache | Pauses | Levels | Sessions that fit | Found | Implied size |")
    print("|--:|---|---|--:|--:|--:|")
    system, first, added, reply = 1000, 4000, 100, 16
    # At a random moment, a running session has n turns with a probability proportional to n. On
    # average it is half finished.
    turns = range(20, 41)
    depth = sum(n * (n - 1) / 2 for n in turns) / sum(turns)
    context = first - system + depth * (added + reply)
    shape = (
        f"--shared-prefix {system} --input-tokens {first} --turn-tokens {added} "
        f"--output-tokens {reply} --turns 20..40 --history synthetic -d 8s"
    )
    for size, pauses, levels in [
        (100_000, "200ms..600ms", "8,16,32,64"),
        (200_000, "500ms", "8,16,32,64,128"),
        (200_000, "0s..1s", "16,64,128"),
        (330_000, "300ms..900ms", "16,32,64,128"),
    ]:
        for metrics in ["", "--no-metrics"]:
            server = f"--kv-tokens {size} --prefill 1us {metrics}"
            run = measure(binary, server, f"{shape} --think-time {pauses} -c {levels}")
            found = run.results["curves"][0]["cache_fit"]
            print(
                f"| {size:,}{' not stated' if metrics else ''} | {pauses} | {levels} | "
                f"{(size - system) / context:.1f} | {found['sessions']} | "
                f"{found['cache_tokens']:,.0f} |"
            )


def stagger(binary: str) -> None:
    """Longer contexts make a step slower, so throughput shows how deep the sessions are."""
    print("| Sessions | Seed | Short | Ten times as long | Difference | From first turns |")
    print("|--:|--:|--:|--:|--:|--:|")
    server = f"{UNBOUNDED} --context 32k --step 1ms --step-per-context 5us --prefill 2us"

    def rate(flags: str) -> float:
        run = measure(binary, server, f"--dataset agent --speed 20 {flags}")
        return float(run.cell["headline"]["output_tokens_per_s"])

    for sessions in [32, 128]:
        long = rate(f"-c {sessions} -d 200s --seed 100")
        for seed in range(3):
            short = rate(f"-c {sessions} -d 20s --seed {seed}")
            cold = f"{rate(f'-c {sessions} -d 20s --warmup 0') / long - 1:+.1%}" if not seed else ""
            print(
                f"| {sessions} | {seed} | {short:,.0f} | {long:,.0f} | "
                f"{short / long - 1:+.1%} | {cold} |"
            )


def scale(binary: str) -> None:
    sessions = 1024
    shape = "--input-tokens 100000 --turns 5..40 --turn-tokens 300 --output-tokens 220"
    shape += " --history synthetic"
    with rig.simulator(binary, "") as url, tempfile.TemporaryDirectory() as scratch:
        export = f"run --url {url} --input-tokens 100000 -n 1 --export one.jsonl"
        rig.run([binary, *export.split()], Path(scratch))
        bytes_per_token = Path(scratch, "one.jsonl").stat().st_size / 100_000
    server = f"{UNBOUNDED} --slots {sessions} --step 20ms --step-per-request 0 --prefill 100ns"
    run = measure(binary, server, f"{shape} --think-time 1s..20s -c {sessions} -d 60s")
    context = sum(record["input_tokens"] for record in run.measured) / len(run.measured)
    text_mib = sessions * context * bytes_per_token / 2**20
    cpu = (run.cost.user_s + run.cost.system_s) / run.cost.seconds
    print(f"Requests: {run.cell['requests']}, with a mean input of {context:,.0f} tokens")
    print(f"Text: {text_mib:.0f} MiB; peak memory: {run.cost.peak_mb * 1e6 / 2**20:.0f} MiB")
    print(f"CPU: {cpu:.0%} of a core; send lag: {run.cell['client']['send_lag_ms']}")
    print(f"Warnings: {run.cell['warnings']}")


def main() -> None:
    trials = {"fit": fit, "stagger": stagger, "scale": scale}
    match sys.argv[1:]:
        case [binary, "replay", *paths] if paths:
            replay(str(Path(binary).resolve()), paths)
        case [binary, name] if name in trials:
            trials[name](str(Path(binary).resolve()))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
