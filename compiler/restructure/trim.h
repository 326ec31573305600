/* Drops work that cannot show in any result. It runs after the state is laid out, because dropping
 * a use of the state earlier could change the stamp of blocks that users have saved. */
#ifndef INGOT_RESTRUCTURE_TRIM_H
#define INGOT_RESTRUCTURE_TRIM_H

#include "restructure/restructure.h"

/* Branches that no run takes, rows that nothing reads, and a cache's hidden slots. STAGE_PURE. */
void trim(const Schedule *schedule);

/* The last two. Each says whether it changed the program, which then needs simplifying. */
bool trim_rows(Program *program);
bool trim_caches(const Schedule *schedule);

#endif
