#!/usr/bin/env python3
"""Replays one day's log against the simulator, and measures the replay's time and memory.

    log_trials.py BINARY [ROWS...]

It prints the table in docs/performance.md. Give it a release build and two idle cores.
"""

import csv
import json
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import rig

DAY_S = 86_400
MIDNIGHT = 1_790_035_200
REPLAYED_PER_S = 4000


@dataclass
class Request:
    start: float
    end: float
    team: str
    input_tokens: int
    output_tokens: int


def requests(count: int) -> Iterator[Request]:
    """Yields requests in the order in which they end, as a gateway logs them."""
    draw = random.Random(1)
    for index in range(count):
        end = MIDNIGHT + DAY_S * index / count
        team = draw.choice(["chat", "chat", "search", "batch"])
        yield Request(
            end - draw.uniform(0, 9), end, team, draw.randint(40, 400), draw.randint(1, 4)
        )


def write_litellm(path: Path, count: int) -> str:
    """Returns the flags that the file needs."""
    with path.open("w") as file:
        for index, request in enumerate(requests(count)):
            row = {
                "id": f"chatcmpl-{index:024x}",
                "call_type": "acompletion",
                "startTime": request.start,
                "endTime": request.end,
                "model": "sim",
                "prompt_tokens": request.input_tokens,
                "completion_tokens": request.output_tokens,
                "metadata": {"user_api_key_team_alias": request.team},
                "messages": [{"role": "user", "content": "How high is the tide today?"}],
            }
            print(json.dumps(row), file=file)
    return "--field category=metadata.user_api_key_team_alias"


def write_table(path: Path, count: int) -> str:
    """Returns the flags that the file needs."""
    with path.open("w", newline="") as file:
        table = csv.writer(file, delimiter=";")
        table.writerow(["Received", "Customer", "Sent tokens", "Returned tokens"])
        for request in requests(count):
            received = f"{datetime.fromtimestamp(request.start, UTC):%d.%m.%Y %H:%M:%S.%f}"
            table.writerow([received, request.team, request.input_tokens, request.output_tokens])
    lengths = "input-tokens=sent_tokens,output-tokens=returned_tokens"
    return f"--field time=received,category=customer,{lengths}"


def check_totals(results: Path, count: int) -> None:
    """Checks that the simulator counted the same tokens for each team as the log has."""
    logged: Counter[tuple[str, str]] = Counter()
    for request in requests(count):
        logged[request.team, "total_input_tokens"] += request.input_tokens
        logged[request.team, "total_output_tokens"] += request.output_tokens
    teams = json.loads(results.read_text())["cells"][0]["categories"]
    counted = {(team, total): teams[team][total] for team, total in logged}
    if counted != logged:
        sys.exit(f"the log has {logged}, and the replay {counted}")


def replay(binary: str, name: str, write: Callable[[Path, int], str], count: int) -> None:
    speed = DAY_S * REPLAYED_PER_S / count
    server = "--step 200us --step-per-request 0 --prefill 0"
    with rig.simulator(binary, server) as url, tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, name)
        flags = f"run --url {url} --trace {log} {write(log, count)} --speed {speed} -c 256 -o out"
        cost = rig.run([binary, *flags.split()], Path(scratch))
        check_totals(Path(scratch, "out", "results.json"), count)
        print(
            f"| {name} | {count:,} | {log.stat().st_size / 1e6:.0f} MB | {cost.seconds:.0f} s | "
            f"{cost.user_s + cost.system_s:.0f} s | {cost.peak_mb:.0f} MB |",
            flush=True,
        )


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    binary = str(Path(sys.argv[1]).resolve())
    print("| Log | Rows | Size | Time | CPU time | Memory |\n|---|--:|--:|--:|--:|--:|")
    for name, write in [("litellm.jsonl", write_litellm), ("table.csv", write_table)]:
        for count in map(int, sys.argv[2:] or ["100000", "1000000"]):
            replay(binary, name, write, count)


if __name__ == "__main__":
    main()
