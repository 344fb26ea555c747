/* Block-wise int8 quantisation after a Hadamard rotation. int8.py explains the method. */
#pragma once

#include "vector.h"

enum { BLOCK = 256 };

/* Quantise `count` inputs, padded with zeros, and add ZERO_POINT. Returns the block's scale, which
 * is NaN if any input is not finite. */
float quantize_inputs(const float *x, Index count, uint8_t bytes[BLOCK]);

/* The same for weights, which have no zero point. `quants` may overwrite `x`. */
float quantize_weights(const float *x, Index count, int8_t quants[BLOCK], int32_t *quant_sum);
