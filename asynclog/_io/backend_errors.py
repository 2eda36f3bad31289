"""What the error of an fsspec back end means. Back ends are optional, so classes go by name."""

from __future__ import annotations

import errno
import re
from http import HTTPStatus

_ERRNOS = {
    "FileNotFoundError": errno.ENOENT,
    "PermissionError": errno.EACCES,
    "TypeError": errno.EINVAL,  # an unknown option
    # botocore
    "NoCredentialsError": errno.EACCES,
    "PartialCredentialsError": errno.EACCES,
    "ParamValidationError": errno.EINVAL,
    # Azure
    "ClientAuthenticationError": errno.EACCES,
    "ResourceNotFoundError": errno.ENOENT,
    # Google
    "DefaultCredentialsError": errno.EACCES,
    # paramiko
    "BadAuthenticationType": errno.EACCES,
    "BadHostKeyException": errno.EACCES,
    "PasswordRequiredException": errno.EACCES,
}

# These classes stand for passing failures too, and only the text tells a refusal.
_REFUSALS = {
    "OSError": r"Forbidden: ",  # gcsfs
    "AuthenticationException": r"Authentication failed\.",  # paramiko
    "error_perm": r"53[02]|55[03]",  # ftplib
}


def errno_of(error: Exception) -> int:
    """`ENOENT`, `EACCES` or `EINVAL` where a person is needed, and `EIO` where a retry may work."""
    for kind in type(error).__mro__:
        if kind.__name__ in _ERRNOS:
            return _ERRNOS[kind.__name__]
        if kind.__name__ in _REFUSALS and re.match(_REFUSALS[kind.__name__], str(error)):
            return errno.EACCES
    # As Azure, gcsfs and aiohttp call it.
    statuses = (getattr(error, name, None) for name in ("status_code", "status", "code"))
    status = next(filter(None, statuses), None)
    return errno.EACCES if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) else errno.EIO
