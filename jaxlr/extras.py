"""Libraries that only some users install."""

from importlib import import_module
from types import ModuleType


def require(module: str, purpose: str, extra: str, package: str | None = None) -> ModuleType:
    """Imports `module`, or says which extra holds it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = package or module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {package}, from jaxlr's extra {extra!r}; run: pip install {package}"
        ) from error
