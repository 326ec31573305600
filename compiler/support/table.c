/* Open addressing with linear probing. */
#include "support/table.h"

#include <string.h>

typedef struct {
    uint64_t hash;
    const void *key; /* NULL marks a free slot */
    size_t key_bytes;
    const void *value;
} Slot;

struct Table {
    Context *context;
    Slot *slots;
    size_t count, capacity;
};

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return hash ^ (hash >> 29);
}

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t length)
{
    const char *next = bytes;
    uint64_t hash = mix(seed, length + 1), word = 0;
    for (; length >= sizeof word; length -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = mix(hash, word);
    }
    word = 0;
    if (length)
        memcpy(&word, next, length);
    return mix(mix(hash, word), 0);
}

Table *table_new(Context *context)
{
    Table *table = NEW(context, Table);
    *table = (Table){context, NEW_ARRAY(context, Slot, 8), 0, 8};
    return table;
}

static Slot *find(const Table *table, uint64_t hash, const void *key, size_t key_bytes)
{
    for (size_t i = hash;; i++) {
        Slot *slot = &table->slots[i & (table->capacity - 1)];
        if (!slot->key || (slot->hash == hash && slot->key_bytes == key_bytes &&
                           memcmp(slot->key, key, key_bytes) == 0))
            return slot;
    }
}

static void grow(Table *table)
{
    Table old = *table;
    table->slots = NEW_ARRAY(table->context, Slot, 2 * old.capacity);
    table->capacity *= 2;
    for (const Slot *slot = old.slots; slot < old.slots + old.capacity; slot++)
        if (slot->key)
            *find(table, slot->hash, slot->key, slot->key_bytes) = *slot;
}

void *table_get(const Table *table, const void *key, size_t key_bytes)
{
    return (void *)find(table, hash_bytes(0, key, key_bytes), key, key_bytes)->value;
}

void table_set(Table *table, const void *key, size_t key_bytes, const void *value)
{
    if (3 * (table->count + 1) > 2 * table->capacity)
        grow(table);
    uint64_t hash = hash_bytes(0, key, key_bytes);
    Slot *slot = find(table, hash, key, key_bytes);
    if (!slot->key) {
        *slot = (Slot){hash, duplicate(table->context, key, key_bytes, 1), key_bytes, NULL};
        table->count++;
    }
    slot->value = value;
}

void *table_get_string(const Table *table, const char *key)
{
    return table_get(table, key, strlen(key));
}

void table_set_string(Table *table, const char *key, const void *value)
{
    table_set(table, key, strlen(key), value);
}

void *table_get_pointer(const Table *table, const void *key)
{
    return table_get(table, (const void *)&key, sizeof key);
}

void table_set_pointer(Table *table, const void *key, const void *value)
{
    table_set(table, (const void *)&key, sizeof key, value);
}
