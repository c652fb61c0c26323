"""Schemas that tools share: written once by an import, checked at load, and whole wherever they are used."""

import json
from argparse import Namespace

import pytest
import yaml

from adapters.schemas import json_schema, shared_schemas
from proxy.cli.tools import import_openapi
from proxy.config import loader
from proxy.config.document import ConfigError
from proxy.tools import paging
from proxy.tools.catalog import Catalog
from tests.proxy.cli.test_tools_import import REST, TEXT, body, document, record


def shared(name):
    return {"$ref": f"#/schemas/{name}"}


def load(tmp_path, sections):
    content = REST + (sections if isinstance(sections, str) else yaml.safe_dump(sections))
    return loader.load(loader.Source(tmp_path / "sidegate.yaml", {}, content=content.encode())).config


@pytest.fixture
def imported(tmp_path, capsys):
    """Returns the printed text, and the catalog that it loads as."""

    def run_import(content):
        (source := tmp_path / "api.json").write_text(json.dumps(content))
        import_openapi(Namespace(file=str(source), upstream="shop", domain=None, json=False))
        text = capsys.readouterr().out
        return text, Catalog(load(tmp_path, text), {})

    return run_import


def test_a_repeated_argument_is_written_once_and_handed_over_whole(imported):
    address = record(**{f"line{n}": TEXT | {"description": f"Line {n} of the address."} for n in range(40)})
    bodies = [record(to=address | {"description": f"Place {n}."}) for n in range(50)]
    text, catalog = imported(
        document({f"/x{n}": {"post": {"requestBody": body(each)}} for n, each in enumerate(bodies)})
    )
    assert text.count("Line 7 of the address.") == 1
    assert [tool.parameters for tool in catalog.declared] == bodies


def test_objects_that_refer_to_each_other_are_written_once_and_checked_at_any_depth(imported):
    def ref(n):
        return {"$ref": f"#/components/schemas/Thing{n % 30}"}

    def schema(n):
        links = {f"link{step}": {"oneOf": [TEXT, ref(n + step)]} for step in range(1, 5)}
        return record(size={"type": "integer", "description": f"Size {n}."}, rows={"type": "array"}, **links)

    paths = {f"/x{n}": {"get": {"responses": {"200": body(ref(n))}}} for n in range(30)}
    text, catalog = imported(
        document(paths, components={"schemas": {f"Thing{n}": schema(n) for n in range(30)}})
    )
    assert text.count("Size 7.") == 1
    tool, good, bad = catalog.named("shop.get_x3"), {"size": 1}, {"size": "large"}
    for _ in range(20):
        good, bad = {"link2": good}, {"link2": bad}
    assert tool.result_validator.faults(good) == []
    assert tool.result_validator.faults({"size": "large"}) == ["'size' is not of type \"integer\""]
    assert tool.result_validator.faults(bad)
    assert paging.is_expected(tool)


def test_a_small_import_has_only_tools(imported):
    result = {"responses": {"200": body(record(**{f"field{n}": TEXT for n in range(60)}))}}
    text, _ = imported(document({f"/x{n}": {"get": result} for n in range(5)}))
    assert list(yaml.safe_load(text)) == ["tools"]


def test_a_recursive_schema_goes_into_defs_and_what_stands_beside_a_reference_holds(tmp_path):
    schemas = {"tree": record(name=shared("name"), kid=shared("tree")), "name": TEXT | {"maxLength": 3}}
    parameters = record(top=shared("tree"), code=shared("name") | {"minLength": 2}) | {
        "$defs": {"tree": TEXT}
    }
    tool = Catalog(
        load(tmp_path, {"schemas": schemas, "tools": {"a": {"parameters": parameters}}}), {}
    ).named("a")
    assert "#/schemas/" not in json.dumps(tool.parameters)
    assert tool.validator.faults({"top": {"kid": {"kid": {"name": "abc"}}}, "code": "ab"}) == []
    for wrong in ({"top": {"kid": {"kid": {"name": "abcd"}}}}, {"top": {"kid": {"other": 1}}}, {"code": "a"}):
        assert tool.validator.faults(wrong)


def test_references_that_double_at_each_level_stay_small():
    schemas = {f"l{n}": record(a=shared(f"l{n + 1}"), b=shared(f"l{n + 1}")) for n in range(60)} | {
        "l60": TEXT
    }
    whole = shared_schemas.self_contained(shared("l0"), schemas)
    assert len(json.dumps(whole)) < 500_000
    assert json_schema.Validator(whole).faults({"b": {"b": {"a": 1}}})


@pytest.mark.parametrize(
    ("schemas", "fault"),
    [
        ({}, r"tools.a.parameters: it refers to 'x', which is not in `schemas`"),
        ({"x": {"type": "text"}}, r":4: schemas.x.type: not a valid JSON Schema"),
        ({"x": {"maxLenght": 1}}, r"schemas.x.maxLenght: unknown keyword"),
        ({"x": {"$ref": "#/$defs/y"}}, r"schemas.x: .*each `\$ref` in it is #/schemas/<name>"),
    ],
)
def test_a_fault_in_a_shared_schema_is_named(tmp_path, schemas, fault):
    tools = {"a": {"parameters": record(p=shared("x"))}}
    sections = f"schemas:\n  {json.dumps(schemas)}\ntools: {json.dumps(tools)}"
    with pytest.raises(ConfigError, match=fault):
        load(tmp_path, sections)
