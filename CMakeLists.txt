cmake_minimum_required(VERSION 3.26)
project(saltus LANGUAGES NONE)

option(SALTUS_REQUIRE_NATIVE "Fail, and do not fall back to Numba, without a suitable compiler" OFF)
set(SALTUS_CUDA AUTO CACHE STRING "Build the CUDA kernels: AUTO (if nvcc works), ON or OFF")
set_property(CACHE SALTUS_CUDA PROPERTY STRINGS AUTO ON OFF)
option(SALTUS_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/FindCompiler.cmake)
if(NOT SALTUS_HAS_COMPILER)
  return()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${SALTUS_WERROR})
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)
include_directories(cpp)

add_subdirectory(cpp/cpu)

include(cmake/FindNvcc.cmake)
if(SALTUS_HAS_NVCC)
  add_subdirectory(cpp/cuda)
endif()
