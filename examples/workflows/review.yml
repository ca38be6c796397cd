# foxden workflow examples/workflows/review.yml -i base=main
name: review
description: Three readings of one diff at once, and then one list of what to change.
inputs:
  - name: base
    default: HEAD
outputs:
  - name: review
    from: verdict
steps:
  - id: diff
    type: shell
    command: git diff ${base} --
  - id: has_changes
    type: guardrail
    condition: ${diff} != ""
    message: Nothing differs from ${base}.
  - id: bugs
    type: llm
    prompt: "List the bugs in this change, each with its file. Say so if there are none.\n\n${diff}"
  - id: security
    type: llm
    prompt: "List the security faults in this change, each with its file. Say so if there are none.\n\n${diff}"
  - id: tests
    type: llm
    prompt: "List what this change does that its tests leave unchecked.\n\n${diff}"
  - id: verdict
    type: llm
    prompt: Merge these reviews into one short list, with the gravest point first.
    context: ["${bugs}", "${security}", "${tests}"]
