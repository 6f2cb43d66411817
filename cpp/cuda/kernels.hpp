// The kernel contract as the GPU offers it. All pointers in requests and data are the device's.
// Each call queues its work on the job's stream and returns.
#pragma once

#include <functional>

#include "network/program.hpp"

namespace saltus::cuda {

struct Job : Program {  // in host memory
  Data data;
  const std::int32_t* cancel;
  std::uintptr_t stream;
  // Gives zeroed device memory, which must last until the stream has run the call.
  std::function<char*(Index bytes)> allocate;
};

void run(const Job& job, const Evaluation& request);
void run(const Job& job, const Advance& request);
void run(const Job& job, const Sweep& request);
void run(const Job& job, const Optimize& request);
void run(const Job& job, const Forward& request);
void run(const Job& job, const Pullback& request);

// What `forward` wrote, each [draw, row, column] or null, to be reduced over the draws.
struct Reduction {
  Index draws, rows, columns;
  const float *means, *aleatorics, *log_likelihoods;
  Summary summary;
};

void reduce(const Reduction& reduction, std::uintptr_t stream);

}  // namespace saltus::cuda
