"""Runs the client and the simulator on one core each, and measures the client's cost."""

import os
import subprocess
import sys
import tempfile
import termios
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

CLIENT_CPU, SERVER_CPU = sorted(os.sched_getaffinity(0))[:2]
LONGEST_RUN_S = 900


@dataclass
class Cost:
    seconds: float
    user_s: float
    system_s: float
    peak_mb: float


def pinned(cpu: int, command: list[str]) -> list[str]:
    return ["taskset", "-c", str(cpu), *command]


def certificate(scratch: Path) -> Path:
    pem = scratch / "server.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=sim"
    made = subprocess.run([*make.split(), "-keyout", "-"], capture_output=True, check=True)
    pem.write_bytes(made.stdout)
    return pem


@contextmanager
def simulator(binary: str, flags: str, wrapper: Sequence[str] = ()) -> Iterator[str]:
    """Starts the simulator on the server's core, under any wrapper command. Yields its URL."""
    command = pinned(SERVER_CPU, [*wrapper, binary, "sim", "--port", "0", *flags.split()])
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def terminal() -> str:
    """Opens a pseudo-terminal whose output is read and discarded. Returns its path."""
    screen, line = os.openpty()
    termios.tcsetwinsize(line, (40, 120))

    def read() -> None:
        os.sched_setaffinity(0, {SERVER_CPU})
        while os.read(screen, 1 << 16):
            pass

    threading.Thread(target=read, daemon=True).start()
    return os.ttyname(line)


def stopped_terminal() -> str:
    """Opens a pseudo-terminal whose output is stopped, as after Ctrl-S. Returns its path."""
    _, line = os.openpty()
    termios.tcflow(line, termios.TCOOFF)
    return os.ttyname(line)


def descendants(pid: int) -> Iterator[int]:
    with suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, children.read_text().split()):
                yield child
                yield from descendants(child)


def watch_tree(root: subprocess.Popen[bytes]) -> tuple[float, float, float]:
    """Samples a process tree until it ends. Returns user seconds, system seconds and peak KiB.

    Pages that the processes share are counted once.
    """
    ticks: dict[int, tuple[int, int]] = {}
    peak_kb = 0
    while root.poll() is None:
        total_kb = 0
        for pid in descendants(root.pid):
            with suppress(OSError, IndexError):
                fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                ticks[pid] = (int(fields[11]), int(fields[12]))
                memory = Path(f"/proc/{pid}/smaps_rollup").read_text()
                total_kb += int(memory.split("Pss:")[1].split()[0])
        peak_kb = max(peak_kb, total_kb)
        time.sleep(1)
    user, system = (sum(column) / os.sysconf("SC_CLK_TCK") for column in zip(*ticks.values()))
    return user, system, peak_kb


def run(command: list[str], folder: Path, forks: bool = False) -> Cost:
    """Runs a command in a folder, on the client's core, and exits if it fails."""
    with tempfile.NamedTemporaryFile("r") as usage, tempfile.TemporaryFile("w+") as log:
        # Use GNU time, because a direct child would inherit the peak memory of this process.
        timed = ["timeout", str(LONGEST_RUN_S), "time", "-f", "%U %S %M", "-o", usage.name]
        start = time.monotonic()
        client = subprocess.Popen(
            pinned(CLIENT_CPU, timed + command), cwd=folder, stdout=log, stderr=log
        )
        tree = watch_tree(client) if forks else None
        if client.wait():
            log.seek(0)
            sys.exit(f"{command[0]} failed:\n{log.read()}")
        user, system, peak_kb = tree or map(float, usage.read().split())
        return Cost(time.monotonic() - start, user, system, peak_kb * 1024 / 1e6)
