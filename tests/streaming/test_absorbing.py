"""Tabular learners on files with absorbing states, a start, dead ends, or several recurrent classes."""

import pytest
from helpers import last

from deeprl import UserError

WARD = "ill,wait,ill,0.5,0 ill,wait,dead,0.5,0 ill,treat,well,0.8,1 ill,treat,dead,0.2,0 "
WARD += "well,wait,gone,1,0 dead,wait,gone,1,0 gone,wait,gone,1,0 gone,treat,gone,1,0"


@pytest.fixture
def learn(train, tmp_path):
    def on(rows, algo="bounded_ac", **options):
        (tmp_path / "m.csv").write_text(
            "\n".join(["state,action,next_state,probability,reward", *rows.split()])
        )
        settings = {f"env__{name}": value for name, value in options.items()}
        return train(algo, "File", env__path=tmp_path / "m.csv", steps=20_000, **settings)

    return on


@pytest.mark.parametrize("algo", ["bounded_ac", "q_learning"])
def test_no_step_is_spent_where_no_reward_can_follow(learn, algo):
    run = learn(WARD, algo, discount=1)["runs"][0]
    assert run["visits"] == [20_000, 0, 0, 0] and run["policy"][0] == 1
    assert run["values"] == pytest.approx([0.8, 0, 0, 0], abs=0.02)


def test_an_absorbing_state_that_pays_keeps_its_value(learn):
    run = learn("a,sell,sold,1,5 a,let,let,1,0 let,rent,let,1,1", discount=0.9)["runs"][0]
    assert run["values"] == pytest.approx([9, 10, 0], abs=0.01)
    assert run["visits"][0] > 6000  # a third of the steps; staying until the restart would leave it 400


def test_the_score_is_taken_from_the_start(learn):
    rows = "a,go,b,1,1 b,go,end,1,2"
    results = learn(rows, discount=1, start={"b": 0.5, "end": 0.5})
    assert last(results, "eval/objective") == [1] and results["runs"][0]["visits"][0] > 0
    assert learn(rows, discount=1, start="b", restart=None)["runs"][0]["visits"] == [0, 20_000, 0]
    assert learn(rows, discount=1, start="end", restart=None)["runs"][0]["visits"][2] == 0


def test_average_reward_where_a_policy_may_have_two_classes(learn):
    rows = "a,stay,a,1,1 b,stay,b,1,2 b,move,a,1,0"
    assert last(learn(f"{rows} a,move,b,1,0", average=True), "eval/objective") == pytest.approx([2])
    with pytest.raises(UserError, match="the same best gain from every state"):
        learn(rows, average=True)


def test_dead_ends_need_a_discount(learn):
    with pytest.raises(UserError, match="from state 'pit'.*discount below 1"):
        learn("a,go,end,1,-1 a,jump,pit,1,0 pit,go,pit,1,-1", discount=1)
