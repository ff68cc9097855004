"""The base of every error that a kernel raises."""

from eft import EftError as TritonError

__all__ = ["TritonError"]
