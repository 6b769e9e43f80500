"""`TreeDistribution` on a GPU: agreement with the CPU, and absence of synchronization."""

import numpy as np
import pytest
import torch

import fastparse
from tests.support.distribution_cases import (
    LENGTHS,
    build_distribution,
    compute_all_members,
    make_case,
    parametrize_score_types,
)
from tests.support.enumerated_distribution import assert_close
from tests.support.gpus import GPUS, emulate_gpu, use_gpu


@parametrize_score_types
def test_gpu_results_equal_cpu_results(score_type, projective, monkeypatch):
    tree_options = {"projective": projective, "single_root": True}
    p, inputs, _ = make_case(score_type, tree_options, "-inf")
    expected = compute_all_members(p)
    for name in GPUS:
        with monkeypatch.context() as patch:
            device = use_gpu(name, patch)
            q = build_distribution([x.to(device) for x in inputs], tree_options)
            for actual, cpu_result in zip(compute_all_members(q), expected, strict=True):
                assert actual.device.type == device
                assert_close(actual, cpu_result.detach().numpy())
            assert q.log_prob(q.sample(3)).isfinite().all()


def test_unchecked_lengths_stay_on_device(gpu):
    scores = torch.zeros(2, 4, 4, device=gpu)
    p, q = (
        fastparse.TreeDistribution(scores, torch.tensor(lengths, device=gpu), check=False)
        for lengths in ([3, 2], [3, 1])
    )
    assert p.kl(q).isnan().tolist() == [False, True]
    assert_close(p.entropy(), np.log([9, 2]), 1e-6)
    assert "lengths" not in vars(p)
    assert p.lengths.tolist() == [3, 2]


@parametrize_score_types
@pytest.mark.parametrize("input_case", ["-inf", "-1e32", "offset", "root mask", "forced 1e9"])
def test_unchecked_members_do_not_synchronize(score_type, input_case, gpu, monkeypatch):
    tree_options = {"projective": True, "single_root": True}
    inputs = [
        make_case(score_type, tree_options, input_case, seed, torch.float32)[1] for seed in (0, 1)
    ]

    def compute_results(device, *, check):
        tensors = [[x.to(device) for x in case_inputs] for case_inputs in inputs]
        p, q = (
            fastparse.TreeDistribution(
                scores,
                torch.tensor(LENGTHS, device=device),
                labelled=score_type == "labels",
                siblings=siblings[0] if siblings else None,
                check=check,
                **tree_options,
            )
            for scores, *siblings in tensors
        )
        heads, labels = q.argmax if p.labelled else (q.argmax, None)
        partial = heads.where(heads != 0, -1)
        values = [p.entropy(), p.kl(q), p.log_prob(heads, labels), p.log_prob(partial, labels)]
        return values, torch.autograd.grad(sum(values).sum(), tensors[0] + tensors[1])

    with monkeypatch.context() as patch:
        emulate_gpu(patch, block=None)
        expected = compute_results("cpu", check=True)
    with monkeypatch.context() as patch:
        # The emulator's tensors are in host memory, where labels are inspected to skip work.
        for name in ["item", "tolist", *["__bool__"] * (score_type != "labels")]:
            patch.setattr(
                torch.Tensor, name, lambda _, name=name: pytest.fail(f"{name} synchronizes")
            )
        actual = compute_results(gpu, check=False)
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-4, check_device=False)
