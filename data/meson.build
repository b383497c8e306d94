foreach name : ['fetch.cjs', 'policy.schema.json']
  import('fs').copyfile(name)
endforeach
