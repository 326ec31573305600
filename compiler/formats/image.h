/* A file's contents as pieces that stay where they are, so that weights are never copied. */
#ifndef INGOT_FORMATS_IMAGE_H
#define INGOT_FORMATS_IMAGE_H
#include "support/files.h"

/* Bytes at an offset. */
typedef struct Segment {
    const char *name; /* of the constant that it came from, or NULL */
    int64_t offset, bytes;
    const void *data;
} Segment;

typedef LIST(Segment) SegmentList;

typedef struct Image {
    SegmentList segments; /* in order; gaps are zero */
    int64_t bytes;
} Image;

/* Each returns where the addition starts, and keeps `data`. */
int64_t image_append(Context *context, Image *image, const void *data, size_t bytes);
/* `segments` may be in any order, and lie within `bytes`. */
int64_t image_append_segments(Context *context, Image *image, SegmentList segments, int64_t bytes);
int64_t image_align(Image *image, int64_t alignment);

void image_write(const Image *image, FILE *stream);
Bytes image_flatten(Context *context, const Image *image);

#endif
