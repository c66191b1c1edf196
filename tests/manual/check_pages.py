"""Run what the manual shows, page by page, and the examples: pytest tests/manual/check_pages.py

A block whose first line is `# name.ext` is saved under that name. `sh` blocks run in order. The other `python`
blocks of a page then run as one script. `console` blocks hold what runs in the checkout: see `IN_THE_CHECKOUT`.
`text` blocks show output. A page that takes long is first cut down by `SHORTER`.
"""

import re
import shutil
import sys

import pytest

from benchmarks.__main__ import SECTIONS
from tests.jobs.running import read_result
from tests.launching import ROOT, run_ranks
from vmcsr.jobs.keys import all_keys

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# .ci/run or a test below runs these, the long ones in a short form; check_benchmarks.py has the last.
IN_THE_CHECKOUT = r"scripts/(test|demo)\.sh|python scripts/inject_faults\.py|python -m benchmarks( [a-z]+)*"
SHORTER = {
    "guide.md": {
        "--out runs/4x4\n": "--out runs/4x4 --set optimizer.steps=2\n",
        "measure.samples=1024": "measure.samples=64",
        "system.size=6 resources.core_minutes=4": "optimizer.steps=1",
        "system.size=6 resources.core_minutes=8 measure.lanczos=true": "optimizer.steps=2 measure.lanczos=32",
    },
    "stripes.md": {
        "size = [8, 4]": "size = [4, 2]",
        "n_up = 14\nn_down = 14": "n_up = 3\nn_down = 3",
        "--out runs/cylinder\n": "--out runs/cylinder --set optimizer.steps=2 ansatz.kind=bond_backflow\n",
        "measure.samples=8192": "measure.samples=64",
        "measure.gfmc=2": "measure.gfmc=0.005",
    },
    "quenches.md": {
        "size = 32": "size = 6",
        "time = 2.0": "time = 0.2",
        "--out runs/quench\n": "--out runs/quench --set optimizer.steps=20 measure.samples=256\n",
    },
    "spectra.md": {
        "size = 48": "size = 6",
        "--out runs/spinons\n": "--out runs/spinons --set optimizer.steps=2 measure.samples=256\n",
    },
    "study.md": {
        "for J2 in 0.30 0.40 0.45 0.50 0.55;": "for J2 in 0.50;",
        "size = [4, 4]": "size = [4, 2]",
        "alpha = 4": "alpha = 1",
        "samples = 512": "samples = 32",
        "samples = 16384": "samples = 32",
        "steps = 200": "steps = 1",
        "steps = 300": "steps = 1",
    },
}
# Appended to the script of a page.
CHECKS = {
    "netket.md": """
import numpy as np, scipy.linalg
ground = np.linalg.eigh(before.to_dense())[1][:, 0]
states = [scipy.linalg.expm(-1j * t * after.to_dense()) @ ground for t in np.linspace(0, 0.5, 11)]
np.testing.assert_allclose(log["x"]["Mean"], [np.vdot(psi, x.to_dense() @ psi) for psi in states], atol=5e-2)
"""
}


def blocks(page):
    text = page.read_text()
    for long, short in SHORTER.get(page.name, {}).items():
        assert long in text
        text = text.replace(long, short)
    return re.findall(r"^```(\w*)\n(.*?)^```", text, flags=re.M | re.S)


def succeed(ranks, command, folder):
    done = run_ranks(ranks, command, cwd=folder, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page, tmp_path):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), flags=re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]

    script = ""
    for language, text in blocks(page):
        if name := re.match(r"# ([\w-]+\.(?:py|toml))\n", text):
            (tmp_path / name[1]).write_text(text)
        elif language == "sh":
            succeed(0, ["bash", "-ec", text], tmp_path)
        elif language == "python":
            script += text
        elif language != "text":
            for command in re.findall(r"^(.+?) *(?:#.*)?$", text, flags=re.M):
                assert language == "console" and re.fullmatch(IN_THE_CHECKOUT, command), f"nothing runs {command}"
                assert set(command.partition("benchmarks")[2].split()) <= set(SECTIONS)
    succeed(0, [sys.executable, "-c", script + CHECKS.get(page.name, "")], tmp_path)


def test_every_job_key_is_described():
    text = (ROOT / "docs/job-file.md").read_text()
    assert [key for table in all_keys().values() for key in table if not re.search(rf"[`.]{key}`", text)] == []


@pytest.mark.parametrize(
    ("name", "ranks", "bound"),
    [
        ("ising", 0, 1e-3),
        ("heisenberg", 0, 1e-3),
        ("j1j2", 0, 3e-2),
        ("jax_only", 0, 2e-3),
        ("quench", 2, 1e-2),  # docs/netket.md has it without MPI
    ],
)
def test_an_example_script(name, ranks, bound, tmp_path):
    output = succeed(ranks, [sys.executable, ROOT / "examples" / f"{name}.py"], tmp_path)
    (error,) = re.findall(r"(?:relative|largest) error (\S+)", output)
    assert abs(float(error)) < bound


@pytest.mark.parametrize(("name", "bound"), [("ising", 1e-3), ("j1j2", 3e-2), ("hubbard", 2e-2), ("spin_gap", 1e-3)])
def test_an_example_job_by_the_commands_at_its_head(name, bound, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    commands = re.findall(r"^#   (?:mpirun -n 2 )?(.*)", (ROOT / "examples" / f"{name}.toml").read_text(), flags=re.M)
    errors = re.findall(r"relative error +(\S+)", succeed(0, ["bash", "-ec", "\n".join(commands)], tmp_path))
    assert errors and max(abs(float(error)) for error in errors) < bound


def test_the_demo_starts_on_two_ranks(tmp_path):
    """check_problems.py runs the same job to its end."""
    short = ["--set", "optimizer.steps=2", "measure.samples=2048"]
    output = succeed(0, ["scripts/demo.sh", "--out", tmp_path / "run", *short], ROOT)
    assert "relative error" in output and read_result(tmp_path / "run")["ranks"] == 2
