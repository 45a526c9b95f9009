"""Logs as other programs write them are read as the plain file is."""

import sys
from datetime import datetime

import gymnasium as gym
import numpy as np
import polars as pl
import pytest

from deeprl import UserError
from deeprl.datasets.logs import read_log

EPISODES, LENGTH = 40, 30
ROW = pl.int_range(pl.len())
DATE = pl.lit(datetime(2024, 1, 1, 20)) + pl.duration(minutes=7 * ROW + ROW % 3)
NEXT = ["next_obs_0", "next_obs_1"]


def walk():
    rng, n = np.random.default_rng(0), EPISODES * LENGTH
    obs = rng.normal(0, 0.1, (EPISODES, LENGTH + 1, 2)).cumsum(1) + rng.normal(size=(EPISODES, 1, 2))
    return pl.DataFrame(
        {f"obs_{k}": obs[:, :-1, k].ravel() for k in (0, 1)}
        | {"action_0": rng.uniform(-1, 1, n), "reward": rng.normal(size=n)}
        | {f"next_obs_{k}": obs[:, 1:, k].ravel() for k in (0, 1)}
        | {"terminated": np.zeros(n, int), "truncated": (np.arange(n) % LENGTH == LENGTH - 1).astype(int)}
    )


def shuffled(table):
    return table[np.random.default_rng(1).permutation(len(table))]


def episodes(log):
    return sorted(part.tobytes() for part in np.split(log.rows, np.flatnonzero(log.column("first"))[1:]))


@pytest.fixture
def read(tmp_path):
    def from_table(table, suffix="csv", **options):
        path = tmp_path / f"log.{suffix}"
        if suffix == "npz":
            np.savez(path, **{column.name: column.to_numpy() for column in table})
        else:
            getattr(table, f"write_{suffix}")(path)
        return read_log(str(path), **options)

    return from_table


@pytest.mark.parametrize(
    ("between_names", "options"),
    [
        (",", {"delimiter": ","}),
        (" ", {}),
        (", ", {}),
        (" ", {"delimiter": "\t", "footer": "the end"}),
        ("  ", {"fmt": "%28.18e", "comments": ""}),
    ],
)
def test_headers_of_savetxt(read, tmp_path, between_names, options):
    table = walk()
    np.savetxt(tmp_path / "log.txt", table.to_numpy(), header=between_names.join(table.columns), **options)
    assert np.array_equal(read_log(str(tmp_path / "log.txt")).rows, read(table).rows)


@pytest.mark.parametrize("form", ["new_obs_{}", "obs_next_{}", "obs_{}_next", "New Observation {}"])
def test_shuffled_rows_with_other_names_for_the_next_observation(read, form):
    table = shuffled(walk()).rename({f"next_obs_{k}": form.format(k) for k in (0, 1)})
    assert episodes(read(table)) == episodes(read(walk()))


def test_next_observations_named_after_the_users_own_columns(read):
    table = walk().rename({"obs_0": "x", "obs_1": "y", "next_obs_0": "next_x", "next_obs_1": "next_y"})
    assert episodes(read(table.reverse(), columns={"obs": ["x", "y"]})) == episodes(read(walk()))


def test_a_shuffled_batch_of_rllib(read, tmp_path):
    table = walk().with_columns(log_prob=-0.7)
    batch = shuffled(table.with_columns(eps_id=ROW // LENGTH * 7919 % 101, t=ROW % LENGTH))
    names = {
        "action_0": "actions",
        "reward": "rewards",
        "log_prob": "action_logp",
        "eps_id": "eps_id",
        "t": "t",
    }
    names |= {"terminated": "terminateds", "truncated": "truncateds"}
    arrays = {new: batch[old].to_numpy() for old, new in names.items()}
    np.savez(tmp_path / "batch.npz", obs=batch[:, :2].to_numpy(), new_obs=batch[NEXT].to_numpy(), **arrays)
    assert episodes(read_log(str(tmp_path / "batch.npz"))) == episodes(read(table))


@pytest.mark.parametrize("disorder", [pl.DataFrame.reverse, shuffled])
@pytest.mark.parametrize(
    ("clock", "suffix"),
    [
        ({"timestamp": 1.7e9 + ROW * 5 + ROW % 4}, "csv"),
        ({"time": ROW * 0.1 + (ROW % 7) ** 2 / 1000}, "csv"),
        ({"when": DATE}, "csv"),
        ({"when": DATE}, "parquet"),
        ({"when": DATE}, "npz"),
        ({"Zeit": DATE.dt.strftime("%d.%m.%Y %H:%M")}, "csv"),
        ({"stamp": DATE.dt.strftime("%m/%d/%Y %I:%M:%S %p")}, "csv"),
        ({"created_at": DATE.dt.strftime("%Y-%m-%dT%H:%M:%S+01:00")}, "csv"),
        ({"date": DATE.dt.date(), "time": DATE.dt.strftime("%H:%M:%S")}, "csv"),
    ],
)
def test_rows_are_put_in_order_of_time(read, disorder, clock, suffix):
    table = walk().drop(NEXT)
    assert np.array_equal(read(disorder(table.with_columns(**clock)), suffix).rows, read(table).rows)


@pytest.mark.parametrize(
    ("columns", "disorder"),
    [
        ({"step": ROW % LENGTH}, pl.DataFrame.reverse),
        ({"timestamp": ROW // 10}, pl.DataFrame.reverse),
        ({"timestamp": pl.when(ROW % 100 != 7).then(ROW)}, pl.DataFrame.reverse),
        ({"seq": 5000 - ROW, "timestamp": ROW}, pl.DataFrame.reverse),
        ({"episode": ROW // LENGTH}, pl.DataFrame.reverse),
        ({"episode": ROW // LENGTH, "step": ROW % LENGTH}, shuffled),
        ({"timestamp": ROW}, lambda table: pl.concat([table[500:], table[:500]])),
    ],
)
def test_other_evidence_of_order(read, columns, disorder):
    table = walk().drop(NEXT)
    assert episodes(read(disorder(table.with_columns(**columns)))) == episodes(read(table))


@pytest.mark.parametrize(
    "column",
    [
        {"t": ROW % LENGTH},
        {"time": ROW % LENGTH + ROW.hash() % 1000 / 2000},  # since the episode began
        {"time": ROW.hash() % 100_000 / 1000},  # the step's duration
        {"time": pl.col("obs_0").exp()},  # a duration that the state decides
        {"time": LENGTH - ROW % LENGTH},  # a countdown
        {"time": LENGTH - ROW % LENGTH, "episode": ROW // LENGTH},
        {"timestamp": ROW % 600 * 2 + ROW // 600},  # two machines, one after the other
    ],
)
def test_counters_and_durations_do_not_reorder(read, column):
    table = walk().drop(NEXT)
    assert np.array_equal(read(table.with_columns(**column)).rows, read(table).rows)


def test_shuffled_rows_that_cannot_be_ordered_are_refused(read):
    table = shuffled(walk().drop(NEXT).with_columns(step=ROW % LENGTH))
    with pytest.raises(UserError, match="not in order of step.*add an episode column"):
        read(table)
    assert read(table, columns={"time": []}).column("reward")[0] == np.float32(table["reward"][0])


def test_a_clock_of_any_name(read):
    table = walk().drop(NEXT)
    assert np.array_equal(
        read(shuffled(table.with_columns(n=ROW)), columns={"time": "n"}).rows, read(table).rows
    )
    with pytest.raises(UserError, match="transition 1, column n: not a time"):
        read(table.with_columns(n=pl.lit("noon")), columns={"time": "n"})


def test_the_digest_covers_every_column_and_the_spaces(read):
    table, bounds = walk().with_columns(log_prob=-0.7), {"action_low": -2, "action_high": 2}
    digest = read(table, **bounds).digest()
    assert read(table, "parquet", **bounds).digest() == digest
    changed = [
        table.with_columns(pl.when(ROW == LENGTH - 1).then(1).otherwise(name).alias(name))
        for name in table.columns
        if name != "truncated"
    ]
    assert digest not in {read(other, **bounds).digest() for other in changed}
    assert (
        read(
            table.with_columns(action_0=pl.col("action_0") * 2, log_prob=-0.7 - np.log(2)),
            action_low=-4,
            action_high=4,
        ).digest()
        != digest
    )


def minari_log(name, space, infos, **options):
    import minari
    from minari.data_collector import EpisodeBuffer

    episode = EpisodeBuffer(
        observations=np.arange(4).reshape(4, *space.shape).astype(space.dtype),
        actions=np.array([0, 1, 0]),
        rewards=[1.0, 2.0, 3.0],
        terminations=[False, False, True],
        truncations=[False] * 3,
        infos=infos,
    )
    spaces = {"observation_space": space, "action_space": gym.spaces.Discrete(2)}
    minari.create_dataset_from_buffers(name, [episode, episode], **spaces, **options)
    return name


@pytest.mark.filterwarnings("ignore::UserWarning")
class TestMinari:
    BOX, FINITE = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(4)

    @pytest.fixture(autouse=True)
    def folder(self, tmp_path, monkeypatch):
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    @pytest.mark.parametrize(
        ("space", "prob"), [(FINITE, [1, 0.3, 0.3, 0.3]), (FINITE, [1, 1, 1]), (BOX, [1, 0.3, 0.3, 0.3])]
    )
    def test_the_environments_prob_is_not_the_loggers(self, space, prob):
        log = read_log(minari_log("lake-v0", space, {"prob": prob}))
        assert not log.has_propensities and "Unused columns: infos_prob." in log.notes
        assert read_log("lake-v0", columns={"prob": "infos_prob"}).has_propensities

    @pytest.mark.parametrize(
        ("space", "infos"),
        [(BOX, {"prob": [0.5] * 3}), (FINITE, {"prob": [1.0] * 4, "log_prob": [np.log(0.5)] * 4})],
    )
    def test_the_loggers_own_is_kept(self, space, infos):
        assert np.exp(read_log(minari_log("own-v0", space, infos)).column("log_mu")) == pytest.approx(0.5)

    def test_arrow_is_read_or_names_the_extra(self, monkeypatch):
        name = minari_log("arrow-v0", self.BOX, {"log_prob": [0.0, -1, -2, -3]}, data_format="arrow")
        assert read_log(name).column("log_mu").tolist() == [-1, -2, -3] * 2
        monkeypatch.delitem(sys.modules, "minari.dataset._storages.arrow_storage")
        monkeypatch.setitem(sys.modules, "pyarrow", None)
        with pytest.raises(UserError, match=r"needs pyarrow.*\[minari\] extra"):
            read_log(name)
