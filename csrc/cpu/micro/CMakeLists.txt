# The code that is compiled for particular CPUs, and the catalog through which the rest finds it.

set(CMAKE_UNITY_BUILD OFF)  # each variant is one file already

# The compiler's flags for each feature of platform/cpu.h.
# Haswell, the one CPU with AVX2 that does not list PREFETCHW, ignores that instruction.
set(flags_Avx2 -mavx2 -mfma -mf16c -mbmi -mprfchw -mtune=skylake)
set(flags_AvxVnni -mavxvnni)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(flags_NeonDot -march=armv8.2-a+dotprod)
  set(flags_NeonBf16 -march=armv8.2-a+bf16)
else()  # Zig's driver for Clang takes no -march on Arm
  set(flags_NeonDot "SHELL:-Xclang -target-feature -Xclang +dotprod")
  set(flags_NeonBf16 "SHELL:-Xclang -target-feature -Xclang +bf16")
endif()
if(NOT FERRULE_EMULATE)
  set(flags_Avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512)
  set(flags_Avx512Vnni -mavx512vnni)
  set(flags_Avx512Bf16 -mavx512bf16)
endif()

# A function must round alike wherever it is inlined, or results would depend on how the threads
# cut up a tensor. Clang does so if it fuses only within an expression. GCC 12 has no such mode.
set(contraction $<IF:$<CXX_COMPILER_ID:GNU>,fast,on>)

# Compiles `source` in the namespace `name`, for CPUs with the features that follow. It defines
# `name::k<kind>`, which joins the catalog.
function(add_variant kind name source)
  cmake_parse_arguments(PARSE_ARGV 3 variant "" "" DEFINE)
  set(needs 0)
  set(lanes 4)
  add_library(${name} OBJECT ${source})
  foreach(feature ${variant_UNPARSED_ARGUMENTS})
    string(APPEND needs "|platform::k${feature}")
    target_compile_options(${name} PRIVATE ${flags_${feature}})
  endforeach()
  if(Avx512 IN_LIST ARGN)
    set(lanes 16)
  elseif(Avx2 IN_LIST ARGN)
    set(lanes 8)
  endif()
  target_compile_options(${name} PRIVATE -ffp-contract=${contraction})
  target_compile_definitions(${name} PRIVATE ${variant_DEFINE} FERRULE_ISA=${name}
    FERRULE_ISA_NAME="${name}" FERRULE_LANES=${lanes} "FERRULE_NEEDS=(${needs})")
  target_sources(runtime INTERFACE $<TARGET_OBJECTS:${name}>)
  set(externs "${externs}namespace ${name} { extern const ${kind} k${kind}; }\n" PARENT_SCOPE)
  set(all_${kind} "${all_${kind}}&${name}::k${kind}, " PARENT_SCOPE)
endfunction()

# The list. Of those that a CPU can run and that suit a product, the last is taken.
add_variant(Routines baseline loops/routines.cpp)
add_variant(Microkernel f32_baseline gemm/f32.cpp)
add_variant(Microkernel f64_baseline gemm/f64.cpp)
add_variant(Microkernel int8_baseline gemm/int8.cpp)
if(FERRULE_AARCH64)
  add_variant(Microkernel int8_neon_dot gemm/int8.cpp NeonDot)
  add_variant(Microkernel blocks_neon_dot gemm/blocks.cpp NeonDot)
  add_variant(Microkernel bf16_neon gemm/bf16.cpp NeonBf16)
elseif(FERRULE_X86_64)
  add_variant(Routines avx2 loops/routines.cpp Avx2)
  add_variant(Routines avx512 loops/routines.cpp Avx2 Avx512)

  add_variant(Microkernel f32_avx2 gemm/f32.cpp Avx2)
  add_variant(Microkernel f32_avx512 gemm/f32.cpp Avx2 Avx512)
  add_variant(Microkernel f32_paired_avx2 gemm/f32_paired.cpp Avx2 SpareAdders)
  add_variant(Microkernel f32_paired_avx512 gemm/f32_paired.cpp Avx2 Avx512 SpareAdders)
  add_variant(Microkernel f32_bf16x3 gemm/f32_bf16x3.cpp Avx2 Avx512 Amx)

  add_variant(Microkernel f64_avx2 gemm/f64.cpp Avx2)
  add_variant(Microkernel f64_avx512 gemm/f64.cpp Avx2 Avx512)

  add_variant(Microkernel int16_avx2 gemm/f32_int16.cpp Avx2 IntegerMultipliers)
  add_variant(Microkernel int16_avx_vnni gemm/f32_int16.cpp Avx2 AvxVnni)
  if(NOT FERRULE_EMULATE)
    add_variant(Microkernel int16_avx512_vnni gemm/f32_int16.cpp Avx2 Avx512 Avx512Vnni)
  endif()
  add_variant(Microkernel bf16_avx512 gemm/bf16.cpp Avx2 Avx512 Avx512Bf16)
  add_variant(Microkernel bf16_amx gemm/bf16_amx.cpp Avx2 Avx512 Avx512Bf16 Amx)

  add_variant(Microkernel int8_avx2 gemm/int8.cpp Avx2)
  add_variant(Microkernel int8_avx2_small gemm/int8.cpp Avx2 DEFINE FERRULE_SMALL_WEIGHTS)
  add_variant(Microkernel int8_avx_vnni gemm/int8.cpp Avx2 AvxVnni)
  if(NOT FERRULE_EMULATE)
    add_variant(Microkernel int8_avx512 gemm/int8.cpp Avx2 Avx512)
    add_variant(Microkernel int8_avx512_small gemm/int8.cpp Avx2 Avx512 DEFINE FERRULE_SMALL_WEIGHTS)
    add_variant(Microkernel int8_avx512_vnni gemm/int8.cpp Avx2 Avx512 Avx512Vnni)
  endif()
  add_variant(Microkernel int8_amx gemm/int8_amx.cpp Avx2 Avx512 Amx)

  add_variant(Microkernel blocks_avx2 gemm/blocks.cpp Avx2)
  add_variant(Microkernel blocks_avx_vnni gemm/blocks.cpp Avx2 AvxVnni)
  if(NOT FERRULE_EMULATE)
    add_variant(Microkernel blocks_avx512 gemm/blocks.cpp Avx2 Avx512)
    add_variant(Microkernel blocks_avx512_vnni gemm/blocks.cpp Avx2 Avx512 Avx512Vnni)
  endif()
endif()

file(CONFIGURE OUTPUT generated/catalog_entries.h CONTENT [[
namespace ferrule::cpu {
@externs@
constexpr const Routines* kAllRoutines[] = {@all_Routines@};
constexpr const Microkernel* kAllMicrokernels[] = {@all_Microkernel@};
}
]] @ONLY)
target_include_directories(cpu PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
