// The CPU's network kernel: one pass over a batch of rows, by one thread or by several.
//
// The rows are cut into segments by a rule that ignores the number of threads, and the segments'
// float32 sums are added in order, in float64. So the result is the same to the bit for any number,
// and memory does not grow with the rows.
#pragma once

#include <algorithm>
#include <deque>

#include "core/conditional.hpp"
#include "cpu/network.hpp"
#include "cpu/threads.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// A segment must be long beside the cost of adding it in, and beside a handover between threads.
// A round number of segments divides evenly among the usual numbers of threads.
inline Index count_segments(const Program& program, const Data& data, Index rows) {
  constexpr Index min_products = 1 << 19, round = 8;
  if (program.external.function) return 1;
  Index min_rows = 1024, products = program.network.products;
  if (!program.network.is_flat()) {
    // Weights are used many times in a row, so a panel or two may repay adding them in. Segments
    // that short must be of one length, since threads add them in by turns.
    const Index least = at_least(min_rows * at_most(program.model.size, products), min_products);
    const Index panels = ceil_div(rows, panel_rows), each = ceil_div(least, products * panel_rows);
    return at_least(panels / each, Index{1} + (panels > 1 && each <= panels));
  }
  if (const Index* starts = data.sparse.starts) {
    const Index inputs = program.network.inputs(), units = program.network.buffers[1].width;
    products -= (inputs - 1 - (starts[data.rows] - starts[0]) / data.rows) * units;
    min_rows = at_least(min_rows, 64 * program.model.size / at_least(products, Index{1}));
  }
  const Index rows_for_products = min_products / at_least(products, Index{1});
  const Index most = rows / at_least(min_rows, rows_for_products);
  if (most >= round) return most / round * round;
  if (most >= 4) return 4;
  // Two cost little more than one, so they may be shorter.
  return rows / 2 >= at_least(min_rows / 4, rows_for_products) ? 2 : 1;
}

class RowKernel {
 public:
  // `workers` counts the calling thread and those that will `assist`.
  RowKernel(const Program& program, const Data& data, Use use, Index workers, HeapArena& arena)
      : program_(program),
        model_(program.model),
        data_(data),
        size_(model_.size),
        sum_count_(2 * model_.likelihood.targets),
        tile_panels_(program.external.function ? 0 : tile_panels(program.network, data.rows)),
        total_(arena.take<double>(count_segments(program, data, data.rows) > 1 ? size_ : 0)),
        unwanted_gradient_(arena.take<float>(program.external.function ? size_ : 0)) {
    while (!program.external.function && workers--) members_.emplace_back(*this, use, arena);
  }

  void operator()(const Pass& pass) {
    if (const auto [external, context] = program_.external; external) {
      float* gradient = pass.gradient ? pass.gradient : unwanted_gradient_;
      return external(context, pass.weights, pass.scales, gradient, pass.sums);
    }
    if (pass.batch.rows != pass_.batch.rows) {
      segments_ = count_segments(program_, data_, pass.batch.rows);
    }
    pass_ = pass;
    first_ticket_ = released_.load(std::memory_order_relaxed);
    const Index end = first_ticket_ + segments_;
    // The caller claims the first segment, so that a pass of only one is never handed over.
    taken_.store(first_ticket_ + 1, std::memory_order_relaxed);
    released_.store(end, std::memory_order_release);
    do_segment(members_[0], first_ticket_);
    while (take_segment(members_[0])) continue;
    spin_until([&] { return finished_.load(std::memory_order_acquire) == end; });
  }

  // Works on other threads' passes, as member 1 or later, until `dismiss`.
  void assist(Index member) {
    spin_until([&] {
      while (take_segment(members_[member])) continue;
      return dismissed_.load(std::memory_order_relaxed);
    });
  }

  void dismiss() { dismissed_.store(true, std::memory_order_relaxed); }

 private:
  struct alignas(64) Member {
    // Prefetchers run on to the end of a page, so what one thread writes is kept that far apart.
    static constexpr Index page = 1024;

    Member(const RowKernel& kernel, Use use, HeapArena& arena)
        : source(kernel.data_, kernel.program_.network, kernel.tile_panels_, arena),
          network(kernel.program_, source, kernel.tile_panels_, use, arena),
          gradient(arena.take<float>(kernel.size_ + lanes, page)),
          sums(arena.take<double>(kernel.sum_count_, page)),
          spare(arena.take<Vec>(spare_columns(kernel.model_.likelihood) * panel_vectors)),
          by_extras(arena.take<Vec>(kernel.model_.likelihood.extras)) {}

    Source source;
    TileNetwork network;
    float* gradient;
    double* sums;
    Vec *spare, *by_extras;
    Index loaded_pass = -1;
  };

  // Tickets number the segments of all passes in one sequence, so a late thread cannot mistake one
  // pass for another.
  bool take_segment(Member& member) {
    Index ticket = taken_.load(std::memory_order_relaxed);
    do {
      if (ticket >= released_.load(std::memory_order_acquire)) return false;
    } while (!taken_.compare_exchange_weak(ticket, ticket + 1, std::memory_order_relaxed));
    do_segment(member, ticket);
    return true;
  }

  void do_segment(Member& member, Index ticket) {
    const Index rows = pass_.batch.rows, panels = ceil_div(rows, panel_rows);
    if (member.loaded_pass != first_ticket_) member.network.load_weights(pass_.weights, rows);
    member.loaded_pass = first_ticket_;
    const Index segment = ticket - first_ticket_;
    sweep(member, panels * segment / segments_, panels * (segment + 1) / segments_);
    spin_until([&] { return finished_.load(std::memory_order_acquire) == ticket; });
    add_in(member, segment);
    finished_.store(ticket + 1, std::memory_order_release);
  }

  void sweep(Member& member, Index first_panel, Index end_panel) {
    TileNetwork& network = member.network;
    std::fill_n(member.sums, sum_count_, 0.0);
    if (pass_.gradient) std::fill_n(member.gradient, size_ + lanes, 0.0f);
    const Index extras = model_.likelihood.extras;
    std::fill_n(member.by_extras, extras, Vec{});
    // Tiles of equal length leave no short one at the end.
    const Index panels = end_panel - first_panel, tiles = ceil_div(panels, tile_panels_);
    for (Index tile = 0; tile < tiles; ++tile) {
      const Index first = first_panel + panels * tile / tiles;
      const Index end = first_panel + panels * (tile + 1) / tiles;
      const Index rows = at_most(end * panel_rows, pass_.batch.rows) - first * panel_rows;
      member.source.select(pass_.batch, first * panel_rows, rows);
      for (Index p = 0; p < end - first; ++p) {
        member.source.ask_for_panel(p + tile_panels_, model_.likelihood.targets);
        member.source.ask_for_targets(p, model_.likelihood.targets);
        float* outputs = network.forward(p, p);
        if (model_.likelihood.general) {
          score_with_facts(member, p, outputs);
        } else {
          with_likelihood(model_.likelihood, [&](auto formula) {
            score<decltype(formula)>(member.source, p, outputs, member.sums);
          });
        }
        if (pass_.gradient) network.start_backward(p, member.gradient);
      }
      if (pass_.gradient) network.finish_backward(member.gradient);
    }
    if (!pass_.gradient) return;
    network.finish_gradient(member.gradient);
    for (Index e = 0; e < extras; ++e) {
      member.gradient[size_ - extras + e] = fold<1>(member.by_extras[e])[0];
    }
  }

  [[gnu::noinline]] void score_with_facts(const Member& member, Index panel, float* outputs) const {
    const Likelihood& likelihood = model_.likelihood;
    const Index targets = likelihood.targets, vectors = vectors_in(member.source.rows(), panel);
    const float* extras = pass_.weights + size_ - likelihood.extras;
    for (Index k = 0; k < targets; ++k) {
      Vec fit{}, scale_slope{};
      for (Index v = 0; v < vectors; ++v) {
        const Row<Vec> row = member.source.row(targets, panel * panel_rows + v * lanes, k);
        const Score<Vec> own =
            score_general<Vec>({likelihood,
                                k,
                                pass_.targets[k].noise,
                                extras,
                                {reinterpret_cast<Vec*>(outputs) + v, panel_vectors},
                                {member.spare + v, panel_vectors}},
                               row);
        fit += row.weight * own.fit;
        scale_slope += row.weight * own.scale_slope;
      }
      const Quad both = lane_sums(fit, scale_slope, fit, scale_slope);
      member.sums[k] += both[0];
      member.sums[targets + k] += both[1];
    }
    for (Index e = 0; e < likelihood.extras; ++e) {
      for (Index v = 0; v < vectors; ++v)
        member.by_extras[e] += member.spare[e * panel_vectors + v];
    }
  }

  template <class Formula>
  [[gnu::noinline]] void score(const Source& source, Index panel, float* outputs,
                               double* sums) const {
    const Index targets = model_.likelihood.targets, vectors = vectors_in(source.rows(), panel);
    for (Index k = 0; k < targets; ++k) {
      const TargetNoise target = pass_.targets[k];
      Vec fit{}, scale_slope{};
      for (Index v = 0; v < vectors; ++v) {
        const auto [y, weight, known] = source.observed(targets, panel * panel_rows + v * lanes, k);
        const Score<Vec> row =
            Formula::score(Columns<Vec>{reinterpret_cast<Vec*>(outputs) + v, panel_vectors}, k,
                           {y, weight * target.relative_precision, known}, target.noise);
        fit += weight * row.fit;
        scale_slope += weight * row.scale_slope;
      }
      const Quad both = lane_sums(fit, scale_slope, fit, scale_slope);
      sums[k] += both[0];
      sums[targets + k] += both[1];
    }
  }

  void add_in(const Member& member, Index segment) {
    for (Index k = 0; k < sum_count_; ++k) {
      pass_.sums[k] = (segment ? pass_.sums[k] : 0) + member.sums[k];
    }
    if (!pass_.gradient) return;
    const float* part = member.gradient;
    if (segments_ == 1) {
      std::copy_n(part, size_, pass_.gradient);
    } else if (segment == 0) {
      std::copy_n(part, size_, total_);
    } else if (segment + 1 < segments_) {
      for (Index j = 0; j < size_; ++j) total_[j] += part[j];
    } else {
      for (Index j = 0; j < size_; ++j) pass_.gradient[j] = float(total_[j] + part[j]);
    }
  }

  const Program& program_;
  const Model& model_;
  const Data& data_;
  const Index size_, sum_count_, tile_panels_;
  double* total_;
  float* unwanted_gradient_;
  std::deque<Member> members_;
  alignas(64) Pass pass_{};
  Index segments_ = 0, first_ticket_ = 0;
  std::atomic<Index> released_{0};
  std::atomic<bool> dismissed_{false};
  alignas(64) std::atomic<Index> taken_{0};
  alignas(64) std::atomic<Index> finished_{0};
};

}  // namespace SALTUS_ISA
}  // namespace saltus
