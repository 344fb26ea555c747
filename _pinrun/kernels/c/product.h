/* A linear layer on weights that linear_native.py has cut into panels. */
#pragma once

#include "threads.h"

typedef struct {
    const char *panels;
    const float *bias;     /* or NULL. It and the next two follow the panels' columns */
    const float *steps;    /* INT8 only */
    const int32_t *totals; /* INT8 only: the sum of each column's levels */
    Index storage, inputs, outputs;
    Index gated; /* a panel holds LANES outputs: their gates, then their values */
} Matrix;

/* y = activation(x W + bias) * times + plus. Gated, the activation is that of the gate. */
typedef struct {
    Matrix matrix;
    const float *x;     /* [rows, inputs] */
    const float *times; /* [rows, outputs], or NULL */
    const float *plus;  /* [rows, outputs], or NULL. It may be y */
    float *y;           /* [rows, outputs] */
    Index rows, activation, threads;
} Product;

EXPORT Status pinrun_product(const Product *product);
