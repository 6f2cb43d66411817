// One tile's rows, from wherever the data keeps them.
#pragma once

#include <algorithm>

#include "core/rows.hpp"
#include "cpu/products.hpp"
#include "cpu/team.hpp"
#include "network/program.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// The vectors that hold rows in one panel of a run of `rows`.
inline Index vectors_in(Index rows, Index panel) {
  return ceil_div(at_most(rows - panel * panel_rows, panel_rows), lanes);
}

// One target's columns in a panel, from some vector of rows on.
struct ObservedPanel {
  const float *y, *weight, *known;

  SALTUS_FORMULA Observed<Vec> operator[](Index v) const {
    return {load(y + v * lanes), load(weight + v * lanes), known ? load(known + v * lanes) : Vec{}};
  }
};

// The steps in each of a panel's sequences. A tile of sequences has just one panel.
struct Lengths {
  float of_row[panel_rows];
  Index longest;
};

// Panels are read in place. Strided rows are standardised and turned into panels. Sparse rows stay
// sparse, if only dense layers read them.
class Source {
 public:
  Source(const Data& data, const Network& network, Index panels, HeapArena& arena)
      : data_(data),
        inputs_(network.inputs()),
        step_width_(network.buffers[0].step_width),
        streams_(data.features && data.rows * (inputs_ + 3) > cached_values),
        padded_inputs_(ceil_div(inputs_, lanes) * lanes),
        panel_stride_((inputs_ + 1) * panel_rows) {
    const bool expands = data.sparse.starts && network.has([](const Operation& each) {
      return each.kind != OperationKind::dense && (each.input == 0 || each.other == 0);
    });
    if (!data.strided.values && !expands) return;
    staging_ = arena.take<float>(expands ? 0 : lanes * padded_inputs_);
    gathered_ = arena.take<float>(panels * panel_stride_, 16 * panel_rows);
    for (Index p = 1; p <= panels; ++p) {
      std::fill_n(gathered_ + p * panel_stride_ - panel_rows, panel_rows, 1.0f);
    }
  }

  bool is_sparse() const { return data_.sparse.starts && !gathered_; }
  const Lengths* lengths() const { return step_width_ ? &lengths_ : nullptr; }
  const float* offsets() const { return data_.sparse.offsets; }
  Index inputs() const { return inputs_; }
  Index total_rows() const { return data_.rows; }
  Index rows() const { return rows_; }

  // Moves on to `rows` places of the batch, from the start of one of its panels.
  void select(const Batch& batch, Index first, Index rows) {
    batch_ = batch;
    first_ = first;
    rows_ = rows;
    features_ = data_.features ? data_.features + first / panel_rows * panel_stride_ : gathered_;
    if (!gathered_) return;
    if (data_.sparse.starts) return expand();
    with_elements(data_.strided, [&](auto* values) { gather(values); });
  }

  const float* panel(Index p) const { return features_ + p * panel_stride_; }
  Tile tile(Index columns) const { return {features_, columns, panel_stride_}; }

  // Asks memory for the start of a panel that may lie beyond the tile. The processor's own
  // prefetching stops while a tile is worked on, which matters where that work is light.
  // Unless it is inlined, GCC finds that it has no effect, and drops the call.
  SALTUS_FORMULA void ask_for_panel(Index p, Index targets) const {
    const Index row = first_ + p * panel_rows;
    if (!streams_ || row >= data_.rows) return;
    const auto ask = [](const float* from, Index columns) SALTUS_UNROLLED {
      for (Index at = 0; at < at_most(columns, Index{32}) * panel_rows; at += 16)
        __builtin_prefetch(from + at, 0, 2);
    };
    ask(panel(p), inputs_ + 1);
    ask(data_.targets + in_panels(targets + 1, row, 0), targets + 1);
  }

  // The targets of picked rows are as scattered as their inputs, and can arrive while the panel
  // goes forward.
  SALTUS_FORMULA void ask_for_targets(Index p, Index targets) const {
    if (!batch_.picks || data_.rows * (targets + 1) <= cached_values / 8) return;
    for (Index row = p * panel_rows; row < at_most((p + 1) * panel_rows, rows_); ++row) {
      __builtin_prefetch(data_.targets + in_panels(targets + 1, row_at(row), 0));
      __builtin_prefetch(data_.targets + in_panels(targets + 1, row_at(row), targets));
    }
  }

  // Dropout's, for one panel from one of its masks on, [mask, panel_rows]; or null.
  const std::uint16_t* uniforms(Index p, Index masks, Index first_mask) const {
    if (!batch_.uniforms) return nullptr;
    return batch_.uniforms + (first_ + p * panel_rows) * masks + first_mask * panel_rows;
  }
  const Batch& batch() const { return batch_; }

  // Target k from one of the tile's rows on, where the batch picks none.
  SALTUS_FORMULA ObservedPanel observed_in_place(Index targets, Index row, Index k) const {
    const Index place = first_ + row;
    return {data_.targets + in_panels(targets + 1, place, k),
            data_.targets + in_panels(targets + 1, place, targets),
            data_.errors ? data_.errors + in_panels(targets, place, k) : nullptr};
  }

  // Target k of one vector of the tile's rows.
  SALTUS_FORMULA Observed<Vec> observed(Index targets, Index row, Index k) const {
    if (!batch_.picks) return observed_in_place(targets, row, k)[0];
    const Index place = first_ + row;
    float y[lanes], weight[lanes], known[lanes];
    for (int lane = 0; lane < lanes; ++lane) {
      const auto own = saltus::observed(data_, targets, batch_, place + lane, k);
      y[lane] = own.y, weight[lane] = own.weight, known[lane] = own.known;
    }
    return {load(y), load(weight), load(known)};
  }

  SALTUS_FORMULA Facts<Vec> facts(Index targets, Index row, Index k) const {
    const Index place = first_ + row;
    if (data_.facts && !batch_.picks) {
      return facts_of<Vec>(targets, place, k, [&](Index at) { return load(data_.facts + at); });
    }
    float upper[lanes], size[lanes], constant[lanes], present[lanes];
    for (int lane = 0; lane < lanes; ++lane) {
      const Facts<float> own = facts_at(data_, targets, batch_, place + lane, k);
      upper[lane] = own.upper, size[lane] = own.size;
      constant[lane] = own.constant, present[lane] = own.present;
    }
    return {load(upper), load(size), load(constant), load(present)};
  }

  SALTUS_FORMULA Row<Vec> row(Index targets, Index row, Index k) const {
    return {observed(targets, row, k), facts(targets, row, k)};
  }

  // Calls visit(entry, column) for one of the tile's sparse rows.
  template <class Visitor>
  SALTUS_FORMULA void each_entry(Index row, Visitor visit) const {
    const Sparse& sparse = data_.sparse;
    const Index* range = sparse.starts + row_at(row);
    for (Index e = range[0]; e < range[1]; ++e) visit(sparse.entries[e], sparse.columns[e]);
  }

 private:
  static constexpr Index cached_values = 1 << 21;

  // Past the tile's end, the last row stands in.
  Index row_at(Index row) const { return batch_.row(first_ + at_most(row, rows_ - 1)); }

  // The last run overlaps the one before, so that no tail is left to a scalar loop.
  template <int Run, class Value>
  SALTUS_FORMULA void standardise_in_runs(const Value* from, float* to) const {
    const Strided& strided = data_.strided;
    for (Index next = 0; next < inputs_; next += Run) {
      const Index first = at_most(next, inputs_ - Run);
      float run[Run];
      for (int i = 0; i < Run; ++i) {
        run[i] = standardised(double(from[first + i]), strided.center[first + i],
                              strided.inverse_sd[first + i]);
      }
      memcpy(to + first, run, sizeof run);
    }
  }

  template <class Value>
  SALTUS_FORMULA void standardise(const Value* from, float* to) const {
    const Strided& strided = data_.strided;
    if (strided.column_stride == 1 && inputs_ >= 16) return standardise_in_runs<16>(from, to);
    if (strided.column_stride == 1 && inputs_ >= 4) return standardise_in_runs<4>(from, to);
    for (Index i = 0; i < inputs_; ++i) {
      to[i] = standardised(double(from[i * strided.column_stride]), strided.center[i],
                           strided.inverse_sd[i]);
    }
  }

  template <class Value>
  [[gnu::noinline]] void gather(const Value* values) {
    const Index inputs = inputs_, stride = data_.strided.row_stride;
    // Scattered rows miss the cache, and their misses overlap only if they are asked for early.
    const Index lines = ceil_div(at_most(inputs * Index(sizeof(Value)), Index{4096}), 64);
    const Index ahead = at_least(64 / lines, Index{2});
    const auto ask_for = [&](Index row) SALTUS_UNROLLED {
      if (!batch_.picks || row >= rows_ || data_.strided.column_stride != 1) return;
      const Value* from = values + row_at(row) * stride;
      for (Index line = 0; line < lines; ++line)
        __builtin_prefetch(from + line * 64 / sizeof(Value));
      __builtin_prefetch(from + inputs - 1);
    };
    for (Index row = 0; row < ahead; ++row) ask_for(row);
    for (Index row = 0; row < rows_; row += lanes) {
      for (int lane = 0; lane < lanes; ++lane) {
        ask_for(row + lane + ahead);
        standardise(values + row_at(row + lane) * stride, staging_ + lane * padded_inputs_);
      }
      float* out = gathered_ + in_panels(inputs + 1, row, 0);
      for (Index column = 0; column < inputs; column += lanes) {
        Vec square[lanes];
        unrolled<lanes>([&](auto lane) SALTUS_UNROLLED {
          square[lane] = load(staging_ + lane * padded_inputs_ + column);
        });
        transpose(square);
        unrolled<lanes>([&](auto c) SALTUS_UNROLLED {
          if (column + c < inputs) store(out + (column + c) * panel_rows, square[c]);
        });
      }
    }
  }

  void measure_sequences() {
    lengths_.longest = 0;
    for (Index row = 0; row < panel_rows; ++row) {
      const Index* range = data_.sparse.starts + row_at(row);
      const Index length = at_most(range[1] - range[0], inputs_) / step_width_;
      lengths_.of_row[row] = float(length);
      lengths_.longest = at_least(lengths_.longest, length);
    }
  }

  [[gnu::noinline]] void expand() {
    if (step_width_) measure_sequences();
    const Index columns = step_width_ ? lengths_.longest * step_width_ : inputs_;
    for (Index p = 0; p * panel_rows < rows_; ++p) {
      float* out = gathered_ + p * panel_stride_;
      for (Index c = 0; c < columns; ++c) {
        std::fill_n(out + c * panel_rows, panel_rows, offsets() ? -offsets()[c] : 0.0f);
      }
      for (Index r = 0; r < vectors_in(rows_, p) * lanes; ++r) {
        each_entry(p * panel_rows + r,
                   [=](float entry, Index column) { out[column * panel_rows + r] += entry; });
      }
    }
  }

  const Data& data_;
  const Index inputs_, step_width_;
  const bool streams_;
  const Index padded_inputs_, panel_stride_;
  float *staging_ = nullptr, *gathered_ = nullptr;
  const float* features_ = nullptr;
  Batch batch_{};
  Lengths lengths_{};
  Index first_ = 0, rows_ = 0;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
