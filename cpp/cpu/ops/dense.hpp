// A dense layer. Its weights are inputs by outputs, and any biases follow as a last row.
#pragma once

#include <optional>

#include "cpu/ops/operation.hpp"
#include "cpu/ops/sparse_product.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

class Dense : public Wired {
 public:
  Dense(const Wiring& wiring, HeapArena& arena)
      : Wired(wiring),
        inputs_(op_.channels),
        outputs_(op_.units),
        start_(op_.start),
        bias_(op_.bias),
        scratch_(wiring.scratch) {
    if (!input_ && source_.is_sparse()) sparse_.emplace(source_, inputs_, outputs_, arena);
    const Index weights = inputs_ * outputs_;
    if (weights < min_packed_weights || source_.total_rows() < min_packed_rows) return;
    if (!sparse_) packed_forward_ = arena.take<float>(weights);
    if (input_ && wiring.use != Use::forward) packed_backward_ = arena.take<float>(weights);
  }

  void load_weights(const float* all_weights, Index rows) {
    weights_ = all_weights + start_;
    const float* bias = bias_ ? weights_ + inputs_ * outputs_ : nullptr;
    if (sparse_) bias = sparse_->fold_offsets(weights_, bias);
    forward_ = {weights_, outputs_, inputs_, 1, outputs_, bias};
    backward_ = {weights_, inputs_, outputs_, outputs_, 1};
    if (rows < min_packed_rows) return;
    if (packed_forward_) forward_ = pack(forward_, packed_forward_);
    if (packed_backward_) backward_ = pack(backward_, packed_backward_);
  }

  SALTUS_FORMULA void forward(Index panel, Index slot) const {
    const float* in = this->in(panel, slot);
    float* out = output_.panel(slot);
    // Inside a block, other activations would need registers that the sums hold.
    if (output_.activation == Activation::relu && !output_.drops && source_.rows() > 1 &&
        !sparse_ && !other_) {
      return multiply(forward_, in, vectors_in(source_.rows(), panel), StoreRelu{out});
    }
    add_up(panel, in, out);
    add_other(panel, slot);
    output_.activate(panel, slot);
  }

  // Into slot 0: how the values of `base` change, to first order, when this layer's weights are
  // added to its own and this layer's input to its input.
  void forward_tangent(const Dense& base, Index panel) const {
    float* out = output_.panel(0);
    add_up(panel, base.in(panel, panel), out);
    add_other(panel, 0);
    Matrix unbiased = base.forward_;
    unbiased.bias = nullptr;
    if (input_) multiply(unbiased, input_->panel(0), vectors_in(source_.rows(), panel), Add{out});
    base.output_.push_forward(panel, out);
  }

  // The last operation is offered each panel while that is still in the nearest cache.
  SALTUS_FORMULA void start_backward(Index panel, float* gradient) const {
    if (!goes_back_by_panels(gradient)) return;
    with_constant<2>(outputs_, [&](auto outputs) SALTUS_UNROLLED {
      input_->with_delta_store(panel, [&](auto finish) SALTUS_UNROLLED {
        back_through_narrow_layer<outputs>(weights_, inputs_, bias_, input_->panel(panel),
                                           output_.panel(panel), vectors_in(source_.rows(), panel),
                                           gradient + start_, finish);
      });
    });
  }

  void backward(float* gradient) const {
    for (Index p = 0; other_ && p < panels(); ++p) {
      other_->take_gradient(p, 0, outputs_, output_.panel(p));
    }
    if (goes_back_by_panels(gradient)) return;
    const Index rows = source_.rows(), columns = inputs_ + bias_;
    const Tile deltas = output_.tile(outputs_);
    if (gradient && sparse_) {
      sparse_->add_gradient(deltas, bias_, gradient + start_);
    } else if (gradient) {
      const Tile in = input_ ? input_->tile(columns) : source_.tile(columns);
      add_gradient(in, deltas, rows, gradient + start_, scratch_);
    }
    for (Index p = 0; input_ && p * panel_rows < rows; ++p) {
      input_->with_delta_store(p, [&](auto finish) SALTUS_UNROLLED {
        multiply(backward_, output_.panel(p), vectors_in(rows, p), finish);
      });
    }
  }

  void finish_gradient(float* gradient) const {
    if (sparse_) sparse_->unfold_offsets(gradient + start_);
  }

 private:
  // Below these, a layer is in the first-level cache anyway, or is not read often enough.
  static constexpr Index min_packed_weights = 8192, min_packed_rows = 256;

  bool goes_back_by_panels(const float* gradient) const {
    return gradient && input_ && output_.is_output() && outputs_ <= 2;
  }

  void add_other(Index panel, Index slot) const {
    if (!other_) return;
    const Add add{output_.panel(slot)};
    const float* other = other_->panel(slot);
    each_vector(outputs_, vectors(panel), [=](Index at) { add(at, load(other + at)); });
  }

  void add_up(Index panel, const float* in, float* out) const {
    if (sparse_) return sparse_->multiply(forward_, panel, out);
    if (source_.rows() == 1 && !forward_.packed) {
      if (outputs_ >= lanes) return multiply_one_row<Vec>(forward_, in, out);
      if (outputs_ >= 4) return multiply_one_row<Quad>(forward_, in, out);
    }
    multiply(forward_, in, vectors_in(source_.rows(), panel), Store{out});
  }

  Index inputs_, outputs_, start_;
  bool bias_;
  std::optional<SparseProduct> sparse_;
  Matrix forward_{}, backward_{};
  float *scratch_, *packed_forward_ = nullptr, *packed_backward_ = nullptr;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
