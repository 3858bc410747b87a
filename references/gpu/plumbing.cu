// Kernels that move and search arrays. They do no arithmetic on values.

// Per axis, `axes` holds: the extent, then for the source and the target a stride and the address
// of a table of positions, or 0 for none.
extern "C" __global__ void copy(word count, word size, word source, word target, word rank, word axes) {
    EACH_TASK(task, count) {
        word rest = task, from = source, to = target;
        for (word axis = rank - 1; axis >= 0; axis--) {
            const word *a = (const word *)axes + 5 * axis;
            word i = rest % a[0];
            rest /= a[0];
            from += a[1] * (a[2] ? ((const word *)a[2])[i] : i);
            to += a[3] * (a[4] ? ((const word *)a[4])[i] : i);
        }
        write_bits(size, to, read_bits(size, from));
    }
}

// The summary of all the flags, and of the errors of elements that have all the flags `all_of`.
extern "C" __global__ void survey(word count, word flags, word ulps, word all_of, word summary) {
    bits seen = 0, largest = 0;
    EACH_TASK(task, count) {
        bits own = flags ? ((const unsigned char *)flags)[task] : 0;
        seen |= own;
        if (ulps && (own & all_of) == (bits)all_of) {
            bits error = (((const unsigned *)ulps)[task] & 0x7fffffffU) + 1ULL;
            largest = error > largest ? error : largest;
        }
    }
    summarise(summary, seen, largest);
}

// `first` gets count less the first position whose error is the one that `survey` found.
extern "C" __global__ void locate(word count, word flags, word ulps, word all_of, word error, word first) {
    EACH_TASK(task, count) {
        bool has_flags = (((const unsigned char *)flags)[task] & all_of) == all_of;
        if (has_flags && (((const unsigned *)ulps)[task] & 0x7fffffffU) + 1LL == error) {
            atomicMax((bits *)first, (bits)(count - task));
            return;
        }
    }
}

// found[0] counts the elements with one of the flags `any_of`, until it is past `most`. Their positions follow.
extern "C" __global__ void collect(word count, word flags, word any_of, word most, word found) {
    EACH_TASK(task, count) {
        if (((const unsigned char *)flags)[task] & any_of) {
            bits turn = atomicAdd((bits *)found, 1ULL);
            if (turn >= (bits)most) return;
            ((word *)found)[turn + 1] = task;
        }
    }
}

// An unsigned integer that orders as the value does, NaN last. `infinity` is 0 for integers.
// With `by_value`, zeros are equal whatever their sign, and so are NaNs.
INLINE bits sort_key(bits x, bits sign, bits infinity, bool by_value) {
    if (!infinity) return x ^ sign;
    bits size = x & (sign - 1);
    if (size > infinity) return by_value ? 2 * sign - 1 : x | sign;
    return x & sign && (size || !by_value) ? ~x & (sign - 1) : x | sign;
}

// One round of a stable merge sort of rows: each element finds its place among the neighbouring run.
// If `origins` is given, it says where each element started, and moves along with it.
extern "C" __global__ void merge_runs(word count, word length, word run, word size, word sign, word infinity,
                                      word source, word target, word origins, word moved_origins) {
    EACH_TASK(task, count) {
        word at = task % length, row = task - at, pair = at / (2 * run) * (2 * run);
        bool is_left = at < pair + run;
        word start = is_left ? pair + run : pair, low = start;
        word high = start + run < length ? start + run : length;
        bits x = read_bits(size, source + size * task), key = sort_key(x, sign, infinity, origins != 0);
        while (low < high) {
            word middle = (low + high) / 2;
            bits other = sort_key(read_bits(size, source + size * (row + middle)), sign, infinity, origins != 0);
            if (other < key || (other == key && !is_left)) low = middle + 1;
            else high = middle;
        }
        word place = row + (is_left ? at : at - run) + (low - start);
        write_bits(size, target + size * place, x);
        if (origins) ((word *)moved_origins)[place] = run == 1 ? at : ((const word *)origins)[task];
    }
}

extern "C" __global__ void rank(word count, word length, word origins, word ranks) {
    EACH_TASK(task, count) {
        word at = task % length;
        ((word *)ranks)[task - at + (length == 1 ? 0 : ((const word *)origins)[task])] = at;
    }
}
