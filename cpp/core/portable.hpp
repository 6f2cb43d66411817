// What lets one source serve the host, at every instruction set, and the device.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define SALTUS_FUNCTION __host__ __device__ inline
#define SALTUS_FORMULA __host__ __device__ __forceinline__
#else
#define SALTUS_FUNCTION inline
// Formulas sit in vectorised loops, which one out-of-line call would turn scalar.
#define SALTUS_FORMULA __attribute__((always_inline)) inline
#endif

// Each build of the kernels names its own namespace, so that the linker cannot hand one
// instruction set's copy of an inline function to another.
#ifndef SALTUS_TARGET
#define SALTUS_TARGET generic
#endif

namespace saltus {

using Index = std::int64_t;

}  // namespace saltus
