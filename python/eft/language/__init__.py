"""The kernel language, `tl`. Its types are in `core`; its functions are whatever the compiler lists."""

from typing import TYPE_CHECKING, Any

from . import core, library, target_info  # noqa: F401

library.publish(__name__, core)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
