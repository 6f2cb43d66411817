# saltus._cuda for the host: the same kernels and bindings, on this folder's cuda/device.hpp.
cmake_minimum_required(VERSION 3.26)
project(emulator LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

set(cpp ${CMAKE_CURRENT_SOURCE_DIR}/../../../cpp)
set(kernels ${cpp}/cuda/sampling.cu ${cpp}/cuda/prediction.cu ${cpp}/cuda/pullback.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
pybind11_add_module(_cuda NO_EXTRAS ${cpp}/bindings/cuda_module.cpp ${kernels})
target_include_directories(_cuda PRIVATE . ${cpp})
# Fortified longjmp refuses to change stacks, and so does a shadow stack.
target_compile_options(_cuda PRIVATE -O2 -Wall -Wextra -Werror=switch -U_FORTIFY_SOURCE -fcf-protection=none
  -fno-strict-aliasing)
