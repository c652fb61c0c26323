"""Adds to each answer from the log whether that log is complete."""

import time
from functools import lru_cache
from pathlib import Path

from adapters.json_text import JsonObject
from proxy.admin.reading.child import Job
from proxy.audit.completeness import Completeness, in_words
from proxy.errors import ProxyError

_FOR_A_TENANT = "The audit log is incomplete, so records may be missing here. Tell its operator."
"""The details count every tenant's records."""
_QUICK = 0.1
_REST_PER_WORK = 20


class _Check:
    """A check that takes long, as on a large fleet's folder, is not repeated for each poll of the charts."""

    def __init__(self, folder: Path) -> None:
        self._completeness = Completeness(folder)
        self._problems: list[str] = []
        self._due = 0.0

    def problems(self) -> list[str]:
        if time.monotonic() >= self._due:
            began = time.process_time()
            self._problems = self._completeness.problems()
            taken = time.process_time() - began
            self._due = time.monotonic() + (taken * _REST_PER_WORK if taken > _QUICK else 0)
        return self._problems


_check_of = lru_cache(1)(_Check)


def run(job: Job, folder: Path, tenant: str | None) -> JsonObject:
    """Returns the job's answer, with a sentence under `incomplete` if records are missing or changed."""
    if not (problems := _check_of(folder).problems()):
        return job()
    warning = _FOR_A_TENANT if tenant else in_words(problems)
    try:
        return job() | {"incomplete": warning}
    except ProxyError as refusal:
        raise type(refusal)(refusal.code, f"{refusal.message} {warning}") from None
