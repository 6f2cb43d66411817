// All that the kernels use of the GPU. The tests put another file in this one's place, to run the
// same kernels on the host.
//
// Kernel code is also compiled for the host, where its constructors are run to learn how much
// memory they take. The functions here are never called there.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "core/portable.hpp"

#ifdef __CUDA_ARCH__
#define SALTUS_ON_DEVICE(...) __VA_ARGS__
#else
#define SALTUS_ON_DEVICE(...) __builtin_trap()
#endif

namespace saltus::cuda {

inline constexpr int warp_size = 32, block_threads = 256;

SALTUS_FORMULA int thread_index() { SALTUS_ON_DEVICE(return threadIdx.x); }
SALTUS_FORMULA int block_index() { SALTUS_ON_DEVICE(return blockIdx.x); }
SALTUS_FORMULA int block_count() { SALTUS_ON_DEVICE(return gridDim.x); }
SALTUS_FORMULA void sync_block() { SALTUS_ON_DEVICE(__syncthreads()); }

// The value of the lane whose index differs in the bits of `distance`. The whole warp must call it.
template <class T>
SALTUS_FORMULA T exchange([[maybe_unused]] T value, [[maybe_unused]] int distance) {
  SALTUS_ON_DEVICE(return __shfl_xor_sync(0xffffffffu, value, distance));
}

// Adds one to a counter that other blocks share, and waits until it has reached `goal`. Writes
// before the call are visible after it, as in a cooperative grid's barrier.
SALTUS_FORMULA void arrive_and_wait([[maybe_unused]] unsigned* counter,
                                    [[maybe_unused]] unsigned goal) {
  SALTUS_ON_DEVICE(
      __threadfence(); atomicAdd(counter, 1u);
      while (int(*static_cast<volatile unsigned*>(counter) - goal) < 0) {} __threadfence());
}

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, if it is of the kind that can be cleared.
  const std::string message = std::string("CUDA could not ") + action + ": ";
  throw std::runtime_error(message + cudaGetErrorString(status));
}

struct Limits {
  int multiprocessors;
  Index shared_bytes;  // the most that one block may have
  bool cooperative;
};

inline Limits current_limits() {
  int device, multiprocessors, shared, cooperative;
  check(cudaGetDevice(&device), "find the current device");
  const auto read = [=](int& value, cudaDeviceAttr attribute) {
    check(cudaDeviceGetAttribute(&value, attribute, device), "read the device's limits");
  };
  read(multiprocessors, cudaDevAttrMultiProcessorCount);
  read(shared, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  read(cooperative, cudaDevAttrCooperativeLaunch);
  return {multiprocessors, shared, cooperative != 0};
}

inline void upload(void* to, const void* from, Index bytes, std::uintptr_t stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, cudaStream_t(stream)),
        "copy the model to the device");
}

// A body is a record with `operator()(char* shared_memory)`.
// One block a multiprocessor leaves each thread 255 registers. At 128, the pass over the rows
// spills.
template <class Body>
__global__ void __launch_bounds__(block_threads, 1) run_body(const __grid_constant__ Body body) {
  extern __shared__ __align__(16) char shared_memory[];
  body(shared_memory);
}

// How many blocks the device can run at once.
template <class Body>
int resident_blocks(const Limits& limits, Index shared_bytes) {
  // Always the same value, so that calls from several threads cannot undo one another.
  check(cudaFuncSetAttribute(run_body<Body>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             int(limits.shared_bytes)),
        "raise the limit on shared memory");
  int each;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, run_body<Body>, block_threads,
                                                      shared_bytes),
        "find the kernel's occupancy");
  if (each == 0) throw std::runtime_error("CUDA cannot fit one block on this device");
  return each * limits.multiprocessors;
}

// Blocks that wait for one another need a `cooperative` launch, which makes them all resident.
template <class Body>
void launch(Body body, Index blocks, Index shared_bytes, bool cooperative, std::uintptr_t stream) {
  void* arguments[] = {&body};
  const void* kernel = reinterpret_cast<const void*>(run_body<Body>);
  const dim3 grid{unsigned(blocks)}, block{block_threads};
  const auto queue = cudaStream_t(stream);
  check(cooperative
            ? cudaLaunchCooperativeKernel(kernel, grid, block, arguments, shared_bytes, queue)
            : cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, queue),
        "launch a kernel");
}

}  // namespace saltus::cuda
