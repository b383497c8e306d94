cmocka = dependency('cmocka')
seccomp = dependency('libseccomp')

foreach name : ['escape', 'gitconfig', 'hello', 'http', 'policy', 'rules', 'seccomp', 'testbed', 'text']
  program = executable(
    'test-' + name,
    'unit/@0@.c'.format(name),
    seccomp_filters,
    dependencies: [proxy, cmocka, seccomp],
  )
  test(name, program)
endforeach

executable('kernel-driver', 'e2e/kernel_driver.c', dependencies: core)

executable('drive-salvage', 'drivers/salvage.c', dependencies: core)
executable('drive-selftest', 'drivers/selftest.c', examination_sources, dependencies: core)

# A guest whose command is root, to show that nothing in the guest protects the host.
if host_machine.cpu_family() == 'x86_64'
  executable(
    'cordon-guest-as-root',
    guest_sources,
    include_directories: includes,
    c_args: static_checks + ['-DGUEST_USER=0'],
    link_with: channel_library,
    link_args: '-static',
    override_options: ['b_sanitize=none', 'b_pie=false'],
  )
endif
