/* The routines for one type of key. sort.c includes this once for each. */

static inline Ordinal TYPED(ordinal_at)(const Key *keys, intptr_t position, bool descending)
{
    return TYPED(sort_ordinal)(keys[position]) ^ (0 - (Ordinal)descending);
}

/* Merges from[begin, middle) and from[middle, end) into to[begin, end). */
static void TYPED(merge)(int64_t *to, const int64_t *from, const Key *keys, intptr_t begin,
                         intptr_t middle, intptr_t end, bool descending)
{
    intptr_t left = begin;
    intptr_t right = middle;
    while (left < middle && right < end) {
        bool takes_right = TYPED(sort_ordinal)(keys[from[descending ? left : right]]) <
                           TYPED(sort_ordinal)(keys[from[descending ? right : left]]);
        to[begin++] = from[takes_right ? right : left];
        right += takes_right;
        left += !takes_right;
    }
    for (intptr_t rest = left < middle ? left : right; begin < end; begin++)
        to[begin] = from[rest++];
}

void TYPED(ingot_sort)(int64_t *positions, const Key *keys, int64_t *work, intptr_t n,
                       int32_t descending)
{
    bool starts_in_work = false;
    for (intptr_t run = 1; run < n; run *= 2)
        starts_in_work = !starts_in_work;
    int64_t *from = starts_in_work ? work : positions;
    for (intptr_t i = 0; i < n; i++)
        from[i] = i;
    for (intptr_t run = 1; run < n; run *= 2) {
        int64_t *to = from == work ? positions : work;
        for (intptr_t begin = 0; begin < n; begin += 2 * run)
            TYPED(merge)(to, from, keys, begin, begin + run < n ? begin + run : n,
                         begin + 2 * run < n ? begin + 2 * run : n, descending);
        from = to;
    }
}

/* Where one of the ordinals would be after sorting. */
static inline intptr_t TYPED(rank_among)(const Ordinal *ordinals, intptr_t n, intptr_t position)
{
    intptr_t rank = 0;
    for (intptr_t i = 0; i < n; i++)
        rank += (ordinals[i] < ordinals[position]) |
                ((ordinals[i] == ordinals[position]) & (i < position));
    return rank;
}

/* Sorts only the keys that differ from a common one, as the few that a mask has left do. */
static void TYPED(sort_around)(int64_t *positions, const Key *keys, int64_t *work, intptr_t n,
                               bool descending, Ordinal common)
{
    uint64_t *items = (uint64_t *)work;
    intptr_t count = 0, taken = 0, filled = 0;
    for (intptr_t i = 0; i < n; i++) {
        Ordinal ordinal = TYPED(ordinal_at)(keys, i, descending);
        if (ordinal != common)
            items[count++] = (uint64_t)ordinal << 32 | (uint64_t)i;
    }
    const uint64_t *sorted =
        count ? sort_items(items, (uint64_t *)positions, (uint32_t *)(work + n), count) : items;
    for (intptr_t i = 0; i < count; i++)
        items[i] = sorted[i];
    while (taken < count && items[taken] >> 32 < common)
        positions[filled++] = (uint32_t)items[taken++];
    for (intptr_t i = 0; i < n; i++)
        if (TYPED(ordinal_at)(keys, i, descending) == common)
            positions[filled++] = i;
    while (taken < count)
        positions[filled++] = (uint32_t)items[taken++];
}

/* Whether nearly all of a few evenly spaced keys are the one at `at`. */
static bool TYPED(is_common)(const Key *keys, intptr_t n, intptr_t at)
{
    int others = 0;
    for (intptr_t i = 0; i < SORT_FEW; i++)
        others += TYPED(ordinal_at)(keys, n / SORT_FEW * i, 0) != TYPED(ordinal_at)(keys, at, 0);
    return others <= SORT_FEW / 8;
}

static void TYPED(sort_few)(int64_t *positions, const Key *keys, intptr_t n, bool descending)
{
    Ordinal few[SORT_FEW];
    for (intptr_t i = 0; i < n; i++)
        few[i] = TYPED(ordinal_at)(keys, i, descending);
    intptr_t done = 0;
#ifdef INGOT_VECTORS
    typedef Ordinal Ordinals __attribute__((ext_vector_type(SORT_LANES), aligned(sizeof(Ordinal))));
    for (; done < n && n >= SORT_LANES; done += SORT_LANES) {
        intptr_t start = done + SORT_LANES <= n ? done : n - SORT_LANES;
        Ordinals own = *(const Ordinals *)(few + start), ranks = 0;
        Ordinals at = (Ordinals){0, 1, 2, 3, 4, 5, 6, 7} + (Ordinal)start;
        for (intptr_t i = 0; i < start; i++)
            ranks -= (Ordinals)(few[i] <= own);
        for (intptr_t i = start; i < start + SORT_LANES; i++)
            ranks -= (Ordinals)((few[i] < own) | ((few[i] == own) & ((Ordinal)i < at)));
        for (intptr_t i = start + SORT_LANES; i < n; i++)
            ranks -= (Ordinals)(few[i] < own);
        for (int lane = 0; lane < SORT_LANES; lane++)
            positions[ranks[lane]] = start + lane;
    }
#endif
    for (; done < n; done++)
        positions[TYPED(rank_among)(few, n, done)] = done;
}

/* An item is 32 bits of a key's distance from the least, above its position. */
void TYPED(ingot_sort_radix)(int64_t *positions, const Key *keys, int64_t *work, intptr_t n,
                             int32_t descending)
{
    if (n <= SORT_FEW) {
        TYPED(sort_few)(positions, keys, n, descending);
        return;
    }
    if (sizeof(Ordinal) == 4 && n >= SORT_BUCKETS && TYPED(is_common)(keys, n, n - 1)) {
        TYPED(sort_around)(positions, keys, work, n, descending,
                           TYPED(ordinal_at)(keys, n - 1, descending));
        return;
    }
    Ordinal least = sizeof(Ordinal) > 4 ? (Ordinal)-1 : 0, greatest = 0;
    for (intptr_t i = 0; i < n && sizeof(Ordinal) > 4; i++) {
        Ordinal ordinal = TYPED(ordinal_at)(keys, i, descending);
        least = ordinal < least ? ordinal : least;
        greatest = ordinal > greatest ? ordinal : greatest;
    }
    uint64_t *items = (uint64_t *)positions;
    for (int shift = 0; shift <= ((uint64_t)(greatest - least) >> 32 ? 32 : 0); shift += 32) {
        for (intptr_t i = 0; i < n; i++) {
            intptr_t at = shift ? (intptr_t)positions[i] : i;
            uint64_t distance = TYPED(ordinal_at)(keys, at, descending) - least;
            items[i] = distance >> shift << 32 | (uint64_t)at;
        }
        const uint64_t *sorted = sort_items(items, (uint64_t *)work, (uint32_t *)(work + n), n);
        for (intptr_t i = 0; i < n; i++)
            positions[i] = (uint32_t)sorted[i];
    }
}

/* What the heap holds for a position. Where there is room, its ordinal lies above it. */
static inline uint64_t TYPED(heap_item)(const Key *keys, intptr_t at, bool descending, bool packs)
{
    return (packs ? (uint64_t)TYPED(ordinal_at)(keys, at, descending) << 32 : 0) | (uint64_t)at;
}

static inline bool TYPED(comes_after)(const Key *keys, uint64_t x, uint64_t y, bool descending,
                                      bool packs)
{
    if (packs)
        return x > y;
    Ordinal first = TYPED(ordinal_at)(keys, (intptr_t)x, descending);
    Ordinal second = TYPED(ordinal_at)(keys, (intptr_t)y, descending);
    return (first > second) | ((first == second) & (x > y));
}

/* Puts `item` into the hole of a heap whose top comes last. */
static void TYPED(sift)(uint64_t *heap, intptr_t count, intptr_t hole, uint64_t item,
                        const Key *keys, bool descending, bool packs)
{
    for (intptr_t child; (child = 2 * hole + 1) < count; hole = child) {
        intptr_t sibling = child + (child + 1 < count);
        child += TYPED(comes_after)(keys, heap[sibling], heap[child], descending, packs);
        if (TYPED(comes_after)(keys, item, heap[child], descending, packs))
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = item;
}

void TYPED(ingot_sort_first)(int64_t *positions, const Key *keys, intptr_t count, intptr_t n,
                             int32_t descending)
{
    if (count <= 0)
        return;
#ifdef FIRST_BY_PASSES
    if (n >= SORT_LANES && n <= SORT_SHORT) {
        FIRST_BY_PASSES(positions, keys, count, (int32_t)n, descending);
        return;
    }
#endif
    bool packs = sizeof(Ordinal) == 4 && (uint64_t)n <= UINT32_MAX;
    uint64_t *heap = (uint64_t *)positions, mask = packs ? UINT32_MAX : UINT64_MAX;
    for (intptr_t i = count; i--;)
        TYPED(sift)(heap, count, i, TYPED(heap_item)(keys, i, descending, packs), keys, descending,
                    packs);
    Ordinal last = TYPED(ordinal_at)(keys, (intptr_t)(heap[0] & mask), descending);
    for (intptr_t i = count; i < n;) {
        intptr_t end = n;
#ifdef BLOCK_LOSES
        while (n - i >= SORT_BLOCK && BLOCK_LOSES(keys + i, keys[heap[0] & mask], descending))
            i += SORT_BLOCK;
        end = n - i > SORT_BLOCK ? i + SORT_BLOCK : n;
#endif
        for (; i < end; i++) {
            if (TYPED(ordinal_at)(keys, i, descending) >= last)
                continue;
            TYPED(sift)(heap, count, 0, TYPED(heap_item)(keys, i, descending, packs), keys,
                        descending, packs);
            last = TYPED(ordinal_at)(keys, (intptr_t)(heap[0] & mask), descending);
        }
    }
    while (count--) {
        uint64_t top = heap[0];
        TYPED(sift)(heap, count, 0, heap[count], keys, descending, packs);
        heap[count] = top & mask;
    }
}

/* Quickselect, which keeps only the side that holds the rank. Leaves the rank among equals. */
static Ordinal TYPED(ordinal_of_rank)(Ordinal *ordinals, intptr_t n, intptr_t *rank)
{
    Ordinal low = 0, high = (Ordinal)-1;
    for (int round = 0;; round++) {
        Ordinal pivot = round < SORT_LUCKY_ROUNDS ? ordinals[n / 2] : low + (high - low) / 2;
        intptr_t below = 0, through = 0, kept = 0;
        for (intptr_t i = 0; i < n; i++) {
            below += ordinals[i] < pivot;
            through += ordinals[i] <= pivot;
        }
        if (*rank < below) {
            high = pivot - 1;
        } else if (*rank >= through) {
            low = pivot + 1;
            *rank -= through;
        } else {
            *rank -= below;
            return pivot;
        }
        for (intptr_t i = 0; i < n; i++) {
            Ordinal ordinal = ordinals[kept] = ordinals[i];
            kept += ordinal - low <= high - low;
        }
        n = kept;
    }
}

void TYPED(ingot_sort_select)(int64_t *position, const Key *keys, void *work, intptr_t rank,
                              intptr_t n, int32_t descending)
{
    Ordinal *ordinals = work;
    for (intptr_t i = 0; i < n; i++)
        ordinals[i] = TYPED(ordinal_at)(keys, i, descending);
    intptr_t at = 0;
#ifdef INGOT_VECTORS
    if (n <= SORT_FEW_SELECTED) {
        for (intptr_t i = 0; i < n; i++)
            at += i * (TYPED(rank_among)(ordinals, n, i) == rank);
        *position = at;
        return;
    }
#endif
    Ordinal found = TYPED(ordinal_of_rank)(ordinals, n, &rank);
    while (TYPED(ordinal_at)(keys, at, descending) != found || rank--)
        at++;
    *position = at;
}

#undef TYPED
#undef Key
#undef Ordinal
#undef BLOCK_LOSES
#undef FIRST_BY_PASSES
