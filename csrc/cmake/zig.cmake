# A toolchain of Clang and libc++ from the `ziglang` package, which builds for any system:
#   ZIG_TARGET=x86_64-windows-gnu cmake --toolchain csrc/cmake/zig.cmake ...
# It takes the package of the first `python` on the PATH.

execute_process(COMMAND python -c "import ziglang; print(ziglang.__path__[0], end='')"
  OUTPUT_VARIABLE zig_folder COMMAND_ERROR_IS_FATAL ANY)
find_program(ZIG zig PATHS "${zig_folder}" NO_DEFAULT_PATH REQUIRED)

# Given no target, it would build for this very CPU. Unasked, it adds debug information.
set(CMAKE_C_COMPILER "${ZIG}" cc -target $ENV{ZIG_TARGET})
set(CMAKE_CXX_COMPILER "${ZIG}" c++ -target $ENV{ZIG_TARGET})
set(CMAKE_CXX_FLAGS_INIT -g0)
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)  # its linker writes no list of dependencies

if("$ENV{ZIG_TARGET}" MATCHES windows AND NOT CMAKE_HOST_WIN32)
  set(CMAKE_SYSTEM_NAME Windows)
elseif("$ENV{ZIG_TARGET}" MATCHES macos AND NOT CMAKE_HOST_APPLE)
  set(CMAKE_SYSTEM_NAME Darwin)
  set(CMAKE_INSTALL_NAME_TOOL false)  # CMake asks for one, but the linker has set the name
endif()
