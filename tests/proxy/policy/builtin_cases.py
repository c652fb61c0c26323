"""Seeded arguments for each built-in that the host supplies, good and bad."""

import base64
import random

from proxy.policy.builtins import named
from proxy.policy.builtins.values import Number, Set

WORDS = [
    "",
    "a",
    "ab",
    "aaa",
    "订单",
    "退款",
    "é",
    "🍊",
    " ",
    "\n",
    '"',
    "\\",
    "1",
    "42",
    "/",
    "-",
    "<&>",
    "\u3000",
]
WORDS += ["%", "+", "*", "[?]", "{", "`", "\x00", "\x7f", "~", "，", "\t"]
NUMBERS = [0, 1, -1, 42, 500, 20013, -(2**63), 2**63 - 1, 2**64, -(10**30) - 1]
DECIMALS = [
    "0.1",
    "499.99",
    "-2.675",
    "1234567.5",
    "0.00001",
    "1e21",
    "1.50",
    "100000.5",
    "0.5",
    "1e3",
    "2.0",
]
ODD = [None, True, 7, [], {}, ["a", 1]]
PATTERNS = [
    "",
    "a",
    "a*",
    "a*?",
    r"\d+",
    r"\s*",
    r"\p{Han}+",
    "(订)(单)?",
    "(?P<x>a)|(b)",
    "^",
    "$",
    r"\b",
    r"\B",
]
PATTERNS += ["(?i)A", ".", "(?m)^.", "[^a]", r"\w+|", "[，/]", "(", "(?=a)", r"(a)\1"]
REPLACEMENTS = ["", "*", "$1", "${1}号", "$1号", "$x-$2", "$$", "$", "$0$0", "${", "$01", "$9", r"\1", "${x}"]
ZONES = ["", "UTC", "Asia/Shanghai", "America/New_York", "Europe/Berlin", "Asia/Kathmandu", "Mars/Olympus"]
# The ends of months, a leap day, and the days before the clocks change in New York and in Berlin.
SECONDS = [0, -1, 1706659200, 1709164800, 1772868600, 1793424600, 1774661400, 1792801800, 9 * 10**9]
LAYOUTS = [
    "RFC3339",
    "RFC3339Nano",
    "ANSIC",
    "UnixDate",
    "RubyDate",
    "RFC822",
    "RFC822Z",
    "RFC850",
    "RFC1123",
]
LAYOUTS += [
    "RFC1123Z",
    "2006-01-02",
    "2006年1月2日 15时04分05秒",
    "January _2 2006 3:04PM",
    "06 002 03:4:5 pm -07",
]
LAYOUTS += ["20060102150405.000Z0700", "Monday _2006 __2 ,99 -07:00:00", "15:04", "Month Janet 2006"]
TIMES = [
    *(f"2026-12-25T10:00:00{rest}" for rest in ("Z", ".123456789+08:00", ",5Z", ".1234567891Z", "+08", "")),
    *("2026-12-25 10:00:00Z", "20261225T100000Z", "2026-12-25T10:00Z", "2026-W52-5T10:00:00Z"),
    *("9999-12-31T00:00:00Z", "1600-01-01T00:00:00Z", "1969-12-31T23:59:59.5Z", "2026-12-25T1:00:00Z"),
    *("2026-02-30T10:00:00Z", "2026-12-25t10:00:00z", "2026-12-25T10:00:00Z\n", "２０２６-12-25T10:00:00Z"),
    *(
        "2026-12-25T24:00:00Z",
        "2026-12-25T10:00:60Z",
        "2026-12-25T10:00:00+24:00",
        "2026-12-25T10:00:00-25:00",
    ),
]
RANGES = ["10.0.0.0/30", "10.0.0.4/30", "10.0.0.9/29", "192.168.1.1/32", "2001:db8::/126", "2001:db8::4/126"]
ADDRESSES = ["10.0.0.1", "192.168.1.1", "172.16.3.4", "2001:db8::1", "::ffff:10.0.0.1"]
BAD_RANGES = ["10.0.0.0/33", "010.0.0.0/30", "10.0.0.0/255.255.255.252", "fe80::1%eth0/128", "10.0.0/30", ""]
URI_PARTS = [
    ["https://", "HTTP://", "ftp://", "//", "", "mailto:", "file:///", ":", "1a:", " https://"],
    ["", "", "", "ann:pw@", "a@b@", "a b@", "good.example\\@", "%zz@"],
    [
        "example.org",
        "Example.ORG",
        "例子.中国",
        "[::1]",
        "[fe80::1%25en0]",
        "[a]",
        "a b",
        "%41",
        "%e4%b8%ad",
        "",
        "a[b",
    ],
    ["", "", "", ":8080", ":", ":x", ":1:2"],
    ["", "/", "/a/../b", "/订单", "/a%2Fb", "/a%20b", "/a b", "/%zz", "/a\n", "/(a)!*'", "/a:b@c"],
    ["", "", "?", "?a=1&b=%zz", "?中=文"],
    ["", "", "#", "#a%20b", "#%", "#a#b"],
]


class Cases(random.Random):
    """Draws the arguments of one call."""

    def one(self, *options):
        return self.choice(options)

    def several(self, draw, most=3):
        return [draw() for _ in range(self.randint(0, most))]

    def text(self):
        return "".join(self.several(lambda: self.choice(WORDS), 5))

    def word(self):
        return self.choice(WORDS)

    def scalar(self):
        return self.one(
            self.text(), self.choice(NUMBERS), Number(self.choice(DECIMALS)), self.one(None, True)
        )

    def value(self, depth=2):
        if depth == 0 or self.random() < 0.4:
            return self.scalar()
        items = self.several(lambda: self.value(depth - 1))
        return self.one(items, Set(items), {self.word(): each for each in items})

    def words(self):
        items = self.several(self.word)
        return self.one(self.text(), items, Set(items))

    def time(self):
        seconds = self.one(self.choice(SECONDS), self.randint(0, 2 * 10**9))
        return seconds * 10**9 + self.one(0, 120_000_000, self.randrange(10**9))

    def moment(self):
        if self.random() < 0.1:
            return self.one(Number("1e18"), 10**19, Number("1.5"), "0", [0], [0, None])
        return self.one(self.time(), [self.time(), self.choice(ZONES)])

    def written_time(self):
        layout = self.choice(LAYOUTS)
        text = named(["time.format"])["time.format"]([self.time(), self.choice(ZONES[:-1]), layout])
        at = self.randrange(len(text))
        return [
            layout,
            self.one(text, text, text, text.lower(), text[:at] + self.one("", "9", " ") + text[at + 1 :]),
        ]

    def duration(self):
        amounts, units = (
            ["1", "90", "1.5", ".25", "0", "300", "2.", ""],
            ["ns", "us", "µs", "ms", "s", "m", "h", "d", "w", "y", "天"],
        )
        spans = self.several(lambda: self.choice(amounts) + self.choice(units))
        return self.one("", "", "-", "+") + ("".join(spans) or self.one("", "0", "5", "1h "))

    def amount(self):
        number = self.one(
            "1", "10", "1.1", "0.3", ".5", "-2", "+7.", "1e3", "2.5E-2", "123456789.123", "", "1.2.3"
        )
        return number + self.one(
            *["m", "M", "k", "K", "Ki", "KiB", "kb", "MB", "mi", "Gi", "GB", "t", "Pi", "E", "ei", "B", "兆"],
            "",
            " k",
            '"',
        )

    def version(self):
        core = self.one("1.0.0", "1.0.0", "1.2.3", "1.10.0", "v1.2.3", "1.2", "1.2.3.4", "01.2.3", "一.2.3")
        early = self.one(
            "", "", "-alpha", "-alpha.1", "-alpha.beta", "-2", "-11", "-rc-1", "-a..b", "-", "-01"
        )
        return core + early + self.one("", "", "", "+build.5", "+")

    def formatted(self):
        template, values = self.text().replace("%", "%%"), []
        for _ in range(self.randint(0, 3)):
            values.append(self.value(1))
            verbs = {int: "vvddsxXobcqUfT", Number: "vvffeEgGds"}.get(type(values[-1]), "vvssqqxXdt")
            flags = self.one("", "", "", "-", "+", "0", " ", "+0", "-0")
            template += (
                f"%{flags}{self.one('', '', '3', '12')}{self.one('', '', '.0', '.2')}{self.choice(verbs)}|"
            )
        ending = self.one("", "", "", "", "%", "%v", "%[1]v", "%[9]v", "%#v", "%#x", "%#q", "%*d")
        added = {
            "%#v": [self.text()],
            "%#q": [self.text()],
            "%#x": [self.one(255, "订")],
            "%*d": [self.one(5, -5), 1],
        }
        return [
            template + ending,
            values + added.get(ending, self.one([], [], [], [self.scalar()]) * (not ending)),
        ]

    def patch(self):
        paths = [
            "/a",
            "/a/0",
            "/a/1/b",
            "/a/-",
            "/a/2",
            "/a/01",
            "/订单",
            "订单",
            "/x~1y",
            "/new",
            "/no/where",
        ]
        paths += [["a", 0], ["s", "k"], ["s", "z"], "/订单/0"]
        operations = self.several(
            lambda: {
                "op": self.one("add", "add", "remove", "replace", "move", "copy", "test", "other"),
                "path": self.choice(paths),
                "from": self.choice(paths),
                "value": self.one(1, "z", {"b": []}),
            },
            2,
        )
        if any(paths[0] in str(each) or "['a'" in str(each) for each in operations):
            del operations[1:]  # OPA 1.17 panics on some series of edits to one array.
        return [{"a": [1, {"b": Number("0.10")}], "订单": "z", "x/y": 10**30, "s": Set("k")}, operations]

    def collection(self):
        items = self.sample([1, 2, True, "订"], self.randint(1, 3))  # OPA miscounts an item that is repeated.
        return self.one(items, Set(items), {"a": items}, {"a": Set(items), "b": 1}, {"a": {"b": len(items)}})

    def ranges(self, options):
        items = self.several(lambda: self.choice(options))
        keyed = {f"k{at}": [each, "note"] for at, each in enumerate(items)}
        return self.one(self.choice(options), items, Set(items), keyed)

    def token(self):
        parts = [self.one('{"alg":"HS256"}', '{"enc":"A"}', "[]"), self.one('{"名":1.10}', "1"), self.text()]
        encoded = [base64.urlsafe_b64encode(each.encode()).decode().rstrip("=") for each in parts]
        return ".".join(encoded[: self.one(3, 3, 3, 2)])

    def query(self):
        return "".join(
            self.several(lambda: self.one("a", "=", "&", "+", "%E4%B8%AD", "%2", "文", ";", "a=1"), 6)
        )

    def uri(self):
        return "".join(self.one(each[0], self.choice(each)) for each in URI_PARTS)


_TAKES_ANY_TYPE = "net.cidr_contains_matches"
"""OPA finds no match in a value of the wrong type, and the embedded engine refuses the call."""
_OF_A_TEXT = "base64url.encode_no_pad crypto.md5 crypto.sha1 crypto.sha256 glob.quote_meta hex.encode trace"
ARGUMENTS = {
    **dict.fromkeys([*_OF_A_TEXT.split(), "urlquery.encode"], lambda c: [c.text()]),
    **{f"crypto.hmac.{each}": lambda c: [c.text(), c.text()] for each in ("md5", "sha1", "sha256", "sha512")},
    "crypto.hmac.equal": lambda c: [c.one("a", "订"), c.one("a", "订")],
    "hex.decode": lambda c: [c.text().encode().hex() + c.one("", "", "4A", "f", " 41", "zz")],
    "indexof_n": lambda c: [c.text() + c.text(), c.word()],
    "io.jwt.decode": lambda c: [c.token()],
    "json.marshal_with_options": lambda c: [
        c.value(),
        c.one(
            {}, {"pretty": True}, {"indent": "  "}, {"prefix": "> ", "pretty": c.one(True, False)}, {"a": 1}
        ),
    ],
    "json.patch": Cases.patch,
    "net.cidr_contains_matches": lambda c: [c.ranges(RANGES), c.ranges(RANGES + ADDRESSES + BAD_RANGES[:1])],
    "net.cidr_expand": lambda c: [c.choice(RANGES + BAD_RANGES)],
    "net.cidr_is_valid": lambda c: [c.choice(RANGES + BAD_RANGES + ADDRESSES)],
    "net.cidr_merge": lambda c: [c.several(lambda: c.choice(RANGES + ADDRESSES[:4]), 4)],
    "numbers.range_step": lambda c: [
        c.randint(-9, 9),
        c.randint(-9, 9),
        c.one(1, 2, 5, 0, -1, Number("1.5")),
    ],
    "object.subset": lambda c: [c.collection(), c.collection()],
    "regex.find_n": lambda c: [c.choice(PATTERNS), c.text(), c.one(-1, -1, 0, 1, 2)],
    "regex.replace": lambda c: [c.text(), c.choice(PATTERNS), c.choice(REPLACEMENTS)],
    "regex.split": lambda c: [c.choice(PATTERNS), c.text()],
    "regex.template_match": lambda c: [
        c.one("订单:{.*}", "a.{[0-9]{2}}", "{a|b}.42", "a.42", "a{", "}a{", "{(}"),
        c.one("订单:1", "a.42", "ax42", "a.42\n"),
        c.one("{", "{", "{", "<<"),
        "}",
    ],
    "semver.compare": lambda c: [c.version(), c.version()],
    "semver.is_valid": lambda c: [c.version()],
    "sprintf": Cases.formatted,
    "strings.any_prefix_match": lambda c: [c.words(), c.words()],
    "strings.any_suffix_match": lambda c: [c.words(), c.words()],
    "strings.count": lambda c: [c.text(), c.word()],
    "time.add_date": lambda c: [
        c.moment(),
        c.one(0, 0, 1, -3, 300),
        c.one(0, 0, 1, -14),
        c.one(0, 1, 1, -45),
    ],
    **dict.fromkeys(["time.clock", "time.date", "time.weekday"], lambda c: [c.moment()]),
    "time.diff": lambda c: [c.moment(), c.moment()],
    "time.format": lambda c: [c.one(c.moment(), [c.time(), c.choice(ZONES), c.choice(LAYOUTS)])],
    "time.parse_duration_ns": lambda c: [c.duration()],
    "time.parse_ns": Cases.written_time,
    "time.parse_rfc3339_ns": lambda c: [c.choice(TIMES)],
    **dict.fromkeys(["units.parse", "units.parse_bytes"], lambda c: [c.amount()]),
    **dict.fromkeys(["uri.is_valid", "uri.parse"], lambda c: [c.uri()]),
    **dict.fromkeys(["urlquery.decode", "urlquery.decode_object"], lambda c: [c.query()]),
    "urlquery.encode_object": lambda c: [{c.word(): c.words() for _ in range(2)}],
    "yaml.marshal": lambda c: [
        {"名": c.one("订单", 10**18, Number("1.5"), None), "a": c.one([1], Set("ab"), {})}
    ],
}


def drawn(seed, count):
    """Returns `count` lists of arguments for each built-in. A few have a value of the wrong type."""
    cases = {}
    for name, draw in ARGUMENTS.items():
        source = Cases(f"{seed} {name}")
        cases[name] = [draw(source) for _ in range(count * (5 if name == "sprintf" else 1))]
        for arguments in cases[name][::20] if name != _TAKES_ANY_TYPE else ():
            arguments[source.randrange(len(arguments))] = source.choice(ODD)
    return cases
