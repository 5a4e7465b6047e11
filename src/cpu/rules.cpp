// The loops of the rules that kiln ships.
#include "kiln/rules.h"

#include "cpu/rule_loops.h"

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

}  // namespace kiln::kernels
