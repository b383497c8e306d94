foreach profile : ['claude.yaml']
  import('fs').copyfile(profile)
endforeach
