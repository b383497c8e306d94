foreach agent : ['claude', 'codex', 'gemini', 'goose', 'opencode', 'pi']
  import('fs').copyfile(agent + '.yaml')
endforeach
