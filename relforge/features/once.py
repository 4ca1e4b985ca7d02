"""A cached property. Before Python 3.12 the standard one locks its whole class, so scans would take turns."""

from collections.abc import Callable
from typing import Any


def once(method: Callable[[Any], Any]) -> Any:
    def get(self: Any) -> Any:
        if method.__name__ not in vars(self):
            vars(self)[method.__name__] = method(self)
        return vars(self)[method.__name__]

    return property(get, doc=method.__doc__)
