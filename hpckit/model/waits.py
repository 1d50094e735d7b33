"""Fixed waits, which an environment variable can change so that tests need not sit through them."""

import os

from hpckit.model.errors import HpckitError


def wait_s(variable: str, default_s: float) -> float:
    """Return the seconds that the environment variable gives, or else the default."""
    try:
        return float(os.environ.get(variable) or default_s)
    except ValueError:
        raise HpckitError(f"{variable} is '{os.environ[variable]}'. Set it to a number of seconds.") from None
