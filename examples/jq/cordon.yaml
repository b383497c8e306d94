# jq 1.6 on Debian 12, with its real build dependencies. Copy this file into jq's source tree, then:
#
#   cordon trust && cordon prepare
#   cordon run -- ./jq -n '"pinned" | test("^pin")'
version: 1
environment:
  base: {debian: bookworm}
  network: ["*.debian.org:80"]
  setup:
    # It sees none of the code, so an edit does not repeat it.
    - run: >
        apt-get update && apt-get install -y --no-install-recommends
        gcc libc6-dev make autoconf automake libtool bison flex libonig-dev git gdb
      files: []
    - autoreconf -i && ./configure --disable-maintainer-mode --disable-docs --disable-valgrind
    - make -j"$(nproc)"
  test:
    - tests/jqtest && tests/onigtest
defaults:
  checks: ["make && tests/jqtest"]
  protect: ["tests/**"]
