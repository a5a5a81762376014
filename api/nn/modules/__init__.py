"""The layers, one topic to a file.

The script compiler compiles each `forward`, and what that calls, from its source. So these methods
keep to what scripts can say, and a branch on one of a class's `__constants__` is decided then.
"""

from typing import TYPE_CHECKING

from embervm.nn.modules.activation import *
from embervm.nn.modules.attention import *
from embervm.nn.modules.batchnorm import *
from embervm.nn.modules.conv import *
from embervm.nn.modules.dropout import *
from embervm.nn.modules.embedding import *
from embervm.nn.modules.lazy import *
from embervm.nn.modules.linear import *
from embervm.nn.modules.loss import *
from embervm.nn.modules.normalization import *
from embervm.nn.modules.padding import *
from embervm.nn.modules.pooling import *
from embervm.nn.modules.reshaping import *
from embervm.nn.modules.rnn import *
from embervm.nn.modules.transformer import *
from embervm.vm.runtime.containers import ModuleDict as ModuleDict
from embervm.vm.runtime.containers import ModuleList as ModuleList
from embervm.vm.runtime.containers import ParameterDict as ParameterDict
from embervm.vm.runtime.containers import ParameterList as ParameterList
from embervm.vm.runtime.containers import Sequential as Sequential
from embervm.vm.runtime.module import Module as Module

if not TYPE_CHECKING:  # keeps the names of these files out of `nn`
    from embervm.nn.modules import utils as utils

    __all__ = [name for name, value in globals().items() if isinstance(value, type)]
