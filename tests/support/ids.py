"""Ids that a careless key or query would take for one another."""

AWKWARD = [
    "a",
    "A",
    "а",
    "ａ",
    "a ",
    "a:b",
    "b",
    ":",
    "a:",
    ":b",
    '","',
    "a\\",
    "*",
    "%",
    "_",
    "{a}",
    "null",
    "é",
    "é",
]
