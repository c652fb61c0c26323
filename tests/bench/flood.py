"""An agent that calls models and a tool at a steady rate, and gives up on none. It ends with its input."""

import asyncio
import json
import sys
from collections import Counter

import uvloop

KEY = "sg-flooding-agent"
BODY = b'{"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Again."}]}'


def request(path, body, key, headers=""):
    head = f"POST {path} HTTP/1.1\r\nHost: sidecar\r\nAuthorization: Bearer {key}\r\n{headers}"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


class Caller(asyncio.Protocol):
    def __init__(self, idle, seen):
        self.idle, self.seen = idle, seen

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        if data.startswith(b"HTTP/1.1 "):
            self.seen[data[9:12].decode()] += 1
        if data.endswith(b"}"):
            self.idle.append(self)


async def main(port, per_second):
    loop, idle, seen = asyncio.get_running_loop(), [], Counter()
    requests = [request("/hanging/chat/completions", BODY, KEY), request("/tools/stuck.look_up", b"{}", KEY)]
    ended, began = loop.run_in_executor(None, sys.stdin.read), loop.time()
    print("flooding", flush=True)
    while not ended.done():
        if not idle:
            idle.append((await loop.create_connection(lambda: Caller(idle, seen), "127.0.0.1", port))[1])
        idle.pop().transport.write(requests[seen["sent"] // 7 % 2])
        seen["sent"] += 1
        await asyncio.sleep(max(0, began + seen["sent"] / per_second - loop.time()))
    print(json.dumps(seen | Counter(seconds=loop.time() - began)))


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), int(sys.argv[2])))
