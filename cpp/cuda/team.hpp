// The GPU's team and its arena.
//
// A chain belongs to a group of one or more blocks, which share its passes over the rows. If the
// network is small, each block is a team by itself, and keeps its own copy of the chain on chip:
// the copies take the same steps, and meet once a gradient. If it is large, the block_group is one
// team, and the chain lives in device memory.
#pragma once

#include "core/math.hpp"
#include "core/team.hpp"
#include "cuda/device.hpp"

namespace saltus::cuda {

inline constexpr int block_warps = block_threads / warp_size;

// Hands out shared memory while that lasts, and device memory after. With null bases it only
// counts.
class TieredArena {
 public:
  SALTUS_FUNCTION TieredArena(char* shared, Index shared_capacity, char* global)
      : shared_(shared), global_(global), capacity_(shared_capacity) {}

  template <class T>
  SALTUS_FUNCTION T* take(Index count) {
    const Index bytes = ceil_div(count * Index(sizeof(T)), 16) * 16;
    const bool fits = shared_bytes + bytes <= capacity_;
    Index& used = fits ? shared_bytes : global_bytes;
    const auto address = reinterpret_cast<std::uintptr_t>(fits ? shared_ : global_) + used;
    used += bytes;
    return reinterpret_cast<T*>(address);
  }

  Index shared_bytes = 0, global_bytes = 0;

 private:
  char *shared_, *global_;
  Index capacity_;
};

// The sum over each aligned run of `width` lanes, a power of two, in all of its lanes.
template <class T>
SALTUS_FORMULA T sum_over_lanes(T value, int width = warp_size) {
  for (int distance = width / 2; distance > 0; distance /= 2) value += exchange(value, distance);
  return value;
}

class BlockGroup {
 public:
  // `arrivals` starts at zero.
  SALTUS_FUNCTION BlockGroup(int size, int rank, unsigned* arrivals)
      : size(size), rank(rank), arrivals_(arrivals) {}

  const int size, rank;

  SALTUS_FORMULA void sync() {
    sync_block();
    if (size == 1) return;
    goal_ += size;
    if (thread_index() == 0) arrive_and_wait(arrivals_, goal_);
    sync_block();
  }

 private:
  unsigned* arrivals_;
  unsigned goal_ = 0;
};

class GpuTeam {
 public:
  // `arena` is the team's own, so all its blocks get the same arrays.
  SALTUS_FUNCTION GpuTeam(BlockGroup& block_group, bool all_blocks, TieredArena& arena)
      : block_group_(block_group),
        blocks_(all_blocks ? block_group.size : 1),
        block_(all_blocks ? block_group.rank : 0),
        partials_(arena.take<double>(2 * max_sums * blocks_ * block_warps)) {}

  // Set by each pass over the rows, to the same value throughout the group.
  bool stop = false;

  template <class Visitor>
  SALTUS_FORMULA void each(Index count, Visitor visit) {
    for (Index j = member(); j < count; j += members()) visit(j);
    sync();
  }

  template <int N, class Terms>
  SALTUS_FORMULA Sums<N> sums(Index count, Terms terms) {
    Sums<N> own{};
    for (Index j = member(); j < count; j += members()) {
      const Sums<N, float> term = terms(j);
      for (int n = 0; n < N; ++n) own.value[n] += term.value[n];
    }
    return reduce(own);
  }

  template <class Term>
  SALTUS_FORMULA double precise_sum(Index count, Term term) {
    Sums<1> own{};
    for (Index j = member(); j < count; j += members()) own.value[0] += term(j);
    return reduce(own).value[0];
  }

  // Members read scalars between operations, so the action first waits until they all have.
  template <class Action>
  SALTUS_FORMULA void once(Action action) {
    sync();
    if (member() == 0) action();
    sync();
  }

  SALTUS_FORMULA bool cancelled() const { return stop; }

 private:
  static constexpr int max_sums = 6;

  SALTUS_FORMULA int member() const { return block_ * block_threads + thread_index(); }
  SALTUS_FORMULA int members() const { return blocks_ * block_threads; }
  SALTUS_FORMULA void sync() { blocks_ == 1 ? sync_block() : block_group_.sync(); }

  // Every warp adds up all warps' sums in the same order. Two buffers take turns, so that a fast
  // warp's next reduction cannot overwrite what a slow one still reads.
  template <int N>
  SALTUS_FORMULA Sums<N> reduce(Sums<N> sums) {
    static_assert(N <= max_sums);
    const int warps = blocks_ * block_warps, lane = thread_index() % warp_size;
    double* partials = partials_ + (turn_ ^= 1) * max_sums * warps;
    for (int n = 0; n < N; ++n) {
      const double total = sum_over_lanes(sums.value[n]);
      if (lane == 0) partials[n * warps + member() / warp_size] = total;
    }
    sync();
    const int sharers = blocks_ == 1 ? 1 : warp_size;
    for (int n = 0; n < N; ++n) {
      double total = 0;
      for (int w = lane & (sharers - 1); w < warps; w += sharers) total += partials[n * warps + w];
      sums.value[n] = sum_over_lanes(total, sharers);
    }
    return sums;
  }

  BlockGroup& block_group_;
  int blocks_, block_, turn_ = 0;
  double* partials_;
};

}  // namespace saltus::cuda
