"""Rooms with real-valued positions, drawn as a text map."""

from typing import Any

import numpy as np
from scipy import ndimage

from uom_lib.checks import Flags, Floats, Ints, as_number, frozen
from uom_lib.compiling import compiled
from uom_lib.domains.starcraft import MAP
from uom_lib.experience.domain import Domain

MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))
_STRIDE, _NOISE, _GOAL_X, _GOAL_Y, _WIDTH, _HEIGHT, _WALLS = range(7)


@compiled
def _is_free(x: float, y: float, settings: Floats) -> bool:
    width, height = settings[_WIDTH], settings[_HEIGHT]
    inside = 0 <= x < width and 0 <= y < height
    return inside and not settings[_WALLS + int(x) * int(height) + int(y)]


@compiled
def _in_goal(state: Floats, settings: Floats) -> bool:
    return int(state[0]) == settings[_GOAL_X] and int(state[1]) == settings[_GOAL_Y]


@compiled
def _move(
    state: Floats, action: int, task: int, settings: Floats, rng: np.random.Generator
) -> tuple[float, bool, bool]:
    (dx, dy), stride, noise = MOVES[action], settings[_STRIDE], settings[_NOISE]
    x = state[0] + stride * dx + rng.uniform(-noise, noise)
    y = state[1] + stride * dy + rng.uniform(-noise, noise)
    if _is_free(x, y, settings):
        state[0], state[1] = x, y
    at_goal = _in_goal(state, settings)
    return -1.0 if settings[_GOAL_X] >= 0 else 0.0, at_goal, at_goal


@compiled
def _begin(state: Floats, placed: bool, settings: Floats, rng: np.random.Generator) -> int:
    while not placed:
        state[0], state[1] = settings[_WIDTH] * rng.random(), settings[_HEIGHT] * rng.random()
        placed = _is_free(state[0], state[1], settings)
    return 0


def _read_walls(layout: Any) -> Flags:
    rows = (
        [line.strip() for line in layout.strip().split("\n")] if isinstance(layout, str) else layout
    )
    if not isinstance(rows, list | tuple) or not all(isinstance(row, str) for row in rows):
        raise ValueError(f"layout is {layout!r}; pass lines of text with '#' for walls.")
    if len(widths := sorted({len(row) for row in rows})) != 1:
        raise ValueError(
            f"layout has lines of lengths {widths}; make them equally long, with '.' for floor."
        )
    walls = np.array([[cell == "#" for cell in row] for row in rows[::-1]]).T
    if walls.all():
        raise ValueError("layout has no floor; mark at least one cell with '.'.")
    return frozen(walls)


class Rooms(Domain):
    """A point that moves through rooms. By default there is no reward and no termination.

    The state is (x, y) in cells from the bottom left corner. Actions 0 to 3 move up, right, down
    and left. A move that would end in a wall or off the map stays put. Episodes start uniformly
    over the floor.

    Parameters
    ----------
    layout
        Lines of equal length, top row first: ``#`` is a wall, and any other character is floor.
        By default, the four rooms of the StarCraft mission.
    goal
        A point (x, y). If given, each step costs 1, and arriving in its cell ends the episode.
    stride, noise
        The length of a move, and the half-width of the uniform noise on each axis. Their sum is
        at most 1, so that no move jumps a wall.
    max_steps
        Episodes are truncated after this many steps.
    start
        A state, or states of shape (m, 2) from which episodes start in turn.

    Attributes
    ----------
    walls
        Shape (width, height): ``walls[i, j]`` covers i ≤ x < i + 1 and j ≤ y < j + 1.

    Examples
    --------
    >>> env = ul.domains.Rooms(["..#..", ".....", "..#.."], noise=0, start=[1.25, 1.5])
    >>> _ = env.reset()
    >>> env.step(1)[0]
    array([1.75, 1.5 ])
    >>> env.room([[0.5, 0.5], [4.5, 0.5], [2.5, 0.5]])
    array([ 0,  1, -1])
    """

    _move, _begin = staticmethod(_move), staticmethod(_begin)

    def __init__(
        self,
        layout: Any = None,
        *,
        goal: Any = None,
        stride: float = 0.5,
        noise: float = 0.15,
        max_steps: int = 500,
        start: Any = None,
    ) -> None:
        self.walls = _read_walls(MAP if layout is None else layout)
        stride, noise = as_number("stride", stride, 0), as_number("noise", noise, 0)
        if stride + noise > 1:
            raise ValueError(
                f"stride is {stride:g} and noise is {noise:g}, so a move could jump a wall; "
                "keep their sum at most 1."
            )
        settings = [stride, noise, -1, -1, *self.walls.shape, *self.walls.flat]
        super().__init__([0, 0], self.walls.shape, 4, settings, max_steps, start)
        if goal is not None:
            if len(points := self._as_starts("goal", goal)) != 1:
                raise ValueError(f"goal has shape {points.shape}; pass one point, (x, y).")
            self._settings[[_GOAL_X, _GOAL_Y]] = np.floor(points[0])

    @property
    def stride(self) -> float:
        """The length of a move."""
        return float(self._settings[_STRIDE])

    @property
    def noise(self) -> float:
        """The half-width of the noise on each axis."""
        return float(self._settings[_NOISE])

    def room(self, states: Any) -> Ints:
        """The room, from 0, of each of ``states``, shape (m, 2) or (2,); −1 in a wall or outside.

        Rooms are what is left connected without the doorways, which are cells between two facing
        walls. A doorway counts as part of the nearest room.
        """
        solid = np.pad(self.walls, 1, constant_values=True)
        doorways = solid[:-2, 1:-1] & solid[2:, 1:-1] | solid[1:-1, :-2] & solid[1:-1, 2:]
        rooms, _ = ndimage.label(~self.walls & ~doorways)
        _, nearest = ndimage.distance_transform_edt(rooms == 0, return_indices=True)
        rooms = np.where(self.walls, -1, np.maximum(rooms[tuple(nearest)] - 1, 0))
        cells = np.clip(np.floor(self._as_states(states)), -1, self.walls.shape) + 1
        return np.pad(rooms.astype(np.int64), 1, constant_values=-1)[tuple(cells.astype(int).T)]

    def _allows(self, states: Floats) -> Any:
        return self.room(states) >= 0
