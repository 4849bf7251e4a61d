# A user's project, around the bundle in the folder BUNDLE.
cmake_minimum_required(VERSION 3.21)
project(callers LANGUAGES C)

add_subdirectory(${BUNDLE} bundle)
find_package(Threads REQUIRED)
add_executable(callers callers.c)
target_link_libraries(callers PRIVATE ferrule::ferrule Threads::Threads)
