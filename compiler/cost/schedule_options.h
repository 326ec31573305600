/* What each pass from restructure() on is given. The choices that they make go into the program. */
#ifndef INGOT_COST_SCHEDULE_OPTIONS_H
#define INGOT_COST_SCHEDULE_OPTIONS_H

#include "ir/graph.h"
#include "target/target.h"

typedef struct ScheduleOptions {
    bool uses_xnnpack;
    bool optimize_size;
    bool direct_convolution; /* never Winograd */
    int64_t ram_limit_bytes; /* 0 for none; the schedule tries to meet it, and does not fail */
} ScheduleOptions;

typedef struct Schedule {
    Program *program;
    const Target *target;
    ScheduleOptions options;
} Schedule;

#endif
