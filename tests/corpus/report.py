"""Prints the detectors' recall and precision as Markdown, beside those of Presidio's pattern recognizers."""

import argparse
import textwrap

import phonenumbers

from tests.corpus.baseline import THRESHOLDS, Baseline
from tests.corpus.scoring import phone_examples, score
from tests.corpus.sentences import KINDS, generate
from tests.support.presidio import NotInstalled

SSN_ONLY = "`national_id`, US SSN only"
COLUMNS = ("Kind", "Values", "Recall", "Precision", "Misses", "False alarms")


def table(title, columns, rows):
    print(f"\n## {title}\n")
    for row in (columns, ["---"] * len(columns), *rows):
        print("| " + " | ".join(map(str, row)) + " |")


def paragraph(text):
    print("\n" + textwrap.fill(text, 110))


def cells(result):
    rates = f"{result.recall:.3f}", f"{result.precision:.3f}"
    return result.values, *rates, len(result.misses), len(result.false_alarms)


def without_resident_ids(sentences):
    def has_one(sentence):  # An SSN is 11 characters at most.
        return any(kind == "national_id" and end - start > 11 for start, end, kind in sentence.values)

    return [each for each in sentences if not has_one(each)]


def print_sidegate(sentences, find):
    scores = score(sentences, find)
    rows = [(f"`{kind}`", *cells(result)) for kind, result in scores.items()]
    rows.append((SSN_ONLY, *cells(score(without_resident_ids(sentences), find)["national_id"])))
    table("Sidegate", COLUMNS, rows)


def print_presidio(sentences, baseline):
    rows = []
    for kind in KINDS:
        if kind == "credential":
            rows.append((f"`{kind}`", *["none"] * len(COLUMNS)))
        elif kind == "national_id":
            threshold, result = baseline.best(without_resident_ids(sentences), kind)
            rows.append((SSN_ONLY, *cells(result), threshold))
            rows.append(("`national_id`, Chinese resident id", *["none"] * len(COLUMNS)))
        else:
            threshold, result = baseline.best(sentences, kind)
            rows.append((f"`{kind}`", *cells(result), threshold))
    table(f"Presidio {baseline.version}", (*COLUMNS, "Threshold"), rows)
    paragraph(
        "Its pattern recognizers run with context enhancement on, over spaCy's small English or Chinese "
        "model, with Chinese context words added, and loopback and unspecified addresses on its allow list. "
        "The phone regions are "
        f"{', '.join(baseline.regions)}. Each kind gets whichever score threshold of "
        f"{', '.join(map(str, THRESHOLDS))} gives it the best F1 on these sentences. "
        '"none" means that it has no recognizer, so of `national_id` only the US SSN part is comparable: '
        "that row leaves out the sentences with a resident id."
    )


def print_by_language(sentences, find, baseline):
    rows = []
    for kind in KINDS:
        comparable = without_resident_ids(sentences) if kind == "national_id" else sentences
        theirs = baseline.finder(baseline.best(comparable, kind)[0])
        row = [SSN_ONLY if kind == "national_id" else f"`{kind}`"]
        for finder in (find, theirs):
            for language in ("en", "zh"):
                result = score([each for each in comparable if each.language == language], finder)[kind]
                row.append("none" if finder is theirs and kind == "credential" else f"{result.recall:.3f}")
        rows.append(row)
    columns = [
        f"{who}, {language}" for who in ("Sidegate", "Presidio") for language in ("English", "Chinese")
    ]
    table("Recall by language", ("Kind", *columns), rows)


def print_examples(examples, find, baseline):
    rows = []
    for group, sentences in examples.items():
        recalls = [f"{score(sentences, each)['phone'].recall:.3f}" for each in (find, baseline.finder(0))]
        rows.append((group, len(sentences), *recalls))
    title = f"Recall on the example numbers of phonenumbers {phonenumbers.__version__}"
    table(title, ("Format", "Numbers", "Sidegate", "Presidio"), rows)
    paragraph(
        'A fixed line and a mobile of every region. The national format follows "Phone: ", and the others '
        "follow no such word. Presidio has no threshold here, and knows national formats only for its "
        "regions."
    )


def print_errors(sentences, find):
    for kind, result in score(sentences, find).items():
        for label, mistakes in (("missed", result.misses), ("false alarm", result.false_alarms)):
            for each in mistakes:
                print(f"{kind} {label}: {each.text[:60]!r} in {each.sentence.text[:200]!r}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--errors", action="store_true", help="list Sidegate's misses and false alarms instead"
    )
    parser.add_argument("--seed", type=int, default=0, help="other values in the same templates")
    arguments = parser.parse_args()

    from proxy.detection.scanner import Scanner  # Here, so that the corpus imports without the detectors.

    find = Scanner().spans
    sentences, examples = generate(arguments.seed), phone_examples()
    everything = [*sentences, *(each for group in examples.values() for each in group)]
    if arguments.errors:
        print_errors(everything, find)
        return
    try:
        baseline = Baseline(everything)
    except NotInstalled as error:
        parser.exit(1, f"{error}\n")
    print("# Detection")
    paragraph(
        f"{len(sentences):,} generated, model-labelled sentences (seed {arguments.seed}), half of them "
        "Chinese and half of them with no value. A value is found if one span of its kind covers all its "
        "letters and digits. A span that overlaps no value of its kind is a false alarm."
    )
    print_sidegate(sentences, find)
    print_presidio(sentences, baseline)
    print_by_language(sentences, find, baseline)
    print_examples(examples, find, baseline)


if __name__ == "__main__":
    main()
