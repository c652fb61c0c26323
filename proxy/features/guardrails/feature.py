"""The entry point of guardrails. The rest of the feature is imported only if one is configured."""

from typing import Self, cast

from proxy.core.context import BuildContext
from proxy.core.feature import Feature


class GuardrailsFeature(Feature):
    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self | None:
        if not context.config.guardrails:
            return None
        from proxy.features.guardrails.hooks import GuardrailHooks

        return cast(Self, GuardrailHooks(context, cast(GuardrailHooks | None, previous)))


FEATURE = GuardrailsFeature
