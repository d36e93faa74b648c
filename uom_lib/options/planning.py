"""Values of policies over options, and best policies, from option models and any reward."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from uom_lib.checks import (
    SLACK,
    Flags,
    Floats,
    Ints,
    Matrix,
    as_columns,
    as_distribution,
    as_flags,
    as_floats,
    as_matrix,
    as_number,
    as_policy,
    frozen,
)
from uom_lib.options.bellman import Choices
from uom_lib.options.least_squares import Origin, require_fixed_point, sum_of_outer_products
from uom_lib.options.models import OptionModel
from uom_lib.solvers import dense, require_an_end, solve_discounted, with_int32_indices

Models: TypeAlias = Sequence[OptionModel] | Mapping[int, OptionModel]
Numbered: TypeAlias = dict[int, OptionModel]


def by_number(models: Models) -> tuple[Numbered, int]:
    """The models by option number, and their common number of features."""
    if not isinstance(models, Mapping | Sequence) or not models:
        raise ValueError(f"models is {models!r}; pass a list or dict of one or more OptionModels.")
    numbered = dict(models if isinstance(models, Mapping) else enumerate(models))
    for o, model in numbered.items():
        if not (isinstance(o, int | np.integer) and o >= 0 and isinstance(model, OptionModel)):
            raise ValueError(
                f"models has the key {o!r}, with a {type(model).__name__}; pass OptionModels "
                "under option numbers from 0, as in list(learner.models_.values())."
            )
    kinds = sorted({(model.n_features, model.gamma) for model in numbered.values()})
    if len(kinds) > 1:
        raise ValueError(f"models differ in (n_features, gamma): {kinds}; make them agree.")
    return dict(sorted(numbered.items())), kinds[0][0]


def _require_tabular(numbered: Numbered, remedy: str) -> None:
    for o, model in numbered.items():
        if not model.tabular:
            raise ValueError(f"models[{o}] has features that overlap; {remedy}.")


def _chance_of_stopping(p: Matrix) -> Floats:
    """The row sums of ``p``, which must hold discounted probabilities."""
    totals = p @ np.ones(p.shape[1])
    least = min(p.min(), 0)
    if least < -SLACK or totals.max() > 1 + SLACK:
        raise ValueError(
            f"models have an M with least entry {least:.3g} and largest column sum "
            f"{totals.max():.7g}, so it does not hold probabilities; use one-hot features, and "
            "learn with a step size of at most 1."
        )
    return totals


def require_payable(f: Floats, left: Flags) -> None:
    """Refuse a reward that stands out only in states that no option leaves, such as a goal."""
    if left.all() or not left.any():
        return
    low, high, unpaid = f[left].min(axis=0), f[left].max(axis=0), f[~left]
    # Pay that is like the rest, such as a cost for every step, is no mistake.
    stands_out = (unpaid != 0) & (abs(unpaid - (low + high) / 2) > 2 * (high - low))
    if stands_out.any():
        state = np.flatnonzero(~left)[stands_out.nonzero()[0][0]]
        raise ValueError(
            f"f pays for leaving state {state}, which no option ever leaves, so it would never be "
            "paid. To pay on arrival, pass mdp.expected_reward(options, f, on='arrival'), or for "
            "learned models fit_reward(phi, next_phi @ f, option). Otherwise, make it zero there."
        )


def _states_left(numbered: Numbered, starts: dict[int, Ints], n: int) -> Flags:
    """The states that some option leaves, on its way from one of its ``starts``."""
    visits = sum(numbered[o].U @ np.bincount(at, minlength=n) for o, at in starts.items())
    return np.asarray(visits != 0)


def reward_weights(f: Any, options: Sequence[int], left: Flags) -> dict[int, Floats]:
    """``f`` for each option, whether it was given once or per option."""
    n = len(left)
    if isinstance(f, list | tuple) and f and all(isinstance(item, np.ndarray) for item in f):
        if len(f) != max(options) + 1:
            raise ValueError(
                f"f is a list of {len(f)} arrays; pass one per option, {max(options) + 1}, "
                "or a dict by option number. Several rewards are the columns of one array."
            )
        f = dict(enumerate(f))
    if sparse.issparse(f) or not isinstance(f, Mapping):  # a DOK matrix is a dict too
        require_payable(shared := as_columns("f", f, n), left)
        return dict.fromkeys(options, shared)
    if missing := [o for o in options if o not in f]:
        raise ValueError(f"f has nothing for option {missing[0]}; pass weights for every model.")
    weights = {o: as_columns(f"f[{o}]", f[o], n) for o in options}
    if len(shapes := sorted({item.shape for item in weights.values()})) > 1:
        raise ValueError(f"f holds shapes {shapes}; give every option the same number of rewards.")
    return weights


def _from_states(matrix: Matrix, states: Ints) -> Matrix:
    """What U or M predicts from each of ``states``, as rows; sparse if mostly zeros."""
    rows = matrix.T[states] if isinstance(matrix, np.ndarray) else matrix.T.tocsr()[states]
    is_sparse = sparse.issparse(rows) or 4 * np.count_nonzero(rows) < rows.size
    return sparse.csr_array(rows) if is_sparse else rows


def evaluate_policy(
    models: Models, f: Any, policy: Any, features: Any = None, start: Any = None
) -> Floats:
    """The value of a policy over options, for one reward or many (Yao et al. 2014, Theorem 3).

    Parameters
    ----------
    models
        A list of :class:`OptionModel`, or a dict of them by option number, such as a learner's
        ``models_``.
    f : (n,) or (n, k)
        Reward weights; with one-hot features, the expected reward of the step from each state.
        Where they depend on the option, pass a list of NumPy arrays or a dict, like ``models``.
        That is also how to pay on arrival: see ``FiniteMDP.expected_reward`` and
        :func:`fit_reward`. A reward that stands out only in a state that is never left is refused.
    policy : (states, options) or (states,)
        The chance of starting each option in each state, or the number of the option to start.
        A row of zeros, or −1, means that nothing more happens. Nor does it if an option is started
        where its model has no data (see ``never_left`` and ``never_started``).
    features : (states, n)
        Each state's features, unless they are one-hot.
    start : (states,)
        With ``features``, how often options start in each state; by default, equally often.

    Returns
    -------
    (n,) or (n, k)
        Each state's value; with ``features``, the weights θ that solve the paper's equation 5,
        so that the values are ``features @ theta``.

    Examples
    --------
    >>> swap = ul.exact_model([[0, 1], [1, 0]], continuation=0, gamma=0.5)
    >>> ul.evaluate_policy([swap], f=[3, 0], policy=[0, 0])
    array([4., 2.])
    """
    numbered, n = by_number(models)
    n_options = len(models) if isinstance(models, Sequence) else None
    if features is None:
        _require_tabular(numbered, "pass each state's features as features=")
        if start is not None:
            raise ValueError("start is given without features; one-hot values do not depend on it.")
        return _tabular_values(numbered, f, as_policy(policy, n, n_options))
    if (Phi := as_matrix("features", features)).shape[1] != n:
        raise ValueError(f"features has shape {Phi.shape}; the models need (states, {n}).")
    h = as_policy(policy, Phi.shape[0], n_options)
    mu = as_distribution("start", np.ones(len(h)) if start is None else start, len(h))
    return _linear_values(numbered, f, h, Phi, mu)


def _one_option_ahead(
    numbered: Numbered, f: Any, left: Flags, h: Floats, share: Callable[[Floats], Matrix]
) -> tuple[Floats, Matrix]:
    """The policy's return over one option, and where it leads: ``Σ share(h[:, o]) (Uᵀf, Mᵀ)``."""
    used = np.flatnonzero(h.any(axis=0)).tolist()
    if missing := [o for o in used if o not in numbered]:
        raise ValueError(f"policy starts option {missing[0]}, which has no model; add one.")
    weights = reward_weights(f, list(numbered), left)
    shares = {o: share(h[:, o]) for o in used} or {min(numbered): share(np.zeros(len(h)))}
    returns: Any = sum(shares[o] @ (numbered[o].U.T @ weights[o]) for o in shares)
    return returns, sum(shares[o] @ numbered[o].M.T for o in shares)


def _tabular_values(numbered: Numbered, f: Any, h: Floats) -> Floats:
    n = len(h)
    every_state = isinstance(f, np.ndarray) and f.shape == (n, n)  # asks for the occupancy
    left = every_state | _states_left(numbered, _starts(numbered, None, gaps=True), n)
    returns, onward = _one_option_ahead(
        numbered, f, left, h, lambda p: sparse.diags_array(p, format="csr")
    )
    totals = _chance_of_stopping(onward)
    if numbered[min(numbered)].gamma == 1:
        require_an_end("the policy", onward > 1e-12, totals < 1 - SLACK)
    return solve_discounted(onward, returns)


def _linear_values(numbered: Numbered, f: Any, h: Floats, Phi: Matrix, mu: Floats) -> Floats:
    """The θ of the paper's equation 5. Where the policy has no option, it is fitted to zero."""
    n, x = Phi.shape[1], (origin := Origin(Phi)).centred(Phi)
    returns, onward = _one_option_ahead(
        numbered, f, np.ones(n, bool), h, lambda p: sum_of_outer_products(x, Phi, mu * p)
    )
    C = dense(sum_of_outer_products(x, x, mu))
    A = origin.restored(C) - dense(onward)
    if numbered[min(numbered)].gamma == 1:
        require_fixed_point(origin.solve(A, C, origin.restored(C)))
    return origin.solve(A, C, returns.reshape(len(C), -1)).reshape(n, *returns.shape[1:])


def planning_step(theta: Any, phi: Any, model: OptionModel, b: Any, step_size: float) -> Floats:
    """One TD update of value weights, on an imagined run (Yao et al. 2014, section 5.3).

    It returns ``θ + α (bᵀφ + (Mφ)ᵀθ − φᵀθ) φ``. Repeated on starts and options drawn from a
    policy, it approaches the solution that :func:`evaluate_policy` finds directly.

    Parameters
    ----------
    theta : (n,) or (n, k)
        The value weights. They are not changed.
    phi : (n,)
        The features of the state where the option starts.
    model
        The option's model.
    b : the shape of theta
        Its return weights, such as ``model.return_weights(f)``.
    step_size
        α, which is not negative.

    Examples
    --------
    >>> swap = ul.exact_model([[0, 1], [1, 0]], continuation=0, gamma=0.5)
    >>> ul.planning_step([0, 2], [1, 0], swap, swap.return_weights([3, 0]), step_size=0.5)
    array([2., 2.])
    """
    if not isinstance(model, OptionModel):
        raise ValueError(f"model is a {type(model).__name__}; pass an OptionModel.")
    n = model.n_features
    theta, b, phi = as_columns("theta", theta, n), as_columns("b", b, n), as_floats("phi", phi, 1)
    if b.shape != theta.shape or len(phi) != n:
        raise ValueError(
            f"b has shape {b.shape} and phi {phi.shape}; pass {theta.shape} and ({n},)."
        )
    error = phi @ b + (model.M @ phi - phi) @ theta
    return theta + np.multiply.outer(phi, as_number("step_size", step_size, 0) * error)


class Solution(NamedTuple):
    """The best ``values``, and the ``policy`` that earns them: an option's number, or −1 for none.

    Both are read-only, and (states,) or (states, k).

    Examples
    --------
    >>> stay = ul.exact_model([[1.0]], continuation=0, gamma=0.5)
    >>> ul.value_iteration([stay], [1])
    Solution(values=array([2.]), policy=array([0]))
    """

    values: Floats
    policy: Ints


def _starts(numbered: Numbered, available: Any, gaps: bool) -> dict[int, Ints]:
    """Where each option may start. With ``gaps``, ``available`` may list options with no model."""
    known = {o: ~model.never_started for o, model in numbered.items()}
    if available is not None:
        n, width = len(known[min(known)]), max(known) + 1
        available = as_floats("available", available, 2)
        if (available[:, :width] if gaps else available).shape != (n, width):
            raise ValueError(f"available has shape {available.shape}; pass {(n, width)}.")
        known = {o: here & as_flags("available", available[:, o], n) for o, here in known.items()}
    return {o: np.flatnonzero(here) for o, here in known.items()}


class Planner:
    """:func:`value_iteration`, with the work that does not depend on the reward done once.

    Examples
    --------
    >>> stay, swap = (ul.exact_model(P, 0, gamma=0.5) for P in (np.eye(2), np.eye(2)[::-1]))
    >>> planner = ul.Planner([stay, swap])
    >>> planner.solve([0, 1]).policy, planner.solve([1, 0]).policy
    (array([1, 0]), array([0, 1]))
    """

    def __init__(self, models: Models, available: Any = None) -> None:
        numbered, n = by_number(models)
        _require_tabular(numbered, "value iteration needs one-hot ones; use policy_iteration")
        starts = _starts(numbered, available, gaps=isinstance(models, Mapping))
        self._n, self._left = n, _states_left(numbered, starts, n)
        self._occupancy = {o: _from_states(numbered[o].U, at) for o, at in starts.items()}
        blocks = [sparse.csr_array(_from_states(numbered[o].M, at)) for o, at in starts.items()]

        # A state with no option gets the choice −1, which pays nothing and leads nowhere.
        idle = np.ones(n, bool)
        idle[np.concatenate(list(starts.values()))] = False
        starts[-1], self._n_idle = np.flatnonzero(idle), int(idle.sum())
        blocks.append(sparse.csr_array((self._n_idle, n)))

        # There is one choice for each state and option that can start there, sorted by state.
        states = np.concatenate(list(starts.values()))
        options = np.repeat(list(starts), [len(at) for at in starts.values()])
        self._order = np.argsort(states, kind="stable")
        self._state, self._option = states[self._order], options[self._order]
        self._p = with_int32_indices(sparse.vstack(blocks, format="csr")[self._order])
        if _chance_of_stopping(self._p).max() > 1 - 1e-9:
            raise ValueError(
                f"models have gamma {numbered[min(numbered)].gamma:.12g}, and a column of M that "
                "sums to 1; value iteration needs a gamma below 1, such as 0.999999."
            )
        self._choices = Choices(self._p, self._state)

    def __repr__(self) -> str:
        return f"Planner({self._n} states, {len(self._occupancy)} options)"

    def _returns(self, f: Any) -> Floats:
        weights = reward_weights(f, list(self._occupancy), self._left)
        returns = [u @ weights[o] for o, u in self._occupancy.items()]
        returns.append(np.zeros((self._n_idle, *returns[0].shape[1:])))
        return np.concatenate(returns).take(self._order, axis=0)

    def _solve(self, returns: Floats, tolerance: float = 1e-10) -> tuple[Floats, Ints]:
        tolerance = as_number("tolerance", tolerance, 0, 1)
        if not (largest := np.abs(returns).max(initial=0)) < 1e290:
            raise ValueError(f"f gives returns of {largest:g}, which is too large; rescale it.")
        return self._choices.solve(returns, tolerance)

    def solve(self, f: Any, tolerance: float = 1e-10) -> Solution:
        """The best values and options for reward weights ``f``."""
        values, chosen = self._solve(self._returns(f), tolerance)
        return Solution(frozen(values, copy=False), frozen(self._option[chosen], copy=False))

    def option_values(self, f: Any, values: Any = None) -> Floats:
        """The worth of running each option and then earning ``values``; −inf where it cannot start.

        By default ``values`` are the best ones, as from :meth:`solve`. The shape is (states,
        options), or (states, options, k) for k rewards.
        """
        returns = self._returns(f)
        values = as_columns(
            "values", self._solve(returns)[0] if values is None else values, self._n
        )
        if values.shape[1:] != returns.shape[1:]:
            raise ValueError(f"values has shape {values.shape}; pass a column for each reward.")
        Q = np.full((self._n, max(self._occupancy) + 2, *values.shape[1:]), -np.inf)
        Q[self._state, self._option] = returns + self._p @ values
        return Q[:, :-1]


def value_iteration(
    models: Models, f: Any, available: Any = None, tolerance: float = 1e-10
) -> Solution:
    """The best policy over options, and its values, for one reward or many.

    Features must be one-hot (for any others, use :func:`policy_iteration`), and γ below 1. Learned
    models are taken at their word, so the values are only as good as they are.

    For primitive actions, include the models of
    ``mdp.primitive_options()``. :class:`Planner` saves time when rewards arrive one by one.

    Parameters
    ----------
    models, f
        As for :func:`evaluate_policy`. U and M may be dense or sparse.
    available : (states, options) bool
        Where each option may start; by default everywhere, since a model does not hold the
        initiation set. No option is started where its model has no data (``never_started``).
        A state with no option has value zero.
    tolerance
        The largest error allowed in any value, as a share of the largest value. Rounding limits
        it to about 1e-14 / (1 − γ).

    Returns
    -------
    Solution
        The pair ``(values, policy)``, each (states,) or (states, k).

    Examples
    --------
    >>> stay, swap = (ul.exact_model(P, 0, gamma=0.5) for P in (np.eye(2), np.eye(2)[::-1]))
    >>> ul.value_iteration([stay, swap], f=[0, 1])
    Solution(values=array([1., 2.]), policy=array([1, 0]))
    """
    return Planner(models, available).solve(f, tolerance)
