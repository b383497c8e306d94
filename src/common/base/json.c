#include "common/base/json.h"

#include "common/base/text.h"

#include <sodium.h>
#include <stdio.h>

json_t *json_text(const char *bytes)
{
    if (!bytes)
        return json_null();
    if (utf8_valid(bytes, strlen(bytes)))
        return json_string_nocheck(bytes);
    AUTO_BUF struct buf visible = {0};
    text_add_visible(&visible, bytes, strlen(bytes), TEXT_KEEP_LAYOUT);
    return json_string(visible.data);
}

void json_set_text(json_t *object, const char *key, const char *bytes)
{
    json_object_set_new(object, key, json_text(bytes));
}

void json_set_number(json_t *object, const char *key, uint64_t value)
{
    json_object_set_new(object, key, json_integer(value > INT64_MAX ? INT64_MAX : (json_int_t)value));
}

static json_t *to_hex(const char *bytes, size_t length)
{
    AUTO_FREE char *hex = xcalloc(length * 2 + 1, 1);
    return json_string(sodium_bin2hex(hex, length * 2 + 1, (const unsigned char *)bytes, length));
}

static char *from_json(const json_t *value, bool is_hex)
{
    const char *text = json_string_value(value);
    if (!text || !is_hex)
        return text ? xstrdup(text) : NULL;
    size_t length = strlen(text);
    AUTO_FREE char *bytes = xcalloc(length / 2 + 1, 1);
    if (sodium_hex2bin((unsigned char *)bytes, length / 2, text, length, NULL, NULL, NULL) < 0)
        return NULL;
    return TAKE(bytes);
}

struct hex_key {
    char text[64];
};

static struct hex_key hex_key(const char *key)
{
    struct hex_key name;
    snprintf(name.text, sizeof name.text, "%s_hex", key);
    return name;
}

void json_set_bytes(json_t *object, const char *key, const char *bytes)
{
    json_set_text(object, key, bytes);
    if (bytes && !utf8_valid(bytes, strlen(bytes)))
        json_object_set_new(object, hex_key(key).text, to_hex(bytes, strlen(bytes)));
}

json_t *json_data(const struct buf *data)
{
    AUTO_BUF struct buf text = {0};
    if (utf8_valid(data->data ?: "", data->length))
        return json_stringn_nocheck(data->data ?: "", data->length);
    for (size_t at = 0, length; at < data->length; at += length ?: 1) {
        length = utf8_decode(data->data + at, data->length - at, &(uint32_t){0});
        buf_add(&text, length ? data->data + at : "\xef\xbf\xbd", length ?: 3);
    }
    return json_stringn_nocheck(text.data, text.length);
}

void json_set_data(json_t *object, const char *key, const struct buf *data)
{
    json_object_set_new(object, key, json_data(data));
    if (!utf8_valid(data->data ?: "", data->length))
        json_object_set_new(object, hex_key(key).text, to_hex(data->data, data->length));
}

void json_set_strv(json_t *object, const char *key, const struct strv *list)
{
    json_t *readable = json_array();
    bool exact = true;
    STRV_FOR_EACH (item, list) {
        json_array_append_new(readable, json_text(*item));
        exact = exact && utf8_valid(*item, strlen(*item));
    }
    json_object_set_new(object, key, readable);
    if (exact)
        return;
    json_t *hex = json_array();
    STRV_FOR_EACH (item, list)
        json_array_append_new(hex, to_hex(*item, strlen(*item)));
    json_object_set_new(object, hex_key(key).text, hex);
}

const char *json_get_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

const char *json_get_text_or_empty(const json_t *object, const char *key)
{
    return json_get_text(object, key) ?: "";
}

uint64_t json_get_number(const json_t *object, const char *key)
{
    json_int_t value = json_integer_value(json_object_get(object, key));
    return value < 0 ? 0 : (uint64_t)value;
}

char *json_get_bytes(const json_t *object, const char *key)
{
    const json_t *hex = json_object_get(object, hex_key(key).text);
    return from_json(hex ?: json_object_get(object, key), hex != NULL);
}

void json_get_strv(const json_t *object, const char *key, struct strv *list)
{
    const json_t *hex = json_object_get(object, hex_key(key).text);
    const json_t *array = hex ?: json_object_get(object, key);
    for (size_t i = 0; i < json_array_size(array); i++) {
        char *item = from_json(json_array_get(array, i), hex != NULL);
        if (item)
            strv_take(list, item);
    }
}

json_t *json_parse_object(const char *bytes, size_t length)
{
    json_t *value = json_loadb(bytes, length, JSON_REJECT_DUPLICATES, NULL);
    if (json_is_object(value))
        return value;
    json_decref(value);
    return NULL;
}

static int collect(const char *bytes, size_t length, void *out)
{
    /* jansson escapes every control character but DEL. */
    for (const char *del; (del = memchr(bytes, 0x7f, length));) {
        buf_add(out, bytes, (size_t)(del - bytes));
        buf_puts(out, "\\u007f");
        length -= (size_t)(del + 1 - bytes);
        bytes = del + 1;
    }
    buf_add(out, bytes, length);
    return 0;
}

static void render(struct buf *out, const json_t *value, size_t flags)
{
    json_dump_callback(value, collect, out, flags | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    buf_putc(out, '\n');
}

void json_add_line(struct buf *out, const json_t *value)
{
    json_add(out, value, JSON_ENSURE_ASCII);
    buf_putc(out, '\n');
}

void json_print(const json_t *value)
{
    AUTO_BUF struct buf out = {0};
    render(&out, value, JSON_INDENT(2));
    fputs(out.data, stdout);
}
