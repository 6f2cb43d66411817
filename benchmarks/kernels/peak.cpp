// Does nothing but independent multiply-adds, to find the processor's peak by.
#include "cpu/products.hpp"

using namespace saltus;

// Returns the floating-point operations done.
extern "C" double multiply_add(Index rounds) {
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
