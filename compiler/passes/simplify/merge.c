/* Merges common subexpressions: a node gives way to an equal one that is in scope. */
#include "passes/simplify/rules.h"

enum { SMALL_CONSTANT_BYTES = 4096 };

/* Enough for any node whose operands and sizes are within the limits on rank. */
typedef struct {
    int count;
    uint64_t words[12 * MAX_RANK + SMALL_CONSTANT_BYTES / sizeof(uint64_t)];
} Key;

static void add_word(Key *key, uint64_t word)
{
    key->words[key->count++] = word;
}

static void add_sizes(Key *key, int count, const Size *sizes)
{
    add_word(key, (uint64_t)count);
    for (int i = 0; i < count; i++)
        add_word(key, (uintptr_t)sizes[i]);
}

/* Small constants of the compiler's own are told apart by content, and the rest by address. */
static void add_constant(Key *key, const Constant *constant)
{
    size_t bytes = array_bytes(&constant->array);
    bool by_content = !constant->name && !constant->is_packed && bytes <= SMALL_CONSTANT_BYTES;
    add_word(key, by_content ? 0 : (uintptr_t)constant);
    for (size_t i = 0; by_content && i < bytes; i++) {
        if (i % sizeof(uint64_t) == 0)
            add_word(key, 0);
        uint64_t *word = &key->words[key->count - 1];
        *word = *word << 8 | ((const uint8_t *)constant->array.data)[i];
    }
}

static void describe(Key *key, const Node *node)
{
    const Attributes *a = &node->attributes;
    key->count = 0;
    add_word(key, (uint64_t)node->op | (uint64_t)a->element << 8 | (uint64_t)a->fft << 16 |
                      (uint64_t)a->combines << 24 | (uint64_t)a->descending << 25 |
                      (uint64_t)a->factors << 26 | (uint64_t)a->axes << 32);
    add_word(key, (uint64_t)a->scalar.integer);
    add_word(key, (uintptr_t)a->size);
    add_sizes(key, a->size_count, a->sizes);
    for (int i = 0; i < 2 && a->maps[i]; i++) {
        add_sizes(key, a->maps[i]->rank, a->maps[i]->index);
        add_word(key, (uintptr_t)a->maps[i]->condition);
    }
    if (node->result_count && !node->symbol_count) {
        add_word(key, node->results[0]->dtype);
        add_sizes(key, node->results[0]->shape.rank, node->results[0]->shape.dims);
    }
    if (a->constant)
        add_constant(key, a->constant);
    for (int i = 0; i < node->operand_count; i++)
        add_word(key, (uintptr_t)node->operands[i]);
}

static bool is_in_scope(const Node *earlier, const Region *region)
{
    while (region != earlier->parent && region->owner)
        region = region->owner->parent;
    return region == earlier->parent;
}

bool merge_with_earlier(Simplifier *s, Builder *b, Node *node)
{
    if (node->region_count || node->op == OP_RANDOM || node->op == OP_EXTERNAL ||
        node->op == OP_COMMIT || node->op == OP_CLONE || node->op == OP_UNDEFINED ||
        node->attributes.size_count > MAX_RANK)
        return false;
    Key key;
    describe(&key, node);
    size_t bytes = (size_t)key.count * sizeof *key.words;
    const Node *earlier = table_get(s->known, key.words, bytes);
    if (!earlier || earlier == node || !is_in_scope(earlier, node->parent)) {
        table_set(s->known, key.words, bytes, node);
        return false;
    }
    if (node->symbol_count)
        replace_symbol(s, b, node->symbols[0], earlier->symbols[0]);
    if (node->result_count)
        replace_value(s, node->results[0], earlier->results[0]);
    return true;
}
