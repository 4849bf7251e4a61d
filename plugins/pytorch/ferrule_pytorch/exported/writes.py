"""What a program writes in place that outlasts a call: its inputs, and tensors that it keeps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from ferrule import UnsupportedError
from ferrule.frontend import quoted
from ferrule_pytorch.exported.execution import state_of, written_targets
from ferrule_pytorch.exported.terms import Computation, Term, Terms


def writes_to_inputs(names: Iterable[str]) -> UnsupportedError:
    """The error for a model that changes what its caller gave it."""
    return UnsupportedError(
        f"the model writes to its input {', '.join(map(quoted, names))}, and a compiled model "
        "never changes its inputs. Have it work on a copy, as with x.clone(), and return the new "
        "value if the caller needs it"
    )


def beyond_functional_form(program: ExportedProgram) -> list[str]:
    """The placeholders with writes that making a program functional would lose, or fail on.

    Those are the ones reshaped in place, and weights that share their memory with another.
    """
    bases = {node: node for node in program.graph.find_nodes(op="placeholder")}
    itself, shared, found = set(bases), sharing_memory(program), []
    for node in program.graph.nodes:
        op, first = node.target, next(iter(node.all_input_nodes), None)
        if not isinstance(op, torch._ops.OpOverload) or first not in bases:
            continue
        if not (aliasing := op._schema.arguments[0].alias_info):
            continue
        bases[node] = base = bases[first]
        if aliasing.is_write and first in itself:
            itself.add(node)
        if torch.Tag.inplace_view in op.tags:
            if first in itself and op is not torch.ops.aten.detach_.default:
                found.append(base.name)
        elif aliasing.is_write and base.name in shared:
            found.append(base.name)
    return found


def changed_inputs(program: ExportedProgram) -> list[str]:
    """The placeholders of the inputs that a functional program may leave with other values."""
    signature = program.graph_signature
    written = [x.target for x in signature.output_specs if x.kind is OutputKind.USER_INPUT_MUTATION]
    if not written:
        return []
    inputs = [x.arg.name for x in signature.input_specs if x.kind is InputKind.USER_INPUT]
    after = Terms().of(program, lambda size: size).writes
    return [
        name
        for name in map(str, written)
        if (after[name].op, after[name].arguments) != ("input", ("", inputs.index(name)))
        and after[name].op != "empty"
    ]


def carried_tensors(program: ExportedProgram) -> list[str]:
    """The weights through which one call of a functional program may change a later one's results.

    A scratch buffer is not among them: the results are the same terms whether it holds what it
    did at first, or what a call with other inputs of other sizes has left.
    """
    if not (written := written_targets(program)):
        return []
    terms, state = Terms(), state_of(program)
    first = {name: _opaque(terms, name, state[name]) for name in written}
    left = terms.of(program, _renamed, first, call="earlier").writes
    expected = terms.of(program, lambda size: size, first)

    others = {x: terms.of(program, lambda size: size, first | {x: left[x]}) for x in written}
    shared = sharing_memory(program).values()
    carried: list[str] = []

    def lasting(call: Computation) -> object:
        return call.results, call.assertions, [call.writes[name] for name in carried]

    while True:
        found = [x for x in written if x in shared or lasting(others[x]) != lasting(expected)]
        if found == carried:
            return carried
        carried = found


def _opaque(terms: Terms, name: str, tensor: torch.Tensor) -> Term:
    return terms.make("stored", name, shape=tuple(tensor.shape), dtype=tensor.dtype)


def _renamed(size: sympy.Basic) -> sympy.Basic:
    symbols = size.free_symbols
    return size.xreplace({x: sympy.Symbol(f"earlier {x}", **x.assumptions0) for x in symbols})


def sharing_memory(program: ExportedProgram) -> dict[str, object]:
    """The placeholders of the weights whose memory is also used under another name, and targets."""
    state = state_of(program)
    placeholders = program.graph.find_nodes(op="placeholder")
    used = [
        (spec, tensor.untyped_storage().data_ptr())
        for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True)
        if isinstance(tensor := state.get(spec.target), torch.Tensor)
        and tensor.layout is torch.strided
        and (node.users or spec.target in written_targets(program))
    ]
    counts = Counter(address for _, address in used)
    return {spec.arg.name: spec.target for spec, address in used if address and counts[address] > 1}
