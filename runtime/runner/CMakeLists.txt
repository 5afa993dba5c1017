# The runner and the classifier's library open ONNX Runtime and the operator library at run time, so they also build
# on their own.
cmake_minimum_required(VERSION 3.19)
project(adderctl_runner LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
add_compile_options(-Wall -Wextra -fno-exceptions -fno-rtti)
include_directories(../include)
link_libraries(${CMAKE_DL_LIBS} m)

add_library(classifier_objects OBJECT classifier.cc json.cc message.cc ppm.cc session.cc)
add_library(adderctl_classifier SHARED classifier_api.cc $<TARGET_OBJECTS:classifier_objects>)
add_executable(adderctl-runner cores.cc device.cc label.cc main.cc serve.cc $<TARGET_OBJECTS:classifier_objects>)
