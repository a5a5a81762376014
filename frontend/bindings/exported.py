"""A `.pt2` file as Python code sees it."""

from __future__ import annotations

import io
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NoReturn

from embervm.frontend.archive.container.reader import Container, opened
from embervm.frontend.archive.exported.loader import ExportedClass, instantiate, weights_of
from embervm.frontend.archive.exported.package import read_checkpoint, read_package
from embervm.frontend.archive.exported.pytrees import Kind
from embervm.frontend.archive.exported.schema import Program
from embervm.frontend.bindings.patches import ScriptMethod, module_tree
from embervm.frontend.bindings.wrappers import ScriptModule
from embervm.ops.core.modes import Mode, switched
from embervm.ops.core.tensor import Tensor
from embervm.vm.ir.graph import Graph
from embervm.vm.ir.objects import ScriptObject


def _class_of(root: ScriptObject) -> ExportedClass:
    assert isinstance(root._script_type, ExportedClass)
    return root._script_type


class ExportedFunction(ScriptMethod):
    """Takes its arguments as they were given at export, and gives results in their containers."""

    def __init__(self, root: ScriptObject) -> None:
        super().__init__(_class_of(root).methods["forward"], root)
        self._method = ScriptMethod(self._function, root)  # which takes them all by position
        self._run = self._method._run
        self._convention = convention = _class_of(root).convention
        is_flat = all(tree.kind is Kind.LEAF for tree in convention.arguments)
        self._flat_count = convention.positional if is_flat and not convention.keywords else None
        self._restore = convention.result.restorer()

    def __call__(self, /, *args: object, **keywords: object) -> Any:
        if keywords or len(args) != self._flat_count:
            args = self._arranged(args, keywords)
        result = self._method(*args)
        return self._restore(result) if self._restore else result

    def _arranged(
        self, args: tuple[object, ...], keywords: dict[str, object]
    ) -> tuple[object, ...]:
        convention = self._convention
        if len(args) != convention.positional or keywords.keys() != set(convention.keywords):
            positional = convention.names[: convention.positional]
            raise ValueError(
                f"it was exported with the positional arguments {positional} and the keywords "
                f"{convention.keywords}, but is given {len(args)} and {list(keywords)}"
            )
        given = [*args, *(keywords[name] for name in convention.keywords)]
        parts = zip(convention.arguments, given, convention.names)
        return tuple([tree.arranged(value, name) for tree, value, name in parts])


class _WeightHolder(ScriptModule):
    """A submodule of an exported program, whose code is all in the root's graph."""

    def forward(self, *args: object, **keywords: object) -> NoReturn:
        raise NotImplementedError(
            "a submodule of an exported program has only weights, and cannot be called or hooked"
        )

    register_forward_hook = register_forward_pre_hook = forward
    register_full_backward_hook = register_full_backward_pre_hook = forward


class ExportedModule(ScriptModule):
    """The module of an exported program. `jit.save` writes it as a TorchScript archive."""

    def _bind(self, object_: ScriptObject) -> None:
        super()._bind(object_)
        forward = vars(self)["forward"] = ExportedFunction(object_)
        self._patches.methods[forward._function] = forward
        for module in module_tree(object_):
            if module.wrapper is None:
                object.__new__(_WeightHolder)._bind(module)

    def train(self, mode: bool = True) -> NoReturn:
        raise NotImplementedError(
            "an exported program keeps the mode that it was exported in; "
            "train() and eval() cannot change that"
        )

    def __reduce__(self) -> tuple[object, ...]:
        weights = {name: t if t.is_leaf else t.detach() for name, t in weights_of(self._compiled())}
        return _module, (_class_of(self._c).program, weights)


def _module(program: Program, weights: dict[str, Tensor]) -> ExportedModule:
    (module := object.__new__(ExportedModule))._bind(instantiate(program, weights))
    return module


class ExportedProgram:
    """What `export.load` gives. `module()` is the thing to call."""

    def __init__(self, container: Container) -> None:
        with switched(Mode.INFERENCE, False):
            package = read_package(container)
            self._module = _module(package.program, package.weights)
        self._sample_inputs, self.extra_files = package.sample_inputs, package.extra_files
        self.opset_version = package.program.opsets

    def module(self) -> ExportedModule:
        return self._module

    def __call__(self, *args: object, **keywords: object) -> NoReturn:
        raise RuntimeError("an ExportedProgram cannot be called; call its module()")

    def __str__(self) -> str:
        return _class_of(self._module._c).source.text

    @property
    def graph(self) -> Graph:
        return self._module.graph

    @cached_property
    def example_inputs(self) -> object:
        """The `(args, kwargs)` that it was exported with; None if the file lacks them."""
        with opened(io.BytesIO(self._sample_inputs)):  # for the limits of a load
            return read_checkpoint(self._sample_inputs)

    def _sample_arguments(self) -> tuple[object, ...]:
        """`example_inputs`, as the compiled method takes them."""
        match self.example_inputs:
            case [tuple(args), dict(keywords)]:
                return ExportedFunction(self._module._c)._arranged(args, keywords)
        return ()

    @property
    def state_dict(self) -> dict[str, Tensor]:
        return self._module.state_dict(keep_vars=True)

    @property
    def constants(self) -> dict[str, Tensor]:
        """The tensors that are not in the state dict."""
        state = self.state_dict
        return {name: tensor for name, tensor in weights_of(self._module._c) if name not in state}

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        return self._module.named_parameters()

    def parameters(self) -> Iterator[Tensor]:
        return self._module.parameters()

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        return self._module.named_buffers()

    def buffers(self) -> Iterator[Tensor]:
        return self._module.buffers()
