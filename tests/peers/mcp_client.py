"""Uses `foxden mcp-server` through the official MCP client. Arguments: the program, and its model's address."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters, stdio_client
from mcp_types import ElicitResult

FOXDEN, MODEL = sys.argv[1:]


def connect(*flags, **options):
    server = StdioServerParameters(command=FOXDEN, args=["mcp-server", *flags], env=dict(os.environ))
    return Client(stdio_client(server), **options)


async def call(client, tool, failed=False, **arguments):
    result = await client.call_tool(tool, arguments)
    assert bool(result.is_error) == failed, result
    return result.content[0].text


async def guards_hold_with_no_model_and_nobody_to_ask():
    async with connect() as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert {"file_read", "shell_exec", "knowledge_query", "swarm_run"} <= names and "vote" not in names
        assert "a - b" in await call(client, "file_read", path="calc.py")
        assert "hunter2" not in await call(client, "file_read", failed=True, path=".env")
        assert "-y" in await call(client, "file_write", failed=True, path="new.txt", content="x")
        assert "no tool" in await call(client, "nonsense", failed=True)
        assert "task" in await call(client, "swarm_run", failed=True)
        assert "unreachable" in await call(client, "swarm_run", failed=True, task="Fix it")
    assert not Path("new.txt").exists()


async def the_user_is_asked():
    asked = []

    async def answer(_, question):
        asked.append(question.message)
        return (
            ElicitResult(action="accept", content={})
            if "yes.txt" in question.message
            else ElicitResult(action="decline")
        )

    async with connect(elicitation_callback=answer, mode="legacy") as client:
        await call(client, "file_write", path="yes.txt", content="wanted\n")
        await call(client, "file_write", failed=True, path="no.txt", content="x")
    assert "+wanted" in asked[0] and Path("yes.txt").exists() and not Path("no.txt").exists()


async def a_swarm_shows_progress_and_can_be_cancelled():
    news, napping = [], asyncio.Event()

    async def progress(done, _total, message):
        news.append((done, message))
        if "Napping" in message:
            napping.set()

    async with connect("-y", "--endpoint", MODEL) as client:
        assert "fine" in await call(client, "shell_exec", command="echo fine")
        assert "broken\n[exit 3]" in await call(client, "shell_exec", failed=True, command="echo broken; exit 3")
        nap = asyncio.create_task(client.call_tool("swarm_run", {"task": "Nap"}, progress_callback=progress))
        await napping.wait()
        nap.cancel()
        while "interrupted" not in await asyncio.to_thread(subprocess.check_output, [FOXDEN, "journal"], text=True):
            await asyncio.sleep(0.1)
        news.clear()
        result = await client.call_tool("swarm_run", {"task": "Fix add"}, progress_callback=progress)
    assert not result.is_error and "verified" in result.content[0].text, result
    assert any("lands" in message for _, message in news) and news == sorted(news), news
    assert "a + b" in Path("calc.py").read_text()


asyncio.run(guards_hold_with_no_model_and_nobody_to_ask())
asyncio.run(the_user_is_asked())
asyncio.run(a_swarm_shows_progress_and_can_be_cancelled())
