import psutil
import pytest
from matplotlib.image import imread

import dynsys
from dynsys.cli import painter


@pytest.fixture(scope="module")
def result():
    return dynsys.trajectory(dynsys.system("adam"), steps=50)


def children():
    return set(psutil.Process().children())


def test_the_second_process_draws_the_same_picture_and_then_ends(result, monkeypatch, write):
    write("pickle.py", "raise SystemExit")  # the folder's modules are not the painter's
    expected = painter.draw(result, "png")["png"]
    monkeypatch.setattr(painter, "draw", lambda *_: pytest.fail("drawn in the first process"))
    others = children()
    with painter.in_second_process() as paint:
        first = paint(result, "png")
        second = paint(result, "svg")
        assert second()["svg"].startswith(b"<?xml") and first() == {"png": expected}
    assert children() == others


def test_no_picture_is_lost_if_it_is_killed(result):
    others = children()
    with painter.in_second_process() as paint:
        (process,) = children() - others
        process.kill()
        assert paint(result, "png")() == painter.draw(result, "png")


def test_a_fault_in_drawing_is_raised_in_the_first_process(result, capfd):
    with painter.in_second_process() as paint:
        pending = paint(result.assign_attrs(options="{"), "png")
        with pytest.raises(ValueError, match="Expecting property name"):
            pending()
    assert not capfd.readouterr().err


def test_rcparams_that_a_users_file_sets_are_followed(process, write, folder):
    write(
        "mine.py",
        """
        import matplotlib
        matplotlib.rcParams["figure.figsize"] = 4, 3
        @dynsys.discrete_map(x=1)
        def half(x):
            return x / 2
        """,
    )
    assert process("analyze --map mine.py -a trajectory --steps 9 --out out").wait() == 0
    assert imread(folder / "out/trajectory.png").shape[1] == 4 * 130
