/* Printing a line of the transcript for people. Its messages are in the form of whichever API was used. */
#include "cli/cli.h"

#include "base/text.h"

#include <stdio.h>

static void print_text(const char *label, const char *text, size_t length)
{
    AUTO_BUF struct buf visible = {0};
    text_add_visible(&visible, text, length, TEXT_KEEP_LAYOUT);
    if (length == 0)
        return;
    fputs("  ", stdout);
    print_visible(label);
    fputs(":", stdout);
    for (char *rest = visible.data, *line; (line = strsep(&rest, "\n"));)
        printf("%s%s\n", line == visible.data ? " " : "    | ", line);
}

static void print_value(const char *label, const json_t *value)
{
    AUTO_BUF struct buf text = {0};
    json_add(&text, value, 0);
    print_text(label, text.data, text.length);
}

/* Goes down to the text. What has none is shown as it is, unless it is only an image's bytes. */
static void print_content(const char *label, const json_t *value)
{
    static const char *const keys[] = {"content", "parts", "text", "output"};
    for (size_t i = 0; i < json_array_size(value); i++)
        print_content(label, json_array_get(value, i));
    if (json_is_string(value))
        print_text(label, json_string_value(value), json_string_length(value));
    if (!json_is_object(value))
        return;
    const char *type = json_get_text_or_empty(value, "type");
    label = strstr(type, "tool_result") || has_suffix(type, "_output") ? "tool" : json_get_text(value, "role") ?: label;
    bool has_text = false;
    FOR_EACH (key, keys) {
        has_text |= json_object_get(value, *key) != NULL;
        print_content(label, json_object_get(value, *key));
    }
    if (strstr(type, "image") || json_object_get(value, "inlineData"))
        print_text(label, "(an image or a file)", strlen("(an image or a file)"));
    else if (json_object_get(value, "tool_calls") || (!has_text && !strstr(type, "tools")))
        print_value(label, json_object_get(value, "tool_calls") ?: value);
}

void print_transcript_line(const char *line, size_t length)
{
    static const char *const prompts[] = {"system", "instructions", "systemInstruction"};
    json_auto_t *entry = json_loadb(line, length, JSON_ALLOW_NUL, NULL);
    const json_t *calls = json_object_get(entry, "tool_calls");
    uint64_t earlier = json_get_number(entry, "earlier_messages");
    if (!json_is_object(entry)) {
        say("the transcript has a damaged line");
        return;
    }
    AUTO_BUF struct buf head = {0};
    buf_printf(&head, "%s %s %ju, %s", json_get_text_or_empty(entry, "time"),
               json_get_text_or_empty(entry, "type"), (uintmax_t)json_get_number(entry, "number"),
               json_get_text_or_empty(entry, "model"));
    if (earlier)
        buf_printf(&head, ", with %ju earlier message%s", (uintmax_t)earlier, plural(earlier));
    if (json_is_false(json_object_get(entry, "whole")))
        buf_printf(&head, ", not whole (status %ju)", (uintmax_t)json_get_number(entry, "status"));
    print_visible(head.data);
    putchar('\n');
    FOR_EACH (key, prompts)
        print_content("system", json_object_get(entry, *key));
    print_content("input", json_object_get(entry, "messages"));
    print_content("model", json_object_get(entry, "text"));
    for (size_t i = 0; i < json_array_size(calls); i++) {
        AUTO_FREE char *label = xformat("calls %s", json_get_text_or_empty(json_array_get(calls, i), "name"));
        print_value(label, json_object_get(json_array_get(calls, i), "input"));
    }
}
