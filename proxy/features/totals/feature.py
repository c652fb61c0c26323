"""The entry point of running totals. The rest of the feature is imported only if one is configured."""

from typing import Self, cast

from proxy.core.context import BuildContext
from proxy.core.feature import Feature


class TotalsFeature(Feature):
    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self | None:
        if not context.config.totals:
            return None
        from proxy.features.totals.hooks import TotalsHooks

        return cast(Self, TotalsHooks(context))


FEATURE = TotalsFeature
