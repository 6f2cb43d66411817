// `pullback`: the backward pass from a given gradient in the outputs.
#pragma once

#include <deque>

#include "cpu/kernels.hpp"
#include "cpu/network.hpp"
#include "cpu/threads.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// One thread's share.
class alignas(64) Puller {
 public:
  static constexpr Index most_rows = max_tile_panels * panel_rows;

  Puller(const Job& job, const Pullback& request)
      : job_(job),
        request_(request),
        size_(job.model.size),
        panels_(tile_panels(job.network, job.data.rows)),
        source_(job.data, job.network, panels_, arena_),
        network_(job, source_, panels_, Use::backward, arena_),
        gradient_(request.gradient ? arena_.take<float>(size_ + lanes) : nullptr),
        total_(arena_.take<double>(request.gradient ? size_ : 0)) {}

  void operator()(Index draw, Index first_row, Index end_row) {
    // Longer float32 sums would lose digits.
    constexpr Index segment_rows = 8 * most_rows;
    const Index tile_rows = panels_ * panel_rows;
    network_.load_weights(request_.weights + draw * size_, end_row - first_row);
    if (gradient_) std::fill_n(total_, size_, 0.0);
    const SimdTeam team(job_.cancel);
    for (Index first = first_row; first < end_row && !team.cancelled(); first += segment_rows) {
      if (gradient_) std::fill_n(gradient_, size_, 0.0f);
      for (Index row = first; row < at_most(first + segment_rows, end_row); row += tile_rows) {
        source_.select({job_.data.rows}, row, at_most(tile_rows, end_row - row));
        pull_tile(draw * job_.data.rows + row);
      }
      if (!gradient_) continue;
      network_.finish_gradient(gradient_);
      for (Index j = 0; j < size_; ++j) total_[j] += gradient_[j];
    }
    if (gradient_) std::copy_n(total_, size_, request_.gradient + draw * size_);
  }

 private:
  // `first` counts the rows of all draws.
  void pull_tile(Index first) {
    const Index rows = source_.rows(), width = job_.model.likelihood.outputs;
    for (Index p = 0; p * panel_rows < rows; ++p) {
      float* outputs = network_.forward(p, p);
      write_units(p, first, request_.values);
      for (Index r = 0; r < panel_rows; ++r) {
        const Index row = p * panel_rows + r;
        for (Index o = 0; o < width; ++o) {
          outputs[o * panel_rows + r] =
              row < rows ? request_.cotangents[(first + row) * width + o] : 0;
        }
      }
      network_.start_backward(p, gradient_);
    }
    network_.finish_backward(gradient_);
    for (Index p = 0; p * panel_rows < rows; ++p) write_units(p, first, request_.deltas);
  }

  // Copies a panel of the hidden units.
  void write_units(Index panel, Index first, float* out) const {
    const Index rows = at_most(source_.rows() - panel * panel_rows, panel_rows);
    for (Index r = 0; out && r < rows; ++r) {
      float* to = out + (first + panel * panel_rows + r) * job_.model.hidden_units;
      for (const TileBuffer& buffer : network_.buffers()) {
        const float* from = buffer.panel(panel) + r;
        for (Index u = 0; buffer.first_unit != absent && u < buffer.width; ++u)
          *to++ = from[u * panel_rows];
      }
    }
  }

  const Job& job_;
  const Pullback& request_;
  const Index size_, panels_;
  HeapArena arena_;
  Source source_;
  TileNetwork network_;
  float* gradient_;
  double* total_;
};

// A sum over rows is one task. Otherwise each stripe of each draw is.
inline void pullback(const Job& job, const Pullback& request) {
  const Index rows = job.data.rows, stripe = request.gradient ? rows : 4 * Puller::most_rows;
  const Index stripes = ceil_div(rows, stripe), tasks = stripes * request.count;
  const Index threads = threads_for(job, request.count, tasks);
  std::deque<Puller> pullers;
  for (Index t = 0; t < threads; ++t) pullers.emplace_back(job, request);
  std::atomic<Index> next{0};
  run_on_threads(threads, [&](Index thread) {
    for (Index task; (task = next++) < tasks;) {
      const Index first = task % stripes * stripe;
      pullers[thread](task / stripes, first, at_most(first + stripe, rows));
    }
  });
}

}  // namespace SALTUS_ISA
}  // namespace saltus
