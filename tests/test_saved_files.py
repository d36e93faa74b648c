"""Files that a released version wrote still open, whole. Never write tests/saved again."""

import json
from pathlib import Path

import numpy as np
import pytest

import uom_lib as ul

SAVED = Path(__file__).parent / "saved"


def test_a_model_of_format_1():
    model = ul.load(SAVED / "1-model.npz")  # the chain 0 → 1 → 2, stopping at 2
    np.testing.assert_allclose(model.return_weights([1, 10, 100]), [10, 10, 100])
    np.testing.assert_allclose(model.M[:, 0], [0, 0, 0.81])
    assert model.gamma == 0.9


def test_skills_of_format_1_with_their_steps_graph_and_partition():
    skills = ul.load(SAVED / "1-skills.npz")  # each move along a corridor of four states
    assert skills.steps.action_labels == ("left", "right")
    assert len(skills.steps) == 40
    assert sorted(skills.graph.nodes[:, 0]) == [0, 1, 2, 3]
    assert skills.partition.n_clusters == 2
    plan = skills.plan(lambda states: states[:, 0] == 3)
    np.testing.assert_allclose(plan.value([[0.0], [2.0]]), [8.1, 10], rtol=1e-6)


def test_a_sparse_model_of_format_1():
    model = ul.load(SAVED / "1-sparse-model.npz")
    assert model.M.toarray().tolist() == [[0, 0], [0.5, 0]]
    assert model.never_left.tolist() == [False, True]


@pytest.mark.parametrize("kind", ["transitions", "graph", "partition"])
def test_every_stored_array_of_format_1_is_kept_and_saved_again(kind, tmp_path):
    ul.load(SAVED / f"1-{kind}.npz").save(tmp_path / "again.npz")
    with np.load(SAVED / f"1-{kind}.npz") as old, np.load(tmp_path / "again.npz") as new:
        assert json.loads(new["manifest"].item())["version"] == 2
        for name in set(old) - {"manifest"}:
            assert any(np.array_equal(old[name], new[key]) for key in set(new) - {"manifest"})


def test_skills_of_format_2_keep_their_answers():
    skills = ul.load(SAVED / "2-skills.npz")  # x moves by 0.3 a, pays −x, and ends beyond 3.9
    plan, exit_plan = skills.plan(), skills.plan(lambda states: states[:, 0] > 3.9)
    np.testing.assert_allclose(plan.value([[1.0], [3.0]]), [-1.19761, -9.54174], rtol=1e-3)
    np.testing.assert_allclose(exit_plan.value([[1.0], [3.0]]), [0.397134, 0.797286], rtol=1e-3)
    np.testing.assert_allclose(plan.act([1.0]), [-0.98918179])
    surviving = skills.plan(lambda states: np.ones(len(states)))
    np.testing.assert_allclose(surviving.value([[1.0], [3.0]]), [10.0, 10.0], rtol=1e-6)


def test_skills_saved_now_give_the_same_answers(tmp_path):
    skills = ul.discover(ul.load(SAVED / "2-skills.npz").steps, gamma=0.9)
    skills.save(tmp_path / "again.npz")
    plans = (s.plan(lambda x: np.ones(len(x))) for s in (skills, ul.load(tmp_path / "again.npz")))
    np.testing.assert_array_equal(*(plan.values for plan in plans))
