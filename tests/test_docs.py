"""The manual names everything that is public, and its examples work."""

import re
import typing

import pytest

from proxy.config import loader, schema
from proxy.config.section import Section
from proxy.metrics import Metrics
from proxy.policy import compiler
from proxy.refusals import CODES
from tests.support.programs import ROOT, program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / name).read_text()


def examples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def example(name, language):
    return examples(name, language)[0]


def keys_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Section):
        for name, field in annotation.model_fields.items():
            yield name
            yield from keys_in(field.annotation)
    for argument in typing.get_args(annotation):
        yield from keys_in(argument)


@pytest.mark.parametrize(
    ("name", "public"),
    [
        ("docs/configuration.md", set(keys_in(schema.Config))),
        ("docs/requests.md", set(CODES)),
        ("docs/policy.md", set(re.findall(r'"([A-Z_]{6,})"', page("policies/sidegate/stock/stock.rego")))),
        (
            "docs/monitoring.md",
            {
                e.name.removeprefix("sidegate_") + "_total" * (e.type == "counter")
                for e in Metrics().collect()
            },
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_public_name_is_documented(name, public):
    assert public
    assert public <= set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page(name)))))


def test_the_readmes_configuration_loads_without_a_warning(tmp_path):
    file = tmp_path / "sidegate.yaml"
    file.write_text(example("README.md", "yaml") + example("docs/identity.md", "yaml"))
    assert (
        loader.load(loader.Source(file, {"OPENAI_API_KEY": "made-up", "CRM_TOKEN": "made-up"})).warnings == []
    )


@pytest.mark.parametrize(
    "name",
    ["routing", "tools", "mcp", "limits", "budgets", "masking", "injection", "memory", "knowledge", "runner"],
)
def test_a_pages_example_loads_without_a_warning(tmp_path, name):
    file = tmp_path / "sidegate.yaml"
    file.write_text(example(f"docs/{name}.md", "yaml"))
    keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "SIDEGATE_ADMIN_TOKEN"), "made-up")
    assert loader.load(loader.Source(file, keys)).warnings == []


def test_the_examples_of_detection_load_without_a_warning(tmp_path):
    file, fragments = tmp_path / "sidegate.yaml", examples("docs/detection.md", "yaml")
    assert fragments
    for fragment in fragments:
        file.write_text(example("docs/routing.md", "yaml") + fragment)
        keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "made-up")
        assert loader.load(loader.Source(file, keys)).warnings == []


def test_the_example_rules_compile():
    program("opa")
    files = {f"mine{i}.rego": each.encode() for i, each in enumerate(examples("docs/policy.md", "rego"))}
    assert compiler.build(files).argument_paths == (("amount",),)


@pytest.mark.parametrize("source", PAGES, ids=lambda path: path.name)
def test_links_lead_to_a_page_and_a_heading(source):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", source.read_text()):
        target = source.parent / file if file else source
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]
