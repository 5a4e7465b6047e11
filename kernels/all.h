#pragma once

#include "kernels/channel_totals.h"
#include "kernels/channelwise.h"
#include "kernels/counting.h"
#include "kernels/cross_entropy.h"
#include "kernels/elementwise.h"
#include "kernels/experts.h"
#include "kernels/histogram.h"
#include "kernels/images.h"
#include "kernels/keypoints.h"
#include "kernels/norm_pool.h"
#include "kernels/pool.h"
#include "kernels/rearrange.h"
#include "kernels/response_norm.h"
#include "kernels/softmax.h"
#include "kernels/update.h"

namespace kiln::kernels {

template <class... Kernels>
struct KernelList {
  template <class Visit>
  static void for_each(Visit visit) {
    (visit.template operator()<Kernels>(), ...);
  }
};

/// Both back ends register this list, so a kernel that one of them lacks fails to link.
using HandWritten =
    KernelList<Histograms, CountingViews, CountingLoss, ResponseNorm, ResponseNormGradient, AddActivate,
               ActivationGradient, Convert, Dropout, ScaleRows, PadChannels, Transpose, Upsample, Softmax,
               SoftmaxGradient, MixExperts, MixExpertsGradient, ChannelMoments, ChannelAffine,
               ChannelGradientSums, BatchNormGradient, ShortcutGradientSums, PairedNormGradient, NormPool,
               NormPoolGradient, RawMoments, BatchNormCoefficients, AffineGradients, MaxPool, AveragePool,
               PoolGradient, CrossEntropy, MeasureImages, NormalizeImages, FocalLoss, FocalGradient,
               PointLosses, PointGradients, CheckGradients, MeasureChunks, TotalNorms, Update>;

}  // namespace kiln::kernels
