"""Turns recording or replay on, if the command line has opened a cassette."""

from typing import Any, Self

from proxy.core.context import BuildContext
from proxy.core.feature import Feature


class RecordingFeature(Feature):
    """Builds a `Recorder` in its own place, so that the recorder is imported only when it is used."""

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Any:
        if (cassette := context.host.options.get("cassette")) is None:
            return None
        from proxy.features.recording.recorder import Recorder

        return Recorder(cassette)


FEATURE = RecordingFeature
