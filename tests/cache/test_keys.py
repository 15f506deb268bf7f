"""Exactly the affected work runs rerun, which is shown by counting calls."""

import os

import pytest


@pytest.fixture
def rerun(toy, cli):
    def run(*more):
        process = cli(*toy.run, "-j1", *more)
        assert process.code == 0, process.err
        return toy.calls()

    assert run() == {"read": 40, "scale": 40, "total": 1}
    assert toy.result() == toy.total
    return run


def test_unchanged_run_computes_nothing(toy, rerun):
    assert rerun() == {}
    assert toy.result() == toy.total


def test_parameter_change_recomputes_step_and_dependents(toy, rerun, cli):
    change = "--set=scaled.with.factor=3"
    assert "parameter 'factor' is 3, and was 2" in cli("why", "toy.yaml", *toy.options, change).out
    assert "41 results to compute" in cli("plan", "toy.yaml", *toy.options, change).out
    assert toy.calls() == {}
    assert rerun(change) == {"scale": 40, "total": 1}
    assert toy.result() == toy.total * 3 // 2
    assert rerun() == {}
    assert rerun("--set=scaled.with.factor=2") == {}


def test_why_explains_finished_run(toy, rerun, cli):
    def explain(*options):
        return cli("why", "toy.yaml", *toy.options, *options).out

    assert "scaled: it has not run before" in explain()
    change = "--set=scaled.with.factor=3"
    rerun(change)
    (toy.directory / "corpus" / "07.num").write_text("9")
    assert "last run" not in explain(change)
    toy.edit("sums.py", "return sum(values)", "return max(values)")
    rerun("--set=scaled.with.factor=4")
    explanation = explain("--set=scaled.with.factor=4")
    assert "corpus.file has changed for 07" in explanation
    assert "scaled: parameter 'factor' is 4, and was 3" in explanation
    assert "the code of sums has changed" in explanation
    assert "sums" not in explain("--set=scaled.with.factor=4", "scaled")
    assert rerun("--set=scaled.with.factor=4") == {}
    assert explain("--set=scaled.with.factor=4") == "Nothing has changed\n"


def test_why_explains_finished_run_beside_failed_item(toy, rerun, cli):
    (toy.directory / "corpus" / "07.num").write_text("not a number")
    assert cli("run", "toy.yaml", *toy.options, "-o", "with_failure").code == 3
    _, last_run = cli("why", "toy.yaml", *toy.options).out.split("The last run computed:")
    assert "corpus.file has changed for 07" in last_run


def test_code_change_recomputes_node(toy, rerun):
    toy.edit("sums.py", "return sum(values)", "return max(values)")
    assert rerun() == {"total": 1}
    assert toy.result() == 78


def test_helper_change_recomputes_importing_nodes(toy, rerun, cli):
    toy.edit("toy_helper.py", "a * b", "a + b")
    assert "scaled: the code of toy_helper has changed" in cli("why", "toy.yaml", *toy.options).out
    assert rerun() == {"scale": 40, "total": 1}
    assert toy.result() == toy.total // 2 + 80


def test_comments_docstrings_and_step_names_recompute_nothing(toy, rerun):
    toy.edit("toy_helper.py", "A comment.", "Another,\n\n    # longer one.")
    toy.edit("maths.py", "A docstring.", "A better one.")
    toy.edit("toy.yaml", "scaled", "doubled")
    assert rerun() == {}


def test_input_change_with_same_size_and_mtime_recomputes_one_item(toy, rerun, cli):
    path = toy.directory / "corpus" / "07.num"
    before = path.stat()
    path.write_text("9")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "corpus.file has changed for 07" in cli("why", "toy.yaml", *toy.options).out
    assert rerun() == {"read": 1, "scale": 1, "total": 1}
    assert toy.result() == toy.total + 4


def test_new_input_recomputes_only_its_item_and_reduction(toy, rerun):
    (toy.directory / "corpus" / "new.num").write_text("100")
    assert rerun() == {"read": 1, "scale": 1, "total": 1}
    (toy.directory / "corpus" / "39.num").unlink()
    assert rerun() == {"total": 1}
    assert toy.result() == toy.total + 200 - 78


def test_moving_or_touching_corpus_recomputes_nothing(toy, rerun):
    (toy.directory / "corpus").rename(toy.directory / "moved")
    (toy.directory / "moved" / "03.num").touch()
    assert rerun("--corpus=moved") == {}


def test_gc_frees_what_the_last_run_did_not_use(toy, rerun, cli):
    rerun("--set=scaled.with.factor=3")
    assert cli("gc").code == 0
    assert rerun("--set=scaled.with.factor=3") == {}
    assert rerun() == {"scale": 40, "total": 1}
    cli("gc", "--all")
    assert rerun() == {"read": 40, "scale": 40, "total": 1}


def test_show_prints_one_value_and_computes_no_other(toy, cli):
    process = cli("show", "toy.yaml", "scaled", "--id=21", "-j1", *toy.options)
    assert (process.code, process.out) == (0, "42\n")
    assert toy.calls() == {"read": 1, "scale": 1}
