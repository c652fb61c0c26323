"""Lets a text that the provider has signed be masked, and still verify in the next turn.

When masking changes such a text, the caller gets a seal in place of the signature. The seal holds the
original text and signature, encrypted. Both are put back when the caller's history returns.
"""

from collections.abc import Callable, Iterable
from copy import deepcopy

from adapters.errors import Malformed
from adapters.formats.contract import OWN_MARK, ResponseFilter
from adapters.formats.places import member_of
from adapters.json_text import JsonObject

SEAL_PREFIX = "SidegateSeal"
"""The start of every seal. It keeps a seal valid base64, as some clients require of a signature."""
_SIGNED_TYPES = ("thinking", "compaction", "reasoning", "reasoning.text", "reasoning.summary")
"""The only blocks in which a seal is opened, since a provider may show any other part of a request again."""


def signature_key(block: JsonObject) -> str:
    """Returns the name of the member that vouches for the block's text, or nothing if it has none.

    A compaction summary is the provider's only copy of the history, so it is sealed even if it is unsigned.
    """
    kind, signature = block.get("type"), block.get("signature")
    if kind not in (*_SIGNED_TYPES, "signature_delta", "compaction_delta"):
        return ""
    if signature and isinstance(signature, str) and not signature.startswith(OWN_MARK):
        return "signature"
    return "encrypted_content" if kind.startswith("compaction") and block.get("content") else ""


def copy_if_signed(block: JsonObject) -> JsonObject | None:
    """Returns what `seal_if_changed` needs once the block has been masked."""
    return deepcopy(block) if signature_key(block) else None


async def seal_if_changed(block: JsonObject, original: JsonObject | None, guard: ResponseFilter) -> None:
    """Replaces the block's signature with a seal if masking has made it differ from `original`."""
    if original is not None and original != block:
        changed = {name: value for name, value in original.items() if block.get(name) != value}
        await seal(block, changed, guard)


async def seal(carrier: JsonObject, originals: JsonObject, guard: ResponseFilter) -> None:
    """Replaces the signature in `carrier` with a seal of itself and of these members."""
    key = signature_key(carrier)
    carrier[key] = SEAL_PREFIX + await guard.encrypted({key: carrier.get(key)} | originals)


def unseal(
    lists: Iterable[list[JsonObject]], decrypted: Callable[[str], JsonObject | None], dropped: set[str]
) -> bool:
    """Restores each sealed block in these lists of a request, and returns whether there was one.

    Thinking whose seal cannot be opened is removed, since the provider would refuse the request over it.
    """
    changed = False
    for blocks in lists:
        kept: list[JsonObject] = []
        for block in blocks:
            key = signature_key(block)
            if not key or not member_of(block, key).startswith(SEAL_PREFIX):
                kept.append(block)
                continue
            changed = True
            while kept and _is_fragment_of(block, kept[-1]):  # The seal has the whole text.
                kept.pop()
            if originals := decrypted(block[key].removeprefix(SEAL_PREFIX)):
                kept.append({name: each for name, each in (block | originals).items() if name != key or each})
            elif block.get("type") == "compaction":
                raise Malformed(
                    "its compaction block was masked for another caller, for another upstream or under "
                    "another key, so the provider's summary cannot be restored"
                )
            else:
                dropped.add("reasoning")
        blocks[:] = kept
    return changed


def _is_fragment_of(block: JsonObject, earlier: JsonObject) -> bool:
    """Returns whether `earlier` is a fragment of the same block.

    Some clients send a streamed block back as the fragments that they got, with the signature last.
    """
    is_alike = all(earlier.get(key) == block.get(key) for key in ("type", "index"))
    return is_alike and block.get("type") in ("reasoning.text", "thinking") and not earlier.get("signature")
