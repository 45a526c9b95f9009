"""Logs as plants, wards and other libraries keep them need no preprocessing."""

import sys
from datetime import datetime

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import deeprl
from deeprl import UserError
from deeprl.datasets.logs import read_log

ROW = pl.int_range(pl.len())
PLANT = {"obs": ["temperature", "mode"], "action": "valve", "reward": "profit"}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")

    def from_table(table, suffix="csv", **options):
        path = folder / f"log.{suffix}"
        path.write_text(table) if isinstance(table, str) else getattr(table, f"write_{suffix}")(path)
        return read_log(str(path), **options)

    return from_table


def counting(rows=40):
    """One process, in which row k has the observation k + 0.5 and the reward k."""
    k = np.arange(rows)
    return pl.DataFrame({"obs": k + 0.5, "action": k % 2, "reward": k})


def steps(log):
    """Each transition's row and next row in `counting`."""
    return [*zip(log.column("reward").astype(int), log.column("next_obs").astype(int))]


def ends(log):
    return log.column("reward")[log.column("last") > 0].tolist()


def blank(table, column, *rows, cell=None):
    kept = pl.col(column).cast(pl.String)
    return table.with_columns(pl.when(ROW.is_in(rows)).then(pl.lit(cell)).otherwise(kept).alias(column))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_text_columns_are_categories(read, suffix):
    modes, valves = ["run", " idle", "None", "run"], ["shut", "open", "open", "=half"]
    table = pl.DataFrame({"Temperature": [1.5, 2, 3, 4], "mode": modes, "valve": valves, "profit": 0})
    log = read(table.cast({"mode": pl.Categorical}), suffix, columns=PLANT)
    assert log.encoding.categories == {"mode": ["None", "idle", "run"]}
    assert log.encoding.actions == ["open", "shut"] and log.column("action").tolist() == [1, 0, 0]
    fields = log.layout.fields(log.rows)
    assert fields["obs"].tolist() == [[1.5, 0, 0, 1], [2, 0, 1, 0], [3, 1, 0, 0]]
    assert fields["next_obs"][-1].tolist() == [4, 0, 0, 1]


@pytest.mark.parametrize("kind", [pl.Int64, pl.Float64])
def test_a_states_id_is_a_category(read, kind):
    state = np.random.default_rng(0).permutation(713)
    table = counting(713).with_columns(obs=pl.Series(state).cast(kind), next_obs=713, terminated=1)
    log = read(table)
    assert log.encoding.categories == {"obs": [*range(713)]}  # no terminal state
    assert np.array_equal(log.layout.fields(log.rows)["obs"], np.eye(713)[state])
    assert read(table, categories=[]).codec.observations == 1
    with pytest.raises(UserError, match="over 2,000 different values.*env.categories"):
        read(counting(3000).with_columns(obs=ROW))


def test_ids_beside_amounts(read):
    rng, n = np.random.default_rng(0), 4000
    place, age, patient = (
        rng.integers(60, size=n),
        rng.integers(20, 90, n // 40).repeat(40),
        np.arange(n) // 40,
    )
    reward = rng.normal(size=60)[place] + age / 20 + rng.normal(size=n // 40)[patient]
    table = counting(n).with_columns(
        place=place, age=age, ward_id=ROW % 3 + 2**60, episode=patient, reward=reward, terminated=0
    )
    columns = {"obs": ["place", "age", "ward_id"]}
    log = read(table, columns=columns)
    assert log.encoding.categories == {"place": [*range(60)], "ward_id": [2**60 + k for k in range(3)]}
    assert "whole numbers in age are read as amounts" in " ".join(log.notes)
    assert [*read(table, columns=columns, categories=["Age"]).encoding.categories] == ["age"]


def test_labels_that_differ_only_in_letter_case_are_asked_about(read):
    with pytest.raises(UserError, match="is 'Run' the same as 'run'"):
        read(counting().with_columns(obs=pl.Series(["run", "Run"] * 20)))


def test_ids_as_actions(read):
    table = counting().with_columns(item_id=ROW % 3 * 10 - 10)
    assert read(table, columns={"action": "item_id"}).encoding.actions == [-10, 0, 10]
    table = table.with_columns(action="item_id").drop("item_id")
    assert read(table, categories=["action"]).column("action")[:3].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "table",
    [
        blank(counting(), "obs", 7, cell="high"),
        counting().with_columns(pl.format("{} °C", "obs").alias("obs")),
        counting().with_columns(pl.format("1\xa0{}00", "reward").alias("obs")),
    ],
)
def test_numbers_with_a_word_or_a_unit_are_not_taken_for_categories(read, table):
    with pytest.raises(UserError, match="column obs: .* is not a finite number.*env.categories"):
        read(table)


def test_a_continuing_process_is_cut_into_pieces(read):
    log = read(counting(5001))
    assert steps(log) == [(k, k + 1) for k in range(5000)] and not log.column("terminated").any()
    assert ends(log) == [*range(99, 5000, 100)] and log.time_limit is None


def test_one_step_episodes(read):
    log = read(counting(), terminates="every_row")
    assert log.episode.tolist() == [*range(40)] and log.column("terminated").all()
    with pytest.raises(UserError, match="has no effect"):
        read(counting().with_columns(terminated=0), terminates="every_row")


def test_unmarked_episodes_are_asked_about(read):
    table = counting().with_columns(patient_id=ROW // 4, reward=ROW % 4 // 3)
    with pytest.raises(UserError, match="env.columns.episode=patient_id"):
        read(table)
    with pytest.raises(UserError, match="last rewards stand out.*env.terminates=last_row"):
        read(table, columns={"episode": "patient_id"})
    log = read(table, columns={"episode": "patient_id"}, terminates="last_row")
    assert log.column("terminated").tolist() == log.column("reward").tolist() == [0, 0, 0, 1] * 10
    assert len(read(table, columns={"episode": "patient_id"}, terminates="never").rows) == 30


HOUR = ROW + (ROW > 9) + 100 * (ROW > 29)  # one sample is missing, and then a hundred
WHEN = pl.lit(datetime(2024, 1, 1)) + pl.duration(hours=HOUR)


@pytest.mark.parametrize(
    ("clock", "suffix"),
    [
        ({"timestamp": WHEN}, "parquet"),
        ({"when": WHEN.dt.strftime("%m/%d/%Y %H:%M")}, "csv"),
        ({"time": HOUR * 3600 + ROW % 3}, "csv"),
    ],
)
@pytest.mark.parametrize("disorder", [pl.DataFrame.clone, pl.DataFrame.reverse])
def test_gaps_in_time_cut_episodes(read, clock, suffix, disorder):
    table = disorder(counting().with_columns(**clock))
    log = read(table, suffix)
    assert steps(log) == [(k, k + 1) for k in range(39) if k not in (9, 29)] and ends(log) == [8, 28, 38]
    assert ends(read(table, suffix, max_gap=3 * 3600)) == [28, 38]
    assert ends(read(table, suffix, max_gap=np.inf)) == [38]


def test_irregular_times_are_no_gaps_but_a_restart_is(read):
    time = np.random.default_rng(0).exponential(size=40).cumsum()
    assert ends(read(counting().with_columns(timestamp=time))) == [38]
    assert ends(read(counting().with_columns(step=ROW % 20))) == [18, 38]


@given(
    st.sets(st.integers(0, 38), max_size=2),
    st.sets(st.integers(0, 38), max_size=2),
    st.sampled_from([None, "NA", " "]),
)
def test_rows_with_empty_cells_are_left_out_and_counted(read, no_obs, no_reward, cell):
    log = read(blank(blank(counting(), "obs", *no_obs, cell=cell), "reward", *no_reward, cell=cell))
    kept = [k for k in range(39) if k not in no_reward and not {k, k + 1} & no_obs]
    assert steps(log) == [(k, k + 1) for k in kept]
    assert ends(log) == [k for k in kept if k + 1 not in kept]
    counted = f"{len(no_obs | no_reward)} of 40 rows" in " ".join(log.notes)
    assert counted == bool(no_obs | no_reward)


def test_too_many_empty_cells_are_refused(read):
    table = blank(counting(), "action", *range(3, 8))
    with pytest.raises(UserError, match=r"row 5, column action.*5 of 40 rows.*10%.*env.max_missing"):
        read(table)
    assert len(read(table, max_missing=0.2).rows) == 34
    table = blank(counting(200).with_columns(terminated=ROW % 20 == 19), "action", *range(19, 200, 20))
    with pytest.raises(UserError, match="100% of the rows that end an episode"):
        read(table)


def test_a_cell_that_is_never_used_is_never_refused(read):
    log = read(
        "obs,action,reward,prob,terminated,episode,note,note\n"
        "0.5,0,0,0.5,,a,\ufffd,[1]\n"
        "1.5,1,1,0.5,,a,,[1 2]\n"
        "2.5,stop,?!,0,,a,,\n"  # a cut episode's last row shows only where the step before led
        "3.5,1,3,0.5,,b,,\n"
        "4.5,0,4,0.5,,b,,\n"
        "home,,,,1,b,,\n",
        max_missing=0,
    )
    assert steps(log) == [(0, 1), (1, 2), (3, 4), (4, 4)] and log.column("terminated").tolist() == [
        0,
        0,
        0,
        1,
    ]
    table = counting().with_columns(next_obs=pl.col("obs") + 1, terminated=ROW == 5)
    assert len(read(blank(table, "next_obs", 5, cell="dead"), max_missing=0).rows) == 40
    with pytest.raises(UserError, match="row 8, column next_obs: 'dead'"):
        read(blank(table, "next_obs", 6, cell="dead"))
    with pytest.raises(UserError, match="has the column reward twice"):
        read("obs,action,reward,Reward\n0.5,0,1,2\n")


def arrays(n=12):
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(n + 1, 4)).astype(np.float32)
    return {
        "observations": obs[:-1],
        "actions": rng.uniform(-1, 1, (n, 2)),
        "rewards": rng.normal(size=n),
        "next_observations": obs[1:],
        "terminals": np.arange(n) == 3,
        "timeouts": np.arange(n) == 7,
        "log_prob": rng.normal(size=n),
    }


@pytest.fixture
def plain(tmp_path):
    np.savez(tmp_path / "plain.npz", **arrays())
    return read_log(str(tmp_path / "plain.npz")).rows


@pytest.mark.parametrize(
    ("form", "suffix"),
    [
        (pl.Series, "parquet"),
        (lambda x: pl.Series(x.tolist()), "parquet"),
        (lambda x: pl.Series(x.reshape(len(x), 2, -1).tolist()), "parquet"),
        (lambda x: pl.Series(map(str, x.tolist())), "csv"),
    ],
)
def test_lists_in_cells_under_rllibs_names(read, plain, form, suffix):
    names = ["obs", "actions", "rewards", "new_obs", "terminateds", "truncateds", "action_logp"]
    table = pl.DataFrame({name: form(x) if x.ndim > 1 else x for name, x in zip(names, arrays().values())})
    assert np.array_equal(read(table, suffix).rows, plain)
    own = table.rename({"obs": "sensors", "new_obs": "next_sensors"})
    assert np.array_equal(read(own, suffix, columns={"obs": "sensors"}).rows, plain)


def test_a_list_of_another_length_is_refused_if_it_is_used(read):
    lists = pl.Series([[0.5, 1]] * 39 + [[0.5]])
    assert len(read(counting().with_columns(infos=pl.struct(x=lists)), "parquet").rows) == 39
    with pytest.raises(UserError, match="row 40, column obs: a list of 1 values, where the first has 2"):
        read(counting().with_columns(obs=lists), "parquet")


def test_unused_arrays_may_be_anything(tmp_path, plain):
    np.savez(tmp_path / "log.npz", **arrays(), infos=np.array([{}] * 12), bounds=np.ones(2), seed=3)
    assert np.array_equal(read_log(str(tmp_path / "log.npz")).rows, plain)
    np.savez(tmp_path / "log.npz", **arrays() | {"rewards": np.ones(11)})
    with pytest.raises(UserError, match="must have one length"):
        read_log(str(tmp_path / "log.npz"))


def test_d4rl(tmp_path, plain, monkeypatch):
    import h5py

    with h5py.File(path := str(tmp_path / "hopper.hdf5"), "w") as file:
        file.update(arrays() | {"infos/qpos": np.ones((12, 3)), "metadata/algorithm": "SAC"})
        file["metadata/policy/fc0/weight"] = np.ones((256, 4))
        file.move("log_prob", "infos/action_log_probs")
    log = read_log(path)
    assert np.array_equal(log.rows, plain) and isinstance(log.codec.action_space, gym.spaces.Box)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(UserError, match=r"\[hdf5\] extra"):
        read_log(path)


def test_a_run_from_before_categories_and_gaps_reads_its_log_as_it_did(train, tmp_path):
    counting().with_columns(obs=ROW % 5, timestamp=HOUR, terminated=0).write_csv(tmp_path / "log.csv")
    results = train(
        "offpac", "Log", env__path=tmp_path / "log.csv", env__categories=[], env__max_gap=np.inf, steps=100
    )
    config = results.directory / "config.yaml"
    lines = config.read_text().splitlines(keepends=True)
    new = ("categories:", "terminates:", "max_gap:", "max_missing:")
    config.write_text("".join(line for line in lines if not line.strip().startswith(new)))
    assert deeprl.run(resume=results.directory, steps=200)["steps"] == 200


def test_a_warm_start_needs_the_same_categories(train, tmp_path):
    for name, labels in (("a", "xy"), ("b", "yz")):
        counting().with_columns(obs=pl.Series([*labels * 20])).write_csv(tmp_path / f"{name}.csv")
    first = train("offpac", "Log", env__path=tmp_path / "a.csv", steps=100)
    with pytest.raises(UserError, match="other categories"):
        train("offpac", "Log", env__path=tmp_path / "b.csv", init=first.directory)
