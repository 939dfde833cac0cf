#!/usr/bin/env python3
"""A proxy that damages a server's streamed chat replies while too many requests are in flight.

    damaging_proxy.py PORT SERVER_PORT --above 2 --damage loop
    inferload run --url 127.0.0.1:PORT -c 1,2,4 --check-outputs

Both ports are on 127.0.0.1. The proxy imitates an engine that corrupts its output under load.
"""

import argparse
import json
import random
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DAMAGES = ["empty", "garble", "loop", "swap"]
# A garbled or looping reply is intact for this share of its token limit.
INTACT_SHARE = 0.6
LOOP_TOKENS = 3


class Proxy(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, settings: argparse.Namespace) -> None:
        super().__init__(("127.0.0.1", settings.port), Handler)
        self.settings = settings
        self.lock = threading.Lock()
        self.in_flight = 0
        # The tokens of the reply that ended last.
        self.other_reply = [" other"]

    @contextmanager
    def counting(self) -> Iterator[None]:
        with self.lock:
            self.in_flight += 1
        try:
            yield
        finally:
            with self.lock:
                self.in_flight -= 1


class Handler(BaseHTTPRequestHandler):
    server: Proxy
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        upstream = HTTPConnection("127.0.0.1", self.server.settings.server_port)
        with closing(upstream):
            upstream.request(self.command, self.path, body, {"content-type": "application/json"})
            reply = upstream.getresponse()
            self.send_response(reply.status)
            self.send_header("transfer-encoding", "chunked")
            self.end_headers()
            if "event-stream" in reply.getheader("content-type", ""):
                with self.server.counting():
                    self.relay(reply, json.loads(body).get("max_tokens", 0))
                self.send_chunk(b"data: [DONE]\n\n")
            elif whole := reply.read():
                self.send_chunk(whole)
            self.send_chunk(b"")

    do_POST = do_GET

    def send_chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def relay(self, reply: HTTPResponse, limit: int) -> None:
        """Forwards every event before `[DONE]`."""
        settings = self.server.settings
        is_chosen = random.random() < settings.share
        is_damaged = False
        tokens: list[str] = []
        for line in reply:
            if not line.startswith(b"data: {"):
                continue
            event = json.loads(line.removeprefix(b"data: "))
            is_damaged |= is_chosen and self.server.in_flight > settings.above
            for choice in event.get("choices", []):
                if token := choice["delta"].get("content"):
                    tokens.append(self.damage(token, tokens, limit) if is_damaged else token)
                    choice["delta"]["content"] = tokens[-1]
            self.send_chunk(b"data: %s\n\n" % json.dumps(event).encode())
        if len(tokens) > LOOP_TOKENS and not is_damaged:
            self.server.other_reply = tokens

    def damage(self, token: str, earlier: list[str], limit: int) -> str:
        # One event may have several tokens, so count characters. A token has at least one
        # character.
        is_late = len("".join(earlier)) > INTACT_SHARE * limit and len(earlier) >= LOOP_TOKENS
        other = self.server.other_reply
        match self.server.settings.damage:
            case "empty":
                return ""
            case "swap":
                return other[len(earlier) % len(other)]
            case "garble" if is_late:
                return "".join(random.choices("qxz#%&7", k=3))
            case "loop" if is_late:
                return earlier[-LOOP_TOKENS]
        return token


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("server_port", type=int)
    parser.add_argument("--above", type=int, required=True, help="requests in flight")
    parser.add_argument("--damage", choices=DAMAGES, required=True)
    parser.add_argument("--share", type=float, default=1.0, help="of the replies")
    Proxy(parser.parse_args()).serve_forever()


if __name__ == "__main__":
    main()
