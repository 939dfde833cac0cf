"""The clients that the benchmarks run: how to start each, and how to read its timings."""

import json
import subprocess
import sys
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

# For each request id, the time of each token event from the request's start, in microseconds.
Timings = dict[str, list[float]]


@dataclass
class Load:
    streams: int
    requests: int
    tokens: int
    step_ms: float
    # With several turns, a request is a conversation, and each turn adds this many tokens.
    input_tokens: int = 128
    turns: int = 1

    @property
    def replies(self) -> int:
        return self.requests * self.turns


@dataclass
class Client:
    name: str
    command: Callable[[str, Load, Path], list[str]]
    # Returns None if the client saves no timings for this load.
    timings: Callable[[Load, Path], Timings | None]
    tls: bool = False
    dialect: str = "vllm"
    # Whether the client is a tree of processes, whose costs must be added up.
    forks: bool = False
    # Whether the client times reads instead of events. It does not know how many events a read
    # held.
    counts_reads: bool = False
    # A limit on the runs, for a client that takes longer than all the other clients together.
    most_runs: int = sys.maxsize


def json_lines(path: Path) -> Iterator[Any]:
    with path.open() as lines:
        yield from map(json.loads, lines)


def compiled(name: str, scratch: Path) -> Path:
    """Builds one of the C programs in `benches`."""
    source, binary = Path(__file__).parent.parent / f"benches/{name}.c", scratch / name
    subprocess.run(["cc", "-O2", "-o", binary, source], check=True)
    return binary


def floor(scratch: Path) -> Client:
    binary = compiled("floor", scratch)

    def command(url: str, load: Load, out: Path) -> list[str]:
        sizes = [url.split(":")[-1], load.streams, load.requests, load.turns]
        lengths = [load.input_tokens, load.tokens]
        return [str(word) for word in [binary, *sizes, *lengths, out / "times"]]

    def timings(load: Load, out: Path) -> Timings:
        times, width = array("q", (out / "times").read_bytes()), load.tokens
        rows = (times[start : start + width] for start in range(0, len(times), width))
        return {f"floor-{i}": [ns / 1e3 for ns in row if ns] for i, row in enumerate(rows)}

    return Client("floor", command, timings, counts_reads=True)


def inferload(binary: str, name: str = "inferload", more: str = "") -> Client:
    def command(url: str, load: Load, out: Path) -> list[str]:
        flags = (
            f"--url {url} -c {load.streams} -n {load.requests} --warmup 0 "
            f"--input-tokens {load.input_tokens} --output-tokens {load.tokens} {more}"
        )
        if load.turns > 1:
            flags += f" --turns {load.turns}"
        return [binary, "run", *flags.split(), "--out", str(out)]

    def timings(_: Load, out: Path) -> Timings:
        records = json_lines(next(out.glob("cells/*/requests.jsonl")))
        return {r["id"]: r["events_us"] for r in records if r["status"] == "ok"}

    return Client(name, command, timings)


def vllm_rs(binary: str, tokenizer: str) -> Client:
    def command(url: str, load: Load, out: Path) -> list[str]:
        flags = (
            f"bench serve --backend openai-chat --endpoint /v1/chat/completions --base-url {url} "
            f"--model sim --max-concurrency {load.streams} --num-prompts {load.requests} "
            f"--random-input-len {load.input_tokens} --random-output-len {load.tokens} --ignore-eos "
            "--request-id-prefix peer- --disable-tqdm --save-result --save-detailed "
            "--result-filename result.json"
        )
        if load.turns > 1:
            flags += f" --multi-turn --multi-turn-num-turns {load.turns}"
        return [binary, *flags.split(), "--tokenizer", tokenizer, "--result-dir", str(out)]

    def timings(load: Load, out: Path) -> Timings | None:
        if load.turns > 1:
            return None
        result = json.loads((out / "result.json").read_text())
        return {
            f"peer-{index}": [seconds * 1e6 for seconds in accumulate(gaps, initial=ttft)]
            for index, (ttft, gaps) in enumerate(zip(result["ttfts"], result["itls"], strict=True))
        }

    return Client("vllm-rs", command, timings)


def aiperf(binary: str, tokenizer: str) -> Client:
    def command(url: str, load: Load, out: Path) -> list[str]:
        flags = (
            f"profile --url {url} --model sim --endpoint-type chat --streaming --ui-type none "
            f"--concurrency {load.streams} --request-count {load.replies} --isl {load.input_tokens} "
            f"--osl {load.tokens} --extra-inputs ignore_eos:true --use-server-token-count "
            "--no-gpu-telemetry --no-server-metrics"
        )
        if load.turns > 1:
            flags += f" --conversation-num {load.requests} --conversation-turn-mean {load.turns}"
        return [binary, *flags.split(), "--tokenizer", tokenizer, "--artifact-dir", str(out)]

    def timings(_: Load, out: Path) -> Timings:
        found: Timings = {}
        for row in json_lines(out / "profile_export.jsonl"):
            if not row.get("error"):
                ttft, gaps = (
                    row["metrics"][name]["value"]
                    for name in ("time_to_first_token", "inter_chunk_latency")
                )
                events = [ms * 1e3 for ms in accumulate(gaps, initial=ttft)]
                found[row["metadata"]["x_request_id"]] = events
        return found

    return Client("AIPerf", command, timings, forks=True, most_runs=1)
