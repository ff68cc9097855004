"""eft under Triton's name.

`knobs`, `language`, `runtime`, `testing` and `tools` are eft's own modules. The rest is only for the drop-in.
"""

import _eft_hook

import eft
from eft import *  # noqa: F403
from eft import knobs  # noqa: F401

from . import backends, compiler, errors  # noqa: F401
from .compiler import compile  # noqa: F401
from .errors import TritonError  # noqa: F401

__version__ = _eft_hook.VERSIONS["triton"]
__eft_version__ = eft.__version__

eft.language.library.answer_to(__name__)

# Needed only if some other sitecustomize, put ahead of ours on PYTHONPATH, kept that one from running.
_eft_hook.activate()
