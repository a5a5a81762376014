import numpy as np
from sampling import call, flags, floats


def _float_power():
    return [call(floats(3, dtype=np.float64), exponent) for exponent in (2, floats(3))]


SAMPLES = {
    "masked_fill": lambda: [call(floats(3), flags(3), floats())],
    "clamp": lambda: [call(floats(3), 0.3, 0.6), call(floats(3), floats(3, seed=1))],
    "prelu": lambda: [call(floats(2, 3), floats(3))],
    "glu": lambda: [call(floats(2, 4))],
    "float_power_": _float_power,
}
