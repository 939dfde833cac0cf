#!/usr/bin/env python3
"""Finds how many token events per second one core can read, with inferload and a minimal C client.

The server is `benches/fast_server.c`, on another core. The rate rises until that core is full.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import clients
import rig
from clients import Load

RATES = (100_000, 155_000, 200_000)
STREAMS = (256, 1024)
SECONDS, WAVES = 6, 2


@contextmanager
def server(program: Path, step_ms: float) -> Iterator[str]:
    command = rig.pinned(rig.SERVER_CPU, [str(program), str(round(step_ms * 1000))])
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield f"127.0.0.1:{process.stdout.readline().strip()}"
        finally:
            process.terminate()


def measure(client: clients.Client, program: Path, load: Load) -> list[str]:
    """One run. Returns the rate, the share of a core, the merged events and any warning."""
    with server(program, load.step_ms) as url, tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        cost = rig.run(client.command(url, load, out), out)
        timings = client.timings(load, out)
        assert timings and len(timings) == load.requests
        events = load.requests * load.tokens
        # Events that shared a read have one timestamp.
        merged = events - sum(len(set(times)) for times in timings.values())
        seconds = WAVES * max(times[-1] for times in timings.values()) / 1e6
        is_bound = "–"
        if not client.counts_reads:
            warnings = json.loads((out / "results.json").read_text())["cells"][0]["warnings"]
            is_bound = "yes" if any(it["code"] == "client_bound" for it in warnings) else "no"
    busy = (cost.user_s + cost.system_s) / seconds
    return [f"{events / seconds:,.0f}", f"{busy:.0%}", f"{merged / events:.2%}", is_bound]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inferload", type=Path, default="target/release/inferload")
    binary = str(parser.parse_args().inferload.absolute())
    print("| Streams | Client | Events per second | CPU | Merged events | `client_bound` |")
    print("|--:|---|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        program = clients.compiled("fast_server", Path(folder))
        field = [clients.floor(Path(folder)), clients.inferload(binary, more="--model fast")]
        for streams in STREAMS:
            for rate in RATES:
                tokens = rate * SECONDS // (streams * WAVES)
                load = Load(streams, streams * WAVES, tokens, step_ms=1000 * streams / rate)
                for client in field:
                    row = [f"{streams:,}", client.name, *measure(client, program, load)]
                    print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    main()
