// Counter-based random numbers: Philox4x32-10 (Salmon, Moraes, Dror and Shaw 2011).
//
// The key is the seed. The counter holds the chain, the event (one use of randomness, numbered
// along the chain), the element within the event, and the attempt of a rejection loop. So a draw
// depends on nothing else: not on threads, and not on how a run is cut into calls.
#pragma once

#include <cmath>

#include "core/math.hpp"
#include "core/records.hpp"
#include "core/team.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// `Word` is a 32-bit word, or a vector of them.
template <class Word>
struct Block {
  Word a, b, c, d;
};
using Block128 = Block<std::uint32_t>;

template <class Word>
struct Product {
  Word high, low;
};

template <class Word>
SALTUS_FORMULA Product<Word> multiply_wide(Word x, std::uint32_t factor) {
  const std::uint64_t product = std::uint64_t{factor} * x;
  return {Word(product >> 32), Word(product)};
}

inline constexpr int philox_rounds = 10;

template <class Word>
SALTUS_FORMULA Block<Word> philox_round(Block<Word> x, std::uint64_t key, int round) {
  const std::uint32_t low = std::uint32_t(key) + round * 0x9E3779B9u;
  const std::uint32_t high = std::uint32_t(key >> 32) + round * 0xBB67AE85u;
  const auto first = multiply_wide(x.a, 0xD2511F53u), second = multiply_wide(x.c, 0xCD9E8D57u);
  return {second.high ^ x.b ^ low, second.low, first.high ^ x.d ^ high, first.low};
}

SALTUS_FORMULA Block128 philox(Block128 x, std::uint64_t key) {
#ifndef __CUDACC__
#pragma GCC unroll 10
#endif
  for (int round = 0; round < philox_rounds; ++round) x = philox_round(x, key, round);
  return x;
}

// Scalar float64 variates from one element of an event.
class Generator {
 public:
  SALTUS_FUNCTION Generator(std::uint64_t key, Block128 counter) : key_(key), counter_(counter) {}

  // In the open interval (0, 1).
  SALTUS_OUT_OF_LINE double uniform() {
    const Block128 bits = philox(counter_, key_);
    counter_.c += 1u << 16;
    return (double((std::uint64_t{bits.a} << 20) | (bits.b >> 12)) + 0.5) * 0x1p-52;
  }

  SALTUS_OUT_OF_LINE double exponential() { return -std::log(uniform()); }

  SALTUS_OUT_OF_LINE double normal() {
    const double radius = std::sqrt(2 * exponential());
    return radius * std::cos(2 * pi * uniform());
  }

  // At unit rate (Marsaglia and Tsang 2000).
  SALTUS_OUT_OF_LINE double gamma(double shape) {
    if (shape == 1) return exponential();
    const double keep_scale = shape < 1 ? std::pow(uniform(), 1 / shape) : 1;
    const double center = (shape < 1 ? shape + 1 : shape) - 1.0 / 3;
    // Each attempt succeeds 19 times in 20. The bound only ends the loop for a NaN.
    double cube = 1;
    for (int attempt = 0; attempt < 100; ++attempt) {
      const double x = normal();
      const double root = 1 + x / std::sqrt(9 * center);
      if (root <= 0) continue;
      cube = root * root * root;
      if (-exponential() < x * x / 2 + center * (1 - cube + std::log(cube))) break;
    }
    return keep_scale * center * cube;
  }

 private:
  std::uint64_t key_;
  Block128 counter_;
};

struct Event {
  std::uint64_t key, number;
  std::uint32_t chain;

  SALTUS_FORMULA Block128 counter(Index element) const {
    return {std::uint32_t(element), std::uint32_t(number), std::uint32_t(number >> 32), chain};
  }

  SALTUS_FUNCTION Generator generator(Index element = 0) const { return {key, counter(element)}; }
};

// A chain's sequence of events.
struct Stream {
  Event upcoming;

  SALTUS_FUNCTION Event next() {
    const Event event = upcoming;
    ++upcoming.number;
    return event;
  }
};

SALTUS_FUNCTION Stream stream_of(const Chains& chains, Index chain) {
  return {{chains.seed, chains.events[chain], chains.identity[chain]}};
}

// Two standard normals from two words (Box and Muller 1958). The angle is drawn in one quadrant,
// and two spare bits choose the signs.
SALTUS_FORMULA void normal_pair(std::uint32_t radial, std::uint32_t angular, float& x, float& y) {
  const float uniform = (float(std::int32_t(radial >> 1)) + 0.5f) * 0x1p-31f;
  const float length = sqrtf(at_least(-logarithm(uniform), 0.0f));
  // Measured from the quadrant's diagonal, where the Taylor series are short.
  const float angle = float(std::int32_t(angular << 2)) * float(pi / 4 * 0x1p-31);
  const float square = angle * angle;
  const float sine = angle * polynomial(square, 1.0f, -1.0f / 6, 1.0f / 120, -1.0f / 5040);
  const float cosine = polynomial(square, 1.0f, -1.0f / 2, 1.0f / 24, -1.0f / 720, 1.0f / 40320);
  constexpr std::uint32_t sign = 0x80000000u;
  x = reinterpret<float>(reinterpret<std::uint32_t>(length * (cosine - sine)) ^ (angular & sign));
  y = reinterpret<float>(reinterpret<std::uint32_t>(length * (cosine + sine)) ^
                         ((angular << 1) & sign));
}

// A block's four words go to the same place in the four quarters of an array.
template <class Word>
SALTUS_FORMULA void put_block(Block<Word> block, Index place, Index quarter, void* words) {
  const Word parts[] = {block.a, block.b, block.c, block.d};
  auto* to = static_cast<std::uint32_t*>(words) + place;
  for (int q = 0; q < 4; ++q) memcpy(to + q * quarter, &parts[q], sizeof(Word));
}

// Fills `4 * quarter` words, where `quarter` is a multiple of 16. A team may have a faster
// overload.
template <Team T>
SALTUS_FUNCTION void draw_words(T& team, Event event, Index quarter, void* words) {
  team.each(quarter,
            [=](Index j) { put_block(philox(event.counter(j), event.key), j, quarter, words); });
}

// `draw_normals` fills this many floats for `count`.
SALTUS_FUNCTION Index normals_capacity(Index count) { return (count + 63) / 64 * 64; }

template <Team T>
SALTUS_FUNCTION void draw_normals(T& team, Event event, Index count, float* normals) {
  const Index quarter = normals_capacity(count) / 4;
  draw_words(team, event, quarter, normals);
  team.each(quarter, [=](Index j) {
    const auto convert = [=](float& x, float& y) {
      normal_pair(reinterpret<std::uint32_t>(x), reinterpret<std::uint32_t>(y), x, y);
    };
    convert(normals[j], normals[j + quarter]);
    convert(normals[j + 2 * quarter], normals[j + 3 * quarter]);
  });
}

}  // namespace SALTUS_ISA
}  // namespace saltus
