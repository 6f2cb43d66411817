add_compile_options(-Wall -Wextra -Werror=switch -Wno-psabi)

pybind11_add_module(_cpu NO_EXTRAS ../bindings/cpu_module.cpp dispatch.cpp threads.cpp)
target_link_libraries(_cpu PRIVATE Threads::Threads)
install(TARGETS _cpu LIBRARY DESTINATION saltus)

# Saltus's own inline functions are kept apart by namespace. Of the standard library's, the linker
# keeps the first copy that it meets, so the builds must be added from the oldest to the newest.
function(add_kernels name)
  add_library(kernels_${name} OBJECT kernels.cpp)
  target_compile_definitions(kernels_${name} PRIVATE SALTUS_ISA=${name})
  # None of these lets the compiler reorder a sum or assume that a number is finite.
  target_compile_options(kernels_${name} PRIVATE
    -ffp-contract=fast -fno-math-errno -fno-trapping-math ${ARGN})
  target_sources(_cpu PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

add_kernels(baseline)
if(SALTUS_WIDE_VECTORS AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$"
    AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  add_kernels(avx2 -mavx2 -mfma -mtune=haswell)
  add_kernels(avx512 -mavx512f -mavx512dq -mavx512vl -mfma -mtune=skylake-avx512
    -mprefer-vector-width=512)
  target_compile_definitions(_cpu PRIVATE SALTUS_X86_BUILDS)
endif()
