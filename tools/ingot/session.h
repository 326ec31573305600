/* A model made ready to call, which is where run, verify, bench and serve start. */
#ifndef INGOT_TOOL_SESSION_H
#define INGOT_TOOL_SESSION_H

#include "driver/executor.h"
#include "request.h"

typedef struct Session {
    Compilation *compilation;
    Program *program;
    Executor *executor;
} Session;

Session session_open(const Request *request);

/* The function that --entry names, or the first. */
int chosen_entry(const Request *request, const Program *program);

/* The --input files, one for each of the function's inputs. */
Array *read_inputs(const Request *request, const Function *function);

#endif
