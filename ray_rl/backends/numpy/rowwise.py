"""NumPy's backend for evaluation, where an episode must not depend on those that are played beside it.

BLAS chooses its kernel by a matrix's shape, so a row's product differs in its last bits from one batch to another. With
continuous actions that can grow into another return. A stack of one-row products has the same bits in any batch.
"""

from ray_rl.backends import NUMPY, Array
from ray_rl.backends.numpy.ops import NumpyBackend


class RowwiseBackend(NumpyBackend):
    def product(self, x: Array, kernel: Array) -> Array:
        return (x[:, None] @ kernel)[:, 0]

    def dense(self, x: Array, kernel: Array, bias: Array) -> Array:
        return self.product(x, kernel) + bias

    def conv2d(self, x: Array, kernel: Array, bias: Array, stride: tuple[int, int], same: bool = False) -> Array:
        images = [NUMPY.conv2d(x[row : row + 1], kernel, bias, stride, same) for row in range(len(x))]
        return self.concat(images, 0)
