"""`sidegate demo`."""

import logging
import shlex
import sys
import tempfile
from argparse import Namespace
from importlib import resources
from pathlib import Path

from proxy.audit.verify import verify
from proxy.cli.serve import run_loop, stop_signal
from proxy.config.loader import Source
from proxy.demo import stand_ins
from proxy.demo.play import play
from proxy.server.sidecar import Sidecar


def demo(arguments: Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="sidegate-demo-") as folder:
        return run_loop(_demo(arguments, Path(folder, "sidegate.yaml")))


async def _demo(arguments: Namespace, file: Path) -> int:
    async with stand_ins.serving() as upstreams:
        template = resources.files("proxy.demo").joinpath("sidegate.yaml").read_text(encoding="utf-8")
        file.write_text(template.replace("${STAND_INS}", upstreams), encoding="utf-8")  # noqa: ASYNC240
        source = Source(file, {}, listen=arguments.listen, admin_listen=arguments.admin_listen)
        sidecar = Sidecar(source, ports_may_move=True)
        stop = stop_signal(sidecar)
        async with sidecar:
            config, url = sidecar.runtime.config, sidecar.url_of("listen")
            print(f"Five products call stand-in models and services through Sidegate, on {url}.")
            logging.disable(logging.WARNING)  # The scenes tell the same.
            await play(url, config)
            logging.disable(logging.NOTSET)
            report = verify(config.audit_dir)
            state = "; ".join(report.problems) or "and the chain verifies"
            print(f"\nAudit: {report.records} records, {state}.")
            if not arguments.once:
                print(_invitation(url, sidecar.url_of("admin.listen"), file), flush=True)
                await stop.wait()
    return 1 if report.problems else 0


def _invitation(url: str, admin_url: str, file: Path) -> str:
    program = "sidegate" if sys.argv[0].endswith(".py") else shlex.quote(sys.argv[0])
    return f"""
Still serving, until Ctrl-C. In another terminal, try:
  curl {url}/openai/chat/completions -d '{{"model": "gpt-4o", "messages": []}}'
  curl {url}/crm/export
  curl {admin_url}/metrics
  {program} audit list --config {shlex.quote(str(file))}
Edits to that file apply at once."""
