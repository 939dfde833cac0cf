#!/usr/bin/env python3
"""Measures what making requests costs: the time for long exact prompts, and memory for big jobs."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from side_by_side import CLIENT_CPU, pinned, simulator


def run(command: str, scratch: Path) -> tuple[float, float]:
    """The seconds and peak megabytes of a command on the client's core."""
    timed = ["/usr/bin/time", "-f", "%M", "-o", "usage", *command.split()]
    start = time.monotonic()
    subprocess.run(pinned(CLIENT_CPU, timed), cwd=scratch, check=True, capture_output=True)
    return time.monotonic() - start, int((scratch / "usage").read_text()) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inferload", type=Path, default="target/release/inferload")
    parser.add_argument("--vllm-rs", type=Path, required=True)
    parser.add_argument("--tokenizer", type=Path, required=True)
    args = parser.parse_args()
    binary, tokenizer = args.inferload.resolve(), args.tokenizer.resolve()
    with tempfile.TemporaryDirectory() as folder, simulator(str(binary), "--prefill 0") as url:
        scratch, ours = Path(folder), f"{binary} run --url {url} --warmup 0"
        commands = {
            "inferload": f"{ours} -c 256 -n 256 --input-tokens 8k --output-tokens 1",
            "vllm-rs": f"{args.vllm_rs.resolve()} bench serve --backend openai-chat "
            f"--endpoint /v1/chat/completions --base-url {url} --model sim --num-prompts 256 "
            "--random-input-len 8192 --random-output-len 1 --disable-tqdm",
        }
        for name, command in commands.items():
            times = [run(f"{command} --tokenizer {tokenizer}", scratch)[0] for _ in range(5)]
            print(f"256 prompts of 8K tokens, {name}: {statistics.median(times):.2f} s")

        _, peak = run(f"{ours} -c 128 -n 512 --input-tokens 128k --output-tokens 16", scratch)
        print(f"128 streams of 128K tokens: {peak:.0f} MB")

        for rows in (100_000, 1_000_000):
            with (scratch / "trace").open("w") as trace:
                for row in range(rows):
                    lengths = {"input_length": 600, "output_length": 1, "hash_ids": [0, row + 1]}
                    print(json.dumps({"timestamp": row / 8, **lengths}), file=trace)
            seconds, peak = run(f"{ours} --trace trace -c 64", scratch)
            print(f"a trace of {rows:,} rows: {peak:.1f} MB, in {seconds:.0f} s")


if __name__ == "__main__":
    main()
