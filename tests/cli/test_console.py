from contextvars import copy_context

from fedvrl import progress
from fedvrl.cli.console import progress_bars


def test_a_log_gets_only_outermost_steps_even_from_work_that_outlives_its_step(capsys):
    def take(description):
        with progress.step(description):
            pass

    with progress_bars():
        with progress.step("Outer"):
            take("Inner")
            background = copy_context()
        background.run(take, "Late")
        take("Next")
    assert capsys.readouterr().err.splitlines() == ["Outer ...", "Next ..."]
