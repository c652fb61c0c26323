"""`make test-live`: knowledge with a real embedding model. The pairs are model-written."""

import subprocess
from pathlib import Path

import pytest

from tests.support.programs import ROOT, eventually, free_port, is_listening
from tests.support.sidecar import command

pytestmark = [pytest.mark.live, pytest.mark.timeout(1200)]
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PARAPHRASES = {
    "Refunds are issued to the original card within five business days.": "When do I get my money back?",
    "Employees accrue twenty days of paid vacation annually.": "How much holiday leave do staff get?",
    "Parcels are dispatched from the warehouse by courier every morning.": "When will you ship my package?",
    "To reset a forgotten password, open the sign-in page.": "I can't remember my login credentials",
    "Dogs and cats must stay outside the building.": "Are pets allowed in the office?",
    "The cafeteria serves lunch from noon until two.": "Where can I eat a midday meal?",
    "In case of fire, use the stairs and gather in the car park.": "emergency evacuation procedure",
    "A faulty laptop is repaired by the help desk.": "My computer is broken",
    "Salaries are transferred on the last Friday of each month.": "When is payday?",
    "Flights and hotels are booked through the agency.": "arranging a business trip",
}
UNRELATED = ["How do volcanoes form?", "the rules of chess", "Who painted the Mona Lisa?"]


@pytest.fixture(scope="module")
def server_url():
    port, python = free_port(), ROOT / ".venv-live/bin/python"
    if not python.exists():
        pytest.skip("it needs `make .venv-live/ready`")
    with subprocess.Popen([python, Path(__file__).with_name("embedder.py"), str(port), MODEL]) as server:
        try:
            eventually(lambda: is_listening(port) or server.poll() is not None, seconds=900)
            assert server.poll() is None, "the embedding server did not start"
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def test_embeddings_find_paraphrases_that_words_miss(server_url, start, tmp_path):
    grants = {"models": ["minilm"], "tools": ["memory.search"], "knowledge": {"collections": ["faq"]}}
    config = {
        "default_agent": "live",
        "upstreams": {"local": {"kind": "openai", "url": server_url}},
        "models": {"minilm": {"upstream": "local", "id": MODEL}},
        "agents": {"live": grants},
    }
    by_words = start(config | {"knowledge": {"enabled": True}})
    (tmp_path / "faq").mkdir()
    for number, passage in enumerate(PARAPHRASES):
        (tmp_path / f"faq/{number}.txt").write_text(passage)

    def best(sidecar, query):
        results = sidecar.post("/tools/memory.search", {"query": query}).json["data"]["results"]
        return results[0]["text"] if results else None

    def found(sidecar):
        assert command("knowledge", "add", "faq", "--collection", "faq", cwd=tmp_path).returncode == 0
        return sum(best(sidecar, query) == passage for passage, query in PARAPHRASES.items())

    without = found(by_words)
    by_both = start(config | {"knowledge": {"enabled": True, "embedding": "minilm"}})
    print(f"of {len(PARAPHRASES)}: {without} by words, {(with_them := found(by_both))} with embeddings")
    assert (without, with_them >= 8) == (0, True)
    assert [best(by_both, query) for query in UNRELATED] == [None] * len(UNRELATED)
