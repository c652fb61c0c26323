"""A credential that could be guessed is refused wherever another host could try it."""

import base64
import random
import re
import uuid

import pytest
import yaml

from proxy.config import loader
from proxy.config.document import ConfigError
from proxy.config.validation import key_strength
from tests.support.programs import ROOT
from tests.support.sidecar import base_configuration, command, merged

STRONG = "9f2c41d7be08a6534c7e"
OPEN = "0.0.0.0:7000"
JWT = {"issuer": "https://login.example", "audience": "sidegate", "secret": "change-me-" * 4}


def configuration(**sections):
    strong = {"agents": {"support": {"key": f"sg-{STRONG}"}}, "admin": {"token": STRONG}}
    return yaml.safe_dump(merged(base_configuration("http://127.0.0.1:1", **strong), sections))


def load(folder, flags=None, **sections):
    content = configuration(**sections).encode()
    return loader.load(loader.Source(folder / "sidegate.yaml", {}, content=content, **flags or {}))


@pytest.mark.parametrize(
    "secret",
    [
        "sg-1",
        "sg-9f2c41d7be08a65",
        "sg-" + "a" * 64,
        "sg-" + "x7k2" * 16,
        "sg-1234567890123456789012",
        "sg-abcdefghijklmnopqrstuvwxyz",
        "sg-0123456789abcdef0123456789abcdef",
        "sg-qwertyuiopasdfghjkl",
        "sg-REPLACE_WITH_A_LONG_RANDOM_KEY",
        "sg-your-secret-key-goes-here",
        "sg-invoicing-production-key-1",
        "sg-acme-billing-key-2026",
        "sg-Marketing_Website_v2",
        "sg-1122334455667788",
        "sg-00000000-0000-0000-0000-000000000000",
        "sg-123e4567-e89b-12d3-a456-426614174000",
        "a-string-secret-at-least-256-bits-long",
        "$(openssl rand -hex 32)",
        "$SIDEGATE_ADMIN_TOKEN",
    ],
)
def test_a_short_repetitive_or_placeholder_secret_is_weak(secret):
    assert key_strength.weakness(secret, ["invoicing"])


def test_every_key_and_token_that_is_published_with_sidegate_is_weak():
    files = [ROOT / "README.md", ROOT / "proxy/apps/demo/sidegate.yaml", *(ROOT / "docs").rglob("*.md")]
    text = "\n".join(each.read_text() for each in files)
    published = {*re.findall(r"\bkey: (sg-[\w-]+)", text), *re.findall(r"admin:[\s{]+token: ([\w-]+)", text)}
    assert {"sg-replace-this-key", "change-me", "demo-admin-token"} <= published
    assert [each for each in published if not key_strength.weakness(each)] == []


@pytest.mark.parametrize(
    "make",
    [
        lambda data: data[:8].hex(),
        lambda data: data.hex(),
        lambda data: base64.b64encode(data[:12]).decode(),
        lambda data: base64.urlsafe_b64encode(data).decode(),
        lambda data: str(uuid.UUID(bytes=data[:16], version=4)),
        lambda data: f"example-support-{data[:16].hex()}",
    ],
    ids=["-hex 8", "-hex 32", "-base64 12", "token_urlsafe", "uuid4", "with a label"],
)
def test_a_random_key_is_never_weak(make):
    draw = random.Random(7).randbytes
    keys = [f"sg-{make(draw(32))}" for _ in range(300)]
    assert [key for key in keys if key_strength.weakness(key, ["a", "support"])] == []


WEAK_KEY, WEAK_TOKEN = {"agents": {"support": {"key": "sg-1"}}}, {"token": "change-me"}


@pytest.mark.parametrize(
    ("sections", "flags", "credential", "listener"),
    [
        (WEAK_KEY | {"listen": OPEN}, {}, "agents.support.key", "listen"),
        (WEAK_KEY | {"listen": "[::]:7000"}, {}, "agents.support.key", "listen"),
        (WEAK_KEY, {"listen": "gateway.internal:7000"}, "agents.support.key", "listen"),
        (
            WEAK_KEY | {"upstreams": {"crm": {"listen": OPEN}}},
            {},
            "agents.support.key",
            "upstreams.crm.listen",
        ),
        ({"admin": WEAK_TOKEN | {"listen": OPEN}}, {}, "admin.token", "admin.listen"),
        ({"admin": WEAK_TOKEN}, {"admin_listen": OPEN}, "admin.token", "admin.listen"),
        ({"jwt": JWT, "listen": OPEN}, {}, "jwt.secret", "listen"),
        ({"jwt": JWT, "admin": {"listen": OPEN, "audience": "admins"}}, {}, "jwt.secret", "admin.listen"),
    ],
)
def test_a_weak_credential_is_refused_off_loopback(tmp_path, sections, flags, credential, listener):
    message = f"{credential}: it could be guessed.*`{listener}` is not on loopback; use .*openssl rand"
    with pytest.raises(ConfigError, match=message) as caught:
        load(tmp_path, flags, **sections)
    assert not re.search("sg-1|change-me", str(caught.value))


@pytest.mark.parametrize(
    "sections",
    [
        WEAK_KEY | {"admin": WEAK_TOKEN, "jwt": JWT, "listen": "localhost:7000"},
        WEAK_KEY | {"admin": {"listen": OPEN}, "jwt": JWT},
        {"admin": WEAK_TOKEN, "listen": OPEN},
    ],
)
def test_a_credential_that_only_loopback_takes_may_be_weak(tmp_path, sections):
    assert load(tmp_path, **sections).config.agents["support"].key


def test_inject_refuses_a_token_with_which_no_pod_would_start(tmp_path):
    (tmp_path / "sidegate.yaml").write_text(configuration(admin=WEAK_TOKEN))
    (tmp_path / "pod.yaml").write_text("{}")
    done = command("inject", "pod.yaml", "--image", "sidegate:1", cwd=tmp_path)
    assert (done.returncode, "admin.token: it could be guessed" in done.stderr) == (1, True), done.stderr
