import json

import pytest

from tests.evals.logs import write_run

RIGHT, WRONG = (["1:v"], []), (["2:v"], [])


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Writes a run in which each id has the given repeats."""
    monkeypatch.chdir(tmp_path)

    def write(name, problems, k=1, **more):
        write_run(tmp_path / name, problems, k=k, m=1, **more)
        return name

    return write


def compared(cli, *runs):
    return json.loads(cli("compare", *runs, "--json").out)["comparisons"]


def test_it_pairs_the_problems_in_common_by_id(cli, run):
    first = run("a", {name: [WRONG] for name in "01234567"} | {"only here": [RIGHT]})
    other = run("b", {name: [(["1:v", "1:v"], [])] for name in "976543210"}, k=2)
    (found,) = compared(cli, first, other)
    assert (found["problems"], found["left_out"], found["conclusion"]) == (8, 2, "helps")
    for name, before, after in (
        ("accuracy", 0, 1),
        ("calls", 2, 4),
        ("tokens", 150, 300),
        ("dollars", 1.5, 3),
    ):
        difference = dict.fromkeys(["value", "low", "high"], after - before)
        assert found[name].pop("difference") == pytest.approx(difference)
        assert found[name] == pytest.approx({"first": before, "other": after})
    assert "+100.0 (+100.0 to +100.0)" in cli("compare", first, other).out
    assert "a is less accurate than b." in cli("compare", other, first).out


def test_the_interval_is_of_paired_differences(cli, run):
    halves = {str(i): [RIGHT if i % 2 else WRONG] for i in range(100)}
    opposite = {str(i): [WRONG if i % 2 else RIGHT] for i in range(100)}
    alike, unlike = compared(cli, run("a", halves), run("b", halves), run("c", opposite))
    assert alike["accuracy"]["difference"] == {"value": 0, "low": 0, "high": 0}
    # Differences of +1 and -1 have a standard error of 0.1.
    assert unlike["accuracy"]["difference"] == pytest.approx(
        {"value": 0, "low": -0.2, "high": 0.2}, abs=0.025
    )
    assert "the interval includes zero" in cli("compare", "a", "c").out


def test_repeats_are_averaged_and_unfinished_problems_left_out(cli, run):
    first = run("a", {"p": [RIGHT, WRONG, WRONG, WRONG], "q": [RIGHT] * 4})
    (found,) = compared(cli, first, run("b", {"p": [RIGHT], "q": [([], [])]}))
    assert (found["problems"], found["left_out"], found["accuracy"]["difference"]["value"]) == (1, 1, 0.75)
    assert "too few to trust the interval" in cli("compare", "a", "b").out


def test_an_unknown_price_is_not_taken_for_zero(cli, run, tmp_path):
    log = tmp_path / run("a", {"p": [RIGHT]}) / "run.jsonl"
    log.write_text(log.read_text().replace('"cost":1.2', '"cost":null'))
    assert compared(cli, "a", run("b", {"p": [RIGHT]}))[0]["dollars"] is None
    assert "no known price" in cli("compare", "a", "b").out


def test_runs_that_cannot_be_compared_get_a_message(cli, run):
    first = run("a", {"p": [RIGHT]})
    for other, message in {
        run("b", {"q": [RIGHT]}): "share no finished id",
        run("c", {"p": [RIGHT]}, text="another question"): "have different questions",
        run("d", {"p": [([], [])]}): "no finished problem",
        "absent": "no run log",
    }.items():
        result = cli("compare", first, other)
        assert (result.code, result.out, message in result.err) == (1, "", True)
