cmake_minimum_required(VERSION 3.20)
project(ferrule LANGUAGES CXX)

option(FERRULE_WERROR "Treat warnings as errors" OFF)
option(FERRULE_EMULATE "For tests: build the AVX-512 and AMX kernels from AVX2 instructions" OFF)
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

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" FERRULE_X86_64)
check_cxx_symbol_exists(__aarch64__ "" FERRULE_AARCH64)
add_compile_definitions(FERRULE_EMULATE=$<BOOL:${FERRULE_EMULATE}>)

file(GLOB runtime_sources CONFIGURE_DEPENDS platform/*.cpp runtime/*.cpp)
file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*/*.cpp)
file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.cpp cuda/api/*.cpp)
file(GLOB python_sources CONFIGURE_DEPENDS python/*.cpp)

# The runtime, which knows nothing of Python, and the binding over it.
add_library(ferrule STATIC ${runtime_sources} ${cpu_sources} ${cuda_sources})
target_link_libraries(ferrule PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
add_subdirectory(cpu/micro)
pybind11_add_module(_native ${python_sources})
target_link_libraries(_native PRIVATE ferrule)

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

install(TARGETS _native LIBRARY DESTINATION ferrule)
# NVRTC compiles these for the GPU at hand.
install(DIRECTORY scalar DESTINATION ferrule/include)
install(DIRECTORY cuda/device DESTINATION ferrule/include/cuda)
