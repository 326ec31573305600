/* Lets a measurement overrule the cost table. A pass lists the choices that it could make at some
 * place, all of them right, and a tuning file can only pick among those. */
#ifndef INGOT_COST_TUNING_H
#define INGOT_COST_TUNING_H

#include "cost/schedule_options.h"
#include "support/table.h"

/* In the order of the passes. An answer of one kind changes the questions of the next. */
typedef enum { TUNE_ALGORITHM, TUNE_BANDS, TUNE_TILE, TUNE_KIND_COUNT } QuestionKind;

extern const char *const question_words[TUNE_KIND_COUNT];

typedef struct {
    const char *text;  /* words and numbers, with single spaces between them */
    bool is_promising; /* and so worth a trial */
} Candidate;

typedef struct {
    QuestionKind kind;
    /* Of all that makes it this question: shapes and operations, but no name and no weight. */
    uint64_t hash;
    const char *about; /* for whoever reads the file */
    const Location *location;
    int root;                   /* the id of its kernel's root; an algorithm has none */
    LIST(Candidate) candidates; /* the cost table's choice first */
    const char *key;            /* tuning_choose() makes it */
} Question;

/* What one compilation is given, and what it lacked. */
typedef struct Tuning {
    const Table *answers;        /* a candidate's text, by key */
    const Table *trial;          /* likewise, and these come first; may be NULL */
    LIST(Question) open;         /* one for each place */
    LIST(const char *) answered; /* keys */
} Tuning;

void question_add_number(Question *question, int64_t number);
void question_add_shape(Question *question, DType dtype, const Shape *shape);
void question_add_map(Question *question, const Map *map);
void question_offer(Context *context, Question *question, const char *text, bool is_promising);

/* The number of the candidate that was measured to be best, or else 0. The schedule must have a
 * tuning. */
int tuning_choose(const Schedule *schedule, Question question);

#endif
