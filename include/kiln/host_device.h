#pragma once

/// Marks maths that is written once and compiled for both back ends.
#ifdef __CUDACC__
#define KILN_HOST_DEVICE __host__ __device__
#else
#define KILN_HOST_DEVICE
#endif
