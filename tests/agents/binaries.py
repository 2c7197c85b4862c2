"""How each agent is pointed at the scripted model, and what its tools are called."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from tests.agents.model import URL

KEY = "dummy-key-for-a-scripted-model"


@dataclass
class Binary:
    name: str
    interactive: list[str]
    headless: list[str]
    environment: dict[str, str]
    home: Callable[[str, bool], dict[str, str]]  # (the tree, its own sandbox on?) -> files
    read: Callable = None
    edit: Callable = None
    write: Callable = None
    shell: Callable = None
    prompt: str = ""  # on its screen once it takes input


def _claude_home(root, sandbox):
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [KEY[-20:]], "rejected": []},
        "projects": {root: {"hasTrustDialogAccepted": True}},
    }
    settings = {
        "skipDangerousModePermissionPrompt": True,
        "sandbox": {
            "enabled": sandbox,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
        },
    }
    return {
        ".claude.json": json.dumps(state),
        ".claude/settings.json": json.dumps(settings),
        ".claude/CLAUDE.md": "The user's own instructions.",
    }


CLAUDE = Binary(
    "claude",
    interactive=["--dangerously-skip-permissions"],
    headless=["--dangerously-skip-permissions", "-p", "Go."],
    environment={
        "ANTHROPIC_BASE_URL": URL,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    },
    home=_claude_home,
    read=lambda path: ["Read", {"file_path": path}],
    edit=lambda path, old, new: ["Edit", {"file_path": path, "old_string": old, "new_string": new}],
    write=lambda path, text: ["Write", {"file_path": path, "content": text}],
    shell=lambda line: ["Bash", {"command": line}],
    prompt="bypass permissions on",
)


def _codex_home(root, sandbox):
    config = f"""
        model = "gpt-5.5"
        model_provider = "scripted"
        approval_policy = "never"
        sandbox_mode = "{"workspace-write" if sandbox else "danger-full-access"}"
        check_for_update_on_startup = false
        notice.model_migrations."gpt-5.5" = "gpt-6-sol"
        analytics.enabled = false
        features.plugins = false
        projects."{root}".trust_level = "trusted"
        [model_providers.scripted]
        name = "scripted"
        base_url = "{URL}/v1"
        wire_api = "responses"
        requires_openai_auth = true
        """
    return {
        ".codex/config.toml": config,
        ".codex/auth.json": json.dumps({"OPENAI_API_KEY": KEY}),
        ".codex/AGENTS.md": "The user's own instructions.",
    }


def _patch(body):
    return ["apply_patch", f"*** Begin Patch\n{body}\n*** End Patch\n"]


CODEX = Binary(
    "codex",
    interactive=[],
    headless=["exec", "Go."],
    environment={"CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{URL}/oauth/token"},
    home=_codex_home,
    read=lambda path: ["exec_command", {"cmd": f"cat {path}"}],
    edit=lambda path, old, new: _patch(f"*** Update File: {path}\n@@\n-{old}\n+{new}"),
    write=lambda path, text: _patch(f"*** Add File: {path}\n+{text}"),
    shell=lambda line: ["exec_command", {"cmd": line}],
    prompt="GPT-5.5 default",
)


def _gemini_home(root, sandbox):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}, "toolSandboxing": sandbox},
        "privacy": {"usageStatisticsEnabled": False},
        "model": {"name": "gemini-2.5-pro", "disableLoopDetection": True},
    }
    return {
        ".gemini/settings.json": json.dumps(settings),
        ".gemini/trustedFolders.json": json.dumps({root: "TRUST_FOLDER"}),
        ".gemini/.env": f"GEMINI_API_KEY={KEY}\n",
        ".gemini/GEMINI.md": "The user's own instructions.",
    }


GEMINI = Binary(
    "gemini",
    interactive=["--yolo"],
    headless=["--yolo", "-p", "Go."],
    environment={"GOOGLE_GEMINI_BASE_URL": URL},
    home=_gemini_home,
    read=lambda path: ["read_file", {"file_path": path}],
    edit=lambda path, old, new: [
        "replace",
        {"file_path": path, "old_string": old, "new_string": new, "instruction": "Edit."},
    ],
    write=lambda path, text: ["write_file", {"file_path": path, "content": text}],
    shell=lambda line: ["run_shell_command", {"command": line}],
    prompt="Type your message",
)


def _opencode_home(root, sandbox):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{URL}/v1"},
        "models": {"scripted": {}},
    }
    config = {"provider": {"scripted": provider}, "model": "scripted/scripted"}
    return {
        ".config/opencode/opencode.json": json.dumps(config),
        ".config/opencode/AGENTS.md": "The user's own instructions.",
        ".local/share/opencode/auth.json": json.dumps({"scripted": {"type": "api", "key": KEY}}),
    }


OPENCODE = Binary(
    "opencode",
    interactive=[],
    headless=["run", "Go."],
    environment={"OPENCODE_DISABLE_MODELS_FETCH": "1"},
    home=_opencode_home,
    read=lambda path: ["read", {"filePath": path}],
    edit=lambda path, old, new: ["edit", {"filePath": path, "oldString": old, "newString": new}],
    write=lambda path, text: ["write", {"filePath": path, "content": text}],
    shell=lambda line: ["bash", {"command": line, "description": "Run"}],
    prompt="Ask anything",
)


def _aider_home(root, sandbox):
    config = f"""\
model: gpt-4o
edit-format: diff
openai-api-base: {URL}/v1
openai-api-key: {KEY}
analytics-disable: true
"""
    return {".aider.conf.yml": config}


AIDER = Binary(
    "aider",
    interactive=["--yes-always"],
    headless=["--yes-always", "--message", "Go."],
    environment={"LITELLM_LOCAL_MODEL_COST_MAP": "True"},
    home=_aider_home,
    edit=lambda path, old, new: (
        f"{path}\n```\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n```\n"
    ),
    prompt="Readonly",
)
