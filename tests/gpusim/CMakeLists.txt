cmake_minimum_required(VERSION 3.18)
project(gpusim LANGUAGES C)

include(CheckCCompilerFlag)
find_package(Threads REQUIRED)
enable_testing()

option(GPUSIM_NATIVE "Use this machine's vector and FMA instructions in the GPU simulator" ON)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
# Drop the parent's sanitisers: an uninstrumented Python must be able to load the library.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "" LINK_OPTIONS "")
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
add_compile_definitions(_GNU_SOURCE)

file(GLOB gpusim_sources CONFIGURE_DEPENDS *.c)
add_library(gpusim SHARED ${gpusim_sources})
set_target_properties(gpusim PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/gpusim)
# Optimised in every build type, since whole test suites run on it.
target_compile_options(gpusim PRIVATE -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math)
# Like the real driver, it keeps its state after dlclose.
target_link_options(gpusim PRIVATE -Wl,-z,nodelete -Wl,-Bsymbolic)
target_link_libraries(gpusim PRIVATE Threads::Threads m)
check_c_compiler_flag(-march=native GPUSIM_HAS_NATIVE)
if(GPUSIM_NATIVE AND GPUSIM_HAS_NATIVE)
  target_compile_options(gpusim PRIVATE -march=native)
endif()

file(GLOB selftest_sources CONFIGURE_DEPENDS selftest/*.c)
add_executable(gpusim_selftest ${selftest_sources})
target_include_directories(gpusim_selftest PRIVATE .)
target_link_libraries(gpusim_selftest PRIVATE gpusim Threads::Threads)
add_test(NAME gpusim COMMAND gpusim_selftest)
