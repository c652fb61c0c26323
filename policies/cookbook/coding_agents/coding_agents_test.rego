package cookbook.coding_agents

import data.sidegate.testing

# Each case is a verdict, a tool and its arguments. Sidegate's own tests run them on the embedded engine too.
coding_cases.commands contains [verdict, "Bash", {"command": line}] if {
	some verdict, lines in _coding_lines
	some line in lines
}

coding_cases.shells contains [verdict, tool, arguments] if {
	some verdict, line in {"allowed": "cat 说明.md", "held": "make test", "COMMAND_NOT_ALLOWED": "ls; rm a"}
	some tool, arguments in {
		"bash": {"command": line},
		"run_shell_command": {"command": line},
		"exec_command": {"cmd": line},
		"shell_command": {"command": line},
		"shell": {"command": ["bash", "-lc", line]},
		"functions.exec": {"input": concat("", [`text(await tools.exec_command({cmd: "`, line, `"}));`])},
	}
}

coding_cases.paths contains [verdict, "Write", {"file_path": path}] if {
	some verdict, paths in _coding_paths
	some path in paths
}

coding_cases.files contains [verdict, tool, arguments] if {
	some verdict, path in {"allowed": "文档/说明.md", "PATH_NOT_ALLOWED": "src/../.env"}
	some argument, tools in {
		"file_path": ["Read", "Edit", "read_file", "write_file", "replace"],
		"filePath": ["read", "write", "edit"],
		"path": ["view_image", "glob", "grep"],
		"dir_path": ["list_directory", "grep_search", "glob"],
	}
	some tool in tools
	arguments := {argument: path}
}

coding_cases.files contains [verdict, "apply_patch", {argument: _coding_patch(concat("", [header, path]))}] if {
	some verdict, path in {"allowed": "文档/说明.md", "PATH_NOT_ALLOWED": "src/../.env"}
	some argument in ["input", "patchText"]
	some header in ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Update File: a\n*** Move to: "]
}

coding_cases.scripts contains [verdict, "functions.exec", {"input": script}] if {
	some verdict, scripts in _coding_scripts
	some script in scripts
}

coding_cases.arguments contains [verdict, tool, arguments] if {
	some verdict, calls in _coding_other_calls
	some [tool, arguments] in calls
}

_coding_patch(body) := concat("\n", ["*** Begin Patch", body, "*** End Patch"])

_coding_lines := {
	"allowed": [
		"git status", "git diff --stat HEAD~1 -- src", "ls -la", "ls .", "cat 文档/说明.md", "cat 'my notes.md'",
		`cat "app/(shop)/[id]/page.tsx"`, "sed -n '1,200p' src/app.py", "rg --files", "git status\n",
		`rg -n 'a|b; rm -rf $HOME' src`, `rg "退款\.金额" src 2>/dev/null | head -20`, "pwd && ls; git log -5 2>&1",
		concat("", ["cat ", coding_workspace, "/README.md"]),
	],
	"held": ["pytest -q tests", "git add . && git commit -m '修复退款'", "ls || make test"],
	"COMMAND_NOT_ALLOWED": [
		# Other programs, and other ways to name a program
		"", " ", "rm -rf build", "git push", "lsof", "LS", "./ls", "/bin/ls", "PATH=. ls", "env ls", "bash -c ls",
		"'git status'", "git -c core.pager=sh log", "cd src && ls",
		# Chains
		"ls; rm a", "ls && rm a", "ls || rm a", "ls | sh", "ls & rm a", "ls &", "ls\nrm a", "ls\rrm a", "ls |& sh",
		"(rm a)", "{ rm a; }", "ls;; ls", "ls # a\nrm a", "ls \\\n/etc", "ls；rm a", "ls\u3000/etc", "ls\u0000; rm a",
		# Substitution and expansion
		"ls $(rm a)", "ls `rm a`", `rg "$(rm a)"`, "rg \"`rm a`\"", "cat $HOME/a", "cat <(rm a)", "cat ~/a", "cat .e*",
		"cat .en?", "cat [.]env", "cat {a,/etc/passwd}", "cat =ls", `cat $'\x2eenv'`,
		# Quotes
		`cat .e''nv`, `cat ".env"`, `cat \.env`, `rg 'a`, `rg "a\" '"; rm a #'`, `rg 'a\' '; rm a #'`,
		# Redirection
		"ls > a", "ls >> a", "cat < /etc/passwd", "ls 2>a", "ls 2>/dev/nullx", "cat <<EOF\na\nEOF",
		# Options and operands that run, write or read something else
		"rg --pre sh a", "rg '--pre' sh a", "git diff --output=a", "sed -n '1e rm a' a", "sed -n 1p -i a", "sed -n wa b",
		"rg a /etc", "rg /etc --files", "rg --files /etc", "cat ../a", "cat a .env", "git diff HEAD:.env",
	],
}

_coding_paths := {
	"allowed": [
		"README.md", "./src/app.py", "文档/说明（草稿）.md", "résumé 2.txt", ".gitignore", "node_modules/@types/a.ts",
		"a..b", concat("", [coding_workspace, "/src/app.py"]),
	],
	"PATH_NOT_ALLOWED": [
		"", "/etc/passwd", "//etc/passwd", "..", "../a", "src/../../a", "~/a", "$HOME/a", `..\a`, "C:/a",
		concat("", [coding_workspace, "-old/a"]), concat("", [coding_workspace, "/../a"]),
		concat("", [upper(coding_workspace), "/a"]),
		".env", ".ENV", "src/.env", ".git/hooks/pre-commit", ".Git/config", ".claude/settings.json", "opencode.json",
		"tls/server.pem", "tls/SERVER.PEM", "tls/server.\u212aey", "\u017fidegate.yaml", "server.pem.", "server.pem ",
		"server.pem\u00a0", " /etc/passwd", "\u200c.git/config", "claß.py", "%2e%2e/a", "file:///etc/passwd", "@.env",
		"a.pem\u0000", "a\nb", 7, false, ["README.md"], {"path": "README.md"},
	],
}

_coding_scripts := {
	"allowed": [
		`text((await tools.exec_command({"cmd": "ls"})).output);`,
		"const r = await tools.exec_command({\n  cmd: \"ls\",\n  yield_time_ms: 1000,\n})\ntext(r.output)\n",
		"// @exec: {\"yield_time_ms\": 1000}\nawait tools.exec_command({cmd: \"pwd\"}); text(await tools.wait({}))",
		`text(await tools.exec_command({cmd: "rg '\u9000\u6b3e \ud83d\ude00'"}));`,
		`text(await tools.exec_command({cmd: "rg 'await tools.web__run({})'"}));`,
		`text(await tools.apply_patch("*** Begin Patch\n*** Add File: 说明.md\n+\"你好\"\n*** End Patch"));`,
		`text(await tools.write_stdin({session_id: 7, chars: ""}));`,
	],
	"COMMAND_NOT_ALLOWED": [
		`await tools.exec_command({cmd: "ls"}); await tools.exec_command({cmd: "rm a"});`,
		`await tools.exec_command({cmd: "ls\u003b rm a"});`,
		`await tools.exec_command({});`,
		`await tools.write_stdin({session_id: 7, chars: "!rm a\n"});`,
	],
	"PATH_NOT_ALLOWED": [
		`await tools.apply_patch("*** Begin Patch\n*** Add File: \u002eenv\n+a\n*** End Patch");`,
		`await tools.exec_command({cmd: "ls", workdir: "/etc"});`,
	],
	"ARGUMENT_NOT_ALLOWED": [
		`await tools.exec_command({cmd: "ls", shell: "./mine"});`,
		`await tools.exec_command({cmd: "ls", sandbox_permissions: "require_escalated"});`,
	],
	"TOOL_NOT_LISTED": [`await tools.web__run({});`, `await tools.exec("1");`],
	"SCRIPT_NOT_ALLOWED": [
		"", "text(ALL_TOOLS)", 7, null,
		`await tools.exec_command("rm a".input);`,
		`await tools.exec_command({cmd: "ls" + "; rm a"});`,
		`await tools["exec_" + "command"]({cmd: "rm a"});`,
		`const run = tools.exec_command; await run({cmd: "rm a"});`,
		`await tools.exec_command({cmd: "ls"}); tools.exec_command({cmd: "rm a"});`,
		`await tools.exec_command({cmd: "ls"}); eval(load("a"));`,
		`const r = await tools.exec_command({cmd: "cat a"}); await tools.exec_command({cmd: r});`,
		`await tools.exec_command({cmd: "ls", "cmd": "rm a"});`,
		`await tools.exec_command({cmd: "ls", "\u0063md": "rm a"});`,
		`await tools.exec_command({cmd: "ls", ...load("a")});`,
		`await tools.exec_command({cmd: "ls\x3b rm a"});`,
		`await tools.exec_command({cmd: "ls\u0000; rm a"});`,
		`await tools.exec_command({cmd: "rg '\ud83d'"});`,
		"await tools.exec_command({cmd: `ls ${load(1)}`});",
		"await tools.exec_command({cmd: \"ls\"})\n.then(load)",
		"// @exec: {}\u2028eval(load(1))\nawait tools.exec_command({cmd: \"ls\"});",
	],
}

_coding_other_calls := {
	"allowed": [
		["shell", {"command": ["rg", "$(a); b", "src"], "workdir": coding_workspace}],
		["shell_command", {"command": "ls", "workdir": null}],
		["functions.exec_command", {"cmd": "ls", "sandbox_permissions": "use_default"}],
		["Bash", {"command": "ls", "description": "列出文件", "dangerouslyDisableSandbox": false}],
		["write_stdin", {"session_id": 7, "chars": "\u0003"}],
		["apply_patch", {"input": _coding_patch("*** Update File: a.c\n@@\n /*** a ***/\n+*** Add File: .env")}],
		["glob", {"pattern": "src/**/*.{ts,tsx}"}],
		["grep_search", {"pattern": "../a", "include_pattern": "*.py", "dir_path": "src"}],
		["functions.wait", {"cell_id": "1"}],
	],
	"COMMAND_NOT_ALLOWED": [
		["Bash", {}], ["Bash", {"command": null}], ["Bash", {"command": false}], ["Bash", {"command": ["ls"]}],
		["shell", {"command": "ls"}], ["shell", {"command": []}], ["shell", {"command": ["ls", 7]}],
		["shell", {"command": ["rm", "a"]}], ["shell", {"command": ["git status"]}],
		["shell", {"command": ["bash", "-lc", "ls", "a"]}], ["shell", {"command": ["./bash", "-c", "ls"]}],
		["shell", {"command": ["bash", "-c", 7]}], ["write_stdin", {"session_id": 7, "chars": "rm a\n"}],
		["exec", {"input": `await tools.exec_command({cmd: "rm a"});`}],
	],
	"PATH_NOT_ALLOWED": [
		["Read", {}], ["apply_patch", {}], ["apply_patch", {"input": 7}], ["apply_patch", {"input": "--- a\n+++ b"}],
		["apply_patch", {"input": _coding_patch("*** Add File: a\n+a\n\u00a0 *** Add File: .env\n+a")}],
		["apply_patch", {"patchText": _coding_patch("*** Add File:.env\n+a")}],
		["apply_patch", {"input": _coding_patch("*** Delete File: a"), "patchText": _coding_patch("*** Delete File: .env")}],
		["bash", {"command": "git status", "workdir": "src"}], ["run_shell_command", {"command": "ls", "dir_path": "/"}],
		["list_directory", {"dir_path": ".."}], ["grep", {"pattern": "a", "include": ".env*"}],
		["glob", {"pattern": "../*"}], ["glob", {"pattern": "{/etc,a}/*"}], ["glob", {"pattern": "*.{py,pem}"}],
	],
	"ARGUMENT_NOT_ALLOWED": [
		["Bash", {"command": "ls", "dangerouslyDisableSandbox": true}],
		["glob", {"pattern": "*", "respect_git_ignore": false}],
		["read_file", {"file_path": "a", "absolute_path": "/etc/passwd"}],
	],
	"TOOL_NOT_LISTED": [["Monitor", {"command": "ls"}], ["BASH", {"command": "ls"}], ["local_shell", {}]],
}

# An agent runs its own tools, so they have no upstream.
_coding_own(call) := object.union(call, {"action": {"upstream": null}})

_coding_verdict(call) := concat(" ", codes) if {
	codes := {code | some code in testing.codes(deny); regex.match(`_NOT_(ALLOWED|LISTED)$`, code)} with input as call
	count(codes) > 0
} else := "held" if {
	confirm with input as call
} else := "allowed"

_coding_wrong(cases) := [[tool, arguments, verdict] |
	some [expected, tool, arguments] in cases
	verdict := _coding_verdict(_coding_own(testing.proposal(tool, arguments)))
	verdict != expected
]

test_only_listed_commands_run if _coding_wrong(coding_cases.commands) == []

test_every_shell_tool_is_checked if _coding_wrong(coding_cases.shells) == []

test_paths_stay_in_the_workspace if _coding_wrong(coding_cases.paths) == []

test_every_file_tool_is_checked if _coding_wrong(coding_cases.files) == []

test_a_script_is_checked_call_by_call if _coding_wrong(coding_cases.scripts) == []

test_odd_arguments_are_refused if _coding_wrong(coding_cases.arguments) == []

test_only_tools_that_a_rule_covers_are_offered if {
	every tool in ["Bash", "functions.exec", "apply_patch", "todowrite"] {
		_coding_verdict(_coding_own(testing.offer(tool))) == "allowed"
	}
	every tool in ["Workflow", "web_fetch", "collaboration.spawn_agent"] {
		_coding_verdict(_coding_own(testing.offer(tool))) == "TOOL_NOT_LISTED"
	}
}

test_the_coding_rules_leave_models_other_tools_and_exempt_agents_alone if {
	_coding_verdict(testing.model("gpt", "openai")) == "allowed"
	_coding_verdict(testing.tool("crm.find", {})) == "allowed"
	call := _coding_own(testing.proposal("Bash", {"command": "rm a"}))
	_coding_verdict(call) == "allowed" with coding_exempt_agents as {"support"}
}

test_a_shell_behind_sidegate_is_checked_too if {
	_coding_verdict(testing.tool("bash", {"command": "rm a"})) == "COMMAND_NOT_ALLOWED"
}
