python /home/user/hpckit/tests/programs/counting.py; cd $HPCKIT_RUN_DIR/attempts/0; printf '{"torn' >mine.jsonl
