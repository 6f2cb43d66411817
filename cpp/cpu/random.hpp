// Philox on whole vectors of counters. Left to the compiler, it takes four times as long.
#pragma once

#include "core/random.hpp"
#include "cpu/team.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

#ifdef __x86_64__
using WordVec = Words<Vec>::Unsigned;

// The even (or odd) lanes of a and b by turns.
template <bool Odd>
SALTUS_FORMULA WordVec pair_up(WordVec a, WordVec b) {
  return reinterpret<WordVec>(
      shuffle<alternate_runs<1, Odd>>(reinterpret<Vec>(a), reinterpret<Vec>(b)));
}

template <>
SALTUS_FORMULA Product<WordVec> multiply_wide(WordVec x, std::uint32_t factor) {
  using Pairs = long long __attribute__((vector_size(4 * lanes)));
  const auto of_even_lanes = [by = reinterpret<Pairs>(WordVec{} + factor)](WordVec words) {
#if defined(__AVX512F__)
    return reinterpret<WordVec>(_mm512_maskz_mul_epu32(0xff, reinterpret<Pairs>(words), by));
#elif defined(__AVX2__)
    return reinterpret<WordVec>(_mm256_mul_epu32(reinterpret<Pairs>(words), by));
#else
    return reinterpret<WordVec>(_mm_mul_epu32(reinterpret<Pairs>(words), by));
#endif
  };
  const WordVec even = of_even_lanes(x), odd = of_even_lanes(pair_up<true>(x, x));
  return {pair_up<true>(even, odd), pair_up<false>(even, odd)};
}

inline void draw_words(SimdTeam&, Event event, Index quarter, void* words) {
  // Each round waits on the one before, so several vectors take turns.
  constexpr int group = vector_registers == 32 ? 4 : 2;
  WordVec lane_numbers;
  for (int lane = 0; lane < lanes; ++lane) lane_numbers[lane] = lane;
  const auto draw = [&](auto vectors, Index first) __attribute__((always_inline)) {
    Block<WordVec> blocks[vectors];
    unrolled<vectors>([&](auto v) __attribute__((always_inline)) {
      const auto [a, b, c, d] = event.counter(first + v * lanes);
      blocks[v] = {lane_numbers + a, WordVec{} + b, WordVec{} + c, WordVec{} + d};
    });
    for (int round = 0; round < philox_rounds; ++round) {
      unrolled<vectors>([&](auto v) __attribute__((always_inline)) {
        blocks[v] = philox_round(blocks[v], event.key, round);
      });
    }
    unrolled<vectors>([&](auto v) __attribute__((always_inline)) {
      put_block(blocks[v], first + v * lanes, quarter, words);
    });
  };
  Index first = 0;
  for (; first + group * lanes <= quarter; first += group * lanes)
    draw(std::integral_constant<int, group>{}, first);
  for (; first < quarter; first += lanes) draw(std::integral_constant<int, 1>{}, first);
}
#endif

}  // namespace SALTUS_ISA
}  // namespace saltus
