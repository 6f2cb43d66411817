# Machine code for the common cards, and PTX that the driver compiles for later ones.
if(NOT DEFINED SALTUS_CUDA_ARCHITECTURES)
  set(SALTUS_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()

pybind11_add_module(_cuda NO_EXTRAS ../bindings/cuda_module.cpp sampling.cu prediction.cu
  pullback.cu)
set_target_properties(_cuda PROPERTIES
  CUDA_STANDARD 20
  CUDA_STANDARD_REQUIRED ON
  CUDA_ARCHITECTURES "${SALTUS_CUDA_ARCHITECTURES}"
  CUDA_VISIBILITY_PRESET hidden
  # So that the module imports, and can say what is missing, on a machine with no CUDA at all.
  CUDA_RUNTIME_LIBRARY Static)
target_compile_options(_cuda PRIVATE
  $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr --ftz=true --threads=0>)
install(TARGETS _cuda LIBRARY DESTINATION saltus)
