"""NumPy's backend for evaluation, where an episode must not depend on those that are played beside it.

BLAS chooses its kernel by a matrix's shape, so a row's product differs in its last bits from one batch to another. With
continuous actions that can grow into another return. A stack of one-row products has the same bits in any batch.
"""

from ray_rl.backends.base import Array
from ray_rl.backends.numpy.ops import NumpyBackend, windows_of


class RowwiseBackend(NumpyBackend):
    def product(self, x: Array, kernel: Array) -> Array:
        return (x[:, None] @ kernel)[:, 0]

    def dense(self, x: Array, kernel: Array, bias: Array) -> Array:
        return self.product(x, kernel) + bias

    def conv2d(self, x: Array, kernel: Array, bias: Array, stride: tuple[int, int], same: bool = False) -> Array:
        windows = windows_of(x, kernel.shape[:2], stride, same)
        patches = windows.reshape(len(x), -1, kernel[..., 0].size)  # a matrix for each image
        outputs = patches @ kernel.reshape(-1, len(bias)) + bias
        return outputs.reshape(*windows.shape[:3], -1)
