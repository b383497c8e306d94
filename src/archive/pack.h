/* A tree as a tar archive. The same tree gives the same bytes. */
#pragma once

/* Describes its error. */
int pack(int root, int to);
