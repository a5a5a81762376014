"""The operators, one family to a file. Importing this package fills the table."""

import importlib
import pkgutil

from embervm.ops.functions import install_tensor_methods
from embervm.ops.importing import declaring

with declaring():
    for _family in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{_family.name}")

    install_tensor_methods()
