"""A pytree of arrays as one vector."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlr.check.arrays import as_numpy, copy_like, entry_name, is_float, working_dtype


class Flat(NamedTuple):
    """A pytree's leaves by name, in floats of their own dtypes, beside the leaves as given."""

    leaves: dict[str, np.ndarray]
    given: list[Any]
    structure: Any

    @property
    def vector(self) -> np.ndarray:
        return np.concatenate([leaf.astype(float).ravel() for leaf in self.leaves.values()])

    @property
    def narrowest(self) -> np.dtype:
        return min((leaf.dtype for leaf in self.leaves.values()), key=lambda d: d.itemsize)

    def split(self, vector: Any) -> list[Any]:
        """A NumPy or JAX vector in the leaves' shapes and dtypes."""
        ends = np.cumsum([0, *(leaf.size for leaf in self.leaves.values())])
        held_as: Any = jax.dtypes.canonicalize_dtype if isinstance(vector, jax.Array) else np.dtype
        return [
            vector[start:end].reshape(leaf.shape).astype(held_as(leaf.dtype))
            for start, end, leaf in zip(ends, ends[1:], self.leaves.values(), strict=False)
        ]

    def tree(self, vector: np.ndarray) -> Any:
        """A fresh pytree of the caller's kind that holds `vector`."""
        return self.structure.unflatten(map(copy_like, self.split(vector), self.given, strict=True))

    def name(self, index: int) -> str:
        """How a report spells one entry of the vector."""
        for name, leaf in self.leaves.items():
            if index < leaf.size:
                return entry_name(name, np.unravel_index(index, leaf.shape))
            index -= leaf.size
        raise IndexError(index)


def flatten(name: str, tree: Any) -> Flat:
    """As in JAX, integers and Python's numbers take on the precision of the arrays beside them."""
    paths, structure = jax.tree.flatten_with_path(tree)
    given = {name + jax.tree_util.keystr(path): leaf for path, leaf in paths}
    leaves = {key: as_numpy(leaf) for key, leaf in given.items()}
    for key, leaf in leaves.items():
        if leaf.dtype.kind not in "iu" and not is_float(leaf):
            raise ValueError(f"{key} has dtype {leaf.dtype}, but must hold real numbers")
    if not any(leaf.size for leaf in leaves.values()):
        raise ValueError(f"{name} holds no numbers; give a number, an array or a pytree of them")
    typed = {k: v for k, v in leaves.items() if hasattr(given[k], "dtype") and is_float(v)}
    dtype = working_dtype(*typed.values())
    leaves = {key: typed.get(key, leaf.astype(dtype)) for key, leaf in leaves.items()}
    return Flat(leaves, list(given.values()), structure)


def require_finite(point: Flat) -> None:
    """Refuses a point with NaN or an infinity."""
    if not (finite := np.isfinite(point.vector)).all():
        index = int(finite.argmin())
        raise ValueError(f"{point.name(index)} is {point.vector[index]}, but must be finite")
