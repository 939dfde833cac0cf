#!/usr/bin/env python3
"""Counts the instructions that each path takes for an event or a request, under Callgrind.

Unlike times, the counts are repeatable on a noisy host. Each count is the difference between a
long run and a short run against the simulator, so the cost of starting cancels out.
"""

import argparse
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import clients
import rig

# The step is long enough to read each event separately, even under Callgrind.
ENGINE = "--latency 0 --prefill 0 --step 4ms --step-per-request 0"

# Events that share a read cost less. A run is repeated if more than this many events shared a read.
MOST_MERGED_EVENTS = 4
MOST_TRIES = 10

# Callgrind counts `rep movsb` once per byte, so a few large copies would dominate the count.
COPY_BY_VECTORS = f"GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold={1 << 30}"


@dataclass
class Kind:
    """A kind of count. `flags` has a placeholder for the size of a run."""

    name: str
    flags: str
    sizes: tuple[int, int]
    # Each of these functions switches counting on or off while it runs. With no function, counting
    # is always on.
    toggles: tuple[str, ...] = ()


# Counts a worker without `Listener::finish`. That function looks back over a reply, which it does
# only if the host delayed the worker.
READING = ("inferload::engine::worker::run", "inferload::engine::exchange::Listener::finish")
EVENT = Kind("event", "-n 1 --output-tokens {}", (200, 2200), READING)
REQUEST = Kind("request", "-n {} --output-tokens 1", (1100, 3100))
LONG_REQUEST = Kind("request", "-n {} --output-tokens 1", (100, 300))
TURN = Kind("turn", "-n {} --output-tokens 1 --turns 20", (100, 200))


@dataclass
class Case:
    name: str
    kind: Kind
    client: str = "--input-tokens 128"
    server: str = ""
    # The number of counted items per unit of size.
    each: int = 1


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
        Case("20 turns of 2K", TURN, "--input-tokens 2000", each=20),
    ]


def merged_events(out: Path) -> int:
    records = clients.json_lines(next(out.glob("cells/*/requests.jsonl")))
    return sum(len(record["events_us"]) - record["reads"]["count"] for record in records)


def one_run(binary: str, url: str, case: Case, size: int) -> int | None:
    """The instruction count of one run. None if the host disturbed the run."""
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "profile")
        callgrind = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={profile}"]
        callgrind += [f"--toggle-collect={function}" for function in case.kind.toggles]
        flags = (
            f"--url {url} -c 1 --warmup 0 --gpus none --sample-every 0 --salt counted "
            f"{case.client} {case.kind.flags.format(size)} --out out"
        )
        rig.run(["env", COPY_BY_VECTORS, *callgrind, binary, "run", *flags.split()], Path(folder))
        total = re.search(r"^summary: ([1-9]\d*)", profile.read_text(), re.MULTILINE)
        if not total:
            sys.exit(f"nothing was counted; are {case.kind.toggles} still symbols?")
        return int(total[1]) if merged_events(Path(folder, "out")) <= MOST_MERGED_EVENTS else None


def instructions(binary: str, url: str, case: Case, size: int) -> int:
    for _ in range(MOST_TRIES):
        if found := one_run(binary, url, case, size):
            return found
    sys.exit(f"{case.name}: the host is too busy for events to be read one by one")


def count(binary: str, case: Case) -> float:
    small, large = case.kind.sizes
    with rig.simulator(binary, f"{ENGINE} {case.server}") as url:
        more = instructions(binary, url, case, large) - instructions(binary, url, case, small)
    return more / ((large - small) * case.each)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inferload", type=Path, default="target/release/inferload")
    parser.add_argument("only", nargs="?", default="", help="a part of the paths' names")
    args = parser.parse_args()
    if not shutil.which("valgrind"):
        parser.error("valgrind is not installed")
    print("| Path | For each | Instructions |\n|---|---|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for case in cases(rig.certificate(Path(folder))):
            if args.only in f"{case.name} {case.kind.name}":
                found = count(str(args.inferload.absolute()), case)
                print(f"| {case.name} | {case.kind.name} | {found:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
