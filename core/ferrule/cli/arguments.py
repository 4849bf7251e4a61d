"""The arguments that several commands share. Like `commands`, this must import quickly."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

Shape = tuple[int | str | None, ...]

Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
Sizes = Annotated[
    list[str] | None,
    typer.Option(
        "--size",
        metavar="NAME=N",
        help="The value to assume for a free size, which stays free. May be repeated.",
    ),
]


@dataclass(frozen=True)
class ModelArguments:
    """A model, and the options of `ferrule.compile`."""

    path: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL", help="A .ferrule file, or any file or folder that a frontend reads."
        ),
    ]
    shapes: Annotated[
        list[str] | None,
        typer.Option(
            "--shape",
            metavar="INPUT=2,3,h,?",
            help="An input's shape: numbers pin sizes, names and ? free them. May be repeated.",
        ),
    ] = None
    outputs: Annotated[
        list[str] | None,
        typer.Option(
            "--return",
            metavar="TENSOR",
            help="A source tensor to return in place of the outputs. May be repeated.",
        ),
    ] = None
    state: Annotated[
        list[str] | None,
        typer.Option(
            metavar="INPUT=OUTPUT",
            help="An input that is fed by an output of the step before. May be repeated. Or auto.",
        ),
    ] = None
    example: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.npz", help="Inputs to trace with, for a source that needs that."
        ),
    ] = None
    frontend: Annotated[
        str | None, typer.Option(metavar="NAME", help="The frontend to read the model with.")
    ] = None
    frontend_options: Annotated[
        list[str] | None,
        typer.Option(
            "--frontend-option",
            metavar="KEY=VALUE",
            help="An option of that frontend. May be repeated.",
        ),
    ] = None
    trust: Annotated[
        bool, typer.Option("--trust", help="Read the file even if that runs code in it.")
    ] = False
    target: Annotated[str, typer.Option(metavar="NAME", help="cpu, cuda or cuda:N.")] = "cpu"
    precision: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="bfloat16, or on CUDA also tf32 or float16. By default, the model's own.",
        ),
    ] = None
    threads: Annotated[
        int | None, typer.Option(metavar="N", help="The most threads to use. By default, all.")
    ] = None
    opt_level: Annotated[
        int | None,
        typer.Option(
            metavar="0|1|2",
            help="0 for no rewrites, 1 for clean-up. By default 2, or a .ferrule file's own.",
        ),
    ] = None
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Makes whatever is random repeat.")
    ] = None


@dataclass(frozen=True)
class InputArguments:
    """Where a run's inputs come from."""

    archives: Annotated[
        list[Path] | None,
        typer.Option(
            "--inputs",
            metavar="FILE.npz",
            help="Inputs, by name. With state, repeat it or give a folder, for a series of steps.",
        ),
    ] = None
    files: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="NAME=FILE.npy", help="One input. May be repeated."),
    ] = None
    sizes: Sizes = None


@dataclass(frozen=True)
class GenerationArguments:
    """A prompt, and the options of `Decoder.generate`."""

    prompt: Annotated[
        str, typer.Argument(metavar="PROMPT", help="The text, or - to read it from standard input.")
    ]
    system: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The system's message in the chat.")
    ] = None
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue the prompt as it is, with no chat template.")
    ] = False
    tokenizer: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="A folder or a name on Hugging Face. By default, the model's own."
        ),
    ] = None
    max_new_tokens: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="By default, as many as the context has room for."),
    ] = None
    temperature: Annotated[
        float, typer.Option(metavar="X", help="0 takes the likeliest token, and more draws one.")
    ] = 0.0
    top_k: Annotated[
        int | None, typer.Option(metavar="N", help="Draw from so many of the likeliest tokens.")
    ] = None
    top_p: Annotated[
        float, typer.Option(metavar="X", help="Draw from the tokens with this share of the odds.")
    ] = 1.0
    lookup: Annotated[
        bool, typer.Option(help="Try several tokens in a step where the text repeats itself.")
    ] = True


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass that a command takes, as parameters of its own."""
    own = inspect.signature(command, eval_str=True).parameters
    groups: dict[str, Any] = {
        name: item.annotation
        for name, item in own.items()
        if isinstance(item.annotation, type) and dataclasses.is_dataclass(item.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def grouped(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field: given.pop(field) for field in fields[name]})
        command(**given)

    flat = [
        item.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name in own
        for item in (fields[name].values() if name in groups else [own[name]])
    ]
    vars(grouped)["__signature__"] = inspect.Signature(flat)
    grouped.__annotations__ = {item.name: item.annotation for item in flat}
    return grouped


def parse_pairs(items: list[str] | None, option: str) -> dict[str, str]:
    """The values of an option that is given as NAME=VALUE."""
    pairs = {}
    for item in items or []:
        name, equals, rest = item.partition("=")
        if not name or not equals or name in pairs:
            raise typer.BadParameter(
                f"{item!r} must be NAME=..., with each name given once", param_hint=option
            )
        pairs[name] = rest
    return pairs


def parse_state(items: list[str] | None) -> dict[str, str] | Literal["auto"] | None:
    """The values of `--state`."""
    if items and "auto" in items:
        if set(items) != {"auto"}:
            raise typer.BadParameter("give either auto or pairs", param_hint="--state")
        return "auto"
    return parse_pairs(items, "--state") or None


def parse_sizes(items: list[str] | None) -> dict[str, int]:
    """The values of `--size`."""
    pairs = parse_pairs(items, "--size")
    for text in pairs.values():
        if not re.fullmatch(r"\d{1,12}", text):
            raise typer.BadParameter(f"{text!r} is not a size", param_hint="--size")
    return {name: int(text) for name, text in pairs.items()}


def parse_shape(text: str) -> Shape:
    """Sizes between commas, perhaps in brackets, or numbers between x's."""
    text = text.strip().strip("()[]").rstrip(",")
    separator = "x" if re.fullmatch(r"\d+(x\d+)+", text) else ","
    return tuple(_parse_size(word.strip()) for word in text.split(separator) if text)


def _parse_size(word: str) -> int | str | None:
    if word in ("?", "-1", "None"):
        return None
    if not (word.isdecimal() or word.isidentifier()):
        raise typer.BadParameter(f"{word!r} is not a size, a name or ?", param_hint="--shape")
    return int(word) if word.isdecimal() else word
