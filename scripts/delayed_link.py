#!/usr/bin/env python3
"""Measures inferload's timing error over a link with a delay, with and without TLS.

The client and the simulator each run in a new network namespace. This script carries every packet
between two TUN devices, and delays it. It needs root, iproute2 and ping, but not netem, which some
kernels lack.
"""

import argparse
import fcntl
import json
import os
import re
import select
import statistics
import struct
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import clients
import rig

CLIENT, SERVER = f"inferload-client-{os.getpid()}", f"inferload-server-{os.getpid()}"
CLIENT_ADDRESS, SERVER_ADDRESS = "192.0.2.1", "192.0.2.2"
# From linux/if_tun.h.
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000

DELAYS_MS = (1, 20)
STREAMS, REQUESTS, TOKENS = 32, 256, 50
ENGINE = "--latency 30ms --prefill 0 --step 10ms --step-per-request 0"
# The longer prompt does not fit TCP's first window.
PROMPTS = (128, 8192)
COLUMNS = [
    "Delay each way",
    "TLS",
    "Input tokens",
    "Shortest ping",
    "`round_trip_ms`",
    "TTFT error, median",
    "TTFT error, p99",
    "TPOT error, median",
    "TPOT error, p99",
    "`network_delay`",
]


def inside(namespace: str) -> list[str]:
    return ["ip", "netns", "exec", namespace]


def call(namespace: str, command: str) -> str:
    return subprocess.check_output([*inside(namespace), *command.split()], text=True)


def tun_device(namespace: str, address: str) -> int:
    """Makes the only network device of a namespace, besides loopback. Returns its descriptor."""
    name = f"delayed{os.getpid()}"
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI))
    subprocess.run(["ip", "link", "set", name, "netns", namespace], check=True)
    call(namespace, f"ip address add {address}/24 dev {name}")
    call(namespace, f"ip link set {name} up txqueuelen 10000")
    call(namespace, f"sysctl -q net.ipv4.conf.{name}.route_localnet=1")
    return device


def carry(first: int, second: int, delay_s: float, stop: threading.Event) -> None:
    """Passes packets between two devices, each after the delay."""
    other = {first: second, second: first}
    in_flight: deque[tuple[float, int, bytes]] = deque()
    while not stop.is_set():
        wait_s = max(in_flight[0][0] - time.monotonic(), 0) if in_flight else 0.1
        for device in select.select(other, [], [], wait_s)[0]:
            in_flight.append((time.monotonic() + delay_s, other[device], os.read(device, 1 << 16)))
        while in_flight and in_flight[0][0] <= time.monotonic():
            _, device, packet = in_flight.popleft()
            os.write(device, packet)


@contextmanager
def link(delay_ms: int) -> Iterator[None]:
    """Makes both namespaces. They have no other link, so no packet can leave them."""
    with ExitStack() as stack:
        devices = []
        for namespace, address in [(CLIENT, CLIENT_ADDRESS), (SERVER, SERVER_ADDRESS)]:
            subprocess.run(["ip", "netns", "add", namespace], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", namespace])
            devices.append(tun_device(namespace, address))
            stack.callback(os.close, devices[-1])
        # The simulator listens only on 127.0.0.1, so the client routes that address over the link.
        call(SERVER, "ip link set lo up")
        call(CLIENT, f"ip route add 127.0.0.1 via {SERVER_ADDRESS}")
        stop = threading.Event()
        carrier = threading.Thread(target=carry, args=(*devices, delay_ms / 1e3, stop))
        carrier.start()
        stack.callback(carrier.join)
        stack.callback(stop.set)
        yield


def shortest_ping_ms() -> float:
    summary = re.search(r"= ([\d.]+)/", call(CLIENT, f"ping -q -c 20 -i 0.05 {SERVER_ADDRESS}"))
    assert summary
    return float(summary[1])


def tpot_ms(times_ms: list[float]) -> float:
    return (times_ms[-1] - times_ms[0]) / (len(times_ms) - 1)


def measure(binary: str, pem: Path | None, input_tokens: int) -> list[str]:
    """One run. Returns the round trip, the errors and whether the run warned about the delay."""
    with tempfile.TemporaryDirectory() as folder:
        record, out = Path(folder, "truth.jsonl"), Path(folder, "out")
        engine = f"{ENGINE} --truth {record}" + (f" --tls {pem}" if pem else "")
        with rig.simulator(binary, engine, inside(SERVER)) as url:
            flags = (
                f"--url {url} --insecure -c {STREAMS} -n {REQUESTS} --ramp 1s "
                f"--input-tokens {input_tokens} --output-tokens {TOKENS} --out {out}"
            )
            rig.run([*inside(CLIENT), binary, "run", *flags.split()], Path(folder))
            time.sleep(0.3)  # Let the server finish writing its record.
        truth = {row["id"]: row["events_ns"] for row in clients.json_lines(record)}
        cell = json.loads((out / "results.json").read_text())["cells"][0]
        round_trip_ms = cell["client"]["round_trip_ms"]
        ttft_errors, tpot_errors = [], []
        for request in clients.json_lines(next(out.glob("cells/*/requests.jsonl"))):
            if request["phase"] == "measure":
                ours = [us / 1e3 for us in request["events_us"]]
                true = [ns / 1e6 for ns in truth[request["id"]]]
                ttft_errors.append(abs(ours[0] - true[0] - round_trip_ms))
                tpot_errors.append(abs(tpot_ms(ours) - tpot_ms(true)))
    times = [round_trip_ms]
    for errors in (ttft_errors, tpot_errors):
        times += [statistics.median(errors), statistics.quantiles(errors, n=100)[-1]]
    warned = any(warning["code"] == "network_delay" for warning in cell["warnings"])
    return [*(f"{ms:.3f}" for ms in times), "yes" if warned else "no"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inferload", type=Path, default="target/release/inferload")
    binary = str(parser.parse_args().inferload.absolute())
    print("Times are in milliseconds.\n")
    print("| " + " | ".join(COLUMNS) + " |\n" + "|--:" * len(COLUMNS) + "|")
    with tempfile.TemporaryDirectory() as folder:
        pem = rig.certificate(Path(folder))
        for delay_ms in DELAYS_MS:
            with link(delay_ms):
                ping = f"{shortest_ping_ms():.3f}"
                for input_tokens in PROMPTS:
                    for tls in (None, pem):
                        row = [str(delay_ms), "yes" if tls else "no", f"{input_tokens:,}", ping]
                        row += measure(binary, tls, input_tokens)
                        print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    main()
