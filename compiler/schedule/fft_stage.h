/* What the schedule needs to know of an FFT. One of constant length can be a stage of a kernel: it
 * has a formula that reads whole rows, and a routine in place of a nest. */
#ifndef INGOT_SCHEDULE_FFT_STAGE_H
#define INGOT_SCHEDULE_FFT_STAGE_H

#include "cost/schedule_options.h"

/* The last axes of a value that one transform makes: 2 for an FFT's result, and else 0. */
int fft_own_axes(const Value *value);
Size fft_length(const Node *node);
bool fft_may_be_stage(const Node *node);
/* Whether it takes ingot_fft_in_place_f32(), which has no vectors and needs no work. */
bool fft_runs_in_place(const Target *target, const Node *node);
/* If it takes ingot_fft_rows_f32(), the axis along which rows go together; else NO_AXIS. */
int fft_row_axis(const Schedule *schedule, const Node *node);
/* For a constant length. */
int64_t fft_work_bytes(const Schedule *schedule, const Node *node);

#endif
