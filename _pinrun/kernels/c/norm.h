/* Layer norm, and RMS norm, which leaves the mean in. */
#pragma once

#include "vector.h"

/* `bias` may be NULL, and `y` may be `x`. */
void normalize(const float *x, float *y, Index width, const float *scale, const float *bias,
               float epsilon, bool centred);
