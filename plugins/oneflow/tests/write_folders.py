"""Write `saved/` with OneFlow 0.9.0: `python tests/write_folders.py`.

Beside each folder, NAME.json has inputs and what eager OneFlow gives for them.
"""

import json
import shutil

import oneflow as flow
from oneflow import nn

import cases
from ferrule.testing import noise
from ferrule_oneflow.live.tensors import TensorTrees, to_array, to_tensor
from recordings import SAVED, encoded

TREES = TensorTrees()


def write(name, model, *calls):
    """Each call is positional and keyword arguments. The graph is saved at the first."""
    calls = TREES.mapped(calls, to_tensor)
    graph = cases.Graph(model)
    graph(*calls[0][0], **calls[0][1])
    flow.save(graph, SAVED / name)
    for unused in (SAVED / name).glob("*.num_batches_tracked"):
        shutil.rmtree(unused)
    runs = [
        [
            [encoded(to_array(x)) for x in TREES.leaves(part)]
            for part in (call, model(*call[0], **call[1]))
        ]
        for call in calls
    ]
    (SAVED / f"{name}.json").write_text(json.dumps(runs, separators=(",", ":")) + "\n")


def main():
    shutil.rmtree(SAVED, ignore_errors=True)
    SAVED.mkdir()
    for name, (make, inputs) in cases.OPERATORS.items():
        write(name, cases.trained(make()), (inputs, {}))
    x, pair, mask = cases.AWKWARD_INPUTS.values()
    write("names", cases.trained(cases.AwkwardNames()), ([x, pair], {"mask": mask}))
    write("free_tensors", cases.trained(cases.FreeTensors()), ([x], {}))
    images = [noise(2, 3, 8, 8), noise(1, 3, 8, 8), noise(3, 3, 5, 11)]
    write("classifier", cases.trained(cases.Classifier()), *(([x], {}) for x in images))

    def hidden_sizes(x):
        return {
            "scaled": x / x.shape[0],
            "mean": x.mean((2, 3)),
            "reshaped": x.reshape(2, -1),
            "pooled": nn.functional.avg_pool2d(x, x.shape[2:]),
            "halved": nn.functional.interpolate(x, size=(x.shape[2] // 2, 2)),
            "doubled": nn.functional.interpolate(x, scale_factor=2),
        }

    images = [noise(2, 1, 4, 3), noise(3, 1, 4, 3), noise(2, 1, 2, 5)]
    write("hidden_sizes", cases.Function(hidden_sizes), *(([x], {}) for x in images))

    def in_training(x, norm):
        return {
            "norm": norm(x),
            "dropped": nn.functional.dropout(x, 0.5, training=True),
            "unsupported": flow.erfinv(x.tanh()),
        }

    flow.manual_seed(0)
    write("training", cases.Function(in_training, norm=nn.BatchNorm1d(3)), ([x], {}))


if __name__ == "__main__":
    main()
