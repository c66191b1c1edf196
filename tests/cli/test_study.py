"""`vmcsr report` on several runs, whose folders are written here with figures that are known."""

import csv
import json
import re
import shutil

import numpy as np
import pytest

from tests.cli.written import JOB, RING, entry, legend
from tests.launching import ROOT
from vmcsr.cli import main
from vmcsr.cli.summary import describe_result
from vmcsr.jobs.request import read_request

TRIPLET, PROJECTED = "system.total_sz=1", "ansatz.symmetry=translation"
STORED = ROOT / "tests/jobs/format1"


def rows_of(*arguments):
    assert main(["report", *map(str, arguments), "--csv", "table.csv"]) == 0
    with open("table.csv", encoding="utf-8") as file:
        return {row["run"]: row for row in csv.DictReader(file)}


def gaps_of(*names):
    rows = rows_of(*names).items()
    return {name: (row["gap_above"], pytest.approx(float(row["gap"]))) for name, row in rows if row.get("gap")}


def points(panel):
    return [bars.lines[0].get_xydata().tolist() for bars in panel.containers]


@pytest.fixture
def study(folder):
    names = []
    for J2, energy in ((0.5, -8.0), (0.25, -9.0)):
        keys = f"system.J2={J2}", "system.units=spin"
        names += [
            folder(f"g{J2}", energy, *keys, dimers={"order": entry(J2 / 10), "deep": {"er": entry(2.0)}}),
            folder(f"t{J2}", energy + 2 * J2, *keys, TRIPLET, error=0.04),
            folder(f"s{J2}", energy + 1 - J2, *keys, PROJECTED, f"optimizer.orthogonal_to=g{J2}"),
        ]
    warning = {"code": "v_score", "message": "It is far."}
    late = folder("late", None, "system.J2=0.75", "system.units=spin")
    return [*names, late, folder("poor", -10.0, "system.J2=0", "system.units=spin", warnings=[warning])]


def test_one_table_and_a_csv_with_every_scalar(study, capsys):
    rows = rows_of(*study)
    lines = [re.split("  +", line) for line in capsys.readouterr().out.splitlines()]
    varied = ["system.J2", "system.total_sz", "ansatz.symmetry", "ansatz.dtype", "optimizer.orthogonal_to"]
    assert set(lines[0][1:-5]) == set(varied)
    assert lines[0][-5:] == ["energy", "gap", "dimers.order", "dimers.deep.er", "warnings"]
    assert lines[1][-4:] == ["-8.000 ± 0.030", "-", "0.050 ± 0.010", "2.000 ± 0.010"]
    assert lines[2][-4:] == ["-7.000 ± 0.040", "1.000 ± 0.050", "-", "-"]
    assert [line[-1] for line in lines[7:]] == ["not finished (0 of 300 steps)", "v_score", "", "poor: It is far."]

    of_the_energy = ["energy", "energy_error", "energy_per_site", "variance", "v_score", "r_hat", "tau", "samples"]
    assert list(rows["late"])[6:19] == [
        "steps",
        *of_the_energy,
        "estimated_error",
        "exact_energy",
        "relative_error",
        "warnings",
    ]
    assert (rows["g0.5"]["dimers.order"], rows["g0.5"]["dimers.order_error"]) == ("0.05", "0.01")
    assert (rows["t0.25"]["gap_above"], rows["t0.25"]["gap"], rows["t0.25"]["gap_error"]) == ("g0.25", "0.5", "0.05")
    assert rows["late"]["energy"] == rows["late"]["gap"] == rows["t0.5"]["dimers.order"] == ""


def test_a_terminal_gets_the_table_in_blocks_that_fit(study, capsys, monkeypatch):
    main(["report", *study])
    whole = capsys.readouterr().out
    monkeypatch.setenv("COLUMNS", "70")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    main(["report", *study])
    folded = capsys.readouterr().out
    assert max(map(len, folded.splitlines())) <= 70 < max(map(len, whole.splitlines()))
    assert set(folded.split()) == set(whole.split()) and folded.count("±") == whole.count("±")


def test_scalars_are_drawn_against_the_key_with_a_line_for_each_state(study, drawn):
    figure = drawn(*study, "--show", "energy_per_site", "gap", "dimers.order")
    energy, gap, order = figure.axes
    assert legend(figure) == ["$S^z$ = 0", "$S^z$ = 0, level 1", "$S^z$ = 1", "has a warning"]
    assert points(gap) == [[[0.25, 0.75], [0.5, 0.5]], [[0.25, 0.5], [0.5, 1.0]]]
    np.testing.assert_allclose(gap.containers[1].lines[2][0].get_segments()[0], [[0.25, 0.45], [0.25, 0.55]])
    assert points(energy)[0] == [[0, -10 / 16], [0.25, -9 / 16], [0.5, -8 / 16]]
    assert (order.get_xlabel(), order.get_ylabel()) == ("$J_{2}$", "dimer order $D^2$")


@pytest.mark.parametrize(
    ("keys", "against", "label", "series"),
    [
        ([[f"system.J2={J2}", f"system.size={L}"] for J2 in (0.1, 0.2, 0.3) for L in (4, 6)], "", "$J_{2}$", 2),
        ([[f"system.J2={J2}", f"system.size={L}"] for J2 in (0.1, 0.2, 0.3) for L in (4, 6)], "size", "$L$", 3),
        ([[f"system.J2={J2}", f"sampling.seed={seed}"] for J2 in (0, 1) for seed in (0, 1, 2)], "", "$J_{2}$", 3),
        ([[f"system.J2={n}", f"system.J={n}", f"optimizer.steps={n // 2}"] for n in (1, 2, 3)], "J2", "$J_{2}$", 1),
        ([["system.size=4x4"], ["system.size=4x6"], ["system.size=6x6"]], "", "$N$", 1),
        ([["system.twist=[0, 0]"], ["system.twist=[0, 0.25]"]], "", "twist", 1),
        ([[f'system.term=[{{operators="z z", on=2, coupling={c}}}]'] for c in (1, 2)], "", "term 0 coupling", 1),
        ([["ansatz.kind=mlp"], ["ansatz.kind=jastrow"]], "kind", "kind", 1),
        ([[], []], "", "run", 1),
    ],
)
def test_the_axis_and_the_series_follow_what_varies(folder, drawn, keys, against, label, series):
    names = [folder(str(number), -1.0, *each) for number, each in enumerate(keys)]
    (panel,) = drawn(*names, "--show", "energy", *["--against", against] * bool(against)).axes
    assert (panel.get_xlabel(), [len(line) for line in points(panel)]) == (label, [len(keys) // series] * series)


def test_a_charge_gap_is_one_line_over_the_sizes(folder, drawn):
    text = '[system]\nmodel = "hubbard"\nlattice = "chain"\nU = 4'
    names = [
        folder(
            f"{n}+{more}", more / n, f"system.size={2 * n}", f"system.n_up={n + more}", f"system.n_down={n}", text=text
        )
        for n in (2, 4, 5)
        for more in (0, 1)
    ]
    assert points(drawn(*names, "--show", "gap").axes[0]) == [[[4, 0.5], [8, 0.25], [10, 0.2]]]


@pytest.mark.parametrize(
    ("lower", "upper", "is_gap"),
    [
        ([], [TRIPLET], True),
        ([], [TRIPLET, "system.sign_rule=false", "ansatz.kind=mlp"], True),
        (["ansatz.kind=rnn"], [TRIPLET], True),
        ([], [PROJECTED, "ansatz.wave_vector=4"], True),
        ([PROJECTED, "ansatz.spin_flip=1"], [PROJECTED, "ansatz.spin_flip=-1"], True),
        (["ansatz.symmetry=full"], ["ansatz.symmetry=full", "ansatz.irrep=B"], True),
        ([], ["ansatz.symmetry=full", "ansatz.irrep=B"], True),
        ([], ["ansatz.symmetry=full", "ansatz.irrep=A"], False),
        ([], ["optimizer.orthogonal_to=low"], True),
        ([], ["sampling.seed=1"], False),
        ([], ["ansatz.symmetry=full"], False),
        ([], [PROJECTED, "ansatz.wave_vector=0", "ansatz.spin_flip=1"], False),
        (["ansatz.symmetry=full"], [], False),
        (["ansatz.kind=rnn"], [], False),
        (["optimizer.orthogonal_to=a"], ["optimizer.orthogonal_to=b"], False),
        ([], [TRIPLET, "system.J2=0.1"], False),
        ([], [TRIPLET, "system.units=spin"], False),
        ([], [TRIPLET, "system.twist=0.5"], False),
        ([], [TRIPLET, 'system.term=[{operators="z z", on=2, coupling=1}]'], False),
    ],
)
def test_a_gap_is_between_states_of_one_hamiltonian(folder, lower, upper, is_gap):
    names = folder("high", -1.0, *RING, *upper), folder("low", -3.0, *RING, *lower)
    assert gaps_of(*names) == ({"high": ("low", 2.0)} if is_gap else {})


def test_a_bond_list_counts_by_what_it_holds(folder, tmp_path):
    text, names = '[system]\nmodel = "heisenberg"', []
    for name, file, last, keys in (("a", "x", 1, []), ("b", "x", 2, [TRIPLET]), ("c", "y", 1, [TRIPLET])):
        (tmp_path / file).write_text(f"0 1 1\n1 2 1\n2 3 {last}")
        names.append(folder(name, len(names) - 5.0, f"system.bonds={file}", *keys, text=text))
    assert gaps_of(*names) == {"c": ("a", 2.0)}


def test_the_code_of_a_job_counts_by_its_text_and_is_never_run(folder, drawn, tmp_path):
    shutil.copytree(ROOT / "tests/released/970d7d7/rbm-bosons", "own")
    for name, text, lower in (("a", "1 / 0", []), ("b", "1 / 0", ["a"]), ("c", "2 / 0", ["a"])):
        job = json.loads((shutil.copytree("own", tmp_path / name) / "job.json").read_text())
        job["files"]["system"]["text"], job["optimizer"]["orthogonal_to"] = text, lower
        (tmp_path / name / "job.json").write_text(json.dumps(job))
    assert gaps_of("a", "b", "c") == {"b": ("a", 0)}
    assert len(drawn("a", "b", "c", "--show", "energy_per_site", "gap").axes) == 2


def test_gaps_pair_like_with_like_and_wait_for_the_ground_state(folder):
    ground = [folder(f"g{alpha}", -8.0 - alpha, f"ansatz.alpha={alpha}") for alpha in (1, 2)]
    triplets = [folder(f"t{alpha}", -7.0 - alpha / 2, f"ansatz.alpha={alpha}", TRIPLET) for alpha in (1, 2)]
    assert gaps_of(*ground, *triplets, folder("next", None, "system.total_sz=2")) == {
        "t1": ("g1", 1.5),
        "t2": ("g2", 2),
    }
    assert gaps_of(folder("running", None), *triplets, folder("quintet", -5.0, "system.total_sz=2")) == {}


def test_an_old_folder_joins_a_study(folder, capsys):
    shutil.copytree(STORED, "old")
    new = folder("new", -13.0, TRIPLET, text=(STORED / "job.toml").read_text())
    rows = rows_of("old", new)
    assert [key for key in rows["old"] if key.startswith(("system.", "optimizer."))] == ["system.total_sz"]
    assert float(rows["new"]["gap"]) == pytest.approx(-13 - json.loads((STORED / "result.json").read_text())["energy"])


def released_arrays():
    """On 4×4, without distance and q: C = 10 x + y at the site (x, y), and S = 10 k_x + k_y."""
    cells = np.indices((4, 4)).reshape(2, -1).T
    values = entry(cells @ [10.0, 1.0])
    return {"correlations": {"zz": values}, "structure_factor": {"k": cells.tolist(), "zz": values}}


def test_an_entry_of_an_array_is_picked_by_its_place(folder):
    names = folder("a", -1.0, **released_arrays()), folder("lacking", -1.0, "system.J2=1")
    expected = {
        "structure_factor.zz@pi,pi": 22,
        "structure_factor.zz@-pi/2,0": 30,
        "structure_factor.zz@(1.57, 3π)": 12,
        "correlations.zz@1": (1 + 3 + 10 + 30) / 4,
        "correlations.zz@2.83": 22,
        "correlations.zz@far": 22,
    }
    rows = rows_of(*names, "--show", *expected)
    assert {name: float(rows["a"][name]) for name in expected} == expected
    assert {(rows["a"][f"{name}_error"], rows["lacking"][name]) for name in expected} == {("0.01", "")}


def test_correlations_are_drawn_against_distance_and_a_ring_has_a_curve(folder, drawn):
    arrays = {"correlations": {"zz": entry(np.arange(8.0))}}
    arrays["structure_factor"] = {"k": [[k] for k in range(8)], "zz": entry(np.arange(8.0))}
    names = folder("a", -1.0, *RING, **arrays), folder("b", None, *RING, "system.J2=1")
    near, zone = drawn(*names, "--show", "correlations", "structure_factor").axes
    np.testing.assert_allclose(points(near), [[[min(j, 8 - j), j] for j in range(8)]])
    np.testing.assert_allclose(points(zone), [[[k / 4, k % 8] for k in range(9)]], atol=1e-12)
    assert near.get_ylabel() == r"$\langle \sigma^z_0 \sigma^z_{r} \rangle$"


@pytest.mark.parametrize(
    ("lattice", "size", "zones", "areas"),
    [("triangular", 4, 1, [1, 1]), ("kagome", 2, 2, [4, 1]), ("honeycomb", 2, 3, [3, 1]), ("pyrochlore", 2, 2, None)],
)
def test_a_map_has_the_structure_factor_of_each_tile(folder, drawn, tmp_path, lattice, size, zones, areas):
    keys = f"system.lattice={lattice}", f"system.size={size}"
    (tmp_path / "job.toml").write_text(JOB)
    cluster = read_request(tmp_path / "job.toml", keys).first.hamiltonian.lattice
    sites, spins = cluster.positions() @ cluster.basis, np.random.default_rng(0).normal(size=cluster.n_sites)

    def factor(q):
        return abs(np.exp(1j * q @ sites.T) @ spins) ** 2

    q = cluster.momenta(np.indices((zones * size,) * cluster.dimension).reshape(cluster.dimension, -1).T)
    name = folder("a", -1.0, *keys, structure_factor={"q": q.tolist(), "zz": entry(factor(q))})
    panels = drawn(name, "--show", "structure_factor.zz").axes
    for panel, columns in zip(panels, [np.eye(2)] if areas else [np.eye(2, 3), [[1, 1, 0], [0, 0, 1]]], strict=True):
        (tiles,) = panel.collections
        outlines = [path.vertices[:-1] for path in tiles.get_paths()]
        centres = np.array([(corners.max(axis=0) + corners.min(axis=0)) / 2 for corners in outlines])
        np.testing.assert_allclose(tiles.get_array(), factor(np.pi * centres @ columns), atol=1e-8)
        spots = np.random.default_rng(0).uniform(*np.transpose([panel.get_xlim(), panel.get_ylim()]), (200, 2))
        assert (sum(path.contains_points(spots).astype(int) for path in tiles.get_paths()) == 1).all()
    if areas:
        found = [(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2 for x, y in (patch.get_xy().T for patch in panel.patches[1::2])]
        np.testing.assert_allclose(found, np.array(areas) * 4 / np.linalg.det(cluster.basis))


def test_every_symbol_can_be_typeset_and_a_dollar_is_text(folder, tmp_path):
    from matplotlib.mathtext import MathTextParser

    from vmcsr.cli.study import symbols

    for name in symbols._QUANTITIES:
        MathTextParser("path").parse(symbols.quantity_label(name, [], r"\mathbf{q}") + " $x$")
    MathTextParser("path").parse(" ".join(map(symbols.key_label, symbols._KEYS)))
    names = [folder(name, -1.0, operators={r"$\own$": entry(1.0)}, **released_arrays()) for name in (r"$\a$", "_b")]
    assert main(["report", *names, "--show", "operators", "correlations.zz", "--plot", "study.svg"]) == 0
    assert all(text in (tmp_path / "study.svg").read_text() for text in ("own", "_b", "distance"))


@pytest.mark.parametrize(
    ("arguments", "texts"),
    [
        (["--show", "dimer"], ["scalars: energy, energy_per_site, dimers.order", "arrays: correlations.zz, struct"]),
        (["--show", "gap"], ["one Hamiltonian"]),
        (["--show", "energy@1"], ["as an array"]),
        (["--show", "structure_factor.zz@pi/3,0"], ["0,0 0,0.5pi"]),
        (["--show", "structure_factor.zz@pi"], ["1pi,1pi"]),
        (["--show", "structure_factor.zz@1/0,x"], ["no run has that place"]),
        (["--show", "correlations.zz@1.7"], ["far 0 1 1.414 2"]),
        (["--show", "correlations.zz"], ["add --plot"]),
        (["--against", "U"], ["one of system.J2"]),
    ],
)
def test_what_is_not_there_is_refused_with_what_is(folder, capsys, tmp_path, arguments, texts):
    names = [folder(f"{J2}", -1.0, f"system.J2={J2}", dimers={"order": entry(1)}, **released_arrays()) for J2 in (1, 2)]
    assert main(["report", *names, *arguments, "--csv", "table.csv"]) == 2
    out, err = capsys.readouterr()
    assert all(text in err for text in texts) and not out and not (tmp_path / "table.csv").exists()


def test_the_summary_of_a_run_has_every_scalar():
    result = {"energy": -1.0, "energy_error": 0.01, "magnetisation": {"z": entry(0.5)}, **released_arrays()}
    result |= {"operators": {"mean": entry(2.0)}, "renyi": {"half": {"mean": None, "error": None}}}
    assert [line.split() for line in describe_result(result).splitlines()[1:]] == [
        ["m,", "z", "0.500", "±", "0.010"],
        ["mean", "2.000", "±", "0.010"],
        ["renyi.half", "nan"],
    ]


CYLINDER = "system.size=[6,4]", "system.periodic=[false,true]"


def test_stripes_are_drawn_as_maps_and_as_profiles_from_the_middle(folder, drawn):
    x, y = np.divmod(np.arange(24), 4)
    density, envelope, distance = 1 - 0.1 * (x == 3) + 0.01 * y, np.where(x < 3, 0.2, -0.3), [1.0] * 24
    from_the_middle = {"site": 9, "distance": distance, "dot": entry((-1.0) ** (x + y + 1) * envelope)}
    correlations = {"distance": distance, "dot": entry(np.ones(24)), "middle": from_the_middle}
    name = folder("a", -1.0, *CYLINDER, densities={"sites": {"n": entry(density)}}, correlations=correlations)
    map_of_n, _, along_n, map_of_spins, _, along_spins = drawn(name, "--show", "stripes").axes  # with two colour bars

    discs = map_of_n.collections[-1]
    np.testing.assert_allclose(discs.get_offsets(), np.transpose([x, y]))
    np.testing.assert_allclose(discs.get_array(), density)
    np.testing.assert_allclose(points(along_n)[0], [[k, 1.015 - 0.1 * (k == 3)] for k in range(6)])
    staggered = np.ma.filled(map_of_spins.collections[-1].get_array(), np.nan)
    np.testing.assert_allclose(staggered, np.where(np.arange(24) == 9, np.nan, envelope))
    np.testing.assert_allclose(points(along_spins)[0], list(enumerate(envelope[::4])))
    assert along_spins.get_ylabel().startswith("staggered") and "staggered" not in along_n.get_ylabel()


def test_pinned_spins_take_the_place_of_their_correlations(folder, drawn):
    x, y = np.divmod(np.arange(24), 4)
    correlations = {"distance": [1.0] * 24, "dot": entry(np.ones(24)), "sites": {"z": entry(0.4 * (-1.0) ** (x + y))}}
    along = drawn(folder("a", -1.0, *CYLINDER, correlations=correlations), "--show", "stripes").axes[-1]
    np.testing.assert_allclose(points(along)[0], [[k, 0.4] for k in range(6)])


@pytest.mark.parametrize(("word", "cause"), [("stripes", "densities,correlations"), ("dimers@map", "over the sites")])
def test_a_map_of_what_is_not_on_the_sites_is_refused(word, cause, folder, capsys):
    name = folder("a", -1.0, dimers={"connected": entry([0.1, 0.2])})
    assert main(["report", name, "--show", word, "--plot", "figure.pdf"]) == 2
    assert cause in capsys.readouterr().err
