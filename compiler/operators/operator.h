/* What an operator is: a table row and a decomposition into primitives.
 *
 * A decomposition asks for its arguments by their schema names, and states the defaults of those
 * that may be absent or None. An argument that it never asks for is an error, apart from device,
 * layout and the like, so that one row can safely serve every overload of a name. The in-place and
 * `out=` forms of a row need no row of their own. */
#ifndef INGOT_OPERATORS_OPERATOR_H
#define INGOT_OPERATORS_OPERATOR_H

#include "ir/builder.h"

typedef struct Call Call;

typedef struct Operator {
    /* "aten.add" serves every overload that has no row such as "aten.add.Tensor". */
    const char *name;
    Value *(*tensor)(Builder *b, Call *call);    /* for one real tensor */
    Argument (*general)(Builder *b, Call *call); /* for anything else; a LIST for several results */
    int variant;                                 /* for rows that share a function */
    Format format;   /* of each result, with the tensor arguments as `like` */
    bool aliases;    /* the results are used as they are, and get no `fresh` */
    bool has_effect; /* stays when unused, though its name does not end in an underscore */
} Operator;

typedef struct {
    const Operator *rows;
    size_t count;
} OperatorGroup;

/* Defines the group of a file. operators/groups.def lists them all. */
#define OPERATOR_GROUP(id, rows) const OperatorGroup id##_operators = {rows, COUNT_OF(rows)}

struct Call {
    Builder *builder;
    const Operator *row;
    const char *name; /* in full: "aten.add_.Tensor" */
    const Node *node;
    int count;
    Argument *arguments; /* no ARGUMENT_VALUE is left */
    bool *was_read;
    struct Decomposer *decomposer;
};

/* Each fails, naming the argument, if it is missing or of another kind. */
bool arg_given(Call *call, const char *name); /* present and not None */
Argument arg(Call *call, const char *name);   /* ARGUMENT_NONE if absent */
void arg_ignore(Call *call, const char *name);
Value *arg_tensor(Call *call, const char *name);
Value *arg_tensor_or_null(Call *call, const char *name);
ValueList arg_tensors(Call *call, const char *name); /* None items are NULL */
Size arg_size(Call *call, const char *name);
Size arg_size_or(Call *call, const char *name, Size absent);
Shape arg_sizes(Call *call, const char *name); /* a list, or one size; empty if absent */
int64_t arg_int(Call *call, const char *name); /* must be known at compile time */
int64_t arg_int_or(Call *call, const char *name, int64_t absent);
/* Fills `count` items from a list of that length or of one, or with `absent` from none. */
void arg_ints(Call *call, const char *name, int count, int64_t absent, int64_t *items);
double arg_float_or(Call *call, const char *name, double absent);
bool arg_bool_or(Call *call, const char *name, bool absent);
const char *arg_string_or(Call *call, const char *name, const char *absent);
DType arg_dtype_or(Call *call, const char *name, DType absent);
/* Axes are wrapped into [0, rank). Rank 0 accepts 0 and -1, which give axis 0 and an empty mask. */
int arg_axis(Call *call, const char *name, int rank);
int arg_axis_or(Call *call, const char *name, int rank, int absent);
uint32_t arg_axes(Call *call, const char *name, int rank); /* every axis if absent or empty */
int wrap_axis(Builder *b, int64_t axis, int rank);

Argument argument_tensor(Value *value);
Argument argument_complex(Value *pairs);
Argument argument_int(Size size);
Argument argument_bool(Size condition);
Argument argument_float(double real);
Argument argument_string(const char *string);
Argument argument_list(Builder *b, int count, const Argument *items);
Argument argument_named(const char *name, Argument argument);

/* A tensor or a Python number as a tensor of `dtype`. */
Value *argument_as(Builder *b, Argument argument, DType dtype);
/* torch.promote_types, and torch.result_type over tensors and Python numbers. NONE is skipped. */
DType promote_types(DType x, DType y);
DType promote_arguments(Builder *b, int count, const Argument *arguments);

/* Decomposes another operator, given named arguments. */
Argument call_operator(Call *call, const char *name, int count, const Argument *arguments);
/* Decomposes a call's region through `b`, and gives the LIST of what it yields. */
Argument call_region(Call *call, Builder *b, const Region *region, int count,
                     const Argument *parameters);
/* Gives a symbol that this call read from data the example and the cap that capture observed. */
void call_observe(Call *call, Size symbol);

#endif
