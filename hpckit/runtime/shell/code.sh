#!/usr/bin/env bash
# Records the state of the code in WORKDIR at the start of an attempt. The job goes on whatever happens here.
#
#   code.sh ATTEMPT_DIR WORKDIR SUBMITTED_DIR      the last is the run, or its sweep

set +eu
attempt=$1 submitted=$3/code.sha256
cd "$2" || exit

if [[ -s $submitted ]]; then
  cut -c67- "$submitted" | xargs -d '\n' sha256sum 2>/dev/null | grep -avxFf "$submitted" >"$attempt/code.sha256"
fi

git=(timeout 60 git -c core.fsmonitor= --no-optional-locks)
[[ $2/ != "$3"/code/* ]] || exit 0 # a snapshot is its own record
top=$("${git[@]}" rev-parse --show-toplevel 2>/dev/null) || exit 0
[[ $top -ef . ]] || ! "${git[@]}" check-ignore -q . || exit 0 # as an unpacked run's code is: no part of that repository
cd "$top" || exit 0
commit=$("${git[@]}" rev-parse --verify --quiet HEAD) || exit 0
changes=$("${git[@]}" status --porcelain --untracked-files=normal --ignore-submodules=none) || exit 0
dirty=false
[[ -z $changes ]] || dirty=true
echo "{\"commit\": \"$commit\", \"dirty\": $dirty}" >"$attempt/git.json"
$dirty || exit 0

umask 077 # the diff may quote files that colleagues cannot read
diff=(diff --no-color --no-ext-diff --no-textconv --src-prefix=a/ --dst-prefix=b/)
{
  "${git[@]}" "${diff[@]}" --submodule=diff HEAD
  "${git[@]}" ls-files -z --others --exclude-standard -- '*.py' '*.sh' '*.yaml' '*.yml' '*.toml' | head -z -n 200 |
    xargs -0 -r -n 1 "${git[@]}" "${diff[@]}" --no-index -- /dev/null 2>/dev/null
} | head -c 10M >"$attempt/code.diff"
