"""The ops that Ferrule refuses on principle. Those of `WRITES` pass if they can be followed."""

from __future__ import annotations

from collections.abc import Iterable

from ferrule import UnsupportedError
from ferrule.frontend import printable
from ferrule_tensorflow.operations import Operation
from ferrule_tensorflow.writes import WRITES

TOUCHES_FILES = "touches files"
RUNS_PYTHON = "runs Python"
CHANGES_STATE = "changes the model's state"

_OPS = {
    TOUCHES_FILES: """
        CacheDataset CacheDatasetV2 CreateSummaryDbWriter CreateSummaryFileWriter CSVDataset
        CSVDatasetV2 DatasetToTFRecord DebugIdentity DebugIdentityV2 DebugIdentityV3
        FixedLengthRecordDataset FixedLengthRecordDatasetV2 FixedLengthRecordReader
        FixedLengthRecordReaderV2 GenerateVocabRemapping ImmutableConst InitializeTableFromTextFile
        InitializeTableFromTextFileV2 LoadAndRemapMatrix LoadDataset MatchingFiles
        MatchingFilesDataset MergeV2Checkpoints ReaderRead ReaderReadUpTo ReaderReadUpToV2
        ReaderReadV2 ReadFile Restore RestoreSlice RestoreV2 Save SaveDataset SaveDatasetV2
        SaveSlices SaveV2 SnapshotDataset SnapshotDatasetV2 SqlDataset TextLineDataset
        TextLineReader TextLineReaderV2 TFRecordDataset TFRecordDatasetV2 TFRecordReader
        TFRecordReaderV2 WholeFileReader WholeFileReaderV2 WriteFile
    """,
    RUNS_PYTHON: "EagerPyFunc PyFunc PyFuncStateless",
    CHANGES_STATE: """
        Assign AssignAdd AssignSub CountUpTo LookupTableImportV2 LookupTableInsertV2
        LookupTableRemoveV2 ResourceCountUpTo ResourceScatterDiv ResourceScatterMul RngReadAndSkip
        ScatterAdd ScatterNdUpdate ScatterUpdate StridedSliceAssign
    """,
}

REASONS = {op: reason for reason, names in _OPS.items() for op in names.split()}
"""Why each op is refused."""


def changes_state(op: str) -> bool:
    """Whether an op is known to write to a variable or a table."""
    return op in WRITES or REASONS.get(op) == CHANGES_STATE


def reason_to_refuse(operation: Operation) -> str | None:
    """What an operation does that a compiled model must not, if anything."""
    if operation.op == "PrintV2" and operation.attributes["output_stream"].s.startswith(b"file:"):
        return TOUCHES_FILES
    arguments = operation.definition.input_arg if operation.definition else ()
    if any(argument.is_ref for argument in arguments) and not operation.op.startswith("Ref"):
        return REASONS.get(operation.op, CHANGES_STATE)
    return CHANGES_STATE if operation.op in WRITES else REASONS.get(operation.op)


def refuse(operations: Iterable[Operation], what: str = "the model", advice: str = "") -> None:
    """Raise one error that names every refused op among `operations`, if there is any."""
    lines: dict[str, str] = {}
    for operation in operations:
        if reason := reason_to_refuse(operation):
            line = f"  {printable(operation.op)} {reason}, first at {printable(operation.name)}"
            lines.setdefault(operation.op, line)
    if lines:
        heading = f"{what} has operators that Ferrule refuses:"
        raise UnsupportedError("\n".join(filter(None, [heading, *lines.values(), advice])))
