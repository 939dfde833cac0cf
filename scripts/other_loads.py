#!/usr/bin/env python3
"""Measures the client's timing error with images, or compares it with vLLM's on embeddings.

other_loads.py INFERLOAD images
other_loads.py INFERLOAD embeddings --vllm PATH --tokenizer DIR [--url URL --model NAME]
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import clients
import rig
from side_by_side import percentile

RUNS = 5
# 64 streams of 512 tokens at 20 ms per token make 6 requests per second, and so 25 images per
# second.
STREAM_LOAD = "-c 64 -n 192 --input-tokens 128 --output-tokens 512"
STREAM_ENGINE = "--step 20ms --step-per-request 0 --prefill 0"
TEXT_TOKENS, BATCH, STREAMS = 128, 8, 4

# Two functions. The first builds the command for a number of requests. The second reads the
# requests per second from the command's folder.
Peer = tuple[Callable[[int], list[str]], Callable[[Path], float]]


def gap_error_us(binary: str, flags: str) -> float:
    """The p99 error of the gaps between tokens in one run, in microseconds."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with rig.simulator(binary, f"{STREAM_ENGINE} --truth {folder}/truth.jsonl") as url:
            rig.run([binary, *f"run --url {url} {STREAM_LOAD} {flags} -o out".split()], folder)
            time.sleep(0.3)  # Let the server finish writing its record.
        truth = {row["id"]: row["events_ns"] for row in clients.json_lines(folder / "truth.jsonl")}
        cell = json.loads((folder / "out/results.json").read_text())["cells"][0]
        print(f"  {flags or 'text'}: warnings {[warning['code'] for warning in cell['warnings']]}")
        gaps: list[float] = []
        for record in clients.json_lines(next(folder.glob("out/cells/*/requests.jsonl"))):
            pairs = zip(record["events_us"], truth[record["id"]], strict=True)
            offsets = [ours - true / 1e3 for ours, true in pairs]
            gaps.extend(abs(after - before) for before, after in pairwise(offsets))
        return percentile(gaps, 0.99)


def images(binary: str) -> None:
    loads = ["", "--images 4 --image-size 1024x1024"]
    runs = [[gap_error_us(binary, flags) for flags in loads] for _ in range(RUNS)]
    for flags, errors in zip(loads, zip(*runs)):
        print(f"{flags or 'text'}: p99 gap error {spread(list(errors))} µs")


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.1f} ({min(values):.1f} to {max(values):.1f})"


def peers(args: argparse.Namespace, url: str) -> dict[str, Peer]:
    ours = (
        f"{args.inferload} run --url {url} --api embeddings --batch {BATCH} -c {STREAMS} "
        f"--input-tokens {TEXT_TOKENS} --warmup 0 -o out -n"
    )
    theirs = (
        f"{args.vllm} bench serve --backend openai-embeddings --endpoint /v1/embeddings "
        f"--base-url {url} --model {args.model} --tokenizer {args.tokenizer} --dataset-name random "
        f"--random-batch-size {BATCH} --max-concurrency {STREAMS} --random-input-len {TEXT_TOKENS} "
        "--disable-tqdm --save-result --result-filename result.json --num-prompts"
    )

    def our_rate(folder: Path) -> float:
        cell = json.loads((folder / "out/results.json").read_text())["cells"][0]
        return float(cell["requests_per_s"])

    def their_rate(folder: Path) -> float:
        return float(json.loads((folder / "result.json").read_text())["request_throughput"])

    return {
        "inferload": (lambda requests: [*ours.split(), str(requests)], our_rate),
        # vLLM's --num-prompts counts texts, not requests.
        "vllm bench serve": (lambda requests: [*theirs.split(), str(requests * BATCH)], their_rate),
    }


def measure(peer: Peer, requests: int) -> tuple[float, float]:
    """Returns the requests per second and the CPU seconds of one run."""
    command, rate = peer
    with tempfile.TemporaryDirectory() as folder:
        cost = rig.run(command(requests), Path(folder))
        return rate(Path(folder)), cost.user_s + cost.system_s


def embeddings(args: argparse.Namespace) -> None:
    if args.url:
        both = peers(args, args.url)
        runs = [[measure(peer, 32)[0] for peer in both.values()] for _ in range(RUNS)]
        for name, rates in zip(both, zip(*runs)):
            print(f"{name}: {spread([rate * BATCH for rate in rates])} inputs/s")
        return
    few, many = 100, 3100
    with rig.simulator(args.inferload, "--prefill 0") as url:
        for name, peer in peers(args, url).items():
            # Subtracting a short run removes the cost of starting.
            extra = [measure(peer, many)[1] - measure(peer, few)[1] for _ in range(3)]
            print(f"{name}: {spread([s * 1e6 / (many - few) for s in extra])} µs CPU per request")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("inferload", type=lambda text: str(Path(text).resolve()))
    parser.add_argument("trial", choices=["images", "embeddings"])
    for flag in ["--vllm", "--tokenizer", "--url"]:
        parser.add_argument(flag)
    parser.add_argument("--model", default="sim")
    args = parser.parse_args()
    if args.trial == "images":
        images(args.inferload)
    else:
        embeddings(args)


if __name__ == "__main__":
    main()
