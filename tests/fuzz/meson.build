fuzzers = []
foreach name : ['gitindex', 'hello', 'http', 'policy', 'reply', 'request']
  fuzzers += executable('fuzz-' + name, name + '.c', dependencies: proxy, link_args: '-fsanitize=fuzzer')
endforeach
foreach name : ['entry', 'kernel', 'packages']
  fuzzers += executable('fuzz-' + name, name + '.c', dependencies: archive, link_args: '-fsanitize=fuzzer')
endforeach
fuzzers += executable(
  'fuzz-channel',
  ['channel.c', session_source, channel_sources],
  dependencies: core,
  link_args: '-fsanitize=fuzzer',
)
alias_target('fuzzers', fuzzers)
