# The runner opens ONNX Runtime and the operator library at run time, so it also builds on its own.
cmake_minimum_required(VERSION 3.19)
project(adderctl_runner LANGUAGES CXX)

add_executable(adderctl-runner device.cc main.cc message.cc model.cc serve.cc)
target_compile_features(adderctl-runner PRIVATE cxx_std_17)
target_compile_options(adderctl-runner PRIVATE -Wall -Wextra -fno-exceptions -fno-rtti)
target_link_libraries(adderctl-runner PRIVATE ${CMAKE_DL_LIBS} m)
set_target_properties(adderctl-runner PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
