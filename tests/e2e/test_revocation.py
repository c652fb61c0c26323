"""Deleting or emptying a credential's file revokes it, in a running sidecar and after a restart."""

import os
import re
import signal
import time

import jwt
import pytest

from tests.e2e.test_workers import TWO, only, pids
from tests.support.kubelet import publish
from tests.support.programs import eventually
from tests.support.redis_servers import Redis
from tests.support.sidecar import base_configuration, command

ORDER = "/crm/orders/7"
JWT = {"issuer": "https://login.example", "audience": "sidegate"}
FILES = {"A": "sg-first-a", "B": "sg-first-b", "ADMIN": "first-token", "JWT": "made-up-secret-" * 3}


def configuration(url, **sections):
    agents = {name.lower(): {"key": f"${{{name}}}", "tools": ["crm.*"]} for name in "AB"}
    secrets = {"admin": {"token": "${ADMIN}"}, "jwt": JWT | {"secret": "${JWT}"}}
    return base_configuration(url, agents=agents, **secrets, **sections) | {"default_agent": None}


@pytest.fixture
def secrets(tmp_path):
    (folder := tmp_path / "secrets").mkdir()
    publish(folder, FILES)
    return folder


def environment(secrets):
    """Returns the environment, which holds the secrets' first values too, as `envFrom` would leave them."""
    return FILES | {"SIDEGATE_SECRETS_DIR": str(secrets)}


def accepted(sidecar):
    """Returns the names of the credentials that let a caller in."""
    token = jwt.encode(
        {"iss": JWT["issuer"], "aud": "sidegate", "sub": "u", "exp": time.time() + 60}, FILES["JWT"]
    )
    keys = ("sg-first-a", "sg-first-b", "sg-second-b")
    responses = {key: sidecar.get(ORDER, {"X-Sidegate-Key": key}) for key in keys}
    responses["no key"] = sidecar.get(ORDER)
    responses["jwt"] = sidecar.get(
        ORDER, {"X-Sidegate-Key": "sg-support-key", "X-Sidegate-User-Token": token}
    )
    responses["admin"] = sidecar.admin("/api/status", {"Authorization": "Bearer first-token"})
    responses["no token"] = sidecar.admin("/api/status", {"Authorization": "Bearer"})
    assert {each.status for each in responses.values()} <= {200, 401}
    return {name for name, response in responses.items() if response.status == 200}


ALL = {"sg-first-a", "sg-first-b", "jwt", "admin"}


@pytest.mark.parametrize("result", ["ok", "failed"])
def test_a_swap_revokes_what_is_gone_or_empty_and_rotates_the_rest(start, upstream, secrets, result):
    sidecar = start(configuration(upstream.url), env=environment(secrets))
    assert accepted(sidecar) == ALL
    if result == "failed":
        sidecar.reload(configuration(upstream.url, limts=[]), result)
    sidecar.reload(lambda: publish(secrets, {"B": "sg-second-b", "ADMIN": "\n"}), result)
    assert accepted(sidecar) == {"sg-second-b"}
    revision = [each for each in sidecar.records() if each["event"] == "revision"][-1]
    changed = {each["setting"] for each in revision["changes"]}
    assert (revision["cause"], changed) == (
        "reload",
        {"agents.a.key", "agents.b.key", "admin.token", "jwt.secret"},
    )
    sidecar.reload(lambda: publish(secrets, FILES), result)
    assert accepted(sidecar) == ALL
    assert not re.search("first-[abt]|second-b|made-up-secret", sidecar.everything_written())


def test_a_sidecar_starts_with_a_revoked_key_and_says_so(start, upstream, secrets):
    publish(secrets, FILES | {"A": ""})
    sidecar = start(configuration(upstream.url), env=environment(secrets))
    assert accepted(sidecar) == ALL - {"sg-first-a"}
    checked = command("check", cwd=sidecar.folder, env=environment(secrets))
    for printed in (sidecar.log, checked.stderr):
        assert re.search(r"agents\.a\.key: it is revoked.*secrets/A is empty", printed)


def test_every_worker_revokes_and_so_does_one_that_starts_anew(start, upstream, secrets):
    with Redis() as redis:
        config = configuration(upstream.url, state={"redis": redis.url, "timeout": "20s"})
        gateway = start(config, env=environment(secrets), flags=TWO)
        (secrets / "A").unlink()
        eventually(lambda: gateway.log.count("Reloaded") == 2)
        ended = pids(gateway)[1]
        os.kill(ended, signal.SIGKILL)
        eventually(lambda: pids(gateway)[1] != ended)
        for number in (1, 2):
            with only(gateway, number):
                statuses = [gateway.get(ORDER, {"X-Sidegate-Key": FILES[name]}).status for name in "AB"]
            assert statuses == [401, 200]
        gateway.finish()
