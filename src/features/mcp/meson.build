sources = files('request.c', 'server.c', 'tools.c')
