"""The entry point of the history of calls. The rest of the feature is imported only if it is kept."""

from typing import Self, cast

from proxy.core.context import BuildContext
from proxy.core.feature import Feature
from proxy.policy.history import is_kept


class HistoryFeature(Feature):
    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self | None:
        if not is_kept(context.config, context.engine):
            return None
        from proxy.features.history.hooks import HistoryHooks

        return cast(Self, HistoryHooks(context))


FEATURE = HistoryFeature
