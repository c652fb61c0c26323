"""`sidegate knowledge`, and `memory.search` at the endpoints."""

import json
import re

import pytest

from proxy.config import loader
from proxy.config.document import ConfigError
from tests.support import runs, servers
from tests.support.documents import pdf
from tests.support.endpoints import Endpoint, someone
from tests.support.sidecar import command, merged

API, MCP = Endpoint("/tools", "memory"), Endpoint("/mcp", "memory")
TOPICS = ("refund|money back|退款", "salar|wage", "parcel")


def configuration(url, **sections):
    reader = {"models": ["gpt", "embedder"], "knowledge": {"collections": ["handbook"]}}
    agents = {
        name: each | reader for name in ("desk", "trial", "doubtful") for each in runs.agent(name).values()
    }
    agents["trial"]["mode"], agents["doubtful"]["trust_user"] = "observe", False
    own = {
        "knowledge": {"enabled": True, "embedding": "embedder"},
        "models": {"embedder": {"upstream": "openai"}},
        "roles": {"default": {"level": "execution"}, "manager": {"level": "execution"}},
        "users": {"mia": {"tenant": "acme", "roles": ["manager"]}},
        "redaction": {"to_upstream": ["phone"]},
    }
    return runs.runner_configuration(url, agents | runs.agent("other"), **merged(own, sections))


def embeds(upstream):
    """Makes the upstream embed texts, with a dimension for each topic and one for everything else."""
    otherwise = upstream.script

    @upstream.responds
    def respond(exchange):
        if not exchange.target.endswith("/embeddings"):
            return otherwise(exchange)
        rows = [
            [float(bool(re.search(each, text.lower()))) for each in TOPICS] for text in exchange.json["input"]
        ]
        data = [{"index": at, "embedding": [*row, 1 - max(row)]} for at, row in enumerate(rows)]
        return exchange.send(json.dumps({"data": data[::-1], "usage": {"prompt_tokens": 5}}).encode())


def knowledge(sidecar, line):
    more = " --agent desk" * line.startswith("add")
    return command("knowledge", *f"{line} --collection handbook{more}".split(), cwd=sidecar.folder)


@pytest.fixture(scope="module")
def sidecar(shared_upstream, module_sidecar):
    running = module_sidecar(configuration(shared_upstream.url))
    (folder := running.folder / "手册").mkdir()
    (folder / "faq.md").write_text(
        "# Refunds\n\nFive days. Call 13800138000.\n\n# Post\n\nA parcel takes two.\n"
    )
    (running.folder / "pay.pdf").write_bytes(pdf("Cover.", "Salaries rise in May."))
    embeds(shared_upstream)
    for line in ("add 手册", "add pay.pdf --tenant acme --role manager"):
        assert (done := knowledge(running, line)).returncode == 0, done.stderr
    assert b"13800138000" not in b"".join(each.body for each in shared_upstream.received)
    return running


def caller(agent="desk", user=None, tenant="acme"):
    return {
        "X-Sidegate-Key": f"sg-{agent}",
        "X-Sidegate-User": user or someone(),
        "X-Sidegate-Tenant": tenant,
    }


def sources(sidecar, query, headers, endpoint=API):
    results = endpoint.call(sidecar, "search", {"query": query}, headers).data["results"]
    return [(each["source"], each["page"] or each["section"]) for each in results]


@pytest.mark.parametrize("endpoint", [API, MCP], ids=["tool API", "MCP"])
def test_a_search_gives_sources_and_only_what_its_caller_may_read(sidecar, upstream, endpoint):
    embeds(upstream)
    assert sources(sidecar, "money back", caller(), endpoint) == [("手册/faq.md", "Refunds")]
    assert sources(sidecar, "wages", caller(user="mia"), endpoint) == [("pay.pdf", 2)]
    for other in (caller(), caller("trial"), caller("doubtful", "mia"), caller("other", "mia")):
        assert sources(sidecar, "salaries", other, endpoint) == []
    refused = endpoint.call(sidecar, "search", {"query": "refund", "collection": "handbook"}, caller("other"))
    assert (refused.reasons, sidecar.record(refused.response)["alerts"]) == (
        ["MEMORY_NOT_SHARED"],
        ["memory_not_shared"],
    )


def test_the_embedding_is_the_callers_own_call_and_without_it_words_still_find(sidecar, upstream):
    embeds(upstream)
    found = API.call(sidecar, "search", {"query": "refund to 13900139000"}, caller(user=(user := someone())))
    assert "13900139000" not in upstream.only.body.decode()
    (made,) = (each for each in sidecar.records(user) if each["event"] == "call" and each["kind"] == "model")
    assert (made["name"], made["made_for"]) == ("embedder", found.response.headers["X-Sidegate-Request-Id"])
    for body, status in ((b"{}", 500), (b'{"data": [{"embedding": [0, 0]}]}', 200)):
        upstream.sends(body, status)
        found = API.call(sidecar, "search", {"query": "parcels"}, caller()).data
        assert (found["results"][0]["section"], "by words alone" in found["notice"]) == ("Post", True)


def test_a_result_is_untrusted(sidecar, upstream):
    runs.script(upstream, ("memory_search", {"query": "money back"}), runs.CLOSE)
    embeds(upstream)
    run = runs.Product(sidecar).run()
    assert runs.steps(run) == [("memory.search", "ok"), ("crm.close", "pending")]
    assert "Five days" in json.dumps(runs.prompts(upstream)[-1])


def test_documents_are_kept_up_to_date_in_postgres_for_a_running_sidecar(start, upstream, tmp_path):
    embeds(upstream)
    with servers.postgres(with_vectors=True) as server:
        sidecar = start(configuration(upstream.url, knowledge={"url": server.url}))
        (tmp_path / "a.txt").write_text("Wages rise.")
        (tmp_path / "b.txt").write_bytes("退款".encode("gb18030"))
        done = knowledge(sidecar, "add b.txt a.txt --role manager --json")
        assert (done.returncode, "--encoding" in done.stderr) == (1, True)
        assert [each["result"] for each in json.loads(done.stdout)["documents"]] == ["failed", "added"]
        assert "unchanged" in knowledge(sidecar, "add a.txt --role manager").stdout
        (tmp_path / "copy.txt").write_bytes((tmp_path / "a.txt").read_bytes())
        (tmp_path / "a.txt").write_text("The salary has changed.")
        refused = knowledge(sidecar, f"add copy.txt {tmp_path}/a.txt").stderr.splitlines()
        assert ("--widen" in refused[-2], "it is stored as a.txt" in refused[-1]) == (True, True)
        assert "remove that first" in knowledge(sidecar, "add a.txt --tenant acme --role manager").stderr
        assert [sources(sidecar, "salary", caller(user=each)) for each in ("mia", "bo")] == [
            [("a.txt", None)],
            [],
        ]
        assert "the role manager" in knowledge(sidecar, "list").stdout
        assert knowledge(sidecar, "remove ./a.txt").returncode == 0
        assert sources(sidecar, "salary", caller(user="mia")) == []
    assert [each["step"] for each in sidecar.records('"event":"knowledge"')] == ["add", "remove"]
    assert API.call(sidecar, "search", {"query": "salary"}, caller()).code == "STATE_UNAVAILABLE"
    assert servers.PASSWORD not in sidecar.everything_written()


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"knowledge": {"enabled": False}}, "set `knowledge.enabled: true`"),
        ({"knowledge": {"embedding": "claude"}}, "on an upstream of kind `openai`"),
        ({"models": {"embedder": {"fallback": ["gpt"]}}}, "cannot be compared"),
        ({"knowledge": {"url": "sqlite:///a.db"}}, "starts with postgresql://"),
        ({"tools": {"memory.search": {"untrusted": False}}}, "untrusted"),
    ],
)
def test_a_configuration_that_could_not_hold_is_refused(tmp_path, sections, message):
    (file := tmp_path / "sidegate.yaml").write_text(
        json.dumps(configuration("http://up.invalid", **sections))
    )
    with pytest.raises(ConfigError, match=re.escape(message)):
        loader.load(loader.Source(file, {}))


def test_removing_a_folder_undoes_adding_it_and_an_odd_tenant_is_warned_of(start, upstream, tmp_path):
    embeds(upstream)
    sidecar = start(configuration(upstream.url))
    (tmp_path / "a.txt").write_text("Wages rise.")
    (outside := tmp_path.with_name(f"{tmp_path.name}.txt")).write_text("Refunds take a week.")
    tenant = "--tenant acme,globex"
    assert "--tenant is one name" in knowledge(sidecar, f"add . ../{outside.name} {tenant}").stderr
    removed = json.loads(knowledge(sidecar, f"remove . {tenant} --json").stdout)["removed"]
    assert [each["source"] for each in removed] == ["a.txt"]


def test_a_document_that_a_namesake_replaces_is_named(tmp_path):
    (config := tmp_path / "sidegate.yaml").write_text("knowledge: {enabled: true}\nagents: {desk: {}}\n")
    said = []
    for name in ("hr", "it"):
        (folder := tmp_path / name).mkdir()
        (folder / "faq.md").write_text(f"Ask {name}.")
        done = command("knowledge", "add", "faq.md", "--collection", "all", "--config", config, cwd=folder)
        assert done.returncode == 0, done.stderr
        said.append(f"{folder}/faq.md replaced the document faq.md (1 passage, added 20" in done.stderr)
    assert said == [False, True]
