"""`deeprl.solve` and its command, on problems whose answers can be worked out by hand."""

import numpy as np
import pytest
from helpers import ROOT, output
from scipy import sparse

from deeprl import UserError, solve

MACHINE = ROOT / "examples" / "machine.csv"
P = np.array([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3])  # the forest: wait, or cut
R = np.array([[0.0, 0], [0, 1], [4, 2]])
FOREST = [26.244, 29.484, 33.484]


@pytest.fixture
def table(tmp_path):
    def write(rows, header="state,action,next_state,probability,cost"):
        path = tmp_path / f"{header}.csv"
        path.write_text("\n".join([header, *rows.split()]))
        return path

    return write


def chosen(answer):
    return [answer.actions[a] for a in answer.policy if a >= 0]


def walk(states, *ups):
    """One matrix for each probability of a step up, and otherwise down."""
    s = np.arange(states)
    places = np.tile(s, 2), np.append(s + 1, s - 1).clip(0, states - 1)
    return [sparse.coo_array((np.repeat([up, 1 - up], states), places)) for up in ups]


@pytest.mark.parametrize(
    ("transitions", "rewards", "options"),
    [
        (P.tolist(), R.tolist(), {}),
        ([*map(sparse.coo_array, P)], sparse.csr_array(R.T.reshape(6, 1) * np.ones(3)), {"r_layout": "ASS"}),
        ([*map(sparse.csr_matrix, P)], sparse.csr_array(R), {}),
        (np.array([*map(sparse.csc_matrix, P)]), [sparse.lil_array(np.tile(r, (3, 1)).T) for r in R.T], {}),
        (sparse.csr_array(P.reshape(6, 3)), R.T, {"p_layout": "ASS"}),
        (
            sparse.csr_array(P.swapaxes(0, 1).reshape(6, 3)),
            sparse.csr_array(R.reshape(6, 1) * np.ones(3)),
            {"p_layout": "SAS"},
        ),
    ],
)
def test_forms_of_arrays(transitions, rewards, options):
    assert solve(transitions, rewards, 0.9, **options).values == pytest.approx(FOREST)


def test_rewards_by_state():
    assert solve(P, [0, 1, 4], 0.9).values == pytest.approx(solve(P, [[0, 0], [1, 1], [4, 4]], 0.9).values)


def test_an_infinite_loss_makes_an_action_unavailable(table):
    rubbish, barred = P.copy(), R.copy()
    rubbish[0, 2], barred[2, 0] = np.nan, -np.inf
    assert solve(rubbish, barred, 0.9).policy.tolist() == [0, 0, 1]
    assert solve(rubbish, -barred, 0.9, minimize=True).policy.tolist() == [0, 0, 1]
    assert solve(table("a,x,a,0.5,inf a,x,b,0.5,-9 a,y,b,1,3"), discount=1).values.tolist() == [3, 0]


def test_a_horizon_changes_the_policy_near_its_end():
    answer = solve(P, R, 0.9, horizon=3, start=0, policy=[1, 1, 1])
    assert answer.policy[:, 1].tolist() == [0, 0, 1]
    assert answer.values == pytest.approx(np.array([[2.6973, 5.9373, 9.9373], [0.81, 3.24, 7.24], [0, 1, 4]]))
    assert answer.objective == pytest.approx(2.6973) and answer.given.values[0].tolist() == [0, 1, 2]


def test_final_costs(table):
    answer = solve(table("a,keep,a,1,1 a,sell,b,1,3"), horizon=2, final_values={"a": 5})
    assert answer.values[:, 0].tolist() == [3, 3] and answer.objective == 3


@pytest.mark.parametrize("method", ["policy", "value"])
def test_the_best_class_is_worth_any_toll(table, method):
    rows = "a,near,b,1,0 a,far,c,1,1000 b,stay,b,1,3 c,round,d,1,0 d,round,c,1,4"
    answer = solve(table(rows), average=True, method=method, start={"a": 0.5, "b": 0.5}, policy={"a": "near"})
    assert chosen(answer)[0] == "far" and answer.gains == pytest.approx([2, 3, 2, 2])
    assert (answer.objective, answer.given.objective) == pytest.approx((2.5, 3))
    assert answer.values == pytest.approx([0, -997, -998, -996])
    assert "Gain from 2 to 3 per unit of time" in str(answer)


def test_a_remote_reward_is_found_in_few_iterations():
    rewards = np.zeros((300, 2))
    rewards[0, 0], rewards[-1, 1] = 0.01, 1
    answer = solve(walk(300, 0, 0.75), rewards, average=True)
    assert answer.objective == pytest.approx(2 / 3) and int(answer.summary[-1].split()[4]) < 10


def test_a_random_policy_that_hardly_ever_ends_does_no_harm():
    answer = solve(walk(200, 1, 1, 0), np.ones(200), goal=0, minimize=True)
    assert answer.values == pytest.approx(np.arange(200))


def test_what_rounding_hides_is_refused():
    """The walk drifts away from a state that it cannot leave, and gets there after 1e95 steps."""
    chain = walk(100, 0.9)[0].toarray()
    chain[0] = np.eye(100)[0]
    with pytest.raises(UserError, match="left so rarely"):
        solve([chain], np.arange(100), average=True)


def test_dead_ends_are_avoided_where_they_can_be(table):
    rows = "a,ford,goal,0.99,1 a,ford,pit,0.01,1 a,bridge,goal,1,7 pit,wait,pit,1,1 "
    rows += "b,run,goal,0.5,1 b,run,pit,0.5,1 b,creep,a,0.9,9 b,creep,pit,0.1,9"
    answer = solve(table(rows), discount=1, start="a", policy={"a": "ford", "b": "run"})
    assert chosen(answer) == ["bridge", "wait", "creep"] and answer.values.tolist() == [7, np.inf, np.inf, 0]
    assert (answer.objective, answer.given.objective) == (7, np.inf)
    assert answer.notes[-1].endswith("dead end: 'pit', 'b'.")


def test_a_goal_makes_every_other_fate_a_dead_end(table):
    roads = table("a,wait,a,1,0 a,lane,field,1,1 a,road,town,1,5 town,road,a,1,5")
    assert solve(roads, discount=1).values[0] == 0
    answer = solve(roads, goal="t*", policy={"a": "lane"})
    assert chosen(answer) == ["road"] and answer.values.tolist() == [5, 0, np.inf]
    assert (answer.objective, answer.given.objective) == (5, np.inf)


def test_forms_of_a_policy(table):
    mixed = np.array([[0.5, 0.5], [1, 0], [0, 1]])
    exact = np.linalg.solve(np.eye(3) - 0.9 * np.einsum("sa,asj->sj", mixed, P), (mixed * R).sum(1))
    rows = table("2.0,1,1 0,0,50% 0,1,0.5 1,0,1", "State,Action,Probability")
    for policy in (mixed, {0: {0: 0.5, 1: 0.5}, 1: 0, 2: 1}, rows):
        given = solve(P, R, 0.9, policy=policy).given
        assert given.values == pytest.approx(exact) and given.policy.tolist() == [-2, 0, 1]


@pytest.mark.parametrize("criterion", [{"discount": 0.9}, {"average": True}, {"horizon": 5}])
def test_a_saved_policy_earns_its_values(tmp_path, criterion):
    (file := tmp_path / "m.csv").write_text(MACHINE.read_text().replace("worn", "=1+1"))
    (best := solve(file, **criterion)).save(tmp_path / "best.csv")
    given = solve(file, policy=tmp_path / "best.csv", **criterion).given
    assert given.values == pytest.approx(best.values) and (given.policy == best.policy).all()


def test_the_command_reads_the_arrays_that_it_is_told_to_and_names_the_rest(tmp_path):
    np.savez(tmp_path / "m.npz", P=P, R=R, start=[0, 0.5, 0.5], cut=[1, 1, 1], gamma=0.9)
    printed = output("solve", "m.npz", "--discount", 0.9, "--policy", "cut", cwd=tmp_path)
    assert "Arrays that are not used: 'gamma'." in printed
    assert "Value from the start: 31.484 at best, and 1.5 under the given policy" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"discount": None}, "give a criterion"),
        ({"average": True}, "takes no discount"),
        ({"horizon": 0}, "at least 1"),
        ({"horizon": 10**13}, "a horizon of 10,000,000,000,000"),
        ({"goal": 2}, "no discount but 1"),
        ({"goal": 7, "discount": 1}, "'7' matches no state"),
        ({"final_values": [1, 2, 3]}, "need a horizon"),
        ({"start": "nowhere"}, "'nowhere' is not a state"),
        ({"start": [0.5, 0.4, 0]}, "sum to 0.9"),
        ({"start": [1.5, -0.5, 0]}, "negative probability for state '1'"),
        ({"start": [1, 0]}, r"shape \(3,\)"),
        ({"policy": [1, 2, 1]}, "action 2 in state '1'.*from 0 to 1"),
        ({"policy": {0: 0, 1: 0}}, "no action for state '2'"),
        ({"policy": np.ones((3, 2))}, "state '0' sum to 2"),
        ({"policy": [0, 0, 0], "R": [[0, 0], [-np.inf, 0], [0, 0]]}, "state '1'.*'0' is unavailable"),
        ({"R": [0, np.inf, 0]}, "R is inf for state 1"),
        ({"P": sparse.csr_array(P.reshape(6, 3))}, "p_layout='SAS' if"),
        ({"P": [sparse.eye_array(3), sparse.eye_array(2)]}, "differ in shape"),
        ({"P": MACHINE}, "either the arrays"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(UserError, match=message):
        solve(**{"P": P, "R": R, "discount": 0.9} | options)


@pytest.mark.parametrize(
    ("rows", "header", "message"),
    [
        ("new,run wrn,run", "state,action", "row 3: the MDP has no state 'wrn'"),
        ("new,walk", "state,action", "row 2: the MDP has no action 'walk'"),
        ("new,run new,run", "state,action", "row 3: .* given twice"),
        ("3,new,run", "period,state,action", "row 2: period 3 is not one of 1 to 2"),
    ],
)
def test_bad_rows_of_a_policy_are_named(table, rows, header, message):
    with pytest.raises(UserError, match=message):
        solve(MACHINE, horizon=2, policy=table(rows, header))
