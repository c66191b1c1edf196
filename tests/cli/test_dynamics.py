"""`vmcsr report` on quenches and spectra, whose folders are written here with figures that are known."""

import csv

import numpy as np
import pytest

from tests.cli.written import RING, entry, legend
from vmcsr.cli import main

TIMES, DISTANCES = [0, 0.5, 1.0], [0, 1, 2, 3, 4, 3, 2, 1]
OMEGA = np.linspace(0, 4, 9)


def rows_of(*arguments):
    assert main(["report", *arguments, "--csv", "table.csv"]) == 0
    with open("table.csv", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def quench(folder):
    zz = entry(np.outer(TIMES, DISTANCES))
    course = {"time": TIMES, "infidelity": [0, 1e-3, 0.1], "trusted_until": 0.7, "broke_down_at": None, "steps": 9}
    figures = {
        "energy": entry([-3.0, -3.0, -3.0]),
        "magnetisation": {"x": entry([0.9, 0.7, 0.4])},
        "correlations": {"distance": DISTANCES, "zz": zz, "zz_connected": zz},
    }
    return folder("run", -4.0, *RING, quench=course | figures)


def spectrum(q):
    """Each wave vector has a flat spectrum, whose height and lower edge tell which one it is."""
    heights = height(np.array(q))
    broadened = {"width": 0.1, "omega": OMEGA.tolist()} | entry(np.outer(heights, 1 + 0 * OMEGA))
    zz = {"weights": heights[:, None].tolist(), "lower_edge": entry(heights), "broadened": broadened, "basis": 5}
    return {"q": q, "samples": None, "zz": zz}


def height(q):
    return 4 + np.cos(q) @ [1, 2][: q.shape[-1]]


def test_a_quench_is_listed_with_what_changes_and_with_its_trust(quench, capsys):
    rows = rows_of(quench, "--show", "quench")
    assert [(float(row["magnetisation.x"]), row["trusted"]) for row in rows] == [
        (0.9, "True"),
        (0.7, "True"),
        (0.4, "False"),
    ]
    assert [float(row["correlations.zz@1"]) for row in rows] == TIMES and "energy" not in rows[0]
    assert "trusted up to t = 0.7" in capsys.readouterr().out


def test_a_quench_is_drawn_against_time_and_dotted_where_it_is_not_trusted(quench, drawn):
    figure = drawn(quench, "--show", "quench.correlations.zz@3", "quench.correlations.zz_connected")
    curves, colours = figure.axes[:2]
    lines = {line.get_linestyle(): line.get_xydata().tolist() for line in curves.lines}
    assert lines == {"-": [[0, 0], [0.5, 1.5]], ":": [[0.5, 1.5], [1, 3]]} and legend(figure) == ["not trusted"]
    np.testing.assert_allclose(colours.collections[0].get_array(), np.outer(TIMES, range(5)))


@pytest.mark.parametrize(
    ("keys", "length", "dimension", "ticks"),
    [(RING, 8, 1, 5), ((), 4, 2, 4)],
    ids=["ring", "square"],
)
def test_a_spectrum_follows_a_path_through_the_zone(folder, drawn, keys, length, dimension, ticks):
    q = (2 * np.pi / length * np.array(list(np.ndindex((length,) * dimension)))).tolist()
    shown = folder("run", -4.0, *keys, dynamical_structure_factor=spectrum(q)), "--show", "dynamical_structure_factor"
    rows = rows_of(*shown)
    on_the_path = np.array([[float(row[f"q{axis}"]) for axis in "xy"[:dimension]] for row in rows])
    np.testing.assert_allclose([float(row["intensity"]) for row in rows], height(on_the_path))
    in_halves_of_pi = [[0, 0], [1, 0], [2, 0], [2, 1], [2, 2], [1, 1], [0, 0]] if dimension == 2 else np.c_[:9] / 2
    np.testing.assert_allclose(on_the_path[:: len(OMEGA)], np.pi / 2 * np.array(in_halves_of_pi), atol=1e-8)

    colours = drawn(*shown).axes[0]
    np.testing.assert_allclose(colours.collections[0].get_array()[0], height(on_the_path[:: len(OMEGA)]))
    assert len(colours.get_xticks()) == ticks


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["quench.dimers"], "There are energy, magnetisation.x"),
        (["quench.correlations.zz@7"], "no run has that place"),
        (["quench", "energy"], "Name one of them alone"),
        (["dynamical_structure_factor"], "Add it to measure.observables"),
    ],
)
def test_a_name_that_no_run_has_is_refused(quench, capsys, names, cause):
    assert main(["report", quench, "--show", *names]) == 2 and cause in capsys.readouterr().err
