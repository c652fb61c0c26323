import subprocess
from contextlib import contextmanager

from tests.support.programs import ROOT, eventually, free_port, is_listening, program


@contextmanager
def opa_process(port, *folders):
    """Runs the real OPA, with the stock policy unless other folders are named."""
    flags = ["--server", "--disable-telemetry", "--log-level", "error", "--addr", f"127.0.0.1:{port}"]
    with subprocess.Popen([program("opa"), "run", *flags, *(folders or [ROOT / "policies"])]) as process:
        try:
            eventually(lambda: is_listening(port))
            yield process
        finally:
            process.kill()


@contextmanager
def opa_server(*folders, port=None):
    port = port or free_port()
    with opa_process(port, *folders):
        yield f"http://127.0.0.1:{port}"
