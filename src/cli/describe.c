#include "cli/describe.h"

static json_t *describe(const struct command *command)
{
    json_t *options = json_array(), *examples = json_array();
    for (const struct option_row *row = command->options; row->name; row++)
        json_array_append_new(options, json_pack("{s:s, s:s?, s:s, s:b}", "name", row->name, "value",
                                                 row->value, "help", row->help, "repeats", row->repeats));
    for (const struct example *example = command->examples; example->line; example++)
        json_array_append_new(examples,
                              json_pack("{s:s, s:s}", "help", example->help, "line", example->line));
    return json_pack("{s:s, s:s, s:s, s:o, s:o}", "name", command->name, "operands", command->operands,
                     "summary", command->summary, "options", options, "examples", examples);
}

int describe_commands(const struct command *const *commands, size_t count)
{
    json_auto_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, describe(commands[i]));
    json_print(list);
    return 0;
}
