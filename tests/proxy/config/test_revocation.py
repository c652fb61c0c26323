"""Which credentials stay in force while a change is being ignored."""

import pytest

from proxy.config import credentials, loader, revocation
from proxy.config.document import ConfigError

A, B, NEW = "sg-4be1c07d93f25a68", "sg-e5a0917c3d84fb26", "sg-71d9f04ab2c8e635"
GOOD = f"""\
listen: 0.0.0.0:7070
upstreams: {{crm: {{kind: http, url: "http://crm.example"}}}}
agents:
  a: {{key: "${{file:a.key}}", tools: [x]}}
  b: {{key: {B}, tools: [x]}}
"""
BAD = GOOD + "limts: []\n"


@pytest.fixture
def source(tmp_path):
    (tmp_path / "a.key").write_text(A)
    (tmp_path / "sidegate.yaml").write_text(GOOD)
    return loader.Source(tmp_path / "sidegate.yaml", {})


def keys_after(source, *texts, a=A):
    loaded = loader.load(source)
    (source.folder / "a.key").write_bytes(a if isinstance(a, bytes) else a.encode())
    for text in texts:
        source.file.write_text(text)
        with pytest.raises(ConfigError):
            loader.load(source)
        loaded = revocation.with_current_credentials(loaded, source)
    return {at[1]: key for at, key in credentials.of(loaded.config).items()}


@pytest.mark.parametrize("text", [BAD, "agents: [", "", "listen: 1"])
def test_a_file_is_followed_whatever_is_wrong_with_the_configuration(source, text):
    assert keys_after(source, text, a=NEW) == {"a": NEW, "b": B}


@pytest.mark.parametrize("content", ["revoked", "sg-1", B, f"{A}\n{NEW}", NEW.encode("utf-16")])
def test_a_file_that_holds_no_usable_key_revokes_the_old_one(source, content):
    assert keys_after(source, GOOD, a=content) == {"b": B}


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        (f"key: {B}, ", "", {"a": A}),
        ("  b: ", "#  b: ", {"a": A}),
        ("  a: ", "#  a: ", {"b": B}),
        (B, NEW, {"a": A}),
        (B, f"{B}0", {"a": A}),
        (f"key: {B}", f"kye: {B}", {"a": A, "b": B}),
        (f"key: {B}", f"key:{B}", {"a": A, "b": B}),
        ("${file:a.key}", A, {"a": A, "b": B}),
    ],
    ids=["key removed", "agent removed", "agent with a file", "replaced", "longer", "typo", "colon", "moved"],
)
def test_a_rejected_edit_takes_keys_away_and_gives_none(source, old, new, kept):
    assert keys_after(source, BAD.replace(old, new)) == kept


def test_a_later_syntax_error_brings_no_key_back(source):
    assert keys_after(source, BAD.replace(B, NEW), "agents: [") == {"a": A}


def test_a_missing_variable_or_provider_key_is_still_an_error(source):
    upstream = GOOD.replace("kind: http", 'kind: openai, api_key: "${file:absent}"')
    for text in (GOOD.replace("${file:a.key}", "${UNSET}"), upstream):
        source.file.write_text(text)
        with pytest.raises(ConfigError, match=r"is not set|is missing"):
            loader.load(source)


def test_a_prefix_is_not_left_over_as_the_key(source):
    source.file.write_text(GOOD.replace("${file:a.key}", f"{NEW}-${{file:absent}}"))
    assert loader.load(source).config.agents["a"].key == []


C = "sg-0c6f83b5a2d97e14"
LISTED = GOOD.replace('"${file:a.key}"', f'["${{file:a.key}}", {C}, "${{OLD:-}}"]')


@pytest.mark.parametrize(
    ("old", "new", "in_the_file", "kept"),
    [
        ("", "", A, [A, C]),
        ("", "", NEW, [C, NEW]),
        ("", "", "", [C]),
        ("", "", B, [C]),
        (f"{C}, ", "", A, [A]),
        (f"{C}, ", f"{NEW}, ", A, [A]),
        (f"{C}, ", f"{C} {NEW}, ", A, [A, C]),
        ("key: [", "kye: [", A, [A, C]),
    ],
    ids=["same", "rotated", "emptied", "another's", "removed", "replaced", "no comma", "typo"],
)
def test_each_key_of_a_list_is_followed_on_its_own(source, old, new, in_the_file, kept):
    source.file.write_text(LISTED)
    loaded = loader.load(source)
    (source.folder / "a.key").write_text(in_the_file)
    source.file.write_text(LISTED.replace(old, new) + "limts: []\n")
    agents = revocation.with_current_credentials(loaded, source).config.agents
    assert (agents["a"].key_values, agents["b"].key_values) == (kept, [B])


def test_a_list_loads_without_the_key_whose_file_is_missing(source):
    source.file.write_text(LISTED)
    (source.folder / "a.key").unlink()
    loaded = loader.load(source)
    assert (loaded.config.agents["a"].key_values, "agents.a.key[0]: it is revoked" in loaded.warnings[0]) == (
        [C],
        True,
    )
    assert (C in loaded.config.secrets(), "OLD" in loaded.secret_variables()) == (True, True)


@pytest.mark.parametrize(
    ("second", "fault"), [("sg-1234", "guessed"), ("4be1c07d93f25a68", "sg-"), (B, "this key")]
)
def test_every_key_of_a_list_is_checked(source, second, fault):
    source.file.write_text(LISTED.replace(C, second))
    with pytest.raises(ConfigError, match=fault):
        loader.load(source)
