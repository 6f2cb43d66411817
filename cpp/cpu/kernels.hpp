// The kernel contract as the CPU offers it, once for each instruction set.
#pragma once

#include <string>
#include <vector>

#include "network/program.hpp"

namespace saltus {

// What every operation is given.
struct Job : Program {
  Data data;
  Index threads;
  const std::int32_t* cancel;  // set by another thread to end the call early
};

// How many threads are worth starting to take `draws` over all rows, in so many tasks.
constexpr Index threads_for(const Job& job, Index draws, Index tasks) {
  constexpr double products_worth_a_thread = 1 << 22;
  const double products = double(job.data.rows) * double(draws) * double(job.network.products);
  return products < products_worth_a_thread ? 1 : (job.threads < tasks ? job.threads : tasks);
}

struct Kernels {
  void (*value_and_grad)(const Job&, const Evaluation&);
  void (*advance)(const Job&, const Advance&);
  void (*gibbs)(const Job&, const Sweep&);
  void (*optimize)(const Job&, const Optimize&);
  void (*forward)(const Job&, const Forward&);
  void (*summarize)(const Job&, const Draws&, const Summary&);
  void (*pullback)(const Job&, const Pullback&);
};

// Those that this build has and this processor runs, the fastest first.
std::vector<std::string> instruction_sets();

// Throws std::invalid_argument for a name that is not among them.
const Kernels& kernels_for(const std::string& instruction_set);

}  // namespace saltus
