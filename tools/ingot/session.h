/* A model made ready to call, which is where run, verify, bench and serve start. */
#ifndef INGOT_TOOL_SESSION_H
#define INGOT_TOOL_SESSION_H

#include "execute/executor.h"
#include "request.h"

#include <jansson.h>

typedef struct Session {
    const Library *library; /* NULL for the reference evaluator */
    Compilation *compilation;
    Program *program;
    Executor *executor;
} Session;

/* Compiled code, or with --reference the reference evaluator. */
Session session_open(const Request *request);
Session session_of_library(const Request *request, const Library *library);
Session session_of_reference(const Request *request);
Session session_of_whole(const Request *request); /* the same, but not streamed */

/* Returns the outputs, and writes through to mutated inputs. */
Array *session_call(const Request *request, const Session *session, int entry, Array *inputs);

/* --tolerance, or its default for this model. */
double chosen_tolerance(const Request *request, const Compilation *c);

/* The function that --entry names, or the first. */
int chosen_entry(const Request *request, const Program *program);

/* The --input files, one for each of the function's inputs. */
Array *read_inputs(const Request *request, const Function *function);

/* The --input files, or else a stored example's inputs, or else seeded ones of the --size sizes. */
Array *sample_inputs(const Request *request, const Compilation *c, int entry);

/* The stored example that sample_inputs() takes, or NULL. */
const Example *first_example(const Request *request, const Compilation *c, int entry);
Array *copy_arrays(Context *context, int count, const Array *arrays);

/* Warns if quantizing cost far more than usual. `library` is NULL for the reference evaluator. */
void check_quantization(const Request *request, const Library *library, const Compilation *c);

/* What measure() gives for the inputs and the flags of the request. */
json_t *measure_requested(const Request *request, const Library *library);

/* The source of the on-device benchmark, which calls the model on sample_inputs(). */
const char *device_bench_text(const Request *request, const Library *library);

#endif
