#!/usr/bin/env python3
"""Checks inferload's GPU figures against nvidia-smi, on real hardware.

gpu_check.py INFERLOAD FOLDER [--seconds 60] [--device cuda] [--weights-gb 4]

It starts gpu_server.py on every GPU, loads all the copies with inferload, and reads nvidia-smi at
the same time. It takes about two minutes, needs PyTorch but no internet, and changes no GPU
setting. The exit code is 1 if a figure differs. FOLDER must be new, and gets the results.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from gpu_server import layers_for, size_gb

GB_PER_MIB = 2**20 / 1e9
POLL_SECONDS = 0.5
# A longer wait means that the stand-in server does not work.
WAIT = "3m"
# nvidia-smi's words for the values of a flag.
FLAGS = {"No": "0", "Disabled": "0", "Yes": "1", "Enabled": "1"}
# The counters that nvidia-smi shows only in its reports: their arguments, and the lines to add up.
REPORTED = {
    "pcie_replays": ("-q", r"Replays Since Reset *: (\d+)"),
    "nvlink_errors": (
        "nvlink -e",
        r"(?:Replay Errors|Recovery Errors|Total link recovery events): (\d+)",
    ),
}
NOT_SHOWN = "not shown"
THROTTLE_BITS = {
    "power_cap": 0x4,
    "hardware_slowdown": 0x8,
    "software_thermal": 0x20,
    "hardware_thermal": 0x40,
    "power_brake": 0x80,
}

Row = dict[str, str]


@dataclass
class Figure:
    # Where the figure is in one GPU's part of results.json, and its name in nvidia-smi.
    path: str
    field: str
    # Turns nvidia-smi's readings into the expected value. Without it, the figure is text.
    summary: Callable[[list[float]], float] | None = None
    # The two values may differ by the larger of this share and this amount.
    share: float = 0.0
    amount: float = 0.0


def in_gb(mebibytes: list[float]) -> float:
    return max(mebibytes) * GB_PER_MIB


mean, median = statistics.fmean, statistics.median
FIGURES = [
    Figure("name", "name"),
    Figure("uuid", "uuid"),
    Figure("serial", "serial"),
    Figure("vbios", "vbios_version"),
    Figure("driver", "driver_version"),
    Figure("memory_total_gb", "memory.total", in_gb, share=0.001),
    Figure("memory_used_gb.max", "memory.used", in_gb, share=0.02),
    Figure("rated_clock_mhz", "clocks.max.sm", max),
    Figure("power_limit_w", "enforced.power.limit", max, amount=1),
    Figure("default_power_limit_w", "power.default_limit", max, amount=1),
    Figure("utilization.mean", "utilization.gpu", mean, amount=5),
    Figure("power_w.mean", "power.draw", mean, share=0.05),
    Figure("energy_per_second", "power.draw", mean, share=0.1),
    Figure("sm_clock_mhz.mean", "clocks.sm", mean, share=0.03),
    Figure("busy_clock_mhz", "clocks.sm", median, share=0.03),
    Figure("memory_clock_mhz.mean", "clocks.mem", mean, share=0.03),
    Figure("temperature_c.max", "temperature.gpu", max, amount=2),
    Figure("earlier_errors.uncorrectable_ecc", "ecc.errors.uncorrected.volatile.total", min),
    Figure("earlier_errors.remapped_rows", "remapped_rows.uncorrectable", min),
    Figure("earlier_errors.remap_pending", "remapped_rows.pending", min),
    Figure("earlier_errors.remap_failed", "remapped_rows.failure", min),
    Figure("earlier_errors.pcie_replays", "pcie_replays", min, amount=8),
    Figure("earlier_errors.nvlink_errors", "nvlink_errors", min),
    Figure("mig", "mig.mode.current", min),
]


def query(fields: list[str]) -> list[Row]:
    """One row for each GPU. The list is empty if nvidia-smi does not know one of the fields."""
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    reply = subprocess.run(command, capture_output=True, text=True, check=False)
    lines = reply.stdout.splitlines() if reply.returncode == 0 else []
    return [dict(zip(fields, line.split(", "), strict=True)) for line in lines]


def reported(uuid: str) -> Row:
    row = {}
    for name, (arguments, line) in REPORTED.items():
        command = ["nvidia-smi", *arguments.split(), "-i", uuid]
        text = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        if counts := re.findall(line, text):
            row[name] = str(sum(map(int, counts)))
    return row


def plan(args: argparse.Namespace, gpus: int) -> str:
    server = [sys.executable, str(Path(__file__).resolve().with_name("gpu_server.py")), "{{port}}"]
    server += ["--device", args.device, "--weights-gb", str(args.weights_gb)]
    return f"""
        input-tokens = 64
        output-tokens = 64
        # With more streams, the GPU waits for Python, and can be too idle for the clock check.
        concurrency = 1
        duration = "{args.seconds}s"
        wait = "{WAIT}"
        label = ["active_weights_gb={size_gb(layers_for(args.weights_gb))}"]
        require-healthy = true
        server = {{ command = {json.dumps(server)}, copies = {gpus} }}
    """


def run(args: argparse.Namespace, fields: list[str]) -> list[tuple[float, Row]]:
    """Runs inferload, and returns nvidia-smi's readings from that time, each with its time."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = len(visible.split(",")) if visible else len(query(["uuid"]))
    args.folder.mkdir(parents=True)
    (args.folder / "plan.toml").write_text(plan(args, gpus))
    command = [args.binary, "run", args.folder / "plan.toml", "-o", args.folder / "out"]
    readings = []
    with subprocess.Popen(command) as inferload:
        while inferload.poll() is None:
            readings += [(time.time(), row) for row in query(fields)]
            time.sleep(POLL_SECONDS)
    return readings


def value_at(gpu: dict[str, Any], path: str) -> Any:
    value: Any = gpu
    for name in path.split("."):
        value = (value or {}).get(name)
    return value


def compare(figure: Figure, gpu: dict[str, Any], rows: list[Row]) -> tuple[Any, Any, bool]:
    """inferload's value, nvidia-smi's value, and whether they agree."""
    ours = value_at(gpu, figure.path)
    texts = [row[figure.field] for row in rows if "N/A" not in row.get(figure.field, "N/A")]
    if not texts:
        return ours, NOT_SHOWN, True
    if figure.summary is None:
        return ours, texts[0], ours == texts[0]
    theirs = figure.summary([float(FLAGS.get(text, text)) for text in texts])
    if ours is None:
        return ours, theirs, False
    agree = math.isclose(ours, theirs, rel_tol=figure.share, abs_tol=figure.amount)
    return round(ours, 2), round(theirs, 2), agree


def throttle_figures(field: str) -> list[Figure]:
    def share_with(bit: int) -> Callable[[list[float]], float]:
        return lambda masks: mean(int(mask) & bit != 0 for mask in masks)

    bits = THROTTLE_BITS.items()
    return [Figure(f"throttled.{name}", field, share_with(bit), amount=0.2) for name, bit in bits]


def check_cell(cell: dict[str, Any], figures: list[Figure], readings: list[Any]) -> bool:
    if not cell["gpu"] or not cell["gpu"]["devices"] or not cell["duration_s"]:
        print(f"\n{cell['id']} has no GPU figures.")
        return False
    gpu = {"mig": False} | cell["gpu"]["devices"][0] | {"driver": cell["gpu"]["driver"]}
    gpu["energy_per_second"] = gpu["energy_j"] and gpu["energy_j"] / cell["duration_s"]
    gpu["throttled"] = dict.fromkeys(THROTTLE_BITS, 0.0) | gpu["throttled"]
    # Before Python 3.11, fromisoformat does not accept "Z".
    start = datetime.fromisoformat(cell["started_at"].removesuffix("Z") + "+00:00").timestamp()
    during = (row for at, row in readings if start <= at <= start + cell["duration_s"])
    rows = [row for row in during if row["uuid"] == gpu["uuid"]]
    print(f"\nGPU {gpu['index']}: {len(rows)} readings of nvidia-smi")
    is_right = bool(rows)
    for figure in figures:
        ours, theirs, agree = compare(figure, gpu, rows)
        outcome = "skipped" if theirs == NOT_SHOWN else "ok" if agree else "DIFFERS"
        print(f"  {outcome:8}{figure.path:34}{ours!s:42}{theirs}")
        is_right &= agree
    unread = [name for name, passed in gpu["health"].items() if passed is None]
    print(f"  Health checks without a reading: {', '.join(unread) or 'none'}")
    is_possible = all(warning["code"] != "above_hardware_limit" for warning in cell["warnings"])
    print(f"  {'ok' if is_possible else 'DIFFERS':8}memory_traffic {cell.get('memory_traffic')}")
    return is_right and is_possible


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--weights-gb", type=float, default=4)
    args = parser.parse_args()
    if not query(["uuid"]):
        sys.exit("nvidia-smi lists no GPU.")
    # Newer drivers renamed this field.
    reasons = "clocks_event_reasons.active"
    reasons = reasons if query([reasons]) else "clocks_throttle_reasons.active"
    counters = {row["uuid"]: reported(row["uuid"]) for row in query(["uuid"])}
    figures = FIGURES + throttle_figures(reasons)
    readings = run(
        args, [field for field in sorted({it.field for it in figures}) if query([field])]
    )
    for _, row in readings:
        row |= counters[row["uuid"]]
        if row.get(reasons, "").startswith("0x"):
            row[reasons] = str(int(row[reasons], 16))
    cells = json.loads((args.folder / "out/results.json").read_text())["cells"]
    outcomes = [check_cell(cell, figures, readings) for cell in cells]
    print(
        "\nEvery figure that nvidia-smi shows agrees."
        if all(outcomes)
        else "\nSome figures differ."
    )
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
