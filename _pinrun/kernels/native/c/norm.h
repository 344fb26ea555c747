/* With a bias, a layer norm. Without one, an RMS norm, which leaves the mean in. */
#pragma once

#include "vector.h"

typedef struct {
    const float *scale, *bias; /* [width] */
    double epsilon;
} Norm;

/* `y` may be `x`. */
void normalize(Norm norm, const float *x, float *y, Index width);
