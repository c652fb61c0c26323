"""What each agent has for finding sensitive values and planted instructions."""

import hmac
from collections.abc import Iterable, Iterator

from pydantic import SecretStr

from adapters import json_text
from proxy.config.schema import Config
from proxy.detection import injection, patterns
from proxy.detection.kinds import Detector
from proxy.detection.scanner import BUILT_IN, Allowed, Scanner
from proxy.detection.scrubber import Scrubber
from proxy.features.redaction.analyzer import Analyzer
from proxy.features.redaction.config import Redaction, Screening
from proxy.identity.caller import User
from proxy.storage.hash_store import HashStore
from proxy.upstream.client import Client


def detectors_of(
    config: Config, client: Client, trails: HashStore, previous: Iterable["Detectors"]
) -> dict[str, "Detectors"]:
    """Returns the protection of each agent with its own section, and the shared one under no name."""
    known = list(previous)
    known.append(shared := Detectors(config, config.redaction, config.screening, client, trails, known))
    protections = {"": shared}
    for name, agent in config.agents.items():
        if agent.redaction is not None or agent.screening is not None:
            sections = config.redaction_of(name), config.screening_of(name)
            protections[name] = Detectors(config, *sections, client, trails, known)
            known.append(protections[name])
    return protections


def scrubber_of(config: Config, protections: dict[str, "Detectors"]) -> Scrubber:
    """Returns a scrubber that knows every agent's kinds, since all agents share one audit log."""
    detectors = dict.fromkeys(
        detector for each in protections.values() for detector in each.scanner.detectors
    )
    kinds = {kind for each in protections.values() for kind in each.protected_kinds}
    return Scrubber(config.secrets(), Scanner(list(detectors), protections[""].scanner.allowed), kinds)


def _own_detectors(redaction: Redaction) -> Iterator[Detector]:
    for name, kind in redaction.kinds.items():
        yield from (patterns.PatternDetector(name, source) for source in kind.patterns)
        if kind.words:
            yield patterns.of_words(name, kind.words)


class Detectors:
    def __init__(
        self,
        config: Config,
        redaction: Redaction,
        screening: Screening,
        client: Client,
        trails: HashStore,
        known: Iterable["Detectors"],
    ) -> None:
        """One of `known` that has the same `redaction` lends its compiled patterns and its analyzer."""
        self._redaction = redaction
        self._key = redaction.key or config.redaction.key
        self._trails = trails
        self.treatments = redaction.treatments
        if same := next((each for each in known if each._redaction == redaction), None):
            self.scanner: Scanner = same.scanner
            self.analyzer: Analyzer | None = same.analyzer
        else:
            allowed = Allowed(redaction.allow.values, redaction.allow.patterns)
            self.scanner = Scanner((*BUILT_IN, *_own_detectors(redaction)), allowed)
            self.analyzer = Analyzer(redaction.analyzer, client) if redaction.analyzer else None
        sections = (config.redaction, *(each.redaction for each in config.agents.values() if each.redaction))
        self.kinds = frozenset(kind for each in sections for kind in each.known_kinds)
        """Those of every agent, since one policy serves them all."""
        self.analyzed_kinds = frozenset(redaction.analyzed_kinds)
        tools = config.tools.values()
        self.flags = {injection.OVERRIDE} if screening.phrases else set()
        self.flags |= {injection.INVISIBLE} if screening.invisible else set()
        self.marks_results = screening.mark_results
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
        hints = [injection.HINT] if self.flags else []
        self._hint = self.scanner.prefilter(*hints) if is_plain else None

    def may_find_anything_in(self, json: bytes) -> bool:
        """One pass over the bytes clears most requests."""
        return self._hint is None or self._hint(json)

    async def secret(self, second_choice: SecretStr | None = None) -> bytes:
        """Returns `redaction.key`, or else `second_choice`, or else the secret that the store generates."""
        key = self._key or second_choice
        return key.get_secret_value().encode() if key else await self._trails.secret()

    async def key_for(self, user: User) -> bytes:
        """A tenant that nothing vouches for must not be able to try values against the real one's key."""
        secret = await self.secret()
        return hmac.digest(
            secret, json_text.dump_plain([user.tenant, user.tenant == user.trusted_tenant]), "sha256"
        )
