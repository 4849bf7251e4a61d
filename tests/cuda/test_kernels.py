"""Every kernel against its op's reference."""

import pytest

import ferrule
from cuda.cases import BATCHES, CASES, FORMS, Batch
from ferrule.ir import evaluate
from ferrule.runtime.model import program_of
from samples.sample import assert_close

pytestmark = pytest.mark.usefixtures("gpu")


def check(batch, **form):
    graph, feeds = batch.graph(**form)
    model = ferrule.compile(graph, target="cuda")
    results, failures = model.run(feeds), []
    for index, sample in enumerate(batch.samples):
        own = [value for name, value in results.items() if name.startswith(f"{index}.")]
        try:
            assert_close(own, list(evaluate(*sample.graph()).values()), sample.atol)
        except AssertionError as error:
            failures.append(f"{sample}: {error}")
    assert not failures, "\n".join(failures)
    on_cpu = [k.op.name for k in program_of(ferrule.compile(graph)).host_kernels]
    on_gpu = [k.op.name for k in program_of(model).host_kernels]
    assert [name for name in on_gpu if name not in ("lookup", "fourier")] == on_cpu


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("batch", BATCHES, ids=str)
def test_kernels_match_references(batch, form):
    check(batch, **FORMS[form])


@pytest.mark.parametrize("setting", ["no_heuristics", "decline_launches"])
def test_what_a_library_declines_runs_on_generated_kernels(standin, setting):
    chosen = [case for case in CASES if case.name.startswith(("matmul", "conv", "sequences"))]
    with standin.changed(**{setting: True}), standin.counting() as change:
        check(Batch(tuple(chosen)))
    assert change["cublaslt_heuristics"] > 0 < change["cudnn_heuristics"]
    assert change["matmuls"] == change["convolutions"] == 0
