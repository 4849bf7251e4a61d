"""ONNX Runtime's options for a session and for a run."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ferrule.frontend import quoted
from ferrule_onnx.standin import environment, errors


class GraphOptimizationLevel(enum.IntEnum):
    """The first two are `opt_level` 0 and 1, and the rest are 2."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Ferrule runs one kernel at a time under either."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """Ferrule keeps to the model's order under each."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Entries(dict[str, str]):
    def __missing__(self, key: str) -> NoReturn:
        raise RuntimeError(f"the options have no entry {quoted(key)}")


@dataclass(slots=True)
class SessionOptions:
    """The first two become `threads` and `opt_level`. The rest cannot change a result.

    Attributes:
        optimized_model_filepath: Gets a copy of the model, for programs that open it later.
    """

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    entries: dict[str, str] = field(default_factory=_Entries, init=False, repr=False)
    pinned_sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Only `session.disable_cpu_ep_fallback` has an effect."""
        self.entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """What was added under this key."""
        return self.entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fix the inputs' dimensions of this name."""
        self.pinned_sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Such dimensions stay dynamic, which accepts this size too."""

    def register_custom_ops_library(self, path: str) -> None:
        """The library is not loaded. A model that needs one of its operators is refused."""

    def add_initializer(self, *_: object) -> NoReturn:
        """Refused, because ignoring it would run other weights than the caller means."""
        raise errors.NotImplemented(
            "Ferrule takes weights only from the model; save these in it, or as its external data"
        )

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer


@dataclass(slots=True, eq=False)
class RunOptions:
    """Only `terminate` has an effect: no run starts while it is set."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    entries: dict[str, str] = field(default_factory=_Entries, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """None has an effect."""
        self.entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """What was added under this key."""
        return self.entries[key]


def compile_options(settings: SessionOptions) -> dict[str, Any]:
    """The options of `ferrule.compile`. ONNX Runtime's own `SessionOptions` serve as well."""
    if not hasattr(settings, "graph_optimization_level"):
        raise errors.InvalidArgument(
            f"`sess_options` must be a SessionOptions, not a {type(settings).__name__}"
        )
    return {
        **environment.defaults,
        "threads": max(settings.intra_op_num_threads, 0) or None,
        "opt_level": min(int(settings.graph_optimization_level), 2),
    }
