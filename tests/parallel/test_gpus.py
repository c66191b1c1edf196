"""The choice of a GPU, on made-up hosts."""

import os
from types import SimpleNamespace

import pytest

from vmcsr.parallel import gpus, resources, world

VISIBLE, SHARE = "CUDA_VISIBLE_DEVICES", "XLA_PYTHON_CLIENT_MEM_FRACTION"


@pytest.fixture
def host(monkeypatch):
    def offer(numbers, **variables):
        monkeypatch.setattr(os, "environ", variables)
        monkeypatch.setattr(gpus, "_device_files", lambda: [f"/dev/nvidia{number}" for number in numbers])
        return variables

    return offer


def test_a_process_alone_takes_the_first_of_several(host):
    for given, taken in ({}, "0"), ({VISIBLE: "3,1"}, "3"), ({VISIBLE: ""}, ""), ({"NETKET_SHARDING": "0"}, None):
        variables = host(range(4), **given)
        world.take_share_of_host()
        assert variables.get(VISIBLE) == taken


def test_a_rank_takes_its_gpu_before_mpi_starts(host, monkeypatch):
    variables = host(
        range(4), PMI_SIZE="4", PMI_RANK="2", MPI_LOCALRANKID="2", MPI_LOCALNRANKS="4", JAX_PLATFORMS="cuda"
    )
    at_the_start = {}
    monkeypatch.setattr(world, "_start_mpi", lambda _: at_the_start.update(variables))
    world._world()
    assert (at_the_start[VISIBLE], at_the_start["JAX_PLATFORMS"]) == ("2", "cuda,cpu")


@pytest.mark.parametrize(("others", "share"), [(5, "0.375"), (6, None)])
def test_ranks_divide_the_memory_of_a_gpu_only_if_it_is_the_same(host, others, share):
    host([others], **{VISIBLE: "0"})
    theirs, variables = gpus.gpu_name(), host([5], **{VISIBLE: "0"})
    resources.divide_host(SimpleNamespace(rank=0, allgather=lambda mine: [mine, ([-1], theirs)]))
    assert variables.get(SHARE) == share
