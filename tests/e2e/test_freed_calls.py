"""A call that has ended is freed at once, since the garbage collector runs seldom and bodies are large."""

import signal

from tests.support.programs import eventually
from tests.support.sidecar import CHAT, MESSAGES, prompt, routed_configuration

COUNTING = """
import gc, pathlib, signal

def count(*_):
    calls = sum(type(each).__name__ == "Flow" for each in gc.get_objects())
    pathlib.Path("calls").write_text(str(calls))

gc.set_threshold(0)
gc.set_threshold = lambda *_: None
signal.signal(signal.SIGUSR1, count)
"""


def test_no_call_is_kept_by_a_cycle(start, upstream, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(COUNTING)
    sidecar = start(routed_configuration(upstream.url), env={"PYTHONPATH": str(tmp_path)})
    counted, long_text = tmp_path / "calls", "Call 13800138000. " * 500

    def call_and_count():
        upstream.replies(long_text, calls=[("crm_get_order", {"id": "7"})])
        for path in (CHAT, MESSAGES):
            for stream in (False, True):
                asked = prompt(model="gpt", stream=stream, messages=[{"role": "user", "content": long_text}])
                assert sidecar.post(path, asked).status == 200
        upstream.sends(b"{}")
        assert sidecar.post("/tools/crm.refund", {"id": long_text[:50]}).status == 200
        counted.write_text("")
        sidecar.process.send_signal(signal.SIGUSR1)
        return int(eventually(counted.read_text))

    assert [call_and_count() for _ in range(6)][-1] < 6  # The last few may be held a moment longer.
