"""The keys under `audit`."""

from pydantic import Field

from proxy.config.section import FilePath, Section
from proxy.config.values import Duration, Size


class Audit(Section):
    dir: FilePath | None = None
    retention: Duration = 180 * 86400.0
    segment_size: Size = 64 * 1024**2
    compress_after: Duration = 86400.0
    claims: list[str] = Field(default_factory=list)
    text: bool = False
    readers: list[str] = Field(default_factory=lambda: ["auditor"])
