"""Writes records to the audit log, after scrubbing whatever came from outside."""

import hashlib
from functools import lru_cache

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.audit.log.appender import AuditLog
from proxy.config.schema import Config
from proxy.detection.scrubber import Scrubber
from proxy.detection.values import Keep

_RECENT_NAMES = 2048


class AuditWriter:
    """The audit log, with the scrubber and the settings of one revision of the configuration."""

    def __init__(self, log: AuditLog, scrubber: Scrubber, config: Config) -> None:
        self.log = log
        self.scrubber = scrubber
        self.claims = config.audit.claims
        """The claims of a user's token that are recorded."""
        self.revision = hashlib.sha256(scrubber.without_secrets(repr(config).encode())).hexdigest()[:12]
        """The revision of the configuration. Secrets are no part of it."""
        self.recorded_name = lru_cache(_RECENT_NAMES)(lambda name: name and Keep(scrubber.name(name)))
        """Returns the name of a user, a tenant or an approver as a record shows it."""

    def write_event(self, trusted: JsonObject, untrusted: JsonObject) -> None:
        """Records something other than a request. Only `untrusted` is scrubbed."""
        if "by" in untrusted:
            untrusted = untrusted | {"by": self.recorded_name(untrusted["by"])}
        members = [json_text.dump_plain(trusted)[1:-1], self.scrubber.json(untrusted)[1:-1]]
        self.log.append(b",".join(filter(None, members)))
