"""The certificates for a connection to Redis."""

from proxy.config.section import FilePath, Section


class Tls(Section):
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
