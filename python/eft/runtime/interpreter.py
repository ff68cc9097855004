"""eft has no interpreter: CPU tensors run on its own back end."""


class InterpretedFunction:
    """No function is one. torch asks each kernel whether it is."""
