python /home/user/hpckit/tests/programs/counting.py; truncate -s -20 $HPCKIT_RECORD.*.metrics.jsonl
