// Layer normalisation (Ba, Kiros and Hinton 2016), over the channels at each place. Its weights are
// each channel's gain less 1, and then its bias.
#pragma once

#include "cpu/ops/operation.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

class LayerNorm : public Wired {
 public:
  LayerNorm(const Wiring& wiring, HeapArena& arena)
      : Wired(wiring),
        channels_(op_.channels),
        sums_(arena.take<Vec>(2 * channels_)),
        place_(arena.take<float>(channels_ * panel_rows)) {}

  void forward(Index panel, Index slot) const {
    const float* in = this->in(panel, slot);
    float* out = output_.panel(slot);
    for (Index first = 0; first < output_.width_in_use(); first += channels_) {
      each_row(first, panel, [&](Index at) {
        const Normalised unit(in + at, channels_);
        for (Index c = 0; c < channels_; ++c) {
          store(out + at + c * panel_rows, unit[c] * gain(c) + weights_[channels_ + c]);
        }
      });
    }
    output_.activate(panel, slot);
  }

  // Its own weights stay as they are in `base`.
  void forward_tangent(const LayerNorm& base, Index panel) const {
    float* out = output_.panel(0);
    for (Index first = 0; input_ && first < output_.width_in_use(); first += channels_) {
      each_row(first, panel, [&](Index at) {
        const float* change = input_->panel(0) + at;
        Normalised(base.in(panel, panel) + at, channels_)
            .differentiate(
                [&](Index c) { return load(change + c * panel_rows); },
                [&](Index c, Vec own) { store(out + at + c * panel_rows, own * base.gain(c)); });
      });
    }
    base.output_.push_forward(panel, out);
  }

  void backward(float* gradient) const {
    std::fill_n(sums_, 2 * channels_, Vec{});
    for (Index p = 0; p < panels(); ++p) {
      for (Index first = 0; first < output_.width_in_use(); first += channels_) {
        each_row(first, p, [&](Index at) {
          const Normalised unit(in(p, p) + at, channels_);
          const auto delta = [&](Index c) { return load(output_.panel(p) + at + c * panel_rows); };
          unit.differentiate([&](Index c) { return delta(c) * gain(c); },
                             [&](Index c, Vec own) {
                               store(place_ + c * panel_rows + at % panel_rows, own);
                               sums_[c] += delta(c) * unit[c];
                               sums_[channels_ + c] += delta(c);
                             });
        });
        if (input_) input_->take_gradient(p, first, channels_, place_);
      }
    }
    for (Index j = 0; gradient && j < 2 * channels_; ++j) {
      gradient[op_.start + j] += fold<1>(sums_[j])[0];
    }
  }

 private:
  // One vector of rows at one place.
  struct Normalised {
    static constexpr float least_variance = 1e-5f;

    Normalised(const float* in, Index channels) : in(in), channels(channels) {
      mean = average([&](Index c) { return load(in + c * panel_rows); });
      const Vec variance = average([&](Index c) { return centred(c) * centred(c); });
      inverse_sd = 1.0f / square_root(variance + least_variance);
    }

    Vec centred(Index c) const { return load(in + c * panel_rows) - mean; }
    Vec operator[](Index c) const { return centred(c) * inverse_sd; }

    template <class Term>
    SALTUS_FORMULA Vec average(Term term) const {
      Vec even{}, odd{};
      for (Index c = 1; c < channels; c += 2) even += term(c - 1), odd += term(c);
      if (channels % 2) even += term(channels - 1);
      return (even + odd) / float(channels);
    }

    // The Jacobian is symmetric, so this serves both ways.
    template <class Change, class Finish>
    SALTUS_FORMULA void differentiate(Change change, Finish finish) const {
      const Vec shift = average(change);
      const Vec stretch = average([&](Index c) { return change(c) * (*this)[c]; });
      for (Index c = 0; c < channels; ++c) {
        finish(c, (change(c) - shift - (*this)[c] * stretch) * inverse_sd);
      }
    }

    const float* in;
    Index channels;
    Vec mean, inverse_sd;
  };

  float gain(Index c) const { return 1 + weights_[c]; }

  template <class Visitor>
  SALTUS_FORMULA void each_row(Index first, Index panel, Visitor visit) const {
    for (Index v = 0; v < vectors(panel); ++v) visit(first * panel_rows + v * lanes);
  }

  Index channels_;
  Vec* sums_;
  float* place_;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
