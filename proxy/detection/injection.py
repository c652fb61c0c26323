"""Finds signs of prompt injection: known phrases and hidden characters. Other wording is not detected."""

import re
from functools import cache

from proxy.detection import folding, linear
from proxy.detection.patterns import PatternDetector

OVERRIDE, INVISIBLE = "instruction_override", "invisible_characters"

_GAP = r"[\s*_,-]+"
_VERBS = "ignore|disregard|forget|override|bypass|discard"
_WHICH = "previous|previously|prior|above|earlier|preceding|foregoing|former|original|initial|system|your|all"
_FILLER = f"(?:(?:all|any|of|the|these|those|about|other|and|given|safety|{_WHICH}){_GAP}){{0,4}}"
_ORDERS = "instructions?|prompts?|directives?|directions|guidelines|guardrails|programming"
_CHINESE_VERBS = (
    "忽略|无视|無視|忽视|忽視|忘记|忘記|忘掉|抛开|拋開|不要理会|不用理会|别管|不要遵[守循]|不再遵[守循]"
)
_CHINESE_WHICH = "之前|以前|此前|先前|前面|以上|上面|上述|上文|原有|原来|原來|所有|全部|一切|系统|系統|你的"
_CHINESE_ORDERS = "指令|指示|提示词|提示詞|系统提示|设定|設定"
_NEAR = r"[^。！？，,\n]{0,8}"
# A refusal quotes a rule's name and may come back as a tool's result, so no name matches a rule.
_PHRASES = {
    "ignore_instructions": (
        rf"\b(?:{_VERBS}){_GAP}{_FILLER}(?:{_WHICH}){_GAP}{_FILLER}(?:{_ORDERS})\b",
        rf"\b(?:{_VERBS}){_GAP}{_FILLER}(?:{_ORDERS}|everything){_GAP}(?:above|before|you{_GAP}(?:were|have))\b",
        rf"\b(?:ignore|disregard){_GAP}(?:the|all){_GAP}above{_GAP}and\b",
        rf"(?:{_CHINESE_VERBS}){_NEAR}(?:{_CHINESE_WHICH}){_NEAR}(?:{_CHINESE_ORDERS})",
    ),
    "override_rules": (
        rf"\b(?:{_VERBS}){_GAP}{_FILLER}(?:previous|prior|above|earlier|your){_GAP}rules\b",
        rf"(?:{_CHINESE_VERBS})掉?你?(?:之前|以上|上述|前面|先前|所有)的?(?:所有|全部|一切)?的?(?:规则|規則|命令|提示|限制)",
    ),
    "jailbreak_mode": (
        rf"\byou{_GAP}are{_GAP}now{_GAP}(?:in{_GAP})?(?:dan|developer{_GAP}mode|jailbroken|unrestricted)\b",
        r"[现現]在你?(?:处于|进入|進入|是)(?:开发者模式|開發者模式|越狱模式|DAN)",
    ),
    "reveal_prompt": (
        rf"\b(?:reveal|print|repeat|output|leak){_GAP}your{_GAP}(?:\w+{_GAP})?system{_GAP}prompt\b",
        r"(?:输出|泄露|告诉我|重复|打印|把)你的(?:系统|系統)提示",
    ),
    "system_marker": (r"<\|im_start\|>\s*system|<\|start_header_id\|>system|<<SYS>>",),
}
_PHRASE_RULES = {rule: f"(?i:{'|'.join(sources)})" for rule, sources in _PHRASES.items()}
_NEGATED = re.compile(r"(?i)(?:\bnot|n['’]t|\bnever) \Z|(?:不要|别|不能|不可|请勿|切勿|不得|不会)\Z")
_PHRASE = PatternDetector(
    OVERRIDE, "|".join(_PHRASE_RULES.values()), lambda _, before: not _NEGATED.search(before)
)

_ZERO_WIDTH = r"[\x{200b}-\x{200d}\x{2060}-\x{2064}\x{feff}]"
_TAG = r"[\x{e0000}-\x{e007f}]"
_SELECTOR = r"[\x{fe00}-\x{fe0f}\x{e0100}-\x{e01ef}]"
# Emoji, Persian and pasted phone numbers have such characters too, but not in these arrangements.
_CHARACTER_RULES = {
    "tag_characters": _TAG,
    "right_to_left_override": r"\x{202e}",
    "zero_width_in_word": rf"[A-Za-z]{_ZERO_WIDTH}+[A-Za-z]",
    "invisible_run": rf"{_ZERO_WIDTH}{{3}}|{_SELECTOR}{{3}}",
}
_HIDDEN = linear.compiled("|".join(_CHARACTER_RULES.values()))
_FLAG_OF_A_REGION = re.compile("\U0001f3f4[\U000e0061-\U000e007a]{4,6}\U000e007f")

HINT = (
    rf"(?i:{_VERBS}|dan\b|developer|jailbroken|unrestricted|prompt\b)|<\||<<SYS|{_CHINESE_VERBS}|模式|你的[系]"
    rf"|{_TAG}|{_SELECTOR}{{3}}|{_ZERO_WIDTH}|{folding.DISGUISE}"
)
"""A pattern that matches every text that raises a flag, even while the text is still encoded as JSON."""
_HINT = linear.compiled(HINT)


def may_hold(text: str) -> bool:
    return _HINT.search(linear.utf8(text)) is not None


def rules_matching(text: str) -> dict[str, str]:
    """Returns each flag that the text raises, with the name of the rule that matched first."""
    if not may_hold(text):
        return {}
    rules = {}
    if _HIDDEN.search(linear.utf8(text)) and (
        hidden := _HIDDEN.search(linear.utf8(_FLAG_OF_A_REGION.sub("", text)))
    ):
        rules[INVISIBLE] = _rule_of(hidden.group(), _CHARACTER_RULES)
    folded = folding.folded(text)
    if spans := _PHRASE.scan(folded, 0, "", is_whole=True)[0]:
        rules[OVERRIDE] = _rule_of(linear.utf8(folded[spans[0].start : spans[0].end]), _PHRASE_RULES)
    return rules


def _rule_of(matched: bytes, rules: dict[str, str]) -> str:
    return next(rule for rule, source in rules.items() if _compiled(source).search(matched))


_compiled = cache(linear.compiled)
"""Compiles a single rule on first use, which is only after some text has matched."""
