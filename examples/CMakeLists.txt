# The examples as a project of their own, against an installed eft:
#
#     cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-examples
cmake_minimum_required(VERSION 3.18)
project(eft_examples LANGUAGES C)

find_package(eft 0.1 REQUIRED)

file(GLOB sources *.c)
list(FILTER sources EXCLUDE REGEX "/demo.c$") # `make demo` builds that one.
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE eft::eft m)
endforeach()
