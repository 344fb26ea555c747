/* Rows of floats as bytes. int8.py explains the method, and is this file's twin. */
#pragma once

#include "vector.h"

enum { BLOCK = 256 };

/* Write `count` inputs, and then zeros, as levels plus INPUT_OFFSET. Returns the size of a level,
 * which is NaN if any number is not finite. */
float quantize_inputs(const float *x, Index count, uint8_t bytes[BLOCK]);
