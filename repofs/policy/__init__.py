"""The policy language: what each agent may do with each path, and proofs about all paths."""

from repofs.policy.agent import Agent
from repofs.policy.direct import direct_folders, direct_obstacle
from repofs.policy.globs import TooCostly
from repofs.policy.load import load_policy
from repofs.policy.matcher import Place
from repofs.policy.model import DocumentRule, Policy, Role, SandboxRule
from repofs.policy.parse import parse_policy
from repofs.policy.patterns import escape
from repofs.policy.rules import Decision, Level, Rule
from repofs.policy.shipped import SHIPPED, shipped_policy
from repofs.policy.writers import conflict, same_writers

__all__ = [
    "SHIPPED",
    "Agent",
    "Decision",
    "DocumentRule",
    "Level",
    "Place",
    "Policy",
    "Role",
    "Rule",
    "SandboxRule",
    "TooCostly",
    "conflict",
    "direct_folders",
    "direct_obstacle",
    "escape",
    "load_policy",
    "parse_policy",
    "same_writers",
    "shipped_policy",
]
