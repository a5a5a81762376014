"""Short forms of benchmarks/endurance.py, which count objects where it weighs memory."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import racing
import scenarios
from endurance import advance, deviation, growth

import embervm as torch
from embervm.ops.core import types
from embervm.ops.core.tensor import storage_of
from embervm.vm.runtime import background


@pytest.mark.parametrize(
    ("scenario", "steps"),
    [
        (scenarios.arrays, 1000),
        (scenarios.tensors_without_grad, 1000),
        (scenarios.training, 50),
        (scenarios.changing_weights, 100),
        (scenarios.endless_scales, 4100),
        (scenarios.errors, 200),
        (scenarios.under_limits, 200),
        (scenarios.short_lived_threads, 300),
        (scenarios.loading, 8),
        (scenarios.scripting, 8),
    ],
)
def test_a_scenario_leaves_no_objects_behind(scenario, steps, monkeypatch):
    monkeypatch.setattr(background.hurry, "is_on", True)  # so that moving up is in the warm-up
    run = scenario()
    assert growth(advance(run, steps), advance(run, steps)).objects < steps


def test_endless_sizes_fill_only_bounded_caches():
    run = scenarios.endless_sizes()
    period = 1025  # more than any cache by size holds
    assert growth(advance(run, period), advance(run, period)).objects < period


def test_forced_engines_drop_their_code(engine):
    run = scenarios.new_machine_code()
    assert growth(advance(run, 5), advance(run, 5)).objects < 5


def test_a_hot_stream_agrees_with_the_interpreter(engine):
    model, chunks = torch.jit.script(scenarios.Detector()), scenarios.noise()
    advance(map(model, chunks), 20)
    assert engine == "interpreter" or "a variant has served" in torch.jit.explain(model)
    assert deviation(model, chunks, []) < 1e-5


def test_a_long_tape_is_freed_at_once_and_without_recursion():
    state = torch.ones(1, requires_grad=True).sin()
    oldest = weakref.ref(state.grad_fn)
    for _ in range(20_000):
        state = state.sin()
    holder = [state]
    del state
    gc.disable()
    size = threading.stack_size(4 << 20)
    try:
        assert oldest() is not None
        (thread := threading.Thread(target=holder.clear)).start()
        thread.join()
        assert oldest() is None
    finally:
        threading.stack_size(size)
        gc.enable()


@pytest.mark.parametrize("is_loaded", [False, True], ids=["scripted", "loaded"])
def test_eight_threads_race_from_the_first_call(engine, is_loaded):
    assert racing.race(engine, is_loaded, 16) == 8 * 16


@pytest.mark.parametrize("is_loaded", [False, True], ids=["scripted", "loaded"])
def test_eight_threads_race_while_the_engine_changes(is_loaded):
    assert racing.race("", is_loaded, 48) == 8 * 48


def on_eight_threads(work):
    start, interval = threading.Barrier(8), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda _: (start.wait(), work())[1], range(8)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    ("fresh", "derive"),
    [
        (lambda: types.Type("T"), types.list_of),
        (lambda: torch.ones(1), storage_of),
        (lambda: torch.ones(1, requires_grad=True), lambda x: (-x).grad_fn.next_functions[0][0]),
    ],
    ids=["type", "storage", "accumulator"],
)
def test_what_is_made_at_first_use_is_made_once(fresh, derive):
    sources = [fresh() for _ in range(3000)]
    results = on_eight_threads(lambda: list(map(derive, sources)))
    assert all(len(set(map(id, made))) == 1 for made in zip(*results))


def test_every_thread_adds_to_a_shared_gradient():
    weights = [torch.ones(100_000, requires_grad=True) for _ in range(20)]
    on_eight_threads(lambda: [weight.sum().backward() for weight in weights])
    assert all((weight.grad == 8).all() for weight in weights)
