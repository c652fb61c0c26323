"""Compiles the stock policy to `policies/stock.wasm`. With `--check`, fails if that is stale."""

import hashlib
import subprocess
import sys

import policies
from proxy.policy import compiler

STAMP = policies.MODULE.with_suffix(".stamp")


def stamp(wasm: bytes) -> list[str]:
    """Returns the hashes that tie a module to its sources, since another `opa` version writes other bytes."""
    sources = hashlib.sha256(repr(compiler.stock_files()).encode()).hexdigest()
    return [f"sources {sources}", f"module {hashlib.sha256(wasm).hexdigest()}"]


def main() -> int:
    version = subprocess.run(["opa", "version"], capture_output=True, text=True, check=True).stdout
    built_by = f"opa {version.split()[1]}"
    wasm = compiler.build({}).wasm
    if "--check" not in sys.argv:
        policies.MODULE.write_bytes(wasm)
        STAMP.write_text("\n".join([built_by, *stamp(wasm), ""]))
        return 0
    shipped = policies.MODULE.read_bytes()
    shipped_by, *digests = STAMP.read_text().splitlines()
    if digests != stamp(shipped) or (shipped_by == built_by and shipped != wasm):
        print("policies/stock.wasm is stale: run `make policy`", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
