"""IR back to source, in the dialect of archives."""

from embervm.frontend.printing.functions import function_text
from embervm.frontend.printing.unit import Unit

__all__ = ["Unit", "function_text"]
