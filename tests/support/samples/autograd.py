from sampling import call, floats


def _loss_and_leaf():
    leaf = floats(2).requires_grad_()
    return (leaf * leaf).sum(), leaf


def _backward():
    (first, _), (second, _), (third, leaf) = (_loss_and_leaf() for _ in range(3))
    return [
        call(first, None, None, False),
        call([second], None, None, False),
        call([third], None, None, False, [leaf]),
    ]


def _grad():
    loss, leaf = _loss_and_leaf()
    return [call([loss], [leaf], None, None, False, False)]


SAMPLES = {"backward": _backward, "grad": _grad, "retain_grad": lambda: [call(_loss_and_leaf()[0])]}
