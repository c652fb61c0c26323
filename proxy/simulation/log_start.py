"""Finds the time from which a log has every call, since a replay must not take a missing call for none."""

import math
from contextlib import suppress
from pathlib import Path

from adapters.json_text import JsonObject
from proxy.audit.log import reader, segments
from proxy.audit.log.pieces import Segment
from proxy.audit.log.selection import Selection
from proxy.audit.query import search
from proxy.simulation.timeline import time_of


def complete_since(folder: Path, retention: float) -> float:
    """Returns the time before which calls may be missing, or minus infinity if each chain has its start."""
    firsts = (_first_of(list(paths.values())) for paths in segments.in_folder(folder).values())
    cuts = {each["chain"]: time_of(each) for each in firsts if each and each["seq"] > 1}
    # An idle chain may have nothing left but the records of its own expiry, which are recent.
    expired = search.events(folder, ["expired"]) if cuts else ()
    deleted_before = {each["chain"]: time_of(each) - retention for each in expired}
    return max((min(cut, deleted_before.get(chain, cut)) for chain, cut in cuts.items()), default=-math.inf)


def _first_of(paths: list[Path]) -> JsonObject | None:
    for path in paths:
        with suppress(FileNotFoundError):  # The segment has just expired.
            for piece in Segment(path).pieces(Selection()):
                if record := next(reader.parsed(piece.lines.split(b"\n")), None):
                    return record
    return None
