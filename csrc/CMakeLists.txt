cmake_minimum_required(VERSION 3.20)
project(ferrule LANGUAGES CXX)

option(FERRULE_WERROR "Treat warnings as errors" OFF)
option(FERRULE_EMULATE_AVX512 "For tests: build the AVX-512 routines from AVX2 instructions" OFF)
option(FERRULE_ASAN "For tests on the CPU: build with AddressSanitizer and UBSan" OFF)
option(FERRULE_TSAN "For tests on the CPU: build with ThreadSanitizer" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Link-time optimisation could move code between objects that are built for different CPUs.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

include_directories(${CMAKE_CURRENT_SOURCE_DIR})
add_compile_options(-Wall -Wextra -Wshadow -Wno-psabi $<$<BOOL:${FERRULE_WERROR}>:-Werror>)
# Outside the vector routines every operation rounds as it is written, on every CPU.
add_compile_options(-fno-math-errno -ffp-contract=off)

if(FERRULE_ASAN)
  set(sanitizers address,undefined,float-cast-overflow)
elseif(FERRULE_TSAN)
  set(sanitizers thread)
endif()
if(sanitizers)
  add_compile_options(-fsanitize=${sanitizers} -fno-sanitize-recover=all -O1 -g1 -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${sanitizers})
endif()

file(GLOB runtime_sources CONFIGURE_DEPENDS platform/*.cpp runtime/*.cpp)
file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cpp cpu/kernels/*.cpp cpu/integer/*.cpp
  cpu/paired/*.cpp cpu/split/gemm.cpp)
file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.cpp cuda/api/*.cpp)
file(GLOB python_sources CONFIGURE_DEPENDS python/*.cpp)

pybind11_add_module(_native ${runtime_sources} ${cpu_sources} ${cuda_sources} ${python_sources})
target_link_libraries(_native PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(_native PRIVATE FERRULE_EMULATE_AVX512=$<BOOL:${FERRULE_EMULATE_AVX512}>)
# These do no arithmetic, and build much sooner so.
set_source_files_properties(${cuda_sources} ${python_sources}
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
# No sanitized test reaches CUDA, and the bindings share nothing between threads without the GIL.
if(sanitizers)
  set(unsanitized ${cuda_sources} python/cuda.cpp)
  if(FERRULE_TSAN)
    list(APPEND unsanitized ${python_sources})
  endif()
  set_source_files_properties(${unsanitized} PROPERTIES COMPILE_OPTIONS "-O0;-g0;-fno-sanitize=all")
endif()

# Builds some sources once more, in the namespace `name`, with the given flags.
function(add_variant target sources name lanes)
  add_library(${target} OBJECT ${sources})
  target_compile_definitions(${target} PRIVATE
    FERRULE_ISA=${name} FERRULE_ISA_NAME="${name}" FERRULE_LANES=${lanes})
  target_compile_options(${target} PRIVATE -ffp-contract=fast ${ARGN})
  target_link_libraries(_native PRIVATE ${target})
endfunction()

function(add_instruction_set name)
  add_variant(routines_${name} "cpu/vector/routines.cpp;cpu/integer/vector/loops.cpp" ${ARGV})
endfunction()

function(add_multiplier name)
  add_variant(multiplier_${name} cpu/integer/vector/multiplier.cpp ${ARGV})
endfunction()

add_instruction_set(baseline 4)
add_multiplier(baseline 4)

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" FERRULE_X86_64)
check_cxx_symbol_exists(__aarch64__ "" FERRULE_AARCH64)
if(FERRULE_AARCH64)
  add_multiplier(neon_dot 4 -march=armv8.2-a+dotprod)
elseif(FERRULE_X86_64)
  set(avx2 -mavx2 -mfma -mf16c -mtune=skylake)
  set(avx512 ${avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512)
  add_instruction_set(avx2 8 ${avx2})
  add_multiplier(avx2 8 ${avx2})
  add_multiplier(avx_vnni 8 ${avx2} -mavxvnni)
  if(FERRULE_EMULATE_AVX512)
    add_instruction_set(avx512 16 ${avx2})
  else()
    add_instruction_set(avx512 16 ${avx512})
    add_multiplier(avx512 16 ${avx512})
    add_multiplier(avx512_vnni 16 ${avx512} -mavx512vnni)
    add_multiplier(amx 16 ${avx512} -mamx-tile -mamx-int8)
    add_variant(routines_split cpu/split/routines.cpp splitting 16 ${avx512})
  endif()
endif()

install(TARGETS _native LIBRARY DESTINATION ferrule)
# NVRTC compiles these for the GPU at hand.
install(DIRECTORY scalar DESTINATION ferrule/include)
install(DIRECTORY cuda/device DESTINATION ferrule/include/cuda)
