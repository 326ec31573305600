/* What the parts of the .pt2 importer share. The format's schema is PyTorch's
 * torch/_export/serde/schema.py. */
#ifndef INGOT_IMPORT_PT2_READER_H
#define INGOT_IMPORT_PT2_READER_H

#include "formats/json_fields.h"
#include "import/calls.h"
#include "import/formats.h"
#include "support/table.h"

/* One graph: the model's, or a function given to a higher-order operator. */
typedef struct Scope {
    Builder builder;
    json_t *graph;
    Table *values; /* by name */
    int depth;
} Scope;

typedef struct Reader {
    Context *context;
    Program *program;
    ZipFile *archive;
    const char *folder, *path;
    json_t *root;
    Table *symbols;   /* from SymPy's name to a Size, for those that the inputs decide */
    Table *metas;     /* from a tensor's Value to what the file records about it */
    Table *locations; /* by stack trace and module */
    int node_count;
    bool is_autocast;   /* within a region that enables it */
    bool reads_strides; /* some operator's meaning depends on how its operand is laid out */
} Reader;

/* pt2.c */
json_t *pt2_read_json(Reader *reader, const char *name); /* NULL if there is no such member */

/* graph.c */
/* The name by which the graph knows this argument, or NULL if it is a literal. */
const char *pt2_argument_name(Reader *reader, json_t *argument);
Argument pt2_read_argument(Reader *reader, Scope *scope, json_t *argument);
void pt2_define(Reader *reader, Scope *scope, const char *name, Value *value);
Value *pt2_value(Reader *reader, const Scope *scope, const char *name);
void pt2_read_nodes(Reader *reader, Scope *scope);
json_t *pt2_tensor_meta(Reader *reader, const Scope *scope, const char *name);
const char *pt2_dtype_name(Reader *reader, const json_t *meta);
DType pt2_dtype(Reader *reader, const json_t *meta, bool *is_complex);

/* location.c: NULL if the node has none. */
const Location *pt2_location(Reader *reader, const json_t *node);

/* claims.c: whether this node asserts a range that PyTorch is known to record wrongly. */
bool pt2_is_doubtful_assertion(Reader *reader, const Scope *scope, const json_t *node);

/* custom.c: rewrites the call of a custom operator as "ingot.external", if its results allow. */
void pt2_adapt_custom_call(Reader *reader, Node *call);

/* autocast.c: `arguments` are those of a call so far. The second inserts what autocast would. */
bool pt2_enables_autocast(const char *name, int count, const Argument *arguments);
void pt2_autocast_operands(Reader *reader, Node *call);

/* sympy.c: a SymInt of the schema. If a symbol is not in `symbols`, `define` may give it, or else
 * the answer is NULL. */
typedef Size (*SymbolDefiner)(Reader *reader, const char *name, void *data);
Size pt2_read_size(Reader *reader, json_t *size, SymbolDefiner define, void *data);

/* weights.c: gives each parameter, buffer and constant its value, in `scope` and by its name in
 * the module. */
Table *pt2_read_weights(Reader *reader, Scope *scope, json_t *input_specs);

/* inputs.c: adds the function's inputs, and gives the description of each leaf for Python. */
json_t *pt2_read_inputs(Reader *reader, Scope *scope, Function *function, json_t *input_specs);
json_t *pt2_constant_leaf(Reader *reader, json_t *argument);
json_t *pt2_port_leaf(Reader *reader, int port);

/* guards.c: checks the assumptions about input sizes under which the graph was traced. */
void pt2_read_guards(Reader *reader, Scope *scope, const Function *function, json_t *structure);

bool pt2_is_contiguous(const json_t *meta);
/* Gives false unless the inputs are there, and are plain tensors. */
bool pt2_read_example(Reader *reader, const Scope *scope, const Function *function,
                      Example *example);

#endif
