#!/usr/bin/env python3
"""Measures the size of a large campaign's report, and how long Chromium takes to show it.

large_report.py INFERLOAD FOLDER

It runs the 324 cells of workloads/b300-pass1.toml on simulated servers, some of which fail, into
FOLDER/324. The first run takes about ten minutes. FOLDER/3240 gets ten copies of those cells.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from itertools import product
from pathlib import Path

COPIES, LOADINGS = 10, 5
SLO = "per-user.p90=100,ttft.p90=40ms"
GOALS = "--users 500 --gpu-price 4"
# The step time of each precision, relative to BF16.
PRECISIONS = {"BF16": 1.0, "FP8": 0.62, "FP4": 0.45}
# The step time is divided by the number of GPUs raised to this power.
SCALING = 0.7
BROKEN = {
    ("Llama-3.1-70B", 2, "BF16"): "torch.OutOfMemoryError: CUDA out of memory.",
    ("gpt-oss-120b", 8, "FP8"): "ValueError: the checkpoint gpt-oss-120b-FP8 has no config.json",
}
SHORT_OF_CONTEXT = ("Qwen3-32B", 1, "BF16")
# The second frame after the page's scripts have run is the first frame that is certainly painted.
STOPWATCH = (
    "<script>requestAnimationFrame(() => requestAnimationFrame("
    "() => console.log(`shown after ${performance.now()}`)))</script>"
)
AFTER_START_UP = "Wait<script>setTimeout(() => location = 'timed.html', 2000)</script>"


@dataclass
class Model:
    name: str
    step_ms: float
    sizes: list[int]
    precisions: list[str]
    concurrency: list[int]
    inputs: list[str]


LENGTHS = ["2k", "8k", "32k"]
MODELS = [
    Model("Llama-3.1-8B", 2, [1], [*PRECISIONS], [1, 8, 32, 128], LENGTHS[:2]),
    Model("Qwen3-32B", 4, [1, 2, 4], [*PRECISIONS], [1, 8, 32, 64], LENGTHS),
    Model("Llama-3.1-70B", 8, [2, 4, 8], [*PRECISIONS], [1, 4, 16, 32], LENGTHS),
    Model("gpt-oss-120b", 6, [2, 4, 8], ["FP8", "FP4"], [1, 4, 16, 32], LENGTHS),
    Model("DeepSeek-R1", 20, [8], ["FP4"], [1, 4, 8, 16], LENGTHS),
]


def server(model: Model, size: int, precision: str) -> str:
    """The shell script that starts one server. $1 is inferload, and $2 is the port."""
    if words := BROKEN.get((model.name, size, precision)):
        return f"echo '{words}'; exit 1"
    step = model.step_ms * PRECISIONS[precision] / size**SCALING
    context = "32k" if (model.name, size, precision) == SHORT_OF_CONTEXT else "128k"
    costs = f"--step {step:.3f}ms --step-per-request {step * 40:.0f}us --prefill {step * 250:.0f}ns"
    return f'exec "$1" sim --port "$2" --context {context} {costs}'


def write_plan(folder: Path) -> Path:
    script = folder.resolve() / "{{scenario}}-{{tensor_parallel}}-{{precision}}.sh"
    command = json.dumps(["sh", str(script), "{{inferload}}", "{{port}}"])
    text = f"output-tokens = 16\nslo = '{SLO}'\nserver.command = {command}\n"
    for model in MODELS:
        for size, precision in product(model.sizes, model.precisions):
            start = folder / f"{model.name}-{size}-{precision}.sh"
            start.write_text(server(model, size, precision))
        text += f"""
[[scenario]]
name = "{model.name}"
label.model = "{model.name}"
concurrency = {model.concurrency}
input-tokens = {json.dumps(model.inputs)}
matrix = {{ tensor_parallel = {model.sizes}, precision = {json.dumps(model.precisions)} }}
"""
    (folder / "plan.toml").write_text(text)
    return folder / "plan.toml"


def multiply(original: Path, copy: Path) -> None:
    """Copies each cell several times. Each copy gets its own model name."""
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(original, copy)
    for cell in (original / "cells").iterdir():
        for number in range(1, COPIES):
            target = copy / "cells" / f"{cell.name}-{number}"
            shutil.copytree(cell, target)
            saved = json.loads((cell / "cell.json").read_text())
            saved["id"] = target.name
            saved["labels"]["model"] += f"-{number}"
            saved["settings"]["labels"]["scenario"] += f"-{number}"
            (target / "cell.json").write_text(json.dumps(saved))


def seconds_to_show(page: Path) -> float:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        timed = Path(scratch, "timed.html")
        timed.write_text(page.read_text() + STOPWATCH)
        first = Path(scratch, "first.html")
        first.write_text(AFTER_START_UP)
        flags = "--headless --disable-gpu --no-first-run --disable-background-networking"
        flags += " --disable-component-update --enable-logging=stderr --window-size=1280,800"
        flags += " --no-sandbox" if os.geteuid() == 0 else ""
        command = ["timeout", "60", "chromium", *flags.split(), f"--user-data-dir={scratch}"]
        with subprocess.Popen([*command, first], stderr=subprocess.PIPE, text=True) as browser:
            assert browser.stderr
            found = (re.search(r"shown after ([\d.]+)", line) for line in browser.stderr)
            milliseconds = float(next(filter(None, found))[1])
            browser.terminate()
        return milliseconds / 1000


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("inferload")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    small, large = args.folder / "324", args.folder / f"{324 * COPIES}"
    args.folder.mkdir(exist_ok=True)
    run = [args.inferload, "run", write_plan(args.folder), "-o", small, "--resume"]
    subprocess.run(run, stdout=subprocess.DEVNULL, check=False)  # Some cells are meant to fail.
    multiply(small, large)
    for folder in [small, large]:
        report = [args.inferload, "report", folder, *GOALS.split()]
        subprocess.run(report, stdout=subprocess.DEVNULL, check=False)
        page = folder / "report.html"
        times = sorted(seconds_to_show(page) for _ in range(LOADINGS))
        print(
            f"{folder.name} cells: {page.stat().st_size / 1e6:.2f} MB, shown in "
            f"{statistics.median(times):.2f} s ({times[0]:.2f} to {times[-1]:.2f})"
        )


if __name__ == "__main__":
    main()
