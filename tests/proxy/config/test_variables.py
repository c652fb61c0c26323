"""Secrets in files, and a second file of overrides."""

import pytest

from proxy.config import loader
from proxy.config.document import ConfigError
from proxy.watcher import Watcher

CONFIG = """\
default_agent: a
upstreams:
  openai: {kind: openai, url: "http://up.invalid", api_key: "%s"}
agents:
  a: {models: ["*"]}
"""


@pytest.fixture
def load(tmp_path):
    def load_with(key, files_read=None, **environ):
        (tmp_path / "sidegate.yaml").write_text(CONFIG % key)
        return loader.load(loader.Source(tmp_path / "sidegate.yaml", environ, files_read=files_read)).config

    return load_with


def key_in(config):
    return config.upstreams["openai"].api_key.get_secret_value()


@pytest.mark.parametrize("content", [b"made-up", b"made-up\n", b"\xef\xbb\xbfmade-up\r\n"])
def test_a_file_gives_its_line_however_it_was_saved(load, tmp_path, content):
    (tmp_path / "密钥 file").write_bytes(content)
    assert key_in(load("${file:密钥 file}")) == key_in(load(f"${{file:{tmp_path}/密钥 file}}")) == "made-up"


def test_a_variable_is_looked_for_in_the_folder_and_then_in_the_environment(load, tmp_path):
    environ = {"KEY": "from-the-environment", "SIDEGATE_SECRETS_DIR": str(tmp_path)}
    assert key_in(load("${KEY}", **environ)) == "from-the-environment"
    (tmp_path / "KEY").write_text("from-the-file")
    assert key_in(load("${KEY}", **environ)) == "from-the-file"
    assert key_in(load("${file:absent:-usual}")) == key_in(load("${file:-usual}")) == "usual"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "key is missing, unreadable or empty"),
        (b"\n", "key is missing, unreadable or empty"),
        ("made-up".encode("utf-16"), "key is not UTF-8"),
        (b"made-up\nmade-up", "must be one line"),
        (b"made-up" * 200_000, "key is over 1 MiB"),
    ],
    ids=["missing", "empty", "UTF-16", "two lines", "huge"],
)
def test_a_file_that_is_no_secret_is_named_and_not_quoted(load, tmp_path, content, message):
    if content:
        (tmp_path / "key").write_bytes(content)
    with pytest.raises(ConfigError, match=f"sidegate.yaml:3: upstreams.openai.api_key: .*{message}") as error:
        load("${file:key}")
    assert "made-up" not in str(error.value)


def test_a_review_needs_no_secrets_file(tmp_path):
    (file := tmp_path / "sidegate.yaml").write_text(CONFIG % "${file:key}")
    assert "made-up" in key_in(loader.load_for_review(loader.Source(file, {})).config)


def test_a_file_that_a_failed_load_missed_is_watched(load, tmp_path):
    (tmp_path / "sidegate.yaml").write_text(CONFIG % "${file:key}")
    watcher = Watcher(tmp_path / "sidegate.yaml")
    with pytest.raises(ConfigError):
        load("${file:key}", watcher.loading_config())
    assert [watcher.has_changed() for _ in range(2)] == [False, False]
    (tmp_path / "key").write_text("made-up")
    assert [watcher.has_changed() for _ in range(2)] == [False, True]


def test_overrides_are_merged_and_errors_name_their_own_lines(load, tmp_path):
    environ = {"SIDEGATE_OVERRIDES": str(file := tmp_path / "pod.yaml")}
    with pytest.raises(ConfigError, match=r"pod\.yaml, which SIDEGATE_OVERRIDES names, cannot be read"):
        load("made-up", **environ)
    file.write_text("default_agent:\nupstreams: {openai: {api_key: other}}\nagents: {a: {models: [small]}}")
    config = load("${UNSET}", **environ)
    assert (config.default_agent, key_in(config), config.agents["a"].models) == (None, "other", ["small"])
    assert config.upstreams["openai"].url == "http://up.invalid"

    file.write_text("\nagents: {a: {level: root}}")
    with pytest.raises(ConfigError) as error:
        load("a\\nb", **environ)
    assert [line.split(": ")[0].rpartition("/")[2] for line in str(error.value).splitlines()] == [
        "sidegate.yaml:3",
        "pod.yaml:2",
    ]


def test_a_shadow_candidate_keeps_its_own_rules(tmp_path):
    (file := tmp_path / "next.yaml").write_text(CONFIG % "made-up" + "policy: {dir: next}")
    (tmp_path / "pod.yaml").write_text("policy: {dir: live}\ndrain: 1s")
    environ = {"SIDEGATE_OVERRIDES": str(tmp_path / "pod.yaml")}
    config = loader.load_candidate(loader.Source(None, environ), file).config
    assert (config.policy.dir.name, config.drain) == ("next", 1)
