"""Puts a history into the one order that every provider accepts."""

from adapters.translation.neutral import Media, Part, Text, ToolCall, ToolResult, Turn, Untranslatable


def tidy(turns: list[Turn]) -> list[Turn]:
    """Returns the turns without empty text, with alternating roles, and each result right after its call."""
    tidied: list[Turn] = []
    waiting: dict[str, list[Turn]] = {}
    """The turns into which the results of each call's id go."""
    for turn in turns:
        if turn.role != "user" and turn.every(Media):
            raise Untranslatable(f"an image or a file in a message of the role {turn.role!r}")
        for part in turn.parts:
            if isinstance(part, ToolResult) and waiting.get(part.call_id):
                waiting[part.call_id].pop(0).parts.append(part)
            elif not isinstance(part, Text) or part.text.strip():
                _append(tidied, turn.role, part, waiting)
    return _joined(tidied)


def _append(tidied: list[Turn], role: str, part: Part, waiting: dict[str, list[Turn]]) -> None:
    """Adds one part. An assistant's turn is always followed by one for results, which may stay empty."""
    if role != "assistant":
        tidied.append(Turn(role, [part]))
        return
    if len(tidied) < 2 or tidied[-2].role != "assistant" or tidied[-1].parts:
        tidied += [Turn("assistant", []), Turn("user", [])]
    tidied[-2].parts.append(part)
    if isinstance(part, ToolCall):
        slots = waiting.setdefault(part.id, [])
        slots[:] = [slot for slot in slots if slot is tidied[-1]] + [tidied[-1]]


def _joined(turns: list[Turn]) -> list[Turn]:
    joined: list[Turn] = []
    for turn in turns:
        if joined and joined[-1].role == turn.role:
            joined[-1].parts += turn.parts
        elif turn.parts:
            joined.append(turn)
    return joined


def without_system(turns: list[Turn]) -> tuple[list[str], list[Turn]]:
    """Returns the system texts and the other turns, for an API that takes instructions only in front."""
    system = [part.text for turn in turns if turn.role == "system" for part in turn.every(Text)]
    rest = _joined([turn for turn in turns if turn.role != "system"])
    if not rest or rest[-1].role != "user":  # It would be taken for a prefilled response.
        raise Untranslatable("a history that does not end with the user's message or a tool's result")
    return system, rest
