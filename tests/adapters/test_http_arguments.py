import pytest

from adapters.errors import Malformed, TooLarge, UnsupportedEncoding
from adapters.tools.http_arguments import gather

JSON, FORM = "application/json", "application/x-www-form-urlencoded"
PROPERTIES = {
    "id": {"type": "integer"},
    "amount": {"type": "number"},
    "urgent": {"type": "boolean"},
    "tag": {"type": "array", "items": {"type": "string"}},
}


def test_path_query_and_body_make_one_object_with_the_declared_types():
    given = gather(
        {"id": "7"}, "urgent=True&tag=a&tag=%E6%A9%98", b'{"id": 7, "note": "x"}', JSON, PROPERTIES
    )
    assert given == {"id": 7, "urgent": True, "tag": ["a", "橘"], "note": "x"}


@pytest.mark.parametrize(
    ("body", "content_type", "expected"),
    [
        (b"amount=600.5&note=a+b", FORM, {"amount": 600.5, "note": "a b"}),
        (b'{"amount": 600}', FORM, {"amount": 600}),
        (b'{"amount": 600}', "text/plain", {"amount": 600}),
        (b'{"amount": 600}', "", {"amount": 600}),
        (
            b"card[cvc]=1&card[owner][name]=a&tag[]=x",
            FORM,
            {"card": {"cvc": "1", "owner": {"name": "a"}}, "tag": ["x"]},
        ),
        (b"[1]", JSON, {"body": [1]}),
    ],
)
def test_no_content_type_keeps_a_body_from_being_read(body, content_type, expected):
    assert gather({}, "", body, content_type, PROPERTIES) == expected


@pytest.mark.parametrize(
    ("query", "body", "content_type", "fault", "cause"),
    [
        ("amount=1", b'{"amount": 900}', JSON, Malformed, "disagree"),
        ("id=8", b"", "", Malformed, "disagree"),
        ("amount=1&amount=900", b"", "", Malformed, "repeated"),
        ("note=x;amount=900", b"", "", Malformed, "';'"),
        ("amount=1&amount[]=900", b"", "", Malformed, "repeated"),
        ("amount=1&amount[a]=900", b"", "", Malformed, "both as a value and as an object"),
        ("", b'{"note": "&amount=900&"}', "", Malformed, "both as JSON and as a form"),
        ("+amount=900", b"", "", Malformed, "different ways"),
        ("", '{"amount":900}'.encode("utf-8-sig"), "", Malformed, "different ways"),
        ("", '{"amount":900}'.encode("utf-16-be"), FORM, Malformed, "different ways"),
        ("", b"amount=1", f"{JSON}; x={FORM}", Malformed, "invalid JSON"),
        ("_method=DELETE", b"", "", Malformed, "another method"),
        ("note=%ff", b"", "", Malformed, "UTF-8"),
        ("", b'{"note": "&amount=900&"}', FORM, Malformed, "both as JSON and as a form"),
        ("", b"plain words", "text/plain", Malformed, "invalid JSON"),
        ("", b"--x", "multipart/form-data; boundary=x", UnsupportedEncoding, "passthrough"),
        ("", b"{}", "application/json; charset=utf-7", UnsupportedEncoding, "UTF-8"),
        ("&".join(f"k{n}=1" for n in range(1001)), b"", "", TooLarge, "1000 fields"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_arguments_with_two_readings_are_refused(query, body, content_type, fault, cause):
    with pytest.raises(fault, match=cause):
        gather({"id": "7"}, query, body, content_type, PROPERTIES)


@pytest.mark.parametrize("text", ["9e", "NaN"])
def test_text_that_is_not_of_its_type_stays_text_for_validation_to_refuse(text):
    assert gather({}, f"amount={text}", b"", "", PROPERTIES) == {"amount": text}


def test_an_optional_array_gives_its_items_their_type():
    ids = {"anyOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "null"}]}
    assert gather({}, "ids=1&ids=2", b"", "", {"ids": ids}) == {"ids": [1, 2]}


def test_a_named_body_is_one_argument():
    assert gather({"id": "7"}, "", b'{"id": 8}', JSON, PROPERTIES, "order") == {"id": 7, "order": {"id": 8}}
