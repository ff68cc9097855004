"""eft under Triton's name.

`language`, `runtime`, `testing` and `tools` are eft's own modules. `backends` and `compiler` hold the little
of Triton's internals that torch imports.
"""

import _eft_hook

import eft
from eft import *  # noqa: F403

from . import backends, compiler, errors  # noqa: F401
from .compiler import compile  # noqa: F401
from .errors import TritonError  # noqa: F401

__version__ = _eft_hook.VERSIONS["triton"]
__eft_version__ = eft.__version__

# Needed only if some other sitecustomize, put ahead of ours on PYTHONPATH, kept that one from running.
_eft_hook.activate()
