"""A record of a log finds its trained rows in copies, and not in new data."""

import numpy as np
import polars as pl
import pytest
from gymnasium import spaces

from deeprl.datasets.hashing import row_hashes
from deeprl.datasets.logs import read_log
from deeprl.datasets.provenance import Record
from deeprl.envs.spaces import Codec

EPISODE, STEP = pl.col("episode"), pl.col("step")


def made_up(seed, count, length, states=None):
    """With `states`, rows recur by chance, and so do short episodes."""
    rng, n = np.random.default_rng(seed), count * length
    draw = (
        (lambda *size: rng.integers(states, size=size)) if states else (lambda *size: rng.uniform(0, 1, size))
    )
    obs, step = draw(count, length + 1), np.arange(n) % length
    return pl.DataFrame(
        {"obs": obs[:, :-1].ravel(), "next_obs": obs[:, 1:].ravel(), "action": draw(n), "reward": draw(n)}
        | {"terminated": step == length - 1, "episode": np.arange(n) // length, "step": step}
    )


@pytest.fixture
def recognise(tmp_path):
    """What the record of `original` says of each row of `copy`, and the truth."""

    def read(table, **options):
        table.write_csv(tmp_path / "log.csv", **options)
        codec = Codec(spaces.Box(0, 9, (1,)), spaces.Box(0, 9, (1,)))
        return read_log(str(tmp_path / "log.csv"), codec=codec)

    def compare(original, copy, **options):
        log = read(original)
        trained = ~log.held_out(0.2)
        table = copy(original.with_columns(trained=trained))
        return Record.of(log, trained).trained_rows(read(table, **options)), table["trained"].to_numpy()

    return compare


COPIES = {
    "filtered": lambda table: table.filter(EPISODE % 3 > 0),
    "reordered": lambda table: table.sort(EPISODE.hash(), STEP),
    "trimmed": lambda table: table.filter(STEP.is_between(3, 35)),
    "doubled": lambda table: pl.concat([table, table.with_columns(EPISODE + 1000)]),
    "rescaled": lambda table: table.with_columns(pl.col("reward") * 10 + 1),
}


@pytest.mark.parametrize("states", [None, 3])
@pytest.mark.parametrize("copy", COPIES)
def test_copies(recognise, copy, states):
    assert np.array_equal(*recognise(made_up(0, 100, 40, states), COPIES[copy]))


def test_a_trimmed_copy_of_a_log_that_holds_some_episodes_twice(recognise):
    table = made_up(0, 100, 40)
    table = pl.concat([table, table.filter(EPISODE < 4).with_columns(EPISODE + 100)])
    assert np.array_equal(*recognise(table, lambda table: table.filter(STEP > 25)))


def test_a_rounded_copy(recognise):
    assert np.array_equal(*recognise(made_up(0, 100, 40), COPIES["filtered"], float_precision=3))


def test_one_long_episode_without_its_beginning(recognise):
    table = made_up(0, 1, 10_000)
    assert np.array_equal(*recognise(table, lambda table: table[300:]))


@pytest.mark.parametrize(("length", "states"), [(1, None), (40, None), (1, 3), (3, 3), (40, 3)])
def test_new_episodes_are_new_even_where_they_equal_old_ones(recognise, length, states):
    new = made_up(1, 2000 // length, length, states).with_columns(EPISODE + 10_000, trained=False)
    original = made_up(0, 2000 // length, length, states)
    found, truth = recognise(original, lambda table: pl.concat([table, new]))
    assert np.mean(found != truth) < 0.005 and found[truth].all()
    if (length, states) != (1, 3):  # with 27 kinds of episode, new data cannot be told from a copy
        assert recognise(original, lambda _: new)[0].mean() < 0.01


def test_equal_episodes_of_a_reordered_copy_are_held_out_in_equal_numbers(recognise):
    found, truth = recognise(made_up(0, 3000, 2, 3), COPIES["reordered"])
    assert found.sum() == truth.sum()


def test_hashes_never_change():
    """Run directories hold them."""
    assert row_hashes(np.array([[1.5, 0.0], [1.5, -0.0]])).tolist() == [4467843248838823257] * 2
