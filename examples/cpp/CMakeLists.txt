# cmake -B build -DONNXRUNTIME_INCLUDE=FOLDER -DONNXRUNTIME_LIBRARY=FILE && cmake --build build
cmake_minimum_required(VERSION 3.19)
project(classify LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime REQUIRED)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)
include_directories(SYSTEM ${ONNXRUNTIME_INCLUDE})
add_subdirectory(../../runtime adderctl EXCLUDE_FROM_ALL)

add_executable(classify classify.cc)
target_link_libraries(classify PRIVATE adderctl ${ONNXRUNTIME_LIBRARY})

# The same program with the operators linked in, as an iOS app must have them.
add_executable(classify_static classify.cc)
target_link_libraries(classify_static PRIVATE adderctl_static ${ONNXRUNTIME_LIBRARY})
