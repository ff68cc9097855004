cmake_minimum_required(VERSION 3.18)
project(eft VERSION 0.1.0 LANGUAGES C)

option(EFT_TESTS "Build the C tests and the GPU simulator" OFF)
set(EFT_PYTHON OFF CACHE STRING "Build the Python binding into python/eft: ON, or an interpreter's path")
set(EFT_SANITIZE OFF CACHE STRING "ON for AddressSanitizer and UndefinedBehaviorSanitizer, or thread")
option(EFT_FUZZ "Link the libFuzzer targets; needs clang, EFT_TESTS and EFT_SANITIZE" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# The compiler's loops are short and full of branches, so -O3 adds only size.
string(REPLACE -O3 -O2 CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")
add_compile_options(-Wall -Wextra -Wshadow)
add_compile_definitions(_GNU_SOURCE)
if(SKBUILD) # A wheel has the library twice, so each copy keeps only what it uses.
  add_compile_options(-ffunction-sections -fdata-sections)
  add_link_options(-Wl,--gc-sections)
endif()
if(EFT_SANITIZE)
  set(sanitizers -fsanitize=address,undefined)
  if(EFT_SANITIZE STREQUAL "thread")
    set(sanitizers -fsanitize=thread)
  endif()
  add_compile_options(${sanitizers} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(${sanitizers})
  add_compile_definitions(EFT_SANITIZE)
endif()
if(EFT_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/(cli|doctor)/")
add_library(eft STATIC ${library_sources})
target_include_directories(eft PUBLIC include src)
target_link_libraries(eft PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})

file(GLOB_RECURSE compiler_files CONFIGURE_DEPENDS src/*)
add_custom_command(OUTPUT build_id.c DEPENDS ${compiler_files} cmake/build_id.cmake VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION} -DOUTPUT=build_id.c
                           -P ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake)
target_sources(eft PRIVATE build_id.c)

if(EFT_PYTHON OR SKBUILD)
  add_subdirectory(python/binding)
endif()

# Puts the text of a folder's Python files into a target.
function(embed target prefix folder)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*.py)
  add_custom_command(OUTPUT ${prefix}_sources.c DEPENDS ${files} cmake/embed.cmake VERBATIM
                     COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DFOLDER=${folder} -DPREFIX=${prefix}
                             -DOUTPUT=${prefix}_sources.c -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  target_sources(${target} PRIVATE ${PROJECT_BINARY_DIR}/${prefix}_sources.c)
endfunction()
embed(eft prelude src/front/prelude)
embed(eft kernel src/ops/kernels)

# The doctor is part of the command, and not of the library.
file(GLOB doctor_sources CONFIGURE_DEPENDS src/doctor/*.c)
add_library(eft_doctor STATIC ${doctor_sources})
target_link_libraries(eft_doctor PUBLIC eft)
embed(eft_doctor doctor src/doctor)

# The CPU's inner loops are plain C, and vectorise only if errno and floating-point traps may be ignored.
if(NOT EFT_SANITIZE)
  file(GLOB vector_sources src/cpu/access.c src/cpu/routines.c src/cpu/fiber.c src/cpu/simd/*.c)
  set_source_files_properties(${vector_sources} PROPERTIES COMPILE_OPTIONS
                              "-O2;-g1;-ftree-vectorize;-fno-math-errno;-fno-trapping-math")
  # Nobody waits for these.
  file(GLOB cold_sources src/cli/*.c src/doctor/*.c src/model/*.c)
  set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS -Os)
endif()

file(GLOB program_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(eft_program ${program_sources})
set_target_properties(eft_program PROPERTIES OUTPUT_NAME eft RUNTIME_OUTPUT_DIRECTORY bin)
target_link_libraries(eft_program PRIVATE eft_doctor)
if(SKBUILD)
  install(TARGETS eft_program DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()

if(NOT SKBUILD)
  include(cmake/libraries.cmake)
  add_executable(eft_demo examples/demo.c)
  target_compile_definitions(eft_demo PRIVATE DEMO_KERNELS="${PROJECT_SOURCE_DIR}/examples/kernels.py")
  target_link_libraries(eft_demo PRIVATE eft_shared m)
  foreach(example generate mamba2)
    add_executable(eft_${example} examples/${example}.c)
    target_link_libraries(eft_${example} PRIVATE eft_shared m)
  endforeach()
endif()

if(EFT_TESTS)
  enable_testing()
  file(GLOB test_sources CONFIGURE_DEPENDS tests/c/*.c)
  add_executable(eft_tests ${test_sources})
  target_link_libraries(eft_tests PRIVATE eft)
  add_test(NAME unit COMMAND eft_tests)
  add_test(NAME threads COMMAND eft_tests threads)
  set_tests_properties(threads PROPERTIES ENVIRONMENT EFT_NUM_THREADS=4)
  if(NOT CMAKE_CROSSCOMPILING)
    add_test(NAME examples COMMAND ${PROJECT_SOURCE_DIR}/tests/install/examples.sh ${PROJECT_BINARY_DIR} cpu)
    set_tests_properties(examples PROPERTIES ENVIRONMENT "CC=${CMAKE_C_COMPILER};CFLAGS=${sanitizers}")
  endif()
  add_subdirectory(tests/gpusim)
  add_subdirectory(tests/fuzz/targets)

  # For allocation_test.c.
  foreach(name malloc calloc aligned_alloc posix_memalign strdup free)
    target_link_options(eft_tests PRIVATE -Wl,--wrap=${name})
  endforeach()
  target_compile_definitions(eft_tests PRIVATE EFT_TEST_SIMULATOR="$<TARGET_FILE:gpusim>")
  add_dependencies(eft_tests gpusim)
endif()
