"""The kernel language, `tl`. Its types are in `core`; its functions are whatever the compiler lists."""

from typing import TYPE_CHECKING, Any

from . import aggregates, core, library, target_info  # noqa: F401

library.publish(__name__, core)
vars(core)["_aggregate"] = aggregates.aggregate  # Libraries import it by this name too.

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
