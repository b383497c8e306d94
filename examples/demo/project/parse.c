/* Prints the name in a line of the form "name=value". */
#include <stdio.h>
#include <string.h>

static void print_name(const char *line)
{
    char name[16];
    size_t length = strcspn(line, "=");
    memcpy(name, line, length);
    name[length] = '\0';
    printf("name: %s\n", name);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        print_name(argv[i]);
    return 0;
}
