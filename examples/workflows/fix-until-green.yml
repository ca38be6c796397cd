# foxden -m auto-edit workflow examples/workflows/fix-until-green.yml -i test="cargo test"
name: fix-until-green
description: Run a command, and while it fails, give its output to an agent.
inputs:
  - name: test
    description: A command of plain words that must pass
    required: true
steps:
  - id: green
    type: until
    until: success(check)
    max_iterations: 4
    do:
      - id: check
        type: shell
        command: sh -c "${test}"
      - id: red
        type: condition
        if: failed(check)
        then:
          - id: fix
            type: agent
            check: sh -c "${test}"
            task: |
              Fix what makes `${test}` fail:
              ${check}
