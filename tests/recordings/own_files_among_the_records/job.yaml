name: counting
command: python /home/user/hpckit/tests/programs/counting.py; cd $HPCKIT_RUN_DIR/attempts/0; printf '{"torn' >mine.jsonl
time: 00:04:00
workdir: /home/user/project
