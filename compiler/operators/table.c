/* Finds the row that serves an operator's name, among the groups that groups.def lists. */
#include "operators/operator.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/text.h"

#define GROUP(id) extern const OperatorGroup id##_operators;
#include "operators/groups.def"
#undef GROUP

static const OperatorGroup *const groups[] = {
#define GROUP(id) &id##_operators,
#include "operators/groups.def"
#undef GROUP
};

enum { MAX_NAME_BYTES = 200 };

/* "aten.add_.Tensor" is the space "aten.", the stem "add_" and the overload ".Tensor". */
typedef struct {
    const char *space, *stem, *overload;
    int space_length, stem_length;
} Name;

static Name split_name(const char *text)
{
    const char *dot = strchr(text, '.');
    const char *stem = dot ? dot + 1 : text;
    size_t length = strcspn(stem, ".");
    return (Name){text, stem, stem + length, (int)(stem - text), (int)length};
}

static bool stem_ends_with(const Name *name, const char *suffix)
{
    int length = (int)strlen(suffix);
    return name->stem_length > length && !strncmp(name->overload - length, suffix, (size_t)length);
}

/* "__iand__", but not "__invert__". */
static bool is_augmented_assignment(const Name *name)
{
    return stem_ends_with(name, "__") && !strncmp(name->stem, "__i", 3) && name->stem[3] != 'n' &&
           name->stem[3] != 's';
}

static bool is_in_place(const Name *name)
{
    if (!strncmp(name->space, "_operator.", strlen("_operator.")))
        return false; /* and_, or_ and not_ avoid Python's keywords */
    return is_augmented_assignment(name) ||
           (stem_ends_with(name, "_") && !stem_ends_with(name, "__"));
}

static const Operator *find_exactly(const char *name)
{
    for (size_t g = 0; g < COUNT_OF(groups); g++)
        for (size_t i = 0; i < groups[g]->count; i++)
            if (!strcmp(groups[g]->rows[i].name, name))
                return &groups[g]->rows[i];
    return NULL;
}

/* Looks for the name with `prefix` and the bytes [start, end) of its stem as the stem. */
static const Operator *find_stem(const Name *name, const char *prefix, int start, int end)
{
    char text[MAX_NAME_BYTES + 1];
    int length = snprintf(text, sizeof text, "%.*s%s%.*s%s", name->space_length, name->space,
                          prefix, end - start, name->stem + start, name->overload);
    const Operator *row = find_exactly(text);
    text[(size_t)length - strlen(name->overload)] = '\0';
    return row ? row : find_exactly(text);
}

const Operator *operator_find(const char *text, Form *form)
{
    *form = FORM_PLAIN;
    if (strlen(text) > MAX_NAME_BYTES)
        return NULL;
    Name name = split_name(text);
    const Operator *row = find_stem(&name, "", 0, name.stem_length);
    if (row)
        return row;
    if (is_in_place(&name)) {
        *form = FORM_IN_PLACE;
        return is_augmented_assignment(&name) ? find_stem(&name, "__", 3, name.stem_length)
                                              : find_stem(&name, "", 0, name.stem_length - 1);
    }
    if (stem_ends_with(&name, "_copy")) {
        *form = FORM_COPY;
        row = find_stem(&name, "", 0, name.stem_length - (int)strlen("_copy"));
    }
    return row && row->aliases ? row : NULL;
}

static bool argument_has_effect(const Argument *argument)
{
    if (argument->kind == ARGUMENT_REGION)
        FOR_EACH_NODE (node, argument->region)
            if (node->op == OP_CALL && call_has_effect(node))
                return true;
    for (int i = 0; argument->kind == ARGUMENT_LIST && i < argument->count; i++)
        if (argument_has_effect(&argument->items[i]))
            return true;
    return false;
}

/* Overloads that fill several tensors are named for them, or have "out" in their name. */
static bool has_outputs(const Name *name)
{
    static const char *const overloads[] = {".values",     ".values_stable",
                                            ".dim_max",    ".dim_min",
                                            ".dim_values", ".output",
                                            ".U",          ".Q",
                                            ".X",          ".L",
                                            ".eigvals",    ".inverse"};
    for (size_t i = 0; i < COUNT_OF(overloads); i++)
        if (!strcmp(name->overload, overloads[i]))
            return true;
    return strstr(name->overload, ".out") || strstr(name->overload, "_out");
}

bool call_has_effect(const Node *node)
{
    Form form;
    Name name = split_name(node->attributes.name);
    const Operator *row = operator_find(node->attributes.name, &form);
    if (is_in_place(&name) || has_outputs(&name) || (row ? row->has_effect : !node->result_count))
        return true;
    for (int i = 0; i < node->attributes.argument_count; i++) {
        const Argument *argument = &node->attributes.arguments[i];
        if ((argument->name && !strcmp(argument->name, "out")) || argument_has_effect(argument))
            return true;
    }
    return false;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

const char *operator_listing(Context *context)
{
    LIST(const char *) names = {0};
    for (size_t g = 0; g < COUNT_OF(groups); g++)
        for (size_t i = 0; i < groups[g]->count; i++)
            PUSH(context, names, groups[g]->rows[i].name);
    if (names.count)
        qsort((void *)names.items, (size_t)names.count, sizeof *names.items, compare_names);
    Text text = text_new(context);
    for (int i = 0; i < names.count; i++)
        text_print(&text, "%s\n", names.items[i]);
    return text.data;
}
