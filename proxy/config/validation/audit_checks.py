"""Checks that `audit.stream` has a Redis to write to."""

from collections.abc import Iterator

from proxy.config.document import Problem
from proxy.config.schema import Config
from proxy.config.validation import state_checks

_AT = ("audit", "stream")


def errors(config: Config) -> Iterator[Problem]:
    stream, redis = config.audit.stream, config.audit_redis
    if stream is None:
        return
    if redis is None:
        yield Problem(_AT, "set `state.redis`, or put an address under `redis` here")
    elif stream.redis:
        for at, message in state_checks.errors(redis):
            yield Problem((*_AT, *at[1:]), message.replace("`state.", "`audit.stream."))
    else:
        for key in sorted(stream.model_fields_set & {"tls", "sentinel_password"}):
            yield Problem((*_AT, key), "has no effect without `redis` beside it; remove it")
