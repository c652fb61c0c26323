"""The cipher, the generated key, and what the configuration accepts as `state.key`."""

import base64
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from proxy.config import loader
from proxy.config.document import ConfigError
from proxy.config.sections.state import State
from proxy.config.validation import checks
from proxy.server.child_environment import child_environment
from proxy.storage.encryption.cipher import Cipher, KeyUnavailable
from proxy.storage.encryption.envelope import OVERHEAD
from tests.support.ciphertexts import KEY, OTHER_KEY, revealed
from tests.support.sidecar import base_configuration

FLEET = {"redis": "redis://127.0.0.1:1"}
PLAIN = "订单 7".encode()


def cipher_of(folder, **state):
    settings = State(dir=folder, **state)
    return Cipher(lambda: settings)


def reason_of(work, *arguments):
    with pytest.raises(KeyUnavailable) as raised:
        work(*arguments)
    return raised.value.reasons[0]["code"]


def test_the_first_key_encrypts_and_all_decrypt(tmp_path):
    old, both, new = (cipher_of(tmp_path, key=key) for key in (KEY, [OTHER_KEY, KEY], OTHER_KEY))
    stored = old.encrypt(PLAIN, "row")
    assert (len(stored), PLAIN in stored, PLAIN in revealed(stored, KEY)) == (
        len(PLAIN) + OVERHEAD,
        False,
        True,
    )
    assert old.encrypt(PLAIN, "row") != stored
    assert both.decrypt(stored, "row") == new.decrypt(both.encrypt(PLAIN, "row"), "row") == PLAIN
    assert reason_of(new.decrypt, stored, "row") == "state_key_missing"
    assert list(tmp_path.iterdir()) == []


def test_a_value_that_was_changed_cut_or_moved_is_refused(tmp_path):
    cipher = cipher_of(tmp_path, key=KEY)
    stored = cipher.encrypt(PLAIN, "row")
    changed = [stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :] for at in range(len(stored))]
    for each in [*changed, *(stored[:end] for end in range(len(stored))), PLAIN]:
        assert reason_of(cipher.decrypt, each, "row") in ("state_damaged", "state_key_missing")
    assert reason_of(cipher.decrypt, stored, "another row") == "state_damaged"
    assert reason_of(cipher.decrypt_text, "不是 base64", "row") == "state_damaged"


@pytest.mark.parametrize("form", [bytes, base64.b64encode, lambda raw: base64.b64encode(raw).decode()])
def test_a_value_is_encrypted_again_in_its_own_form_without_its_context(tmp_path, form):
    stored = form(cipher_of(tmp_path, key=KEY).encrypt(PLAIN, "row"))
    both, new = cipher_of(tmp_path, key=[OTHER_KEY, KEY]), cipher_of(tmp_path, key=OTHER_KEY)
    again = both.reencrypted(stored)
    assert (new.decrypt if form is bytes else new.decrypt_text)(again, "row") == PLAIN
    assert (type(again), both.reencrypted(again), new.reencrypted(stored)) == (type(stored), again, stored)
    for other in (None, 7, b"", PLAIN, "sgenc1AA", "sgenc1AA订单订单订单订单", stored[:-8]):
        assert both.reencrypted(other) == other


def test_sidecars_on_one_folder_generate_one_key_that_only_their_user_reads(tmp_path):
    folder = tmp_path / "state"
    with ThreadPoolExecutor(8) as pool:
        stored = list(pool.map(lambda _: cipher_of(folder).encrypt(PLAIN, "row"), range(16)))
    assert {cipher_of(folder, key=KEY).decrypt(each, "row") for each in stored} == {PLAIN}
    (file,) = folder.iterdir()
    assert (file.name, stat.S_IMODE(file.stat().st_mode)) == ("encryption.key", 0o600)
    assert cipher_of(tmp_path, key=file.read_text()).decrypt(stored[0], "row") == PLAIN


def test_a_damaged_key_file_is_left_as_it_is(tmp_path, caplog):
    (tmp_path / "encryption.key").write_text("")
    assert reason_of(cipher_of(tmp_path).encrypt, PLAIN, "row") == "state_key_missing"
    assert ((tmp_path / "encryption.key").read_text(), "Restore it" in caplog.text) == ("", True)


def test_a_key_file_that_is_deleted_while_in_use_comes_back(tmp_path):
    stored = (cipher := cipher_of(tmp_path)).encrypt(PLAIN, "row")
    (tmp_path / "encryption.key").unlink()
    cipher.restore_key_file()
    assert cipher_of(tmp_path).decrypt(stored, "row") == PLAIN


def test_a_fleet_generates_no_key(tmp_path):
    cipher = cipher_of(tmp_path, **FLEET)
    assert (cipher.encrypt_if_keyed(PLAIN, "row"), list(tmp_path.iterdir())) == (PLAIN, [])
    assert reason_of(cipher.encrypt, PLAIN, "row") == "state_key_missing"


def load(folder, environ=(), **sections):
    (file := folder / "sidegate.yaml").write_text(
        yaml.safe_dump(base_configuration("http://a.invalid", **sections))
    )
    return loader.load(loader.Source(file, dict(environ)))


@pytest.mark.parametrize(
    "weak", [KEY[:31], "a" * 64, "change-me-please-change-me-please-2026", "0123456789" * 4]
)
def test_a_weak_key_is_refused_and_not_quoted(tmp_path, weak):
    for key in (weak, [KEY, weak]):
        with pytest.raises(ConfigError, match=r"state\.key.*could be guessed") as raised:
            load(tmp_path, state={"key": key})
        assert weak not in str(raised.value)


def test_no_child_process_gets_a_key(tmp_path):
    environ = {"NEW": KEY, "OLD": OTHER_KEY, "COPY": f"key={OTHER_KEY}", "HOME": "/home/ida"}
    loaded = load(tmp_path, environ, state={"key": ["${NEW}", "${UNSET:-}", "${OLD}"]})
    assert {KEY, OTHER_KEY} <= set(loaded.config.secrets())
    child = child_environment(environ, loaded, dict.fromkeys(loaded.config.upstreams, "http://127.0.0.1:1"))
    assert child.keys() & environ.keys() == {"HOME"}


def test_the_key_has_variables_of_its_own_unless_the_file_writes_it(tmp_path):
    environ = {"SIDEGATE_STATE_KEY": KEY, "SIDEGATE_SECOND_STATE_KEY": OTHER_KEY}
    loaded = load(tmp_path, environ, state=FLEET)
    assert [each.get_secret_value() for each in loaded.config.state.key] == [KEY, OTHER_KEY]
    assert (environ.keys() <= loaded.secret_variables().keys(), bool(loaded.config.state.redis)) == (
        True,
        True,
    )
    assert len(load(tmp_path, environ, state={"key": OTHER_KEY}).config.state.key) == 1
    with pytest.raises(ConfigError, match=r"SIDEGATE_STATE_KEY.*could be guessed"):
        load(tmp_path, {"SIDEGATE_STATE_KEY": "secret"})


def test_a_fleet_needs_a_key_for_tokens_and_is_advised_one_for_calls(tmp_path):
    def advice(**state):
        return [
            each for each in checks.advice(load(tmp_path, state=state).config) if each.location == ("state",)
        ]

    assert [len(advice(**state)) for state in (FLEET, FLEET | {"key": KEY}, {})] == [1, 0, 0]
    config = base_configuration("http://a.invalid")["upstreams"]["crm"]
    oauth = {
        "type": "oauth_client",
        "token_url": "https://a.invalid/t",
        "client_id": "c",
        "client_secret": "s" * 9,
    }
    upstreams = {"erp": config | {"auth": oauth}}
    with pytest.raises(ConfigError, match=r"add `key`, since `upstreams\.erp\.auth` stores tokens"):
        load(tmp_path, state=FLEET, upstreams=upstreams)
    for state in ({}, FLEET | {"key": KEY}):
        assert load(tmp_path, state=state, upstreams=upstreams).config.upstreams["erp"].auth.stores_tokens
