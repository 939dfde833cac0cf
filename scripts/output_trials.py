#!/usr/bin/env python3
"""Runs the output check against a real server, directly and behind damaging_proxy.py.

    output_trials.py INFERLOAD SERVER_PORT [--runs 10] [--keep DIR]

Start the server with real-servers.sh. Each direct run should be ok at every level.
Behind the proxy, only the level above the proxy's limit should be corrupt.
"""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from damaging_proxy import DAMAGES

PROMPTS = ["Why does the sea have tides?", "바다에 밀물과 썰물이 생기는 이유는 무엇인가요?"]
LOAD = ["-c", "1,2,4", "-n", "4", "--warmup", "0", "--check-outputs", "--json"]
CORRUPT_ABOVE = 2


def run(settings: argparse.Namespace, port: int, out: Path) -> None:
    rows = out.with_suffix(".jsonl")
    rows.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in PROMPTS))
    command = [settings.inferload, "run", "--url", f"127.0.0.1:{port}", "--wait", "10m", *LOAD]
    command += ["--dataset", str(rows), "--output-tokens", settings.tokens, "-o", str(out)]
    results = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    checks = [cell["output_check"] for cell in results["cells"]]
    counts = ["probes", "corrupt", "near_ties", "unjudged", "failed"]
    totals = ", ".join(f"{sum(check[name] for check in checks)} {name}" for name in counts)
    print(f"{out.name}: {' '.join(check['verdict'] for check in checks)} ({totals})", flush=True)


def run_behind_proxy(settings: argparse.Namespace, damage: str, out: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    proxy = [sys.executable, str(Path(__file__).with_name("damaging_proxy.py"))]
    proxy += [str(port), str(settings.port), f"--above={CORRUPT_ABOVE}", f"--damage={damage}"]
    with subprocess.Popen([*proxy, "--share=0.5"]) as process:
        try:
            run(settings, port, out)
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inferload")
    parser.add_argument("port", type=int)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--damages", nargs="*", default=DAMAGES, choices=DAMAGES)
    parser.add_argument("--tokens", default="48", help="in each reply")
    parser.add_argument("--keep", type=Path, help="a folder for the results")
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = settings.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        for number in range(1, settings.runs + 1):
            run(settings, settings.port, folder / f"direct-{number}")
        for damage in settings.damages:
            run_behind_proxy(settings, damage, folder / damage)


if __name__ == "__main__":
    main()
