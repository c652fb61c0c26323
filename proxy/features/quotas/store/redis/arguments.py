"""The JSON arguments of the operations in `store.lua`. Each function declares the keys that it names."""

import os
import time
from pathlib import Path

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.config.schema import Config
from proxy.features.quotas.calendar import month_of, seconds_left_of
from proxy.features.quotas.config import RECENT_CALLS
from proxy.features.quotas.reservations import (
    CONCURRENT,
    MONEY,
    TOKENS,
    Bill,
    Line,
    Payer,
    QuotaCounter,
    Reservation,
    SessionDelta,
    SessionKey,
)
from proxy.features.quotas.runaway import sessions
from proxy.features.quotas.store.base import MAX_LINES_A_DAY, OTHER, labels_of
from proxy.features.quotas.store.bills import Lease
from proxy.storage.redis.connection import milliseconds
from proxy.storage.redis.scripts import Keys, Script

MAX_SESSIONS = 1_000_000
"""The number of sessions that Redis keeps for one agent."""
SCRIPT = Script(*(Path(__file__).with_name(f"{name}.lua") for name in ("amounts", "sessions", "store")))


def for_admission(reservation: Reservation, name: str, lease_ms: int, keys: Keys) -> JsonObject:
    """Returns the argument of `admit`. `name` is what the reservation's leases are called in Redis."""
    given: JsonObject = {
        "id": name,
        "lease": lease_ms,
        "may_downgrade": reservation.may_downgrade,
        "counters": [_for_counter(reservation, counter, keys) for counter in reservation.counters],
    }
    if step := reservation.step:
        given["session"] = for_session(step.session, keys) | {
            "guards": [step.guards.steps, step.guards.tokens, step.guards.repeats, step.guards.failures],
            "fingerprint": step.fingerprint,
            "proposal": list(step.proposal or ("", "")),
        }
    return given


def for_session_delta(delta: SessionDelta, keys: Keys) -> JsonObject:
    return for_session(delta.session, keys) | {
        "tokens": str(delta.tokens),
        "failure": delta.failure,
        "has_succeeded": delta.has_succeeded,
        "proposal": list(delta.proposal or ("", "")),
        "duration": int(delta.duration * 1000),
        "failures_shown": sessions.FAILURES_SHOWN,
    }


def _for_counter(reservation: Reservation, counter: QuotaCounter, keys: Keys) -> JsonObject:
    """Returns one counter of a reservation. Amounts are sent as text, which Lua cannot round."""
    given = {
        "measure": counter.measure,
        "key": keys.position(f"gate:{counter.key}"),
        "capacity": str(counter.capacity),
        "near": str(counter.near),
        "per_second": counter.per_second,
        "slack": counter.slack,
        "need": str(reservation.needed(counter)),
        "hold": str(reservation.holds[counter.measure]),
    }
    if counter.measure >= CONCURRENT:
        given["leases"] = keys.position(f"leases:{counter.key}")
    return given | for_account(counter, keys) if counter.measure == MONEY else given


def for_account(budget: QuotaCounter, keys: Keys) -> JsonObject:
    period, _, account = budget.key.rpartition(":")
    return {"period": keys.position(f"spent:{period}"), "account": account}


def for_lease(lease: Lease, keys: Keys) -> JsonObject:
    counter, member = lease
    return {
        "key": keys.position(f"gate:{counter}"),
        "leases": keys.position(f"leases:{counter}"),
        "member": member,
    }


def for_bill(bill: Bill, keys: Keys) -> JsonObject:
    day, payer, _, _ = line = bill.line
    buckets = [
        {"measure": TOKENS, "key": keys.position(f"gate:{counter.key}"), "per_second": counter.per_second}
        for counter in bill.counters
        if counter.measure == TOKENS
    ]
    by_period, lives = payer.accounts, []
    if ":" in "".join(by_period):
        by_period, lives = tuple(each for each in by_period if ":" not in each), _for_lives(payer, keys)
    return {
        "counters": buckets,
        "tokens": bill.tokens,
        "day": keys.position(f"spent:{day}"),
        "month": keys.position(f"spent:{month_of(day)}"),
        "usage": keys.position(f"usage:{day}"),
        "accounts": by_period,
        "lives": lives,
        "cost": str(bill.totals.cost),
        "totals": list(map(str, (*bill.totals.counts(), bill.totals.cost, *(bill.totals.units or ())))),
        "line": usage_field(line),
        "other_line": overflow_field(line),
        "lines": keys.position(f"lines:{day}"),
        "agent": payer.agent,
        "most_lines": MAX_LINES_A_DAY,
    }


def _for_lives(payer: Payer, keys: Keys) -> list[JsonObject]:
    """Returns the accounts of the keys' lives, each with its hash and how long that is kept."""
    return [
        {
            "period": keys.position(f"spent:{period}"),
            "account": account,
            "lifetime": milliseconds(seconds_left_of(period, time.time())),
        }
        for period, _, account in (each.partition(":") for each in payer.accounts if ":" in each)
    ]


def usage_field(line: Line) -> str:
    """Returns the field that holds a line's totals in the day's hash of usage."""
    return json_text.dump_plain(labels_of(line)).decode()


def overflow_field(line: Line) -> str:
    """Returns the field that takes this line's totals on a day that has too many lines."""
    return json_text.dump_plain([line[1].agent, *[OTHER] * 4]).decode()


def for_session(session: SessionKey, keys: Keys) -> JsonObject:
    return {
        "key": keys.position(f"session:{session.id}"),
        "index": keys.position(f"sessions:{session.agent}"),
        "new_round": os.urandom(8).hex(),
        "most": MAX_SESSIONS,
        "idle_for": milliseconds(sessions.IDLE_FOR),
        "recent_length": RECENT_CALLS * sessions.FINGERPRINT_LENGTH,
    }


def usage_lifetime_ms(config: Config) -> int:
    """Returns how long a day's usage is kept, which is one day more than `spend.retention`."""
    return milliseconds(config.spend.retention + 86400)
