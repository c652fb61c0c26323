"""Five products that call, repeat themselves and hang up. Each kind of traffic is a method of `Product`."""

import http.client
import itertools
import json
import random
import re
import string
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from urllib.parse import urlencode

from tests.chaos.evidence import AGENT_KEY, BUDGET, IN_ARGUMENT, IN_PROMPT, KINDS, PRODUCTS, Call, Event
from tests.chaos.fleet import ADMIN_TOKEN
from tests.support.sidecar import CHAT, MESSAGES, prompt

_CALLERS_OF_A_PRODUCT = 2
_BROKEN = (OSError, http.client.HTTPException)
_STREAMED_TEXT = re.compile(r'"(?:content|text)": ?"([^"]*)"')


@contextmanager
def traffic(fleet, evidence, seed, pause):
    """Keeps mixed traffic going. `pause` is how long a caller rests on average."""
    stop, payers = threading.Event(), Payers()
    names = list(itertools.product(PRODUCTS, range(_CALLERS_OF_A_PRODUCT)))
    with ThreadPoolExecutor(3 * len(names)) as pool:
        products = [
            Product(name, fleet, evidence, payers, pool, f"{seed} {name} {each}") for name, each in names
        ]
        running = [pool.submit(product.run, stop, pause) for product in products]
        try:
            yield
        finally:
            stop.set()
            for each in running:
                each.result()


class Payers:
    """Users who try, one at a time, to spend twice their budget, so budgets run out all through a run."""

    def __init__(self):
        self._lock = threading.Lock()
        self._number = self._turns_left = 0

    def current(self):
        with self._lock:
            if not self._turns_left:
                self._number += 1
                self._turns_left = BUDGET
            self._turns_left -= 1
            return f"payer-{self._number}"


class Product:
    def __init__(self, name, fleet, evidence, payers, pool, seed):
        self._name, self._fleet, self._evidence, self._payers = name, fleet, evidence, payers
        self._pool, self._random = pool, random.Random(seed)
        self._old_writes = deque(maxlen=20)

    def run(self, stop, pause):
        """Sends traffic until stopped.

        It rests longer after a slow step, so a busy machine gets less to do.
        """
        took = 0.0
        while True:
            for kind in self._random.sample(KINDS, len(KINDS)):
                if stop.wait(max(self._random.uniform(0, 2 * pause), min(took, 1.0))):
                    return
                self._kind, began = kind, time.monotonic()
                getattr(self, kind)()
                took = time.monotonic() - began

    def whole(self):
        self._model(self._mark(), may_leave=True)()

    def streamed(self):
        self._model(self._mark(), stream=True, may_leave=True)()

    def paid(self):
        payer, marks = self._payers.current(), [self._mark(), self._mark()]
        self._evidence.payers.update(dict.fromkeys(marks, payer))
        headers = {"X-Sidegate-User": payer, "X-Sidegate-Tenant": "paying"}
        self._at_once(*(self._model(each, headers, stream=self._random.random() < 0.5) for each in marks))

    def read(self):
        self._tool("find", self._mark(), may_leave=True)()

    def keyed(self):
        """Sends a keyed write twice at once, and again much later, when other faults have come and gone."""
        mark = self._mark()
        self._at_once(self._keyed(mark), self._keyed(mark))
        self._old_writes.append(mark)
        self._keyed(self._random.choice(self._old_writes))()

    def unkeyed(self):
        """Retries a write without a key. The retry must be held as a duplicate."""
        mark, endpoint = self._mark(), self._endpoint()
        self._tool("refund", mark, endpoint=endpoint, may_leave=True)()
        self._decide(self._tool("refund", mark, endpoint=endpoint)(), "reject")

    def approved(self):
        """Has a write approved. Its two repeats race each other, and every sidecar's maintenance loop."""
        mark, endpoint = self._mark(), self._endpoint()
        if self._decide(self._tool("cancel", mark, endpoint=endpoint)(), "approve"):
            self._at_once(*(self._tool("cancel", mark, endpoint=endpoint, may_leave=True) for _ in range(2)))

    def forbidden(self):
        mark = self._mark()
        self._evidence.forbidden.add(mark)

        def rejected():
            self._decide(self._tool("cancel", mark, endpoint="api")(), "reject")
            self._tool("cancel", mark, endpoint="api")()

        ways = [
            self._tool("export", mark),
            self._tool("refund", mark, {"X-Sidegate-User": "visitor"}),
            self._tool("refund", mark, {"X-Sidegate-Key": "sg-unknown"}),
            self._model(mark, model="large"),
            self._model(mark, model="large", stream=True),
            rejected,
        ]
        self._random.choice(ways)()

    def _mark(self):
        """Returns a call's mark, which has only letters so that nothing masks it."""
        return "mark_" + "".join(self._random.choices(string.ascii_lowercase, k=14))

    def _endpoint(self):
        return self._random.choice(["api", "mount"])

    def _at_once(self, *requests):
        for each in [self._pool.submit(request) for request in requests]:
            each.result()

    def _keyed(self, mark):
        return self._tool("refund", mark, {"Idempotency-Key": mark}, may_leave=True)

    def _model(self, mark, headers=None, *, may_leave=False, **members):
        upstream, target = self._random.choice([("openai", CHAT), ("anthropic", MESSAGES)])
        messages = [{"role": "user", "content": f"{mark}: call me on {IN_PROMPT} please"}]
        body = prompt(**{"model": f"small-{upstream}", "max_tokens": 4, "messages": messages} | members)
        return self._request(mark, ("POST", target, body), headers, is_tool=False, may_leave=may_leave)

    def _tool(self, name, mark, headers=None, *, endpoint=None, may_leave=False):
        arguments = {"mark": mark, "secret": IN_ARGUMENT}
        if (endpoint or self._endpoint()) == "api":
            message = "POST", f"/tools/crm.{name}", arguments
        elif name == "find":
            message = "GET", f"/crm/find?{urlencode(arguments)}", None
        else:
            message = "POST", f"/crm/{name}", arguments
        return self._request(mark, message, headers, is_tool=True, may_leave=may_leave)

    def _request(self, mark, message, headers, *, is_tool, may_leave):
        number, sidecar = self._random.choice(sorted(self._fleet.sidecars.copy().items()))
        own = {"X-Sidegate-Key": f"{AGENT_KEY}-{self._name}", "X-Sidegate-User": f"user-of-{self._name}"}
        call = Call(mark, self._kind, self._name, number, is_tool)
        call.has_left = may_leave and self._random.random() < 0.1
        delay = self._random.uniform(0, 0.02)
        return partial(self._send, call, partial(sidecar.open, *message, own | (headers or {})), delay)

    def _send(self, call, open_connection, delay):
        received = b""
        with suppress(*_BROKEN), closing(open_connection()) as connection:
            if call.has_left:
                time.sleep(delay)
            else:
                response = connection.getresponse()
                call.status, call.code = response.status, response.headers["X-Sidegate-Error"]
                call.request_id, call.text = response.headers["X-Sidegate-Request-Id"], str(response.headers)
                while chunk := response.read1():
                    received += chunk
                is_stream = "event-stream" in response.headers.get("Content-Type", "")
                call.is_complete = not is_stream or b"[DONE]" in received or b"message_stop" in received
        body = received.decode(errors="replace")
        call.text += body + "".join(_STREAMED_TEXT.findall(body))  # A value may be cut across events.
        self._evidence.add(call)
        return call, received

    def _decide(self, sent, verdict):
        """Approves or rejects a call. Returns False if the call was not pending approval."""
        call, body = sent
        if call.code != "APPROVAL_PENDING" or not body:
            return False
        if verdict == "approve":
            self._evidence.add(Event("approved", call.mark))
        sidecar = self._random.choice(list(self._fleet.sidecars.values()))
        target = f"/api/approvals/{json.loads(body)['data']['approval_id']}/{verdict}"
        with suppress(*_BROKEN):
            sidecar.post(
                target, {}, {"Authorization": f"Bearer {ADMIN_TOKEN}"}, address=sidecar.admin_address
            )
        return True
