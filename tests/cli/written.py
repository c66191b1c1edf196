"""Run folders that are written with figures that are known, and the figures that `vmcsr report` draws of them."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from vmcsr.cli import main
from vmcsr.jobs.request import read_request
from vmcsr.jobs.resolve import resolve
from vmcsr.storage.run_folder import RunFolder, to_json

JOB = '[system]\nmodel = "heisenberg"\nlattice = "square"\nsize = 4\n[ansatz]\nkind = "rbm"\n'
RING = ("system.lattice=chain", "system.size=8")


def entry(mean, error=0.01):
    return {"mean": np.asarray(mean).tolist(), "error": (error + 0 * np.asarray(mean)).tolist()}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Write a run. Without an energy it is not finished. Its result has format 1, which needs no "q" or "distance"."""
    monkeypatch.chdir(tmp_path)

    def write(name, energy, *overrides, text=JOB, error=0.03, **more):
        (tmp_path / "job.toml").write_text(text)
        plan, run = resolve(read_request(tmp_path / "job.toml", overrides)), RunFolder(tmp_path / name)
        run.path.mkdir()
        run.job_file.write_bytes(to_json({"format": 3, **plan.to_record()}))
        if energy is not None:
            result = {"energy": energy, "energy_error": error, "energy_per_site": energy / plan.hamiltonian.n_sites}
            if len(plan.stages) > 1:
                result |= {"steps": plan.steps, "stages": [{"stage": plan.stages[-1].number, "steps": 1}]}
            run.result_file.write_bytes(to_json({"format": 1, **result, **more}))
        return name

    return write


@pytest.fixture
def drawn(monkeypatch):
    """The figure of a report, which is not laid out or saved: that takes most of the time."""

    def draw(*arguments):
        figures = []
        monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
        assert main(["report", *arguments, "--plot", "figure.pdf"]) == 0
        return figures[0]

    return draw


def legend(figure):
    return [text.get_text() for each in figure.legends for text in each.get_texts()]
