"""Adds a warning to each result from the audit log if that log is incomplete."""

import time
from functools import lru_cache
from pathlib import Path

from adapters.json_text import JsonObject
from proxy.admin_support.reader.child import Job
from proxy.audit.log.completeness import Completeness, describe_problems
from proxy.errors import ProxyError

_FOR_A_TENANT = "The audit log is incomplete, so records may be missing here. Tell its operator."
"""The warning for a tenant's reader. It has no details, because those count every tenant's records."""
_SLOW_CHECK = 0.1
_PAUSE_PER_WORK = 20


class _Check:
    """The completeness check of one log, with its last result.

    A check that takes long, as on a large fleet's folder, is not repeated for each poll of the charts.
    """

    def __init__(self, folder: Path) -> None:
        self._completeness = Completeness(folder)
        self._problems: list[str] = []
        self._due = 0.0

    def problems(self) -> list[str]:
        if time.monotonic() >= self._due:
            began = time.process_time()
            self._problems = self._completeness.problems()
            taken = time.process_time() - began
            self._due = time.monotonic() + (taken * _PAUSE_PER_WORK if taken > _SLOW_CHECK else 0)
        return self._problems


_check_of = lru_cache(1)(_Check)


def run(job: Job, folder: Path, tenant: str | None) -> JsonObject:
    """Returns the job's result, with a sentence under `incomplete` if records are missing or changed."""
    if not (problems := _check_of(folder).problems()):
        return job()
    warning = _FOR_A_TENANT if tenant else describe_problems(problems)
    try:
        return job() | {"incomplete": warning}
    except ProxyError as error:
        raise type(error)(error.code, f"{error.message} {warning}") from None
