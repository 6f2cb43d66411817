// The sum of two buffers, which ends a residual block; or a copy of one, to be activated.
#pragma once

#include "cpu/ops/operation.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

class Addition : public Wired {
 public:
  Addition(const Wiring& wiring, HeapArena&) : Wired(wiring) {}

  void forward(Index panel, Index slot) const {
    const bool from_source = op_.other == 0;
    add(in(panel, slot), from_source ? source_.panel(panel) : other(slot), panel, slot);
    output_.activate(panel, slot);
  }

  // The source does not change with the weights.
  void forward_tangent(const Addition& base, Index panel) const {
    add(input_ ? input_->panel(0) : nullptr, other(0), panel, 0);
    base.output_.push_forward(panel, output_.panel(0));
  }

  void backward(float*) const {
    for (const TileBuffer* term : {input_, other_}) {
      for (Index p = 0; term && p < panels(); ++p) {
        term->take_gradient(p, 0, output_.width_in_use(), output_.panel(p));
      }
    }
  }

 private:
  const float* other(Index slot) const { return other_ ? other_->panel(slot) : nullptr; }

  void add(const float* first, const float* second, Index panel, Index slot) const {
    float* out = output_.panel(slot);
    each_vector(output_.width_in_use(), vectors(panel), [=](Index at) {
      store(out + at, (first ? load(first + at) : Vec{}) + (second ? load(second + at) : Vec{}));
    });
  }
};

}  // namespace SALTUS_ISA
}  // namespace saltus
