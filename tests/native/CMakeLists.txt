# Tests of the native library that need no Python. .ci/kernels and .ci/sanitizers build and run them.
cmake_minimum_required(VERSION 3.19)
project(adderctl_tests LANGUAGES CXX)

set(SANITIZE "" CACHE STRING "What to pass to -fsanitize, such as address,undefined")
option(FUZZ "Build the fuzzer, which needs Clang" OFF)

set(CMAKE_CXX_STANDARD 17)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
add_compile_options(-Wall -Wextra -ffp-contract=off)
if(SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1")
  string(APPEND CMAKE_CXX_FLAGS " -fsanitize=${SANITIZE} -fno-sanitize-recover=all")  # before any file's own flags
  add_link_options(-fsanitize=${SANITIZE})
  # With a check on each access, unrolled tiles would take minutes to compile.
  add_compile_definitions(ADDERCTL_UNROLL=)
endif()

get_filename_component(runtime ../../runtime ABSOLUTE)
add_subdirectory(${runtime} runtime EXCLUDE_FROM_ALL)
if(SANITIZE)
  # These two would still take minutes. The portable set has most of their templates, and guard pages cover the rest.
  set_source_files_properties(${runtime}/src/isa/avx2.cc ${runtime}/src/isa/avx512.cc
                              DIRECTORY ${runtime} PROPERTIES COMPILE_FLAGS -fno-sanitize=all)
endif()
if(ADDERCTL_WERROR)
  add_compile_options(-Werror)
endif()
include_directories(${runtime}/src)
find_package(Threads REQUIRED)

add_executable(kernel_test training_check.cc cases.cc kernel_test.cc reference.cc)
target_link_libraries(kernel_test PRIVATE adderctl_static Threads::Threads)
if(NOT SANITIZE AND NOT APPLE)
  target_sources(kernel_test PRIVATE guarded_heap.cc)
  target_link_options(kernel_test PRIVATE -Wl,--wrap=malloc,--wrap=calloc,--wrap=free)
endif()

if(FUZZ)
  # Coverage of the checks and the planning guides the search; that of the inner loops would only slow it.
  file(GLOB guides ${runtime}/src/core/*.cc ${runtime}/src/hosts/*.cc)
  set_source_files_properties(${guides} DIRECTORY ${runtime} PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
  set_source_files_properties(${runtime}/runner/message.cc PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
  add_executable(fuzz fake_ort.cc fuzz.cc ${runtime}/runner/message.cc)
  target_link_libraries(fuzz PRIVATE adderctl_static)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer -Wl,--wrap=malloc,--wrap=calloc)
endif()
