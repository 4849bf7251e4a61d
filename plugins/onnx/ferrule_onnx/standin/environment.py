"""What ONNX Runtime sets and reports for a whole process."""

from __future__ import annotations

_MODELLED_RELEASE = "1.32.0"

defaults: dict[str, int] = {}
"""Options of `ferrule.compile` for the sessions that are yet to be made."""


def get_version_string() -> str:
    """The release of ONNX Runtime whose API this follows, since packages test that."""
    return _MODELLED_RELEASE


def get_build_info() -> str:
    """What is really running."""
    return f"Ferrule, standing in for ONNX Runtime {_MODELLED_RELEASE}"


def set_seed(seed: int) -> None:
    """Seed the random operators of the sessions that are made from now on."""
    defaults["seed"] = seed % 2**63


def _without_effect(*_: object, **__: object) -> None:
    """Ferrule has no telemetry, logs through `logging`, and finds NVIDIA's libraries itself."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _without_effect
set_default_logger_severity = set_default_logger_verbosity = _without_effect
