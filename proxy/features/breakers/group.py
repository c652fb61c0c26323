"""The breakers of one upstream: its own, and one for each of its models or tools."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from proxy.config import schema
from proxy.config.sections.breaker import Breaker as BreakerSettings
from proxy.errors import ProxyError
from proxy.upstream.breaker import CLOSED, HALF_OPEN, OPEN, Breaker
from proxy.upstream.call_result import CallResult

MAX_MEMBERS = 1024
STATES = (CLOSED, HALF_OPEN, OPEN)


@dataclass(slots=True)
class BreakerPermit:
    """Proof that a call was admitted, which is handed back with the call's result."""

    member: Breaker | None
    own_generation: int
    member_generation: int
    is_probe: bool
    is_reported: bool = False


class BreakerGroup:
    """Admits a call only if both the upstream's breaker and the model's or tool's breaker do."""

    def __init__(self, upstream: str, settings: schema.Upstream) -> None:
        self.kind = "model" if settings.is_provider else "tool"
        self.own = Breaker(f"the upstream {upstream!r}", settings.breaker)
        self.members: dict[str, Breaker] = {}
        self._settings = settings.breaker
        self.configured: Mapping[str, BreakerSettings | None] = {}
        """The members that the configuration names. The names of the others come from callers."""
        self._scrub: Callable[[str], str] = str
        self._suspect: Breaker | None = None
        """The known member that failed last. The upstream's breaker counts only other members' failures."""

    def configure(
        self,
        settings: BreakerSettings,
        members: Mapping[str, BreakerSettings | None],
        scrub: Callable[[str], str],
    ) -> None:
        self._settings, self.configured, self._scrub = settings, members, scrub
        self.own.configure(settings)
        for name, member in self.members.items():
            member.configure(settings.overlaid(members.get(name)))

    @property
    def state(self) -> str:
        """The upstream's state, which is no better than that of its healthiest model or tool."""
        best = min((STATES.index(each.state) for each in self.members.values()), default=0)
        return STATES[max(best, STATES.index(self.own.state))]

    def wait(self, name: str | None, now: float) -> float:
        """Returns the seconds until a call to this model or tool would be admitted."""
        member = self.members.get(name or "")
        return max(self.own.wait(now), member.wait(now) if member else 0.0)

    def admit(self, name: str | None, now: float) -> BreakerPermit:
        """Returns a permit for a call to this model or tool. Raises ProxyError if a breaker is open."""
        own, member = self.own, (self.members.get(name) or self._add(name) if name else None)
        is_probe = own.state != CLOSED or (member is not None and member.state != CLOSED)
        if is_probe and (wait := self.wait(name, now)):
            title = own.title if own.wait(now) or member is None else member.title
            message = f"T{title[1:]} keeps failing, so calls to it are paused."
            refusal = ProxyError("CIRCUIT_OPEN", message, retry_after=wait)
            refusal.is_about_the_target = True
            raise refusal
        return BreakerPermit(member, own.admit(), member.admit() if member else 0, is_probe)

    def report(
        self, permit: BreakerPermit, result: CallResult, now: float, *, was_reached: bool = True
    ) -> None:
        """Counts a call's result, once. A failure to reach the upstream is not held against the member."""
        if permit.is_reported:
            return
        permit.is_reported, member, own_result = True, permit.member, result
        if result is CallResult.FAILURE and not was_reached:
            result = CallResult.NEUTRAL
        elif result is CallResult.FAILURE and member:
            # One broken model or tool says nothing against the others. A second one does.
            if self._suspect in (None, member) or not member.is_known:
                own_result = CallResult.NEUTRAL
            self._suspect = member if member.is_known else self._suspect
        elif result is CallResult.SUCCESS and member:
            member.is_known = True
            if member is self._suspect:
                self._suspect = None
        self.own.report(permit.own_generation, own_result, now)
        if member:
            member.report(permit.member_generation, result, now)

    def _add(self, name: str) -> Breaker:
        """Adds a member's breaker. When the table is full, it evicts the oldest unconfigured one.

        No cache library fits, because a closed breaker must go before an open one, and a configured one
        never.
        """
        if len(self.members) >= MAX_MEMBERS + len(self.configured):
            unlisted = [each for each in self.members if each not in self.configured]
            del self.members[min(unlisted, key=lambda each: self.members[each].state != CLOSED)]
        settings = self._settings.overlaid(self.configured.get(name))
        self.members[name] = member = Breaker(f"the {self.kind} {self._scrub(name)!r}", settings)
        member.is_known = name in self.configured
        return member
