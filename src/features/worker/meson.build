sources = files('pod_run.c', 'wait.c', 'worker.c')
