/* What the analysis and the plan of a stream share.
 *
 * A signal is a value that moves: along one axis, whose elements are its columns, each hop takes it
 * `step` columns on. That is so if its node's index maps commute with the move, which they do away
 * from the edges. A column that only moved is kept in a ring, or else computed again from those of
 * its operands.
 *
 * In a window, spans count from the window's start. In a sequence they count from `step` times the
 * number of hops before this call, so an input's new columns are [0, hop). */
#ifndef INGOT_STREAM_SIGNALS_H
#define INGOT_STREAM_SIGNALS_H

#include "ir/builder.h"
#include "stream/drift.h"
#include "support/table.h"

typedef struct Signal Signal;
typedef LIST(Span) SpanList;

/* The functions that are built: the step, and a sequence's finish. */
typedef enum { PHASE_STEP, PHASE_FINISH, PHASE_COUNT } Phase;

/* The call in which the end of a sequence is known. */
#define AT_FINISH INT64_MAX

/* The elements of an operand that each point of a result needs. Slots past the result's axes stand
 * for all that is summed, transformed or looked up. */
typedef struct Read {
    const Node *node;
    int operand;
    Value *source;
    Map map;
    Signal *signal; /* NULL if the source is read as it is */
} Read;

typedef LIST(Read) ReadList;

typedef enum {
    SIGNAL_NODE, /* the result of a node that can compute any columns */
    SIGNAL_INPUT,
    SIGNAL_CARRIED, /* each column must be computed once and in order: a scan, or random numbers */
    SIGNAL_PIECE,   /* without an axis: a fixed part of a sequence's start or end */
    /* These have no value, but a SIGNAL_RESULT for each of their node's results that moves. */
    SIGNAL_RECURRENCE, /* a loop over time */
    SIGNAL_REGIONS,    /* a loop or a branch that treats each column alike */
    SIGNAL_RESULT,
} SignalKind;

struct Signal {
    int number;
    SignalKind kind;
    const Node *node;
    Value *value;
    int axis;
    int64_t step;
    Size length; /* in columns */
    ReadList reads;
    bool is_streamed;  /* it depends on a streamed input or on chance, and not only on position */
    Signal *narrowest; /* the signal of a narrower type that it cheaply follows from, or NULL */
    Signal *next;      /* that takes the same constant along another axis or by another step */

    Span steady; /* of a window: the columns that only move */

    /* Of a sequence. */
    int64_t settled; /* after so many hops, and as many steps of columns, the start plays no part */
    int64_t final;   /* the end of the columns that no later input can change */
    int64_t early;   /* how many columns are known before the first call */
    int64_t most;    /* the furthest end in `finish` */
    bool is_masked;  /* a reader counts on zeros outside it */

    /* The plan. */
    SpanList wanted[PHASE_COUNT], computed[PHASE_COUNT];
    Span history;              /* the columns that a ring holds; the `step` after them are new */
    const Array *first_values; /* of the whole signal, for the ring to start from; NULL for zeros */
};

typedef struct Note {
    Signal *signal;
    bool is_streamed;
    bool varies;   /* it depends on what may differ between calls, other than the streamed inputs */
    int64_t ready; /* the first call of a sequence that can compute it */
    const Node *verdict; /* the reduction of a check on every column that it stems from */
} Note;

/* A streamed input. */
typedef struct Feed {
    int input, axis;
    int64_t hop;
} Feed;

/* A symbol of a sequence's length. In `finish` after n hops it is first + n * step + the rest. */
typedef struct Length {
    Size symbol;
    int64_t step, first, most_rest;
} Length;

typedef struct Stream {
    Context *context;
    Program *program;
    const Function *whole;
    LIST(Feed) feeds;
    LIST(Length) lengths;   /* none for a window */
    Note *notes;            /* by value id */
    LIST(Signal *) signals; /* each after those that it reads */
    Table *node_signals;    /* from a node without a value's signal to its own */
    /* The first node that the hop does not fit, and by what factor it should be longer. */
    const Node *misfit;
    int64_t misfit_factor;
    int64_t settled; /* of a sequence: every later call is like this one */
} Stream;

static inline bool is_sequence(const Stream *s)
{
    return s->lengths.count > 0;
}

static inline Note *note_for(const Stream *s, const Value *value)
{
    return &s->notes[value->id];
}

/* The signal along an axis that a value is for all its readers, or NULL. */
static inline Signal *signal_of(const Stream *s, const Value *value)
{
    Signal *signal = note_for(s, value)->signal;
    return signal && signal->axis != NO_AXIS && (is_sequence(s) || signal->is_streamed) ? signal
                                                                                        : NULL;
}

/* reads.c */
/* False if the node cannot compute some columns along `axis` without the others. */
bool list_reads(const Stream *s, const Node *node, int axis, ReadList *reads);
/* The values from the function's body that a node and its regions use. */
ValueList outer_values(const Stream *s, const Node *node);
void visit_all_sizes(const Node *node, void (*visit)(Size size, void *data), void *data);
bool has_length(const Stream *s, Size size);
bool mentions_length(const Stream *s, const Node *node);
/* A condition without those of its factors that `dropped` has too; NULL if none is left. */
Size without_factors(Size condition, Size dropped);
Signal *signal_new(const Stream *s, SignalKind kind, Value *value, int axis, int64_t step);
void signal_add(Stream *s, Signal *signal);
void note_operands(const Stream *s, const Node *node, Note *note);
/* 0 if the probe's move moves what is read as its source moves, and else a Drift's flaw. */
int64_t read_flaw(const Stream *s, const Probe *probe, const Read *read);
void note_misfit(Stream *s, const Node *node, int64_t flaw);

/* window.c and sequence.c. Each lists the signals. The second stops at a misfit, and fails on a
 * layer that cannot be streamed. */
void follow_window(Stream *s);
void follow_sequence(Stream *s);
NORETURN void refuse_layer(const Stream *s, const Node *node, const char *reason);
int time_axis(const Stream *s, const Value *value); /* of a sequence's value, or NO_AXIS */

/* regions.c. Each gives the signal of the node, whose results have none yet, or refuses. */
Signal *follow_recurrence(Stream *s, const Node *loop, int64_t step);
Signal *follow_columnwise(Stream *s, const Node *node);

bool runs_every_pass(const Node *loop);
/* Whether a pass only replaces a whole column of that carried value. `uses` is count_uses()'s. */
bool writes_one_column(const Stream *s, const Node *loop, int carried, const int *uses);

/* python_loops.c. It needs only the stream's lengths, and changes the whole function. */
void straighten_loops(const Stream *s);

/* timing.c, for sequences. */
enum { FAR_HOPS = 1 << 22 }; /* by when a start must have ceased to matter */
/* All that comes after `hops`, moved by one hop. */
Probe probe_after(const Stream *s, const Signal *signal, int64_t hops);
int64_t signal_flaw(const Stream *s, const Probe *probe, const Signal *signal);
void time_signals(Stream *s);
/* The columns of a read's signal that `span` of its reader needs in any call. */
Span sequence_reach(const Stream *s, const Signal *reader, const Read *read, Phase phase,
                    Span span);

/* plan.c */
void plan_stream(Stream *s);
Span reach_of(const Stream *s, const Signal *reader, const Read *read, Phase phase, Span span);
/* The columns of a sequence's output, or of what a check looks at, that a call deals with. */
Span sink_span(const Signal *signal, Phase phase);

/* prime.c. Sets the signals' `first_values`. */
void prime_rings(Stream *s);

/* entries.c. `functions` gets one for each phase that the stream has. */
void build_entries(Stream *s, Function **functions);

/* describe.c */
struct json_t *describe_stream(const Stream *s, int entry, int finish_entry);
double reused_work(const Stream *s); /* of a window, by the signals alone */

#endif
