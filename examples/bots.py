"""Scripted opponents for board games."""

import numpy as np

_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


def _connects_four(pieces: list[list[int]], row: int, column: int) -> bool:
    def run(down: int, right: int) -> int:
        """How many of the pieces follow the new one in this direction."""
        r = row + down
        c = column + right
        count = 0
        while 0 <= r < 6 and 0 <= c < 7 and pieces[r][c]:
            r += down
            c += right
            count += 1
        return count

    return any(run(down, right) + run(-down, -right) >= 3 for down, right in _DIRECTIONS)


def take_or_block(observation, mask):
    """Connect four: win at once if it can, or else stop the other from doing so, or else play at random."""
    board = observation["observation"]
    legal = np.flatnonzero(mask)
    landing = 5 - board.sum((0, 2))
    for plane in (0, 1):  # its own pieces, and then the other's
        pieces = board[..., plane].tolist()
        for column in legal:
            if _connects_four(pieces, int(landing[column]), int(column)):
                return column
    return np.random.choice(legal)
