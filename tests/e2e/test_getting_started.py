"""docs/start/getting-started.md, block by block, with a mock for the provider and free ports."""

import os
import re
import subprocess
from pathlib import Path

from tests.support.programs import ROOT, SIDEGATE, eventually
from tests.support.sidecar import FREE_PORTS
from tests.support.upstream import TIMEOUT

BLOCKS = re.findall(
    r"(?s)```(\w+)(?: title=(\S+))?\n(.*?)```", (ROOT / "docs/start/getting-started.md").read_text()
)


def test_each_step_prints_what_the_page_says(tmp_path, upstream, start):
    upstream.replies("call 13800138000")
    environment = os.environ | {
        "PATH": f"{Path(SIDEGATE).parent}{os.pathsep}{os.environ['PATH']}",
        "OPENAI_BASE_URL": f"{upstream.url}/v1",
        "OPENAI_API_KEY": "made-up-key",
    }
    ours = {"sidegate run": f"sidegate run {' '.join(FREE_PORTS)}"}

    def shell(script):
        for theirs, own in ours.items():
            script = script.replace(theirs, own)
        return subprocess.check_output(
            ["sh", "-ec", script], cwd=tmp_path, env=environment, text=True, timeout=4 * TIMEOUT
        )

    printed = ""
    for language, file, text in BLOCKS:
        if file:
            (tmp_path / file).write_text(text)
        elif language == "text":
            assert [line for line in text.splitlines() if line not in printed] == [], printed
        elif text == "sidegate serve\n":
            sidecar = start(None)
            ours["127.0.0.1:7070"] = sidecar.address
            ours["sidegate approvals"] = f"sidegate approvals --url http://{sidecar.admin_address}"
        elif "/approvals/ID" in text:
            printed = eventually(lambda text=text: '"pending"' not in (response := shell(text)) and response)
        else:
            printed = shell(text)
            if held := re.search(r'"approval_id":"(.*?)"', printed):
                ours |= {" ID": f" {held[1]}", "/ID": f"/{held[1]}"}
    assert upstream.only.headers["Authorization"] == "Bearer made-up-key"
    assert sidecar.post("/tools/shop.get_order", {"id": "A17"}).json["data"] == [{"state": "cancelled"}]
