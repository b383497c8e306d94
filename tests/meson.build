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
