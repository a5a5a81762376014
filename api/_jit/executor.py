"""The settings of TorchScript's executor and fusers, which serving code often changes.

embervm has none of those, and its results do not depend on how it fuses. So each setting is only
kept, for code that reads it back or restores it. But optimising can be turned off.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from embervm.ops.core.modes import Mode, get_mode, set_mode

T = TypeVar("T")

_FUSERS = ("fuser0", "fuser1", "fuser2", "fuser3", "none")


@dataclass
class Setting(Generic[T]):
    value: T

    def get(self) -> T:
        return self.value

    def set(self, value: T) -> T:
        """Return what it was."""
        before, self.value = self.value, value
        return before


_strategy = Setting([("STATIC", 2), ("DYNAMIC", 10)])
_onednn = Setting(False)
onednn_fusion_enabled = _onednn.get


def enable_onednn_fusion(enabled: bool) -> None:
    _onednn.set(enabled)


def set_fusion_strategy(strategy: Sequence[tuple[str, int]]) -> list[tuple[str, int]]:
    """Return the strategy that was set before."""
    if any(kind not in ("STATIC", "DYNAMIC") for kind, _ in strategy):
        raise RuntimeError("a fusion strategy is a list of ('STATIC' or 'DYNAMIC', depth)")
    return _strategy.set(list(strategy))


@contextmanager
def fuser(name: str) -> Iterator[None]:
    if name not in _FUSERS:
        raise ValueError(f"the fuser must be one of {', '.join(_FUSERS)}, not {name!r}")
    yield


# The names in `torch._C` that change a setting and that read it, without their `_jit_`.
_SWITCHES: dict[tuple[str, str], Setting[bool] | Setting[int]] = {
    ("set_profiling_mode", ""): Setting(True),
    ("set_profiling_executor", ""): Setting(True),
    ("set_num_profiled_runs", "get_num_profiled_runs"): Setting(1),
    ("set_bailout_depth", ""): Setting(12),
    ("override_can_fuse_on_cpu", "can_fuse_on_cpu"): Setting(True),
    ("override_can_fuse_on_gpu", "can_fuse_on_gpu"): Setting(True),
    ("set_texpr_fuser_enabled", "texpr_fuser_enabled"): Setting(True),
    ("set_texpr_dynamic_shape_enabled", "texpr_dynamic_shape_enabled"): Setting(False),
    ("texpr_set_fallback_allowed", "texpr_fallback_allowed"): Setting(False),
    ("set_texpr_reductions_enabled", "texpr_reductions_enabled"): Setting(False),
    ("set_te_must_use_llvm_cpu", "get_te_must_use_llvm_cpu"): Setting(True),
    ("set_nvfuser_enabled", "nvfuser_enabled"): Setting(False),
    ("set_llga_enabled", "llga_enabled"): _onednn,
    ("set_autocast_mode", ""): Setting(True),
}
SWITCHES = {
    f"_jit_{name}": method
    for names, setting in _SWITCHES.items()
    for name, method in zip(names, (setting.set, setting.get))
    if name
} | {
    "_jit_set_fusion_strategy": set_fusion_strategy,
    "_set_graph_executor_optimize": partial(set_mode, Mode.OPTIMISED),
    "_get_graph_executor_optimize": lambda: get_mode(Mode.OPTIMISED),
}
