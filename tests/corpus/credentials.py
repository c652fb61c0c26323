"""Keys and tokens of the right shape, from random characters, so that none is written in a file."""

import base64
import json
import string
import textwrap

from tests.corpus.characters import ALNUM, HEX, URL_SAFE, chars, digits

# A prefix, and the alphabet and length of what follows it.
SHAPES = [
    ("sk-", ALNUM, 48),  # OpenAI, older
    ("sk-proj-", URL_SAFE, 156),
    ("sk-ant-api03-", URL_SAFE, 95),
    ("sk-", HEX, 32),  # DeepSeek and DashScope
    ("AKIA", string.ascii_uppercase + "234567", 16),
    ("AIza", URL_SAFE, 35),
    ("ghp_", ALNUM, 36),
    ("gho_", ALNUM, 36),
    ("glpat-", URL_SAFE, 20),
    ("sk_live_", ALNUM, 24),
    ("hf_", string.ascii_letters, 34),
    ("npm_", ALNUM, 36),
    ("LTAI", ALNUM, 20),  # Alibaba Cloud
    ("AKID", ALNUM, 32),  # Tencent Cloud
]


def api_key(rng):
    return rng.choice(
        [
            *(prefix + chars(rng, alphabet, length) for prefix, alphabet, length in SHAPES),
            f"github_pat_{chars(rng, ALNUM, 22)}_{chars(rng, ALNUM, 59)}",
            f"xoxb-{digits(rng, 12)}-{digits(rng, 13)}-{chars(rng, ALNUM, 24)}",
            f"SG.{chars(rng, URL_SAFE, 22)}.{chars(rng, URL_SAFE, 43)}",
        ]
    )


def jwt(rng):
    algorithm, size = rng.choice([("HS256", 32), ("ES256", 64), ("RS256", 256)])
    header = {"alg": algorithm, "typ": "JWT"}
    claims = {"sub": chars(rng, HEX, 12), "exp": rng.randrange(1_700_000_000, 1_900_000_000)}
    parts = [json.dumps(each, separators=(",", ":")).encode() for each in (header, claims)]
    return ".".join(
        base64.urlsafe_b64encode(each).decode().rstrip("=") for each in [*parts, rng.randbytes(size)]
    )


def pem(rng, label):
    body = textwrap.wrap(base64.b64encode(rng.randbytes(rng.randint(120, 400))).decode(), 64)
    return "\n".join([f"-----BEGIN {label}-----", *body, f"-----END {label}-----"])


def private_key(rng):
    return pem(rng, rng.choice(["", "RSA ", "EC ", "OPENSSH ", "ENCRYPTED "]) + "PRIVATE KEY")


def escaped_private_key(rng):
    """Returns a private key as a JSON string holds it."""
    return private_key(rng).replace("\n", "\\n")
