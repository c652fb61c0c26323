"""Decides from a name, in any spelling, whether the value under it is a password, a key or a token."""

import re
import unicodedata
from functools import lru_cache

_LONGEST = 128
"""The most characters of a name that are read. They are taken from its end, which says the most."""
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+")

# These are sought in the name's words when joined, so that `apikey`, `apiKey` and `API-KEY` are one.
_SECRET = re.compile(
    r"pass(?:word|wd|phrase|code|key|wort)|secret(?!ar|e[ds]?$|ion)|credential|authori[sz]ation(?:code|header)?$"
    r"|(?:api|app|access|auth|private|priv|signing|encryption|master|session|license|subscription|account|admin"
    r"|client|consumer|service|shared|ssh|hmac|aes|decryption|deploy|webhook|activation|recovery"
    r"|openai|anthropic|stripe)keys?$"
    r"|(?:auth|security|verification|verify|recovery|backup|sms|mfa|onetime|access|authentication|twofactor)codes?$"
    r"|securityanswer"
    r"|(?:seed|recovery)phrase|connectionstring|clientassertion|codeverifier|keypem"
    r"|(?:access|refresh|api|auth|bearer|session|id)tokens$|pwd$"
    r"|kennwort|contraseña|motdepasse|пароль|パスワード|暗証番号|비밀번호"
    r"|密[码碼钥鑰匙]|口令|[秘私][钥鑰]|[验驗][证證][码碼]|授[权權][码碼]|[凭憑][据據]"
)
_SECRET_WORDS = frozenset(
    {"pwd", "passwd", "psw", "pswd", "otp", "totp", "cvv", "cvc", "jwt", "psk", "mima", "senha", "creds"}
)
_SECRET_ENDINGS = frozenset(
    {"pin", "pincode", "pw", "auth", "bearer", "cookie", "cookies", "dsn", "mnemonic"}
)
_PASS = re.compile(
    r"(?:db|user|admin|root|login|smtp|ftp|mail|proxy|new|old|auth|key|current|confirm|wifi|sql|mysql|redis|ssh|vpn"
    r"|account)?pass"
)
_CODE = re.compile(r"(?:^|[^a-z0-9])(?:pin[^a-z0-9]?(?:code|number|no)|2fa[^a-z0-9]?code)$")
_TOKEN = re.compile(r"(?:token|令牌)$")
_OTHER_TOKEN = re.compile(
    r"(?:page|paging|pagination|next|prev|previous|continuation|cursor|scroll|sync|delta|resume|idempotency"
    r"|progress|max|min|per|first|last|start|starting|stop|end|eos|bos|pad|unk|input|output|prompt|completion"
    r"|total|分页|翻页|下一页)(?:token|令牌)$"
)
# The last word may say that the value only describes a secret, or may add nothing to the word before it.
_ABOUT_A_SECRET = re.compile(
    r"(?:ids?|names?|type|kind|count|length|policy|url|uri|endpoint|expiry|expires|expiration|at|in|ttl|required"
    r"|enabled|path|file|arn|ref|scopes?|status|method|provider|version|strength|rules?|limit)"
    r"|.*(?:长度|类型|名称|策略|强度|规则|时间|状态)"
)
_FILLERS = frozenset(
    {"value", "val", "str", "string", "text", "data", "hash", "hex", "b", "base", "plain", "raw"}
    | {"new", "old", "current", "prod", "production", "staging", "dev", "test", "live", "v"}
)


def is_secret_name(name: str) -> bool:
    """Returns whether the name is one such as `api_key`, `X-Auth-Token` or `密码`. `max_tokens` is not."""
    return _is_secret(name[-_LONGEST:])


@lru_cache(maxsize=4096)
def _is_secret(name: str) -> bool:
    words = [word.casefold() for word in _WORD.findall(unicodedata.normalize("NFKC", name))]
    whole = "".join(words)
    while len(words) > 1 and words[-1] in _FILLERS:
        words.pop()
    # In Vault's AppRole, the `secret_id` is the secret.
    if not words or (_ABOUT_A_SECRET.fullmatch(words[-1]) and not whole.endswith(("secretid", "pin"))):
        return False
    joined = "".join(words)
    if _CODE.search(name.casefold()):
        return True
    if _SECRET.search(whole) or _SECRET.search(joined) or _PASS.fullmatch(joined):
        return True
    if _TOKEN.search(joined):
        return not _OTHER_TOKEN.search(joined)
    return words[-1] in _SECRET_ENDINGS or joined in _SECRET_ENDINGS or not _SECRET_WORDS.isdisjoint(words)
