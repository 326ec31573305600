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

/* What happens to complex and 16-bit float operands before a row sees them. */
typedef enum {
    OPERANDS_WIDENED,  /* 16-bit floats become float32, and results are rounded back */
    OPERANDS_AS_GIVEN, /* nothing; also the default for a row that aliases */
    OPERANDS_VIEWED,   /* the row takes views of real tensors, which are repeated on the pairs */
    OPERANDS_MOVED,    /* the row only moves elements, so it runs once for each part of a complex */
} Operands;

typedef struct Operator {
    /* "aten.add" serves every overload that has no row such as "aten.add.Tensor". */
    const char *name;
    Value *(*tensor)(Builder *b, Call *call);    /* for one real tensor */
    Argument (*general)(Builder *b, Call *call); /* for anything else; a LIST for several results */
    int variant;                                 /* for rows that share a function */
    const void *data;                            /* the same, where a number is too little */
    Format format;     /* of each result, with the tensor arguments as `like` */
    bool aliases;      /* the results are used as they are, and get no `fresh` */
    bool has_effect;   /* stays when unused, though its name does not end in an underscore */
    bool takes_unused; /* it only passes its lists on, so they may hold ARGUMENT_UNUSED */
    bool tries; /* it runs its regions to see whether they fail, so nothing in them is dead */
    Operands operands;
} Operator;

typedef struct {
    const Operator *rows;
    size_t count;
} OperatorGroup;

/* Defines the group of a file. operators/groups.def lists them all. */
#define OPERATOR_GROUP(id, rows) const OperatorGroup id##_operators = {rows, COUNT_OF(rows)}

/* How a name differs from that of the row that serves it. */
typedef enum { FORM_PLAIN, FORM_IN_PLACE, FORM_COPY /* of a view: "aten.t_copy" */ } Form;

/* The row that serves `name`, or NULL. */
const Operator *operator_find(const char *name, Form *form);
/* The name of every row, sorted, one a line. */
const char *operator_listing(Context *context);
/* Whether a call, or one in its regions, writes or checks something. */
bool call_has_effect(const Node *node);

struct Call {
    Builder *builder;
    const Operator *row;
    const char *name; /* in full: "aten.add_.Tensor" */
    const Node *node;
    int count;
    Argument *arguments; /* no ARGUMENT_VALUE is left */
    bool *was_read;
    struct Decomposer *decomposer;
    struct States *states;
};

/* Each fails, naming the argument, if it is missing or of another kind. */
bool arg_given(Call *call, const char *name);    /* present and not None */
Argument arg(Call *call, const char *name);      /* ARGUMENT_NONE if absent */
Argument arg_at(Call *call, int position);       /* for Python's operators, which have no schema */
Argument arg_list(Call *call, const char *name); /* a lone item is a list of one, None of none */
bool arg_is_complex(Call *call, const char *name); /* a complex tensor or number */
void arg_ignore(Call *call, const char *name);
Value *arg_tensor(Call *call, const char *name);
Value *arg_tensor_or_null(Call *call, const char *name);
ValueList arg_tensors(Call *call, const char *name);
ValueList arg_optional_tensors(Call *call, const char *name); /* None items are NULL */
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

bool argument_is_tensor(Argument argument); /* real or complex */
bool argument_is_number(Argument argument); /* a Python int, bool or float */
Shape argument_shape(Argument argument);    /* as PyTorch sees it: without the axis of pairs */
const char *argument_description(Argument argument); /* "a list" */
/* An integer, a bool, or a tensor that holds one. */
Size argument_size(Builder *b, Argument argument, const char *name);
/* Whether `name` is such as "float32" or "complex64". A complex type gives that of its parts. */
bool dtype_parse(const char *name, DType *dtype, bool *is_complex);
/* The real (0) or imaginary (1) part of any tensor or number. */
Argument argument_part(Builder *b, Argument argument, int part);
Argument argument_from_parts(Builder *b, Value *real, Value *imaginary);
/* A tensor or a Python number as the tensor that carries it across a boundary, and back. */
Value *argument_to_port(Builder *b, Argument argument, PortKind *kind);
Argument argument_from_port(Builder *b, PortKind kind, Value *value);

/* A tensor or a Python number as a tensor of `dtype`. */
Value *argument_as(Builder *b, Argument argument, DType dtype);
/* torch.promote_types, and torch.result_type over tensors and Python numbers. NONE is skipped. */
DType promote_types(DType x, DType y);
DType promote_arguments(Builder *b, int count, const Argument *arguments);

/* Decomposes another operator, given named arguments. */
Argument call_operator(Call *call, const char *name, int count, const Argument *arguments);
#define CALL_OPERATOR(call, name, ...) \
    call_operator(call, name, (int)COUNT_OF(((Argument[]){__VA_ARGS__})), (Argument[]){__VA_ARGS__})
/* Decomposes a call's region through `b`, and gives the LIST of what it yields. */
Argument call_region(Call *call, Builder *b, const Region *region, int count,
                     const Argument *parameters);
/* For a call whose results' ranks depend on `condition`: returning this has the call decomposed
 * again for each answer, which call_truth() then gives, with the calls that use its results. */
Argument call_fork(Call *call, Size condition);
Truth call_truth(Call *call, Size condition);
/* The first (0) or the largest (1) value that capture observed for this call, or else 0. */
int64_t call_observed(const Call *call, int which);
/* Whether the graph reads the result of that number. */
bool call_result_is_used(const Call *call, int index);
/* Gives a symbol that this call read from data the example and the cap that capture observed. */
void call_observe(Call *call, Size symbol);

#endif
