check:
	cc -g -fsanitize=address -o /tmp/parse parse.c
	/tmp/parse colour=red a_rather_long_setting_name=1
