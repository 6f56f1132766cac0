"""The one variable that holds a server's secret, or a client's token."""

import os
import re

from setfleet.core.errors import InputError

TOKEN_VARIABLE = "SETFLEET_TOKEN"
ROLES = ("robot", "operator", "viewer")  # a role's token begins with its name and a dash
_SHORTEST = 16  # characters, once other machines can guess at it


def secret() -> str:
    """Empty if there is none. A role's token, exported for a client, must not become the key to a server."""
    given = os.environ.get(TOKEN_VARIABLE, "").strip()
    return "" if re.fullmatch(f"({'|'.join(ROLES)})-[0-9a-f]{{32}}", given) else given


def strong_secret(purpose: str) -> str:
    if len(given := secret()) < _SHORTEST:
        raise InputError(
            f"{purpose}, set {TOKEN_VARIABLE} to a secret of at least {_SHORTEST} characters; "
            "`openssl rand -hex 32` makes one"
        )
    return given
