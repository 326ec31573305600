/* Makes one call of any model, in buffers that show a stray access. The compiler runs it in its own
 * process, and builds it into a program for an emulator.
 *
 * A request is a HarnessRequest, the state if `has_state`, and for each input and then each output
 * a HarnessTensor, with an input's bytes after it. A response is a HarnessResponse, its text, a
 * HarnessTensor for each output and, after a success, the bytes of the outputs and of the mutated
 * inputs. The state comes last. */
#ifndef INGOT_HARNESS_H
#define INGOT_HARNESS_H

#ifndef INGOT_ABI_VERSION
#include "ingot.h"
#endif

#include <stdio.h>

enum { HARNESS_MAX_RANK = 16 };

typedef struct HarnessRequest {
    int64_t entry, workers, has_state;
    uint64_t seed;
} HarnessRequest;

typedef struct HarnessTensor {
    int64_t count; /* of an input's elements, or an output's capacity */
    int64_t shape[HARNESS_MAX_RANK];
} HarnessTensor;

typedef struct HarnessResponse {
    int64_t status, text_bytes;
    uint64_t seed;
} HarnessResponse;

/* Returns what went wrong outside the model, or NULL. */
const char *harness_call(const IngotModel *model, FILE *request, FILE *response);

#endif
