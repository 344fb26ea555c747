/* Functions of each lane, to about the last bit of float32. NaN stays NaN. */
#pragma once

#include <math.h>

#include "vector.h"

/* Added to a small number, this leaves the nearest integer in the low bits. */
#define ROUNDER 0x1.8p23f

/* In the order of `ACTIVATIONS` in activations.py. */
typedef enum { NONE, GELU_TANH, GELU, RELU, SILU, SIGMOID } Activation;

/* e^x as 2^n e^r, with |r| at most ln(2)/2 and e^r from its series. */
INLINE Vector exponential(Vector x) {
    Vector rounded = x * 1.44269504f + ROUNDER, n = rounded - ROUNDER;
    Vector r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2 in two parts */
    Vector series = splat(1.0f / 720);
    series = series * r + 1.0f / 120;
    series = series * r + 1.0f / 24;
    series = series * r + 1.0f / 6;
    series = series * r + 0.5f;
    series = series * r + 1;
    series = series * r + 1;
    Vector power = (Vector)(((Words)rounded + 127) << 23);
    return where(x < -87.0f, splat(0), where(x > 88.0f, splat(INFINITY), series * power));
}

INLINE Vector sigmoid(Vector x) { return 1 / (1 + exponential(-x)); }
INLINE Vector silu(Vector x) { return x / (1 + exponential(-x)); }

/* (1 + tanh(y)) / 2 is sigmoid(2y). */
INLINE Vector gelu_tanh(Vector x) {
    return x / (1 + exponential(x * (-1.59576912f - 0.0713548163f * x * x)));
}

/* The normal distribution's tail is formula 7.1.26 of Abramowitz and Stegun. */
INLINE Vector gelu(Vector x) {
    Vector z = magnitude(x) * 0.707106781f, t = 1 / (1 + 0.3275911f * z);
    Vector series = splat(1.061405429f);
    series = series * t - 1.453152027f;
    series = series * t + 1.421413741f;
    series = series * t - 0.284496736f;
    series = series * t + 0.254829592f;
    Vector tail = 0.5f * series * t * exponential(-z * z);
    return x * where(x < 0, tail, 1 - tail);
}

INLINE Vector activate(Vector x, Activation activation) {
    switch (activation) {
    case GELU_TANH: return gelu_tanh(x);
    case GELU: return gelu(x);
    case RELU: return larger(splat(0), x);
    case SILU: return silu(x);
    case SIGMOID: return sigmoid(x);
    default: return x;
    }
}
