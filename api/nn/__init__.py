"""Modules, layers and their functional forms."""

from embervm.nn import functional as functional
from embervm.nn import init as init
from embervm.nn import utils as utils
from embervm.nn.modules import *
from embervm.nn.parameter import Buffer as Buffer
from embervm.nn.parameter import Parameter as Parameter
from embervm.nn.parameter import UninitializedBuffer as UninitializedBuffer
from embervm.nn.parameter import UninitializedParameter as UninitializedParameter
