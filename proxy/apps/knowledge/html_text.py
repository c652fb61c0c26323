"""Converts HTML to Markdown without joining or changing what its markup keeps apart."""

import copy
import re
from collections.abc import Iterator

from bs4 import BeautifulSoup, Tag
from bs4.element import NavigableString, PageElement
from markdownify import MarkdownConverter

from proxy.apps.knowledge import notation
from proxy.apps.knowledge.html_styles import Display, displays_in, size_and_place


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_UNSEEN = (
    "script, style, template, noscript, rp, annotation, annotation-xml, [hidden]:not([hidden=until-found])"
)
_UNKNOWN_BLOCKS = _names(
    "title summary details header footer main nav aside address option optgroup legend fieldset button"
    " figure form center dialog hgroup search menu dir"
)
"""The block elements that markdownify does not know, and would join to their neighbours."""
_HEADINGS = _names("h1 h2 h3 h4 h5 h6")
_BLOCKS = (
    _UNKNOWN_BLOCKS
    | _HEADINGS
    | _names(
        "html head body p div section article blockquote pre ul ol li dl dt dd hr br"
        " table caption thead tbody tfoot tr td th figcaption"
    )
)
_BOXES = _names(
    "img input select textarea svg text foreignObject video audio canvas iframe object meter progress"
)
_SIDE_BY_SIDE = _names("a label time data")
"""Inline elements that are separate items when two of them touch, as in a menu."""
_FORMULAS = {
    "msup": "{}^{}",
    "msub": "{}_{}",
    "msubsup": "{}_{}^{}",
    "munder": "{}_{}",
    "mover": "{}^{}",
    "munderover": "{}_{}^{}",
    "mfrac": " {}/{} ",
    "mroot": "root({}, {})",
}
_MAX_SPAN = 100
_MAX_COPIED = 1_000_000
"""The most characters that one table may gain by the copying of cells that span rows."""


def as_markdown(html: str) -> str:
    """Returns the page as Markdown. Raises RecursionError for elements that are nested too deeply."""
    page = BeautifulSoup(html, "html5lib")
    displays = displays_in(page)
    elements = page.find_all()  # The list keeps them alive, so that no new element reuses an id().
    for element in page.select(_UNSEEN):
        element.extract()
    for element in reversed(elements):  # Inner ones first, since an outer one may be replaced by its text.
        _rewrite(element, displays.get(id(element), set()))
    _separate_neighbours(page)
    for table in page.find_all("table"):
        _repeat_spanning_cells(table)
    # In a cell or a heading, markdownify writes a heading's text with nothing around it.
    inner_headings = [each for each in page.find_all(_HEADINGS) if each.find_parent(_HEADINGS | {"td", "th"})]
    for element in [*page.find_all(_UNKNOWN_BLOCKS), *inner_headings]:
        element.name = "p"
    for inner_list in page.find_all(("ul", "ol")):  # Text after one would continue its last item.
        if inner_list.find_parent("li") and any(each.get_text().strip() for each in inner_list.next_siblings):
            inner_list.insert_after(page.new_tag("br"))
    converter = MarkdownConverter(
        heading_style="atx", escape_asterisks=False, escape_underscores=False, strip=["a", "img", "s", "del"]
    )
    return converter.convert_soup(page)


def _rewrite(element: Tag, displays: set[Display]) -> None:
    """Puts into the element's text whatever only its markup says."""
    if element.parent is None:
        return
    is_inline = bool(displays) and element.name not in _BLOCKS and not element.find(_BLOCKS - {"br"})
    if "unseen" in displays and is_inline:  # A hidden block may be a tab or an answer that a click opens.
        element.extract()
        return
    _spell_out(element)
    if is_inline and displays & {"raised", "lowered"}:
        _mark_script(element, is_raised="raised" in displays)
    if "struck" in displays:
        _strike_out(element)
    if "spread" in displays:
        for child in element.find_all(recursive=False):
            _set_apart(child)
    if displays & {"apart", "spread"} or element.name in _BOXES:
        _set_apart(element)


def _spell_out(element: Tag) -> None:
    match element.name:
        case "img":
            element.replace_with(f" {element.get('alt') or ''} ")
        case "input" if element.get("type") in ("checkbox", "radio"):
            element.replace_with(" [x] " if element.has_attr("checked") else " [ ] ")
        case "ruby":  # The reading follows the whole word, so that the word can still be found.
            readings = [_text_of(each.extract()).strip() for each in element.find_all("rt")]
            joiner = " " if "".join(readings).isascii() else ""
            element.append(f"({joiner.join(readings)})" if any(readings) else "")
        case "msqrt":
            element.string = f"sqrt({element.get_text().strip()})"
        case "mtd":
            _set_apart(element)
        case name if name in _FORMULAS:
            parts = [each.get_text().strip() for each in element.find_all(recursive=False)]
            if len(parts) == _FORMULAS[name].count("{}"):
                element.string = _FORMULAS[name].format(*(p if p.isalnum() else f"({p})" for p in parts))
                element.append(" " if _beside(element, "next")[:1].isalnum() else "")
        case "td" | "th":
            for text in element.find_all(string=re.compile(r"(?<!\\)\|")):
                text.replace_with(type(text)(re.sub(r"(?<!\\)\|", r"\\|", str(text))))


def _mark_script(element: Tag, *, is_raised: bool) -> None:
    before, text, after = _beside(element, "previous"), _text_of(element), _beside(element, "next")
    if not text.strip() or text.strip().startswith("^"):  # An element inside it is raised too.
        return
    links = [element, element.parent, *element.find_all("a")]
    is_note = any(each and each.name == "a" and "#" in str(each.get("href", "")) for each in links)
    if is_raised and is_note and text.strip().isalnum():
        element.string = f"[{text.strip()}]"
    elif text.isdecimal() and is_raised and re.match("[/⁄]_?[0-9]", after + _beside(element, "next", 2)):
        element.string = f" {text}"  # The numerator of a fraction, as in 3 1/2.
    elif not (text.isdecimal() and before.endswith(("/", "⁄"))):
        element.string = (notation.superscript if is_raised else notation.subscript)(before, text, after)


def _strike_out(element: Tag) -> None:
    """Marks each run of text, since Markdown's mark does not reach across blocks."""
    if element.find(_BLOCKS - {"br"}):
        for child in list(element.children):
            if isinstance(child, Tag):
                _strike_out(child)
            elif _is_text(child):
                child.replace_with(notation.struck_out("", str(child), ""))
    elif text := _text_of(element).replace("~~", ""):
        element.string = notation.struck_out(_beside(element, "previous"), text, _beside(element, "next"))


def _set_apart(element: Tag) -> None:
    if element.parent is not None and element.name not in _BLOCKS:
        if _beside(element, "previous")[-1:].isalnum():
            element.insert_before(" ")
        if _beside(element, "next")[:1].isalnum():
            element.insert_after(" ")


def _is_text(node: PageElement) -> bool:
    return type(node) is NavigableString  # A comment is of a subclass.


def _text_of(element: Tag) -> str:
    pieces = (each for each in element.descendants if _is_text(each) or getattr(each, "name", "") == "br")
    return "".join(str(each) if _is_text(each) else " " for each in pieces)


def _beside(element: Tag, side: str, nth: int = 1) -> str:
    """Returns the `nth` `previous` or `next` text on the element's line."""
    node: PageElement = element
    while not (isinstance(node, Tag) and node.name in _BLOCKS):
        for sibling in node.previous_siblings if side == "previous" else node.next_siblings:
            if isinstance(sibling, Tag) and sibling.name in _BLOCKS:
                return ""
            text = _text_of(sibling) if isinstance(sibling, Tag) else str(sibling) * _is_text(sibling)
            if text and not (nth := nth - 1):
                return text
        if node.parent is None:
            break
        node = node.parent
    return ""


def _texts_and_edges(parent: Tag) -> Iterator[PageElement]:
    """Yields each text, and each element where it starts and again where it ends."""
    for child in parent.children:
        if isinstance(child, Tag):
            yield child
            yield from _texts_and_edges(child)
            yield child
        elif _is_text(child) and str(child):
            yield child


def _separate_neighbours(page: BeautifulSoup) -> None:
    last, edges = " ", list[Tag]()
    for node in list(_texts_and_edges(page)):
        if isinstance(node, Tag):
            edges.append(node)
            continue
        text = str(node)
        if last.strip() and text[0].strip() and _are_apart(last, edges, text[0]):
            node.replace_with(f" {text}")
        last, edges = text[-1], []


def _are_apart(last: str, edges: list[Tag], first: str) -> bool:
    """Returns whether two characters with only these tags between them are in different words or numbers."""
    if any(each.name in _BLOCKS for each in edges):
        return False
    if sum(each.name in _SIDE_BY_SIDE for each in edges) > 1:
        return True
    # Digits in different styles are different numbers, as the 49 and the 99 of a price are.
    if not (last.isdecimal() and first.isdecimal()):
        return False
    styles = list(filter(None, map(size_and_place, edges)))
    return any(styles.count(each) % 2 for each in styles) or any(each.name == "small" for each in edges)


def _repeat_spanning_cells(table: Tag) -> None:
    """Copies a cell into each row that it spans. Without it, the later cells would change columns."""
    spanning: dict[int, tuple[Tag, int]] = {}
    copied = 0
    for row in table.select(":scope > * > tr") if table.find(rowspan=True) else ():
        waiting, column = list(reversed(row.find_all(("td", "th"), recursive=False))), 0
        if copied > _MAX_COPIED:
            return
        while waiting or column in spanning:
            if column in spanning:
                original, rows = spanning.pop(column)
                cell, copied = copy.copy(original), copied + 1 + len(original.get_text())
            else:
                cell = waiting.pop()
                rows = _span(cell, "rowspan")
            row.append(cell)
            if rows > 1:
                spanning[column] = cell, rows - 1
            column += _span(cell, "colspan")


def _span(cell: Tag, name: str) -> int:
    given = str(cell.get(name, "")).strip()[:6]
    return min(max(int(given), 1), _MAX_SPAN) if given.isdecimal() else 1
