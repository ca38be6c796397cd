# foxden workflow examples/workflows/feature.yml -i idea="Export orders as CSV"
name: feature
description: From an idea to a specification that you approve, a swarm's verified change, and a review of it.
outputs: [spec, review]
steps:
  - id: idea
    type: input
    prompt: What should be built?
  - id: spec
    type: llm
    prompt: Write at most ten testable requirements for this feature. ${idea}
  - id: approve
    type: pause
    message: ${spec}
  - id: build
    type: swarm
    agents: 4
    task: "Build this, with tests: ${idea}\n\n${spec}"
  - id: second_look
    type: sub_workflow
    depends_on: build
    required: false
    workflow: review
