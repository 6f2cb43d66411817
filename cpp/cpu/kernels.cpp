// Compiled once for each instruction set, with SALTUS_TARGET naming it.
#include "cpu/prediction.hpp"
#include "cpu/pullback.hpp"
#include "cpu/sampling.hpp"

namespace saltus {
inline namespace SALTUS_TARGET {
namespace {

// Does nothing but independent multiply-adds, for benchmarks to find the processor's peak by.
// Returns the floating-point operations done.
double multiply_add(Index rounds) {
  constexpr int chains = vector_registers - 4;
  static volatile float opaque = 0.5f;
  const Vec factor = splat<Vec>(opaque);
  Vec sums[chains];
  unrolled<chains>([&](auto c) { sums[c] = splat<Vec>(opaque); });
  for (Index round = 0; round < rounds; ++round) {
    unrolled<chains>([&](auto c) SALTUS_UNROLLED { sums[c] = sums[c] * factor + factor; });
  }
  Vec total{};
  unrolled<chains>([&](auto c) { total += sums[c]; });
  return total[0] > 0 ? 2.0 * lanes * chains * double(rounds) : 0;
}

}  // namespace

extern const Kernels kernels;
const Kernels kernels{for_each_chain<Evaluator>,
                      for_each_chain<Sampler>,
                      for_each_chain<Sweeper>,
                      for_each_chain<Climber>,
                      forward,
                      summarize,
                      pullback,
                      multiply_add};

}  // namespace SALTUS_TARGET
}  // namespace saltus
