"""What a plugin's tests are written with. A failure is an `AssertionError`, for any test runner."""

from ferrule.testing.checking import assert_close, check
from ferrule.testing.data import noise

__all__ = ["assert_close", "check", "noise"]
