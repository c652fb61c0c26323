"""Sets and lifts suspensions through the admin API."""

from contextlib import contextmanager

from tests.support.endpoints import ADMIN, admin

PATH = "/api/suspensions"


def suspend(sidecar, headers=ADMIN, **members):
    return admin(sidecar, "POST", PATH, {"reason": "It loops"} | members, headers)


def lift(sidecar, suspension_id, headers=ADMIN):
    return admin(sidecar, "DELETE", f"{PATH}/{suspension_id}", None, headers)


def listed(sidecar, headers=ADMIN):
    return [each["id"] for each in admin(sidecar, "GET", PATH, None, headers).json["suspensions"]]


@contextmanager
def suspended(sidecar, **members):
    """Yields the id of a suspension that lasts for the block."""
    made = suspend(sidecar, **members)
    assert made.status == 201, made.body
    try:
        yield made.json["id"]
    finally:
        assert lift(sidecar, made.json["id"]).status == 200
