# Four agents on an ordinary code repository. Adjust the folders to yours, then `repofs check`.
#   repofs run backend -- claude
version: 1
scratch: [tmp/]
documents:
  shared_workspace.md: {max_tokens: 5000}
shared: [] # files that several roles may write at once, such as a lock file
commit: agents # a barrier leaves your own edits alone

everyone:
  hidden:
    - .env
    - .env.*
    - "!.env.{example,sample,template}"
    - "*.{pem,key,p12,pfx}"
    - "id_{rsa,ecdsa,ed25519}"
    - "{.netrc,.pypirc,.git-credentials}"
    - "!{site-packages,node_modules}/" # installed packages need their certificates
  read: ["**"]

roles:
  backend:
    # Without a trailing slash, a folder that you do not have is not created at launch.
    write: [backend, server, api, src, lib, pyproject.toml, uv.lock, "requirements*.txt", .venv]
  frontend:
    write:
      - "{frontend,client,web,public}"
      - "{package.json,package-lock.json,pnpm-lock.yaml,yarn.lock,node_modules}"
  tests:
    write: [tests, test, e2e, .pytest_cache]
  reviewer: {} # reads everything, and reports in shared_workspace.md

assert:
  - {roles: [backend, frontend, reviewer], never: append, paths: [/tests/]}
  - {roles: [reviewer], never: append, paths: ["**", "!/tmp/", "!/shared_workspace.md"]}
