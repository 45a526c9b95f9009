import gymnasium as gym
import numpy as np
import polars as pl
import pytest
from helpers import Echo

from deeprl import UserError
from deeprl.config import compose
from deeprl.datasets.collecting import collect_log
from deeprl.datasets.logs import read_log
from deeprl.envs.spaces import Codec

CLEAN = """\
obs_0,action_0,reward,next_obs_0,terminated,truncated,prob
0.5,-2.0,1.5,1.5,0,0,0.25
1.5,2.0,2.5,2.5,0,0,2.5
2.5,0.5,3.5,3.5,0,1,0.25
7.5,1.0,4.5,8.5,1,0,0.25
4.5,0.0,5.5,5.5,0,0,0.25
5.5,1.5,6.5,6.5,1,1,0.25
"""


@pytest.fixture
def read(tmp_path):
    def from_table(table, **options):
        (tmp_path / "log.csv").write_text(table if isinstance(table, str) else table.write_csv())
        return read_log(str(tmp_path / "log.csv"), **options)

    return from_table


def frame():
    return pl.read_csv(CLEAN.encode())


def test_episodes_of_any_length_and_densities_above_one(read):
    log = read(CLEAN)
    assert log.episode.tolist() == [0, 0, 0, 1, 2, 2]
    assert log.column("terminated").tolist() == [0, 0, 0, 1, 0, 1]
    assert log.column("action").tolist() == [-1, 1, 0.25, 0.5, 0, 0.75]
    assert np.exp(log.column("log_mu")[:2]) == pytest.approx([0.5, 5])  # per unit of [−1, 1]
    as_logs = frame().with_columns(log_prob=pl.col("prob").log()).drop("prob")
    assert read(as_logs).rows == pytest.approx(log.rows)
    assert log.has_propensities and not read(frame().drop("prob")).has_propensities


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeffExported log\r\n\r\n" + CLEAN.upper().replace("\n", "\r\n") + ",,,,,,\r\n",
        CLEAN.replace(",0,0,", ",FALSE,FALSE,").replace(",0,1,", ",False,True,"),
    ],
)
def test_files_as_people_save_them(read, text):
    assert np.array_equal(read(text).rows, read(CLEAN).rows)


def test_other_column_names(read):
    renamed = frame().rename({"obs_0": "Speed", "next_obs_0": "speed after", "reward": "profit"})
    columns = {"obs": ["speed"], "next_obs": "Speed After", "reward": "profit"}
    assert np.array_equal(read(renamed, columns=columns).rows, read(CLEAN).rows)


def test_next_observations_from_consecutive_rows(read):
    table = frame().drop("next_obs_0")
    log = read(table)
    assert log.column("reward").tolist() == [1.5, 2.5, 4.5, 5.5, 6.5]  # the cut row's outcome is unknown
    assert log.column("next_obs")[[0, 1, 3]].tolist() == [1.5, 2.5, 5.5]
    assert log.column("last").tolist() == [0, 1, 1, 0, 1]
    interleaved = table.drop("truncated").with_columns(episode=pl.Series(list("aaabcc")))[[0, 3, 4, 1, 5, 2]]
    assert np.array_equal(read(interleaved).rows, log.rows)


def test_an_unmarked_jump_ends_an_episode(read):
    assert read(frame().drop("truncated")).episode.tolist() == [0, 0, 0, 1, 2, 2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0,0,2.5", "0,0,0", "row 3, column prob"),
        ("7.5,1.0", "7.5,oops", "row 5, column action_0: 'oops'"),
        ("4.5,0.0,5.5", "4.5,0.0,", "row 6, column reward: the empty cell"),
        ("8.5,1,0", "8.5,2,0", "row 5, column terminated"),
        ("terminated", "done", "env.columns.terminated=NAME"),
        ("truncated", "obs_2", "a column is missing"),
    ],
)
def test_bad_cells_are_named(read, old, new, message):
    with pytest.raises(UserError, match=message):
        read(CLEAN.replace(old, new))


def test_whole_actions_are_declared_or_asked_for(read):
    def with_actions(*values):
        return frame().with_columns(action_0=pl.Series(values), prob=0.25)

    assert read(with_actions(0, 1, 2, 0, 1, 2)).codec.action_space == gym.spaces.Discrete(3)
    for ambiguous in (with_actions(0, 1, 3, 0, 1, 3), with_actions(0.0, 1.0, 2.0, 0.0, 1.0, 2.0)):
        with pytest.raises(UserError, match="could be discrete or continuous"):
            read(ambiguous)
        assert read(ambiguous, actions=4).codec.discrete
        assert not read(ambiguous, action_low=0, action_high=3).codec.discrete
    assert read(with_actions(-1, 0, 1, 1, 1, 1), actions=3, action_start=-1).column("action")[0] == 0
    with pytest.raises(UserError, match="row 2, column action_0.*outside"):
        read(CLEAN, action_low=-1, action_high=2)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_log_that_cannot_fit_is_refused_at_its_first_rows(tmp_path, suffix):
    path, rows = tmp_path / f"log.{suffix}", pl.concat([frame()] * 50_000)
    rows = rows.with_columns(pl.col("reward").shift(-1))  # the last cell is bad
    getattr(rows, f"write_{suffix}")(path)
    with pytest.raises(UserError, match=r"a log of about 300,0\d\d rows would need"):
        read_log(str(path), copies=1e6)


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "log.npz", obs=np.array([{}]))
    with pytest.raises(UserError, match="plain numeric"):
        read_log(str(tmp_path / "log.npz"))


def collect(*overrides):
    collect_log(compose.resolved(compose.compose("collect", overrides)))


def test_collected_formats_agree_and_are_never_overwritten(tmp_path):
    logs = []
    for suffix in ("csv", "parquet", "npz"):
        collect("env=Pendulum", "behavior=gaussian", "steps=2345", f"out={tmp_path}/log.{suffix}")
        logs.append(read_log(f"{tmp_path}/log.{suffix}", action_low=-2, action_high=2))
    assert len(logs[0].rows) == 2345 and all(np.array_equal(log.rows, logs[0].rows) for log in logs)
    action = logs[0].column("action")
    density = np.exp(-2 * action**2) / (0.5 * (2 * np.pi) ** 0.5) / 0.9545
    assert np.exp(logs[0].column("log_mu")) == pytest.approx(density, rel=1e-3)
    with pytest.raises(UserError, match="exists"):
        collect("env=Pendulum", f"out={tmp_path}/log.csv")


def test_discrete_offsets_hold_in_logs(tmp_path):
    collect("env=Gym", "env.id=helpers:Echo-v0", "steps=200", f"out={tmp_path}/log.csv")
    table = pl.read_csv(tmp_path / "log.csv")
    assert set(table["obs_0"]) == set(table["action_0"]) == {-1, 0, 1}
    log = read_log(f"{tmp_path}/log.csv", codec=Codec(Echo().observation_space, Echo.action_space))
    assert np.array_equal(log.rows[:, :3].argmax(1) == log.column("action"), log.column("reward") == 1)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("extra", [0, 1, 2])
def test_minari(tmp_path, monkeypatch, extra):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episode = EpisodeBuffer(
        observations=np.arange(8, dtype=np.float32).reshape(4, 2),
        actions=np.array([0, 1, 0]),
        rewards=[1.0, 2.0, 3.0],
        terminations=[False, False, True],
        truncations=[False] * 3,
        infos={"log_prob": np.array([-9.0] * extra + [-1, -2, -3])},
    )
    spaces = {"observation_space": gym.spaces.Box(0, 9, (2,)), "action_space": gym.spaces.Discrete(2)}
    minari.create_dataset_from_buffers("probe-v0", [episode, episode], **spaces)
    if extra == 2:
        with pytest.raises(UserError, match="episode 0 has 3 steps, but 5"):
            read_log("probe-v0")
        return
    for path in ("probe-v0", str(tmp_path / "probe-v0")):
        log = read_log(path)
        assert (
            log.column("log_mu").tolist() == [-1, -2, -3] * 2
            and log.column("next_obs").tolist() == [2, 4, 6] * 2
        )
