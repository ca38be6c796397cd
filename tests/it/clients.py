"""Jobs for the official OpenAI and Ollama clients. Usage: clients.py ADDRESS JOB"""

import json
import sys

import ollama
import openai

ADDRESS, JOB = sys.argv[1:]
OPENAI = openai.OpenAI(base_url=f"http://{ADDRESS}/v1", api_key="none", max_retries=0)
OLLAMA = ollama.Client(f"http://{ADDRESS}")
READ = {"name": "read", "parameters": {"type": "object", "properties": {"path": {"type": "string"}}}}


def tools():
    """Each protocol, streamed and whole, against a scripted model that reads a file and says what is in it."""
    ask = {"role": "user", "content": "What does a say?"}
    common = {"model": "foxden", "tools": [{"type": "function", "function": READ | {"strict": True}}]}
    with OPENAI.chat.completions.stream(messages=[ask], **common) as stream:
        message = stream.get_final_completion().choices[0].message
    assert message.content == "Looking" and json.loads(message.tool_calls[0].function.arguments) == {"path": "a"}
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "hello"}
    done = OPENAI.chat.completions.create(messages=[ask, message, result], **common)
    assert done.choices[0].message.content == "It says hello" and done.usage.completion_tokens == 20

    parts = list(OLLAMA.chat(messages=[ask], stream=True, **common))
    calls = [call for part in parts for call in part.message.tool_calls or []]
    assert calls[0].function.arguments == {"path": "a"} and parts[0].message.thinking == "Hmm"
    turns = [ask, {"role": "assistant", "tool_calls": calls}, {"role": "tool", "tool_name": "read", "content": "hello"}]
    done = OLLAMA.chat(messages=turns, **common)
    assert done.message.content == "It says hello" and done.eval_count == 20

    common["tools"] = [{"type": "function", **READ}]
    with OPENAI.responses.stream(input=[ask], **common) as stream:
        first = stream.get_final_response()
    assert [item.type for item in first.output] == ["reasoning", "message", "function_call"]
    result = {"type": "function_call_output", "call_id": first.output[2].call_id, "output": "hello"}
    done = OPENAI.responses.create(input=[result], previous_response_id=first.id, **common)
    assert done.output_text == "It says hello" and done.usage.output_tokens == 20

    assert [model.id for model in OPENAI.models.list()] == [model.model for model in OLLAMA.list().models]
    assert "tools" in OLLAMA.show("foxden").capabilities


def real():
    """A real model, too small to keep to a schema or to call a tool unless its decoding is constrained."""
    ask = [{"role": "user", "content": "Is snow cold?"}]
    schema = {"type": "object", "properties": {"cold": {"type": "boolean"}}, "required": ["cold"]}
    schema["additionalProperties"] = False
    common = {"model": "foxden", "messages": ask, "temperature": 0, "max_tokens": 120}
    wanted = {"type": "json_schema", "json_schema": {"name": "verdict", "schema": schema}}
    assert "cold" in json.loads(
        OPENAI.chat.completions.create(response_format=wanted, **common).choices[0].message.content
    )
    tool = {"type": "function", "function": {"name": "judge", "parameters": schema}}
    forced = OPENAI.chat.completions.create(tools=[tool], tool_choice="required", **common).choices[0]
    assert "cold" in json.loads(forced.message.tool_calls[0].function.arguments)
    parts = OLLAMA.chat("foxden", ask, format=schema, stream=True, options={"temperature": 0, "num_predict": 40})
    assert "cold" in json.loads("".join(part.message.content for part in parts))
    short = OLLAMA.generate("foxden", "Tell a long story.", options={"temperature": 0, "num_predict": 4})
    assert (short.done_reason, short.eval_count) == ("length", 4)


{"tools": tools, "real": real}[JOB]()
print("finished")
