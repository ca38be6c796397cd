"""Drives `foxden lsp` with pygls's client. Arguments: the project's folder, then the server's command."""

import asyncio
import sys
from pathlib import Path

from lsprotocol import types as t
from pygls.lsp.client import LanguageClient

ROOT = Path(sys.argv[1])
APP, LIB = ((ROOT / name).as_uri() for name in ("app.py", "lib.py"))
DOCUMENT = t.TextDocumentIdentifier(APP)


def span(line, first, last):
    return t.Range(t.Position(line, first), t.Position(line, last))


async def connect(lazy):
    """A client with an unsaved buffer. A lazy one resolves code actions, and the other runs their commands."""
    client = LanguageClient("test", "1")
    await client.start_io(*sys.argv[2:])
    resolve = t.ClientCodeActionResolveOptions(["edit"]) if lazy else None
    edits = t.WorkspaceEditClientCapabilities(resource_operations=list(t.ResourceOperationKind))
    capabilities = t.ClientCapabilities(
        text_document=t.TextDocumentClientCapabilities(code_action=t.CodeActionClientCapabilities(resolve_support=resolve)),
        workspace=t.WorkspaceClientCapabilities(workspace_edit=edits),
    )
    await client.initialize_async(t.InitializeParams(capabilities, root_uri=ROOT.as_uri()))
    client.initialized(t.InitializedParams())
    text = "def unsaved():\n    print('🦊🦊', x(2))\n    return aera(3)\n"
    client.text_document_did_open(t.DidOpenTextDocumentParams(t.TextDocumentItem(APP, "python", 1, text)))
    change = t.TextDocumentContentChangePartial(span(1, 18, 19), "area")
    client.text_document_did_change(t.DidChangeTextDocumentParams(t.VersionedTextDocumentIdentifier(2, APP), [change]))
    return client


async def offer(client, message):
    context = t.CodeActionContext([t.Diagnostic(span(2, 11, 15), message)])
    [action] = await client.text_document_code_action_async(t.CodeActionParams(DOCUMENT, span(2, 11, 15), context))
    return action


async def close(client):
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()


async def main():
    client, at = await connect(lazy=True), t.Position(1, 19)
    [symbol] = await client.text_document_document_symbol_async(t.DocumentSymbolParams(DOCUMENT))
    assert (symbol.name, symbol.kind) == ("unsaved", t.SymbolKind.Function)
    assert [it.name for it in await client.workspace_symbol_async(t.WorkspaceSymbolParams("saved"))] == ["unsaved"]
    definition, use = t.Location(LIB, span(0, 4, 8)), t.Location(APP, span(1, 18, 22))
    assert list(await client.text_document_definition_async(t.DefinitionParams(DOCUMENT, at))) == [definition]
    for declarations, expected in [(True, [use, definition]), (False, [use])]:
        params = t.ReferenceParams(t.ReferenceContext(declarations), DOCUMENT, at)
        assert list(await client.text_document_references_async(params)) == expected
    hover = await client.text_document_hover_async(t.HoverParams(DOCUMENT, at))
    assert hover.contents.value == "```python\ndef area(side: int) -> int\n```\nOf a square.\n\nlib.py:1"

    fixed = await client.code_action_resolve_async(await offer(client, "aera is not defined"))
    edit = t.TextEdit(t.Range(t.Position(2, 0), t.Position(3, 0)), "    return area(3)\n")
    assert {uri: list(edits) for uri, edits in fixed.edit.changes.items()} == {APP: [edit]}
    client.text_document_did_close(t.DidCloseTextDocumentParams(DOCUMENT))
    assert [it.name for it in await client.workspace_symbol_async(t.WorkspaceSymbolParams("saved"))] == ["saved"]
    await close(client)

    client, applied = await connect(lazy=False), []

    @client.feature(t.WORKSPACE_APPLY_EDIT)
    def apply(params):
        applied.extend(params.edit.document_changes)
        return t.ApplyWorkspaceEditResult(True)

    command = await offer(client, "it needs a helper")
    await client.workspace_execute_command_async(t.ExecuteCommandParams(command.command, command.arguments))
    assert [type(step) for step in applied] == [t.TextDocumentEdit, t.CreateFile, t.TextDocumentEdit]
    await close(client)


asyncio.run(asyncio.wait_for(main(), 300))
