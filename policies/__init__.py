"""The stock policy: its Rego in `sidegate/`, and that Rego compiled to `stock.wasm`."""

from pathlib import Path

SOURCES = Path(__file__).parent / "sidegate"
MODULE = Path(__file__).parent / "stock.wasm"
