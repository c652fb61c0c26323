"""Reads the private key with which a client signs its assertions (RFC 7523)."""

import base64
from pathlib import Path
from typing import NamedTuple

_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


class PrivateKey(NamedTuple):
    """A private key, with the header of the JWTs that it signs."""

    pem: bytes
    algorithm: str
    header: dict[str, str]


def read_private_key(path: Path, key_id: str | None) -> PrivateKey:
    """Returns the key in a PEM file, or raises ValueError. The header names a certificate there."""
    from cryptography import x509
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec, rsa

    try:
        content = path.read_bytes()
        key = serialization.load_pem_private_key(content, None)
        certificate = x509.load_pem_x509_certificate(content) if b"BEGIN CERTIFICATE" in content else None
    except OSError as error:
        raise ValueError(f"the file of `private_key` cannot be read: {error.strerror}") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ValueError("`private_key` must name a PEM file with a key that has no password") from None
    algorithm = _CURVES.get(key.curve.name) if isinstance(key, ec.EllipticCurvePrivateKey) else None
    if not (algorithm := "RS256" if isinstance(key, rsa.RSAPrivateKey) else algorithm):
        raise ValueError("`private_key` must be an RSA key, or one on the curve P-256, P-384 or P-521")
    header = {"kid": key_id} if key_id else {}
    if certificate:
        for name, digest in (("x5t", hashes.SHA1()), ("x5t#S256", hashes.SHA256())):
            header[name] = base64.urlsafe_b64encode(certificate.fingerprint(digest)).decode().rstrip("=")
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return PrivateKey(pem, algorithm, header)
