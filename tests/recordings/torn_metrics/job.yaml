name: counting
command: python /home/user/hpckit/tests/programs/counting.py; truncate -s -20 $HPCKIT_RECORD.*.metrics.jsonl
time: 00:04:00
workdir: /home/user/project
