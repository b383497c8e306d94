foreach name : ['debian-fetch', 'debian-install', 'fetch.cjs', 'policy.schema.json', 'prices.json']
  import('fs').copyfile(name)
endforeach
