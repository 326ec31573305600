/* Fast algorithms for a short filter along one axis, by Toom-Cook's construction as Lavin and Gray
 * (2015) apply it to convolutions: `tile` results are output * ((filter * taps) .* (input * x)),
 * with fewer multiplications in the middle than the filter has taps for them. */
#ifndef INGOT_RESTRUCTURE_FILTERING_H
#define INGOT_RESTRUCTURE_FILTERING_H

#include <stdbool.h>

enum { MAX_PRODUCTS = 14, MAX_FILTER_TAPS = 7 };

typedef struct {
    int tile, taps, stride;
    int span;     /* of the input under a tile */
    int products; /* for a tile */
    int points;   /* the most that one phase interpolates at; rounding error grows with it */
    int gain;     /* the factor by which the results come out too large */
    double input[MAX_PRODUCTS][MAX_PRODUCTS];  /* [product][span] */
    double filter[MAX_PRODUCTS][MAX_PRODUCTS]; /* [product][tap] */
    double output[MAX_PRODUCTS][MAX_PRODUCTS]; /* [tile][product] */
} Filtering;

/* A strided filter is the sum of its phases. False if the matrices would be too large. */
bool filtering_make(int tile, int taps, int stride, Filtering *filtering);

/* Scales the matrices to hold only integers, which sets `gain`. False if the points are not whole.
 */
bool filtering_make_whole(Filtering *filtering);

#endif
