from sampling import call, floats, integers


def _dropout():
    return [call(floats(2, 3), 0.5, True), call(floats(2, 3), 0.5, False)]


_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")

SAMPLES = {
    **{name + suffix: _dropout for name in _DROPOUTS for suffix in ("", "_")},
    "native_dropout": _dropout,
    "randint": lambda: [call(0, 5, [2])],
    "randint_like": lambda: [call(integers(2), 0, 5)],
    "random_": lambda: [call(integers(2), 0, 5)],
    "rrelu": lambda: [call(floats(4, low=-1), training=True)],
    "_rrelu_slopes": lambda: [call(floats(4, low=-1), training=True)],
    "rrelu_with_noise": lambda: [call(floats(4, low=-1), floats(4), training=True)],
}
