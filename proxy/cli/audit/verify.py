"""`sidegate audit verify` checks that no record was edited, removed or reordered."""

import asyncio
import json
import sys
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

from proxy.audit import times
from proxy.audit.log import heads
from proxy.audit.log import verify as verifier
from proxy.audit.log.heads import PublishedHead
from proxy.audit.log.keys import Keyring
from proxy.audit.query.wording import plural
from proxy.cli.audit.log_folder import unchecked_log_folder
from proxy.cli_support.errors import CommandError
from proxy.cli_support.progress import progress_bar
from proxy.cli_support.source import source_of
from proxy.config import loader
from proxy.config.document import ConfigError
from proxy.config.loader import Source


def verify(arguments: Namespace) -> int:
    try:
        keyed_since = times.bound(arguments.keyed_since, is_end=True)
    except ValueError as error:
        raise CommandError(f"--keyed-since: {error}") from None
    source, published, notes = source_of(arguments), _named_heads(arguments), list[str]()
    with unchecked_log_folder(arguments) as folder, progress_bar("Verifying") as progress:
        settings, unset = loader.audit_keys(source)
        if settings.key or settings.previous_keys or unset:
            try:
                published += asyncio.run(_stored_heads(source, settings.retention))
            except (ConfigError, ConnectionError) as error:
                notes.append(f"the heads in Redis were not read: {error}")
        evidence = verifier.Evidence(Keyring.of(settings), published, keyed_since, arguments.require_heads)
        report = verifier.verify(folder, evidence, progress)
    if unset:
        report.unchecked.insert(0, f"any record may have been rewritten: export {unset[0]} for `audit.key`")
    if settings.key and not report.published_heads:
        notes.append("no published head was found, so a return to an older copy of the log would not show")
    report.notes += notes
    is_intact = not report.problems and not report.unchecked
    if arguments.json:
        print(json.dumps({"ok": is_intact, **asdict(report)}))
    else:
        print(*_in_words(report), sep="\n")
    return 0 if is_intact else 1


def _in_words(report: verifier.Report) -> list[str]:
    state = "The log could NOT be checked in full" if report.unchecked else "The log is intact"
    state = "The log is NOT intact" if report.problems else state
    held = f", against {_counted(report.published_heads, 'published head')}" * bool(report.published_heads)
    return [
        *report.problems,
        *(f"Not checked: {each}" for each in report.unchecked),
        *(f"Note: {each}" for each in report.notes),
        f"{state}: {report.records} records in {_counted(report.chains, 'chain')}{held}.",
    ]


def _counted(count: int, noun: str) -> str:
    return f"{count} {plural(noun, count)}"


def _named_heads(arguments: Namespace) -> list[PublishedHead]:
    named: set[PublishedHead] = set()
    for text in arguments.head:
        if not (found := set(heads.mentioned_in([text]))):
            raise CommandError("--head takes CHAIN:SEQ:HASH, as a sidecar logs it after `Audit head`")
        named |= found
    if name := arguments.heads:
        try:
            with nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as file:
                found = set(heads.mentioned_in(line.decode(errors="replace") for line in file))
        except OSError as error:
            raise CommandError(f"--heads: {name}: {error.strerror}") from None
        if not found:
            raise CommandError(f"--heads: {name} holds no CHAIN:SEQ:HASH; give it a sidecar's own log")
        named |= found
    return sorted(named)


async def _stored_heads(source: Source, retention: float) -> list[PublishedHead]:
    if (settings := loader.audit_redis(source)) is None:
        return []
    from proxy.audit.shipping.redis_stream import RedisAudit  # The driver is slow to import.

    redis = RedisAudit(settings)
    try:
        return list(filter(None, map(heads.from_store, await redis.heads(retention))))
    finally:
        await redis.close()
