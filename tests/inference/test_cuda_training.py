"""Training steps on a real GPU: no synchronization with the host, and CUDA graphs."""

import contextlib

import pytest

import fastparse
from tests.support.gpus import GPUS, use_gpu

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif("cuda" not in GPUS, reason="needs a GPU and a CUDA build")


def draw_batch(projective, seed=0, label_count=None):
    """Return scores, heads of which some are unknown, and lengths."""
    torch.manual_seed(seed)
    scores = torch.randn(8, 13, 13, *[label_count] * bool(label_count), device="cuda")
    lengths = torch.randint(1, 13, (8,), device="cuda")
    heads = fastparse.decode(torch.randn(8, 13, 13, device="cuda"), lengths, projective=projective)
    heads[::2, 2:5] = -1
    return scores.requires_grad_(), heads, lengths


@contextlib.contextmanager
def forbid_synchronization():
    """torch raises when it synchronizes. A busy stream detects the extension doing so."""
    torch.cuda.synchronize()
    torch.cuda._sleep(2 * 10**9)
    busy_event = torch.cuda.Event()
    busy_event.record()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not busy_event.query()


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("label_count", [None, 3])
def test_cuda_step_does_not_synchronize(projective, label_count, monkeypatch):
    use_gpu("cuda", monkeypatch)
    scores, heads, lengths = draw_batch(projective, label_count=label_count)
    labels = torch.randint_like(heads, -1, label_count) if label_count else None
    options = {"projective": projective, "check": False}

    def run_step(compute_term):
        p, q = (
            fastparse.TreeDistribution(x, lengths.clone(), labelled=bool(label_count), **options)
            for x in (scores, scores / 2)
        )
        term = compute_term(p, q)
        return term, torch.autograd.grad(term.sum(), scores)

    # One term at a time, since the host blocks when the GPU's launch queue is full.
    for compute_term in (
        lambda p, q: fastparse.compute_crf_loss(scores, heads, lengths, labels=labels, **options),
        lambda p, q: p.log_prob(heads, labels),
        lambda p, q: p.entropy(),
        lambda p, q: p.kl(q),
        lambda p, q: q.cross_entropy(p),
    ):
        expected = run_step(compute_term)  # Loads the kernels, and fills the allocator's cache.
        with forbid_synchronization():
            actual = run_step(compute_term)
        torch.testing.assert_close(actual, expected)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_cuda_step_with_siblings_does_not_synchronize(monkeypatch):
    use_gpu("cuda", monkeypatch)
    scores, heads, lengths = draw_batch(projective=True)
    siblings = torch.randn(8, 13, 13, 13, device="cuda", requires_grad=True)

    def run_step():
        p = fastparse.TreeDistribution(
            scores, lengths, projective=True, siblings=siblings, check=False
        )
        total = p.entropy() - p.log_prob(heads)
        return total, torch.autograd.grad(total.sum(), (scores, siblings))

    expected = run_step()
    with forbid_synchronization():
        actual = run_step()
    torch.testing.assert_close(actual, expected)


@pytest.mark.filterwarnings("ignore")
def test_cuda_graphs_replay_a_compiled_step(projective, monkeypatch):
    use_gpu("cuda", monkeypatch)
    options = {"projective": projective, "check": False}

    def compute_loss(scores, heads, lengths):
        sum_of_squares = fastparse.marginals(2 * scores, lengths, **options).square().sum()
        best_heads = fastparse.decode(scores, lengths, **options)
        return fastparse.compute_crf_loss(
            2 * scores, heads, lengths, **options
        ).sum() + sum_of_squares, best_heads

    torch.compiler.reset()
    counters = torch._dynamo.utils.counters
    counters.clear()
    compiled = torch.compile(compute_loss, fullgraph=True, mode="reduce-overhead")
    for seed in range(5):
        scores, *gold_inputs = draw_batch(projective, seed)
        results = []
        for function in (compiled, compute_loss):
            torch.compiler.cudagraph_mark_step_begin()
            loss, best_heads = function(scores, *gold_inputs)
            [gradient] = torch.autograd.grad(loss, scores)
            results.append([tensor.detach().clone() for tensor in (loss, best_heads, gradient)])
        torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    assert not counters["inductor"]["cudagraph_skips"]
