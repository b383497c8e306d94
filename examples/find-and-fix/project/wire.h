/* A tiny wire format. It has planted bugs: do not use it. */
#include <stddef.h>

/* A field is a length byte and that many bytes. Returns it as a new string, or NULL if it is malformed. */
char *wire_field(const unsigned char *data, size_t size);
/* Decodes backslash escapes in place. */
void wire_unescape(char *text);
unsigned wire_checksum(const unsigned char *data, size_t size);
