"""Works out how each element of a page is displayed, from its tag, its class and the page's own CSS."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from bs4 import BeautifulSoup, Tag
from soupsieve import SelectorSyntaxError

Display = Literal["raised", "lowered", "struck", "apart", "spread", "unseen"]
"""An element's display type. `apart` is a box of its own, and `spread` a box whose children each are."""

_MAX_RULES = 200
"""The most CSS rules that are applied, because each costs a pass over the page."""
_BY_TAG: dict[str, Display] = {"sup": "raised", "sub": "lowered"}
_BY_TAG |= dict.fromkeys(("s", "del", "strike"), "struck")
_BY_CLASS: dict[Display, re.Pattern[str]] = {
    "raised": re.compile(
        r"sup|superscript|align-super|footnote-?(ref|reference|anchor|mark)|msofootnotereference"
    ),
    "lowered": re.compile(r"subscript|align-sub"),
    "struck": re.compile(r"(.*[-_])?(line-?through|strike-?(through|out))|strike|struck"),
}
_BY_DECLARATION: dict[Display, re.Pattern[str]] = {
    "raised": re.compile(r"(?:vertical-align|font-variant-position|baseline-shift):super"),
    "lowered": re.compile(r"(?:vertical-align|font-variant-position|baseline-shift):sub"),
    "struck": re.compile(r"text-decoration(?:-line)?:[^;]*line-through"),
    "apart": re.compile(
        r"display:(?:block|inline-block|table|list-item|none)|float:[lr]|position:(?:abs|fix)"
    ),
    "spread": re.compile(r"display:(?:inline-)?(?:flex|grid)"),
    "unseen": re.compile(r"display:none|visibility:hidden"),
}
_SIZE_OR_PLACE = re.compile(r"font(-size)?|vertical-align|position|top|transform|(margin|padding).*")
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)


def displays_in(page: BeautifulSoup) -> dict[int, set[Display]]:
    """Returns the displays of each element that has any, by its `id()`. No linked style sheet is fetched."""
    found: dict[int, set[Display]] = {}
    for selector, displays in list(_rules(page))[:_MAX_RULES]:
        with suppress(SelectorSyntaxError, NotImplementedError):  # Such as `::before`, which is no element.
            for element in page.select(selector):
                found.setdefault(id(element), set()).update(displays)
    for element in page.find_all():
        if own := _own(element):
            found.setdefault(id(element), set()).update(own)
    return found


def _rules(page: BeautifulSoup) -> Iterator[tuple[str, set[Display]]]:
    """Yields each CSS selector that may apply, with its displays.

    None of them makes an element `unseen`, because another rule may show what one hides.
    """
    classes = {name for element in page.find_all(class_=True) for name in element.get_attribute_list("class")}
    for sheet in page.find_all("style"):
        for rule in _COMMENT.sub("", "".join(map(str, sheet.contents))).split("}"):
            before, _, declarations = rule.rpartition("{")
            if displays := _declared(declarations) - {"unseen"}:
                for selector in re.split(r"[{;]", before)[-1].split(","):
                    if classes.issuperset(re.findall(r"\.([\w-]+)", selector.partition(":not")[0])):
                        yield selector, displays


def _declared(declarations: str) -> set[Display]:
    applied = [f"{name}:{value}" for name, value in _properties(declarations).items()]
    return {display for display, pattern in _BY_DECLARATION.items() if any(map(pattern.match, applied))}


def _properties(declarations: str) -> dict[str, str]:
    """Returns each property with the value that wins: the last, or the last important one."""
    compact = "".join(_COMMENT.sub("", declarations).lower().split()).split(";")
    in_order = sorted(compact, key=lambda each: each.endswith("!important"))
    return {name: value for name, _, value in (each.partition(":") for each in in_order)}


def size_and_place(element: Tag) -> list[str]:
    """Returns the element's classes, and what its own style says of its size and place."""
    properties = _properties(str(element.get("style", "")))
    own = [f"{name}:{value}" for name, value in properties.items() if _SIZE_OR_PLACE.fullmatch(name)]
    return sorted([*element.get_attribute_list("class"), *own])


def _own(element: Tag) -> set[Display]:
    found = _declared(str(element["style"])) if element.has_attr("style") else set()
    if element.name in _BY_TAG:
        found.add(_BY_TAG[element.name])
    if element.get("role") == "doc-noteref":
        found.add("raised")
    for name in element.get_attribute_list("class"):
        found.update(display for display, pattern in _BY_CLASS.items() if pattern.fullmatch(name.lower()))
    return found
