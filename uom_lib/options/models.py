"""Universal option models (Yao et al. 2014, sections 3 and 4), and how to compute them exactly."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from uom_lib.checks import (
    SLACK,
    Flags,
    Floats,
    Matrix,
    as_chances,
    as_columns,
    as_distribution,
    as_flags,
    as_matrix,
    as_number,
    as_stochastic,
    frozen,
    require_small,
)
from uom_lib.options.least_squares import (
    Origin,
    is_diagonal,
    require_fixed_point,
    sum_of_outer_products,
)
from uom_lib.saving import Saveable
from uom_lib.solvers import dense, reachable, require_an_end, scale_columns, solve_discounted


@dataclass(frozen=True, eq=False, repr=False)
class OptionModel(Saveable):
    """What an option does, whatever the reward. It cannot be changed, and has ``save(path)``.

    Parameters
    ----------
    U : (n, n), dense or sparse
        ``U @ phi`` is the discounted sum of the features of the states that the option leaves,
        from a start with features ``phi``. With one-hot features, ``U.T`` is the occupancy u.
    M : (n, n), dense or sparse
        ``M @ phi`` is the discounted feature vector where it stops. With one-hot features,
        ``M.T`` is the terminal distribution p.
    gamma
        The discount that both were computed with.
    never_left : (n,) bool
        The features that no step of the option was seen to leave. They are given value zero.
    never_started : (n,) bool
        Those where no plan may start it; by default the same. The per-run rule also knows nothing
        of features that runs only passed through, and nothing starts in a terminal state.
    tabular
        Whether each state has one feature at most, as with one-hot features or a single tiling.
        Only then can a feature stand for a state, as :func:`value_iteration` needs.

    Examples
    --------
    >>> model = ul.OptionModel(U=[[1, 0], [0.9, 1]], M=[[0, 0], [0, 0]], gamma=0.9)
    >>> model.return_weights([0, 10])
    array([ 9., 10.])
    """

    U: Matrix
    M: Matrix
    gamma: float
    never_left: Flags = None  # type: ignore[assignment]
    never_started: Flags = None  # type: ignore[assignment]
    tabular: bool = True

    def __post_init__(self) -> None:
        U, M = as_matrix("U", self.U), as_matrix("M", self.M)
        n = U.shape[0]
        if not (n and U.shape == M.shape == (n, n)):
            raise ValueError(f"U has shape {U.shape} and M {M.shape}; both must be (n, n).")
        never_left = as_flags("never_left", self.never_left, n)
        vars(self).update(
            U=frozen(U),
            M=frozen(M),
            gamma=as_number("gamma", self.gamma, 0, 1),
            never_left=frozen(never_left),
            never_started=frozen(never_left | as_flags("never_started", self.never_started, n)),
            tabular=bool(self.tabular),
        )

    def __repr__(self) -> str:
        unseen = f", never_left={self.never_left.sum()}" if self.never_left.any() else ""
        return f"OptionModel(n_features={self.n_features}, gamma={self.gamma:g}{unseen})"

    @property
    def n_features(self) -> int:
        """n, which is the number of states if features are one-hot."""
        return int(self.U.shape[0])

    def return_weights(self, f: Any) -> Floats:
        """``U.T @ f``, for reward weights ``f`` of shape (n,) or (n, k) (Theorems 1 and 2).

        With one-hot features, ``f`` holds the expected reward of the step from each state, and
        the result is the option's return from each state.
        """
        return self.U.T @ as_columns("f", f, self.n_features)

    def traditional(self, f: Any) -> tuple[Floats, Matrix]:
        """The model (R, p) of Sutton et al. (1999) for one reward; rows are starts."""
        return self.return_weights(f), self.M.T


def _may_end(P: Matrix, c: Floats) -> Flags:
    """The states whose step may stop the option or end the episode."""
    return (P @ (1 - c) > 0) | (P.sum(axis=1) < 1 - SLACK)


def _dynamics(P: Any, continuation: Any, gamma: Any) -> tuple[Matrix, Floats, float]:
    P = as_stochastic("P", P)
    if P.shape[0] != P.shape[1]:
        raise ValueError(f"P has shape {P.shape}; pass a square matrix, (states, states).")
    c = as_chances("continuation", continuation, P.shape[0])
    if (gamma := as_number("gamma", gamma, 0, 1)) == 1:
        require_an_end("the option", scale_columns(P, c), _may_end(P, c))
    return P, c, gamma


def exact_model(P: Any, continuation: Any, gamma: float) -> OptionModel:
    """The tabular model of an option, from its dynamics (Yao et al. 2014, Definition 1).

    Parameters
    ----------
    P : (states, states), dense or sparse
        The option's transition matrix. What a row lacks of summing to 1 ends the episode.
        The model is dense, so there may be 10,000 states at most; :func:`option_returns`
        has no limit.
    continuation : (states,), or one number
        The chance that the option goes on after arriving in each state.
    gamma
        The discount, in [0, 1]. It may be 1 only if the option always ends.

    Examples
    --------
    >>> P = [[0, 1, 0], [0, 0, 1], [0, 0, 1]]
    >>> model = ul.exact_model(P, continuation=[1, 1, 0], gamma=0.9)
    >>> model.U[:, 0], model.M[:, 0]
    (array([1. , 0.9, 0. ]), array([0.  , 0.  , 0.81]))
    """
    rows = P.shape[0] if getattr(P, "shape", ()) else 0
    require_small("P", rows, "use option_returns, which never forms the model")
    P, c, gamma = _dynamics(P, continuation, gamma)
    u = solve_discounted(scale_columns(P, gamma * c), np.eye(len(c)))
    U = np.abs(u.T, order="C")  # rounding can leave a zero just below zero
    if (horizon := U.sum(axis=0).max()) > 1e15:
        message = f"The option lasts {horizon:.0e} discounted steps, so rounding swamps the result."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    M, stops = np.zeros(U.shape), np.flatnonzero(c < 1)
    M[stops] = scale_columns(P[:, stops], gamma * (1 - c[stops])).T @ U
    return OptionModel(frozen(U, copy=False), frozen(M, copy=False), gamma)


def option_returns(P: Any, continuation: Any, rewards: Any, gamma: float) -> Floats:
    """An option's return from every state, for many rewards at once, without forming ``U``.

    Chains, grids and dense matrices are factored once. Large well-mixed graphs, whose factors
    would fill in, are solved by iteration.

    Parameters
    ----------
    P, continuation, gamma
        As for :func:`exact_model`, with no limit on the size of a sparse ``P``.
    rewards : (states,) or (states, k)
        The expected reward of the step from each state. The result has the same shape.

    Examples
    --------
    >>> P = [[0, 1, 0], [0, 0, 1], [0, 0, 1]]
    >>> ul.option_returns(P, [1, 1, 0], rewards=[1, 10, 100], gamma=0.9)
    array([ 10.,  10., 100.])
    """
    P, c, gamma = _dynamics(P, continuation, gamma)
    return solve_discounted(scale_columns(P, gamma * c), as_columns("rewards", rewards, len(c)))


def model_from_sums(
    steps: tuple[Matrix, ...], runs: tuple[Matrix, ...] | None, origin: Origin, gamma: float
) -> OptionModel:
    """The linear model with ``A Uᵀ = C`` and ``A Mᵀ = B``, even if the sums are singular.

    ``steps`` is (A, C, B), as from ``least_squares_sums``. For the per-run rule, ``runs`` is
    ``(Σ φ₀φ₀ᵀ, Σ γ^T φ₀φ_Tᵀ)`` over finished runs, and M is the regression that they define.
    """
    A, C, B = steps
    starts, arrivals = runs or (C, B)
    origin.require_near(C)
    never_left, never_started = (
        origin.restored(origin.restored(gram).T).diagonal() <= 0 for gram in (C, starts)
    )
    # Only the features that were left matter, and they may be few of many.
    n = len(never_left)
    left = np.arange(n) if origin.far.size else np.flatnonzero(~never_left)
    rows = np.arange(C.shape[0]) if origin.far.size else left

    def solve(system: Matrix, gram: Matrix, right: Matrix) -> Matrix:
        right = origin.restored(right)
        reached = np.flatnonzero(abs(right).sum(axis=0))
        weights = origin.solve(
            dense(origin.restored(system)[np.ix_(rows, left)]),
            dense(gram[np.ix_(rows, rows)]),
            dense(right[np.ix_(rows, reached)]),
        )
        if n > 256 and 2 * len(left) <= n:
            i, j = weights.nonzero()
            return sparse.csr_array((weights[i, j], (reached[j], left[i])), shape=(n, n))
        whole = np.zeros((n, n))
        whole[np.ix_(reached, left)] = weights.T
        return frozen(whole, copy=False)

    U, M = solve(A, C, C), solve(starts if runs else A, starts, arrivals)
    if gamma == 1:
        require_fixed_point(U)
    tabular = not origin.far.size and is_diagonal(C)
    return OptionModel(U, M, gamma, never_left, never_started, tabular)


def exact_linear_model(
    P: Any,
    continuation: Any,
    features: Any,
    start: Any,
    gamma: float,
    transient: Literal["step", "run"] = "step",
) -> OptionModel:
    """The linear model that the learners converge to (Yao et al. 2014, section 4).

    Parameters
    ----------
    P, continuation, gamma
        As for :func:`exact_model`. Steps are weighted by how often runs take them, without
        discount, so the option must end from every state that it reaches.
    features : (states, n), dense or sparse
        Each state's features, 10,000 at most. They need not be independent.
    start : (states,), or one state
        The weight of each state as the start of a run.
    transient
        ``"step"`` fits M by TD at every step, as U is fitted. ``"run"`` regresses each run's
        discounted last features on its first (the paper's equation 4).

    Examples
    --------
    >>> P = [[0, 1, 0], [0, 0, 1], [0, 0, 1]]
    >>> model = ul.exact_linear_model(P, [1, 1, 0], np.ones((3, 1)), start=0, gamma=0.9)
    >>> model.U.round(3), model.M.round(3)
    (array([[1.818]]), array([[0.818]]))
    """
    if transient not in ("step", "run"):
        raise ValueError(f"transient is {transient!r}; pass 'step' or 'run'.")
    P, c, gamma = _dynamics(P, continuation, gamma)
    Phi, mu = as_matrix("features", features), as_distribution("start", start, len(c))
    if Phi.shape[0] != len(c) or not Phi.shape[1]:
        raise ValueError(f"features has shape {Phi.shape}; pass a row per state, ({len(c)}, n).")
    require_small("features", Phi.shape[1], "use fewer features")
    K = scale_columns(P, c)
    reached = reachable(K, mu > 0)
    if (endless := reached & ~reachable(K.T, _may_end(P, c))).any():
        raise ValueError(
            f"runs from start reach state {endless.argmax()} and then never end; "
            "make continuation less than 1 somewhere that they go."
        )
    K = scale_columns(K, reached.astype(float))
    visits = solve_discounted(K.T, mu).clip(0) * reached
    origin = Origin(Phi[np.flatnonzero(reached)])
    x = origin.centred(Phi)
    arrivals = scale_columns(P, gamma * (1 - c)) @ x
    C = sum_of_outer_products(x, x, visits)
    A = C - sum_of_outer_products(x, K @ x, gamma * visits)
    B, runs = sum_of_outer_products(x, arrivals, visits), None
    if transient == "run":
        last = solve_discounted(gamma * K, dense(arrivals))
        runs = sum_of_outer_products(x, x, mu), sum_of_outer_products(x, last, mu)
    return model_from_sums((A, C, B), runs, origin, gamma)
