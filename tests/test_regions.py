"""Regions, in worlds whose rooms are known."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.cluster.hierarchy import is_valid_linkage
from sklearn.metrics import adjusted_rand_score

import uom_lib as ul
from uom_lib.discovery.regions import find_regions
from uom_lib.graphs.merging import roots


def tabular(edges, n_nodes):
    source, target = np.transpose(edges).astype(float)
    steps = ul.Transitions(source, None, target)
    return ul.graph_from_nodes(np.arange(n_nodes)[:, None], steps), steps


def clique(nodes):
    return 9 * [(a, b) for a in nodes for b in nodes]


@pytest.fixture(scope="module")
def rooms():
    env = ul.domains.Rooms()
    return env, ul.collect(env, 50_000, hold=5, seed=7)


@pytest.mark.parametrize(("every", "n_nodes"), [(1, 100), (1, 1500), (5, 400), (25, 100)])
def test_an_open_arena_is_one_region_at_any_frame_rate(rng, every, n_nodes):
    heading = rng.normal(0, 0.15, 30_000).cumsum()
    free = 0.0025 * np.c_[np.cos(heading), np.sin(heading)].cumsum(axis=0) + 0.5
    track = abs(free % 2 - 1)[::every]
    steps = ul.Transitions(track[:-1], None, track[1:])
    assert find_regions(ul.fige(steps, n_nodes), steps).n_clusters == 1


@pytest.mark.parametrize("n_nodes", [100, 400, 2000])
@pytest.mark.parametrize("n_clusters", [None, 4])
def test_the_four_rooms_are_found_on_a_graph_of_any_size(rooms, n_nodes, n_clusters):
    env, steps = rooms
    parts = find_regions(ul.fige(steps, n_nodes, 5), steps, n_clusters)
    assert parts.n_clusters == 4
    assert adjusted_rand_score(parts.assign(steps.states), env.room(steps.states)) > 0.9
    assert is_valid_linkage(abs(parts.merges))
    assert adjusted_rand_score(roots(parts.merges[:-3], n_nodes), parts.labels) == 1
    assert ul.plot.merge_tree(parts).collections


@pytest.mark.parametrize("n_places", [9000, 50_000])
def test_the_steps_given_are_those_that_count_and_rare_jumps_do_not(rooms, rng, n_places):
    env, steps = rooms
    arrivals = steps.next_states.copy()
    arrivals[::500] = rng.permutation(arrivals[::500])
    glitchy = ul.Transitions(steps.states, None, arrivals)
    places = steps.states[:n_places]
    graph = ul.fige(ul.Transitions(places, None, places), 300)  # it has no edge between two cells
    labels = find_regions(graph, glitchy).assign(steps.states)
    assert adjusted_rand_score(labels, env.room(steps.states)) > 0.9


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_a_space_without_passages_is_one_region(name):
    steps = ul.collect(gym.make(name), 10_000, hold=3, seed=0)
    assert find_regions(ul.fige(steps, 400), steps).n_clusters == 1


def test_a_one_way_door_parts_two_rooms():
    graph, steps = tabular(clique(range(5)) + clique(range(5, 10)) + 9 * [(4, 5)], 10)
    assert find_regions(graph, steps).labels.tolist() == [0] * 5 + [1] * 5


def test_pieces_stay_apart_but_crumbs_and_unvisited_nodes_join_the_nearest():
    graph, steps = tabular([(0, 1), *clique(range(3, 33)), *clique(range(33, 63))], 64)
    expected = [0] * 33 + [1] * 31
    assert find_regions(graph, steps).labels.tolist() == expected
    assert find_regions(graph, steps, 2).labels.tolist() == expected
    with pytest.warns(UserWarning, match="2 separate pieces; returning 2"):
        assert find_regions(graph, steps, 1).labels.tolist() == expected


def test_any_number_of_regions_can_be_asked_for():
    graph, steps = tabular(clique(range(4)) + clique(range(4, 7)), 7)
    assert [find_regions(graph, steps, k).n_clusters for k in range(2, 8)] == [*range(2, 8)]
    with pytest.warns(UserWarning, match="returning 7"):
        find_regions(graph, steps, 10**9)
    with pytest.raises(ValueError, match="n_clusters is 0"):
        find_regions(graph, steps, 0)


@pytest.mark.parametrize("n_nodes", [1, 3])
def test_steps_that_never_change_cell_give_one_region(n_nodes):
    assert find_regions(*tabular([(v, v) for v in range(n_nodes)], n_nodes)).n_clusters == 1
