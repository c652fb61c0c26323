"""Presidio's pattern recognizers on a batch of texts. Runs in Presidio's environment.

Reads `[text, language]` pairs as JSON, and writes the `[start, end, kind, score]` found in each.
"""

import json
import sys
from importlib.metadata import version

from tests.support.presidio_engine import offline_nlp  # Before Presidio itself.

# isort: split
from presidio_analyzer import AnalyzerEngine, BatchAnalyzerEngine, RecognizerRegistry
from presidio_analyzer import predefined_recognizers as stock

REGIONS = (*stock.PhoneRecognizer.DEFAULT_SUPPORTED_REGIONS, "CN")
# That these are no values is our own rule, which should not count against it.
LOCAL = ["127.0.0.1", "127.0.1.1", "0.0.0.0", "::1", "::"]
# Presidio has no Chinese context words, so it is given some.
RECOGNIZERS = {
    "phone": (stock.PhoneRecognizer, "电话 手机 座机 联系 致电 拨打 号码 传真 热线"),
    "national_id": (stock.UsSsnRecognizer, "社保 社会 安全 保障"),
    "card": (stock.CreditCardRecognizer, "卡 银联"),
    "iban": (stock.IbanRecognizer, "账户 账号 银行 汇款"),
    "email": (stock.EmailRecognizer, "邮箱 邮件"),
    "ip_address": (stock.IpRecognizer, "地址 服务器"),
}


def main(*models):
    nlp = offline_nlp(models)
    languages = nlp.get_supported_languages()
    registry, kinds = RecognizerRegistry(supported_languages=languages), {}
    for language in languages:
        # Context words need tokens and lemmas only, and these two take most of the time.
        nlp.nlp[language].select_pipes(disable=["parser", "ner"])
        for kind, (recognizer, chinese) in RECOGNIZERS.items():
            context = recognizer.CONTEXT + (chinese.split() if language == "zh" else [])
            options = {"supported_regions": REGIONS} if kind == "phone" else {}
            made = recognizer(supported_language=language, context=context, **options)
            registry.add_recognizer(made)
            kinds[made.supported_entities[0]] = kind
    engine = BatchAnalyzerEngine(AnalyzerEngine(registry, nlp_engine=nlp, supported_languages=languages))
    pairs, found = json.load(sys.stdin), {}
    for language in languages:
        texts = [text for text, written_in in pairs if written_in == language]
        for text, results in zip(
            texts, engine.analyze_iterator(texts, language, batch_size=200, allow_list=LOCAL), strict=True
        ):
            found[text] = [(each.start, each.end, kinds[each.entity_type], each.score) for each in results]
    json.dump({"version": version("presidio-analyzer"), "regions": REGIONS, "found": found}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
