import importlib.util

import pytest

from embervm.vm import native
from embervm.vm.runtime import tiering

tiering.Tier.is_strict = True
# So that no test depends on the machine's speed, code moves up only by an engine or by `warm_up`.
tiering.perf_counter = lambda: 0.0
ENGINES = ["interpreter", "compiled", *["native"] * native.is_available()]


def pytest_collection_modifyitems(items):
    if importlib.util.find_spec("torch") is None:
        for item in items:
            if item.get_closest_marker("torch"):
                item.add_marker(pytest.mark.skip(reason="PyTorch is not installed"))


@pytest.fixture(params=ENGINES)
def engine(request, monkeypatch):
    """Runs a test on each engine. Script its functions inside the test."""
    monkeypatch.setenv("EMBERVM_ENGINE", request.param)
    return request.param
