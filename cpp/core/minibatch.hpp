// Minibatches: the next rows of an endless run of shuffled epochs, and dropout's uniforms.
//
// The shuffle is a function of the seed, the chain and the place in the run, so it takes no memory.
// Each epoch permutes whole blocks of neighbouring rows, and then the rows within each window of
// many blocks. A memory map is thereby read in long runs, and only one window has to stay cached.
#pragma once

#include "core/random.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// A random permutation of the numbers below `count`: a Feistel network on a grid that is only just
// larger, repeated until it lands in range (Black and Rogaway 2002).
class Permutation {
 public:
  SALTUS_FUNCTION Permutation(Index count, Block128 key) : count_(count), key_(key) {
    while (Index{4} << 2 * bits_ <= count) ++bits_;
    height_ = std::uint32_t(((count - 1) >> bits_) + 1);
  }

  SALTUS_FORMULA Index on_grid(Index place) const {
    const std::uint32_t mask = (1u << bits_) - 1;
    auto row = std::uint32_t(place >> bits_), column = std::uint32_t(place) & mask;
    const auto round = [&](std::uint32_t first_key, std::uint32_t second_key) {
      row += multiply_wide(hash(column ^ first_key), height_).high;
      row -= row >= height_ ? height_ : 0;
      column ^= hash(row ^ second_key) & mask;
    };
    round(key_.a, key_.b);
    round(key_.c, key_.d);
    return Index(row) << bits_ | column;
  }

  // Takes the result of `on_grid`. It is seldom needed, so the first step alone is vectorised.
  SALTUS_FORMULA Index in_range(Index place) const {
    while (place >= count_) place = on_grid(place);
    return place;
  }

 private:
  static SALTUS_FORMULA std::uint32_t hash(std::uint32_t x) {
    x *= 0x9E3779B1u;
    x = (x ^ x >> 15) * 0x85EBCA6Bu;
    return x ^ x >> 16;
  }

  Index count_;
  Block128 key_;
  int bits_ = 0;
  std::uint32_t height_;
};

template <Team T>
class Minibatches {
 public:
  template <class P, Arena A>
  SALTUS_FUNCTION Minibatches(P& density, const Batching& batching, A& arena)
      : team_(density.team),
        batching_(batching),
        total_(density.rows()),
        rows_(batching.rows > 0 ? at_most(batching.rows, total_) : total_),
        uniform_count_(batching.dropout > 0 ? count_uniforms(density.model.masks) : 0),
        picks_(arena.template take<Index>(rows_ < total_ ? rows_ : 0)),
        uniforms_(arena.template take<std::uint16_t>(uniform_count_)) {}

  std::uint64_t rows_read = 0;

  SALTUS_FUNCTION void select(const Chains& chains, Index chain) {
    // The complement keeps the shuffles apart from the chain's events.
    key_ = ~chains.seed;
    chain_ = chains.identity[chain];
    rows_read = chains.rows_read[chain];
  }

  // Valid until the next call.
  SALTUS_OUT_OF_LINE Batch next(Stream& stream) {
    Batch batch{rows_};
    if (rows_ < total_) {
      for (Index filled = 0; filled < rows_;) filled += pick(picks_ + filled, rows_ - filled);
      batch.picks = picks_;
      batch.row_weight = float(double(total_) / double(rows_));
    }
    if (uniform_count_) {
      draw_words(team_, stream.next(), uniform_count_ / 8, uniforms_);
      batch.uniforms = uniforms_;
      batch.threshold = std::int32_t(batching_.dropout * dropout_range + 0.5);
    }
    return batch;
  }

 private:
  // Rounded up for `draw_words`.
  SALTUS_FUNCTION Index count_uniforms(Index units) const {
    return ceil_div(ceil_div(rows_, panel_rows) * units, 2) * 2 * panel_rows;
  }

  // Picks up to `most` rows, as far as the end of the window. Returns how many.
  SALTUS_FUNCTION Index pick(Index* picks, Index most) {
    const auto epoch = rows_read / std::uint64_t(total_);
    const auto place = Index(rows_read % std::uint64_t(total_));
    const Index window = place / batching_.window_rows, start = window * batching_.window_rows;
    const Index length = at_most(batching_.window_rows, total_ - start);
    const Index count = at_most(most, start + length - place);
    const auto key = [&](Index element) {
      return philox(Event{key_, epoch, chain_}.counter(element), key_);
    };
    const Permutation within(length, key(window + 1));
    team_.each(count, [=](Index j) { picks[j] = within.on_grid(place - start + j); });
    team_.each(count, [=](Index j) { picks[j] = start + within.in_range(picks[j]); });
    if (length < total_) {
      const Index size = batching_.block_rows, blocks = total_ / size;
      const Permutation across(blocks, key(0));
      team_.each(count, [=](Index j) {
        const Index block = picks[j] / size;
        if (block < blocks) picks[j] += (across.in_range(across.on_grid(block)) - block) * size;
      });
    }
    rows_read += std::uint64_t(count);
    return count;
  }

  T& team_;
  const Batching& batching_;
  Index total_, rows_, uniform_count_;
  Index* picks_;
  std::uint16_t* uniforms_;
  std::uint64_t key_ = 0;
  std::uint32_t chain_ = 0;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
