"""Recall and precision of a detector, kind by kind."""

from dataclasses import dataclass, field
from typing import NamedTuple

import phonenumbers
from phonenumbers import PhoneNumberFormat, PhoneNumberType

from tests.corpus.sentences import KINDS, Sentence


class Mistake(NamedTuple):
    sentence: Sentence
    start: int
    end: int

    @property
    def text(self):
        return self.sentence.text[self.start : self.end]


@dataclass
class Score:
    values: int = 0
    spans: int = 0
    misses: list[Mistake] = field(default_factory=list)
    false_alarms: list[Mistake] = field(default_factory=list)

    @property
    def found(self):
        return self.values - len(self.misses)

    @property
    def recall(self):
        return self.found / self.values if self.values else 1.0

    @property
    def precision(self):
        return 1 - len(self.false_alarms) / self.spans if self.spans else 1.0


def score(sentences, find):
    """Returns a Score for each kind.

    A value that is only partly covered is a miss, but not also a false alarm.
    """
    scores = {kind: Score() for kind in KINDS}
    for sentence in sentences:
        spans = sorted({tuple(each) for each in find(sentence.text)})
        for start, end, kind in sentence.values:
            scores[kind].values += 1
            # A bracket or a plus sign left in the open gives nothing away.
            needed = [place for place in range(start, end) if sentence.text[place].isalnum()]
            if not any(k == kind and a <= needed[0] and needed[-1] < b for a, b, k in spans):
                scores[kind].misses.append(Mistake(sentence, start, end))
        for start, end, kind in spans:
            scores.setdefault(kind, Score()).spans += 1
            if not any(k == kind and a < end and start < b for a, b, k in sentence.values):
                scores[kind].false_alarms.append(Mistake(sentence, start, end))
    return scores


def phone_examples():
    """Returns sentences, by notation, with the fixed line and mobile of each region in phonenumbers."""
    examples = [
        example
        for region in sorted(phonenumbers.SUPPORTED_REGIONS)
        for line in (PhoneNumberType.FIXED_LINE, PhoneNumberType.MOBILE)
        if (example := phonenumbers.example_number_for_type(region, line))
    ]
    groups = {}
    for group, before, layout in (
        ("E.164", "It is ", PhoneNumberFormat.E164),
        ("international", "It is ", PhoneNumberFormat.INTERNATIONAL),
        ("national", "Phone: ", PhoneNumberFormat.NATIONAL),
    ):
        texts = [before + phonenumbers.format_number(each, layout) for each in examples]
        groups[group] = [
            Sentence(f"{each}.", "en", group, ((len(before), len(each), "phone"),)) for each in texts
        ]
    return groups
