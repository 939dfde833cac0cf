#!/usr/bin/env python3
"""Measures how inferload's time and memory grow: with prompts, requests, streams and records."""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import rig

Run = Callable[[str], rig.Cost]


def long_prompts(binary: Path, run: Run, vllm_rs: Path, tokenizer: Path) -> None:
    with rig.simulator(str(binary), "--prefill 0") as url:
        ours = f"{binary} run --url {url} --warmup 0"
        commands = {
            "inferload": f"{ours} -c 256 -n 256 --input-tokens 8k --output-tokens 1",
            "vllm-rs": f"{vllm_rs} bench serve --backend openai-chat "
            f"--endpoint /v1/chat/completions --base-url {url} --model sim --num-prompts 256 "
            "--random-input-len 8192 --random-output-len 1 --disable-tqdm",
        }
        for name, command in commands.items():
            times = [run(f"{command} --tokenizer {tokenizer}").seconds for _ in range(5)]
            print(f"256 prompts of 8K tokens, {name}: {statistics.median(times):.2f} s")
        cost = run(f"{ours} -c 128 -n 512 --input-tokens 128k --output-tokens 16")
        print(f"128 streams of 128K tokens: {cost.peak_mb:.0f} MB")


def large_dataset(binary: Path, run: Run, scratch: Path) -> None:
    with rig.simulator(str(binary), "--prefill 0") as url:
        for rows in (100_000, 1_000_000):
            path = scratch / "dataset"
            with path.open("w") as dataset:
                for row in range(rows):
                    print(json.dumps({"prompt": f"{row} {'and so on ' * 10}"}), file=dataset)
            cost = run(f"{binary} run --url {url} --dataset dataset -n 1 --output-tokens 1")
            print(
                f"a data set of {rows:,} rows, {path.stat().st_size / 1e6:.0f} MB: "
                f"{cost.peak_mb:.0f} MB, in {cost.seconds:.2f} s"
            )


def many_requests(binary: Path, run: Run) -> None:
    with rig.simulator(str(binary), "--prefill 0 --step 5ms --step-per-request 0") as url:
        ours, peaks = f"{binary} run --url {url} --warmup 0 -c 256 --input-tokens 128", []
        for requests in (20_000, 200_000):
            cost = run(f"{ours} --output-tokens 10 -n {requests}")
            per_token = (cost.user_s + cost.system_s) * 1e6 / (requests * 10)
            print(f"{requests:,} requests: {per_token:.1f} µs per token, {cost.peak_mb:.1f} MB")
            peaks.append(cost.peak_mb)
        print(f"each further request: {(peaks[1] - peaks[0]) * 1e6 / 180_000:.0f} bytes")


def many_events(binary: Path, run: Run) -> None:
    # This dialect sends an event for each token, so long drafts produce many events quickly.
    engine = "--dialect llama.cpp --draft-tokens 19 --acceptance 1 --prefill 0"
    with rig.simulator(str(binary), engine) as url:
        load = "-c 64 -n 20000 --warmup 0 --input-tokens 128 --output-tokens 500"
        run(f"{binary} run --url {url} {load} -o events")
    print(f"report on 10 million token events: {run(f'{binary} report events').seconds:.2f} s")


def many_streams(binary: Path, run: Run, scratch: Path) -> None:
    engine = "--slots 10000 --prefill 0 --step 400ms --step-per-request 0"
    with rig.simulator(str(binary), engine) as url:
        load = "-c 10000 -n 20000 --input-tokens 128 --output-tokens 16"
        cost = run(f"{binary} run --url {url} {load} -o streams")
    cell = json.loads((scratch / "streams/results.json").read_text())["cells"][0]
    print(f"{cell['peak_in_flight']:,} streams: {cell['requests']}, {cost.peak_mb:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inferload", type=Path, default="target/release/inferload")
    parser.add_argument("--vllm-rs", type=Path, required=True)
    parser.add_argument("--tokenizer", type=Path, required=True)
    args = parser.parse_args()
    binary = args.inferload.resolve()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)

        def run(command: str) -> rig.Cost:
            return rig.run(command.split(), scratch)

        many_requests(binary, run)
        many_events(binary, run)
        many_streams(binary, run, scratch)
        long_prompts(binary, run, args.vllm_rs.resolve(), args.tokenizer.resolve())
        large_dataset(binary, run, scratch)


if __name__ == "__main__":
    main()
