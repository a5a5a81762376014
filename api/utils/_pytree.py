"""Nested lists, tuples and dicts as a flat list of leaves, and back."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class TreeSpec:
    """A tree without its leaves. A leaf's `type` is None."""

    type: Callable[..., object] | None = None
    keys: tuple[object, ...] | None = None  # of a dict
    children: tuple[TreeSpec, ...] = ()

    @property
    def num_leaves(self) -> int:
        return sum(child.num_leaves for child in self.children) if self.type else 1

    def _filled(self, leaves: Iterator[object]) -> object:
        if self.type is None:
            return next(leaves)
        items = [child._filled(leaves) for child in self.children]
        if self.keys is not None:
            return self.type(zip(self.keys, items))
        return self.type(*items) if hasattr(self.type, "_fields") else self.type(items)


def tree_flatten(tree: object) -> tuple[list[object], TreeSpec]:
    leaves: list[object] = []

    def describe(node: object) -> TreeSpec:
        kind = type(node)
        if isinstance(node, dict) and kind in (dict, OrderedDict):
            return TreeSpec(kind, tuple(node), tuple(map(describe, node.values())))
        if isinstance(node, list | tuple) and (kind in (list, tuple) or hasattr(node, "_fields")):
            return TreeSpec(kind, None, tuple(map(describe, node)))
        leaves.append(node)
        return TreeSpec()

    return leaves, describe(tree)


def tree_unflatten(leaves: Iterable[object], treespec: TreeSpec) -> object:
    given = list(leaves)
    if len(given) != treespec.num_leaves:
        raise ValueError(f"the tree has {treespec.num_leaves} leaves, but {len(given)} were given")
    return treespec._filled(iter(given))


def tree_leaves(tree: object) -> list[object]:
    return tree_flatten(tree)[0]


def tree_map(func: Callable[[object], object], tree: object) -> object:
    leaves, treespec = tree_flatten(tree)
    return tree_unflatten(map(func, leaves), treespec)
