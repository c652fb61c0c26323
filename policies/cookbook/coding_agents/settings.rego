# A coding agent runs only listed commands, and touches only files in its workspace.
# To use it, copy this folder, and change the package of each file to `sidegate`. Edit only this file.
package cookbook.coding_agents

# The folder in which the agent is started, without a final slash. Git needs it to be the top of a repository.
coding_workspace := "/srv/project"

# Each key is the first words of a command. Every further word must be an option or a path in the workspace.
#   options   A pattern for the words that begin with `-`. Without it, the command takes none.
#   first     A pattern for the first word that is not an option, where that word is not a path.
#   approval  The command runs the project's own code, which the agent can edit, so a person decides.
coding_commands := {
	"pwd": {},
	"ls": {"options": `-[1aFhlRt]+`},
	"cat": {"options": `-n`},
	"head": {"options": `-n|-n?[0-9]+`},
	"tail": {"options": `-n|-n?[0-9]+`},
	"wc": {"options": `-[clw]+`},
	"mkdir": {"options": `-p`},
	"sed -n": {"first": `[0-9]+(,[0-9]+)?p`},
	"rg": {"options": `-[Fcilnw]+|-[ABC][0-9]+`, "first": `.*`},
	"rg --files": {},
	"git status": {"options": `-[bs]+|--short|--branch|--porcelain`},
	"git diff": {"options": `--|--stat|--cached|--staged|--name-only`},
	"git log": {"options": `--|--stat|--oneline|-n|-n?[0-9]+`},
	"git add": {},
	"git commit -m": {"first": `.*`, "approval": true},
	"pytest": {"options": `-[qvx]+|-k`, "approval": true},
	"npm test": {"approval": true},
	"make test": {"approval": true},
}

# A name that begins with a dot is refused unless it is here. That covers `..`, `.git`, `.env` and `.claude`.
coding_dot_names := {".gitignore", ".dockerignore", ".editorconfig", ".env.example"}

# These are patterns for other names of files and folders that are refused, in any case.
coding_protected_names := {`.*\.(pem|key)`, `id_(rsa|ecdsa|ed25519).*`, `opencode\.jsonc?`, `sidegate\.yaml`}

# These tools touch no file and run no command, so their arguments are not checked.
coding_unchecked_tools := {
	# Claude Code
	"AskUserQuestion", "DeferredToolPlaceholder", "TodoWrite", "ToolSearch",
	# Codex
	"clock.sleep", "request_user_input_async", "send_message_to_user_async", "update_plan", "wait",
	# Gemini CLI
	"list_background_processes", "read_background_output", "update_topic", "write_todos",
	# opencode
	"todowrite",
}

# The recipe applies to every agent but these, so that a mistyped name cannot switch it off.
coding_exempt_agents := set()
