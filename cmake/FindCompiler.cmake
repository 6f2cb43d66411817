# Sets SALTUS_HAS_COMPILER, and enables C++ and finds Python if so. The kernels need C++20, the
# vector extensions of GCC or Clang, and Python's headers. Without them Saltus runs on Numba.
include(CheckLanguage)
check_language(CXX)

set(SALTUS_HAS_COMPILER OFF)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
  try_compile(SALTUS_COMPILER_WORKS
    SOURCE_FROM_CONTENT probe.cpp [[
      #include <concepts>
      #if !defined(__clang__) && __GNUC__ < 11
      #error "GCC 11 or later is needed"
      #endif
      using Vec = float __attribute__((vector_size(16)));
      int main() {
        return []<std::same_as<Vec> V>(V x) { return int((x > 1.0f ? x : V{})[0]); }(Vec{});
      }
    ]]
    CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON)
  if(SALTUS_COMPILER_WORKS AND Python_Development.Module_FOUND)
    set(SALTUS_HAS_COMPILER ON)
  endif()
endif()

if(NOT SALTUS_HAS_COMPILER)
  set(missing "The native kernels need a C++20 compiler (GCC 11+ or Clang 14+) and Python's headers.")
  if(SALTUS_REQUIRE_NATIVE OR SALTUS_CUDA STREQUAL "ON")
    message(FATAL_ERROR "${missing}")
  endif()
  message(WARNING "${missing} Saltus is installed without them, and will run on Numba.")
endif()
