# One agent that may change everything but secrets, git and your tools' settings.
#   repofs run agent -- claude
version: 1
scratch: [tmp/]
documents:
  shared_workspace.md: {max_tokens: 5000}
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

roles:
  agent:
    write: ["**"]
  reviewer:
    read: ["**"]

assert:
  - {roles: [reviewer], never: append, paths: ["**", "!/tmp/", "!/shared_workspace.md"]}
