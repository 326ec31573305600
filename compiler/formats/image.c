/* Builds and writes a list of segments. */
#include "formats/image.h"

#include <stdlib.h>
#include <string.h>

int64_t image_append(Context *context, Image *image, const void *data, size_t bytes)
{
    int64_t start = image->bytes;
    if (bytes)
        PUSH(context, image->segments, (Segment){NULL, start, (int64_t)bytes, data});
    image->bytes += (int64_t)bytes;
    return start;
}

static int by_offset(const void *x, const void *y)
{
    int64_t a = ((const Segment *)x)->offset, b = ((const Segment *)y)->offset;
    return (a > b) - (a < b);
}

int64_t image_append_segments(Context *context, Image *image, SegmentList segments, int64_t bytes)
{
    int64_t start = image->bytes;
    int first = image->segments.count;
    for (int i = 0; i < segments.count; i++) {
        Segment segment = segments.items[i];
        segment.offset += start;
        if (segment.bytes && segment.data)
            PUSH(context, image->segments, segment);
    }
    if (image->segments.count > first)
        qsort(image->segments.items + first, (size_t)(image->segments.count - first),
              sizeof(Segment), by_offset);
    image->bytes += bytes;
    return start;
}

int64_t image_align(Image *image, int64_t alignment)
{
    return image->bytes = round_up(image->bytes, alignment);
}

static void write_zeros(int64_t count, FILE *stream)
{
    static const char zeros[4096];
    ASSERT(count >= 0);
    for (; count > 0; count -= (int64_t)sizeof zeros)
        fwrite(zeros, 1, (size_t)min_int(count, sizeof zeros), stream);
}

void image_write(const Image *image, FILE *stream)
{
    int64_t written = 0;
    for (int i = 0; i < image->segments.count; i++) {
        const Segment *segment = &image->segments.items[i];
        write_zeros(segment->offset - written, stream);
        fwrite(segment->data, 1, (size_t)segment->bytes, stream);
        written = segment->offset + segment->bytes;
    }
    write_zeros(image->bytes - written, stream);
}

Bytes image_flatten(Context *context, const Image *image)
{
    uint8_t *data = allocate(context, (size_t)image->bytes, 1);
    for (int i = 0; i < image->segments.count; i++) {
        const Segment *segment = &image->segments.items[i];
        memcpy(data + segment->offset, segment->data, (size_t)segment->bytes);
    }
    return (Bytes){data, (size_t)image->bytes};
}
