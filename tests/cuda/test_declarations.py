"""Our declarations of NVIDIA's libraries agree with NVIDIA's headers.

Ours are read as text and set in a namespace of their own, and the compiler compares the two.
"""

import re
from pathlib import Path

import pytest

from cuda.standin.build import nvidia_includes, run_compiler

API = Path(__file__).parents[2] / "csrc" / "cuda" / "api"
HEADERS = {"driver": "cuda.h", "nvrtc": "nvrtc.h", "cublaslt": "cublasLt.h", "cudnn": "cudnn.h"}

CONSTANT = re.compile(r"^constexpr (\w+) (\w+) = ([^;]+);", re.MULTILINE)
ALIAS = re.compile(r"^using (\w+) = [^;]+;", re.MULTILINE)
STRUCT = re.compile(r"^struct (\w+) \{\n(.*?)^\};", re.MULTILINE | re.DOTALL)
FIELD = re.compile(r"(\w+)(?:\[\d+\])?;")
FUNCTION = re.compile(r'Function<([^>]+)>\s+\w+\{\s*library,\s*"(\w+)"\}')

COMPARISON = """
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

// Whether our type stands for theirs: `int` for an enumeration, `void*` for a handle, and a struct
// of ours for its namesake, which is declared below.
template <class Ours, class Theirs>
constexpr bool same = std::is_same_v<Ours, Theirs> ||
    (std::is_integral_v<Ours> && std::is_integral_v<Theirs> && sizeof(Ours) == sizeof(Theirs) &&
     std::is_signed_v<Ours> == std::is_signed_v<Theirs>) ||
    (std::is_same_v<Ours, int> && std::is_enum_v<Theirs> && sizeof(Theirs) == sizeof(int));

template <class Ours, class Theirs>
constexpr bool same<Ours*, Theirs*> = [] {
  if constexpr (std::is_const_v<Ours> != std::is_const_v<Theirs>) return false;
  else if constexpr (std::is_void_v<Ours>) return std::is_void_v<Theirs> || std::is_class_v<Theirs>;
  else if constexpr (std::is_void_v<Theirs>) return false;
  else return same<std::remove_const_t<Ours>, std::remove_const_t<Theirs>>;
}();

template <class Ours, class Theirs, size_t N>
constexpr bool same<Ours[N], Theirs[N]> = same<Ours, Theirs>;

template <class OurResult, class... Ours, class TheirResult, class... Theirs>
  requires(sizeof...(Ours) == sizeof...(Theirs))
constexpr bool same<OurResult(Ours...), TheirResult(Theirs...)> =
    same<OurResult, TheirResult> && (same<Ours, Theirs> && ...);

// The number in a macro such as `((void*)0x1)`, which as a pointer is no constant expression.
#define NOTHING(type)
#define AFTER_CAST(cast) NOTHING cast
#define NUMBER_IN(pointer) AFTER_CAST pointer

#define QUOTED(name) #name
#define EXPANDED(name) std::string_view(QUOTED(name))
"""


def holds(condition, subject):
    return f'static_assert({condition}, "{subject}");'


def constant_checks(kind, name, value):
    theirs = f"NUMBER_IN({name})" if kind == "intptr_t" else name
    yield holds(f"{theirs} == {value}", name)


def struct_checks(name, body):
    yield f"template <> constexpr bool same<ours::{name}, {name}> = true;"
    for measure in ("sizeof", "alignof"):
        yield holds(f"{measure}(ours::{name}) == {measure}({name})", name)
    for field in FIELD.findall(body):
        if field == "reserved":  # later versions carve new fields out of it, whose default is 0
            continue
        offsets = f"offsetof(ours::{name}, {field}) == offsetof({name}, {field})"
        types = f"same<decltype(ours::{name}::{field}), decltype({name}::{field})>"
        yield holds(f"{offsets} && {types}", f"{name}.{field}")


def function_checks(signature, symbol):
    yield f"namespace ours {{ using {symbol}_type = {signature}; }}"
    yield holds(f"same<ours::{symbol}_type, decltype({symbol})>", symbol)
    # A macro of the plain name chooses the current version, where there is more than one.
    plain = re.sub(r"_v\d+$", "", symbol)
    yield f"#ifdef {plain}"
    yield holds(f'EXPANDED({plain}) == "{symbol}"', f"{symbol} version")
    yield "#endif"


def disagreements(declarations, header):
    """The names in our `declarations` that do not agree with NVIDIA's `header`."""
    types = [match[0] for kind in (ALIAS, STRUCT) for match in kind.finditer(declarations)]
    lines = [f"#include <{header}>", COMPARISON, "namespace ours {", *types, "}"]
    lines += [holds(f"same<ours::{name}, {name}>", name) for name in ALIAS.findall(declarations)]
    kinds = {CONSTANT: constant_checks, STRUCT: struct_checks, FUNCTION: function_checks}
    for pattern, checks in kinds.items():
        for parts in pattern.findall(declarations):
            lines += checks(*parts)
    includes = [f"-isystem{folder}" for folder in nvidia_includes()]
    flags = ["-std=c++20", "-fsyntax-only", "-w", *includes, "-xc++", "-"]
    try:
        run_compiler(*flags, source="\n".join(lines))
    except RuntimeError as error:
        errors = re.findall(r"error: (?:static assertion failed: )?(.*)", str(error))
        return set(errors or [str(error)])
    return set()


def declarations_of(name):
    return (API / f"{name}.h").read_text()


def test_every_declaration_is_read():
    assert {path.stem for path in API.glob("*.h")} == {*HEADERS, "library"}
    for text in map(declarations_of, HEADERS):
        assert len(FUNCTION.findall(text)) == text.count("Function<") > 0
        assert len(CONSTANT.findall(text)) == text.count("constexpr")
        assert len(STRUCT.findall(text)) == len(re.findall(r"^struct (?!.*Checked<)", text, re.M))


@pytest.mark.parametrize("name", HEADERS)
def test_declarations_agree(name):
    assert disagreements(declarations_of(name), HEADERS[name]) == set()


def test_planted_mistakes_are_found():
    declarations = """
constexpr int CUDA_ERROR_OUT_OF_MEMORY = 3;
constexpr intptr_t CU_STREAM_LEGACY = 2;
struct CUmemLocation {
  int id;
  int type;
};
Function<int(unsigned, int)> init{library, "cuInit"};
Function<int(size_t*)> count{library, "cuDeviceGetCount"};
Function<int(void*)> push{library, "cuCtxPushCurrent"};
Function<int(void*, unsigned)> create{library, "cuStreamCreate"};
Function<int(void*)> correct{library, "cuStreamDestroy_v2"};
"""
    assert disagreements(declarations, "cuda.h") == {
        "CUDA_ERROR_OUT_OF_MEMORY",
        "CU_STREAM_LEGACY",
        "CUmemLocation.id",
        "CUmemLocation.type",
        "cuInit",
        "cuDeviceGetCount",
        "cuCtxPushCurrent version",
        "cuStreamCreate",
    }
