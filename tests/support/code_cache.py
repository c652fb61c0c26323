"""Turns on Wasmtime's cache of machine code, since compiling the policy is half of a sidecar's start."""

import json
import tempfile
from pathlib import Path

import wasmtime

_FOLDER = Path(__file__).resolve().parents[2] / ".tools/cache/wasmtime"


class _CachingConfig(wasmtime.Config):
    def __init__(self):
        super().__init__()
        with tempfile.NamedTemporaryFile("w", suffix=".toml") as settings:
            print(f"[cache]\ndirectory = {json.dumps(str(_FOLDER))}", file=settings, flush=True)
            self.cache = settings.name


def turn_on():
    wasmtime.Config = _CachingConfig
