"""The entry point of MCP's sign-in. The rest of the feature is imported only if an endpoint can offer one."""

from typing import Self, cast

from proxy.core.context import BuildContext
from proxy.core.feature import Feature


class SignInFeature(Feature):
    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self | None:
        config = context.config
        has_server = any(
            each.kind == "mcp" and each.takes_callers_credentials for each in config.upstreams.values()
        )
        if not (has_server or (config.jwt and config.jwt.offers_sign_in)):
            return None
        from proxy.features.sign_in.hooks import SignIn

        return cast(Self, SignIn(context, cast(SignIn | None, previous)))


FEATURE = SignInFeature
