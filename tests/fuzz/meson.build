# Each fuzzer, with what it is linked to.
vm_channel = declare_dependency(
  link_with: [folder_libraries['confined/bridge'], folder_libraries['confined/channel']],
  dependencies: common,
)
fuzzers = []
foreach name, parts : {
  'bundle': everything,
  'channel': vm_channel,
  'crash': everything,
  'disk': helpers['disk'],
  'dockerfile': everything,
  'entry': helpers['archive'],
  'escape': everything,
  'frames': helpers['proxy'],
  'gitconfig': everything,
  'gitindex': everything,
  'hello': helpers['proxy'],
  'http': helpers['proxy'],
  'ignore': everything,
  'json': common,
  'kernel': helpers['archive'],
  'mcp': everything,
  'packages': helpers['archive'],
  'policy': everything,
  'reply': helpers['proxy'],
  'request': helpers['proxy'],
  'screen': helpers['screen'],
  'scrub': everything,
  'settings': everything,
  'tree': common,
}
  fuzzers += executable('fuzz-' + name, name + '.c', dependencies: parts, link_args: '-fsanitize=fuzzer')
endforeach
alias_target('fuzzers', fuzzers)
