// The loops of the rules that kiln ships.
#include "cpu/rule_loops.h"
#include "kernels/built_in_rules.h"

namespace kiln::kernels {

template CpuRule cpu_rule<Sgd>();
template CpuRule cpu_rule<GradientDescent>();
template CpuRule cpu_rule<Adam>();
template CpuRule cpu_rule<RmsProp>();
template CpuRule cpu_rule<RmsPropTf>();
template CpuRule cpu_rule<Adadelta>();
template CpuRule cpu_rule<Lion>();
template CpuRule cpu_rule<Lars>();
template CpuRule cpu_rule<Lamb>();
template CpuRule cpu_rule<CautiousAdamW>();
template CpuRule cpu_rule<ScheduleFree>();
template CpuRule cpu_rule<Prodigy>();
template CpuRule cpu_rule<AdEMAMix>();
template CpuRule cpu_rule<Adopt>();
template CpuRule cpu_rule<Muon>();
template CpuRule cpu_rule<NormedMuon>();
template CpuRule cpu_rule<Soap>();

}  // namespace kiln::kernels
