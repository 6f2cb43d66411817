// The CPU's team, one thread whose loops the compiler vectorises, and its arena.
#pragma once

#include <memory>
#include <new>
#include <vector>

#include "core/team.hpp"
#include "cpu/simd.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

class SimdTeam {
 public:
  // `cancel` is set by another thread.
  explicit SimdTeam(const std::int32_t* cancel) : cancel_(cancel) {}

  template <class Visitor>
  SALTUS_FORMULA void each(Index count, Visitor visit) {
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (Index j = 0; j < count; ++j) visit(j);
  }

  // A compiler may not reorder a float sum, and so will not vectorise one. The terms therefore go
  // to a short buffer first, which is added up by lanes. The buffers' sums add up in float64.
  template <int N, class Terms>
  SALTUS_FORMULA Sums<N> sums(Index count, Terms terms) {
    constexpr Index capacity = 512;
    alignas(Vec) float buffer[N][capacity];
    Sums<N> total{};
    for (Index first = 0; first < count; first += capacity) {
      const Index filled = at_most(capacity, count - first), vectors = ceil_div(filled, lanes);
      for (int n = 0; n < N; ++n) store(buffer[n] + (vectors - 1) * lanes, Vec{});
      each(filled, [&](Index j) __attribute__((always_inline)) {
        const Sums<N, float> term = terms(first + j);
        for (int n = 0; n < N; ++n) buffer[n][j] = term.value[n];
      });
      Vec partial[N] = {};
      for (Index v = 0; v < vectors; ++v) {
        for (int n = 0; n < N; ++n) partial[n] += load(buffer[n] + v * lanes);
      }
      for (int n = 0; n < N; ++n) total.value[n] += fold<1>(partial[n])[0];
    }
    return total;
  }

  template <class Term>
  double precise_sum(Index count, Term term) {
    double total = 0;
    for (Index j = 0; j < count; ++j) total += term(j);
    return total;
  }

  template <class Action>
  void once(Action action) {
    action();
  }

  bool cancelled() const { return __atomic_load_n(cancel_, __ATOMIC_RELAXED); }

 private:
  const std::int32_t* cancel_;
};

// Owns what it hands out. Arrays are zeroed, and no two share a cache line.
class HeapArena {
 public:
  // `gap` more elements after the array are kept free, and never touched.
  template <class T>
  T* take(Index count, Index gap = 0) {
    static_assert(std::is_trivially_copyable_v<T>);
    const std::size_t bytes = std::size_t(ceil_div(count * Index(sizeof(T)) + 1, 64) * 64);
    blocks_.push_back(Block(::operator new(bytes + std::size_t(gap) * sizeof(T), line)));
    return static_cast<T*>(memset(blocks_.back().get(), 0, bytes));
  }

 private:
  static constexpr std::align_val_t line{64};
  struct Release {
    void operator()(void* block) const { ::operator delete(block, line); }
  };
  using Block = std::unique_ptr<void, Release>;
  std::vector<Block> blocks_;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
