"""An array that can be hashed and compared, as the fields of a module must be."""

import dataclasses

import numpy as np
from numpy.typing import DTypeLike


@dataclasses.dataclass(frozen=True)
class Constant:
    """An array that is held as its bytes, so that it can be hashed and compared. `np.asarray` gives a copy back."""

    data: bytes = dataclasses.field(repr=False)
    dtype: np.dtype
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: np.ndarray) -> "Constant":
        """Return the constant that has the contents, the dtype and the shape of `array`."""
        return cls(array.tobytes(), array.dtype, array.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(np.frombuffer(self.data, self.dtype).reshape(self.shape), dtype)
