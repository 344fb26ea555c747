/* Functions of each lane, to about the last bit of float32. NaN stays NaN. */
#pragma once

#include <math.h>

#include "vector.h"

/* Added to a small number, this leaves the nearest integer in the low bits. */
#define ROUNDER 0x1.8p23f

/* In the order of `ACTIVATIONS` in activations.py. */
typedef enum { NONE, GELU_TANH, GELU, RELU, SILU, SIGMOID } Activation;

/* e^x as 2^n e^r, with |r| at most ln(2)/2 and e^r from its series. `x` is at most 89. */
INLINE Vector exp_below_89(Vector x) {
    x = vector_max(splat(-88), x); /* where 2^n comes out as 0 */
    Vector rounded = x * 1.44269504f + (ROUNDER + 127), n = rounded - (ROUNDER + 127);
    Vector r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2 in two parts */
    Vector series = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720));
    series = 1 + r * (1 + r * (0.5f + r * (1.0f / 6 + r * series)));
    return series * (Vector)((Words)rounded << 23);
}

/* At 89, 2^n comes out as infinity. */
INLINE Vector exponential(Vector x) { return exp_below_89(vector_min(splat(89), x)); }

INLINE Vector sigmoid(Vector x) { return 1 / (1 + exponential(-x)); }
INLINE Vector silu(Vector x) { return x / (1 + exponential(-x)); }

/* (1 + tanh(y)) / 2 is sigmoid(2y). */
INLINE Vector gelu_tanh(Vector x) {
    return x / (1 + exponential(x * (-1.59576912f - 0.0713548163f * x * x)));
}

/* The normal distribution's tail is formula 7.1.26 of Abramowitz and Stegun. */
INLINE Vector gelu(Vector x) {
    Vector z = vector_abs(x) * 0.707106781f, t = 1 / (1 + 0.3275911f * z);
    Vector series = splat(1.061405429f);
    series = series * t - 1.453152027f;
    series = series * t + 1.421413741f;
    series = series * t - 0.284496736f;
    series = series * t + 0.254829592f;
    Vector tail = 0.5f * series * t * exponential(-z * z);
    return x * where(x < 0, tail, 1 - tail);
}

INLINE Vector relu(Vector x) { return vector_max(splat(0), x); }

INLINE void apply(Vector function(Vector), Vector *x, Index count, Index stride) {
    for (Index i = 0; i < count; i += stride) x[i] = function(x[i]);
}

/* In place, on every `stride`th of `count` vectors. */
INLINE void activate(Vector *x, Index count, Index stride, Activation activation) {
    switch (activation) {
    case NONE: break;
    case GELU_TANH: apply(gelu_tanh, x, count, stride); break;
    case GELU: apply(gelu, x, count, stride); break;
    case RELU: apply(relu, x, count, stride); break;
    case SILU: apply(silu, x, count, stride); break;
    case SIGMOID: apply(sigmoid, x, count, stride); break;
    }
}
