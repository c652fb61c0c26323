"""Builds a bundle: one file that holds the stock policy, a user's rules and their data."""

import gzip
import hashlib
import io
import json
import tarfile

from proxy.policy import compiler
from proxy.policy.compiler import Files


def for_the_embedded_engine(files: Files) -> bytes:
    with compiler.beside_the_stock(files) as root:
        members = compiler.members_of(compiler.bundle_in(root, "wasm"))
    # Where the bundle runs, there may be no `opa` to parse its rules.
    written = {
        "module": hashlib.sha256(members["policy.wasm"]).hexdigest(),
        "reach": compiler.reach_of(files),
    }
    return _packed(members | {compiler.REACH_FILE: json.dumps(written).encode()})


def for_a_server(files: Files) -> bytes:
    with compiler.beside_the_stock(files) as root:
        members = compiler.members_of(compiler.bundle_in(root, "rego"))
    # A bundle that names no roots claims all of `data`, and a shared server could load no other.
    packages = compiler.packages_of(compiler.stock_files()) | compiler.packages_of(files)
    roots = {each.partition(".")[0] for each in packages} | set(json.loads(members.get("data.json", b"{}")))
    manifest = json.loads(members.get(".manifest", b"{}")) | {"roots": sorted(roots)}
    return _packed(members | {".manifest": json.dumps(manifest).encode()})


def _packed(members: Files) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in sorted(members.items()):
            entry = tarfile.TarInfo(f"/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return gzip.compress(packed.getvalue(), mtime=0)
