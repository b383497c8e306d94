fuzzers = []
foreach name : ['gitindex', 'hello', 'http', 'policy', 'reply', 'request']
  fuzzers += executable('fuzz-' + name, name + '.c', dependencies: proxy, link_args: '-fsanitize=fuzzer')
endforeach
alias_target('fuzzers', fuzzers)
