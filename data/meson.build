foreach name : ['debian-fetch', 'debian-install', 'fetch.cjs', 'kubernetes-rbac.yaml', 'policy.schema.json', 'prices.json']
  import('fs').copyfile(name)
endforeach
