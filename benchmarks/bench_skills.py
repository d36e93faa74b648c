"""Partitions and the Q-learner, beside deeptime, igraph and plain Python."""

import heapq
import warnings
from collections import defaultdict

import gymnasium as gym
import igraph
import numpy as np
from deeptime.clustering import KMeans
from deeptime.markov import TransitionCountEstimator
from deeptime.markov.msm import MaximumLikelihoodMSM
from sklearn.metrics import rand_score

import uom_lib as ul
from benchmarks.harness import peak_memory, timed


def clumped_graph(n_nodes, dim, dtype=np.float64):
    """Four distant clumps. A step moves a little within its clump, or rarely into the next."""
    rng = np.random.default_rng(0)
    clump = rng.integers(4, size=(20 * n_nodes, 1))
    offset = rng.random((len(clump), dim))
    moved = np.clip(offset + rng.normal(0, 0.1 * dim**0.5, offset.shape), 0, 1)
    hop = rng.random(clump.shape) < 0.002
    states, later = (3 * clump + offset).astype(dtype), (3 * ((clump + hop) % 4) + moved)
    return ul.graph_from_nodes(states[:n_nodes], ul.Transitions(states, None, later))


def heap_partition(graph, n_clusters):
    """The same greedy merging with dictionaries and ``heapq``."""
    edges, n = graph.weights.tocoo(), len(graph.nodes)
    volume, members = graph.weights.sum(axis=1).tolist(), {v: [v] for v in range(n)}
    links = defaultdict(lambda: defaultdict(float))
    for a, b, w in zip(edges.row.tolist(), edges.col.tolist(), edges.data.tolist(), strict=True):
        if a != b:
            links[a][b] += w
            links[b][a] += 0

    def entry(a, b):
        there, back = links[a][b], links[b][a]
        return -(there + back) * (1 / (volume[a] + back) + 1 / (volume[b] + there)), a, b

    heap = [entry(a, b) for a in links for b in links[a] if b < a]
    heapq.heapify(heap)
    while heap and len(members) > n_clusters:
        _, a, b = heapq.heappop(heap)
        if a in members and b in members:
            union = len(volume)
            volume.append(volume[a] + volume[b])
            members[union] = members.pop(a) + members.pop(b)
            for old in a, b:
                for other, w in links.pop(old).items():
                    if other in members:
                        links[union][other] += w
                        links[other][union] += links[other].pop(old)
            for other in links[union]:
                heapq.heappush(heap, entry(union, other))
    labels = np.empty(n, int)
    for label, nodes in members.items():
        labels[nodes] = label
    return labels


def igraph_partition(graph):
    """Greedy agglomeration in C. It merges by modularity, so it is compared on plain clumps."""
    edges = (graph.weights + graph.weights.T).tocoo()
    upper = edges.row < edges.col
    network = igraph.Graph(len(graph.nodes), np.c_[edges.row, edges.col][upper])
    return lambda: network.community_fastgreedy(edges.data[upper]).as_clustering(4).membership


def partitions(bench):
    n = 100 if bench.quick else 1000
    for scale, dim in (1, 1), (1, 2), (1, 6), (1, 32), (10, 6):
        size, dtype = scale * n, np.float32 if dim == 2 else np.float64
        graph = clumped_graph(size, dim, dtype)
        peers = {"heapq": lambda g=graph: heap_partition(g, 4)} if size == n else {}
        bench.compare(
            "partition",
            f"{size:,} nodes, {graph.weights.nnz:,} edges, {dim}-D",
            lambda graph=graph: ul.partition(graph, n_clusters=4).labels,
            peers | {"igraph": igraph_partition(graph)},
            agree=lambda ours, theirs: rand_score(ours, theirs) > 0.95,
        )
    for size in n, 10 * n, 20 * n if bench.quick else 100 * n:
        graph = clumped_graph(size, 4)
        label = f"{size:,} nodes, {graph.weights.nnz:,} edges"
        seconds, parts = bench.time(lambda graph=graph: ul.partition(graph))
        bench.measure("partition", label, seconds, "s", limit=2 if size <= 10 * n else None)
        memory = peak_memory(lambda graph=graph: ul.partition(graph)) / graph.weights.nnz
        bench.measure("partition, memory", label, memory, "bytes an edge", limit=200)
    seconds, _ = bench.time(lambda: ul.skill_prototypes(ul.Partition(graph, parts.labels)))
    bench.measure("skill_prototypes", label, seconds, "s")

    leaves = np.arange(1.0, 10 * n)
    spokes = ul.Transitions(np.r_[0 * leaves, leaves], None, np.r_[leaves, 0 * leaves])
    star = ul.graph_from_nodes(np.r_[0, leaves][:, None], spokes)
    seconds, _ = bench.time(lambda: ul.partition(star), warm=False)
    bench.measure("partition", f"a star of {10 * n:,} nodes, the worst case", seconds, "s", limit=2)


def pcca(steps, n_nodes, states, seed):
    """k-means, a reversible Markov state model at a lag of one step, and PCCA+ with four sets."""
    scaled = [
        (s - steps.states.min(0)) / np.ptp(steps.states, axis=0) for s in (steps.states, states)
    ]
    with warnings.catch_warnings(action="ignore"):  # it stops after as many iterations as FIGE
        cells = KMeans(n_nodes, max_iter=15, fixed_seed=seed + 1).fit_fetch(scaled[0])
    tracks = np.split(cells.transform(scaled[0]), np.flatnonzero(steps.truncated)[:-1] + 1)
    counts = TransitionCountEstimator(1, "sliding").fit_fetch(tracks).submodel_largest()
    labels = np.full(n_nodes, 4)
    model = MaximumLikelihoodMSM(reversible=True).fit_fetch(counts)
    labels[counts.state_symbols] = model.pcca(4).assignments
    return labels[cells.transform(scaled[1])]


def valleys(bench):
    env = ul.domains.MultiValley(tasks=False)
    n_steps, n_nodes, n_seeds = (50_000, 30, 1) if bench.quick else (100_000, 150, 10)
    states = ul.collect(env, 10 * n_steps, seed=n_seeds).states[::100]
    methods = {
        "FIGE and partition": lambda steps, seed: ul.partition(
            ul.fige(steps, n_nodes, seed=seed)
        ).assign(states),
        "deeptime's k-means and PCCA+": lambda steps, seed: pcca(steps, n_nodes, states, seed),
    }
    logs = [ul.collect(env, n_steps, seed=seed) for seed in range(n_seeds)]
    size = f"{n_steps:,} steps, {n_nodes} nodes"
    for name, method in methods.items():
        scores = [rand_score(env.valley(states), method(log, i)) for i, log in enumerate(logs)]
        bench.measure(
            f"valleys by {name}", f"{size}, median of {n_seeds}", np.median(scores), "accordance"
        )
    (ours, peer), (_, name) = methods.values(), methods
    bench.compare(
        "steps to clusters",
        size,
        lambda: ours(logs[0], 0),
        {name: lambda: peer(logs[0], 0)},
        agree=lambda a, b: bench.quick or rand_score(a, b) > 0.8,
    )


def numpy_q_learning(env, n_tiles, n_tilings, actions):
    """Flat Q-learning. It makes its greedy choice but takes ``actions``, to be comparable."""
    low, high = env.observation_space.low.astype(float), env.observation_space.high.astype(float)
    scale, tilings = n_tiles / (high - low), np.arange(n_tilings)
    shift = np.outer(tilings, range(1, 2 * len(low), 2)) % n_tilings / n_tilings - low * scale
    size, *strides = (n_tiles + 1) ** np.arange(len(low), -1, -1)
    first, strides = tilings * size, np.array(strides)
    weights = np.zeros((n_tilings * size, env.action_space.n))

    def active(state):
        places = np.maximum(np.minimum(state * scale + shift, n_tiles), 0)
        return first + places.astype(int) @ strides

    now = active(env.reset()[0])
    for action in actions:
        values = weights[now].sum(axis=0)
        values.argmax()
        state, target, terminated, truncated, _ = env.step(action)
        later = active(state)
        if not terminated:
            target += 0.99 * weights[later].sum(axis=0).max()
        weights[now, action] += 0.5 / n_tilings * (target - values[action])
        now = active(env.reset()[0]) if terminated or truncated else later
    return weights


class SameStart(gym.Wrapper):
    def reset(self, **_):
        return self.env.reset(seed=0)


class Drift(gym.Env):
    """A cheap environment of any size: each action moves a point on a torus by a fixed amount."""

    def __init__(self, dim, n_actions):
        self.observation_space = gym.spaces.Box(0, 1, (dim,), np.float64)
        self.action_space = gym.spaces.Discrete(n_actions)
        self.moves = np.random.default_rng(0).normal(0, 0.05, (n_actions, dim))

    def reset(self, **_):
        self.state = np.full(self.moves.shape[1], 0.51)
        return self.state, {}

    def step(self, action):
        self.state = (self.state + self.moves[action]) % 1
        return self.state, -float(self.state[0]), False, False, {}


def step_through(env, actions):
    env.reset()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()


def hierarchy(bench):
    env = ul.domains.MultiValley()
    box = env.observation_space
    steps = ul.collect(env, 100_000, seed=0)
    parts = ul.partition(ul.fige(steps, 150, seed=0), n_clusters=4)
    skills = [skill for skill in ul.skill_prototypes(parts) if skill.target is not None]
    skills += [ul.SkillPrototype(cluster, None) for cluster in range(4)]
    coarse, fine = (ul.Tiles(box.low, box.high, n, 10) for n in ([5, 5, 3, 3], [7, 7, 5, 5]))
    settings = {"gamma": 1, "step_size": 1, "initial_value": -1000, "skill_initial_value": -100}

    def hierarchical(env, **length):
        learner = ul.QLearner(env, coarse, parts, skills, skill_tiles=fine, **settings)
        learner.run(**length)
        return learner.skill_values(steps.states[::1000], 0)

    n = 2000 if bench.quick else 400_000
    bench.compare(
        "hierarchical Q-learning",
        f"multi-valley, 150 nodes, {n:,} steps",
        lambda: hierarchical(env, n_steps=n),
        {"the same learner stepping Gymnasium": lambda: hierarchical(gym.Wrapper(env), n_steps=n)},
        target=50,
    )
    for call in env.valley, env.goal:
        seconds, _ = bench.time(lambda call=call: call(steps.states))
        bench.measure(call.__qualname__, f"{len(steps):,} states", seconds, "s")
    actions = steps.actions[: n // 20].tolist()
    seconds, _ = bench.time(lambda: step_through(gym.Wrapper(env), actions))
    bench.measure("Gymnasium's step alone", "multi-valley", 1e6 * seconds / len(actions), "µs")
    n_episodes = 2 if bench.quick else 2400
    seconds, _ = timed(lambda: hierarchical(env, n_episodes=n_episodes))
    bench.measure("hierarchical Q-learning", f"multi-valley, {n_episodes:,} episodes", seconds, "s")


def flat(bench, name, env):
    n, box = 300 if bench.quick else 20_000, env.observation_space
    n_tiles = 8 if box.shape[0] < 6 else 3
    tiles = ul.Tiles(box.low, box.high, n_tiles, 8)
    log = ul.QLearner(env, tiles, max_episode_steps=n).run(n_steps=n, record=True).steps
    actions, probe = log.actions.tolist(), log.states[::100]

    def ours():
        learner = ul.QLearner(env, tiles, max_episode_steps=n)
        learner.run(n_steps=n)
        return learner.option_values(probe)

    def theirs():
        return tiles(probe) @ numpy_q_learning(env, n_tiles, 8, actions)

    bench.compare("flat Q-learning", f"{name}, {n:,} steps", ours, {"NumPy": theirs})
    return actions


def run(bench):
    partitions(bench)
    valleys(bench)
    hierarchy(bench)
    flat(bench, "mountain car", ul.domains.MountainCar(start=[-0.5, 0]))
    for dim, n_actions in (1, 2), (6, 64):
        flat(bench, f"a Python environment, {dim}-D, {n_actions} actions", Drift(dim, n_actions))
    car = SameStart(gym.make("MountainCar-v0"))
    actions = flat(bench, "Gymnasium's MountainCar-v0", car)
    seconds, _ = bench.time(lambda: step_through(car, actions))
    bench.measure("Gymnasium's step alone", "MountainCar-v0", 1e6 * seconds / len(actions), "µs")
