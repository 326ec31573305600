/* Learns how sizes change from one pass of a loop, or one call, to the next.
 *
 * A variable is an integer or an axis of a tensor. The code that changes it is built on a
 * hypothesis that holds at the start, and the hypothesis is weakened until that code is proved to
 * keep it: the variable is fixed, else moves by one increment in each pass, else is free. */
#ifndef INGOT_OPERATORS_VARIABLES_H
#define INGOT_OPERATORS_VARIABLES_H

#include "ir/builder.h"
#include "ir/scopes.h"

typedef enum { VARIABLE_INT, VARIABLE_BOOL, VARIABLE_EXTENT } VariableKind;

typedef struct Variable {
    const char *name;
    VariableKind kind;
    Size first;
    int64_t largest; /* that the examples showed, or 0 */

    Size increment; /* NULL if it is free */
    int guess_count;
    /* A free variable stays as far above its leader as it started. Only leaders have symbols. */
    int leader;
    Range range;
    Size growth; /* the most that one pass adds, or NULL */
    int64_t cap; /* as a symbol's */
} Variable;

/* One way in which the variables get new values. */
typedef struct {
    Cases cases;
    SizeList current, next; /* by variable; absent or NULL where it is left alone */
} Transition;

typedef struct {
    Context *context;
    LIST(Variable) items;
    LIST(Transition) transitions; /* of the code that was built last */
    int revisions;
    bool are_bounded;
} Variables;

/* Gives its number. */
int variables_add(Variables *variables, const char *name, VariableKind kind, Size first,
                  int64_t largest);

static inline bool variable_is_fixed(const Variable *variable)
{
    return variable->increment && size_is(variable->increment, 0);
}

static inline bool variables_is_leader(const Variables *variables, int index)
{
    return !variables->items.items[index].increment &&
           variables->items.items[index].leader == index;
}

/* The one to name a size after: an axis before a number, then the shorter name. x may be NULL. */
const Variable *variable_better_known(const Variable *x, const Variable *y);

/* The value of each variable. `stored` has an i64 scalar for each leader. `step` counts the passes,
 * and is NULL where there is no such count. */
SizeList variables_define(const Variables *variables, Builder *b, Size step, Value *const *stored);

/* Weakens the hypothesis if the transitions do not keep it, and then gives true. */
bool variables_revise(Variables *variables, Size step);

/* Under a hypothesis that holds, finds the leaders' ranges, and else guesses their caps from what
 * that many `passes` can make of them. Gives false if there are no leaders. */
bool variables_bound(Variables *variables, int64_t passes, bool is_most_passes);

#endif
