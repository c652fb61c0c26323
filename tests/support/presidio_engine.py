"""What it takes to run the real Presidio offline. Only Presidio's environment can import this."""

import os

# Read on import. Without it, the first email address makes tldextract download the public suffix list.
os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""

import sys

from presidio_analyzer.nlp_engine import NlpEngineProvider


def _refuse_the_network(event, _arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise PermissionError("Presidio must reach no network in tests")


def offline_nlp(models):
    """Returns an NLP engine from `language=folder` pairs.

    Given a model's name, Presidio would download it.
    """
    sys.addaudithook(_refuse_the_network)
    pairs = (each.split("=", 1) for each in models)
    stock = NlpEngineProvider().nlp_configuration
    chosen = [{"lang_code": language, "model_name": folder} for language, folder in pairs]
    return NlpEngineProvider(nlp_configuration={**stock, "models": chosen}).create_engine()
