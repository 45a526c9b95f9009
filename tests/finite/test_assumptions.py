"""What the reader assumes about a file is said aloud, and can be stated instead."""

import itertools
import string

import numpy as np
import pytest
from helpers import ROOT, command, output

from deeprl import UserError
from deeprl.finite import files

HEADER = "state,action,next_state,probability,reward\n"
MACHINE = (ROOT / "examples" / "machine.csv").read_text()


@pytest.fixture
def table(tmp_path):
    def read(states, ends, **options):
        """Each of `states` leads to the next of `ends`."""
        rows = "".join(f'"{s}",go,"{j}",1,1\n' for s, j in zip(states, itertools.cycle(ends)))
        (tmp_path / "m.csv").write_text(HEADER + rows, encoding="utf-8")
        return files.read_mdp(str(tmp_path / "m.csv"), 0.9, **options)

    return read


@pytest.mark.parametrize(
    ("name", "slip"),
    [("broken", slip) for slip in ("brokn", "brokenn", "borken", "brokem", "roken", "brokne", "Brokn")]
    + [("new", "nw"), ("in use", "in_use"), ("stock 12", "stok 12"), ("usé", "use"), ("сломан", "сломн")],
)
def test_a_near_miss_is_refused_until_declared(table, name, slip):
    with pytest.raises(UserError, match=f"state '{slip}' has no row.*'{name}'.*--terminal.*env.terminal"):
        table([name], [slip])
    assert repr(slip) in table([name], [slip], terminal=[slip]).notes[0]


@pytest.mark.parametrize(
    ("name", "end"),
    [("A", "G"), ("s10", "s11"), ("stock 1", "stock 10"), ("level12", "level21"), ("pos1", "pos-1")]
    + [("A1", "B1"), ("HH", "HT"), ("1", "2"), ("cell 1,23", "cell 12,3"), ("worn", "sold")],
)
def test_other_terminal_states_are_only_named(table, name, end):
    assert table([name], [end]).notes == (f"Terminal states, which have no row of their own: {end!r}.",)


def test_declarations(table):
    assert table(["a"], ["a"]).notes == ()
    with pytest.raises(UserError, match="state 'gaol' has no row.*'goal'"):
        table("ab", ["goal", "gaol"], terminal=["goal"])
    assert table("ab", ["end_a", "end_b"], terminal="end_*").states == 4
    for name, why in (("a", "has transitions"), ("gone", "matches no terminal state")):
        with pytest.raises(UserError, match=why):
            table("a", ["goal"], terminal=[name])


def test_one_slip_among_many_names(table):
    names = ["".join(x) * 2 for x in itertools.product(string.ascii_lowercase, repeat=3)]
    assert table(names[::2], names[1::2]).notes[0].endswith("and 8,738 more.")
    with pytest.raises(UserError, match="'mnoxmno' has no row.*'mnomno'"):
        table(names, [*names[:99], "mnoxmno"])


def test_terminal_states_in_both_commands(tmp_path, train):
    (tmp_path / "m.csv").write_text(MACHINE.replace("run,broken", "run,brokn"))
    refused = command("solve", "m.csv", "--discount", 0.9, cwd=tmp_path)
    assert refused.returncode == 2 and "'brokn'" in refused.stderr and refused.stderr.count("\n") == 1
    printed = output("solve", "m.csv", "--discount", 0.9, "--terminal", "brokn", cwd=tmp_path)
    assert printed.splitlines()[0].endswith("'sold', 'brokn'.")
    options = {"env__path": tmp_path / "m.csv", "env__discount": 0.9, "steps": 1000}
    with pytest.raises(UserError, match="'brokn'"):
        train("q_learning", "File", **options)
    assert train("q_learning", "File", env__terminal=["brokn"], **options)["runs"][0]["policy"][3] == -1


def saved(path, states, actions, p, r):
    """Write a random MDP in these layouts. Returns its (S·A, S) probabilities and its mean rewards."""
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(states), (states, actions)), rng.uniform(1, 2, (states, actions, states))
    mean, letters = (P * R).sum(2), {"ASS": "asj", "SAS": "saj", "SSA": "sja"}
    R = np.einsum(f"saj->{letters[r]}", R) if r in letters else np.einsum(f"sa->{r.lower()}", mean)
    np.savez(path, P=np.einsum(f"saj->{letters[p]}", P), R=R, T=R)
    return P.reshape(-1, states), mean


@pytest.mark.parametrize(
    ("states", "actions", "p", "r", "stated"),
    [(4, 2, p, r, {}) for p in ("ASS", "SAS", "SSA") for r in ("SA", "AS", "ASS", "SAS")]
    + [
        (3, 3, "ASS", "SA", {}),
        (3, 3, "SSA", "SSA", {}),
        (3, 3, "ASS", "AS", {"r_layout": "AS"}),
        (3, 3, "SAS", "SAS", {"p_layout": "(s, a, s')"}),
        (2, 2, "SAS", "ASS", {"p_layout": "SAS", "r_layout": "ASS"}),
    ],
)
def test_layouts(tmp_path, states, actions, p, r, stated):
    P, R = saved(tmp_path / "m.npz", states, actions, p, r)
    mdp = files.read_mdp(str(tmp_path / "m.npz"), 0.9, **stated)
    assert mdp.kernel(1).toarray() == pytest.approx(P)
    assert mdp.mean_reward == pytest.approx(R) and mdp.mean(mdp.time) == pytest.approx(R)
    assert f"P as ({', '.join(p)}), R as ({', '.join(r)})" in mdp.notes[0]
    assert states == actions or len(mdp.notes) == 1


def test_an_ambiguous_layout_is_printed_with_its_remedy(tmp_path):
    np.savez(tmp_path / "m.npz", P=np.stack([np.eye(2)] * 2), R=[[1, 2], [3, 4]])
    guessed = output("solve", "m.npz", "--discount", 0, cwd=tmp_path)
    assert guessed.startswith("Read P as (A, S, S), R as (S, A)")
    assert "--p-layout SAS" in guessed and "env.r_layout=AS" in guessed
    stated = output("solve", "m.npz", "--discount", 0, "--p-layout", "ASS", "--r-layout", "AS", cwd=tmp_path)
    assert "could also" not in stated
    assert [text.splitlines()[-3].split() for text in (guessed, stated)] == [list("012"), list("013")]


@pytest.mark.parametrize(
    ("arrays", "stated", "message"),
    [
        ({}, {"p_layout": "SAS"}, r"P must have the shape \(S, A, S\)"),
        ({}, {"p_layout": "SA"}, "choose from ASS, SAS, SSA$"),
        ({}, {"t_layout": "SA"}, "leave out the layout of T"),
        ({"R": np.ones((3, 3))}, {}, r"S = 3 and A = 2, not \(3, 3\)"),
        ({"T": np.array("slow")}, {}, "numeric array T"),
        ({"P": -np.ones((3, 2, 3))}, {}, "state 0, action 0, next state 0, which is not a probability"),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, stated, message):
    np.savez(tmp_path / "m.npz", **{"P": np.stack([np.eye(3)] * 2), "R": np.ones((3, 2))} | arrays)
    with pytest.raises(UserError, match=message):
        files.read_mdp(str(tmp_path / "m.npz"), 0.9, **stated)
