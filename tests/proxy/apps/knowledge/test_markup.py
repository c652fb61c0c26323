"""Markup that keeps texts apart, or changes their meaning, still does so in a passage."""

import io
import itertools

import pypdf
import pytest
from pypdf.generic import ArrayObject, FloatObject

from proxy.apps.knowledge import files, words
from tests.support.documents import pdf


@pytest.fixture
def read(tmp_path):
    def text_of(name, content):
        (file := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return " ".join(word for chunk in files.chunks_of(file) for word in chunk.text.split())

    return text_of


@pytest.mark.parametrize(
    ("html", "wanted"),
    [
        ("$49<sup>1</sup> a month", "$49^1 a month"),
        ("<b>$49</b><span><sup>1,2</sup></span>", "**$49**^(1,2)"),
        ("10<sup>-3</sup>, 2<sup>n</sup>3, 2<sup>2<sup>2</sup></sup>", "10^(-3), 2^(n)3, 2^(2^2)"),
        ("<sup>1</sup>30 days", "^(1)30 days"),
        ("1<sup>st</sup>, Acme<sup>®</sup>, 5<sup>[7]</sup>", "1st, Acme®, 5[7]"),
        ('$49<sup><a href="#n">3</a></sup> $50<a href="#n"><sup>4</sup></a>', "$49[3] $50[4]"),
        ('$49<a class="footnote-ref" href="#n"><sup>3</sup></a>', "$49[3]"),
        ('$49<a role="doc-noteref" href="#n">3</a>', "$49[3]"),
        ('$49<span style="Vertical-Align: super">1</span>', "$49^1"),
        (
            "<style>@media all { i.n, a::before { vertical-align: super } }</style>$49<i class=n>1</i>",
            "$49*^1*",
        ),
        ("H<sub>2</sub>O, 101<sub>2</sub>, log<sub>2</sub>8", "H₂O, 101_2, log_(2)8"),
        ("3<sup>1</sup>/<sub>2</sub> inches", "3 1/2 inches"),
        ("<del>$59</del><ins>$49</ins> <strike>70</strike>60", "~~$59~~ $49 ~~70~~ 60"),
        ("<style>.was{text-decoration:red line-through}</style><span class=was>59</span>49", "~~59~~ 49"),
        ('<span class="line-through"><s>59</s></span>.', "~~59~~."),
        ("<del><p>One.</p><p>Two.</p></del>", "~~One.~~ ~~Two.~~"),
        ("$49<span class=cents>99</span> $5<small>50</small>", "$49 99 $5 50"),
        (
            "<span class=a>20</span><span class=a>24</span> un<span class=b>break</span>able",
            "2024 unbreakable",
        ),
        ('<span style="color:red">1</span>00元 $49<span style="font-size:60%">99</span>', "100元 $49 99"),
        ('<span style="font:9pt A">20</span><span style="font:9pt A;color:red" lang=en>24</span>', "2024"),
        ('<span style="-webkit-backface-visibility: hidden">Pro</span> plan', "Pro plan"),
        ('<span style="display:none;display:inline">Pro</span> plan', "Pro plan"),
        ('Pro<span style="DISPLAY: none !important;display:inline">1</span>', "Pro"),
        ("5<img alt=×>3 7<img>8 1<input>2", "5 × 3 7 8 1 2"),
        ('$4<span style="display:none">1</span>9<p style="display:none">An answer.', "$49 An answer."),
        ('<div style="display:flex"><span>Pro</span><span>10</span></div>', "Pro 10"),
        ("<a href=a>Home</a><a href=b>Pricing</a>", "Home Pricing"),
        ("<ruby>漢<rp>(</rp><rt>かん</rt><rp>)</rp>字<rt>じ</rt></ruby>です", "漢字(かんじ)です"),
        ("<math><msup><mn>2</mn><mn>10</mn></msup><mfrac><mn>1</mn><mn>2</mn></mfrac></math>", "2^10 1/2"),
        ("<svg><text>10</text><text>20</text></svg>", "10 20"),
    ],
)
def test_html_keeps_its_meaning(read, html, wanted):
    assert read("a.html", html) == wanted


def test_a_cell_stays_in_its_column(read):
    table = "<table><tr><th>Plan<th>Term<th>Price<tr><td rowspan=2>Pro<td>1|2<td>10<tr><td>3<td>20</table>"
    assert read("a.html", table).endswith(r"| Pro | 1\|2 | 10 | | Pro | 3 | 20 |")


BLOCKS = (
    "p div section blockquote pre h3 li dt dd figure figcaption center form dialog summary button textarea"
)


def test_no_block_joins_its_neighbours_wherever_it_stands(read):
    around = [
        "{}",
        "<table><tr><td>{}</table>",
        "<h2>{}</h2>",
        "<ul><li>{}</ul>",
        "<a href=x>{}</a>",
        "<s>{}</s>",
    ]
    inner = [f"11<{tag}>22</{tag}><{tag}>33</{tag}>44" for tag in BLOCKS.split()]
    inner += ["11<br>22<hr>33<br>44", "11<table><caption>22<tr><td>33</table>44", "11<ul><li>22<li>33</ul>44"]
    for outside, inside in itertools.product(around, inner):
        html = outside.format(inside)
        assert words.terms_in(read("a.html", html)) == ["11", "22", "33", "44"], html


def test_every_passage_of_a_long_struck_text_shows_it(tmp_path):
    (file := tmp_path / "a.html").write_text(f"<del>{'Refunds are free. ' * 200}</del>")
    chunks = files.chunks_of(file)
    assert len(chunks) > 2
    assert all("~~" in chunk.text for chunk in chunks)


PRICE = b"BT /F1 12 Tf 50 700 Td ($49) Tj "


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        (PRICE + b"/F1 8 Tf 20 4 Td (1) Tj /F1 12 Tf 4.4 -4 Td ( a month) Tj ET", "$49^1 a month"),
        (PRICE + b"4 Ts (1) Tj 0 Ts ( a month) Tj ET", "$49^1 a month"),
        (b"BT /F1 1 Tf 12 0 0 12 50 700 Tm ($49) Tj 8 0 0 8 70 704 Tm [(1)] TJ ET", "$49^1"),
        (PRICE + b"/F1 8 Tf 20 -2 Td (2) Tj ET", "$49_2"),
        (b"BT /F1 8 Tf 50 704 Td (1) Tj /F1 12 Tf 4.4 -4 Td (30 days) Tj ET", "^(1)30 days"),
        (PRICE + b"/F1 8 Tf (99) Tj ET", "$49 99"),
        (b"BT /F1 12 Tf 200 700 Td (10) Tj -150 0 Td (20) Tj ET", "10 20"),
        (PRICE + b"20 0 Td ($39) Tj ET 50 703.5 20 0.7 re f", "~~$49~~ $39"),
        (PRICE + b"20 0 Td ( each) Tj ET 50 704 m 70 704 l S", "~~$49~~ each"),
        (PRICE + b"ET 50 698 m 70 698 l S", "$49"),
        (PRICE + b"ET 50 704 m 500 704 l S", "$49"),
        (PRICE + b"/F1 8 Tf 100 3 Td (net) Tj ET", "$49 net"),
        (PRICE + b"20 0 Td (0) Tj ET", "$490"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pdf_keeps_what_position_and_size_say(read, content, wanted):
    assert read("a.pdf", pdf(content)) == wanted


@pytest.mark.parametrize(("kind", "wanted"), [("/StrikeOut", "~~$49~~ $39"), ("/Highlight", "$49 $39")])
def test_a_strike_out_may_be_a_comment_on_the_pdf(read, kind, wanted):
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf(PRICE + b"23.3 0 Td ($39) Tj ET")))
    corners = ArrayObject(map(FloatObject, [50, 711, 70, 711, 50, 697, 70, 697]))
    writer.add_annotation(0, {"/Type": "/Annot", "/Subtype": kind, "/QuadPoints": corners})
    writer.write(written := io.BytesIO())
    assert read("a.pdf", written.getvalue()) == wanted


@pytest.mark.parametrize("name", ["a.txt", "a.md"])
def test_a_raised_character_does_not_change_the_words_that_find_a_passage(tmp_path, name):
    (file := tmp_path / name).write_text("$49¹ plan² 1½ 101₂ H₂O m² $59<sup>1</sup>", encoding="utf-8")
    (chunk,) = files.chunks_of(file)
    assert {"49", "plan", "101", "h2o", "m2", "59"} <= set(chunk.terms.split())
    assert not {"491", "11", "1012", "591"} & set(chunk.terms.split())
