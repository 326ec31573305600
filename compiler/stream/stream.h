/* --stream: rewrites a function of a whole signal into one that takes a hop at a time. */
#ifndef INGOT_STREAM_STREAM_H
#define INGOT_STREAM_STREAM_H

#include "passes/bind.h"

/* INPUT:AXIS=HOP on the command line. A negative axis counts from the end. */
typedef struct StreamedInput {
    const char *name;
    int64_t axis, hop;
} StreamedInput;

typedef LIST(StreamedInput) StreamOptions;

#define FINISH_ENTRY "finish"

/* Before decomposition: lifts the bound on a sequence's length, so that no pass relies on it, and
 * fixes the other sizes of the streamed inputs. */
void open_streams(Model *model, const StreamOptions *options, const SettingList *bounds);

/* STAGE_PURE. Replaces the function by its step, adds FINISH_ENTRY for a sequence, and sets the
 * model's `stream`. */
void cut_streams(Model *model, const StreamOptions *options);

/* How a port of the streamed function moves. */
typedef struct StreamPort {
    int axis;       /* NO_AXIS if it is given or taken whole in each call */
    int64_t hop;    /* steps along the axis in each call */
    int64_t window; /* of an input of a window; else 0 */
    int64_t delay;  /* of an output of a sequence: the steps that it holds back */
} StreamPort;

/* These read a model's `stream`. An entry is -1 if there is none. */
int stream_entry(const Model *model);
int stream_finish_entry(const Model *model);
StreamPort stream_input(const Model *model, int input);
StreamPort stream_output(const Model *model, int output);

#endif
