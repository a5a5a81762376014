"""What the callers of regions need of them, without loading the compiler."""

from embervm.ops.core.dtypes import Array


class Arenas:
    """The temporary memory of one function's regions. Each running call has an arena to itself."""

    def __init__(self) -> None:
        self.idle: list[Array] = []
        self.regions = 0


class Declined(Exception):
    """A region has not computed its outputs. The kernels will, or will say what is wrong."""

    def __init__(self, is_out_of_range: bool) -> None:
        self.is_out_of_range = is_out_of_range
