#!/usr/bin/env python3
"""Counts inferload's instructions under Callgrind, and compares them with a saved baseline.

Each count is the difference between a long run and a short run, so the cost of starting cancels
out. The cost of the client's timers is subtracted, so a count does not depend on how long the runs
took. The exit code is 1 if a count has risen by more than 3%.
"""

import argparse
import json
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import clients
import rig

BASELINE = Path(__file__).parent.parent / "benches/instructions.json"
LARGEST_RISE = 0.03

# Events that share a read cost less. So a run in which too many events shared a read is repeated
# with the next step time.
STEPS_MS = (3, 6, 12, 24)
MOST_MERGED_SHARE = 0.005

# llama.cpp's events contain times, and a round time is cheaper to parse. The simulator's times stop
# being round after its first late step, so this addition makes them uneven from the start.
UNEVEN_MS = 0.000137

# Callgrind counts `rep movsb` once per byte, so a few large copies would dominate the count.
COPY_BY_VECTORS = f"GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold={1 << 30}"

# The function that a worker thread runs.
WORKER = "inferload::engine::worker::run"


@dataclass(frozen=True)
class Kind:
    """What is counted. `flags` has a placeholder for the size of a run."""

    name: str
    flags: str
    sizes: tuple[int, int]
    # The number of counted items per unit of size.
    each: int = 1
    # Instructions are counted only inside this function. None counts the whole process.
    function: str | None = None


EVENT = Kind("event", "-n 1 --output-tokens {}", (100, 900), function=WORKER)
REQUEST = Kind("request", "-n {} --output-tokens 1", (300, 900))
LONG_REQUEST = Kind("request", "-n {} --output-tokens 1", (50, 150))
TURN = Kind("turn", "-n {} --output-tokens 1 --turns 20", (20, 50), each=20)


@dataclass
class Case:
    name: str
    kind: Kind
    client: str
    server: str = ""


@dataclass
class Count:
    instructions: int
    seconds: float
    merged_share: float


def cases(pem: Path) -> list[Case]:
    paths = [
        ("chat", "", ""),
        ("TLS", "--insecure", f"--tls {pem}"),
        ("HTTP/2", "--http 2", ""),
        ("event counts", "--event-counts on", ""),
        ("llama.cpp", "", "--dialect llama.cpp"),
        ("completions", "--api completions", ""),
        ("Messages", "--api messages", ""),
        ("Responses", "--api responses", ""),
    ]
    short = [
        Case(name, kind, f"--input-tokens 128 {client}", server)
        for kind in (EVENT, REQUEST)
        for name, client, server in paths
    ]
    return [
        *short,
        Case("100K tokens", LONG_REQUEST, "--input-tokens 100000"),
        Case("20 turns of 2K", TURN, "--input-tokens 2000"),
    ]


def instructions(command: list[str], folder: Path, function: str | None = None) -> int:
    profile = folder / "profile"
    callgrind = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={profile}"]
    if function:
        callgrind.append(f"--toggle-collect={function}")
    rig.run(["env", COPY_BY_VECTORS, *callgrind, *command], folder)
    total = re.search(r"^summary: ([1-9]\d*)", profile.read_text(), re.MULTILINE)
    if not total:
        sys.exit(f"nothing was counted; check that {function} is a symbol of the binary")
    return int(total[1])


def count_run(binary: str, engine: str, flags: str, function: str | None) -> Count:
    engine = f"--prefill 0 --step-per-request 0 {engine}"
    with rig.simulator(binary, engine) as url, tempfile.TemporaryDirectory() as folder:
        flags = f"--url {url} -c 1 --warmup 0 --gpus none --sample-every 0 --salt counted {flags}"
        total = instructions([binary, "run", *flags.split(), "-o", "out"], Path(folder), function)
        (cell,) = Path(folder, "out/cells").iterdir()
        records = list(clients.json_lines(cell / "requests.jsonl"))
        events = sum(len(record["events_us"]) for record in records)
        reads = sum(record["reads"]["count"] for record in records)
        wall_us = json.loads((cell / "cell.json").read_text())["account"]["wall_us"]
        return Count(total, wall_us / 1e6, 1 - reads / events)


@cache
def timer_cost(binary: str, function: str | None) -> float:
    """The instructions per second of a client that only waits."""
    flags = "-n 1 --input-tokens 128 --output-tokens 200"
    short, long = (count_run(binary, f"--step {ms}ms", flags, function) for ms in (5, 25))
    return (long.instructions - short.instructions) / (long.seconds - short.seconds)


def count_without_timers(binary: str, case: Case, size: int) -> float:
    flags = f"{case.client} {case.kind.flags.format(size)}"
    for step_ms in STEPS_MS:
        # The latency keeps the first token out of the read that has the response's headers.
        engine = f"--latency {step_ms}ms --step {step_ms + UNEVEN_MS}ms {case.server}"
        count = count_run(binary, engine, flags, case.kind.function)
        if count.merged_share <= MOST_MERGED_SHARE:
            return count.instructions - count.seconds * timer_cost(binary, case.kind.function)
    sys.exit(f"{case.name}: the host is too busy for events to be read one by one")


def per_item(binary: str, case: Case) -> float:
    small, large = case.kind.sizes
    more = count_without_timers(binary, case, large) - count_without_timers(binary, case, small)
    return more / ((large - small) * case.kind.each)


def report_instructions(binary: str, tokens: int, streams: int, requests: int) -> int:
    """Counts `report` on a closed loop that starts evenly, and whose steps take about 10 ms."""
    with tempfile.TemporaryDirectory() as folder:
        flags = f"run --sim -n 1 --warmup 0 --input-tokens 128 --output-tokens {tokens} -o out"
        subprocess.run([binary, *flags.split()], cwd=folder, check=True, capture_output=True)
        (cell_folder,) = Path(folder, "out/cells").iterdir()
        (record,) = clients.json_lines(cell_folder / "requests.jsonl")
        events = [50_000 + token * 10_000 + token * token % 97 for token in range(tokens)]
        with (cell_folder / "requests.jsonl").open("w") as file:
            for index in range(requests):
                sent = index * events[-1] // streams
                record |= dict.fromkeys(["planned_us", "ready_us", "sent_us"], sent)
                record |= {"index": index, "ended_us": sent + events[-1], "events_us": events}
                print(json.dumps(record, separators=(",", ":")), file=file)
        cell = json.loads((cell_folder / "cell.json").read_text())
        cell["settings"]["load"] |= {"concurrency": streams, "requests": requests}
        cell["account"]["peak_in_flight"] = streams
        cell |= {"records": requests, "counters_whole": False}
        (cell_folder / "cell.json").write_text(json.dumps(cell))
        (cell_folder / "samples.jsonl").write_text("")
        return instructions([binary, "report", "out"], Path(folder))


def per_analysed_token(binary: str) -> float:
    streams, requests, few, many = 256, 1024, 40, 200
    short, long = (report_instructions(binary, tokens, streams, requests) for tokens in (few, many))
    return (long - short) / (requests * (many - few))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inferload", type=Path, default="target/release/inferload")
    parser.add_argument("--update", action="store_true", help="save the counts as the baseline")
    parser.add_argument("only", nargs="?", default="", help="a part of the counts' names")
    args = parser.parse_args()
    if not shutil.which("valgrind"):
        parser.error("valgrind is not installed")
    binary = str(args.inferload.absolute())
    saved = json.loads(BASELINE.read_text())
    baseline: dict[str, int] = saved["counts"]
    compiler = (
        f"{subprocess.check_output(['rustc', '-V'], text=True).split()[1]} {platform.machine()}"
    )
    counts: dict[str, int] = {}

    def has_risen(name: str, count: float) -> bool:
        return name in baseline and count > (1 + LARGEST_RISE) * baseline[name]

    def measure(name: str, count_once: Callable[[], float]) -> None:
        count = count_once()
        # A rare run is up to 2% off, so one run never sets the baseline or fails the check.
        if args.update or has_risen(name, count):
            count = statistics.median([count, count_once(), count_once()])
        counts[name] = round(count)
        change = f"{count / baseline[name] - 1:+.1%}" if name in baseline else "new"
        print(f"{name:28} {counts[name]:>10,} {change:>7}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        for case in cases(rig.certificate(Path(folder))):
            if args.only in (name := f"{case.kind.name}, {case.name}"):
                measure(name, partial(per_item, binary, case))
    if args.only in "analysed token":
        measure("analysed token", partial(per_analysed_token, binary))
    if not counts:
        parser.error(f"no count has {args.only!r} in its name")
    if args.update:
        saved = {"compiler": compiler, "counts": baseline | counts}
        BASELINE.write_text(json.dumps(saved, indent=2) + "\n")
        return
    if saved["compiler"] != compiler:
        print(f"The baseline is from Rust {saved['compiler']}, but this is Rust {compiler}.")
    if new := [name for name in counts if name not in baseline]:
        sys.exit(f"These counts have no baseline: {'; '.join(new)}. Add them with --update.")
    if risen := [name for name, count in counts.items() if has_risen(name, count)]:
        sys.exit(
            f"These counts rose by over {LARGEST_RISE:.0%}: {'; '.join(risen)}.\n"
            "Remove the added work. If the work is needed, run this script with --update, and give "
            "the reason in the commit's message."
        )


if __name__ == "__main__":
    main()
