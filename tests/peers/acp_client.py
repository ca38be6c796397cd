"""Is an editor to `foxden acp`, through the official ACP SDK. Arguments: the program, and its model's address."""

import asyncio
import contextlib
import logging
import os
import shutil
import sys
from pathlib import Path

import acp
from acp import schema

FOXDEN, MODEL = sys.argv[1:]
ROOT = Path.cwd()


class Fatal(logging.Handler):
    """The SDK only logs an update that does not fit its schema."""

    def emit(self, record):
        print(self.format(record), file=sys.stderr, flush=True)
        os._exit(1)


class Editor:
    def __init__(self):
        self.updates, self.asked, self.choice, self.running = [], [], "allow_once", asyncio.Event()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)
        if getattr(update, "status", None) == "in_progress":
            self.running.set()

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call)
        chosen = next(option.option_id for option in options if option.kind == self.choice)
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen))

    def all(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, speaker):
        return "".join(getattr(update.content, "text", "") for update in self.all(f"{speaker}_message_chunk"))

    def diffs(self):
        calls = self.all("tool_call") + self.all("tool_call_update")
        return [part for call in calls for part in call.content or [] if part.type == "diff"]


@contextlib.asynccontextmanager
async def connect():
    editor = Editor()
    spawned = acp.spawn_agent_process(editor, FOXDEN, "acp", "--endpoint", MODEL, env=os.environ, cwd=ROOT.parent)
    async with spawned as (agent, _):
        assert (await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)).agent_capabilities.load_session
        yield editor, agent


async def say(agent, session, text, *more):
    return (
        await agent.prompt(session_id=session, prompt=[schema.TextContentBlock(type="text", text=text), *more])
    ).stop_reason


async def refused(request, words):
    try:
        await request
    except acp.RequestError as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error says {words}")


async def converse():
    calc = ROOT / "calc.py"
    everything = schema.McpServerStdio(name="all", command=shutil.which("mcp-server-everything"), args=[], env=[])
    async with connect() as (editor, agent):
        await refused(agent.new_session(cwd=str(ROOT / "missing"), mcp_servers=[]), "cannot open")
        opened = await agent.new_session(cwd=str(ROOT), mcp_servers=[everything])
        session = opened.session_id
        assert opened.modes.current_mode_id == "normal"

        link = schema.ResourceContentBlock(type="resource_link", name="calc.py", uri=calc.as_uri())
        picture = schema.ImageContentBlock(type="image", data="aGk=", mime_type="image/png")
        assert await say(agent, session, "Hello", link, picture) == "end_turn"
        assert editor.text("agent") == "Done.", editor.updates

        editor.choice = "reject_once"
        await say(agent, session, "Fix add")
        assert "a - b" in calc.read_text() and editor.all("tool_call_update")[-1].status == "failed"
        editor.choice = "allow_once"
        await say(agent, session, "Fix add")
        assert editor.asked[-1].tool_call_id == editor.all("tool_call")[-1].tool_call_id
        for diff in editor.asked[-1].content[0], editor.diffs()[-1]:
            assert (diff.path, diff.new_text) == (str(calc), calc.read_text()) and "a - b" in diff.old_text
        assert "**verified**" in editor.text("agent")

        await agent.set_session_mode(session_id=session, mode_id="yolo")
        await refused(agent.set_session_mode(session_id=session, mode_id="wild"), "no such mode")
        editor.asked.clear()
        await say(agent, session, "Echo")
        assert "Echo: hello" in editor.all("tool_call_update")[-1].content[0].content.text and not editor.asked

        editor.running.clear()
        nap = asyncio.create_task(say(agent, session, "Nap"))
        await editor.running.wait()
        await agent.cancel(session_id=session)
        assert await nap == "cancelled"

    calc.write_text("def add(a, b):\n    return a - b\n")
    async with connect() as (editor, agent):
        await refused(agent.load_session(cwd=str(ROOT), session_id="nothing", mcp_servers=[]), "no session")
        await agent.load_session(cwd=str(ROOT), session_id=session, mcp_servers=[])
        assert editor.text("user").startswith("Hello `calc.py`") and "Done." in editor.text("agent")
        assert editor.diffs(), editor.updates

        editor.updates.clear()
        assert await say(agent, session, "/swarm Fix add") == "end_turn"
        assert [editor.all("plan")[at].entries[0].status for at in (0, -1)] == ["pending", "completed"]
        assert "apply" in editor.asked[-1].title and editor.diffs()[-1].new_text == calc.read_text()
        assert "a + b" in calc.read_text()
        assert await say(agent, session, "Goodbye") == "end_turn"


logging.getLogger().addHandler(Fatal(logging.ERROR))
asyncio.run(converse())
