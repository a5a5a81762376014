"""The operators, one family to a file. Importing this package fills the table."""

import importlib
import pkgutil

from embervm.ops.core.collector import declaring
from embervm.ops.dispatch.functions import install_tensor_methods

with declaring():
    for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(_family.name)

    install_tensor_methods()
