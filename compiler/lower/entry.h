/* The body of an entry point being built: what lower.c shares with lower_control.c. */
#ifndef INGOT_LOWER_ENTRY_H
#define INGOT_LOWER_ENTRY_H

#include "lower/lowering.h"

typedef struct {
    Lowering *lowering;
    Context *context;
    Entry *entry;
    Instruction *run, *arenas[MAX_ARENAS], *state, *weights, *tensors, *numbers;
    Instruction *frame;
    Table *offsets;        /* from a Buffer to its Size, where the inputs' sizes vary */
    bool *has_capacity;    /* by output: it has been checked */
    bool has_written;      /* to the state or an input */
    int cancelled_site[2]; /* by has_written; 0 until needed */
    LIST(int) step_times;
} EntryBuilder;

Instruction *entry_pointer(EntryBuilder *e, LoopBuilder *b, Address address);
Instruction *entry_value_pointer(EntryBuilder *e, LoopBuilder *b, const Value *value);
/* Ends the run unless `condition` is 1. */
void entry_require(EntryBuilder *e, LoopBuilder *b, Size condition, CheckKind kind,
                   const char *message);
void entry_copy(EntryBuilder *e, LoopBuilder *b, const Value *to, const Value *from);
void entry_lower_region(EntryBuilder *e, LoopBuilder *b, const Region *region);

/* Read, check, compact, random, if, loop and external, which run in the entry point itself. */
void entry_lower_control(EntryBuilder *e, LoopBuilder *b, const Node *node);
void entry_lower_external(EntryBuilder *e, LoopBuilder *b, const Node *node);

#endif
