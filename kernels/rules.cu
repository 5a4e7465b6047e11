// The kernels of the rules that kiln ships. Each line makes those of update.cuh's kernels that one rule
// needs. Their bytes and launches are stated there, and the rules' formulas in their headers.
#include "kernels/built_in_rules.h"
#include "kernels/update.cuh"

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
template CudaRule cuda_rule<CautiousAdamW>();
template CudaRule cuda_rule<ScheduleFree>();
template CudaRule cuda_rule<Prodigy>();
template CudaRule cuda_rule<AdEMAMix>();
template CudaRule cuda_rule<Adopt>();
template CudaRule cuda_rule<Muon>();
template CudaRule cuda_rule<NormedMuon>();
template CudaRule cuda_rule<Soap>();

}  // namespace kiln::kernels
