"""The real Presidio analyzer, in a process and an environment of its own."""

import os
import subprocess

import pytest

from tests.support.programs import ROOT, eventually, free_port, is_listening

ENVIRONMENT = ROOT / ".venv-presidio"
MODELS = {"en": "en_core_web_sm", "zh": "zh_core_web_sm"}
VARIABLES = {"TLDEXTRACT_CACHE": str(ROOT / ".tools/cache/tldextract"), "OPENBLAS_NUM_THREADS": "1"}


class NotInstalled(Exception):
    def __init__(self, what):
        super().__init__(f"{what} is missing: run `make presidio`")


def model_arguments(languages):
    for language in languages:
        config = next((ROOT / ".tools/spacy" / MODELS[language]).rglob("config.cfg"), None)
        if not config:
            raise NotInstalled(MODELS[language])
        yield f"{language}={config.parent}"


def run_module(module, *arguments, languages, **options):
    """Starts one of our modules in Presidio's environment. The models are its last arguments."""
    if not (ENVIRONMENT / "ready").exists():
        raise NotInstalled("Presidio")
    command = [ENVIRONMENT / "bin/python", "-m", module, *arguments, *model_arguments(languages)]
    return subprocess.Popen(command, cwd=ROOT, env=os.environ | VARIABLES, **options)


class Presidio:
    """Serves `POST {url}/analyze` from the moment it is made. English only by default, like the stock one."""

    def __init__(self, languages=("en",), port=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        try:
            self._process = run_module("tests.support.presidio_service", str(self.port), languages=languages)
        except NotInstalled as error:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
        try:
            eventually(lambda: self._process.poll() is not None or is_listening(self.port), seconds=120)
            assert self._process.poll() is None, "Presidio did not start"
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
