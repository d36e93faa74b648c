import gzip
import io
import re
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import uom_lib as ul
from uom_lib.readers.tables import read_table

pytestmark = pytest.mark.filterwarnings("error")

LOG = """run,x,y,move,reward
a,0.5,1,left,-1
a,1.5,2,right,-2.5
a,2.5,3,,
b,8,4,left,0
b,9,5,,
"""
NAMES = {"state": ["x", "y"], "action": "move", "reward": "reward", "episode": "run"}
FRAME = pd.read_csv(io.StringIO(LOG))
EUROPEAN = LOG.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, *arguments, **names):
        path = tmp_path / "log.dat"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return ul.read_transitions(path, *arguments, **names)

    return read


def pairs(steps):
    return np.hstack([steps.states[:, :1], steps.next_states[:, :1]]).tolist()


FORMS = {
    "plain": LOG,
    "tabs": LOG.replace(",", "\t"),
    "semicolons and decimal commas": EUROPEAN,
    "quoted decimal commas": re.sub(r"(-?\d)\.(\d)", r'"\1,\2"', LOG),
    "byte-order mark and CRLF": "\ufeff" + LOG.replace("\n", "\r\n"),
    "blank rows": LOG.replace("\na,1.5", "\n\n  \na,1.5") + ",,,,\n\n",
    "utf-16": LOG.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "units": LOG.replace("reward\n", "reward\n,10^-3 m,m/s2,,-\n"),
    "names and units": LOG.replace("reward\n", "reward\nTrack,X,Y,Move,Pay\n,(cm),[1/s],,\n"),
    "quotes after spaces": re.sub("(left|right)", r' "\1"', LOG),
    "dict": FRAME.to_dict("list"),
    "title": 'Track 7, "x" in m\n\nsep=;\n' + EUROPEAN,
    "case and spaces": LOG.replace("run,x,y", "RUN,X,Y").replace(",", ", "),
    "comment mark": "# " + LOG,
    "true minus": LOG.replace("-", "−"),
    "gzip": gzip.compress(LOG.encode()),
    "parquet": FRAME.to_parquet(),
    "gzipped parquet with an index": gzip.compress(FRAME.set_index("run").to_parquet()),
    "frame": FRAME,
    "nullable frame": FRAME.convert_dtypes(),
    "categories": FRAME.astype({"move": "category", "run": "category"}),
    "episode in the index": FRAME.set_index("run"),
    "interleaved": FRAME.iloc[[0, 3, 1, 4, 2]],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_transitions(read, form):
    source = FORMS[form]
    steps = (ul.read_transitions if isinstance(source, pd.DataFrame | dict) else read)(
        source, **NAMES
    )
    assert pairs(steps) == [[0.5, 1.5], [1.5, 2.5], [8, 9]]
    assert (steps.actions.tolist(), steps.action_labels) == ([0, 1, 0], ("left", "right"))
    assert steps.rewards.tolist() == [-1, -2.5, 0]
    assert steps.truncated.tolist() == [False, True, True] and not steps.terminated.any()


def test_an_empty_action_ends_an_episode_without_an_episode_column(read):
    assert pairs(read(LOG, "x", action="move")) == [[0.5, 1.5], [1.5, 2.5], [8, 9]]


@pytest.mark.parametrize("gap", [",", "nan,1", "1,NA", "inf,1"])
def test_a_gap_splits_the_track(read, gap):
    with pytest.warns(UserWarning, match=r"dropped 1 of 5 rows.*row 3"):
        steps = read(f"x,y\n0,0\n1,0\n{gap}\n8,0\n9,0\n", ["x", "y"])
    assert pairs(steps) == [[0, 1], [8, 9]] and steps.truncated.all()


def test_random_logs_against_a_plain_loop(rng):
    frame = pd.DataFrame({"rat": rng.integers(3, size=400), "day": rng.integers(4, size=400)})
    frame["x"] = np.where(rng.random(400) < 0.1, np.nan, np.arange(400))
    expected = [
        [a, b]
        for _, track in frame.groupby(["rat", "day"], sort=False).x
        for a, b in zip(track, track.iloc[1:], strict=False)
        if np.isfinite(a + b)
    ]
    with pytest.warns(UserWarning, match=f"dropped {frame.x.isna().sum()} of"):
        assert pairs(ul.read_transitions(frame, "x", episode=["rat", "day"])) == expected


@pytest.mark.parametrize("episode", [None, "run"])
@pytest.mark.parametrize("flags", ["0010000", "0100000", "0110000"])
def test_a_flag_may_stand_by_the_last_step_or_the_last_observation(flags, episode):
    frame = pd.DataFrame({"run": list("aaabbbb"), "x": range(7), "end": list(flags)})
    frame["a"] = [0, 1, None, 0, 1, 0, None]
    steps = ul.read_transitions(frame, "x", action="a", episode=episode, terminated="end")
    assert steps.states.ravel().tolist() == [0, 1, 3, 4, 5]
    assert steps.terminated.tolist() == [0, 1, 0, 0, 0]
    assert steps.truncated.tolist() == [0, 0, 0, 0, 1]


def test_flags_alone_split_episodes(read):
    log = "x,won,cut\n0,no,\n1,YES,\n4,no,\n5,no,True\n8,no,\n9,no,\n"
    steps = read(log, "x", terminated="won", truncated="cut")
    assert pairs(steps) == [[0, 1], [4, 5], [8, 9]] and steps.terminated.tolist() == [1, 0, 0]


def test_one_row_per_transition_survives_a_round_trip(read):
    steps = ul.collect(ul.domains.MountainCar(), 2000, hold=10, seed=0)
    columns = [steps.states, steps.next_states, steps.actions, steps.terminated, steps.truncated]
    log = pd.DataFrame(np.column_stack(columns)).to_csv(index=False)
    again = read(log, [0, 1], next_state=[2, 3], action=4, terminated=5, truncated=6)
    for name in ("states", "next_states", "actions", "terminated", "truncated"):
        assert_array_equal(getattr(again, name), getattr(steps, name))


def test_kinds_of_action(read):
    log = "x,X,a,b,c\n0,5,-1,0.5,none\n1,6,1,0.25,Up\n2,7,1,1,up\n3,8,,,\n"
    assert read(log, "x", action="a").action_labels == (-1, 1)
    assert read(log, "X", action=["a", "b"]).actions.tolist() == [[-1, 0.5], [1, 0.25], [1, 1]]
    with pytest.warns(UserWarning, match="look alike"):
        assert read(log, "x", action="c").action_labels == ("Up", "none", "up")


def test_ambiguous_numbers_are_not_guessed(read):
    log = "x\ty\n1,234\t1\n2,500\t1\n"
    with pytest.raises(ValueError, match=r"row 1.*'1,234'.*decimal="):
        read(log, "x")
    assert pairs(read(log, "x", decimal=",")) == [[1.234, 2.5]]
    assert pairs(read(log, "x", decimal=".")) == [[1234, 2500]]
    log = "x;y\n1.200;0,5\n2.400;1\n"
    with pytest.raises(ValueError, match="decimal="):
        read(log, ["x", "y"])
    assert pairs(read(log, ["x", "y"], decimal=",")) == [[1200, 2400]]


@pytest.mark.parametrize(
    ("content", "names", "message"),
    [
        ("", {}, "empty"),
        ("x,y\n", {}, "no rows"),
        ("x,y\n,\n", {}, "no rows"),
        ("x,y\n1,2\n", {}, "no transitions"),
        ("x,y\n1,2\n3,4\n5", {}, r"log\.dat is cut off.*#3"),
        ("x,y\n1,2\n3,4\noops,5\n", {}, "row 3: column 'x' holds 'oops'"),
        ("x,y\n1,2\n3,4\n", {"state": "x,y"}, r"state names \['x,y'\]"),
        (pd.DataFrame({"x": [0, 1], "e": [[1], [2]]}).to_parquet(), {"episode": "e"}, "an array"),
        (pd.DataFrame({"x": [[0, 1], [1, 1], [2]]}).to_parquet(), {}, "row 3.*have 2 entries"),
        ("n,a,a\npart,nose,tail\ncoords,x,x\n0,1,1\n", {}, "several header rows"),
        ('x,a\n0,l\n1,"r\n2,l\n', {"action": "a"}, "row 2.*stray quotation"),
        ('x,n\n0,"a\n1,b\n2,c"\n3,d\n', {}, "line 1 below the header.*2 more"),
        ('x,n\n0,a\n1,"b', {}, "cut off.*quoted cell"),
        ("x,t\n0,3\n1,1\n2,4\n3,2\n4,1.5\n", {"time": "t"}, "fails to advance"),
        ("x,t\n0,0\n8,0\n1,1\n9,1\n2,2\n7,2\n", {"time": "t"}, "fails to advance.*episode="),
        ("x,t\n0,2024-01-01 10:00\n1,noon\n", {"time": "t"}, "row 2.*no time"),
        ("x,x\n1,2\n", {}, "2 columns named 'x'"),
        ("u;v\n1;2\n", {}, r"state names \['x'\].*\['u', 'v'\]"),
        ("x,e\n1,a\n2,\n", {"episode": "e"}, "row 2.*give every row its episode"),
        ("x,e\n1,0\n2,maybe\n", {"terminated": "e"}, "row 2.*'maybe'"),
        (LOG, {"next_state": ["x", "y"]}, "next_state is"),
        (LOG, {"state": []}, "state is"),
        (LOG, {"decimal": ";"}, "decimal is"),
        (gzip.compress(LOG.encode())[:-9], {}, "cut off"),
        (FRAME.to_parquet()[:-9], {}, "cut off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_tables(read, content, names, message):
    with pytest.raises(ValueError, match=message):
        read(content, **{"state": "x"} | names)


def test_arrays_are_sent_through_a_frame():
    with pytest.raises(ValueError, match=r"ndarray.*DataFrame"):
        ul.read_transitions(np.zeros((3, 2)), 0)


def test_text_stays_text(tmp_path):
    (tmp_path / "t").write_text('ID,title\n007,NA\n1e5,"a;\nb"\n')
    table = read_table(tmp_path / "t", lambda name: name in ("ID", "title"))
    assert table.to_dict("list") == {"ID": ["007", "1e5"], "title": ["NA", "a;\nb"]}


def test_only_columns_in_use_must_be_utf8(read):
    log = "x,note\n0,é\n1,è\n2,é\n".encode("cp1252")
    assert pairs(read(log, "x")) == [[0, 1], [1, 2]]
    for argument in ("action", "episode"):
        with pytest.raises(ValueError, match="UTF-8"):
            read(log, "x", **{argument: "note"})


def test_labels_are_not_taken_for_numbers_flags_or_times(read):
    log = "x,run,a,b\n0,1.1,true,12:00\n1,1.1,false,13:00\n8,1.10,false,13:00\n9,1.10,true,12:00\n"
    assert pairs(read(log, "x", episode="run")) == [[0, 1], [8, 9]]
    assert read(log, "x", action="a").action_labels == ("false", "true")
    assert read(log, "x", action="b").action_labels == ("12:00", "13:00")


@pytest.mark.parametrize("dtype", [object, "string", "category", "Int64", float])
def test_a_row_that_is_lost_altogether_splits_its_episode(dtype):
    run = pd.Series([1, 1, pd.NA, 1, 1, 2, 2], dtype="Int64").astype(dtype)
    frame = pd.DataFrame({"run": run, "x": [0, 1, None, 3, 4, 8, 9]})
    with pytest.warns(UserWarning, match="dropped 1 of 7"):
        assert pairs(ul.read_transitions(frame, "x", episode="run")) == [[0, 1], [3, 4], [8, 9]]


@pytest.mark.parametrize("late", ["", "−1,stop,\n0,,\n"])
def test_what_comes_late_in_a_long_file(read, late):
    plain = "".join(f"{i},1,\n" for i in range(30_000))
    quoted = "".join(f'{i},1,"' + "7, 7, 7\n" * 9 + '7,7"\n' for i in range(30_000, 33_000))
    steps = read(f"x,a,note\n{plain}{quoted}{late}", "x", action="a")
    assert_array_equal(steps.states.ravel(), [*range(33_000), -1] if late else range(32_999))
    assert steps.action_labels == (("1", "stop") if late else (1,))


@pytest.mark.parametrize(
    "row",
    [
        '"7",up,',
        '7,"up",',
        '7,up,"a,b"',
        '7,up,"first\n8, down, last"',
        '7,up,"slipped',
        '7,up,5" nail',
    ],
)
def test_the_first_quote_may_come_late_in_a_file(tmp_path, row):
    path = tmp_path / "log.csv"
    path.write_text("x,move,note\n" + "0,up,plain\n" * 40_000 + row + "\n9,up,\n")
    steps = ul.read_transitions(path, "x", action="move")
    assert (len(steps), steps.action_labels) == (40_001, ("up",))
    assert steps.next_states[-2:, 0].tolist() == [7, 9]


def test_a_file_of_many_blocks_gives_its_numbers_and_gaps_exactly(tmp_path, rng):
    track = rng.normal(size=(30_000, 3))
    track[rng.integers(len(track), size=40), 1] = np.nan
    pd.DataFrame(track, columns=list("abc")).to_csv(tmp_path / "log.csv", index=False)
    with pytest.warns(UserWarning, match="dropped"):
        steps = ul.read_transitions(tmp_path / "log.csv", list("cab"))
    rows = np.flatnonzero(np.isfinite(track[:-1, 1] + track[1:, 1]))
    assert np.array_equal(steps.states, track[rows][:, [2, 0, 1]])
    assert np.array_equal(steps.next_states, track[rows + 1][:, [2, 0, 1]])


def test_arrow_columns_may_be_sliced_and_cut_in_different_places(rng):
    track = rng.normal(size=(50, 2))
    track[[9, 30], [0, 1]] = np.nan
    columns = {
        name: pa.chunked_array([pa.array(part, from_pandas=True) for part in np.split(x, cuts)])
        for name, x, cuts in zip("ab", track.T, ([7, 7, 20], [13]), strict=True)
    }
    frame = pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype).iloc[3:]
    with pytest.warns(UserWarning, match="dropped 2 of 47"):
        steps = ul.read_transitions(frame, list("ab"))
    assert_array_equal(steps.states, np.delete(track[:-1], [0, 1, 2, 8, 9, 29, 30], axis=0))


def triples(steps):
    return np.column_stack([np.round(pairs(steps), 6), steps.terminated]).tolist()


@pytest.fixture(scope="module")
def lake():
    """FrozenLake as D4RL lays a dataset out, and the arrival of every step."""
    env, rng, rows = gym.make("FrozenLake-v1", max_episode_steps=20), np.random.default_rng(0), []
    state, episode = env.reset(seed=0)[0], 0
    while episode < 400:
        arrival, reward, ended, cut, _ = env.step(action := int(rng.integers(4)))
        rows.append((divmod(state, 4), action, reward, ended, cut, episode, divmod(arrival, 4)))
        state, episode = (env.reset()[0], episode + 1) if ended or cut else (arrival, episode)
    names = "observations actions rewards terminals timeouts run arrivals".split()
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize(
    "names",
    [
        {},
        {"terminated": "terminals", "truncated": "timeouts"},
        {"terminated": "terminals", "episode": "run"},
        {"terminated": "done", "truncated": "timeouts"},
        {"terminated": "over", "truncated": "timeouts"},
    ],
)
@pytest.mark.parametrize("form", ["dict", "npz", "parquet", "csv"])
def test_a_terminal_step_without_an_arrival_keeps_its_reward(lake, tmp_path, form, names):
    data = lake | dict.fromkeys(["done", "over"], lake["terminals"] | lake["timeouts"])
    source, frame = tmp_path / "log.npz", pd.DataFrame({k: list(v) for k, v in data.items()})
    if form == "dict":
        source = data | {"infos": {"a": 1}, "version": 2}
    elif form == "npz":
        np.savez(source, **data)
    else:
        getattr(frame, f"to_{form}")(source)
    steps = ul.read_transitions(source, "observations", action="actions", reward="rewards", **names)
    is_done = names.get("terminated", "terminals") != "terminals"
    ended = lake["terminals"] & ~(lake["timeouts"] & is_done)
    kept = ended | ~lake["timeouts"]
    assert steps.rewards.sum() == lake["rewards"][kept].sum() > 0
    assert_array_equal(steps.states, lake["observations"][kept])
    assert_array_equal(steps.terminated, ended[kept])
    expected = np.where(ended[:, None], lake["observations"], lake["arrivals"])
    np.testing.assert_allclose(steps.next_states, expected[kept], atol=1e-8)
    live = set(map(tuple, steps.states))
    assert live.isdisjoint(map(tuple, steps.next_states[steps.terminated]))


def test_next_observations_are_found_so_that_no_episodes_join(lake):
    rows = ~lake["timeouts"]  # as d4rl.qlearning_dataset gives them
    data = {name: lake[name][rows] for name in ("observations", "actions", "rewards", "terminals")}
    steps = ul.read_transitions(
        data | {"next_observations": lake["arrivals"][rows]}, "observations"
    )
    assert_array_equal(steps.next_states, lake["arrivals"][rows])
    assert_array_equal(steps.terminated, data["terminals"])


@pytest.mark.parametrize("names", [{}, {"terminated": "terminals"}, {"truncated": "terminals"}])
@pytest.mark.parametrize("form", ["file", "loaded", "compact", "single task"])
def test_ogbench_trajectories_are_only_cut(form, names):
    x = np.array([[0, 0], [1, 0], [2, 0], [7, 0], [8, 0], [9, 0]], np.float32)
    ends, starts = np.array([0, 0, 1] * 2), [0, 1, 3, 4]
    data = {"observations": x, "actions": x / 4, "terminals": ends}
    if form == "compact":
        data |= {"terminals": np.array([0, 1, 1] * 2), "valids": 1.0 - ends}
    elif form != "file":
        data = {name: array[starts] for name, array in data.items()}
        data |= {"next_observations": x[[1, 2, 4, 5]], "terminals": np.array([0.0, 1, 0, 1])}
        data |= {"rewards": -np.ones(4), "masks": np.ones(4)} if form == "single task" else {}
    steps = ul.read_transitions(data, "observations", action="actions", **names)
    assert triples(steps) == [[0, 1, 0], [1, 2, 0], [7, 8, 0], [8, 9, 0]]
    assert_array_equal(steps.actions, x[starts] / 4)


def test_shapes_of_arrays():
    x = np.arange(6.0).reshape(3, 1, 2)
    steps = ul.read_transitions({"x": x, "a": [5, 7], "done": [0, 1]}, "x", action="a")
    assert triples(steps) == [[0, 2, 0], [2, 4, 1]] and steps.action_labels == (5, 7)
    for data, message in [
        ({"x": np.zeros((4, 5, 2)), "a": np.zeros(4)}, r"shape \(4, 5, 2\)"),
        ({"x": np.zeros(9), "a": np.zeros(4)}, "lengths"),
        ({"x": np.zeros(3), "a": np.zeros(4)}, "lengths"),
    ]:
        with pytest.raises(ValueError, match=message):
            ul.read_transitions(data, "x", action="a")


def test_a_terminal_row_may_lack_its_next_state():
    log = {"x": [0, 1, 8], "to": [1, None, 9], "end": [0, 1, 0]}
    steps = ul.read_transitions(log, "x", next_state="to", terminated="end")
    assert triples(steps) == [[0, 1, 0], [1, 1, 1], [8, 9, 0]]


def test_a_true_termination_may_meet_the_time_limit():
    log = {"x": [0, 1, 2], "next_x": [1, 2, 3], "terminated": [0, 1, 0], "truncated": [1, 1, 1]}
    assert ul.read_transitions(log, "x").terminated.tolist() == [0, 1, 0]


def test_dones_that_hide_a_time_limit_are_refused():
    log = {"x": np.arange(100), "next_x": np.arange(1, 101), "dones": np.arange(100) % 25 == 24}
    with pytest.raises(ValueError, match=r"4 episodes after 25 rows.*time limit"):
        ul.read_transitions(log, "x", terminated="dones")
    assert not ul.read_transitions(log, "x", truncated="dones").terminated.any()
    assert ul.read_transitions(log, "x", truncated=[]).terminated.sum() == 4


@pytest.mark.parametrize("row", [",,", ", ,", ",", "x,a,run", "x,a,run ", "NA,NA,NA"])
@pytest.mark.parametrize("episode", [None, "run"])
def test_no_step_crosses_an_empty_row(read, row, episode):
    with pytest.warns(UserWarning, match="dropped 1 of 5 rows"):
        steps = read(
            f"x,a,run\n1,l,0\n2,r,0\n{row}\n8,l,0\n9,r,0\n", "x", action="a", episode=episode
        )
    assert pairs(steps) == [[1, 2], [8, 9]]


@pytest.mark.parametrize("row", ["", '""'])
def test_in_one_column_an_empty_line_is_a_gap(read, row):
    with pytest.warns(UserWarning, match="dropped 1 of 5 rows"):
        assert pairs(read(f"x\n1\n2\n{row}\n8\n9\n\n", "x")) == [[1, 2], [8, 9]]


FRAMES = np.array([0, 1, 2, 4, 5, 900, 901, 0, 1])
SECONDS = pd.to_timedelta(FRAMES + np.resize([0, 0.1, -0.1], 9).clip(0), "s")
STAMPS = pd.Timestamp("2024-03-31 00:59:58", tz="UTC") + SECONDS
CLOCKS = {
    "frames": FRAMES,
    "rounded seconds": (FRAMES / 30).round(2),
    "nanoseconds": 1_700_000_000 * 10**9 + FRAMES * 10**6,
    "durations": SECONDS,
    "timestamps across a change of clocks": STAMPS.tz_convert("Europe/Paris"),
    "clock times": STAMPS.time,
    "month first": STAMPS.strftime("%m/%d/%Y %H:%M:%S"),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_time_splits_a_track_at_gaps_and_restarts(read, clock):
    log = pd.DataFrame({"x": range(9), "t": CLOCKS[clock]})
    for steps in (
        ul.read_transitions(log, "x", time="t"),
        read(log.to_csv(), "x", time="t"),
        read(log.to_parquet(), "x", time="t"),
    ):
        assert steps.states.ravel().tolist() == [0, 1, 3, 5, 7]
        assert steps.truncated.tolist() == [0, 1, 1, 1, 1]


def test_each_long_episode_has_its_own_rate():
    log = {"x": range(60), "t": [*range(40), *range(0, 100, 5)], "run": [0] * 40 + [1] * 20}
    assert len(ul.read_transitions(log, "x", time="t", episode="run")) == 58


@pytest.mark.parametrize("word", ["NA", "nan", "None", "null", "n/a", "-"])
def test_a_label_is_not_taken_for_a_missing_value(read, word):
    log = f"x,a,run\n0,{word},{word}\n1,go,{word}\n2,{word},{word}\n3,go,{word}\n"
    for episode in None, "run":
        steps = read(log, "x", action="a", episode=episode)
        assert [steps.action_labels[code] for code in steps.actions] == [word, "go", word]
        steps = read(log.replace("go", "1"), "x", action="a", episode=episode)
        assert steps.action_labels == tuple(sorted(["1", word]))


@pytest.mark.parametrize("episode", [None, "run"])
@pytest.mark.parametrize("action", ["go", 1])
def test_na_in_closing_rows_alone_is_no_action(read, action, episode):
    log = f"x,a,run\n0,{action},1\n1,NA,1\n8,{action},2\n9,NA,2\n"
    steps = read(log, "x", action="a", episode=episode)
    assert pairs(steps) == [[0, 1], [8, 9]] and steps.action_labels == (action,)


@pytest.mark.parametrize(
    "labels",
    [
        ["Zoé", "zoe\u0301 ", "Rat １", "RAT 1"],
        ["1", "1.0", "01", "01"],
        [b"a", b"A", b"b", b"b"],
        [2**60, 2**60, 2**60 + 1, 2**60 + 1],
    ],
)
def test_spellings_of_an_episode(labels):
    log = {"x": [0, 1, 8, 9], "episode": labels}
    assert pairs(ul.read_transitions(log, "x")) == [[0, 1], [8, 9]]


def test_trial_numbers_that_start_again_do_not_join_episodes():
    log = {"x": range(8), "trial": [1, 1, 2, 2] * 2, "rat": [*"aaaabbbb"], "t": [0, 1] * 4}
    with pytest.raises(ValueError, match="row 5: column 'trial' holds '1' again"):
        ul.read_transitions(log, "x", episode="trial")
    for names in {"episode": ["rat", "trial"]}, {"episode": "trial", "time": "t"}:
        assert sorted(pairs(ul.read_transitions(log, "x", **names))) == [
            [0, 1],
            [2, 3],
            [4, 5],
            [6, 7],
        ]


@pytest.mark.parametrize(
    "notes",
    [{10: '"slipped'}, {10: '"', 50: '"'}, {10: '"odd" one', 50: '"a, b"'}, {10: '"a', 50: '""'}],
)
def test_a_stray_quote_swallows_no_row(read, notes):
    log = "x,note,y\n" + "".join(f"{i},{notes.get(i, 'ok')},0\n" for i in range(100))
    assert read(log, "x").states.ravel().tolist() == list(range(99))


def test_several_header_rows_are_named_by_tuples():
    text = "scorer,n,n\npart,nose,tail\ncoords,x,x\n0,1,5\n1,2,6\n"
    frame = pd.read_csv(io.StringIO(text), header=[0, 1, 2])
    assert pairs(ul.read_transitions(frame, [("n", "tail", "x")])) == [[5, 6]]


@pytest.mark.parametrize("task", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1"])
def test_the_minari_recipe_on_a_real_dataset(task, tmp_path, monkeypatch):
    warnings.simplefilter("ignore")  # Minari asks for an author and the like
    minari = pytest.importorskip("minari")
    pytest.importorskip("pyarrow", "21", reason="Minari writes with a newer PyArrow")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, episodes, expected = gym.make(task, max_episode_steps=15), [], []
    env.action_space.seed(0)
    for seed in range(8):
        seen, rows = [env.reset(seed=seed)[0]], []
        while not (rows and any(rows[-1][2:])):
            arrival, reward, ended, cut, _ = env.step(action := env.action_space.sample())
            expected.append([*seen[-1], *arrival, reward, ended])
            seen.append(arrival)
            rows.append((action, reward, ended, cut))
        seen = tuple(np.transpose(seen)) if isinstance(arrival, tuple) else np.array(seen)
        names = "actions", "rewards", "terminations", "truncations"
        arrays = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
        episodes.append(minari.data_collector.EpisodeBuffer(observations=seen, **arrays))
    minari.create_dataset_from_buffers("test-v0", episodes, env=env, data_format="arrow")
    page = (Path(__file__).parents[1] / "book" / "logs.md").read_text(encoding="utf-8")
    exec(re.search(r"(?s)def from_minari.*?(?=```)", page)[0], scope := {"np": np, "ul": ul})
    steps = scope["from_minari"](minari.load_dataset("test-v0"))
    found = np.column_stack([steps.states, steps.next_states, steps.rewards, steps.terminated])
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert (~steps.continues).sum() == 8


def test_tuples_as_episodes_and_arrays_from_other_machines():
    frame = pd.DataFrame({"x": [0, 1, 8, 9], "run": [(1, 11), (1, 11), (11, 1), (11, 1)]})
    assert pairs(ul.read_transitions(frame, "x", episode="run")) == [[0, 1], [8, 9]]
    arrays = {"x": np.arange(3, dtype=">f8"), "a": np.array([b"l", b"r", b"l"])}
    steps = ul.read_transitions(arrays, "x", action="a")
    assert pairs(steps) == [[0, 1], [1, 2]] and steps.action_labels == ("l", "r")
