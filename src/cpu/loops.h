// The CPU's version of each hand-written kernel. Results do not depend on the number of threads.
// Only the device includes this, so a new kernel does not rebuild the other loops.
#pragma once

#include "kernels/all.h"

namespace kiln::cpu {

void run(const kernels::AddActivate& k);
void run(const kernels::ActivationGradient& k);
void run(const kernels::Convert& k);
void run(const kernels::Dropout& k);
void run(const kernels::ScaleRows& k);
void run(const kernels::PadChannels& k);
void run(const kernels::Transpose& k);
void run(const kernels::Upsample& k);
void run(const kernels::Softmax& k);
void run(const kernels::SoftmaxGradient& k);
void run(const kernels::MixExperts& k);
void run(const kernels::MixExpertsGradient& k);
void run(const kernels::ChannelMoments& k);
void run(const kernels::ChannelAffine& k);
void run(const kernels::ChannelGradientSums& k);
void run(const kernels::BatchNormGradient& k);
void run(const kernels::ShortcutGradientSums& k);
void run(const kernels::PairedNormGradient& k);
void run(const kernels::NormPool& k);
void run(const kernels::NormPoolGradient& k);
void run(const kernels::RawMoments& k);
void run(const kernels::BatchNormCoefficients& k);
void run(const kernels::AffineGradients& k);
void run(const kernels::MaxPool& k);
void run(const kernels::AveragePool& k);
void run(const kernels::PoolGradient& k);
void run(const kernels::CrossEntropy& k);
void run(const kernels::Histograms& k);
void run(const kernels::FocalLoss& k);
void run(const kernels::FocalGradient& k);
void run(const kernels::PointLosses& k);
void run(const kernels::PointGradients& k);
void run(const kernels::CountingViews& k);
void run(const kernels::CountingLoss& k);
void run(const kernels::ResponseNorm& k);
void run(const kernels::ResponseNormGradient& k);
void run(const kernels::MeasureImages& k);
void run(const kernels::NormalizeImages& k);
void run(const kernels::CheckGradients& k);
void run(const kernels::MeasureChunks& k);
void run(const kernels::TotalNorms& k);
void run(const kernels::Update& k);

}  // namespace kiln::cpu
