"""Presidio as a detector to compare with, at the thresholds that suit it best."""

import json
import subprocess

from tests.corpus.scoring import score
from tests.support.presidio import run_module

THRESHOLDS = (0.0, 0.4, 0.5, 0.7, 1.0)


class Baseline:
    def __init__(self, sentences):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with run_module("tests.corpus.presidio_patterns", languages=("en", "zh"), **pipes) as process:
            output, _ = process.communicate(json.dumps([each[:2] for each in sentences]).encode())
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        report = json.loads(output)
        self.version, self.regions, self._found = report["version"], report["regions"], report["found"]

    def finder(self, threshold):
        return lambda text: [each[:3] for each in self._found[text] if each[3] >= threshold]

    def best(self, sentences, kind):
        """Returns the threshold with the highest F1, and its Score.

        Choosing it afterwards favours Presidio.
        """
        scores = {each: score(sentences, self.finder(each))[kind] for each in THRESHOLDS}
        return max(scores.items(), key=lambda pair: _f1(pair[1]))


def _f1(result):
    return result.recall and 2 * result.recall * result.precision / (result.recall + result.precision)
