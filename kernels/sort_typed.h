/* The sort for one type of key. sort.c includes this once for each. */

static inline bool TYPED(is_below)(Key x, Key y)
{
    return x < y || (IS_NAN(y) && !IS_NAN(x));
}

/* Merges from[begin, middle) and from[middle, end) into to[begin, end). */
static void TYPED(merge)(int64_t *to, const int64_t *from, const Key *keys, intptr_t begin,
                         intptr_t middle, intptr_t end, bool descending)
{
    intptr_t left = begin;
    intptr_t right = middle;
    while (left < middle && right < end) {
        Key first = keys[from[descending ? left : right]];
        Key second = keys[from[descending ? right : left]];
        bool takes_right = TYPED(is_below)(first, second);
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

#undef TYPED
#undef Key
#undef IS_NAN
