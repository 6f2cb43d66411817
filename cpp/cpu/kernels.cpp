// Compiled once for each instruction set, with SALTUS_ISA naming it.
#include "cpu/prediction.hpp"
#include "cpu/pullback.hpp"
#include "cpu/sampling.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

extern const Kernels kernels;
const Kernels kernels{for_each_chain<Evaluator>,
                      for_each_chain<Sampler>,
                      for_each_chain<Sweeper>,
                      for_each_chain<Adam>,
                      forward,
                      summarize,
                      pullback};

}  // namespace SALTUS_ISA
}  // namespace saltus
