"""Every command's arguments and help.

A command imports its module only when it runs, so `--help` loads neither NumPy nor a plugin.
"""

# ruff: noqa: PLC0415

import enum
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from ferrule.cli.arguments import (
    GenerationArguments,
    InputArguments,
    Json,
    ModelArguments,
    Sizes,
    with_groups,
)
from ferrule.cli.new_frontend import new_frontend


def _examples(*lines: str) -> str:
    """A paragraph that starts with a backspace is not wrapped."""
    return "\n".join(["\b", "Examples:", *(f"  ferrule {line}" for line in lines)])


app = typer.Typer(
    name="ferrule",
    help="Compile trained models and run them, at any input size.",
    epilog=_examples(
        "inspect model.onnx",
        "verify model.onnx",
        "compile model.onnx -o model.ferrule",
        "run model.ferrule --inputs in.npz -o out.npz",
        "run --help",
    ),
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's help imports a Markdown parser and a highlighter
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _command(*examples: str) -> Callable[[Callable[..., None]], object]:
    def register(function: Callable[..., None]) -> object:
        name = function.__name__.strip("_").replace("_", "-")
        summary = (function.__doc__ or "").partition("\n")[0]
        epilog = _examples(*(f"{name} {example}".strip() for example in examples))
        return app.command(name, short_help=summary, epilog=epilog)(with_groups(function))

    return register


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        typer.echo(f"ferrule {metadata.version('ferrule')}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


@_command(
    "model.onnx --inputs in.npz -o out.npz",
    "model.ferrule --input pixels=cat.npy --target cuda",
    "model.onnx --random --size length=128",
    "vad.onnx --state h=hn --inputs chunks/ -o out.npz",
)
def _run(
    *,
    inputs: InputArguments,
    random: Annotated[
        bool, typer.Option("--random", help="Make up the inputs that are not given.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.npz", help="Where to save the outputs."),
    ] = None,
    json: Json = False,
    model: ModelArguments,
) -> None:
    """Run a model once, and show or save its outputs.

    A model with state takes a step for each file of inputs, starting from its first state.
    """
    from ferrule.cli.run import run

    run(model, inputs, random=random, output=output, json=json)


@_command(
    "smollm2/ 'Why is the sky blue?'",
    "model.ferrule 'Once upon a time' --raw --temperature 0.8 --top-p 0.9 --seed 1",
)
def _generate(*, model: ModelArguments, options: GenerationArguments, json: Json = False) -> None:
    """Have a language model answer a prompt.

    It applies the tokenizer's chat template, prints the text as it comes, and reports its speed.
    """
    from ferrule.cli.generate import generate

    generate(model, options, json=json)


@_command(
    "model.onnx -o model.ferrule",
    "model.onnx --shape x=batch,3,224,224 --return features",
)
def _compile(
    *,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE.ferrule",
            help="By default, the model's name with .ferrule, in the current folder.",
        ),
    ] = None,
    json: Json = False,
    model: ModelArguments,
) -> None:
    """Save a model as a .ferrule file.

    The file runs on any target, with no framework and no plugin. --target only tries it there.
    """
    from ferrule.cli.compile import compile_to_file

    compile_to_file(model, output=output, json=json)


@_command(
    "model.onnx -o bundle",
    "vad.onnx --state h=hn -o bundle",
)
def _bundle(
    *,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write the bundle.")
    ],
    json: Json = False,
    model: ModelArguments,
) -> None:
    """Write what a C program needs to run a model without Python.

    That is a header, the runtime as a library, the model's program, a CMake file and an example.
    """
    from ferrule.cli.bundle import bundle

    bundle(model, output=output, json=json)


class _Mode(enum.Enum):
    DYNAMIC = "dynamic"
    STATIC = "static"
    WEIGHTS = "weights"


@_command(
    "model.onnx --inputs in.npz -o small.ferrule",
    "model.onnx --mode static --inputs samples/ --exclude '/classifier/*'",
)
def _quantize(
    *,
    inputs: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE.npz", help="A sample of the inputs, or a folder of them. May be repeated."
        ),
    ] = None,
    mode: Annotated[
        _Mode,
        typer.Option(
            metavar="dynamic|static|weights",
            help="Measure the range of a layer's input in each run, or fix it from the samples; or "
            "store the weights in blocks, as suits a language model.",
        ),
    ] = _Mode.DYNAMIC,
    bits: Annotated[
        int, typer.Option(metavar="8|4", help="Of each weight. 4 needs --mode weights.")
    ] = 8,
    exclude: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LAYER", help="A name or glob of layers to leave in float32. May be repeated."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE.ferrule",
            help="By default, the model's name with .int8.ferrule or .int4.ferrule, here.",
        ),
    ] = None,
    top: Annotated[
        int, typer.Option(min=0, metavar="N", help="The costliest layers to show; 0 for all.")
    ] = 10,
    json: Json = False,
    model: ModelArguments,
) -> None:
    """Save a model with its layers in integers.

    It shows each output's error against float32, and the layers that cost the most accuracy.
    Without samples, those are measured on made-up inputs.
    """
    from ferrule.cli.quantize import quantize

    quantize(
        model,
        inputs or [],
        mode=mode.value,
        bits=bits,
        exclude=exclude or [],
        output=output,
        top=top,
        json=json,
    )


class _Stage(enum.Enum):
    SOURCE = "source"
    IMPORTED = "imported"
    OPTIMIZED = "optimized"
    KERNELS = "kernels"


@_command(
    "model.onnx --size batch=8",
    "model.onnx --html model.html",
    "model.onnx --ir optimized --opt-level 1",
)
def _inspect(
    *,
    stage: Annotated[
        _Stage | None,
        typer.Option(
            "--ir",
            metavar="STAGE",
            help="List the model at this stage: source, imported, optimized or kernels.",
        ),
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Draw the graph in one self-contained page."),
    ] = None,
    sizes: Sizes = None,
    json: Json = False,
    model: ModelArguments,
) -> None:
    """Show a model's inputs, operators, work and memory.

    If operators are unsupported, it lists them all and exits with 1.
    """
    from ferrule.cli.inspect import inspect

    inspect(model, sizes, stage=stage.value if stage else None, html=html, json=json)


@_command(
    "model.onnx --inputs in.npz",
    "model.onnx --target cuda --precision float16 --rtol 0.05",
    "model.ferrule --inputs in.npz --expected out.npz",
)
def _verify(
    *,
    inputs: InputArguments,
    expected: Annotated[
        Path | None,
        typer.Option(metavar="FILE.npz", help="Outputs to compare with, in the framework's place."),
    ] = None,
    rtol: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="X", help="Relative tolerance. By default 1e-3, or more for 16 bits."
        ),
    ] = None,
    atol: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="X",
            help="Absolute tolerance. By default, rtol times an output's median magnitude.",
        ),
    ] = None,
    json: Json = False,
    model: ModelArguments,
) -> None:
    """Compare a model's results with its own framework's.

    On a mismatch it names the source node or the rewrite at fault, and exits with 1. Inputs that
    are not given are made up.
    """
    from ferrule.cli.verify import verify

    verify(model, inputs, expected=expected, rtol=rtol, atol=atol, json=json)


class _Grouping(enum.Enum):
    LAYER = "layer"
    KERNEL = "kernel"


@_command(
    "model.onnx --size batch=1 --size length=128",
    "model.ferrule --inputs in.npz --threads 1 --trace trace.json",
)
def _profile(
    *,
    inputs: InputArguments,
    runs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Runs to time. By default, two seconds' worth."),
    ] = None,
    warmup: Annotated[
        int, typer.Option(min=0, metavar="N", help="Untimed runs after the first.")
    ] = 3,
    by: Annotated[
        _Grouping,
        typer.Option(metavar="layer|kernel", help="A row for each source layer, or each kernel."),
    ] = _Grouping.LAYER,
    top: Annotated[
        int,
        typer.Option(min=0, metavar="N", help="The slowest rows to show; 0 for all, in order."),
    ] = 20,
    trace: Annotated[
        Path | None,
        typer.Option(metavar="FILE.json", help="Save a trace for ui.perfetto.dev."),
    ] = None,
    json: Json = False,
    model: ModelArguments,
) -> None:
    """Time a model, and each of its kernels.

    Inputs that are not given are made up.
    """
    from ferrule.cli.profile import Display, profile

    display = Display(by is _Grouping.LAYER, top, json)
    profile(model, inputs, display, runs=runs, warmup=warmup, trace=trace)


@_command("", "--json")
def _frontends(*, json: Json = False) -> None:
    """List the installed plugins and what they read."""
    from ferrule.cli.frontends import frontends

    frontends(json=json)


_command("acme")(new_frontend)


@_command("", "--json")
def _doctor(*, json: Json = False) -> None:
    """Check the CPU, the plugins and CUDA.

    It exits with 1 if something that is installed does not work.
    """
    from ferrule.cli.doctor import doctor

    doctor(json=json)
