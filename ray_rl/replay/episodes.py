"""Which of a ring's rows make up each episode, so that any of them is found without following links."""

import numpy as np

from ray_rl.core.fragment import rank_in_lane
from ray_rl.replay.ring import Ring

_TURNS = 2  # of the ring, after which the index is made afresh, to drop the episodes that are gone
_ROOM_FOR_A_ROW = 4  # an episode's lists double, so all of them together take less than this for each of its rows
INDEX_BYTES = 2 * 8 + _TURNS * _ROOM_FOR_A_ROW * 4  # for each row of a ring: its episode and place, and the lists


class EpisodeIndex:
    """Each episode has a list of its rows' slots, in order. The lists lie in one array, and move when they are full.

    It reads only the ring's links and flags. So an episode ends wherever its steps cannot be followed further, as at a
    lost runner or a gap in a checkpoint, and begins with the oldest of its rows that has not been overwritten.
    """

    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        self._episode = np.zeros(ring.capacity, np.int64)  # by slot
        self._place = np.zeros(ring.capacity, np.int64)  # by slot: in its episode's list
        self._clear()

    def extent(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many rows of its episode come before each of these, and how many after."""
        self._update()
        slots = ids % self._ring.capacity
        episode = self._episode[slots]
        place = self._place[slots]
        return place - self._overwritten[episode], self._length[episode] - 1 - place

    def beside(self, ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The slots of the rows that are this much later in the same episodes, or as near to that as there are any."""
        self._update()
        slots = ids % self._ring.capacity
        episode = self._episode[slots]
        place = np.clip(self._place[slots] + offsets, self._overwritten[episode], self._length[episode] - 1)
        return self._lists[self._start[episode] + place]

    def _clear(self) -> None:
        ring = self._ring
        most = _TURNS * ring.capacity
        self._first = ring.oldest  # the first id that it has taken in
        self._oldest = ring.oldest  # the ring's, as of the last update
        self._end = ring.oldest
        self._unlinked = np.zeros(0, np.int64)  # the ids of rows that were the last in their lanes
        self._episodes = 0
        self._start, self._room, self._length, self._overwritten = np.zeros((4, most), np.int64)  # by episode
        self._lists = np.zeros(_ROOM_FOR_A_ROW * most, np.min_scalar_type(ring.capacity))
        self._used = 0

    def _update(self) -> None:
        ring = self._ring
        if self._end == ring.end:
            return
        if self._end < ring.oldest or ring.end - self._first > _TURNS * ring.capacity:
            self._clear()
        ids = np.arange(self._end, ring.end)
        self._end = -1  # so that it is made afresh after an interruption
        np.add.at(self._overwritten, self._episode[np.arange(self._oldest, ring.oldest) % ring.capacity], 1)
        self._oldest = ring.oldest
        if len(ids):
            self._append(ids % ring.capacity, self._episodes_of(ids))
        self._end = ring.end

    def _episodes_of(self, ids: np.ndarray) -> np.ndarray:
        """The number of each new row's episode, which is a new one unless a row leads to it."""
        ring = self._ring
        sources = np.concatenate([self._unlinked[self._unlinked >= ring.oldest], ids])
        links = ring.get("link", sources)
        self._unlinked = sources[links == 0]
        targets = sources + links
        ends = np.where(ring.get("is_step", targets), ring.get("terminated", sources), False)
        goes_on = (links > 0) & ring.get("is_step", sources) & ~ring.get("first", targets) & ~ends
        before = np.full(len(ids), -1)
        before[targets[goes_on] - ids[0]] = sources[goes_on]

        episode = self._episode[before % ring.capacity]
        begins = np.flatnonzero(before < 0)
        episode[begins] = self._episodes + np.arange(len(begins))
        self._episodes += len(begins)
        earliest = np.where(before >= ids[0], before, ids) - ids[0]  # among the new rows. Each pass doubles its reach
        while not np.array_equal(further := earliest[earliest], earliest):
            earliest = further
        return episode[earliest]

    def _append(self, slots: np.ndarray, episode: np.ndarray) -> None:
        grown, added = np.unique(episode, return_counts=True)
        lengths = self._length[grown] + added
        full = lengths > self._room[grown]
        self._move(grown[full], 2 * lengths[full])
        place = self._length[episode] + rank_in_lane(episode)
        self._lists[self._start[episode] + place] = slots
        self._length[grown] = lengths
        self._episode[slots] = episode
        self._place[slots] = place

    def _move(self, episodes: np.ndarray, rooms: np.ndarray) -> None:
        starts = self._used + rooms.cumsum() - rooms
        self._used += int(rooms.sum())
        lengths = self._length[episodes]
        places = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
        held = self._lists[np.repeat(self._start[episodes], lengths) + places]
        self._lists[np.repeat(starts, lengths) + places] = held
        self._start[episodes] = starts
        self._room[episodes] = rooms
