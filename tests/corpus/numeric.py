"""Generated texts that are dense with digits, in the shapes that prompts, responses and tool results have."""

import json
import random
import uuid
from datetime import datetime, timedelta
from functools import partial


def _moment(rng):
    return datetime(2026, 1, 1) + timedelta(
        seconds=rng.randrange(365 * 86400), milliseconds=rng.randrange(1000)
    )


def _integers(rng, count, digits):
    return [str(rng.randrange(10**digits)) for _ in range(count)]


def _of_any_length(rng, count, longest):
    return [str(rng.randrange(10 ** rng.randint(1, longest))) for _ in range(count)]


def _decimals(rng, count):
    return [f"{rng.uniform(-5000, 5000):.{2 + column % 5}f}" for column in range(count)]


def _sale(rng):
    amounts = f"{rng.randrange(500)} | {rng.uniform(0, 1e7):,.2f} | {rng.uniform(-20, 20):+.1f}%"
    return f"| {_moment(rng):%Y-%m-%d} | {rng.randrange(10**7, 10**8)} | {amounts} |\n"


def _record(rng):
    members = {"id": rng.randrange(10**9), "ts": int(_moment(rng).timestamp() * 1000), "score": rng.random()}
    return json.dumps(members) + ", "


def _service_log(rng):
    request = uuid.UUID(int=rng.getrandbits(128), version=4)
    return (
        f"{_moment(rng).isoformat(' ', 'milliseconds')} INFO [worker-{rng.randrange(16)}] request={request} "
        f"order={rng.randrange(10**9, 10**10)} ts={int(_moment(rng).timestamp() * 1000)} "
        f"took={rng.uniform(0, 900):.1f}ms bytes={rng.randrange(10**7)}\n"
    )


def _access_log(rng):
    address = ".".join(str(rng.randint(11, 120)) for _ in range(4))
    request = f'"GET /orders/{rng.randrange(10**8)} HTTP/1.1" 200 {rng.randrange(10**5)}'
    return f"{address} - - [{_moment(rng):%d/%b/%Y:%H:%M:%S} +0000] {request}\n"


def _report(goods, rng):
    return (
        f"{rng.randint(2019, 2026)}年{rng.randint(1, 12)}月，{rng.choice(['华东', '华南', '华北'])}地区"
        f"{rng.choice(['家电', '服装', '食品', '图书', goods])}营业收入{rng.uniform(1e6, 1e9):.2f}元，"
        f"同比增长{rng.uniform(0, 40):.1f}%；"
        f"订单{rng.randrange(10**8)}笔（上期{rng.randrange(10**8):,}笔）。\n"
    )


SHAPES = {
    "CSV of integers": ("a,b,c,d,e,f,g,h\n", lambda rng: ",".join(_of_any_length(rng, 8, 9)) + "\n", ""),
    "CSV of integers of up to 13 digits": ("", lambda rng: ",".join(_of_any_length(rng, 8, 13)) + "\n", ""),
    "CSV of decimals": ("x,y,z,u,v,w\n", lambda rng: ",".join(_decimals(rng, 6)) + "\n", ""),
    "CSV of signed decimals": (
        "",
        lambda rng: ",".join(f"{rng.uniform(-5000, 5000):+.4f}" for _ in range(8)) + "\n",
        "",
    ),
    "CSV of 11-digit integers, zero-padded": (
        "",
        lambda rng: ",".join(f"{rng.randrange(10**11):011}" for _ in range(8)) + "\n",
        "",
    ),
    "CSV with 16-digit ids": (
        "id,items,total\n",
        lambda rng: f"{rng.randrange(10**15, 10**16)},{rng.randrange(99)},{rng.uniform(0, 9999):.2f}\n",
        "",
    ),
    "TSV of integers and decimals": (
        "n\tm\tk\tx\ty\tz\n",
        lambda rng: "\t".join(_integers(rng, 3, 8) + _decimals(rng, 3)) + "\n",
        "",
    ),
    "JSON array of integers": ("[", lambda rng: f"{rng.randrange(10**9)}, ", "0]"),
    "JSON array of floats": ("[", lambda rng: f"{rng.gauss(0, 30)}, ", "0]"),
    "JSON records": ("[", _record, "{}]"),
    "Markdown table": ("| Day | Order | Items | Revenue | Change |\n|---|---|---|---|---|\n", _sale, ""),
    "Matrix of 3-digit integers": ("", lambda rng: " ".join(_integers(rng, 20, 3)) + "\n", ""),
    "Matrix of 4-digit integers": ("", lambda rng: " ".join(_integers(rng, 20, 4)) + "\n", ""),
    "Matrix of 6-digit integers": ("", lambda rng: " ".join(_integers(rng, 12, 6)) + "\n", ""),
    "Matrix of decimals": ("", lambda rng: " ".join(_decimals(rng, 12)) + "\n", ""),
    "Matrix of unrounded floats": (
        "",
        lambda rng: " ".join(str(rng.uniform(0, 1e6)) for _ in range(8)) + "\n",
        "",
    ),
    "Log with timestamps and ids": ("", _service_log, ""),
    "Log with an IP address in each line": ("", _access_log, ""),
    "Chinese report": ("", partial(_report, "家具"), ""),
    "Chinese report with a word for a phone in every fifth line": ("", partial(_report, "手机"), ""),
    "One run of digits": ("", lambda rng: f"{rng.randrange(10**50):050}", ""),
    "Random digits, spaces and hyphens": ("", lambda rng: "".join(rng.choices("0123456789 -", k=50)), ""),
}
"""The start of each shape, a function that makes one more row, and its end."""


def generate(shape, size, seed=0):
    """Returns a text of this shape that has at least `size` bytes."""
    (start, row, end), rng = SHAPES[shape], random.Random(seed)
    rows = []
    while size > 0:
        rows.append(row(rng))
        size -= len(rows[-1].encode())
    return start + "".join(rows) + end
