"""What one configuration has for finding sensitive values and planted instructions."""

import hmac

from adapters import json_text
from proxy.config.schema import Config
from proxy.identity.caller import User
from proxy.redaction import injection, linear, patterns
from proxy.redaction.kinds import Detector
from proxy.redaction.scanner import BUILT_IN, Allowed, Scanner
from proxy.state.trails import Trails
from proxy.transport.analyzer import Analyzer
from proxy.transport.upstream_side import Client


def scanner_of(config: Config) -> Scanner:
    redaction = config.redaction
    own: list[Detector] = []
    for name, kind in redaction.kinds.items():
        own += (patterns.PatternDetector(name, source) for source in kind.patterns)
        own += [patterns.of_words(name, kind.words)] if kind.words else []
    return Scanner((*BUILT_IN, *own), Allowed(redaction.allow.values, redaction.allow.patterns))


class Protection:
    def __init__(self, config: Config, client: Client, trails: Trails, previous: "Protection | None") -> None:
        self._redaction = redaction = config.redaction
        self._trails = trails
        self.treatments = redaction.treatments
        if previous and previous._redaction == redaction:
            self.scanner: Scanner = previous.scanner
            self.analyzer: Analyzer | None = previous.analyzer
        else:
            self.scanner = scanner_of(config)
            self.analyzer = Analyzer(redaction.analyzer, client) if redaction.analyzer else None
        self.analyzed_kinds = frozenset(redaction.analyzed_kinds)
        screening, tools = config.screening, config.tools.values()
        self.flags = {injection.OVERRIDE} if screening.phrases else set()
        self.flags |= {injection.INVISIBLE} if screening.invisible else set()
        self.protected_kinds = {
            *(kind for each in redaction.treatments.values() for kind in each),
            *(kind for each in config.upstreams.values() for kind in each.barred),
            *redaction.kinds,
        }
        self.has_untrusted_tools = any(tool.untrusted for tool in tools)
        self.relies_on_taint = self.has_untrusted_tools or any(tool.outbound for tool in tools)
        self.needs_stock_rules = self.relies_on_taint or any(
            each.barred for each in config.upstreams.values()
        )
        self.edits_results = screening.mark_results or any(tool.result_fields for tool in tools)
        outage = config.state.outage.taint
        self.refuses_unknown_taint = self.relies_on_taint if outage is None else outage == "refuse"
        is_plain = self.scanner.reads_json_as_it_came and not self.analyzer
        hints = [self.scanner.hint, injection.HINT] if self.flags else [self.scanner.hint]
        self._hint = linear.finder_of(linear.any_of(hints)) if is_plain else None

    def may_find_anything_in(self, json: bytes) -> bool:
        """One pass over the bytes clears most requests."""
        return self._hint is None or self._hint(json)

    async def key_for(self, user: User) -> bytes:
        """A tenant that nothing vouches for must not be able to try values against the real one's key."""
        own = self._redaction.key
        secret = own.get_secret_value().encode() if own else await self._trails.secret()
        return hmac.digest(
            secret, json_text.dump_plain([user.tenant, user.tenant == user.trusted_tenant]), "sha256"
        )
