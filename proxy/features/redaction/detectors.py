"""Builds each agent's detectors of sensitive values and planted instructions."""

import hmac
from collections.abc import Iterable, Iterator
from functools import reduce

from cachetools import LRUCache

from adapters import json_text
from adapters.formats import text_files
from proxy.config.schema import Config
from proxy.config.sections.classifier import ANALYZER
from proxy.core.host import Host
from proxy.detection import injection, patterns
from proxy.detection.kinds import Detector, Direction
from proxy.detection.scanner import BUILT_IN, Allowlist, Scanner
from proxy.detection.scrubber import Scrubber
from proxy.features.redaction.analyzer import Analyzer
from proxy.features.redaction.config import Redaction, Screening
from proxy.identity.caller import User
from proxy.policy.decision import ByDirection
from proxy.storage.hash_store import HashStore

_RECENT_SECTIONS = 32
_scanners: LRUCache[str, Scanner] = LRUCache(_RECENT_SECTIONS)


def scanner_of(redaction: Redaction) -> Scanner:
    """Returns the scanner for a section. Equal sections share one, as compiling their patterns is slow."""
    key = repr((redaction.kinds, redaction.allow))
    if key not in _scanners:
        allowed = Allowlist(redaction.allow.values, redaction.allow.patterns)
        _scanners[key] = Scanner((*BUILT_IN, *_own_detectors(redaction)), allowed)
    return _scanners[key]


def _own_detectors(redaction: Redaction) -> Iterator[Detector]:
    for name, kind in redaction.kinds.items():
        yield from (patterns.PatternDetector(name, source) for source in kind.patterns)
        if kind.words:
            yield patterns.of_words(name, kind.words)


def _sections_of(config: Config) -> list[Redaction]:
    return [config.redaction, *(each.redaction for each in config.agents.values() if each.redaction)]


def known_kinds(config: Config) -> frozenset[str]:
    """Returns the kinds of every agent, since one policy serves them all."""
    return frozenset(kind for each in _sections_of(config) for kind in each.known_kinds)


def scrubber_of(config: Config) -> Scrubber:
    """Returns a scrubber that knows every agent's kinds, since all agents share one audit log."""
    sections = _sections_of(config)
    every = dict.fromkeys(detector for each in sections for detector in scanner_of(each).detectors)
    protected = {
        *(kind for each in sections for kinds in each.actions.values() for kind in kinds),
        *(kind for each in sections for kind in each.kinds),
        *(kind for each in config.upstreams.values() for kind in each.barred),
    }
    return Scrubber(config.secrets(), Scanner(list(every), scanner_of(config.redaction).allowed), protected)


def detectors_of(
    config: Config, host: Host, store: HashStore, previous: Iterable["Detectors"]
) -> dict[str, "Detectors"]:
    """Returns the detectors of each agent with a section of its own, and the shared ones under no name."""
    sections = {"": (config.redaction, config.screening)} | {
        name: (config.redaction_of(name), config.screening_of(name))
        for name, agent in config.agents.items()
        if agent.redaction is not None or agent.screening is not None
    }
    found: dict[str, Detectors] = {}
    for name, (redaction, screening) in sections.items():
        # An equal section lends its analyzer, and with that what the analyzer remembers.
        same = next((each for each in (*previous, *found.values()) if each.redaction == redaction), None)
        analyzer = same.analyzer if same else None
        if redaction.analyzer and not analyzer:
            analyzer = Analyzer(f"{ANALYZER}:{name}" if name else ANALYZER, redaction.analyzer, host)
        found[name] = Detectors(config, redaction, screening, analyzer, store)
    return found


def joined(config: Config, store: HashStore, *of_agents: "Detectors") -> "Detectors":
    """Returns the detectors that find and protect whatever those of any of several agents do."""
    if len(of_agents) == 1:
        return of_agents[0]
    redaction = reduce(Redaction.joined, [each.redaction for each in of_agents])
    screening = reduce(Screening.joined, [each.screening for each in of_agents])
    analyzer = next((each.analyzer for each in of_agents if each.analyzer), None)
    return Detectors(config, redaction, screening, analyzer, store)


class Detectors:
    """The scanner, the analyzer and the screening settings of one agent."""

    def __init__(
        self,
        config: Config,
        redaction: Redaction,
        screening: Screening,
        analyzer: Analyzer | None,
        store: HashStore,
    ) -> None:
        self.redaction, self.screening, self.analyzer = redaction, screening, analyzer
        self._key, self._store = redaction.key or config.redaction.key, store
        self._analyzed_kinds = frozenset(redaction.analyzed_kinds)
        self.actions = redaction.actions
        self.scanner = scanner_of(redaction)
        self.flags = {injection.OVERRIDE} if screening.phrases else set()
        """The flags that screening may raise."""
        self.flags |= {injection.INVISIBLE} if screening.invisible else set()
        self.marks_results = screening.mark_results
        self.edits_results = screening.mark_results or any(
            each.result_fields for each in config.tools.values()
        )
        """Whether the tools' results in a prompt may have to be edited."""
        is_plain = self.scanner.reads_json_as_it_came and not analyzer
        hints = [text_files.HINT, *([injection.HINT] if self.flags else [])]
        self._prefilter = self.scanner.prefilter(*hints) if is_plain else None

    def may_find_anything_in(self, json: bytes) -> bool:
        """Returns False if one quick pass shows that the bytes hold nothing, as is true of most requests."""
        return self._prefilter is None or self._prefilter(json)

    def needs_analyzer(self, actions: ByDirection, direction: Direction) -> bool:
        """Returns whether a kind that only the analyzer finds has an action in this direction."""
        return bool(self._analyzed_kinds) and not self._analyzed_kinds.isdisjoint(actions.get(direction, ()))

    def analyzes_any(self, kinds: Iterable[str]) -> bool:
        return not self._analyzed_kinds.isdisjoint(kinds)

    async def key_for(self, user: User) -> bytes:
        """Returns the key of the placeholders of the user's tenant.

        A tenant that nothing vouches for gets another key, so it cannot try values against the real one's.
        """
        secret = self._key.get_secret_value().encode() if self._key else await self._store.secret()
        return hmac.digest(
            secret, json_text.dump_plain([user.tenant, user.tenant == user.trusted_tenant]), "sha256"
        )
