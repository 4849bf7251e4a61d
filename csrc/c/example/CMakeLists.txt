# Built on its own, this makes the example:
#   cmake -S . -B build && cmake --build build && build/example model.program
#
# In a project of yours, it gives the library and its header:
#   add_subdirectory(this_folder)
#   target_link_libraries(your_program PRIVATE ferrule::ferrule)
cmake_minimum_required(VERSION 3.21)
project(ferrule_bundle LANGUAGES C)

add_library(ferrule::ferrule SHARED IMPORTED GLOBAL)
target_include_directories(ferrule::ferrule INTERFACE "${CMAKE_CURRENT_LIST_DIR}")
if(WIN32)
  set_target_properties(ferrule::ferrule PROPERTIES
    IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/ferrule.dll"
    IMPORTED_IMPLIB "${CMAKE_CURRENT_LIST_DIR}/ferrule.lib")
else()
  set_target_properties(ferrule::ferrule PROPERTIES
    IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/libferrule${CMAKE_SHARED_LIBRARY_SUFFIX}")
endif()

if(PROJECT_IS_TOP_LEVEL)
  add_executable(example example.c)
  target_link_libraries(example PRIVATE ferrule::ferrule)
  if(WIN32)  # which looks for a program's libraries beside it
    add_custom_command(TARGET example POST_BUILD VERBATIM COMMAND
      "${CMAKE_COMMAND}" -E copy $<TARGET_FILE:ferrule::ferrule> $<TARGET_FILE_DIR:example>)
  endif()
endif()
