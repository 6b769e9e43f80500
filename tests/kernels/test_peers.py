"""Agreement with other libraries on long sentences. Each is skipped if it is not installed."""

import numpy as np
import pytest

import fastparse
from fastparse.nn.threads import use_single_thread
from tests.support import peers
from tests.support.enumeration import compute_tree_score, is_tree
from tests.support.workloads import load_matrices

pytestmark = pytest.mark.parametrize("workload", ["20x10", "20x40", "2x150", "ta"])


@pytest.mark.parametrize(
    ("package", "peer", "projective"),
    [
        ("ufal.chu_liu_edmonds", peers.build_ufal_job, False),
        ("ltp_extension", peers.build_ltp_job, True),
    ],
)
def test_best_tree_scores_match_other_decoders(workload, package, peer, projective):
    pytest.importorskip(package)
    job = peer(sentences := load_matrices(workload))
    actual = fastparse.decode(sentences, projective=projective)
    for scores, heads, expected_heads in zip(sentences, actual, job.read(job.run()), strict=True):
        assert is_tree(heads, projective=projective)
        assert (
            abs(compute_tree_score(scores, heads) - compute_tree_score(scores, expected_heads))
            <= 1e-4
        )


@pytest.mark.parametrize(
    ("peer", "projective"),
    [(peers.build_supar_matrix_tree_job, False), (peers.build_supar_eisner_job, True)],
)
def test_marginals_match_supar(workload, peer, projective):
    pytest.importorskip("supar")
    job = peer(sentences := load_matrices(workload))
    actual = fastparse.marginals(sentences, projective=projective)
    # After torch.set_num_threads(2), torch's batched LU of 150 rows or more does not return.
    with use_single_thread():
        peer_marginals = job.read(job.run())
    for marginals, expected in zip(actual, peer_marginals, strict=True):
        np.testing.assert_allclose(marginals, expected, atol=1e-4, rtol=0)
