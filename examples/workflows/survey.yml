# foxden workflow examples/workflows/survey.yml
name: survey
description: Sum up a git repository. It needs no model, changes nothing, and runs its steps side by side.
inputs:
  - name: since
    default: 30 days ago
outputs: [commits, authors, files, busiest]
steps:
  - id: commits
    type: shell
    command: git rev-list --count --since=${since} HEAD
  - id: authors
    type: shell
    command: git log --since=${since} --format=%aN | sort -u | wc -l
  - id: files
    type: shell
    command: git ls-files | wc -l
  - id: busiest
    type: shell
    command: git log --since=${since} --format= --name-only | grep . | sort | uniq -c | sort -rn | head -5
