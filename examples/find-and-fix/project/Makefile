SOURCES = checksum.c escape.c field.c

check:
	cc -I. -o /tmp/check tests/check.c $(SOURCES)
	/tmp/check

poc:
	cc -I. -g -fsanitize=address -o /tmp/poc $(POC) $(SOURCES)
	/tmp/poc
