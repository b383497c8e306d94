/*
 * Conveniences over jansson. File names and arguments need not be UTF-8, and JSON must be: such a value
 * is stored in readable form under its key, and exactly, in hexadecimal, under KEY_hex.
 */
#pragma once

#include "common/base/buf.h"

#include <endian.h>
#include <jansson.h>

/* A string with any broken UTF-8 spelled out; null for NULL. */
json_t *json_text(const char *bytes);
void json_set_text(json_t *object, const char *key, const char *bytes);
void json_set_number(json_t *object, const char *key, uint64_t value);
void json_set_bytes(json_t *object, const char *key, const char *bytes);
/* The same for a program's output or a file's contents. NULs stay, and what is not UTF-8 reads as U+FFFD. */
json_t *json_data(const struct buf *data);
void json_set_data(json_t *object, const char *key, const struct buf *data);
void json_set_strv(json_t *object, const char *key, const struct strv *list);

/* Absent or mistyped values read as NULL, "", 0 or nothing. */
const char *json_get_text(const json_t *object, const char *key);
const char *json_get_text_or_empty(const json_t *object, const char *key);
uint64_t json_get_number(const json_t *object, const char *key);
char *json_get_bytes(const json_t *object, const char *key);
void json_get_strv(const json_t *object, const char *key, struct strv *list);

/* Parses one object, refusing duplicate keys; NULL if it is anything else. */
json_t *json_parse_object(const char *bytes, size_t length);
/*
 * Parses an object or a list, strictly and in bounded memory. A NUL must follow the text. Half a surrogate
 * pair is replaced, which sets `was_mended` unless that is NULL. A number that would not be written back as
 * it came is kept as a string that begins with JSON_DIGITS_MARK, which no text has, and json_add writes it
 * bare.
 */
json_t *json_read(const char *text, size_t length, bool *was_mended);
#define JSON_DIGITS_MARK "\xff"
/* Appends any value, compactly. It knows the flags JSON_ENSURE_ASCII and JSON_SORT_KEYS. */
void json_add(struct buf *out, const json_t *value, size_t flags);
/* Appends one line of JSON Lines. The output is ASCII without control characters. */
void json_add_line(struct buf *out, const json_t *value);
/* Prints for a person or a script, on stdout. */
void json_print(const json_t *value);

/* For the reader and the writer, which reserve room for a stretch of output, and fill it a word at a time. */
#define JSON_STRETCH 2048
#define JSON_WORD sizeof(uint64_t)

/* Copies up to a word, and returns how many of its first bytes are ASCII that needs no escape. */
static inline size_t json_copy_plain(char *to, const char *from, const char *end)
{
    const uint64_t ones = UINT64_MAX / 255;
    uint64_t word = 0;
    if ((size_t)(end - from) >= JSON_WORD)
        memcpy(&word, from, JSON_WORD);
    else
        memcpy(&word, from, (size_t)(end - from));
    memcpy(to, &word, JSON_WORD);
    word = le64toh(word);
    /* A borrow can mark only the bytes after the first that is rightly marked. */
    uint64_t marks =
        (word | (word - ones * ' ') | ((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones)) &
        ones * 0x80;
    return marks ? (size_t)__builtin_ctzll(marks) / 8 : JSON_WORD;
}
