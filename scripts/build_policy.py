"""Compiles `policies/stock.wasm` and the demo's bundle. With `--check`, fails if either is stale."""

import hashlib
import subprocess
import sys

import policies
from proxy.apps.demo import files as demo
from proxy.policy import bundles, compiler
from proxy.policy.compiler import Files

STAMP = policies.MODULE.with_suffix(".stamp")
DEMO_STAMP = demo.BUNDLE.with_name("bundle.stamp")


def stamp(sources: Files, compiled: bytes) -> list[str]:
    """Returns the hashes that tie a module to its sources, since another `opa` version writes other bytes."""
    digest = hashlib.sha256(repr(sources).encode()).hexdigest()
    return [f"sources {digest}", f"module {hashlib.sha256(compiled).hexdigest()}"]


def stock_is_current(built_by: str, wasm: bytes) -> bool:
    shipped = policies.MODULE.read_bytes()
    shipped_by, *digests = STAMP.read_text().splitlines()
    return digests == stamp(compiler.stock_files(), shipped) and (shipped_by != built_by or shipped == wasm)


def demo_stamp() -> str:
    sources = compiler.with_the_stock(compiler.files_in(demo.RULES))
    return "\n".join([*stamp(sources, demo.BUNDLE.read_bytes()), ""])


def demo_is_current() -> bool:
    return demo.BUNDLE.exists() and DEMO_STAMP.exists() and DEMO_STAMP.read_text() == demo_stamp()


def main() -> int:
    version = subprocess.run(["opa", "version"], capture_output=True, text=True, check=True).stdout
    built_by = f"opa {version.split()[1]}"
    wasm = compiler.build({}).wasm
    if "--check" not in sys.argv:
        policies.MODULE.write_bytes(wasm)
        STAMP.write_text("\n".join([built_by, *stamp(compiler.stock_files(), wasm), ""]))
        if not demo_is_current():  # Two builds of a bundle differ, so a current one is left alone.
            demo.BUNDLE.write_bytes(bundles.for_the_embedded_engine(compiler.files_in(demo.RULES)))
            DEMO_STAMP.write_text(demo_stamp())
        return 0
    if not (stock_is_current(built_by, wasm) and demo_is_current()):
        print("policies/stock.wasm or the demo's bundle is stale: run `make policy`", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
