"""The manual names everything that is public, and its examples work."""

import io
import re
import shlex
import typing
from contextlib import redirect_stderr, suppress
from hashlib import sha256
from itertools import takewhile

import pytest
import yaml

from proxy.apps.evaluation import cases
from proxy.cli import main
from proxy.config import loader, reference, schema
from proxy.config.section import Section
from proxy.errors import CODES
from proxy.metrics import Metrics
from proxy.policy import compiler
from tests.support.programs import ROOT, program
from tests.support.sidecar import merged

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
NAMES = [str(path.relative_to(ROOT)) for path in PAGES]


def page(name):
    return (ROOT / name).read_text()


def examples(name, language):
    return re.findall(rf"```{language}(?: title=\S+)?\n(.*?)```", page(name), re.DOTALL)


def example(name, language):
    return examples(name, language)[0]


def keys_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Section):
        for name, field in annotation.model_fields.items():
            yield name
            yield from keys_in(field.annotation)
    for argument in typing.get_args(annotation):
        yield from keys_in(argument)


def metric_names():
    """Yields the metrics that every sidecar has, and those that any feature or app declares."""
    for each in Metrics().collect():
        yield each.name.removeprefix("sidegate_") + "_total" * (each.type == "counter")
    for file in (ROOT / "proxy").rglob("*.py"):
        for kind, name in re.findall(r'\b(counter|gauge)\(\s*"(\w+)"', file.read_text()):
            yield name + "_total" * (kind == "counter")


@pytest.mark.parametrize(
    ("name", "public"),
    [
        ("docs/reference/configuration.md", set(keys_in(schema.Config))),
        ("docs/reference/requests.md", set(CODES)),
        (
            "docs/reference/policy-rules.md",
            set(re.findall(r'"([A-Z_]{6,})"', page("policies/sidegate/stock/stock.rego"))),
        ),
        ("docs/reference/metrics.md", set(metric_names())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_public_name_is_documented(name, public):
    assert public
    assert public <= set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page(name)))))


def test_the_configuration_page_is_current():
    text = page("docs/reference/configuration.md")
    is_current = text == reference.generate(text)
    assert is_current, "run `make schema`"


def configurations():
    """Yields each configuration of the docs. A fragment is laid over one that has what it refers to."""
    around = yaml.safe_load(example("docs/guides/routing.md", "yaml"))
    around["upstreams"] |= {
        name: {"kind": "http", "url": "http://127.0.0.1:1"} for name in ("crm", "payments")
    }
    around |= {"roles": {"treasurer": {}}, "admin": {"audience": "approvers"}}
    around |= yaml.safe_load(examples("docs/guides/identity.md", "yaml")[1])  # The `jwt` section.
    around["agents"]["support"] |= {"tools": ["*"], "trust_user": True}
    for name in NAMES:
        for position, text in enumerate(examples(name, "yaml")):
            given = yaml.safe_load(text)
            if not given or given.keys() & {"openapi", "cases", "apiVersion", "Config", "identityAudience"}:
                continue
            if "flow" in given:
                text = example(name, "yaml") + text
            elif name == "docs/guides/stateful-rules.md":
                text = yaml.safe_dump(merged(yaml.safe_load(example(name, "yaml")), given))
            elif "answer" in given:
                tool = {"upstream": "crm", "request": "GET /orders"} | given
                text = yaml.safe_dump(merged(around, {"tools": {"crm.find": tool}}))
            elif not {"agents", "upstreams"} <= given.keys():
                # A recipe's configuration is for use with the recipe.
                rules = {"policy": {"dir": str(ROOT / "policies/cookbook")}} if "cookbook" in name else {}
                text = yaml.safe_dump(merged(around | rules, given))
            yield pytest.param(text, id=f"{name}-{position + 1}")


@pytest.mark.parametrize("text", list(configurations()))
def test_each_configuration_loads_without_a_warning(tmp_path, text):
    (tmp_path / "orders.wsdl").touch()
    made_up = {name: f"sg-{sha256(name.encode()).hexdigest()}" for name in re.findall(r"\$\{(\w+)\}", text)}
    made_up |= {"REDIS_URL": "redis://127.0.0.1:1", "STAND_INS": "http://127.0.0.1:1"}
    source = loader.Source(tmp_path / "sidegate.yaml", made_up, content=text.encode())
    assert loader.load(source).warnings == []


def test_the_example_cases_load(tmp_path):
    (tmp_path / "cases.yaml").write_text(example("docs/guides/evaluation.md", "yaml"))
    assert [each.name for each in cases.read(tmp_path / "cases.yaml")] == ["a refund"]


def test_the_example_rules_compile():
    """Those that are tests are run by the test of their page, such as `test_authoring.py`."""
    program("opa")
    blocks = [each for name in NAMES for each in examples(name, "rego")]
    rules = [each for each in blocks if not re.match(r"package \w+_test\n", each)]
    assert all(each.startswith("package sidegate\n") for each in rules)
    files = {f"mine{i}.rego": each.encode() for i, each in enumerate(rules)}
    assert compiler.build(files).argument_paths == (("amount",), ("order_id",))


def command_lines(text):
    """Yields the words after each `sidegate`, up to the end of its command."""
    for line in re.findall(r"(?m)(?:^|\| |^\w+=\S+ )(?:\$ )?sidegate (.*)", text.replace("\\\n", " ")):
        words = shlex.split(line, comments=True)
        yield list(takewhile(lambda word: word not in ("|", ">", ">>", "&&", "&"), words))


def fault_of(parser, words):
    if words[0] == "eval":  # As `main` does.
        words = list(takewhile(lambda word: word != "--", words))
    with redirect_stderr(io.StringIO()) as printed, suppress(SystemExit):
        parser.parse_args(words)
    return printed.getvalue().rpartition("error: ")[2]


def test_each_command_line_parses():
    parser = main._parser()
    scripts = [each for name in NAMES for each in examples(name, "(?:sh|console)")]
    whole = [words for script in scripts for words in command_lines(script)]
    assert len(whole) > 40
    assert [(words, fault) for words in whole if (fault := fault_of(parser, words))] == []
    # In a sentence, a command may be named without its arguments.
    spans = [span for name in NAMES for span in re.findall(r"`(sidegate [^`\n]+)`", page(name))]
    faults = {span: fault_of(parser, words) for span in spans for words in command_lines(span)}
    assert {span: fault for span, fault in faults.items() if fault and "required" not in fault} == {}


def test_the_readme_links_the_index_and_the_index_links_every_page():
    assert "](docs/README.md)" in page("README.md")
    links = re.findall(r"\]\(([^)#]+)", page("docs/README.md"))
    linked = {(ROOT / "docs" / link).resolve() for link in links}
    assert set(PAGES) - linked == {ROOT / "docs/README.md"}


@pytest.mark.parametrize("source", PAGES, ids=lambda path: path.name)
def test_links_lead_to_a_page_and_a_heading(source):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", source.read_text()):
        target = source.parent / file if file else source
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]
