/* A file's contents as pieces that stay where they are, so that weights are never copied. */
#ifndef INGOT_FORMATS_IMAGE_H
#define INGOT_FORMATS_IMAGE_H

#include "schedule/schedule.h"
#include "support/files.h"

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
