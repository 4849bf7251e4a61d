cmake_minimum_required(VERSION 3.20)
project(ferrule LANGUAGES CXX)

option(FERRULE_PYTHON "Build the extension for Python, beside the C library" ON)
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

# Adds the sources in some folders. Most of a small file's time goes on the same headers and
# templates, so with CMAKE_UNITY_BUILD, as for a wheel, each folder is compiled as one file.
function(add_folders target)
  foreach(folder ${ARGN})
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
    string(MAKE_C_IDENTIFIER ${folder} group)
    target_sources(${target} PRIVATE ${sources})
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
endfunction()

if(WIN32)
  set(system windows.cpp)
elseif(APPLE)
  set(system macos.cpp posix.cpp posix_thread_exit.cpp)
else()
  set(system linux.cpp posix.cpp posix_thread_exit.cpp)
endif()
list(TRANSFORM system PREPEND platform/)

file(GLOB_RECURSE digested CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.h *.cpp)
list(FILTER digested INCLUDE REGEX "^(bundle|cpu|runtime|scalar)/")
set(digest ${CMAKE_CURRENT_BINARY_DIR}/digest.cpp)
add_custom_command(OUTPUT ${digest}
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${digested}" -DOUTPUT=${digest} -P cmake/digest.cmake
  DEPENDS ${digested} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} VERBATIM)

# The runtime, which knows nothing of Python. The C library and the extension link the same objects.
add_library(portable OBJECT platform/cpu.cpp platform/float_mode.cpp ${system} ${digest})
add_folders(portable runtime bundle)
# These name their constants alike, and so stay apart. They share a precompiled header instead.
file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*/*.cpp)
add_library(cpu OBJECT ${cpu_sources})
set_target_properties(cpu PROPERTIES UNITY_BUILD OFF)
if(CMAKE_UNITY_BUILD)
  target_precompile_headers(cpu PRIVATE runtime/kernel.h <cmath>)
endif()
add_library(runtime INTERFACE)
target_sources(runtime INTERFACE $<TARGET_OBJECTS:portable> $<TARGET_OBJECTS:cpu>)
target_link_libraries(runtime INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
add_subdirectory(cpu/micro)

add_library(ferrule SHARED)
add_folders(ferrule c)
set_target_properties(ferrule PROPERTIES DEFINE_SYMBOL FERRULE_EXPORTS)
target_link_libraries(ferrule PRIVATE runtime)
if(WIN32)
  set_target_properties(ferrule PROPERTIES PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib)
elseif(APPLE)
  set_target_properties(ferrule PROPERTIES INSTALL_NAME_DIR @rpath BUILD_WITH_INSTALL_NAME_DIR ON)
else()
  # Workers never end, so their code must outlast any dlclose.
  target_link_options(ferrule PRIVATE
    LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/c/exports.map)
endif()

# `ferrule bundle` copies this folder.
install(TARGETS ferrule DESTINATION ferrule/sdk)
install(FILES c/ferrule.h c/example/example.c c/example/CMakeLists.txt DESTINATION ferrule/sdk)

if(NOT FERRULE_PYTHON)
  return()
endif()

set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)

add_library(cuda OBJECT)
add_folders(cuda cuda cuda/api)
pybind11_add_module(_native)
add_folders(_native python)
target_link_libraries(_native PRIVATE runtime cuda)

# These do no arithmetic, and build much sooner so.
target_compile_options(cuda PRIVATE $<$<CONFIG:Release>:-O1>)
target_compile_options(_native PRIVATE $<$<CONFIG:Release>:-O1>)
# No sanitized test reaches CUDA, and the bindings share nothing between threads without the GIL.
set(unsanitized -O0 -g0 -fno-sanitize=all)
if(sanitizers)
  target_compile_options(cuda PRIVATE ${unsanitized})
endif()
if(FERRULE_TSAN)
  target_compile_options(_native PRIVATE ${unsanitized})
endif()

install(TARGETS _native LIBRARY DESTINATION ferrule)
# NVRTC compiles these for the GPU at hand.
install(DIRECTORY scalar DESTINATION ferrule/include)
install(DIRECTORY cuda/device DESTINATION ferrule/include/cuda)
