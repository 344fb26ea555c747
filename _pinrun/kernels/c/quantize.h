/* Rows of floats as bytes. int8.py explains the method, and is this file's twin. */
#pragma once

#include "vector.h"

/* Multiply by the orthonormal Hadamard matrix, in blocks. */
void rotate(const float *from, float *to, Index width);

/* The finest step that int8.py allows for a row of inputs; NaN if any is not finite. */
float input_step(const float *row, Index width);

/* Each number in steps, plus `offset`. */
void to_bytes(const float *row, Index width, float step, int offset, uint8_t *bytes);
