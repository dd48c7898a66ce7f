/*
 * Three changes to Lua 5.1. `lua.h` includes this file as LUA_USER_H, and each of Lua's source files
 * identifies itself with a macro such as `lstring_c`.
 *
 * 1. The hash of a string covers all of its bytes. Lua samples at most 31, so long strings that
 *    differ elsewhere share one hash chain, and creating n of them takes O(n^2) time.
 * 2. Work inside Lua's C code counts towards the instruction hook, which polls for SCRIPT KILL.
 * 3. An integer below 2^53, such as a fencing token, converts to a string with all of its digits.
 *    Lua rounds to 14.
 */

#if defined(ltablib_c) || defined(lstring_c)

/* The internal headers need these types, which `lua.h` declares only after including this file. */
typedef LUA_NUMBER lua_Number;
typedef struct lua_Debug lua_Debug;
typedef void (*lua_Hook)(lua_State *L, lua_Debug *frame);

#include "lstate.h"

#endif

#ifdef lvm_c

#include <stdio.h>

/* Below this magnitude, a double represents every integer exactly. */
#define EXACT_INTEGER_LIMIT 9007199254740992.0

/* `buffer` has LUAI_MAXNUMBER2STR bytes. Up to 14 digits, both formats give the same text. */
static void format_number(char *buffer, double number) {
    int is_exact_integer = number > -EXACT_INTEGER_LIMIT && number < EXACT_INTEGER_LIMIT &&
                           number == (double)(long long)number;
    snprintf(buffer, LUAI_MAXNUMBER2STR, is_exact_integer ? "%.16g" : LUA_NUMBER_FMT, number);
}

/* `tostring`, `..` and every implicit conversion use this macro. */
#undef lua_number2str
#define lua_number2str(buffer, number) format_number(buffer, number)

#endif

#ifdef ltablib_c

LUA_API int lua_checkstack(lua_State *L, int slot_count);

/* Counts one instruction, and calls the hook if it is due. The hook may raise an error. */
static inline void count_instruction(lua_State *L) {
    if (--L->hookcount == 0) {
        L->hookcount = L->basehookcount;
        /* A hook may assume as many free stack slots as a C function. */
        if (lua_checkstack(L, LUA_MINSTACK)) {
            L->hook(L, NULL);
        }
    }
}

/* Every loop of the table library makes one of these calls per element. */
#define lua_rawgeti(L, table, index) (count_instruction(L), lua_rawgeti(L, table, index))
#define lua_next(L, table) (count_instruction(L), lua_next(L, table))

#endif

#ifdef lstring_c

#include <stdint.h>

#include "lstring.h"

/*
 * Shorter strings keep Lua's own hash function. It determines the order of `pairs` and of the keys
 * in `cjson.encode`, which therefore matches Redis.
 */
#define MIN_LONG_STRING_BYTES 32

/* Creating this many bytes of a string counts as one instruction. */
#define BYTES_PER_INSTRUCTION 32

/* Defined in `src/raw/hash.rs`. */
uint32_t latchdb_hash_long_string(const char *bytes, size_t len);

/* Defined in `lstring.c`: allocates a string and adds it to the string table. */
static TString *newlstr(lua_State *L, const char *bytes, size_t len, unsigned int hash);

/* For code that must not raise an error: if the hook becomes due, the next instruction calls it. */
static void count_instructions_deferred(lua_State *L, size_t count) {
    L->hookcount = count < (size_t)L->hookcount ? L->hookcount - (int)count : 1;
}

static unsigned int hash_string(const char *bytes, size_t len) {
    if (len >= MIN_LONG_STRING_BYTES) {
        return latchdb_hash_long_string(bytes, len);
    }
    unsigned int hash = (unsigned int)len;
    while (len > 0) {
        hash ^= (hash << 5) + (hash >> 2) + (unsigned char)bytes[--len];
    }
    return hash;
}

/* Returns the interned string with these contents, creating it if necessary. */
TString *luaS_newlstr(lua_State *L, const char *bytes, size_t len) {
    global_State *global = G(L);
    unsigned int hash = hash_string(bytes, len);
    size_t instruction_count = len / BYTES_PER_INSTRUCTION;

    GCObject *object = global->strt.hash[lmod(hash, global->strt.size)];
    for (; object != NULL; object = object->gch.next, instruction_count++) {
        const TString *string = &object->ts;
        if (string->tsv.hash == hash && string->tsv.len == len &&
            memcmp(getstr(string), bytes, len) == 0) {
            break;
        }
    }
    count_instructions_deferred(L, instruction_count);

    if (object == NULL) {
        return newlstr(L, bytes, len, hash);
    }
    /* An unreachable string that has not been swept yet becomes live again. */
    if (isdead(global, object)) {
        changewhite(object);
    }
    return &object->ts;
}

/* Renames the definition that follows in `lstring.c`. Nothing calls it. */
#define luaS_newlstr latchdb_unused_newlstr

#endif
