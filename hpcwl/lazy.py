"""Libraries that take tenths of a second to import, and that many commands never use."""

from importlib import import_module
from typing import Any


class _Library:
    """Imports its module when a name in it is first asked for."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._name), name)


camb: Any = _Library("camb")
grf: Any = _Library("glass.grf")
healpy: Any = _Library("healpy")
