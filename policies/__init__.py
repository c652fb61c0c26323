"""The stock policy: its Rego in `sidegate/`, and that Rego compiled to `stock.wasm`.

`testing/` has inputs for a user's tests, and `cookbook/` rules to copy. No decision reads either.
"""

from pathlib import Path

SOURCES = Path(__file__).parent / "sidegate"
TEST_HELPERS = Path(__file__).parent / "testing"
MODULE = Path(__file__).parent / "stock.wasm"
