import csv

import numpy as np
import polars as pl
import pytest
from helpers import ROOT, command, output

from deeprl import UserError
from deeprl.finite import files, optimal

HEADER = "state,action,next_state,probability,reward\n"
MACHINE = (ROOT / "examples" / "machine.csv").read_text()


@pytest.fixture
def read(tmp_path):
    def from_text(text, discount=0.9, **options):
        (tmp_path / "mdp.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return files.read_mdp(str(tmp_path / "mdp.csv"), discount, **options)

    return from_text


@pytest.mark.parametrize("solve", [optimal.policy_iteration, optimal.value_iteration])
@pytest.mark.parametrize("full_rewards", [False, True])
def test_the_forest(tmp_path, solve, full_rewards):
    P = np.float32([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3])
    R = np.array([[0, 0], [0, 1], [4, 2]])
    np.savez(tmp_path / "forest.npz", P=P, R=np.repeat(R.T[..., None], 3, 2) if full_rewards else R)
    best = solve(files.read_mdp(str(tmp_path / "forest.npz"), 0.9))
    assert best.values == pytest.approx([26.244, 29.484, 33.484], abs=1e-5)


def test_missing_actions_and_terminal_states(read, train, tmp_path):
    mdp = read(HEADER + "a,left,b,1,-1\nb,right,end,1,-2\nb,wait,b,1,-5\n")
    best = optimal.policy_iteration(mdp)
    assert best.policy.tolist() == [0, 1, -1]
    assert best.values == pytest.approx([-2.8, -2, 0])
    for algo in ("bounded_ac", "q_learning"):
        results = train(algo, "File", env__path=tmp_path / "mdp.csv", env__discount=0.9, steps=20_000)
        assert results["runs"][0]["policy"] == [0, 1, -1]
        assert results["runs"][0]["values"] == pytest.approx([-2.8, -2, 0], abs=0.01)
        assert [results.policy()(state) for state in ("b", 1, "end")] == ["right", 1, None]


def test_costs_and_zero_rewards(read, train, tmp_path):
    assert not optimal.policy_iteration(read(HEADER + "a,x,a,1,0\na,y,a,1,0\n")).values.any()
    rows = "a,dear,a,1,3\na,cheap,a,1,1\n"
    assert optimal.policy_iteration(read(HEADER + rows, minimize=True)).policy.tolist() == [1]
    read(HEADER.replace("reward", "Cost") + rows)
    run = train("bounded_ac", "File", env__path=tmp_path / "mdp.csv", env__discount=0.9, steps=20_000)[
        "runs"
    ][0]
    assert (run["policy"], run["values"]) == ([1], [pytest.approx(10, abs=0.01)])


def test_undiscounted_problems(read):
    path = HEADER + "a,go,goal,0.5,-1\na,go,a,0.5,-1\na,idle,a,1,-1\ngoal,idle,goal,1,0\n"
    assert optimal.policy_iteration(read(path, 1.0)).values == pytest.approx([-2, 0])
    with pytest.raises(UserError, match="for ever from state 'a'"):
        optimal.policy_iteration(read(HEADER + "a,x,a,1,1\n", 1.0))


def test_sojourn_times(read):
    text = "state,action,next_state,probability,reward,time\na,slow,a,1,10,5\na,quick,a,1,3,1\n"
    assert optimal.policy_iteration(read(text, None, average=True)).gain == pytest.approx(3)
    assert optimal.policy_iteration(read(text, 0.5)).values == pytest.approx([10 / (1 - 0.5**5)])


def test_rounded_probabilities_are_accepted(read):
    mdp = read(HEADER + "".join(f"a,x,{s},0.3333,1\n" for s in "abc"))
    assert mdp.probability.sum() == pytest.approx(1, abs=1e-15)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,x,a,0.5,1\na,x,b,0.4,1\n", "state 'a', action 'x' sum to 0.9"),
        ("a,x,a,0,1\nb,x,a,1,1\n", "state 'a', action 'x' sum to 0"),
        ("a,x,a,1,1\n\nb,x,b,nan,1\n", "row 4, column probability"),
        ("a,x,a,-0.5,1\n", "row 2, column probability"),
        ("a,x,a,0.5,1\na,x,a,0.5,2\n", "row 3: the edge"),
        ("a,x,a,1,lots\n", "row 2, column reward: 'lots'"),
        ("a,,a,1,1\n", "row 2, column action"),
        ("a,x,a,1,1,5\n", "stray separator"),
        ("new,x,New,1,1\n", "'new' the same as 'New'"),
        ("", "no rows"),
    ],
)
def test_bad_rows_are_named(read, rows, message):
    with pytest.raises(UserError, match=message):
        read(HEADER + rows)


@pytest.mark.parametrize(
    "text",
    [
        MACHINE.replace(",", ";").replace(".", ","),
        MACHINE.replace(",", "\t"),
        MACHINE.replace("\n", "\r"),
        MACHINE.replace(",", " , "),
        "\ufeff" + MACHINE.replace("\n", "\r\n"),
        'Machine 7, "as built"\n\n' + MACHINE.replace("\nworn", "\n,,,,\n\nworn"),
        MACHINE.replace(HEADER, "State,Action,Next State,PROBABILITY,Reward\n"),
        MACHINE.replace("\n", ",,\n").replace("0.7,", "70%,"),
    ],
)
def test_files_as_people_save_them(read, text):
    clean, saved = read(MACHINE), read(text)
    assert (saved.state_names, saved.action_names) == (clean.state_names, clean.action_names)
    assert optimal.policy_iteration(saved).values == pytest.approx(optimal.policy_iteration(clean).values)


def test_ambiguous_files_say_why(read):
    with pytest.raises(UserError, match="ambiguous"):
        read(HEADER.replace(",", ";") + "a;x;a;1;1,200\n")
    for encoding in ("utf-16", "cp1252"):
        with pytest.raises(UserError, match="UTF-8"):
            read((HEADER + "é,x,é,1,1\n").encode(encoding))


def test_size_limit_and_pickles(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(UserError, match="the limit is 1 GB"):
        files.read_mdp(str(tmp_path / "big.csv"), 0.9)
    np.savez(tmp_path / "objects.npz", P=np.array([{}]), R=np.zeros(1))
    with pytest.raises(UserError, match="plain numeric"):
        files.read_mdp(str(tmp_path / "objects.npz"), 0.9)


def test_a_large_ring_stays_sparse(tmp_path):
    s = np.arange(100_000)
    edges = {
        "state": s,
        "action": 0,
        "next_state": (s + 1) % len(s),
        "probability": 1.0,
        "reward": 1.0 * (s == 0),
    }
    pl.DataFrame(edges).write_csv(tmp_path / "ring.csv")
    values = optimal.policy_iteration(files.read_mdp(str(tmp_path / "ring.csv"), 0.999)).values
    assert values[[0, -1, -1000]] == pytest.approx([1, 0.999, 0.999**1000])


def test_the_solve_command_keeps_labels_as_text(tmp_path):
    (tmp_path / "m.csv").write_text(MACHINE.replace("worn", "=1+1"))
    printed = output("solve", "m.csv", "--discount", 0.9, "--out", "best.csv", cwd=tmp_path)
    assert "service" in printed and "Bellman residual" in printed
    with (tmp_path / "best.csv").open() as file:
        assert [row[0] for row in csv.reader(file)] == ["state", "new", "'=1+1", "broken", "sold"]
    missing = command("solve", "none.csv", "--discount", 0.9, cwd=tmp_path)
    assert missing.returncode == 2 and missing.stderr.count("\n") == 1
