// What lets one source serve the host, at every instruction set, and the device.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define SALTUS_FUNCTION __host__ __device__ inline
#define SALTUS_FORMULA __host__ __device__ __forceinline__
// nvcc inlines everything else, and would take many minutes over a whole sampler.
#define SALTUS_OUT_OF_LINE __host__ __device__ __noinline__ inline
#define SALTUS_ONCE SALTUS_OUT_OF_LINE
#else
#define SALTUS_FUNCTION inline
// Formulas sit in vectorised loops, which one out-of-line call would turn scalar.
#define SALTUS_FORMULA __attribute__((always_inline)) inline
#define SALTUS_OUT_OF_LINE inline
// For what is too long to copy into each loop that calls it.
#define SALTUS_ONCE __attribute__((noinline)) inline
#endif

// Each build of the kernels names its own namespace, so that the linker cannot hand one
// instruction set's copy of an inline function to another.
#ifndef SALTUS_ISA
#define SALTUS_ISA generic
#endif

namespace saltus {

using Index = std::int64_t;

constexpr Index ceil_div(Index count, Index unit) { return (count + unit - 1) / unit; }

}  // namespace saltus
