"""The keys under `policy`, and the modes in which its decisions apply."""

from typing import Literal

from proxy.config.section import FilePath, Section
from proxy.config.values import BaseUrl, Duration, Secret

Mode = Literal["enforce", "observe"]


class Policy(Section):
    """The keys under `policy`: where the user's own rules come from."""

    dir: FilePath | None = None
    bundle: FilePath | None = None
    opa: BaseUrl | None = None
    token: Secret | None = None
    timeout: Duration = 1.0
    history: bool | None = None
    shadow: FilePath | None = None
