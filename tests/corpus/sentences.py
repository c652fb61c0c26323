"""Fills templates with values and look-alikes. A label is where a value was put, so it is model-labelled.

In a template, «name» is a slot and ⏎ is a line break. A line such as `## phone` starts a category.
"""

import itertools
import random
import re
from pathlib import Path
from typing import NamedTuple

from tests.corpus import credentials, phones, values
from tests.corpus.characters import full_width
from tests.corpus.lookalikes import LOOKALIKES

KINDS = ("phone", "national_id", "card", "iban", "email", "ip_address", "credential")
TEMPLATES = Path(__file__).with_name("templates")
VALUES = {
    "mobile": ("phone", phones.chinese_mobile),
    "landline": ("phone", phones.chinese_landline),
    "international": ("phone", phones.international),
    "national": ("phone", phones.national),
    "resident_id": ("national_id", values.resident_id),
    "ssn": ("national_id", values.ssn),
    "dashed_ssn": ("national_id", lambda rng: values.ssn(rng, "-")),
    "card": ("card", values.card),
    "iban": ("iban", values.iban),
    "email": ("email", values.email),
    "ip": ("ip_address", values.ip_address),
    "ipv4": ("ip_address", values.ipv4),
    "ipv6": ("ip_address", values.ipv6),
    "key": ("credential", credentials.api_key),
    "jwt": ("credential", credentials.jwt),
    "pem": ("credential", credentials.private_key),
    "escaped_pem": ("credential", credentials.escaped_private_key),
    "password": ("credential", values.password),
}
# How often a Chinese input method was left in full-width mode. Keys are pasted, never typed.
FULL_WIDTH = {"phone": 0.1, "national_id": 0.1, "card": 0.1, "iban": 0.05, "email": 0.04, "ip_address": 0.03}


class Sentence(NamedTuple):
    text: str
    language: str
    category: str
    values: tuple[tuple[int, int, str], ...]


def fill(template, language, category, rng):
    slots = VALUES | {"phone": ("phone", phones.usual_in(language))}
    text, labels = "", []
    for place, piece in enumerate(re.split("«(.+?)»", template.replace("⏎", "\n"))):
        if place % 2 == 0:
            text += piece
        elif piece in slots:
            kind, make = slots[piece]
            value = make(rng)
            if language == "zh" and rng.random() < FULL_WIDTH.get(kind, 0):
                value = full_width(value)
            labels.append((len(text), len(text) + len(value), kind))
            text += value
        else:
            text += LOOKALIKES[piece](rng)
    return Sentence(text, language, category, tuple(labels))


def from_templates(source, language, count, rng):
    """Returns distinct sentences, from each template in turn."""
    templates = []
    for section in re.split("(?m)^## ", source)[1:]:
        category, *lines = filter(None, section.splitlines())
        templates += [(line, category) for line in lines]
    rng.shuffle(templates)
    made, turns = {}, itertools.cycle(templates)
    while len(made) < count:
        template, category = next(turns)
        sentence = fill(template, language, category, rng)
        made[sentence.text] = sentence
    return list(made.values())


def generate(seed=0):
    rng = random.Random(seed)
    sentences = []
    for language, side in itertools.product(("en", "zh"), ("values", "negatives")):
        source = (TEMPLATES / f"{language}_{side}.txt").read_text(encoding="utf-8")
        sentences += from_templates(source, language, 1000, rng)
    return sentences
