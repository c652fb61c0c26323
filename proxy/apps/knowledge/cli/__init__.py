"""`sidegate knowledge`. This module declares its flags, and `add` and `documents` run it."""

from pathlib import Path

from proxy.cli_support.flags import DATA, Commands, Once, add, group

ORDER = 80


def add_commands(commands: Commands) -> None:
    knowledge = group(commands, "knowledge", "keep the documents that agents search")
    adding = add(
        knowledge, "add", "proxy.apps.knowledge.cli.add:add", "add documents, or bring them up to date", DATA
    )
    adding.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="text, Markdown, HTML, PDF, or a folder"
    )
    adding.add_argument("--collection", action=Once, required=True, metavar="NAME")
    adding.add_argument(
        "--tenant", action=Once, metavar="ID", help="only its users may read them; default: every tenant's"
    )
    adding.add_argument("--role", action="append", default=[], help="a reader needs one; may be repeated")
    adding.add_argument("--widen", action="store_true", help="allow a document more readers than it had")
    adding.add_argument("--encoding", help="of text that is not UTF-8, such as gb18030")
    adding.add_argument(
        "--agent", metavar="NAME", help="whose calls the embeddings are; default: the default agent"
    )
    listing = add(
        knowledge,
        "list",
        "proxy.apps.knowledge.cli.documents:list_documents",
        "list documents, with their readers",
        DATA,
    )
    listing.add_argument("--collection", action=Once, metavar="NAME", help="default: all")
    removing = add(knowledge, "remove", "proxy.apps.knowledge.cli.documents:remove", "remove documents", DATA)
    removing.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="as `list` shows it, or a folder of them"
    )
    removing.add_argument("--collection", action=Once, required=True, metavar="NAME")
    removing.add_argument("--tenant", action=Once, metavar="ID", help="that they were added for")
