"""A policy means what its clean form means, or is refused with its line, cause and cure."""

import json
import random

import jsonschema
import pytest
from ruamel.yaml import YAML

from repofs import PolicyError, UsageError
from repofs.policy import SHIPPED, Level, escape, parse, parse_policy, shipped_policy
from repofs.policy.shipped import schema


def role(body):
    return f"version: 1\nroles:\n  r:\n    {body}\n"


MISTAKES = [
    (role("wirte: [src/]"), 4, "unknown key `wirte`, did you mean `write`?"),
    (role("write: [*.py]"), 4, "put the pattern in quotes"),
    (role("write:\n      - *.py"), 5, "put the pattern in quotes"),
    (role("write:\n      - src/\n      - !src/gen"), 6, "unquoted `!`"),
    (role("write: [src/, !x]"), 4, "put the pattern in quotes"),
    (role("write: [src/, ! src/gen]"), 4, "unquoted `!`"),
    (role("write: [Strategy-{slot}/]"), 4, "put the pattern in quotes"),
    (role("write: {slot}"), 4, "put the pattern in quotes"),
    (role("hidden: [id_{rsa,dsa}]"), 4, "put the pattern in quotes"),
    (role("hidden: [.env secrets/]"), 4, "space"),
    (role("hidden:\n      .env\n      secrets/"), 5, "several lines"),
    (role("hidden:\n      - .env\n        - secrets/"), 5, "several lines"),
    (role("hidden: |\n      .env\n      secrets/"), 4, "several lines"),
    (role("hidden: .env, secrets/"), 4, "write a list as [a, b]"),
    (role("hidden: [\u201c*.pem\u201d]"), 4, "plain quotes"),
    (role("read: [a]\n    read: [b]"), 5, "duplicate key `read`, first on line 4"),
    (role("hidden:\n    read: [a]"), 4, "`hidden` has no value"),
    (role("read: [a]").replace("    read", "\tread"), 4, "use spaces"),
    (role("read: ['src\\lib']"), 4, "separated by `/`"),
    (role('read: ["a\\*"]'), 4, "single quotes"),
    (role("read: [../x]"), 4, "`..` is not allowed"),
    (role("read: [~/data]"), 4, "expose"),
    (role('read: ["**.py"]'), 4, "`**/*.py`"),
    (role('read: ["a[b"]'), 4, "never closed"),
    (role('read: ["{a,b"]'), 4, "never closed"),
    (role('read: ["{a b}"]'), 4, "braces hold"),
    (role('read: ["[z-a]"]'), 4, "backwards"),
    (role('read: [""]'), 4, "empty"),
    (role('hidden: ["!.env"]'), 4, "only to the list it is written in"),
    (role('write: [src/, "!*.lock"]'), 4, "`!**/*.lock`"),
    (role('hidden: [secrets/, "!secrets/public.txt"]'), 4, "`folder/*`"),
    (role("extends: q"), 4, "unknown role `q`"),
    (role("extends: r"), 4, "circle"),
    (role('read: "{peers}"\n    defaults: {peer: []}'), 5, "did you mean `peers`?"),
    (role('read: "{d}"\n    defaults: {d: a/b}'), 5, "must be one name"),
    (role("fast: maybe"), 4, "`true` or `false`"),
    (role("sandbox: {expose: [data]}"), 4, "neither `/` nor `~`"),
    (role("sandbox: {netwrk: false}"), 4, "did you mean `network`?"),
    (role("<<: {read: a}"), 4, "extends"),
    (role("{}") + "turns: [r, r]", 5, "list of groups"),
    (role("{}") + 'scratch: ["tmp/{slot}/"]', 5, "common to all agents"),
    (role("{}") + 'documents: {"*.md": {}}', 5, "one file"),
    (role("{}") + "documents: {repofs.yaml: {}}", 5, "clashes"),
    (role("{}") + "documents: {a.md: {max_tokens: 0}}", 5, "whole number"),
    (role("{}") + "assert: [{never: write}]", 5, "needs `never`, `paths`"),
    (role("{}") + "commit: agent", 5, "did you mean `agents`?"),
    (role("{}") + "---\nroles: {}", 5, "document"),
    ("version: 2\nnovelty: 1", 1, "upgrade repofs"),
    ("roles: {a/b: {}}", 1, "cannot name a role"),
    ("version:\xa01\nroles: {}", 2, "no-break space"),
    ("```yaml\nroles: {}", 1, "Markdown fence"),
    ("version: 1", 1, "no roles"),
    ("# nothing", 1, "empty"),
    (role('read: "' + "{a,b}" * 30 + '"'), 4, "1024 alternatives"),
    (role("read: " + "[" * 5000), 4, "nest"),
    (
        role(f"read: &a [{'a,' * 500}]") + "".join(f"  r{n}: {{read: *a}}\n" for n in range(99)),
        4,
        "20000",
    ),
]


@pytest.mark.parametrize(("text", "line", "words"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_gets_its_line_and_cure(text, line, words):
    with pytest.raises(PolicyError) as caught:
        parse_policy(text)
    assert str(caught.value).startswith(f"repofs.yaml:{line}: ")
    assert words in str(caught.value)


def test_a_policy_past_the_size_limit_is_refused():
    with pytest.raises(PolicyError, match="256 KiB"):
        parse_policy(role("{}") + "#" * parse.MAX_POLICY_BYTES)


CLEAN = role("write: [src]\n    hidden: [.env]")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n\n"),
        "---\n" + CLEAN + "...\n",
        *(
            CLEAN.replace("[src]", form)
            for form in ("src", "[./src]", "[src/]", "[/src//]", "src/**")
        ),
        json.dumps({"roles": {"r": {"write": "src", "hidden": ".env"}}}),
    ],
)
def test_other_spellings_mean_the_same(text):
    agent = parse_policy(text).agent("r")
    levels = [agent.level(path) for path in ("src/a", "src/a/b", "src/.env", "lib/src/a")]
    assert levels == [Level.WRITE, Level.WRITE, Level.HIDDEN, Level.HIDDEN]


def test_names_that_yaml_would_convert_keep_their_spelling():
    agent = parse_policy(
        role(
            "read: [no, 007, 1.10, null, 2024-01-02, My Notes/]".replace("My Notes/", '"My Notes/"')
        )
    ).agent("r")
    assert all(agent.level(p) for p in ("no", "007", "1.10", "null", "2024-01-02", "My Notes/a"))


@pytest.mark.parametrize("name", SHIPPED)
def test_the_schema_accepts_the_shipped_policies_and_catches_a_typo(name):
    text = shipped_policy(name)
    jsonschema.validate(YAML(typ="safe").load(text), json.loads(schema()))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(
            YAML(typ="safe").load(text.replace(" write:", " wirte:")), json.loads(schema())
        )


def test_the_schema_and_the_parser_know_the_same_keys():
    top = json.loads(schema())
    block = top["$defs"]["block"]["properties"]
    document = top["properties"]["documents"]["additionalProperties"]["properties"]
    assert set(top["properties"]) == set(parse.POLICY_KEYS)
    assert set(block) == set(parse.EVERYONE_KEYS)
    assert set(block["sandbox"]["properties"]) == set(parse.SANDBOX_KEYS)
    assert set(document) == set(parse.DOCUMENT_KEYS)
    assert set(document["encoding"]["enum"]) == set(parse.ENCODINGS)
    assert set(top["$defs"]["assertion"]["properties"]) == set(parse.ASSERT_KEYS)


NOISE = [*"*?[]{},!/\\.-^ :#&|>'\"\n\t\0a1\u00e9\udcff~%<@", "**", "{x}", "- ", "\r\n", "!!", "\\U"]
FUZZ_SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))]


def survives(text):
    """Whether `text` parses. Nothing but a clear refusal may come of using it."""
    try:
        policy = parse_policy(text)
        for name, own in policy.roles.items():
            agent = policy.agent(name, dict.fromkeys(own.parameters, "v"))
            assert agent.describe() and agent.explain("a/1").level == agent.level("a/1")
    except UsageError as error:
        assert str(error).startswith("repofs.yaml")
        return False
    return True


@pytest.mark.parametrize("seed", FUZZ_SEEDS)
def test_fuzzed_patterns(seed):
    rng = random.Random(seed)
    texts = ["".join(rng.choices(NOISE, k=rng.randint(1, 7))) for _ in range(600)]
    outcomes = {
        survives(role(f'hidden: ["*/*", {json.dumps(t)}]\n    write: {json.dumps(t.lstrip("!"))}'))
        for t in texts
    }
    assert outcomes == {True, False}


@pytest.mark.parametrize("seed", FUZZ_SEEDS)
def test_fuzzed_policies(seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(200):
        text = shipped_policy(rng.choice(SHIPPED))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(["", *NOISE]) + text[at + rng.choice([0, 1, 9]) :]
        outcomes.add(survives(text))
    assert outcomes == {True, False}


def test_an_escaped_name_matches_only_itself():
    rng = random.Random(0)
    letters = [letter for letter in NOISE if letter not in ("/", "\0", ".")]
    for _ in range(300):
        name = "".join(rng.choices(letters, k=rng.randint(1, 4)))
        agent = parse_policy(role(f"read: {json.dumps(escape(name))}")).agent("r")
        assert agent.level(name) and not agent.level(name + "x") and not agent.level("x"), name
