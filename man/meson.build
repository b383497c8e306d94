python = find_program('python3')
scdoc = find_program('scdoc')

commands = custom_target(output: 'commands.json', command: [cordon, '__describe'], capture: true)

foreach page, source : {'cordon.1': commands, 'cordon.yaml.5': files('../data/policy.schema.json')}
  text = custom_target(
    output: page + '.filled',
    command: [python, '-B', files('fill.py', page + '.scd'), source],
    capture: true,
  )
  custom_target(input: text, output: page, command: scdoc, feed: true, capture: true, build_by_default: true)
endforeach
