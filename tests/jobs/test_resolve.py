"""From a request to a plan, for a new run and for a restart. None of these jobs is run."""

import dataclasses
import json

import pytest

from vmcsr.errors import InputError
from vmcsr.jobs.request import parse
from vmcsr.jobs.resolve import plan_for, resolve
from vmcsr.jobs.stored import stored_run
from vmcsr.parallel import SERIAL
from vmcsr.storage.run_folder import RunFolder

RING = 'model = "heisenberg", lattice = "chain", size = 8'
RBM = f'system = {{ {RING} }}\nansatz.kind = "rbm"\n'
STAGED = RBM + "optimizer.steps = 5\n[[stage]]\noptimizer.steps = 3\n"


@pytest.fixture
def begun(tmp_path):
    """Leave the folder of a job that has reached its last stage, with other values for some keys in its job.json.

    The values, which are by "STAGE.table.key", stand for the defaults of another version: the file still says that the
    job asked for what it did. The result is a function that resolves the job in that folder, with any overrides.
    """
    folder = RunFolder(tmp_path)

    def begin(text, defaults, *overrides):
        plan = resolve(parse(text, overrides=overrides))
        stages = list(plan.stages)
        for path, value in defaults.items():
            number, table, key = path.split(".")
            assert stages[int(number)].tables()[table][key] != value
            stages[int(number)] = stages[int(number)].with_keys(table, **{key: value})
        folder.write_job(dataclasses.replace(plan, stages=tuple(stages)).to_record())
        place = folder.checkpoints_of(stages[-1].number)
        place.mkdir(parents=True)
        (place / "step-000000001.ckpt").touch()  # Only its name is read.
        return go_on

    def go_on(text, *overrides):
        plan = plan_for(parse(text, overrides=overrides), tmp_path, SERIAL)
        folder.admit(plan.to_record())
        return plan

    return begin


def value_in(plan, path):
    number, table, key = path.split(".")
    return plan.stages[int(number)].tables()[table][key]


def test_a_plan_cannot_be_changed():
    plan = resolve(parse(STAGED))
    stage = plan.stages[0]
    for part, name in [
        (plan, "stages"),
        (stage, "ansatz"),
        (stage.hamiltonian, "J"),
        (stage.hamiltonian.lattice, "size"),
        (stage.ansatz, "dtype"),
        (stage.sampling, "chains"),
        (stage.optimizer, "steps"),
        (stage.measure, "samples"),
        (stage.output, "checkpoint_every"),
        (stage.resources, "memory_gb"),
    ]:
        with pytest.raises(AttributeError):
            setattr(part, name, getattr(part, name))
    assert isinstance(plan.stages, tuple)
    stage.tables()["sampling"]["chains"] = 1
    plan.to_record()["sampling"]["chains"] = 1
    assert plan == resolve(parse(STAGED))


@pytest.mark.parametrize(
    ("overrides", "dtype", "one_hot", "chains", "total_sz"),
    [
        ([], "float64", False, 128, 0),
        (["sampling.samples=64", "system.sign_rule=false"], "complex128", False, 64, 0),
        (["system.spin=1"], "float64", True, 128, 0),
        (["system.hx=0.5", "system.J=-1"], "float64", False, 128, "any"),
        # The lowest levels with total_sz = 0, 1 and 2 are at −14.60, −12.51 and −7.21, less 2 hz total_sz.
        (["system.hz=2"], "float64", False, 128, 1),
    ],
)
def test_no_stage_leaves_a_key_open(overrides, dtype, one_hot, chains, total_sz):
    for stage in resolve(parse(STAGED, overrides=overrides)).stages:
        found = stage.ansatz.dtype, stage.ansatz.one_hot, stage.sampling.chains, stage.hamiltonian.total_sz
        assert found == (dtype, one_hot, chains, total_sz)


@pytest.mark.parametrize(
    "text",
    [
        RBM,
        STAGED + 'ansatz.symmetry = "translation"\noptimizer.diag_shift = { start = 0.1, end = 0.01 }',
        f"system = {{ {RING}, J2 = 0.5 }}",
        'system = { model = "hubbard", lattice = "chain", size = 4, U = 4, n_up = 2, n_down = 1, twist = 0.2 }',
        'system = { model = "heisenberg", lattice = "triangular", size = 3, total_sz = 0.5 }\nansatz.kind = "rbm"',
    ],
    ids=["rbm", "stages", "auto", "fermions", "120 degrees"],
)
def test_a_plan_survives_its_record_and_a_restart(text, tmp_path):
    plan, folder = resolve(parse(text)), RunFolder(tmp_path)
    folder.write_job(plan.to_record())
    stored = stored_run(folder)
    assert stored.plan == plan and stored.plan.choice == plan.choice
    assert [stage.asked for stage in stored.plan.stages] == [stage.asked for stage in plan.stages]
    for again in (stored.plan, resolve(parse(text), stored)):
        assert json.loads(json.dumps(again.to_record())) == json.loads(json.dumps(plan.to_record()))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("0.sampling.chains", 64),
        ("0.sampling.samples", 1024),
        ("0.sampling.discard", 7),
        ("0.optimizer.tol", 1e-3),
        ("0.optimizer.heat", 0.5),
        ("0.ansatz.alpha", 0.5),
        ("0.ansatz.dtype", "complex128"),
        ("0.ansatz.one_hot", True),
        ("1.ansatz.dtype", "complex128"),
        ("1.optimizer.blur", 0.25),
        ("1.sampling.chains", 32),
        ("1.measure.samples", 999),
    ],
)
def test_a_restart_takes_the_stored_value_of_a_key_that_is_left_open(begun, path, value):
    go_on = begun(STAGED, {path: value})
    assert value_in(go_on(STAGED), path) == value
    assert value_in(go_on(STAGED, "stage.1.optimizer.steps=9"), path) == value


def test_a_key_that_the_user_changes_or_removes_takes_effect(begun):
    given = "optimizer.learning_rate=0.02", "sampling.power=1", "stage.1.optimizer.clip=5"
    go_on = begun(STAGED, {"1.optimizer.tol": 1e-3, "1.sampling.discard": 7}, *given)
    paths = "1.optimizer.learning_rate", "1.sampling.power", "1.optimizer.clip", "1.optimizer.tol", "1.sampling.discard"
    for overrides, values in [
        (given, [0.02, 1, 5, 1e-3, 7]),
        ([*given, "optimizer.learning_rate=0.5", "optimizer.tol=0.1"], [0.5, 1, 5, 0.1, 7]),
        (["stage.1.sampling.discard=4"], ["auto", 2, None, 1e-3, 4]),
    ]:
        plan = go_on(STAGED, *overrides)
        assert [value_in(plan, path) for path in paths] == values


@pytest.mark.parametrize(
    ("before", "now", "cause"),
    [
        ([], ["ansatz.alpha=3"], r"ansatz.alpha was \S+ and is now 3.0"),
        (["ansatz.alpha=3"], [], "ansatz.alpha was 3.0 and is now"),
        ([], ["ansatz.dtype=complex128"], 'ansatz.dtype was "float64" and is now "complex128"'),
        (["ansatz.dtype=complex128"], [], 'ansatz.dtype was "complex128" and is now "float64"'),
        ([], ["sampling.chains=16"], "sampling.chains was 128 and is now 16"),
        (["sampling.chains=16"], [], "sampling.chains was 16 and is now 128"),
        (["system.total_sz=1"], [], "system.total_sz was 1.0 and is now 0"),
        (["system.J=2"], [], "system.J was 2.0 and is now 1.0"),
    ],
)
def test_a_key_that_the_state_depends_on_is_neither_changed_nor_removed(begun, before, now, cause):
    go_on = begun(RBM, {}, *before)
    with pytest.raises(InputError, match=cause):
        go_on(RBM, *now)


def test_the_user_may_write_out_a_stored_default(begun):
    go_on = begun(RBM, {"0.sampling.chains": 64, "0.ansatz.dtype": "complex128"})
    assert go_on(RBM, "sampling.chains=64", "ansatz.dtype=complex128") == go_on(RBM)
