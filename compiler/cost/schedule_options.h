/* What each pass from restructure() on is given. The choices that they make go into the program. */
#ifndef INGOT_COST_SCHEDULE_OPTIONS_H
#define INGOT_COST_SCHEDULE_OPTIONS_H

#include "ir/graph.h"
#include "target/target.h"

enum { MAX_ARENAS = 4 };

/* One of several RAMs. */
typedef struct {
    const char *name;
    int64_t bytes;
} Ram;

typedef struct ScheduleOptions {
    bool uses_xnnpack;
    bool optimize_size;
    bool direct_convolution; /* never Winograd */
    bool has_full_winograd;  /* however much it grows the weights */
    int64_t ram_limit_bytes; /* 0 for none; the schedule tries to meet it, and does not fail */
    int ram_count;           /* 0 for one arena of any size */
    Ram rams[MAX_ARENAS];    /* fastest first; these too are only tried for */
    struct Tuning *tuning;   /* measured choices, or NULL: see cost/tuning.h */
} ScheduleOptions;

static inline bool limits_ram(const ScheduleOptions *options)
{
    return options->ram_limit_bytes || options->ram_count;
}

typedef struct Schedule {
    Program *program;
    const Target *target;
    ScheduleOptions options;
} Schedule;

/* Whether speed may be bought with larger buffers and more code. */
static inline bool spends_memory(const Schedule *schedule)
{
    return !schedule->target->has_scarce_ram && !schedule->options.optimize_size &&
           !limits_ram(&schedule->options);
}

#endif
