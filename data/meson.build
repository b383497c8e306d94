foreach name : ['fetch.cjs', 'policy.schema.json', 'prices.json']
  import('fs').copyfile(name)
endforeach
