"""The flags of `sidegate memory` and `sidegate knowledge`."""

from pathlib import Path

from proxy.cli.flags.shared import ADMIN, DATA, Commands, Once, add, group


def add_to(commands: Commands) -> None:
    memory = group(commands, "memory", "see and erase what products remember of a user")
    for verb, function in (("list", "list_memories"), ("erase", "erase")):
        about = add(
            memory, verb, f"memory.{function}", f"{verb} a user's session and long-term memory", ADMIN
        )
        about.add_argument("--user", action=Once, required=True, metavar="ID")
        about.add_argument(
            "--tenant", action=Once, metavar="ID", help="default: your token's, or that under `users`"
        )
        about.add_argument(
            "--no-tenant", action="store_const", const="true", help="what was stored without one"
        )
        about.add_argument(
            "--agent", action=Once, dest="of_agent", metavar="NAME", help="default: every agent's"
        )

    knowledge = group(commands, "knowledge", "keep the documents that agents search")
    adding = add(knowledge, "add", "knowledge_add.add", "add documents, or bring them up to date", DATA)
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
    listing = add(knowledge, "list", "knowledge.list_documents", "list documents, with their readers", DATA)
    listing.add_argument("--collection", action=Once, metavar="NAME", help="default: all")
    removing = add(knowledge, "remove", "knowledge.remove", "remove documents", DATA)
    removing.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="as `list` shows it, or a folder of them"
    )
    removing.add_argument("--collection", action=Once, required=True, metavar="NAME")
    removing.add_argument("--tenant", action=Once, metavar="ID", help="that they were added for")
