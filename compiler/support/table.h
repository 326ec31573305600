/* A hash table from byte strings to pointers, in a context's memory. It copies its keys. It has no
 * iteration, so that no output can depend on addresses. */
#ifndef INGOT_SUPPORT_TABLE_H
#define INGOT_SUPPORT_TABLE_H

#include "support/context.h"

typedef struct Table Table;

Table *table_new(Context *context);

/* Absent keys give NULL. */
void *table_get(const Table *table, const void *key, size_t key_bytes);
void table_set(Table *table, const void *key, size_t key_bytes, const void *value);

void *table_get_string(const Table *table, const char *key);
void table_set_string(Table *table, const char *key, const void *value);
void *table_get_pointer(const Table *table, const void *key);
void table_set_pointer(Table *table, const void *key, const void *value);

/* The same on every little-endian host. Chain calls through `seed`. */
uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t length);

#endif
