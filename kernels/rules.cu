// The kernels of the rules that kiln ships. Each line makes update.cuh's `update` kernel for one rule, and
// `measure_chunks` if the rule takes norms. Their bytes and launches are stated there, and the rules'
// formulas in kiln/rules.h.
#include "kernels/update.cuh"
#include "kiln/rules.h"

namespace kiln::kernels {

template CudaRule cuda_rule<Sgd>();
template CudaRule cuda_rule<GradientDescent>();
template CudaRule cuda_rule<Adam>();
template CudaRule cuda_rule<RmsProp>();
template CudaRule cuda_rule<RmsPropTf>();
template CudaRule cuda_rule<Adadelta>();
template CudaRule cuda_rule<Lion>();
template CudaRule cuda_rule<Lars>();
template CudaRule cuda_rule<Lamb>();

}  // namespace kiln::kernels
