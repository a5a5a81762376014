"""`torch.jit.annotations`: names for the annotations of scripts."""

from typing import Any, Dict, List, Optional, Tuple, Union  # noqa: UP035

from embervm.frontend.semantics.scope import BROADCASTING_LISTS
from embervm.ops.core.tensor import Tensor
from embervm.vm.ir.objects import Future

__all__ = ["Any", "Dict", "Future", "List", "Optional", "Tensor", "Tuple", "Union"]

globals().update(BROADCASTING_LISTS)
